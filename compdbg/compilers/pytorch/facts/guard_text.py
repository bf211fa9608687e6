"""Turns the source of Dynamo's guards into the model's guards. It needs no torch, so it serves logs too."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from compdbg.compilers.pytorch.facts.claims import (
    Claim,
    Question,
    claims_of,
    compared_with,
    global_answers,
    split_code,
    tensor_answer,
)
from compdbg.compilers.pytorch.facts.forms import MARKS, mark_bit
from compdbg.compilers.pytorch.facts.guard_kinds import GuardForm, form_of_guard
from compdbg.compilers.pytorch.facts.naming import Naming
from compdbg.model import Guard
from compdbg.model.kinds import GuardCause, GuardKind, GuardTopic
from compdbg.shapes import Expr, conjuncts, literal, names, show, unknown, variables
from compdbg.shapes.parsing import parse

_TENSOR = re.compile(
    r"check_tensor\((?P<name>.*), (?P<type>[\w.]+), DispatchKeySet\((?P<keys>.*?)\), (?P<dtype>torch\.\w+), "
    r"device=(?P<index>\w+), requires_grad=(?P<grad>\w+), size=\[(?P<size>.*?)\], stride=\[(?P<stride>.*?)\]\)"
)
_KINDS: dict[GuardKind, tuple[str, ...]] = {
    "type": ("TYPE_MATCH",),
    "identity": ("ID_MATCH", "OBJECT_ALIASING", "NO_TENSOR_ALIASING", "STORAGE_OVERLAPPING"),
    "value": ("EQUALS_MATCH", "TRUE_MATCH", "FALSE_MATCH", "NONE_MATCH", "NOT_NONE", "FLOAT_IS_NAN"),
    "structure": ("LENGTH_CHECK", "DICT_LENGTH", "DICT_CONTAINS", "DICT_VERSION", "NO_HASATTR", "SET_CONTAINS"),
    "global": ("GLOBAL_STATE", "TORCH_FUNCTION_MODE_STACK", "DEFAULT_DEVICE", "DUAL_LEVEL_MATCH"),
}
_KIND_OF = {check: kind for kind, checks in _KINDS.items() for check in checks}
_ON_SEVERAL = frozenset({"NO_TENSOR_ALIASING", "OBJECT_ALIASING", "SYMBOLIC_SHAPE_GUARD", "STORAGE_OVERLAPPING"})
_ON_A_VALUE = ("EQUALS_MATCH", "TRUE_MATCH", "FALSE_MATCH")
_OF_THE_CLASS = re.compile(r"dict\(type\(([LG]\[[^()]*)\)(?:\.__mro__\[\d+\])?\.__dict__\)\['(\w+)'\]")
"""An attribute that an object gets from its class."""
_NOTE = re.compile(r":\d+ in \S+ \((.*?)(?:\) and |$)")
_RANGE_COMMENT = re.compile(r"(# (?:.*?:\d+ in \S+ )?\(.*?\)) and (.*)")
"""That of a range is the comment of its lower bound, and then that of its upper one."""
_SOURCE = re.compile(r"\b[LG]\['\w+'\](?:\.\w+\b(?!\()|\['[^'\\]*'\]|\[-?\d+\])*")
_CLASS_OF = re.compile(rf"\btype\({_SOURCE.pattern}\)")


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
    claims: tuple[Claim, ...] = ()
    keys: tuple[str, ...] = ()
    """What torch calls it when it fails; see `rejections.guards_named`."""

    def evaluates(self, question: Question) -> bool:
        """Whether its expression settles a question, at whatever value a user chooses."""
        return question.asks == "value" and self.guard.expr is not None


def raw_guard(check: str, source: str, parts: tuple[str, ...], is_last: bool = False) -> RawGuard:
    """From one leaf of torch's tree of guards. `is_last` marks the functions that run after the whole tree."""
    if is_last:
        check = "OBJECT_ALIASING" if split_code(split_comment(parts[0])[0], " is ")[1] else "SHAPE"
    if check in _ON_A_VALUE and (found := _OF_THE_CLASS.fullmatch(source)):
        source = f"{found[1]}.{found[2]}"
    # A guard on several values hangs under each of them.
    source = "L" if is_last or check in _ON_SEVERAL else source
    return RawGuard("NATIVE_SHAPE" if check == "SYMBOLIC_SHAPE_GUARD" else check, source, parts)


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
        numeric = type(compared_with(code)) in (int, float, tuple, list) and not naming.is_state(name or "")
        kind = "shape" if numeric else _KIND_OF[raw.check]
        is_whole = kind == "identity" or (kind == "value" and isinstance(compared_with(code), tuple | list))
        text = _readable(code, naming)[0] if is_whole else show(expr)
        topic: GuardTopic = "aliasing" if kind == "identity" else "constant"
        guard = Guard(text, kind, expr, "trace", cause="static" if numeric else None, topic=topic)
        yield _about_an_object(guard, raw, code, comment, naming)
    else:
        for part in raw.parts:
            code, comment = split_comment(part)
            text, form = _readable(code, naming)
            kind = _KIND_OF.get(raw.check) or (form.kind if form else "other")
            guard = Guard(text, kind, stage="trace", topic=form.topic if form else None)
            yield _about_an_object(guard, raw, code, comment, naming)


