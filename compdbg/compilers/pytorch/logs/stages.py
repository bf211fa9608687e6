"""Reads the graphs and the code that a log printed for one compile."""

import re
from dataclasses import replace

from compdbg.compilers.pytorch.facts.listings import listing_of
from compdbg.compilers.pytorch.logs.draft import Draft, Printed
from compdbg.compilers.pytorch.logs.graph_text import GraphReader
from compdbg.model import Graph, Kernel, Listing

_DEFINITION = re.compile(r"^(\w+) = async_compile\.(triton|cpp)", re.MULTILINE)
_FRAGMENT = re.compile(r"^#   %(\w+) :.*= call_function", re.MULTILINE)


def read_stages(draft: Draft, reader: GraphReader) -> None:
    for each in draft.attempt.printed:
        graph = None if each.language else _with_origins(reader.read(each.text), each)
        listing = None if graph else _listing(each)
        draft.stages.add(each.stage, each.title, graph, listing, backward=each.backward, is_pass=each.is_pass)


def _with_origins(graph: Graph | None, printed: Printed) -> Graph | None:
    origins = (printed.provenance or {}).get("postToPre")
    if graph is None or not origins:
        return graph
    return replace(graph, nodes=tuple(replace(node, origins=origins.get(node.name, ())) for node in graph.nodes))


def _listing(printed: Printed) -> Listing:
    text = printed.text
    if printed.language != "python":
        return Listing(text, printed.language or "text")
    nodes: dict[str, tuple[str, ...]] = {}
    for call, computed in (printed.provenance or {}).get("cppCodeToPost", {}).items():
        # Later releases number each call of a kernel.
        name = call.partition(":")[0]
        nodes[name] = tuple(dict.fromkeys((*nodes.get(name, ()), *computed)))
    kernels, start = [], 0
    for match in _DEFINITION.finditer(text):
        # Without provenance, the comment above a Triton kernel still lists its nodes.
        listed = tuple(_FRAGMENT.findall(text, start, match.start()))
        kernels.append(Kernel(match[1], match[2], nodes.pop(match[1], listed)))
        start = match.end()
    return listing_of(text, [*kernels, *(Kernel(name, "extern", computed) for name, computed in nodes.items())])
