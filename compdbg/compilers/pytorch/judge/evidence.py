"""What running a program has shown, with a patch or without one. Calls and lines have their recorded numbers."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from compdbg.compilers.pytorch.judge.printed import PRINTS_LESS
from compdbg.model import FAULTS, Finding, Run, Source
from compdbg.model.results.fix import Counterexample, EagerWork, Totals


@dataclass(frozen=True)
class OtherInputs:
    """What came of running the program before and after a patch on inputs that were never recorded."""

    tried: int = 0
    counterexample: Counterexample | None = None
    doubt: str | None = None
    """Why the two are not known to agree, though no input tells them apart."""
    costs: tuple[str, ...] = ()
    """What differs besides the results, such as the type of an error."""
    not_run: tuple[Source, ...] = ()
    """The changed statements that none of these inputs reached."""


@dataclass(frozen=True)
class Evidence:
    trouble: str | None = None
    """Why the run is of no use, as when it died."""
    run: Run | None = None
    """All that was recorded, from which the next change is chosen."""
    totals: Totals | None = None
    compiled_at: tuple[int, ...] = ()
    """The call that made each compile."""
    eager: tuple[int, ...] = ()
    """The calls that no compiled graph took part in, or whose first frame was left to eager mode."""
    eager_work: tuple[EagerWork, ...] = ()
    room: int | None = None
    """How many more compiles the fullest cache has room for."""
    warnings: tuple[str, ...] = ()
    """What torch warned of outside its compiles."""
    crashed: bool = False

    compared: int = 0
    """How many results were held against those of the unpatched program in eager mode."""
    counterexample: Counterexample | None = None
    """A recorded call whose results differ."""
    uncompared: str | None = None
    """Why some results are not known to agree."""
    uncompiled: tuple[str, ...] = ()
    """The functions that have results only without the patch, since it compiles something else."""
    not_run: tuple[Source, ...] | None = None
    """The changed statements that the recorded calls never reach. None if that was not watched."""
    costs: tuple[str, ...] = ()
    """What differs on the recorded calls besides the results."""
    others: OtherInputs | None = None
    """None until they have been tried."""

    without_backend: bool = False
    """Only Dynamo ran, which is quicker."""
    distrust: str | None = None
    """Why the worker is not known to be like the recording."""
    calls_left_out: int = 0
    """How many calls the program made that this run did not."""

    @property
    def findings(self) -> tuple[Finding, ...]:
        return self.run.findings if self.run else ()

    @property
    def faults(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.kind in FAULTS]

    @property
    def compiles_nothing(self) -> bool:
        return not (self.totals and self.totals.operations)

    def with_comparison(self, held: "Evidence") -> "Evidence":
        """With what came of holding its results against the unpatched program's."""
        uncompared = held.uncompared or self.uncompared
        return replace(self, compared=held.compared, counterexample=held.counterexample, uncompared=uncompared)

    def with_lost_output(self, settings: Collection[str]) -> "Evidence":
        """Where compiled code prints less. torch loses a call that it was to move, if that is inlined."""
        if "ignore_logging_functions" in settings:
            return replace(self, costs=(PRINTS_LESS,))
        if "reorderable_logging_functions" not in settings or self.counterexample:
            return self
        lost = "a line is no longer printed, since torch can move only a call in the outermost compiled function"
        return replace(self, counterexample=Counterexample("the program", "the recorded calls", lost))

    def count(self, kind: str) -> int:
        return sum(finding.kind == kind for finding in self.findings)
