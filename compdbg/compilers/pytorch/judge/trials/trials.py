"""What a search for fixes asks of either way to try a patch."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from compdbg.compilers.pytorch.fix.case import Case
from compdbg.compilers.pytorch.fix.change import Trial
from compdbg.compilers.pytorch.judge.patch import Patch
from compdbg.compilers.pytorch.replay import pool
from compdbg.compilers.pytorch.replay.program.program import Program
from compdbg.model import Finding, Run
from compdbg.model.kinds import Tried
from compdbg.model.options import ReplayOptions


class SearchCancelledError(Exception):
    pass


class UntriableError(Exception):
    """No patch can be judged on this program. Its text says why, in whole sentences."""


class FixTrials(ABC):
    tried: Tried
    doubt: str | None = None
    """Why no trial is to be trusted, since the worker is not known to be like the recording."""
    calls_left_out = 0
    """How many calls the program made that a trial does not."""
    crashed = False
    """The control run died."""

    def __init__(self, run: Run, program: Program, options: ReplayOptions) -> None:
        self.run, self.program, self.options = run, program, options
        self.texts = {**run.files, **program.about.texts}

    @abstractmethod
    def cases(self, findings: Mapping[str, Finding]) -> Sequence[Case]:
        """Looks at the program in eager mode. `findings` has one for each function that is to be tried."""

    @abstractmethod
    def control(self, check: bool) -> Trial:
        """The same calls without a patch."""

    @abstractmethod
    def trial(self, patch: Patch, baseline: Patch = (), quick: bool = False, cold: bool = True) -> Trial:
        """Its results are held against those that `baseline` gives in eager mode.

        A `quick` one may leave the backend out, and one that is not `cold` finds the unpatched code in the disk cache.
        """

    @abstractmethod
    def rejects(self, function: str, sizes: Mapping[str, int]) -> bool:
        """Whether eager mode is known to fail at these sizes."""

    @property
    @abstractmethod
    def extent(self) -> str:
        """What a trial runs, for the user."""

    def tell(self, note: Any) -> None:
        self.options.tell(note)

    def unless_cancelled(self, result: pool.Result | None = None) -> None:
        if self.options.is_cancelled or (result and result.ending == "cancelled"):
            raise SearchCancelledError


def sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:].rstrip('.')}."
