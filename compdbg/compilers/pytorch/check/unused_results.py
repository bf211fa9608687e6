"""Finds gradients that a result spoils although the loss does not use it.

Eager mode skips what leads only to such a result. A compiled backward graph runs it with a gradient of zeros, and zero
times an infinite derivative is NaN. Made-up cotangents reach every result, so only the user's own pass can show this.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch

from compdbg.compilers.pytorch.check.captured import GraphRun, is_compiled_step
from compdbg.compilers.pytorch.check.graph_runs import Comparison, GraphSpot, compare, descendants, run, walk
from compdbg.compilers.pytorch.check.locating import Fault, Location
from compdbg.compilers.pytorch.check.private_compiles import Piece
from compdbg.compilers.pytorch.check.tolerance import GRADIENT
from compdbg.compilers.pytorch.internals.leaves import tensors_in
from compdbg.compilers.pytorch.internals.trees import tree_leaves
from compdbg.compilers.pytorch.record.compiles.graphs import op_name

_CAUSE = (
    "The loss does not use this line's result, so eager mode skips its derivative, which is not finite here. "
    "The compiled backward graph multiplies that by a gradient of zeros."
)
_HINT = "Detach the results that the loss does not use, within the compiled function."


class UnusedResults:
    """Learns from the user's backward pass which results of one run of a graph get no gradient."""

    def __init__(self, graph: GraphRun, node: Any, slots: dict[int, int]) -> None:
        self.graph = graph
        self._unused: list[set[int]] = []
        unused = self._unused

        def note(gradients: Sequence[Any]) -> None:
            unused[:] = [{index for index, slot in slots.items() if gradients[slot] is None}]

        self.stop: Callable[[], None] = node.register_prehook(note).remove

    @property
    def ready(self) -> bool:
        return bool(self._unused)

    @property
    def suspect(self) -> bool:
        return bool(self._unused[0])

    def fault(self) -> Fault | None:
        piece, (unused,) = self.graph.piece, self._unused
        if (node := _singular_node(piece, unused)) is None:
            return None
        found = compare(piece.module, self.graph.compiled, piece.inputs, unused=unused).settled()
        location = Location(
            "aot", GraphSpot.of(node), op_name(node), sure=True, cause=_CAUSE, hint=_HINT, known_cause="unused_result"
        )
        return (found, location) if found else None


def slots_at_risk(graph: GraphRun, comparison: Comparison) -> dict[int, int]:
    """Where autograd passes each output's gradient. Empty unless a derivative is not finite at this run's inputs."""
    piece = graph.piece
    if sum(bool(getattr(node.meta.get("example_value"), "requires_grad", 0)) for node in _outputs(piece)) < 2:
        return {}
    eager = run(piece.module, piece.module, piece.inputs, True) if comparison.waits_for else comparison.eager
    if all(value.isfinite().all() for name, value in eager.items() if name.startswith(GRADIENT)):
        return {}
    with piece.inputs.ambient.again():
        made = enumerate(tree_leaves(graph.compiled(*piece.inputs.values())))
    return {index: output.output_nr for index, output in made if is_compiled_step(getattr(output, "grad_fn", None))}


def _outputs(piece: Piece) -> list[Any]:
    return list(tree_leaves(piece.module.graph.output_node().args[0]))


def _singular_node(piece: Piece, unused: Collection[int]) -> Any:
    """The first node that only unused results need, and whose derivative makes NaN of zeros."""
    used = {node for index, node in enumerate(_outputs(piece)) if index not in unused}
    found = []

    def visit(node: Any, known: Any, compute: Callable[[], Any]) -> Any:
        value = compute()
        roots = [each for each in tensors_in(value) if each.grad_fn is not None]
        sources = [each for each in tensors_in([known[n] for n in node.all_input_nodes]) if each.requires_grad]
        if node.op != "output" and roots and sources:
            zeros = [torch.zeros_like(each) for each in roots]
            slopes = torch.autograd.grad(roots, sources, zeros, retain_graph=True, allow_unused=True)
            if any(each.isnan().any() for each in tensors_in(slopes)):
                found.append(node)
        return value

    walk(piece.module, piece.inputs, visit)
    needed = {node for node in used if getattr(node.meta.get("example_value"), "requires_grad", False)}
    return next((node for node in found if not needed & {node, *descendants(node)}), None)
