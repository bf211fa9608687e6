"""Turns the times of running lines into rows for kernels, and shares those out among the user's lines."""

import linecache
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from compdbg.analysis.matching import frame_values
from compdbg.analysis.sizes import point_at
from compdbg.compilers.pytorch.facts.sources import Sources
from compdbg.compilers.pytorch.facts.stacks import Place
from compdbg.compilers.pytorch.profile.stopwatch import Owner
from compdbg.model import Call, Compile, Graph, Node, Run, Source
from compdbg.model.graph import last_graph
from compdbg.model.results.profile import KernelTime, LineTime
from compdbg.shapes import Scalar, value_or_none

Shares = dict[Source, float]
Row = tuple[KernelTime, Shares]

_COSTLY = re.compile(
    r"\.(?:exp|expm1|log|log1p|pow|sin|cos|tan|tanh|erf|erfc|erfinv|sigmoid|lgamma|atan2?|asin|acos|sinh|cosh|inductor_random)\b"
)
_COSTLY_FACTOR = 8
_FREE = re.compile(
    r"\.(?:view|reshape|permute|expand|slice|select|squeeze|unsqueeze|alias|split\w*|full|iota|sym_size)\b|getitem"
)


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
        found = (
            self._kernels(owner)
            if owner.sort == "generated"
            else self._nodes(owner)
            if owner.sort == "fx"
            else iter(())
        )
        for compile, name, kind, graph, nodes in found:
            shares = _shares(graph, nodes, self._values.get(compile.id, {}))
            key = (compile.id, backward, name, owner.line if kind in ("extern", "fallback") else 0)
            return (
                key,
                KernelTime(name if kind != "op" else nodes[0].op, kind, 0, backward, tuple(shares), compile.id),
                shares,
            )
        return (_WRAPPERS, backward), KernelTime(_WRAPPERS, "wrappers", 0, backward), {}

    def _likeliest_first(self, owner: Owner) -> list[Compile]:
        return sorted(self._compiles, key=lambda each: each.id != owner.compile)

    def _kernels(self, owner: Owner) -> Iterator[tuple[Compile, str, str, Graph, list[Node]]]:
        text = "".join(linecache.getlines(owner.file))
        # A graph that the cache served has no nodes, but the compile that put it there has.
        compiles = [*self._likeliest_first(owner), *self._run.compiles]
        for compile in sorted(compiles, key=lambda each: each.cache == "hit"):
            for listing in (
                each.listing for each in compile.stages if each.listing and each.backward == owner.backward
            ):
                if not listing.kernels or (start := text.find(listing.text)) < 0:
                    continue
                line = owner.line - text.count("\n", 0, start)
                for kernel in (each for each in listing.kernels if any(a <= line <= b for a, b in each.lines)):
                    graph = last_graph(compile.stages, owner.backward)
                    for key in kernel.subgraph:
                        graph = graph.subgraphs.get(key, Graph())
                    yield (
                        compile,
                        kernel.name,
                        kernel.kind,
                        graph,
                        [each for each in graph.nodes if each.name in kernel.nodes],
                    )

    def _nodes(self, owner: Owner) -> Iterator[tuple[Compile, str, str, Graph, list[Node]]]:
        """Each line of an FX graph's code assigns to the name of its node."""
        name = re.match(r"\s*(\w*)", linecache.getline(owner.file, owner.line))[1]  # type: ignore[index]
        for compile in self._likeliest_first(owner):
            graph = last_graph(compile.stages, owner.backward)
            if nodes := [each for each in graph.all_nodes() if each.name == name and each.kind == "op"]:
                yield compile, name, "op", graph, nodes[:1]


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