def _about_an_object(guard: Guard, raw: RawGuard, code: str, comment: str, naming: Naming) -> ReadGuard:
    claims = tuple(claims_of(raw.check, raw.source, code))
    name = naming.of_text(raw.source)
    subjects = [name] if name else [each for source in _SOURCE.findall(code) if (each := naming.of_text(source))]
    # Only these guards are sure to look at the object alone, and not at what it holds.
    shallow = name and (guard.kind in ("type", "structure") or guard.expr is not None or raw.check == "NOT_NONE")
    # What hangs on an object's class does not change with what the object holds.
    deep = [name] if name else [naming.of_text(each) for each in _SOURCE.findall(_CLASS_OF.sub("", code))]
    reads = tuple(
        f"{each}.*" if each in deep and not (shallow or naming.is_state(each)) else each
        for each in dict.fromkeys(subjects)
    )
    if raw.check == "NO_TENSOR_ALIASING":
        reads = tuple(f"{each}._id" for each in dict.fromkeys(subjects))
    asks_class = raw.check in ("TYPE_MATCH", "NONE_MATCH") or (name and guard.expr is not None)
    kind = dict(claims).get(Question("class", raw.source), "float" if raw.check == "FLOAT_IS_NAN" else None)
    if asks_class and name and not naming.is_state(name):
        guard = replace(guard, reads=(name,), type=kind)
    elif name or guard.expr is None:
        guard = replace(guard, reads=reads)
    source = without_scope(raw.source)
    dead = {"ID_MATCH": f"dead {source}", "TYPE_MATCH": f"dead type({source})", "NO_TENSOR_ALIASING": "aliasing"}
    return ReadGuard(guard, comment, claims, (without_scope(code), dead.get(raw.check, "")))


def split_comment(part: str) -> tuple[str, str]:
    """A guard's code, and its comment from the `#` on."""
    code, comment = split_code(part, "  # ")
    # Where torch 2.8 has no comment for a guard, its hint follows the code directly.
    return split_code(code, " (HINT: ")[0].strip(), comment and f"# {comment}".strip()


def torchs_note(comment: str) -> str:
    """What torch itself says in a guard's comment, which also quotes the user's line."""
    return " ".join(_NOTE.findall(comment)) if re.search(r":\d+ in ", comment) else comment


def without_scope(code: str) -> str:
    """As torch writes locals in its reasons: `x`, for `L['x']`."""
    return re.sub(r"""L\[\s*['"](.*?)['"]\s*\]""", r"\1", code)


def _readable(code: str, naming: Naming) -> tuple[str, GuardForm | None]:
    return form_of_guard(_SOURCE.sub(lambda match: naming.of_text(match[0]) or match[0], code))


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
    if name is not None and check == "FLOAT_IS_NAN":
        return ("isnan", name)
    if name is None or check not in _ON_A_VALUE:
        return None
    value = compared_with(code)
    if (
        isinstance(value, tuple | list)
        and (value or not naming.is_state(name))
        and all(type(item) is int for item in value)
    ):
        return ("and", True, *(("eq", f"{name}[{index}]", literal(item)) for index, item in enumerate(value)))
    plain = isinstance(value, bool | int | float) or (isinstance(value, str) and len(value) <= 80)
    return ("eq", name, literal(value)) if plain else None


def _shape_guards(code: str, comment: str, naming: Naming, fatal: bool) -> Iterator[ReadGuard]:
    parts = conjuncts(parse(code, naming.of_syntax))
    bounds = _RANGE_COMMENT.fullmatch(comment) if len(parts) == 2 else None
    for expr, own in zip(parts, (bounds[1], f"# {bounds[2]}") if bounds else [comment] * len(parts), strict=True):
        cause = _cause(expr, torchs_note(own))
        used = variables(expr)
        on_state = used and all(naming.is_state(name) and not names.split(name) for name in used)
        stage = None if cause == "decision" else "trace"
        guard = Guard(show(expr), "value" if on_state else "shape", expr, stage, cause=cause, fatal=fatal)
        yield ReadGuard(guard, own, keys=(without_scope(code),))
        for base in dict.fromkeys(name.partition("._base.")[0] for name in used if "._base." in name):
            guard = Guard(f"{base} is a view", "tensor", f"{base}._is_view", "trace", cause="layout")
            yield ReadGuard(guard, keys=("view",))


