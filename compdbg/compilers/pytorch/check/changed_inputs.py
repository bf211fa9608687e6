"""Finds gradients that were computed from an input which the program changed between the call and its backward pass.

Autograd refuses that by the tensor's version. Where Inductor saves a view of the input, the view has a version of its
own, so nothing is refused and the gradients are wrong.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from compdbg.compilers.pytorch.check.captured import GraphRun
from compdbg.compilers.pytorch.check.graph_runs import NAME, GraphSpot, placeholders, run
from compdbg.compilers.pytorch.check.locating import Fault, Location
from compdbg.compilers.pytorch.check.tolerance import GRADIENT, differences, in_doubt
from compdbg.compilers.pytorch.record.compiles.graphs import op_name

_CAUSE = (
    "`{0}` was changed in place between the call and its backward pass, and the compiled backward graph read the new "
    "values without an error. The figures above are for zeros in `{0}`."
)
_HINT = "Change `{}` only after `backward`, or give the call a clone of it."


class ChangedInputs:
    """Learns from the user's backward pass which inputs of one run of a graph have been written to since."""

    def __init__(self, graph: GraphRun, node: Any) -> None:
        self.graph = graph
        self._changed: list[list[int]] = []
        changed, originals = self._changed, graph.originals

        def versions() -> dict[int, int]:
            alive = {at: tensor for at, each in originals.items() if (tensor := each()) is not None}
            return {at: tensor._version for at, tensor in alive.items() if not tensor.is_inference()}

        before = versions()

        def note(*_: Any) -> None:
            changed[:] = [[at for at, version in versions().items() if version != before[at]]]

        self.stop: Callable[[], None] = node.register_hook(note).remove

    @property
    def ready(self) -> bool:
        return bool(self._changed)

    @property
    def suspect(self) -> bool:
        return bool(self._changed[0])

    def fault(self) -> Fault | None:
        piece, compiled = self.graph.piece, self.graph.compiled
        right = run(compiled, piece.module, piece.inputs, True)
        eagerly = partial(run, piece.module, piece.module, piece.inputs, True)
        for at in self._changed[0]:
            wrong = run(compiled, piece.module, piece.inputs, True, cleared=at)
            doubtful = [name for name in in_doubt(wrong, right) if name.startswith(GRADIENT)]
            if found := differences(wrong, right, doubtful, eagerly):
                changed = placeholders(piece.module)[at]
                name, reader = changed.meta[NAME], next(iter(changed.users))
                cause, hint = _CAUSE.format(name), _HINT.format(name)
                sure = len(changed.users) == 1
                return found, Location("lowering", GraphSpot.of(reader), op_name(reader), sure, cause=cause, hint=hint)
        return None
