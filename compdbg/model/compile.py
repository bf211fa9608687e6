"""One compile of one frame, with the conditions under which it is reused."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from compdbg.model.failure import Failure
from compdbg.model.graph import Graph, Node, Stage
from compdbg.model.kinds import (
    CacheResult,
    CompileOutcome,
    FailureCause,
    GuardCause,
    GuardKind,
    GuardTopic,
    OnMiss,
    Skipped,
    StaticReason,
    SymbolReason,
    Wrapper,
)
from compdbg.model.source import Source
from compdbg.shapes import Expr, Scalar, value_or_none

AUTOTUNING = "compile_time_autotune_time_us"
"""torch's name, among `Compile.metrics`, for the time spent choosing kernels."""
GRAPH_PART = "graph"
"""The part of `Compile.cache_key` that stands for the graph and its inputs."""
CACHE_OWNERS = {"trace": "Dynamo's profile", "aot": "AOTAutograd", "lowering": "Inductor"}


@dataclass(frozen=True)
class Symbol:
    """A size that the compiler left symbolic. Expressions name it by its first source, if it has one."""

    name: str
    sources: tuple[str, ...] = ()
    """The user's sizes that it stands for; none if it depends on data, or a log does not name them."""
    lower: Scalar = None
    upper: Scalar = None
    example: Scalar = None
    replacement: Expr | None = None
    """The number or expression that the compiler later found it equal to."""
    reason: SymbolReason | None = None
    """Why it is symbolic: `marked`, `unbacked` (by `mark_unbacked`), `dynamic` (the option), `listed` (in
    `dynamic_sources`), `automatic` (it changed between calls), `rank` (its tensor's number of dimensions did),
    `inherited` (the graph before a break had it symbolic) or `data`."""
    source: Source | None = None
    op: str | None = None
    """The op that made it, if it depends on data."""


@dataclass(frozen=True)
class Guard:
    text: str
    kind: GuardKind = "other"
    """`shape` is for a size, stride or number among the inputs, and `tensor` for an input's dtype and the like."""
    expr: Expr | None = None
    """None if it is not a condition on sizes or plain values."""
    stage: str | None = None
    backward: bool = False
    source: Source | None = None
    compiler_source: Source | None = None
    op: str | None = None
    cause: GuardCause | None = None
    """Why a shape guard exists: `static` (the size was never symbolic), `zero_one` (0 and 1 are compiled apart),
    `duck` (two sizes were equal at first), `layout` (a stride follows from sizes), `marked` (a range given by the
    user), `decision` (code asked about a symbolic size), `required` (an op or the user asserts it) or `cache`
    (a disk cache brought it back, without origin)."""
    fatal: bool = False
    """It runs as machine code, so a division by zero in it kills the process."""
    reads: tuple[str, ...] = ()
    """The variables that can change its truth, besides those of `expr`. `x.*` stands for `x` and all within it."""
    type: str | None = None
    """The name of the class that the first variable in `reads` must have, where the guard asks for one."""
    topic: GuardTopic | None = None
    """What it asks about an object, if it is no condition on sizes."""

    def sympy(self) -> Any:
        """The condition as a sympy expression in the user's names; None if no size decides it."""
        from compdbg.shapes.symbolic import to_sympy

        return None if self.expr is None else to_sympy(self.expr)


@dataclass(frozen=True)
class Rejection:
    """Why the compiler would not reuse one compile, as it said at that moment."""

    compile: str
    reason: str
    """The compiler's own words."""
    guards: tuple[int, ...] = ()
    """The positions of the guards that those words name, among the rejected compile's."""
    came: tuple[str, ...] = ()
    """Where they are about a dict's length or keys: the items that it has gained. A keyword has its plain name."""
    went: tuple[str, ...] = ()
    """The items that it has lost."""


@dataclass(frozen=True)
class GraphBreak:
    reason: str
    source: Source | None = None
    explanation: str | None = None
    hints: tuple[str, ...] = ()
    compiler_source: Source | None = None
    """The line that could not be traced, if that is within torch."""
    wrapper: Wrapper | None = None
    """The part of torch that made it on the way to the model that it wraps, or back from it."""
    type: str | None = None
    """Dynamo's `gb_type`, which holds nothing of the program. Some breaks have none."""
    cause: FailureCause | None = None


@dataclass(frozen=True)
class CudaGraphGap:
    """An operation that Inductor runs outside a compile's CUDA graphs."""

    reason: str | None = None
    """Inductor's own words; None if the code came from the disk cache, or this torch has none."""
    source: Source | None = None
    op: str | None = None
    backward: bool = False


@dataclass(frozen=True)
class CacheBypass:
    """A disk cache would not keep one of a compile's graphs, so each start of the program does that work again."""

    stage: str
    """Whose cache it is: `aot` or `lowering`."""
    reason: str
    """torch's own words."""
    source: Source | None = None
    """The line of the op that it cannot keep, where an op is the reason."""

    @property
    def owner(self) -> str:
        return CACHE_OWNERS[self.stage]

    @property
    def is_users(self) -> bool:
        """Whether a line that the user can change is to blame. Then it is a finding, and otherwise a note."""
        return self.source is not None and self.source.package is None