def _cause(expr: Expr, note: str) -> GuardCause:
    match expr:
        case ("le", 2, str()) if "0/1 specialization" in note:
            return "zero_one"
        case ("eq", str(), _) if "duck sizing" in note:
            return "duck"
        # A marked range is set as the input is first met, so its comment has a line that asked nothing.
        case ("le", int(), str()) | ("le", str(), int()) if "variables/builder.py" in note:
            return "marked"
        case ("eq", str(name), _) if ".stride(" in name or "._base." in name or name.endswith(".storage_offset()"):
            return "layout"
    return "marked" if "mark_dynamic" in note or "constrain" in note else "decision"


def _tensor_guards(source: str, code: str, comment: str, naming: Naming) -> Iterator[ReadGuard]:
    name, match = naming.of_text(source), _TENSOR.search(code)
    # For an item of a dict, torch's reasons spell the source as the guard's code does, and not as its manager does.
    short = without_scope(match["name"] if match else source)
    root = _SOURCE.search(source)
    subject = name or (naming.of_text(root[0]) if root else None) or ""
    state = naming.is_state(subject)
    if match is None or name is None or "from_numpy" in source or (state and "None" not in match["size"]):
        # An input that we cannot name may be one whose size the user changes.
        expr = None if state or "from_numpy" in source else unknown(code)
        facts = tensor_answer(match["dtype"], match["grad"], match["size"]) if match else code
        text = f"{name} is {facts}" if match and name else _readable(code, naming)[0]
        # Where a size is symbolic, guards that differ can both pass.
        claims = ((Question("tensor", source), facts),) if "None" not in facts else ()
        guard = Guard(text, "parameter", expr, "trace", reads=(subject,), topic="form")
        yield ReadGuard(guard, comment, claims, (f"tensor {short}",))
        return
    sizes, strides = ([item.strip() for item in match[key].split(",") if item.strip()] for key in ("size", "stride"))
    backend = match["keys"].partition(",")[0]
    device = backend.lower() + ("" if match["index"] == "None" else f":{match['index']}")
    on_device = (f"dispatch key set {short}", f"device index {short}")
    for variable, value, keys in [
        (f"{name}.dim()", len(sizes), (f"rank {short}",)),
        (f"{name}.dtype", match["dtype"], (f"dtype {short}",)),
        (f"{name}.requires_grad", match["grad"] == "True", (f"requires_grad {short}",)),
        *([(f"{name}.device", device, on_device)] if backend in ("CPU", "Meta") or ":" in device else []),
    ]:
        expr = ("eq", variable, literal(value))
        yield ReadGuard(Guard(show(expr), "tensor", expr, "trace"), comment, keys=keys)
    for part, numbers in (("size", sizes), ("stride", strides)):
        for dim, number in enumerate(numbers):
            if number != "None":
                expr = ("eq", f"{name}.{part}({dim})", literal(int(number)))
                guard = Guard(show(expr), "shape", expr, "trace", cause="static" if part == "size" else "layout")
                yield ReadGuard(guard, comment, keys=(f"{part} {short} {dim}",))
    kind, others = match["type"].rpartition(".")[2], match["keys"].replace(backend, "").strip(", ")
    text = f"{name} is a {match['type']} with the keys {others}"
    reads = (name, f"{name}.device")
    guard = Guard(text, "type", stage="trace", reads=reads, type=None if state else kind, topic="dispatch")
    asked = ((Question("class", source), kind), (Question("keys", source), others))
    yield ReadGuard(guard, comment, asked, (f"class {short}", *on_device))


def _marks_guard(name: str, parts: tuple[str, ...], comment: str) -> ReadGuard:
    found = [m for part in parts if (m := re.search(r"'_dynamo_(\w+)_indices', set\(\)\)\.issubset\(\{(.*?)\}", part))]
    marks = [(m[1], int(dim)) for m in found if m[1] in MARKS for dim in m[2].split(",")]
    allowed = literal(sum(mark_bit(kind, dim) for kind, dim in marks if dim >= 0))
    but = " but " + ", ".join(f"{kind} on dimension {dim}" for kind, dim in marks) if marks else ""
    keys = ("marks", *(without_scope(split_comment(part)[0]) for part in parts))
    expr = ("eq", ("bitor", f"{name}._marks", allowed), allowed)
    return ReadGuard(Guard(f"{name} has no mark{but}", "tensor", expr, "trace"), comment, keys=keys)


def _global_guards(state: dict[str, object]) -> Iterator[ReadGuard]:
    if "grad_mode" in state:
        expr = ("eq", "grad_enabled", bool(state["grad_mode"]))
        yield ReadGuard(Guard(show(expr), "global", expr, "trace"), keys=("global grad_mode",))
    for question, answer in global_answers(state).items():
        name = question.source.removesuffix("_state")
        text = f"autocast is {'off' if answer == '{}' else 'on'}" if name == "autocast" else f"{name} == {answer}"
        yield ReadGuard(
            Guard(text, "global", stage="trace", reads=(name,), topic="setting"),
            "",
            ((question, answer),),
            (f"global {name}",),
        )
