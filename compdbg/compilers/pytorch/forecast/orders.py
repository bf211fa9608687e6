"""What a worker is asked about some traffic, and what it tells as it goes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from compdbg.analysis.sizes import Point
from compdbg.compilers.pytorch.runner.tasks.history import Step
from compdbg.model.kinds import ProbeOutcome


@dataclass(frozen=True)
class Course:
    """Calls for a worker to follow, each as its position in `points`."""

    step: Step
    base: int
    """The number of the recorded call for which `step` stands. A point may have another as its base."""
    points: Sequence[Point]
    calls: Sequence[int] | str
    """The positions, or the file that holds them."""
    limit: int
    """The most calls that may compile."""
    code: str | None = None
    """It defines `warm_up`, which runs first."""
    quick: bool = False
    """The backend is left out."""
    seconds: float = 0
    """For so long, calls are made even where the guards say what they do."""

    def step_at(self, point: Point) -> Step:
        template = self.step.template if point.base.number == self.base else point.base.number
        return replace(self.step, template=template, values=point.values, state=tuple(point.state))


class Manner(NamedTuple):
    """How the program makes a call."""

    given: list[str]
    """The names of the arguments that it passes."""
    positional: int
    making: tuple[str, ...]
    """The contexts to make its tensors in."""
    calling: tuple[str, ...]


class Effect(NamedTuple):
    """What one call does. A call that only reuses compiles has the defaults."""

    compiles: int = 0
    seconds: float = 0.0
    cause: str = ""
    falls_back: bool = False
    outcome: ProbeOutcome = "ok"
    prepares: bool = False
    """torch noted its inputs, to compile for them in a later call."""

    @property
    def changes_torch(self) -> bool:
        """Whether the next call like it may do something else."""
        return bool(self.compiles) or self.prepares


class Stretch(NamedTuple):
    """What the rows since the last stretch did, and the row that is now really made."""

    rows: dict[Effect, Sequence[int]]
    firsts: dict[Effect, int]
    """The point of the first row that had each effect."""
    row: int
    point: int
    failing: set[int]
    """The points of the rows that failed."""
