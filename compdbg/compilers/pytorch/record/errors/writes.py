"""Finds the in-place write that spoilt a value which a backward graph needs, by the memory of Dynamo's fake tensors."""

import inspect
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from compdbg.compilers.pytorch.internals.leaves import tensors_in
from compdbg.compilers.pytorch.internals.tensors import storage_id
from compdbg.compilers.pytorch.record.compiles.graphs import value_of
from compdbg.model import Failure, Graph, Node, Source, live

_OPERATORS = ("iadd", "isub", "imul", "itruediv", "ifloordiv", "imod", "ipow", "iand", "ior", "ixor", "setitem")


def with_write(failure: Failure, graph: Graph, needed: Collection[str], needs: Source | None) -> Failure:
    """Blames the write to one of the `needed` nodes. `needs` is the line whose derivative reads what it overwrote."""
    maker = live.maker_of(graph)
    if maker is None:
        return failure
    nodes = {node.name: node for node in maker().nodes}
    memory = {storage_id(each) for name in needed for each in tensors_in(value_of(nodes[name]))}
    start = next((at for at, node in enumerate(graph.nodes) if node.source == needs), 0)
    writes = [node for node in graph.nodes[start:] if node.source and _written(node, nodes[node.name]) & memory]
    if not writes or needs is None:
        return failure
    source = writes[0].source
    return replace(
        failure,
        source=source,
        likely=len({each.source for each in writes}) > 1,
        related=tuple(dict.fromkeys(each for each in (needs, *failure.related) if each != source)),
        detail=f"This line overwrites a tensor in place, and the derivative of {needs} needs its old values.",
        hints=("Compute a new tensor instead of changing this one in place, as in `x = x / scale`.",),
    )


def with_carried_history(failure: Failure, graphs: Sequence[Graph]) -> Failure:
    """Blames a write that leaves an input, such as a buffer, attached to the graph of the call that made it."""
    for graph in graphs:
        nodes = {node.name: node for node in maker().nodes} if (maker := live.maker_of(graph)) else {}
        inputs = [node for node in graph.nodes if node.kind == "input" and node.name in nodes]
        attached = {
            storage_id(each): node.op
            for node in inputs
            for each in tensors_in(value_of(nodes[node.name]))
            if each.grad_fn
        }
        for node in (each for each in graph.nodes if each.source and attached):
            if name := next((attached[each] for each in _written(node, nodes[node.name]) if each in attached), None):
                return replace(
                    failure,
                    source=node.source,
                    related=(failure.source,) if failure.source else (),
                    detail=f"This line leaves `{name}` attached to the call's graph. The next call reads it, so its "
                    "backward pass goes through the earlier graph again.",
                    hints=(f"Detach what you write into `{name}`, or write it under `torch.no_grad()`.",),
                )
    return failure


def _written(node: Node, real: Any) -> set[int]:
    name = node.op.rpartition(".")[2]
    is_in_place = (name.endswith("_") and not name.endswith("__")) or name in _OPERATORS or _asks_for_in_place(real)
    target = real.kwargs.get("out") or (real.args[0] if is_in_place and real.args else None)
    return {storage_id(each) for each in tensors_in(value_of(target))} if hasattr(target, "meta") else set()


def _asks_for_in_place(real: Any) -> bool:
    """Some of torch's layers pass `inplace` by its position."""
    names = inspect.signature(real.target).parameters if inspect.isfunction(real.target) else ()
    return (dict(zip(names, real.args, strict=False)) | real.kwargs).get("inplace") is True
