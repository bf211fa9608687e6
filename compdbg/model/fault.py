"""Holds the errors, crashes and wrong results of a replay against those of the recording."""

from collections.abc import Collection, Iterable

from compdbg.model.failure import Failure
from compdbg.model.finding import Finding
from compdbg.model.identity import Identity
from compdbg.model.kinds import FAULTS


def fault_of(failure: Failure | Finding) -> Identity:
    """As much of an identity as a failure has before it is diagnosed."""
    return Identity(failure.kind, stage=failure.stage, op=failure.op, exception=failure.exception)


def is_as_recorded(found: Iterable[Finding], recorded: Collection[Failure | Finding]) -> bool:
    """Whether a fault was found that the recording has too, or neither has one."""
    faults = [finding.identity for finding in found if finding.kind in FAULTS]
    return any(fault_of(old).is_like(new) for old in recorded for new in faults) if recorded else not faults
