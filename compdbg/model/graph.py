"""The stages of a compile, and the graphs and code that they produce."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from compdbg.errors import CompdbgError
from compdbg.model import live
from compdbg.model.kinds import NodeKind
from compdbg.model.source import Source
from compdbg.shapes import Expr, show


@dataclass(frozen=True)
class Value:
    """One result of a node: a tensor, which has a shape, or a number, which has an expression."""

    dtype: str | None = None
    shape: tuple[Expr, ...] | None = None
    stride: tuple[Expr, ...] | None = None
    device: str | None = None
    expr: Expr | None = None

    def __str__(self) -> str:
        if self.shape is None:
            return "" if self.expr is None else show(self.expr)
        return f"{(self.dtype or '').removeprefix('torch.')}[{', '.join(map(show, self.shape))}]"


@dataclass(frozen=True)
class Lowering:
    """What the compiler made of one node."""

    kind: str
    """Such as `pointwise`, `reduction`, `view`, `input`, `scalar`, `extern` (a library's kernel),
    `fallback` (the op runs as in eager mode) or `failed`."""
    buffers: tuple[str, ...] = ()
    """The buffers into which its work goes, as the generated code names them. See `Listing.exact`."""
    text: str | None = None


@dataclass(frozen=True)
class Node:
    name: str
    kind: NodeKind
    op: str = ""
    """The operator; for an input, the user's name for it, where known."""
    args: str = ""
    inputs: tuple[str, ...] = ()
    """The names of the nodes that it reads."""
    values: tuple[Value, ...] = ()
    source: Source | None = None
    """The user's line. A node of a backward graph has the line of its forward node."""
    module: tuple[str, ...] = ()
    """The modules that it is in, outermost first, each by its whole path: `("h.0", "h.0.attn")`."""
    origins: tuple[str, ...] = ()
    """The nodes of the compile's first graph that it comes from."""
    subgraphs: tuple[str, ...] = ()
    """The keys in `Graph.subgraphs` of the graphs that it runs."""
    lowering: Lowering | None = None


@dataclass(frozen=True)
class Graph:
    nodes: tuple[Node, ...] = ()
    subgraphs: dict[str, Graph] = field(default_factory=dict)

    def all_nodes(self) -> Iterator[Node]:
        """Its own nodes, then those of its subgraphs."""
        yield from self.nodes
        for subgraph in self.subgraphs.values():
            yield from subgraph.all_nodes()


@dataclass(frozen=True)
class Tuning:
    """How a Triton kernel came by its configuration."""

    chosen: str | None = None
    """Such as `XBLOCK=128, num_warps=4`."""
    candidates: int | None = None
    timings: dict[str, float] = field(default_factory=dict)
    """The seconds that each candidate took, where it could be run."""
    cache: str | None = None
    """What the cache of earlier choices did, in torch's words."""
    compile_seconds: float | None = None


@dataclass(frozen=True)
class Kernel:
    """One call of a generated kernel or of a library's. Calls of the same code share their name."""

    name: str
    kind: str
    """`cpp`, `triton`, `extern` or `fallback`."""
    nodes: tuple[str, ...] = ()
    """The nodes that it computes, in the lowered graph of the same direction. See `Listing.exact`."""
    buffers: tuple[str, ...] = ()
    """Those that it writes."""
    lines: tuple[tuple[int, int], ...] = ()
    """The first and last lines, counted from 1, of its definition and then of its call in the listing."""
    subgraph: tuple[str, ...] = ()
    """The keys that lead to the subgraph which holds its nodes, such as a branch of `torch.cond`."""
    tuning: Tuning | None = None
    sources: tuple[Source, ...] = ()
    """The user's lines that it may compute, where a log gives them apart from its nodes."""


@dataclass(frozen=True)
class Listing:
    text: str
    language: str
    """`python` (which may embed C++ or Triton), `cpp`, `bytecode`, `mlir`, `julia` or `text`."""
    kernels: tuple[Kernel, ...] = ()
    exact: bool = False
    """Each kernel and buffer is tied to just the nodes whose work is done in it, as was seen during the compile.
    Otherwise the ties are the compiler's own provenance, which adds ancestors that are computed elsewhere."""


@dataclass(frozen=True)
class Stage:
    """One step of a compile. A compile lists its stages in the order in which they ran."""

    name: str
    """For torch, a `TorchStage`. A name may come more than once."""
    title: str
    """What it produced, such as `Dynamo graph`; for a pass, the name of the pass."""
    backward: bool = False
    is_pass: bool = False
    """A pass that changed the graph, which is shown as the pass left it."""
    seconds: float | None = None
    """The time spent here and in no other stage."""
    graph: Graph | None = None
    listing: Listing | None = None
    joint: bool = False
    """Its graph holds both directions, and is later split into a forward and a backward one."""

    def fx_graph(self) -> Any:
        """A new `torch.fx.Graph` as this stage left it, with fake tensors in each node's `meta`."""
        maker = live.maker_of(self.graph)
        if maker is None:
            why = "has no graph" if self.graph is None else "has one only in the process that recorded it"
            raise CompdbgError(f"there is no torch.fx graph: the stage {self.title!r} {why}")
        return maker()


def last_graph(stages: Sequence[Stage], backward: bool) -> Graph:
    """The last that goes in this direction. It is empty if there is none."""
    return next((each.graph for each in reversed(stages) if each.graph and each.backward == backward), Graph())
