"""What a log has said about one compile so far. It is still in torch's names, which only the whole compile explains."""

from dataclasses import dataclass, field
from typing import NamedTuple

from compdbg.compilers.pytorch.facts.guard_text import RawGuard
from compdbg.compilers.pytorch.facts.variables import Layout
from compdbg.compilers.pytorch.logs import frames
from compdbg.compilers.pytorch.logs.tracebacks import Raised
from compdbg.model import Failure, GraphBreak, Source
from compdbg.shapes import Scalar

NO_FRAME = "-"
"""The frame of what torch logs outside Dynamo, as in `torch.export`."""


class Printed(NamedTuple):
    """A graph or a listing, as text."""

    stage: str
    title: str
    text: str
    backward: bool = False
    is_pass: bool = False
    language: str | None = None
    """None for a graph."""
    provenance: dict[str, dict[str, tuple[str, ...]]] | None = None
    """torch's own maps from kernels to nodes, and from nodes to their origins."""


class Described(NamedTuple):
    """An input tensor."""

    layout: Layout
    dtype: str
    device: str
    requires_grad: bool
    offset: int
    base: "Described | None"


class Created(NamedTuple):
    """A symbol."""

    source: str | None
    example: Scalar = None
    range: str = ""
    line: Source | None = None


class Decision(NamedTuple):
    """A guard on sizes, as it was added."""

    text: str
    stage: str | None = None
    backward: bool = False
    source: Source | None = None
    compiler_source: Source | None = None
    cause: str = "decision"
    lowerings: tuple[str, ...] = ()
    """The functions of Inductor's lowerings that were running."""


@dataclass
class Attempt:
    """What is forgotten when Dynamo restarts a compile."""

    number: int = 0
    printed: list[Printed] = field(default_factory=list)
    described: dict[tuple[object, object], Described] = field(default_factory=dict)
    tensors: dict[str, Described] = field(default_factory=dict)
    symbols: dict[str, Created] = field(default_factory=dict)
    shared: dict[str, list[str]] = field(default_factory=dict)
    """More sources of a symbol."""
    replacements: dict[str, str] = field(default_factory=dict)
    decisions: list[Decision] = field(default_factory=list)


@dataclass(eq=False)
class Draft:
    torch_id: str
    frame: str
    """Unique in its process, even after `torch._dynamo.reset()` has made torch's ids start again."""
    source: Source | None = None
    """Where the frame starts, with the name that Dynamo gave its code."""
    named: str | None = None
    """The function that its error names, where nothing else does."""
    callers: tuple[Source, ...] = ()
    started: bool = False
    outcome: str = "unfinished"
    skipped: str | None = None
    attempt: Attempt = field(default_factory=Attempt)
    guards: list[RawGuard] | None = None
    guards_intact: bool = True
    modules: set[str] = field(default_factory=set)
    """The sources that hold a module."""
    order: dict[str, int] = field(default_factory=dict)
    """The positions of the frame's arguments."""
    reasons: list[str] = field(default_factory=list)
    breaks: list[GraphBreak] = field(default_factory=list)
    interrupted: set[tuple[str, str | None]] = field(default_factory=set)
    """The files and functions that were being traced at its breaks."""
    files: dict[str, None] = field(default_factory=dict)
    error: list[Raised] | None = None
    exact: bool = True
    """The text of the error is known to end where torch ended it."""
    warnings: str = ""
    """What was printed just before the error."""
    fails_backward: bool = False
    blamed: Source | None = None
    """The user's line that torch's metrics give for the error."""
    dormant: list[Raised] | None = None
    """An error in the backward graph, which torch holds back until the graph is needed."""
    failures: list[Failure] = field(default_factory=list)
    """What draft export went on past. Their expressions are in torch's symbols."""
    strict: bool | None = None
    """Whether `fullgraph=True` was given."""
    suppressed: bool = False
    limit: int | None = None
    cached: int | None = None
    """How many compiles counted towards the limit when it began."""
    seconds: dict[tuple[str, bool], float] = field(default_factory=dict)
    cache: str | None = None
    backend: str | None = None
    options: dict[str, str] = field(default_factory=dict)
    metrics: dict[str, Scalar] = field(default_factory=dict)
    collectives: list[str] = field(default_factory=list)
    cudagraphs_skipped: str | None = None

    @property
    def resumes(self) -> bool:
        return self.source is not None and (self.source.function or "").startswith(("torch_dynamo_res", "<resume in"))

    @property
    def has_facts(self) -> bool:
        """Whether more than its id was understood."""
        facts = (self.source, self.reasons, self.guards, self.breaks, self.error, self.dormant, self.cudagraphs_skipped)
        return any(facts) or self.attempt != Attempt(self.attempt.number)

    def restart(self, number: int) -> None:
        if number > self.attempt.number:
            self.attempt = Attempt(number)

    def add_break(self, found: GraphBreak, stack: tuple[Source, ...]) -> None:
        self.interrupted.update((each.file, each.function) for each in stack)
        self.add_files(stack)
        if all(found.source != known.source for known in self.breaks):
            self.breaks.append(found)

    def add_files(self, sources: tuple[Source, ...]) -> None:
        self.files.update((each.file, None) for each in sources if frames.is_users(each))


@dataclass(eq=False)
class ProcessLog:
    """The compiles that one process logged."""

    whole: bool
    """Its log is of a kind that shows every compile, and no part of it is lost."""
    rank: int | None = None
    drafts: list[Draft] = field(default_factory=list)
    versions: dict[str, str] = field(default_factory=dict)
    options: dict[str, str] = field(default_factory=dict)
    logs_decisions: bool = False
    """Its torch logs every guard as it is added, so a failed compile's guards are known."""
    resets: int = 0
    _current: dict[str, Draft] = field(default_factory=dict)

    def draft(self, torch_id: str, starting: bool = False) -> Draft:
        """`starting` marks an event that comes before all others of a compile."""
        known = self._current.get(torch_id)
        if known is not None and starting and known.started:
            self.resets += 1
            self._current.clear()
        if torch_id not in self._current:
            frame = torch_id.rpartition("/")[0] or torch_id
            self._current[torch_id] = Draft(torch_id, f"{self.resets}:{frame}")
            self.drafts.append(self._current[torch_id])
        return self._current[torch_id]

    def close(self, draft: Draft) -> None:
        """What is logged under its id from now on belongs to another compile."""
        self._current.pop(draft.torch_id, None)

    def is_current(self, draft: Draft) -> bool:
        """False for a compile that a reset has dropped."""
        return self._current.get(draft.torch_id) is draft
