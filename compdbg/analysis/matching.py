"""Evaluates the guards of one frame at a point. The viewer repeats this in TypeScript."""

import re
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from compdbg.analysis.sizes import Point, differing
from compdbg.model import Call, Compile, Guard, Run, Visit
from compdbg.shapes import Scalar, UndefinedError, UnknownError, evaluate, variables


@dataclass(frozen=True)
class Match:
    """How one compile's guards fare at a point."""

    compile: Compile
    failed: tuple[int, ...] = ()
    undecided: tuple[int, ...] = ()
    fatal: bool = False
    doubted: bool = False
    """torch has rejected it for something that its guards, as we know them, do not show."""

    @property
    def passes(self) -> bool | None:
        return (
            False if self.failed else None if self.undecided or self.doubted or not self.compile.guards_known else True
        )


def frame_values(run: Run, call: Call, visit: Visit, point: Point) -> dict[str, Scalar]:
    """The variables of one frame of a recorded call, when the call has the point's values."""
    served = run.compile_by_id.get(visit.compile or "")
    values = dict(served.state) if served else {}
    values.update(point.values if visit.direct else {})
    values.update({} if differing(point.values, call.values) else visit.observed)
    for name, formula in visit.bindings.items():
        try:
            values[name] = evaluate(formula, point.values)
        except (UnknownError, UndefinedError):
            values.pop(name, None)
    if call.visits and visit.frame == call.visits[0].frame:
        values.update(point.state)
    if "training" in point.settings:
        for compile in run.compiles:
            values.update({name: point.settings["training"] for name in compile.state if name.endswith(".training")})
    return values


def reads_of(changed: set[str]) -> set[str]:
    """The entries of `Guard.reads` that cover any of these variables."""
    owners = {name[: part.start()] for name in changed for part in re.finditer(r"[.\[]|$", name)}
    return changed | {f"{owner}.*" for owner in owners}


def match_guards(
    compile: Compile, values: Mapping[str, Scalar], visit: Visit | None = None, moved: set[str] | None = None
) -> Match:
    """What was seen in `visit` settles the guards without an expression, unless they read something in `moved`."""
    known = ChainMap(values, compile.state)  # type: ignore[arg-type]
    seen: dict[int, bool | None] = {}
    if visit is not None:
        seen |= dict.fromkeys(
            (*compile.conflicts.get(visit.compile or "", ()), *visit.failed.get(compile.id, ())), False
        )
        seen |= dict.fromkeys(visit.unsure.get(compile.id, ()))
    failed: list[int] = []
    undecided: list[int] = []
    fatal = False
    for index, guard in enumerate(compile.guards):
        has_moved = moved is not None and not moved.isdisjoint(guard.reads)
        try:
            holds = seen[index] if index in seen and not has_moved else _holds(guard, known, has_moved)
        except UnknownError:
            holds = None
        except UndefinedError:
            fatal, holds = fatal or (guard.fatal and not failed and not undecided), False
        if not holds:
            (undecided if holds is None else failed).append(index)
    return Match(compile, tuple(failed), tuple(undecided), fatal)


def _holds(guard: Guard, values: Mapping[str, Scalar], moved: bool) -> bool | None:
    typed = guard.type is not None and guard.reads[0] in values
    if typed and type(values[guard.reads[0]]).__name__ != guard.type:
        return False
    if guard.expr is not None:
        return bool(evaluate(guard.expr, values))
    return True if typed or not moved else None


def closest_match(run: Run, matches: Sequence[Match]) -> Match | None:
    """The one whose failed guards concern the fewest things, strides aside; of several, the latest."""
    position = {compile.id: index for index, compile in enumerate(run.compiles)}

    def distance(match: Match) -> tuple[int, int]:
        guards = [match.compile.guards[index] for index in match.failed]
        subjects = {name for g in guards if g.cause != "layout" for name in variables(g.expr or 0) or (g.text,)}
        return len(subjects), -position[match.compile.id]

    return min(matches, key=distance, default=None)
