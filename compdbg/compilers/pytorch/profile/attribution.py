"""Turns the times of running lines into rows for the calls of kernels, and shares those out among the user's lines."""

import linecache
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from compdbg.analysis.matching import frame_values
from compdbg.analysis.sizes import point_at
from compdbg.compilers.pytorch.facts.sources import Sources
from compdbg.compilers.pytorch.facts.stacks import Place
from compdbg.compilers.pytorch.profile.stopwatch import Owner
from compdbg.model import Call, Compile, Graph, Kernel, Node, Run, Source
from compdbg.model.graph import last_graph
from compdbg.model.results.profile import KernelTime, LineTime
from compdbg.shapes import Scalar, value_or_none

Shares = dict[Source, float]
Row = tuple[KernelTime, Shares]

_COSTLY = re.compile(
    r"\.(?:exp|expm1|log|log1p|pow|sin|cos|tan|tanh|erf|erfc|erfinv|sigmoid|lgamma|atan2?|asin|acos|sinh|cosh|inductor_random)\b"
)
_COSTLY_FACTOR = 8
_FREE = re.compile(r"\.(?:full|iota)\b")


def rows_of(run: Run, call: Call, times: Mapping[Owner, float], guard_seconds: float) -> list[Row]:
    """Slowest first."""
    rows: dict[object, Row] = {}
    lookup = _Lookup(run, call)
    for owner, seconds in times.items():
        key, row, shares = lookup.row_at(owner)
        rows[key] = (replace(row, seconds=seconds + (rows[key][0].seconds if key in rows else 0)), shares)
    # The guards ran within the wrapper that calls the first frame.
    wrappers = rows[_WRAPPERS, False][0]
    guards = min(guard_seconds, wrappers.seconds)
    rows[_WRAPPERS, False] = (replace(wrappers, seconds=wrappers.seconds - guards), {})
    rows["guards"] = (KernelTime("guards", "guards", guards), {})
    return sorted((row for row in rows.values() if row[0].seconds), key=lambda row: -row[0].seconds)


def lines_of(rows: Sequence[Row]) -> tuple[LineTime, ...]:
    lines: dict[tuple[str, int], LineTime] = {}
    for row, shares in rows:
        for source, share in shares.items():
            old, seconds = lines.get((source.file, source.line), LineTime(source, 0.0)), row.seconds * share
            backward = old.backward_seconds + (seconds if row.backward else 0)
            lines[source.file, source.line] = LineTime(
                old.source, old.seconds + seconds, backward, old.estimated or share < 1
            )
    return tuple(sorted(lines.values(), key=lambda each: -each.seconds))


_WRAPPERS = "wrappers and allocation"


class _Running(NamedTuple):
    """What one line of a compile's code runs."""

    compile: Compile
    name: str
    kind: str
    graph: Graph
    nodes: Sequence[Node]


