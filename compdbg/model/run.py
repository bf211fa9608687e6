"""All that is known about one run of a program."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

from compdbg.model.call import Call
from compdbg.model.compile import Cache, Compile
from compdbg.model.failure import Failure
from compdbg.model.finding import Finding
from compdbg.model.fix import Advice, Fix
from compdbg.model.outcome import Outcome
from compdbg.model.site import Caller
from compdbg.model.sizemap import SizeMap


@dataclass(frozen=True)
class Run:
    origin: str
    """`recording`, `postmortem`, `cache`, `trace`, `log` or `program` (a file that compdbg gave to a compiler)."""
    calls: tuple[Call, ...] = ()
    call_count: int = 0
    """All calls, including those that were not kept."""
    compiles: tuple[Compile, ...] = ()
    caches: tuple[Cache, ...] = ()
    failures: tuple[Failure, ...] = ()
    """Those that belong to no known call or compile."""
    findings: tuple[Finding, ...] = ()
    notes: tuple[str, ...] = ()
    """What the recording lacks, and why."""
    versions: dict[str, str] = field(default_factory=dict)
    options: dict[str, str] = field(default_factory=dict)
    """The compiler's options that differ from their defaults, each as Python source."""
    files: dict[str, str] = field(default_factory=dict)
    """The text of the user's files and cells, by `Source.file`."""
    probes: tuple[Outcome, ...] = ()
    maps: tuple[SizeMap, ...] = ()
    fixes: tuple[Fix, ...] = ()
    advice: Advice | None = None
    """None if no search for fixes was made."""
    compared: int | None = None
    """How many calls were compared with eager mode; None if that was not asked for."""
    callers: tuple[Caller, ...] = ()
    redacted: bool = False
    """Stand-ins have taken the place of the user's data."""

    def with_notes(self, notes: Iterable[str]) -> "Run":
        return replace(self, notes=tuple(dict.fromkeys((*self.notes, *notes))))

    @cached_property
    def compile_by_id(self) -> dict[str, Compile]:
        return {compile.id: compile for compile in self.compiles}

    @cached_property
    def call_by_number(self) -> dict[int, Call]:
        return {call.number: call for call in self.calls}
