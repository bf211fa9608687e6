"""Reads Dynamo's words on why a compile would not do, where its guards are not at hand."""

import re
from typing import NamedTuple

from compdbg.compilers.pytorch.facts.guard_kinds import form_of_guard
from compdbg.compilers.pytorch.facts.guard_text import torchs_note, without_scope
from compdbg.compilers.pytorch.facts.naming import Naming
from compdbg.compilers.pytorch.facts.rejections import split_reason
from compdbg.model import Guard
from compdbg.model.kinds import GuardCause, GuardKind
from compdbg.shapes import Expr, Scalar, conjuncts, literal, names, show, walk
from compdbg.shapes.parsing import parse

_LAYOUT = re.compile(
    r"tensor '(.{1,500}?)' (size|stride) mismatch at index (\d{1,4})\. expected (\d{1,20}), actual (\d{1,20})"
)
_RANK = re.compile(r"tensor '(.{1,500}?)' rank mismatch\. expected (\d{1,4}), actual (\d{1,4})")
_GRAD = re.compile(r"tensor '(.{1,500}?)' requires_grad mismatch\. expected requires_grad=([01])")


class Reason(NamedTuple):
    rival: str | None
    """torch's id of the compile that would not do."""
    guards: tuple[Guard, ...]
    """The guard that failed. A chained comparison makes several, of which the log does not say which."""
    values: dict[str, Scalar]
    """What it tells about the call that missed."""
    code: str
    comment: str


def read_reason(text: str, naming: Naming) -> Reason:
    rival, code, comment = split_reason(text)

    def name(source: str) -> str:
        return naming.of_text(source) or naming.rename(names.canonical(source) or source)

    def fact(variable: str, wanted: Scalar, given: Scalar, kind: GuardKind, cause: GuardCause | None = None) -> Reason:
        expr = ("eq", variable, literal(wanted))
        return Reason(rival, (Guard(show(expr), kind, expr, "trace", cause=cause),), {variable: given}, code, "")

    if found := _LAYOUT.match(code):
        variable = f"{name(found[1])}.{found[2]}({found[3]})"
        return fact(variable, int(found[4]), int(found[5]), "shape", "static" if found[2] == "size" else "layout")
    if found := _RANK.match(code):
        return fact(f"{name(found[1])}.dim()", int(found[2]), int(found[3]), "tensor")
    if found := _GRAD.match(code):
        return fact(f"{name(found[1])}.requires_grad", found[2] == "1", found[2] != "1", "tensor")
    expr = parse(code, lambda node: naming.of_syntax(node) or ((each := names.name_of(node)) and naming.rename(each)))
    if not isinstance(expr, tuple) or any(isinstance(part, tuple) and part[0] == "unknown" for part in walk(expr)):
        text, form = form_of_guard(without_scope(code))
        kind: GuardKind = form.kind if form else "tensor" if code.startswith("tensor '") else "other"
        return Reason(rival, (Guard(text, kind, stage="trace", topic=form.topic if form else None),), {}, code, comment)
    guards = tuple(_guard(each, comment) for each in conjuncts(expr))
    return Reason(rival, guards, {}, code, comment)


def _guard(expr: Expr, comment: str) -> Guard:
    match expr:
        case ("le", 2, str(name)) if names.split(name):
            return Guard(show(expr), "shape", expr, "trace", cause="zero_one")
        case ("eq", str(), str()) if "duck sizing" in torchs_note(comment):
            return Guard(show(expr), "shape", expr, "trace", cause="duck")
        case ("eq", str(name), int() | ("float", _) as value) if not names.split(name) and not isinstance(value, bool):
            return Guard(show(expr), "shape", expr, "trace", cause="static")
        case ("eq", str(), bool() | ("str", _)):
            return Guard(show(expr), "value", expr, "trace")
    return Guard(show(expr), "shape", expr, cause="decision")
