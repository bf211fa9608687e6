"""Turns the source of Dynamo's guards into the model's guards. It needs no torch, so it serves logs too."""

import ast
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from compdbg.compilers.pytorch.naming import Naming
from compdbg.model import Guard
from compdbg.shapes import Expr, conjuncts, literal, names, show, unknown, variables
from compdbg.shapes.parsing import parse

MARKS = ("dynamic", "weak_dynamic", "unbacked", "strict_unbacked", "static")
"""The kinds of mark that `mark_dynamic` and its like leave on a tensor, each in `_dynamo_{kind}_indices`."""

_TENSOR = re.compile(
    r"check_tensor\(.*, (?P<type>[\w.]+), DispatchKeySet\((?P<keys>.*?)\), (?P<dtype>torch\.\w+), "
    r"device=(?P<index>\w+), requires_grad=(?P<grad>\w+), size=\[(?P<size>.*?)\], stride=\[(?P<stride>.*?)\]\)"
)
_KINDS = {
    "type": ("TYPE_MATCH",),
    "identity": ("ID_MATCH", "OBJECT_ALIASING", "NO_TENSOR_ALIASING", "STORAGE_OVERLAPPING"),
    "value": ("EQUALS_MATCH", "TRUE_MATCH", "FALSE_MATCH", "NONE_MATCH", "NOT_NONE", "FLOAT_IS_NAN"),
    "structure": ("LENGTH_CHECK", "DICT_LENGTH", "DICT_CONTAINS", "DICT_VERSION", "NO_HASATTR", "SET_CONTAINS"),
    "global": ("GLOBAL_STATE", "TORCH_FUNCTION_MODE_STACK", "DEFAULT_DEVICE", "DUAL_LEVEL_MATCH"),
}
_KIND_OF = {check: kind for kind, checks in _KINDS.items() for check in checks}
_SINGLE_VALUED = frozenset({"EQUALS_MATCH", "TRUE_MATCH", "FALSE_MATCH", "NONE_MATCH", "ID_MATCH"})
_SOURCE = re.compile(r"\b[LG]\['\w+'\](?:\.\w+\b(?!\()|\['[^'\\]*'\]|\[-?\d+\])*")


class RawGuard(NamedTuple):
    check: str
    """The class of the leaf guard, such as `TENSOR_MATCH`; `SHAPE` for a shape guard, `NATIVE_SHAPE` for one in C++."""
    source: str
    parts: tuple[str, ...]
    """Its conditions as Python source, each with torch's comment."""


@dataclass(frozen=True)
class ReadGuard:
    guard: Guard
    comment: str = ""
    claims: tuple[tuple[str, str], ...] = ()
    """What it asks about and the answer that it needs. No call passes two guards that need different answers."""


def mark_bit(kind: str, dim: int) -> int:
    return 1 << (dim * len(MARKS) + MARKS.index(kind))


def read_guard(raw: RawGuard, naming: Naming) -> Iterator[ReadGuard]:
    if not raw.parts:
        return
    code, comment = split_comment(raw.parts[0])
    name = naming.of_text(raw.source)
    if raw.check in ("SHAPE", "NATIVE_SHAPE"):
        for part in raw.parts:
            yield from _shape_guards(*split_comment(part), naming, fatal=raw.check == "NATIVE_SHAPE")
    elif raw.check == "TENSOR_MATCH":
        yield from _tensor_guards(raw.source, code, comment, naming)
    elif raw.check == "DIMENSION_DYNAMIC_MARKING_GUARD":
        if name is not None and not naming.is_state(name):
            yield _marks_guard(name, raw.parts, comment)
    elif raw.check == "GLOBAL_STATE" and "{" in code:
        yield from _global_guards(json.loads(code[code.index("{") :]))
    elif (expr := _evaluable(raw.check, code, name, naming)) is not None:
        numeric = raw.check == "EQUALS_MATCH" and name is not None and not naming.is_state(name) and "'" not in code[-1]
        kind, cause = ("shape", "static") if numeric else (_KIND_OF[raw.check], None)
        text = show(expr) if kind != "identity" else _readable(code, naming)
        yield ReadGuard(Guard(text, kind, expr, "trace", cause=cause), comment, _claims(raw, code))
    else:
        for part in raw.parts:
            code, comment = split_comment(part)
            if raw.check in ("LENGTH_CHECK", "DICT_LENGTH") and code.startswith("not "):
                code = f"len({code.removeprefix('not ')}) == 0"
            guard = Guard(_readable(code, naming), _KIND_OF.get(raw.check, "other"), stage="trace")
            yield ReadGuard(guard, comment, _claims(raw, code))


