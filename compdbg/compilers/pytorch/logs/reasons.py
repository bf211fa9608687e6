"""Reads Dynamo's own account of a graph break, and of why no earlier compile would do."""

import re
from dataclasses import replace
from typing import NamedTuple

from compdbg.compilers.pytorch.facts import messages, stacks
from compdbg.compilers.pytorch.facts.guard_kinds import form_of_guard
from compdbg.compilers.pytorch.facts.guard_text import torchs_note, without_scope
from compdbg.compilers.pytorch.facts.naming import Naming
from compdbg.compilers.pytorch.facts.rejections import split_reason
from compdbg.compilers.pytorch.logs import frames
from compdbg.compilers.pytorch.logs.draft import Draft
from compdbg.compilers.pytorch.logs.tracebacks import frames_in
from compdbg.model import Guard, Source
from compdbg.model.kinds import GuardCause, GuardKind
from compdbg.shapes import Expr, Scalar, conjuncts, literal, names, show, walk
from compdbg.shapes.parsing import parse

_BREAK_PLACE = re.compile(r"in user code at (.{1,1000}?):(\d{1,9})\s*$", re.MULTILINE)
_BREAK_END = re.compile(r"\n\s*(?:User code traceback|Traceback \(most|from user code:|File \")|\s*from user code at")
_BREAK_START = re.compile(
    r"\A\s*Graph break[^\n]{0,1200}? in user code at [^\n]*\n|^Graph [Bb]reak(?: Reason)?:|^Reason:", re.MULTILINE
)
_LAYOUT = re.compile(
    r"tensor '(.{1,500}?)' (size|stride) mismatch at index (\d{1,4})\. expected (\d{1,20}), actual (\d{1,20})"
)
_RANK = re.compile(r"tensor '(.{1,500}?)' rank mismatch\. expected (\d{1,4}), actual (\d{1,4})")
_GRAD = re.compile(r"tensor '(.{1,500}?)' requires_grad mismatch\. expected requires_grad=([01])")


def take_break(draft: Draft, text: str) -> None:
    own, _, raised = text.partition("Traceback (most recent call last)")
    stack = tuple(frames_in(own))
    place = _BREAK_PLACE.search(own)
    source = frames.users_frame(stack)
    if source is None and place is not None:
        source = frames.users_frame([frames.frame(place[1], int(place[2]))])
    reason = _BREAK_START.sub("", _BREAK_END.split(own)[0]).strip()
    if not reason or reason.startswith("Graph break: torch.compile cannot") or "cannot properly resume" in reason:
        # Some releases give the reason only as the message of the error that Dynamo caught.
        reason = raised.rpartition("Unsupported: ")[2] if "Unsupported: " in raised else reason
    found = messages.graph_break(reason[:20_000].removeprefix("Unsupported: "), source)
    draft.add_break(replace(found, wrapper=stacks.wrapper_at_work(frames.places(stack))))
    draft.interrupted.update((each.file, each.function) for each in stack)
    draft.add_files(stack)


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


def line_in(comment: str) -> Source | None:
    """The user's line in a comment such as `# y = x + 1  # project/model.py:7 in forward`, with its shortened path."""
    match = re.search(r"(?:(?:^|# )([^#\n][^\n]*?)\s+# |\bat )(\S{1,1000}):(\d{1,9}) in (\S+)", comment[:3000])
    if match is None or re.match(
        r"(?:_\w+|nn|fx|autograd|utils|optim|distributed)/|(?:__init__|functional)\.py", match[2]
    ):
        return None
    return frames.users_frame([frames.frame(match[2], int(match[3]), match[4], match[1])])