@dataclass(frozen=True)
class Compile:
    """Its expressions use the names of its own frame; `Visit.bindings` ties those to the sizes of a call."""

    id: str
    function: str
    frame: str = ""
    """Opaque. The compiles of one frame share a cache."""
    outcome: CompileOutcome = "ok"
    seconds: float | None = None
    cache: CacheResult | None = None
    """What the disk caches did for its code."""
    call: int | None = None
    """The call that made it; None if it was made before the recording began, or that is not known."""
    source: Source | None = None
    """Where the frame's code starts."""
    backend: str | None = None
    stages: tuple[Stage, ...] = ()
    symbols: tuple[Symbol, ...] = ()
    guards: tuple[Guard, ...] = ()
    """In the order in which they are checked. A failed compile has those that it had reached."""
    guards_known: bool = True
    """False if the source does not give all the guards, so that passing them proves nothing."""
    example: dict[str, Scalar] = field(default_factory=dict)
    """The values of the frame's inputs when it was compiled."""
    state: dict[str, Scalar] = field(default_factory=dict)
    """The same for what its guards read besides the inputs: globals and the attributes of modules."""
    conflicts: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """For another compile's id: which of these guards fail, whatever the sizes, wherever that compile's pass."""
    rivals: tuple[str, ...] = ()
    """The compiles that the frame's cache held when this one began, none of which would do."""
    reasons: tuple[str, ...] = ()
    """The compiler's own account of why no earlier compile would do."""
    rejections: tuple[Rejection, ...] = ()
    """The same account, for each rival that it names."""
    breaks: tuple[GraphBreak, ...] = ()
    branches: bool = False
    """It ends in a branch on a tensor's value, which decides the frame that runs next."""
    skipped: Skipped | None = None
    """Why the compiler gave the frame up and ran it eagerly."""
    reads_sizes: bool = False
    """The code of a skipped frame may read a size, so the frames that it calls can change with no guard to say so."""
    failure: Failure | None = None
    options: dict[str, str] = field(default_factory=dict)
    """The keywords given to `torch.compile`, and the settings in force under their full names, as Python literals."""
    rank: int | None = None
    """The process that made it, where a recording covers several ranks of one job."""
    stack: tuple[Source, ...] = ()
    """The callers of the frame, outermost first."""
    parent: str | None = None
    """The compile whose graph break made this frame one of its own."""
    aliases: dict[str, str] = field(default_factory=dict)
    """The user's expressions for what a graph break handed to the frame under names such as `___stack0`."""
    routes: tuple[tuple[Source, ...], ...] = ()
    """For the lines of libraries that a finding may blame: the lines that were traced on the way, and then that one."""
    metrics: dict[str, Scalar] = field(default_factory=dict)
    """The compiler's own counters, as a log gives them."""
    collectives: tuple[str, ...] = ()
    """The collective operations that its code runs, in order."""
    cudagraphs_skipped: str | None = None
    """Why its code does not run as a CUDA graph, although that was asked for."""
    static: dict[str, StaticReason] = field(default_factory=dict)
    """Why each size or number among its inputs was never symbolic, where that is known: `parameter`, `marked` (by
    `mark_static`), `option` (such as `dynamic=False`), `zero_one` or `unchanged` (so far)."""
    cudagraphs_skipped_at: Source | None = None
    cudagraphs_recorded: int = 0
    """For how many sets of sizes its code was recorded as a CUDA graph."""
    cache_key: dict[str, str] = field(default_factory=dict)
    """A short hash of each part of the key under which Inductor looked for its forward graph on disk."""
    compiles_left: int | None = None
    """How many more compiles of its frame the recompile limit allowed after it, by torch's own count."""
    cudagraph_gaps: tuple[CudaGraphGap, ...] = ()
    cudagraph_parts: int | None = None
    """Into how many CUDA graphs its forward code was cut, where that is known."""
    cudagraphs_rerecorded: int = 0
    """How many calls recorded a CUDA graph anew, at sizes that had one."""
    cudagraphs_moved: tuple[str, ...] = ()
    """The weights and buffers that those calls found at another address."""
    bypasses: tuple[CacheBypass, ...] = ()
    disk_caches: dict[str, CacheResult] = field(default_factory=dict)
    """What each one that was asked did, by its stage. That of `trace` is Dynamo's profile of the sizes that change."""

    @property
    def values(self) -> dict[str, Scalar]:
        return self.state | self.example

    def changed_key_parts(self, other: "Compile") -> list[str]:
        """What keeps Inductor's cache from serving one of the two with the other's code, if both keys are known."""
        mine, theirs = self.cache_key, other.cache_key
        return (
            sorted(name for name in {*mine, *theirs} if mine.get(name) != theirs.get(name)) if mine and theirs else []
        )

    @property
    def graph(self) -> Graph:
        """The first, which is the nearest to the user's code. It is empty if there is none."""
        return next((stage.graph for stage in self.stages if stage.graph), Graph())

    @property
    def operations(self) -> int:
        """How many of the operations that were traced give a tensor."""
        return sum(any(value.shape is not None for value in node.values) for node in self._traced_ops())

    @property
    def elements(self) -> int:
        """How many those tensors have at the sizes that it was compiled for. A size that is not known counts as 1."""
        shapes = (value.shape for node in self._traced_ops() for value in node.values if value.shape is not None)
        return sum(math.prod(int(value_or_none(size, self.example) or 1) for size in shape) for shape in shapes)

    def _traced_ops(self) -> Iterator[Node]:
        graphs = [stage.graph for stage in self.stages[:1] if stage.graph and not self.skipped]
        return (node for graph in graphs for node in graph.all_nodes() if node.kind == "op")


@dataclass(frozen=True)
class Cache:
    """The compiles that a call of one frame can reuse, as the recording ended."""

    frame: str
    compiles: tuple[str, ...] = ()
    """In the order in which they are tried."""
    on_miss: OnMiss = "recompile"
    """What happens when none fits."""
    limit: int | None = None