class _Lookup:
    def __init__(self, run: Run, call: Call) -> None:
        self._compiles, self._sources = run.compiles_of(call), Sources()
        visits = (each for each in call.visits if each.compile)
        self._values = {each.compile: frame_values(run, call, each, point_at(call, {})) for each in visits}
        self._run = run

    def row_at(self, owner: Owner) -> tuple[object, KernelTime, Shares]:
        """With a key that is the same for all the lines of one row."""
        backward = owner.backward
        if owner.sort == "autograd":
            return "autograd", KernelTime("autograd outside the graphs", "autograd", 0, True), {}
        if owner.sort == "eager" and (source := self._sources.at(Place(owner.file, owner.line, owner.function))):
            return (
                (source.file, source.line, backward),
                KernelTime("eager code", "eager", 0, backward, (source,)),
                {source: 1},
            )
        find = {"generated": self._kernel, "fx": self._node}.get(owner.sort)
        if find is None or (running := find(owner)) is None:
            return (_WRAPPERS, backward), KernelTime(_WRAPPERS, "wrappers", 0, backward), {}
        compile = running.compile.id
        shares = _shares(running.graph, running.nodes, self._values.get(compile, {}))
        row = KernelTime(running.name, running.kind, 0, backward, tuple(shares), compile)
        # Calls of one kernel are on different lines of the code, and may work for different lines of the user's.
        return (compile, backward, owner.file, owner.line), row, shares

    def _runners(self, owner: Owner) -> list[Compile]:
        """The compiles whose code a line can be in. Two of them may have the very same code."""
        return [compile for compile in self._compiles if compile.id == owner.compile] or list(self._compiles)

    def _kernel(self, owner: Owner) -> _Running | None:
        found = [(compile, kernel) for compile in self._runners(owner) for kernel, _ in _calls_at(owner, compile)]
        if not found:
            return None
        compile, kernel = found[0]
        # A compile that the disk cache served has no nodes, but the one that put the code there has.
        for maker in (compile, *self._run.compiles) if len(found) == 1 else ():
            for made, exact in _calls_at(owner, maker):
                if exact:
                    graph = last_graph(maker.stages, owner.backward)
                    for key in made.subgraph:
                        graph = graph.subgraphs.get(key, Graph())
                    nodes = [node for node in graph.nodes if node.name in made.nodes]
                    nodes = nodes if maker is compile else _with_lines_of(compile, nodes, maker)
                    return _Running(compile, kernel.name, kernel.kind, graph, nodes)
        return _Running(compile, kernel.name, kernel.kind, Graph(), ())

    def _node(self, owner: Owner) -> _Running | None:
        """Each line of an FX graph's code assigns to the name of its node."""
        name = re.match(r"\s*(\w*)", linecache.getline(owner.file, owner.line))[1]  # type: ignore[index]
        for compile in self._runners(owner):
            graph = last_graph(compile.stages, owner.backward)
            if nodes := [node for node in graph.all_nodes() if node.name == name and node.kind == "op"]:
                return _Running(compile, nodes[0].op, "op", graph, nodes[:1])
        return None


def _calls_at(owner: Owner, compile: Compile) -> Iterator[tuple[Kernel, bool]]:
    """The call on a line of generated code, if that code is this compile's, and whether its nodes are exact."""
    text = "".join(linecache.getlines(owner.file))
    for stage in reversed(compile.stages):
        listing = stage.listing if stage.backward == owner.backward else None
        if listing and listing.kernels and (start := text.find(listing.text)) >= 0:
            line = owner.line - text.count("\n", 0, start)
            yield from ((kernel, listing.exact) for kernel in listing.kernels if (line, line) in kernel.lines)
            return


def _with_lines_of(compile: Compile, nodes: Sequence[Node], maker: Compile) -> list[Node]:
    """The cache serves the same graph whichever lines it came from, so the maker's nodes need the compile's lines."""
    theirs, ours = (
        next(([node for node in stage.graph.all_nodes() if node.kind == "op"] for stage in stages if stage.graph), [])
        for stages in (maker.stages, compile.stages)
    )
    twins = list(zip(theirs, ours, strict=True)) if [node.op for node in theirs] == [node.op for node in ours] else []

    def line_of(node: Node) -> Source | None:
        by_origin = {twin.source for first, twin in twins if first.name in node.origins}
        lines = by_origin or {twin.source for first, twin in twins if first.source == node.source}
        return lines.pop() if len(lines) == 1 else None

    return [replace(node, source=line_of(node)) for node in nodes]


def _shares(graph: Graph, nodes: Sequence[Node], values: Mapping[str, Scalar]) -> Shares:
    """A fused kernel cannot be timed line by line. Each operation counts by its elements, and a costly one more."""
    by_name = {each.name: each for each in graph.nodes}

    def elements(node: Node) -> int:
        shapes = (each.shape for each in node.values if each.shape is not None)
        return max((math.prod(int(value_or_none(size, values) or 1) for size in shape) for shape in shapes), default=0)

    work: dict[tuple[str, int], float] = defaultdict(float)
    sources: dict[tuple[str, int], Source] = {}
    for node in nodes:
        if node.source:
            # A reduction reads more than it writes, but a lookup reads only what it writes.
            reads = [
                by_name[each]
                for each in node.inputs
                if each in by_name and not re.search("embedding|index|gather", node.op)
            ]
            count = 0 if _FREE.search(node.op) else max(map(elements, [node, *reads]))
            sources.setdefault(key := (node.source.file, node.source.line), node.source)
            work[key] += count * (_COSTLY_FACTOR if _COSTLY.search(node.op) else 1) + 1e-6
    total = sum(work.values())
    return {sources[key]: work[key] / total for key in sorted(work, key=lambda key: -work[key])}