def split_comment(part: str) -> tuple[str, str]:
    """A guard's code, and its comment from the `#` on."""
    code, mark, comment = part.partition("  # ")
    # Where torch 2.8 has no comment for a guard, its hint follows the code directly.
    return code.partition(" (HINT: ")[0].strip(), (mark + comment).strip()


def _readable(code: str, naming: Naming) -> str:
    text = _SOURCE.sub(lambda match: naming.of_text(match[0]) or match[0], code)
    text = re.sub(r"^___check_type_id\((.*), \d+\), type=<\w+ '([^']*)'>.*", r"type(\1) is \2", text)
    text = re.sub(r"(?<= is )(?:\w+\.){2,}(?=\w+$)", "", text)
    text = re.sub(r"^___check_obj_id\((.*?), \d+\)(?:, type=.*)?$", r"\1 is the same object", text)
    text = re.sub(r"^(not )?___dict_contains\(('.*?'), (.*)\)$", r"\2 \1in \3", text)
    return re.sub(r"^check_no_aliasing\((.*)\)$", r"no two of \1 are one tensor", text)[:400]


def _claims(raw: RawGuard, code: str) -> tuple[tuple[str, str], ...]:
    if raw.check in _SINGLE_VALUED:
        kind = {"NONE_MATCH": "NoneType", "TRUE_MATCH": "bool", "FALSE_MATCH": "bool"}.get(raw.check)
        return ((f"value {raw.source}", code), *([(f"class {raw.source}", kind)] if kind else []))
    if raw.check == "TYPE_MATCH":
        kind_name = re.search(r"type=<class '(?:[^']*\.)?([^'.]*)'", code)
        return ((f"type {raw.source}", code), *([(f"class {raw.source}", kind_name[1])] if kind_name else []))
    if raw.check in ("LENGTH_CHECK", "DICT_LENGTH"):
        return ((f"length {raw.source}", code.rpartition(" ")[2] if "==" in code else "0"),)
    if raw.check in ("DICT_CONTAINS", "SET_CONTAINS", "NO_HASATTR"):
        return ((code.removeprefix("not "), str(code.startswith("not "))),)
    return ((code.partition(" == ")[0], code),) if " == " in code else ()


def _evaluable(check: str, code: str, name: str | None, naming: Naming) -> Expr | None:
    """The expression of a guard that compares a named value with a plain one, or inputs with each other."""
    if check in ("OBJECT_ALIASING", "NO_TENSOR_ALIASING"):
        found = [naming.of_text(source) for source in _SOURCE.findall(code)]
        # Of two names for one tensor, only one has a guard that says it is a tensor.
        tensors = found if check == "OBJECT_ALIASING" and naming.tensors.intersection(found) else naming.tensors
        ids = [f"{each}._id" for each in found if each and each in tensors and not naming.is_state(each)]
        if len(ids) < 2:
            return None
        return ("eq" if check == "OBJECT_ALIASING" else "distinct", *ids)
    if name is None or check not in ("EQUALS_MATCH", "TRUE_MATCH", "FALSE_MATCH"):
        return None
    try:
        value = ast.literal_eval(code.rpartition(" == ")[2])
    except (ValueError, SyntaxError):
        return None
    if isinstance(value, tuple | list) and not naming.is_state(name) and all(type(item) is int for item in value):
        return ("and", True, *(("eq", f"{name}[{index}]", literal(item)) for index, item in enumerate(value)))
    plain = isinstance(value, bool | int | float) or (isinstance(value, str) and len(value) <= 80)
    return ("eq", name, literal(value)) if plain else None


def _shape_guards(code: str, comment: str, naming: Naming, fatal: bool) -> Iterator[ReadGuard]:
    for expr in conjuncts(parse(code, naming.of_syntax)):
        cause = _cause(expr, comment)
        used = variables(expr)
        kind = "value" if used and all(naming.is_state(name) and not names.split(name) for name in used) else "shape"
        stage = None if cause == "decision" else "trace"
        yield ReadGuard(Guard(show(expr), kind, expr, stage, cause=cause, fatal=fatal), comment)
        for base in dict.fromkeys(name.partition("._base.")[0] for name in used if "._base." in name):
            yield ReadGuard(Guard(f"{base} is a view", "tensor", f"{base}._is_view", "trace", cause="layout"))


