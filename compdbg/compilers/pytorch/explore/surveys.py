"""One worker's part in a sweep, and what it tells as it goes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from compdbg.compilers.pytorch.runner.tasks import history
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
