"""A job that is to be done within the real program, and what comes of it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from compdbg.compilers.pytorch.runner.tasks.history import Step
from compdbg.process.workers import Job


class LiveJob(NamedTuple):
    steps: Sequence[Step]
    job: Job
    arguments: tuple[Any, ...]
    replayed: bool
    check: bool

    @property
    def last(self) -> Step:
        """The one that the program begins last."""
        return max(self.steps, key=lambda step: step.number)


class Answer(NamedTuple):
    value: Any
    doubt: str | None
    """How the program differed from the recording."""
    torch: str
