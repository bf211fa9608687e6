"""Writes the viewer's types and their readers from the model: `make generate`."""

import dataclasses
import json
from pathlib import Path
from typing import Literal, get_args, get_origin, get_type_hints

from compdbg.formats.archive import FORMAT_VERSION
from compdbg.model import Run
from compdbg.shapes import Expr, Scalar

GENERATED = Path(__file__).parents[2] / "extension" / "src" / "model" / "generated.ts"
PLAIN = {str: "string", int: "number", float: "number", bool: "boolean"}
RENAMED = {"Node": "GraphNode", "Symbol": "SizeSymbol"}
"""JavaScript has these names already."""
HEAD = """\
// Written by `make generate` from compdbg/model, which documents each field. Do not edit.

import { type Expr, readScalar, type Scalar } from "../shapes/expr";
import { type Json, list, NONE, table } from "./json";
"""


def is_optional(kind):
    return kind != Scalar and type(None) in get_args(kind)


def spelt(kind, classes):
    """Its TypeScript type, and the function that reads it; None if JSON has it as it is."""
    members, origin = get_args(kind), get_origin(kind)
    if kind in PLAIN:
        return PLAIN[kind], None
    if kind == Scalar:
        return "Scalar", "readScalar"
    if origin is Literal:
        return " | ".join(map(json.dumps, members)), None
    if dataclasses.is_dataclass(kind):
        name = RENAMED.get(kind.__name__, kind.__name__)
        if name not in classes:
            classes[name] = ""
            classes[name] = of_class(name, kind, classes)
        return name, f"read{name}"
    if origin is dict:
        item, read = spelt(members[1], classes)
        return f"ReadonlyMap<string, {item}>", f"table({read or ''})"
    if origin is tuple and members[-1] is ...:
        item, read = spelt(members[0], classes)
        return f"({item})[]" if " | " in item else f"{item}[]", read and f"list({read})"
    if origin is tuple:
        return f"[{', '.join(spelt(member, classes)[0] for member in members)}]", None
    return ("Expr", None) if set(members) >= set(get_args(Expr)) else spelt(members[0], classes)


def of_class(name, kind, classes):
    fields, readers = [], []
    for field in dataclasses.fields(kind):
        hint, value = get_type_hints(kind)[field.name], f"json.{field.name}"
        type, read = spelt(hint, classes)
        if read and is_optional(hint):
            value = f"{value} ? {read}({value}) : undefined"
        elif dataclasses.is_dataclass(hint) and field.default_factory is not dataclasses.MISSING:
            value = f"{read}({value} ?? {{}})"
        elif read:
            value = f"{read}({value})"
        elif field.default not in (None, dataclasses.MISSING):
            value += f" ?? {'NONE' if field.default == () else json.dumps(field.default)}"
        fields.append(f"  {field.name}{'?' * is_optional(hint)}: {type};\n")
        readers.append(f"    {field.name}: {value},\n")
    reader = f"export function read{name}(json: Json): {name} {{\n  return {{\n{''.join(readers)}  }};\n}}\n"
    return f"export interface {name} {{\n{''.join(fields)}}}\n\n{reader}"


def typescript():
    classes = {}
    spelt(Run, classes)
    return "\n".join([HEAD, f"export const FORMAT_VERSION = {FORMAT_VERSION};\n", *classes.values()])


if __name__ == "__main__":
    GENERATED.write_text(typescript())
