"""Writes docs/bundle.schema.json from the model: `make generate`."""

import ast
import dataclasses
import inspect
import json
from itertools import pairwise
from pathlib import Path
from typing import Literal, get_args, get_origin, get_type_hints

from compdbg.model import Run
from compdbg.model.codec import to_json
from compdbg.shapes import Expr, Scalar

PUBLISHED = Path(__file__).parents[2] / "docs" / "bundle.schema.json"
PLAIN = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}


def reference(name):
    return {"$ref": f"#/$defs/{name}"}


def fixed(*items):
    return {"type": "array", "prefixItems": list(items), "items": False, "minItems": len(items)}


NUMBER_AS_TEXT = fixed({"enum": ["int", "float"]}, {"type": "string"})
SHARED = {
    "Scalar": {
        "description": "A plain value. A float, and an integer beyond 2**53 - 1, is written as text.",
        "anyOf": [{"type": ["boolean", "integer", "string", "null"]}, NUMBER_AS_TEXT],
    },
    "Expr": {
        "description": "A constant, the name of a variable, a literal, or an operation with its operands.",
        "anyOf": [
            {"type": ["boolean", "integer", "string"]},
            fixed({"const": "none"}),
            {"type": "array", "prefixItems": [{"type": "string"}], "items": reference("Expr"), "minItems": 2},
        ],
    },
}


def of_type(kind, definitions):
    members, origin = get_args(kind), get_origin(kind)
    if kind in PLAIN:
        return {"type": PLAIN[kind]}
    if origin is Literal:
        # A later release may add a word without a new format version, so these are no `enum`.
        return {"type": "string", "examples": list(members)}
    if dataclasses.is_dataclass(kind):
        if kind.__name__ not in definitions:
            definitions[kind.__name__] = {}
            definitions[kind.__name__] = of_class(kind, definitions)
        return reference(kind.__name__)
    if origin is dict:
        return {"type": "object", "additionalProperties": of_type(members[1], definitions)}
    if origin is tuple and members[-1] is ...:
        return {"type": "array", "items": of_type(members[0], definitions)}
    if origin is tuple:
        return fixed(*(of_type(member, definitions) for member in members))
    if kind == Scalar:
        return reference("Scalar")
    if set(members) >= set(get_args(Expr)):
        return reference("Expr") if kind == Expr else {"anyOf": [reference("Expr"), {"type": "null"}]}
    return {"anyOf": [of_type(member, definitions) for member in members]}


def of_class(kind, definitions):
    (tree,) = ast.parse(inspect.getsource(kind)).body
    docs = {
        field.target.id: " ".join(after.value.value.split())
        for field, after in pairwise(tree.body)
        if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr)
    }
    properties, required = {}, []
    for field in dataclasses.fields(kind):
        own = {"description": docs[field.name]} if field.name in docs else {}
        default = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
        if default is dataclasses.MISSING:
            required.append(field.name)
        else:
            own["default"] = json.loads(json.dumps(to_json(default)))
        properties[field.name] = of_type(get_type_hints(kind)[field.name], definitions) | own
    described = {"description": " ".join(text.split())} if (text := ast.get_docstring(tree)) else {}
    return {**described, "type": "object", "required": required, "properties": properties}


def schema():
    definitions = dict(SHARED)
    root = of_type(Run, definitions)
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "recording.json in a compdbg bundle of format version 1, 2 or 3",
        **root,
        "$defs": definitions,
    }


if __name__ == "__main__":
    PUBLISHED.write_text(json.dumps(schema(), indent=1) + "\n")
