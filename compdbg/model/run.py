"""All that is known about one run of a program."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

from compdbg.model.call import Call
from compdbg.model.compile import Cache, Compile
from compdbg.model.ending import Ending
from compdbg.model.failure import Failure
from compdbg.model.finding import Finding, Outlook
from compdbg.model.kinds import Origin
from compdbg.model.results.fix import Advice, Fix
from compdbg.model.results.forecast import Forecast
from compdbg.model.results.outcome import Outcome
from compdbg.model.results.profile import Profile
from compdbg.model.results.sizemap import SizeMap
from compdbg.model.site import Caller
from compdbg.model.tie import Tie


@dataclass(frozen=True)
class Run:
    origin: Origin
    """`program` is a file that compdbg gave to a compiler."""
    calls: tuple[Call, ...] = ()
    call_count: int = 0
    """All calls, including those that were not kept."""
    compiles: tuple[Compile, ...] = ()
    caches: tuple[Cache, ...] = ()
    failures: tuple[Failure, ...] = ()
    """Those that belong to no known call or compile."""
    findings: tuple[Finding, ...] = ()
    outlook: Outlook = field(default_factory=Outlook)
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
    ties: tuple[Tie, ...] = ()
    forecast: Forecast | None = None
    """The latest."""
    profiles: tuple[Profile, ...] = ()
    ending: Ending | None = None
    """None if the program ended well, is still running, or was not watched."""
    modules: dict[str, str] = field(default_factory=dict)
    """The name under which each of `files` was imported."""

    def with_status(self, status: int) -> "Run":
        """Of a program that has exited with it."""
        return replace(self, ending=replace(self.ending or Ending(), status=status) if status else None)

    def with_notes(self, notes: Iterable[str]) -> "Run":
        return replace(self, notes=tuple(dict.fromkeys((*self.notes, *notes))))

    def compiles_of(self, call: Call) -> list[Compile]:
        """Those that it ran or made."""
        ids = [*(each.compile for each in call.visits), *(c.id for c in self.compiles if c.call == call.number)]
        return [self.compile_by_id[id] for id in dict.fromkeys(ids) if id in self.compile_by_id]

    def failure_of(self, call: Call) -> Failure | None:
        # A backward graph that fails to compile does so for one call, though others may have run its forward graph.
        raised = call.outcome in ("error", "unfinished") or call.rebuilt
        failures = (each.failure for each in self.compiles_of(call))
        return call.failure or next((each for each in failures if each and (raised or each.suppressed)), None)

    def with_failures_of(self, calls: Collection[int], compiles: Collection[str]) -> "Run":
        """Without any other failure, which would absorb one of these that has the same cause."""
        return replace(
            self,
            calls=tuple(each if each.number in calls else replace(each, failure=None) for each in self.calls),
            compiles=tuple(each if each.id in compiles else replace(each, failure=None) for each in self.compiles),
        )

    def position_of(self, finding: Finding | None) -> int | None:
        """Of a finding from an earlier or a later state of the same recording."""
        alike = [at for at, each in enumerate(self.findings) if finding and each.is_same(finding)]
        return max(alike, key=lambda at: bool(finding and self.findings[at].identity == finding.identity), default=None)

    def with_results_of(self, other: "Run") -> "Run":
        """With the answers that workers have given about another state of the same recording."""
        advice = other.advice
        if advice and not advice.for_all and advice.finding < len(other.findings):
            position = self.position_of(other.findings[advice.finding])
            advice = None if position is None else replace(advice, finding=position)
        fixes = other.fixes if advice or not other.advice else ()
        answers = replace(self, probes=other.probes, maps=other.maps, forecast=other.forecast, profiles=other.profiles)
        return replace(answers, fixes=fixes, advice=advice).with_ties(t for t in other.ties if t.because == "eager")

    def with_ties(self, ties: Iterable[Tie]) -> "Run":
        """A size follows one leader, so it keeps the tie that it has."""
        known = {(each.function, each.size) for each in self.ties}
        return replace(self, ties=(*self.ties, *(each for each in ties if (each.function, each.size) not in known)))

    @cached_property
    def compile_by_id(self) -> dict[str, Compile]:
        return {compile.id: compile for compile in self.compiles}

    @cached_property
    def call_by_number(self) -> dict[int, Call]:
        return {call.number: call for call in self.calls}
