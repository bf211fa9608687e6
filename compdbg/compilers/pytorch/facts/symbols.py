"""What a compile's graph and marks say of its symbols."""

from collections.abc import Mapping, Sequence

from compdbg.compilers.pytorch.facts.forms import mark_bit
from compdbg.model import Graph, Node
from compdbg.model.kinds import SymbolReason
from compdbg.shapes import Scalar, names, variables


def makers_in(graphs: Sequence[Graph]) -> dict[str, Node]:
    """For each variable, the first node whose result has it."""
    makers: dict[str, Node] = {}
    for node in (node for graph in graphs for node in graph.all_nodes()):
        for value in node.values:
            for name in variables(("add", *(value.shape or ()), value.expr or 0)):
                makers.setdefault(name, node)
    return makers


def why_made(sources: tuple[str, ...], example: Mapping[str, Scalar], dynamic: bool | None) -> SymbolReason | None:
    """`dynamic` says whether sizes were symbolic by default; None if that is not known."""
    if not sources:
        return "data"
    for tensor, part, dim in filter(None, map(names.split, sources)):
        marks = example.get(f"{tensor}._marks")
        wanted = sum(mark_bit(kind, dim) for kind in ("dynamic", "weak_dynamic", "unbacked", "strict_unbacked"))
        if part == "size" and isinstance(marks, int) and marks & wanted:
            return "marked"
    return None if dynamic is None else "dynamic" if dynamic else "automatic"


def lowered_nodes(functions: Sequence[str], nodes: Sequence[Node]) -> list[Node]:
    """A lowering has the name of its op. These are the nodes of the first of `functions` that has any."""
    ops = [node for node in nodes if node.kind == "op"] if functions else []
    short = {
        node.op: node.op.split(".")[1 if node.op.startswith(("aten.", "prims.")) else -1].strip("_") for node in ops
    }
    return next(filter(None, ([node for node in ops if short[node.op] == name.strip("_")] for name in functions)), [])
