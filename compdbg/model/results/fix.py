"""A change that was tried."""

import html
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass

from compdbg.model.finding import Finding
from compdbg.model.kinds import Kind, Tried
from compdbg.model.shown import Shown
from compdbg.model.source import Source
from compdbg.model.text import counted, duration


@dataclass(frozen=True)
class NewFinding:
    """A finding that the program has with a patch."""

    kind: Kind
    title: str
    source: Source | None = None

    def __str__(self) -> str:
        return f"{self.title}, at {self.source}" if self.source else self.title


@dataclass(frozen=True)
class EagerWork:
    """Code that runs in eager mode only with a patch."""

    source: Source
    whole_function: bool = False
    """torch gives up on the function that starts there. Otherwise it is what breaks the graph at that line."""

    def __str__(self) -> str:
        if self.whole_function:
            return f"all of `{self.source.function}`, at {self.source}"
        return f"`{self.source.text}`, at {self.source}" if self.source.text else str(self.source)


@dataclass(frozen=True)
class Rewrite:
    """The whole text of a file or cell, as its user has it, before and after a patch."""

    file: str
    old: str
    new: str


@dataclass(frozen=True)
class Totals:
    """What one run of the calls came to."""

    compiles: int = 0
    graph_breaks: int = 0
    """The lines at which the graph breaks."""
    seconds: float = 0.0
    """The time spent compiling."""
    operations: int = 0
    """The operations on tensors that the calls ran within graphs."""
    call_seconds: float | None = None
    call_spread: float | None = None
    """The median time of the last call, once it is compiled, and the distance between the quartiles."""

    def __str__(self) -> str:
        counts = counted(self.compiles, "compile"), counted(self.graph_breaks, "graph break")
        return f"{counts[0]} ({self.seconds:.1f} s), {counts[1]}, {counted(self.operations, 'operation')} compiled"


@dataclass(frozen=True)
class Fix(Shown):
    summary: str
    code: str
    cost: str
    verified: bool
    """The patch ran on the recorded calls, the finding went away, and the results match the unpatched eager ones."""
    patch: str | None = None
    """A unified diff of the user's script or cell."""
    doubt: str | None = None
    """Why it is not verified."""
    new_findings: tuple[NewFinding, ...] = ()
    runs_eagerly: tuple[EagerWork, ...] = ()
    rewrites: tuple[Rewrite, ...] = ()
    """What applying the patch does. A saved recording has only the patch."""
    library_patch: str | None = None
    """A unified diff of an installed package, which the fix needs besides `patch`. It was tried on a copy."""
    tried: Tried = "replay"
    before: Totals | None = None
    after: Totals | None = None
    remaining: tuple[NewFinding, ...] = ()
    """The findings that are left or new."""

    @property
    def run_time(self) -> str | None:
        """The two sides ran in different processes, so only a clear difference counts."""
        before, after = self.before, self.after
        if not (before and after and before.call_seconds and after.call_seconds):
            return None
        gap, spread = after.call_seconds - before.call_seconds, (before.call_spread or 0) + (after.call_spread or 0)
        verdict = (
            "no measurable difference"
            if abs(gap) <= max(spread, 0.15 * before.call_seconds)
            else "slower"
            if gap > 0
            else "faster"
        )
        return f"{duration(before.call_seconds)} -> {duration(after.call_seconds)} for the last call, {verdict}"

    def __str__(self) -> str:
        lines = [
            f"{'verified' if self.verified else 'unverified'} fix: {self.summary}",
            textwrap.indent(self.code, "  "),
            f"  cost: {self.cost}",
            *([f"  before: {self.before}", f"  after:  {self.after}"] if self.after else []),
            *([f"  run time: {self.run_time}"] if self.run_time else []),
            *(f"  new finding: {each}" for each in self.new_findings),
            *(f"  remains: {each}" for each in self.remaining if each not in self.new_findings),
            *(f"  now runs eagerly: {each}" for each in self.runs_eagerly),
        ]
        return "\n".join([*lines, f"  not verified: {self.doubt}"] if self.doubt else lines)


@dataclass(frozen=True)
class Rejected:
    summary: str
    reason: str


@dataclass(frozen=True)
class Advice:
    """What a search for fixes found besides them."""

    message: str = ""
    rejected: tuple[Rejected, ...] = ()
    finding: int = 0
    """The position of the finding that it was for."""
    for_all: bool = False


class Fixes(Shown, tuple[Fix, ...]):
    """Those that worked, the least costly first."""

    message: str
    """What they are for, or why there are none."""
    rejected: tuple[Rejected, ...]
    finding: Finding | None
    """The one that they are for."""

    def __new__(
        cls,
        fixes: Iterable[Fix] = (),
        message: str = "",
        rejected: Iterable[Rejected] = (),
        finding: Finding | None = None,
    ) -> "Fixes":
        made = super().__new__(cls, fixes)
        made.message, made.rejected, made.finding = message, tuple(rejected), finding
        return made

    def __str__(self) -> str:
        failed = [f"  {each.summary}: {each.reason}" for each in self.rejected]
        tried = ["\n".join(["tried without success:", *failed])] if failed else []
        return "\n\n".join(filter(None, [self.message, *map(str, self), *tried]))

    def _repr_html_(self) -> str:
        patches = [
            f"<details><summary>The patch of fix {number}</summary><pre>{html.escape(patch)}</pre></details>"
            for number, each in enumerate(self, 1)
            if (patch := (each.patch or "") + (each.library_patch or ""))
        ]
        return super()._repr_html_() + "".join(patches)
