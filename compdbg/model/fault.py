"""When two failures count as the same one: in a replay, a probe, the trial of a fix and a reproducer."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from compdbg.model.failure import Failure
from compdbg.model.finding import Finding
from compdbg.model.kinds import FAULTS, Kind


class Fault(NamedTuple):
    kind: Kind
    stage: str | None
    op: str | None
    exception: str | None

    def __str__(self) -> str:
        return (self.exception or self.kind.replace("_", " ")) + (f" in {self.stage}" if self.stage else "")

    def is_like(self, other: "Fault") -> bool:
        """A source that does not know the stage or the op does not disagree about it."""
        if "wrong_result" in (self.kind, other.kind):
            return self.kind == other.kind
        return all(a == b or None in (a, b) for a, b in zip(self, other, strict=True))


def fault_of(failure: Failure | Finding) -> Fault:
    return Fault(failure.kind, failure.stage, failure.op, failure.exception)


def is_as_recorded(found: Iterable[Finding], recorded: Collection[Failure | Finding]) -> bool:
    """Whether a fault was found that the recording has too, or neither has one."""
    faults = [fault_of(each) for each in found if each.kind in FAULTS]
    return any(fault_of(old).is_like(new) for old in recorded for new in faults) if recorded else not faults
