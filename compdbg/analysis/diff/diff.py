"""What differs between two recordings. The attributes are the keys of `compdbg diff --json`."""

from dataclasses import dataclass
from typing import Any, Literal

from compdbg.model import Finding


@dataclass(frozen=True)
class Delta:
    name: str
    before: Any
    after: Any
    """None on the side that lacks it."""


@dataclass(frozen=True)
class Shift:
    """A finding that both recordings have, but not equally often."""

    finding: Finding
    before: int
    after: int


@dataclass(frozen=True)
class FindingDiff:
    removed: tuple[Finding, ...]
    added: tuple[Finding, ...]
    kept: tuple[Finding, ...]
    """As the second recording has them."""
    worse: tuple[Shift, ...] = ()
    better: tuple[Shift, ...] = ()
    """Both are among those that were kept."""


@dataclass(frozen=True)
class GraphDiff:
    stage: str
    title: str
    backward: bool
    nodes_before: int
    nodes_after: int
    ops: tuple[Delta, ...]
    """How often each op comes, where that differs."""
    patch: str
    """A unified diff of the nodes."""


@dataclass(frozen=True)
class CompileDiff:
    function: str
    before: str | None
    after: str | None
    """The ids. One is None for a compile that only the other recording has."""
    changes: tuple[Delta, ...] = ()
    """Of its `outcome`, `skipped`, `cache` and `backend`, and of the sizes that it was made for."""
    guards_removed: tuple[str, ...] = ()
    guards_added: tuple[str, ...] = ()
    graphs: tuple[GraphDiff, ...] = ()
    """Those that both have, and that differ."""
    seconds_before: float | None = None
    seconds_after: float | None = None

    @property
    def same(self) -> bool:
        paired = self.before is not None and self.after is not None
        return paired and not (self.changes or self.guards_removed or self.guards_added or self.graphs)


@dataclass(frozen=True, repr=False)
class Differences:
    findings: FindingDiff
    compiles: tuple[CompileDiff, ...]
    seconds: tuple[Delta, ...]
    """The time spent compiling: `total`, then each stage."""
    versions: tuple[Delta, ...]
    options: tuple[Delta, ...]
    notes: tuple[str, ...]
    """What could not be compared."""
    verdict: Literal["better", "worse", "mixed", "unchanged"] = "unchanged"
    """Of the findings."""

    @property
    def same(self) -> bool:
        """Whether the findings, compiles, guards and graphs are the same. Times, versions and options do not count."""
        return not (self.findings.removed or self.findings.added) and all(each.same for each in self.compiles)