def _cause(expr: Expr, comment: str) -> str:
    match expr:
        case ("le", 2, str()) if "0/1 specialization" in comment:
            return "zero_one"
        case ("eq", str(), _) if "duck sizing" in comment:
            return "duck"
        case ("eq", str(name), _) if ".stride(" in name or "._base." in name or name.endswith(".storage_offset()"):
            return "layout"
    return "marked" if "mark_dynamic" in comment or "constrain" in comment else "decision"


def _tensor_guards(source: str, code: str, comment: str, naming: Naming) -> Iterator[ReadGuard]:
    name, match = naming.of_text(source), _TENSOR.search(code)
    root = _SOURCE.search(source)
    state = naming.is_state((naming.of_text(root[0]) or "") if root else "")
    if match is None or name is None or "from_numpy" in source or (state and "None" not in match["size"]):
        # An input that we cannot name may be one whose size the user changes.
        expr = None if state or "from_numpy" in source else unknown(code)
        text = f"{name} is {match['dtype']}[{match['size']}]" if match and name else _readable(code, naming)
        grad = ", requires grad" if match and match["grad"] == "True" else ""
        yield ReadGuard(Guard(text + grad, "parameter", expr, "trace"), comment, ((f"tensor {source}", code),))
        return
    sizes, strides = ([item.strip() for item in match[key].split(",") if item.strip()] for key in ("size", "stride"))
    backend = match["keys"].partition(",")[0]
    device = backend.lower() + ("" if match["index"] == "None" else f":{match['index']}")
    facts: list[tuple[str, Expr]] = [
        (f"{name}.dim()", len(sizes)),
        (f"{name}.dtype", literal(match["dtype"])),
        (f"{name}.requires_grad", match["grad"] == "True"),
        *([(f"{name}.device", literal(device))] if backend == "CPU" or ":" in device else []),
    ]
    for variable, value in facts:
        expr = ("eq", variable, value)
        yield ReadGuard(Guard(show(expr), "tensor", expr, "trace"), comment)
    for spell, cause, numbers in ((names.size, "static", sizes), (names.stride, "layout", strides)):
        for dim, number in enumerate(numbers):
            if number != "None":
                expr = ("eq", spell(name, dim), literal(int(number)))
                yield ReadGuard(Guard(show(expr), "shape", expr, "trace", cause=cause), comment)
    keys = match["keys"].replace(backend, "").strip(", ")
    claims = ((f"class {source}", match["type"].rpartition(".")[2]), (f"keys {source}", keys))
    yield ReadGuard(Guard(f"{name} is a {match['type']} with the keys {keys}", "type", stage="trace"), comment, claims)


def _marks_guard(name: str, parts: tuple[str, ...], comment: str) -> ReadGuard:
    found = [m for part in parts if (m := re.search(r"'_dynamo_(\w+)_indices', set\(\)\)\.issubset\(\{(.*?)\}", part))]
    marks = [(m[1], int(dim)) for m in found if m[1] in MARKS for dim in m[2].split(",")]
    allowed = literal(sum(mark_bit(kind, dim) for kind, dim in marks if dim >= 0))
    but = " but " + ", ".join(f"{kind} on dimension {dim}" for kind, dim in marks) if marks else ""
    expr = ("eq", ("bitor", f"{name}._marks", allowed), allowed)
    return ReadGuard(Guard(f"{name} has no mark{but}", "tensor", expr, "trace"), comment)


def _global_guards(state: dict[str, object]) -> Iterator[ReadGuard]:
    for key, value in state.items():
        if key == "grad_mode":
            expr = ("eq", "grad_enabled", bool(value))
            yield ReadGuard(Guard(show(expr), "global", expr, "trace"))
            continue
        if isinstance(value, dict) and "enabled" in value and "dtype" in value:
            # The dtype of an autocast that is off does not count.
            on = {index: dtype for index, dtype in enumerate(value["dtype"]) if value["enabled"][index]}
            text, answer = f"autocast is {'on' if on else 'off'}", str(on)
        else:
            text, answer = f"{key} == {value}", str(value)
        yield ReadGuard(Guard(text, "global", stage="trace"), "", ((f"global {key}", answer),))
