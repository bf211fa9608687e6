"""What a compile's graph says of its symbols."""

from collections.abc import Sequence

from compdbg.model import Graph, Node
from compdbg.shapes import variables


def makers_in(graphs: Sequence[Graph]) -> dict[str, Node]:
    """For each variable, the first node whose result has it."""
    makers: dict[str, Node] = {}
    for node in (node for graph in graphs for node in graph.all_nodes()):
        for value in node.values:
            for name in variables(("add", *(value.shape or ()), value.expr or 0)):
                makers.setdefault(name, node)
    return makers


def lowered_nodes(functions: Sequence[str], nodes: Sequence[Node]) -> list[Node]:
    """A lowering has the name of its op. These are the nodes of the first of `functions` that has any."""
    ops = [node for node in nodes if node.kind == "op"] if functions else []
    short = {
        node.op: node.op.split(".")[1 if node.op.startswith(("aten.", "prims.")) else -1].strip("_") for node in ops
    }
    return next(filter(None, ([node for node in ops if short[node.op] == name.strip("_")] for name in functions)), [])
