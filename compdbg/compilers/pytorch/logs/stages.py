"""Reads the graphs and the code that a log printed for one compile."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from compdbg.compilers.pytorch.facts.listings import read_listing
from compdbg.compilers.pytorch.logs.draft import Draft, Printed
from compdbg.compilers.pytorch.logs.graph_text import GraphReader
from compdbg.model import Graph, Kernel, Listing
from compdbg.model.graph import last_graph

_Calls = list[tuple[str, ...]]
"""The nodes that torch lists for each call of one kernel."""


def read_stages(draft: Draft, reader: GraphReader) -> None:
    for each in draft.attempt.printed:
        graph = None if each.language else _with_origins(reader.read(each.text), each, draft.stages.first_graph)
        listing = None if graph else _listing(each, last_graph(draft.stages.stages, each.backward))
        draft.stages.add(each.stage, each.title, graph, listing, backward=each.backward, is_pass=each.is_pass)


def _with_origins(graph: Graph | None, printed: Printed, first: Graph | None) -> Graph | None:
    """A node that a pass made is printed with no line, or with its neighbour's. Its origin has the true one."""
    origins = (printed.provenance or {}).get("postToPre")
    if graph is None or not origins:
        return graph
    lines = {node.name: node.source for node in (first.nodes if first else ())}
    nodes = []
    for node in graph.nodes:
        own = origins.get(node.name, ())
        line = node.source if node.source in map(lines.get, own) else next(filter(None, map(lines.get, own)), None)
        nodes.append(replace(node, origins=own, source=line or node.source))
    return replace(graph, nodes=tuple(nodes))


def _listing(printed: Printed, graph: Graph) -> Listing:
    if printed.language != "python":
        return Listing(printed.text, printed.language or "text")
    nodes: dict[str, _Calls] = {}
    for call, computed in (printed.provenance or {}).get("cppCodeToPost", {}).items():
        # Later releases number each call of a kernel, and list the calls in their order.
        nodes.setdefault(call.partition(":")[0], []).append(computed)
    listing, lines = read_listing(printed.text), printed.text.split("\n")
    # Each subgraph becomes a function, which is named after the keys that lead to it.
    graphs = {"_".join(path): (path, each) for path, each in _graphs_in(graph)}
    starts = [(at, match[1]) for at, line in enumerate(lines) if (match := re.match(r"(?:def|class) (\w+)", line))]
    homes: dict[str, list[Kernel]] = {}
    for kernel in listing.kernels:
        home = next((name for at, name in reversed(starts) if kernel.lines and at < kernel.lines[-1][0]), "")
        homes.setdefault(home if home in graphs else "", []).append(kernel)
    kernels = (
        replace(kernel, subgraph=graphs[home][0])
        for home, own in homes.items()
        for kernel in _with_nodes(own, nodes, graphs[home][1])
    )
    return replace(listing, kernels=tuple(kernels))


def _graphs_in(graph: Graph, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Graph]]:
    yield path, graph
    for key, inner in graph.subgraphs.items():
        yield from _graphs_in(inner, (*path, key))


def _with_nodes(kernels: Sequence[Kernel], listed: Mapping[str, _Calls], graph: Graph) -> Iterator[Kernel]:
    """torch lists the nodes of all calls of one library function together, in order, with some that only feed them."""
    ops = {node.name: node.op for node in graph.nodes if node.kind == "op"}
    calls: dict[str, list[Kernel]] = {}
    for kernel in kernels:
        calls.setdefault(kernel.name, []).append(kernel)
    for name, same in calls.items():
        lists = listed.get(name, [])
        known = tuple(dict.fromkeys(node for nodes in lists for node in nodes))
        if same[0].kind in ("cpp", "triton"):
            # Where the calls are not listed apart, any of them may compute any of the nodes.
            lists = lists if len(lists) == len(same) else [known or call.nodes for call in same]
            for call, nodes in zip(same, lists, strict=True):
                yield replace(call, nodes=tuple(node for node in nodes if node in ops or not ops))
            continue
        own = [each for each in known or ops if _short(ops.get(each, "")) == _short(name)]
        own = own if len(own) == len(same) else list(known)
        # Without torch's list, only the order could tell two calls apart, and Inductor may have changed that.
        is_certain = len(own) == len(same) and (bool(known) or len(same) == 1)
        yield from (replace(call, nodes=(own[at],) if is_certain else ()) for at, call in enumerate(same))


def _short(op: str) -> str:
    """`mm`, of `aten.mm.default` and of `extern_kernels.mm`."""
    return "".join(op.removeprefix("torch.ops.").split(".")[1:2])
