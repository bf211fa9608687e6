"""One worker's part in a sweep, and what it tells as it goes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from compdbg.compilers.pytorch.replay.tasks import history
from compdbg.model.kinds import Verdict
from compdbg.model.results.outcome import Outcome
from compdbg.search.axes import Axes
from compdbg.search.boxes import Box, Spot
from compdbg.search.regions import Tried
from compdbg.shapes import Expr


@dataclass(frozen=True)
class Survey:
    """A worker's job: to compile at the first candidate that eager mode accepts, and to run points that this covers."""

    axes: Axes
    step: history.Step
    points: list[Box]
    candidates: Sequence[Spot] = ()
    """With none, recorded compiles serve all the points, and they are only run."""
    done: frozenset[Spot] = frozenset()
    factories: bytes | None = None


class Trying(NamedTuple):
    spot: Spot


class Retired:
    """An error has spoilt the worker, so the point that it was trying and the rest are left to a new one."""


class Found(NamedTuple):
    spot: Spot
    result: Tried | None
    """None if it is too large for the worker's memory."""
    compiles: int = 0
    covers: list[Expr] | None = None
    """The conditions under which a point goes the same way, if this one was the candidate."""


def tried(outcome: Outcome, verdict: Verdict = "unknown", compile: str | None = None) -> Tried:
    faults = [each for each in outcome.findings if each.kind == outcome.outcome]
    if faults:
        cause = faults[0].title + (f", at {faults[0].source}" if faults[0].source else "")
    else:
        cause = {"ok": "", "invalid": "Eager mode rejects these sizes too."}.get(outcome.outcome, outcome.message)
    return Tried(outcome.outcome, cause, verdict, compile)
