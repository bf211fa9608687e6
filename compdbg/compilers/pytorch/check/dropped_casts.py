"""Finds a result that vanishes because compiled code skips a rounding that the user's code asks for.

The tolerance excuses that, since the compiled result is the closer one to exact arithmetic. But code that casts down
and straight back up, such as error feedback or a measure of quantization, is after the rounding error itself.
"""

from typing import Any

import torch

from compdbg.compilers.pytorch.check.graph_runs import Comparison, GraphSpot, descendants, subjects
from compdbg.compilers.pytorch.check.locating import KEEP_ROUNDING, Fault, Location
from compdbg.compilers.pytorch.check.tolerance import Difference

_CASTS = ("to", "type", "type_as", "half", "bfloat16")
_VANISHED = 1e-2
_CAUSE = "The result depends on how this cast rounds, but Inductor skips the rounding within a fused kernel."


def dropped_cast(module: Any, comparison: Comparison) -> Fault | None:
    for cast in reversed([node for node in module.graph.nodes if _is_round_trip(node)]):
        after = descendants(cast)
        found = [
            Difference(name, f"{name} {text}")
            for name, node in subjects(module).items()
            if node in after and (text := _vanished(comparison.compiled.get(name), comparison.eager.get(name)))
        ]
        if found:
            return found, Location(
                "lowering", GraphSpot.of(cast), sure=True, cause=_CAUSE, hint=KEEP_ROUNDING, known_cause="dropped_casts"
            )
    return None


def _is_round_trip(node: Any) -> bool:
    if node.op != "call_method" or node.target not in _CASTS or not 0 < _width(node) < _width(node.args[0]):
        return False
    return any(_width(user) > _width(node) for user in node.users)


def _width(node: Any) -> int:
    value = node.meta.get("example_value")
    return int(value.dtype.itemsize) if isinstance(value, torch.Tensor) and value.is_floating_point() else 0


def _vanished(compiled: Any, eager: Any) -> str | None:
    if not all(
        isinstance(each, torch.Tensor) and each.is_floating_point() and each.numel() for each in (compiled, eager)
    ):
        return None
    got, expected = (float(each.detach().double().abs().max()) for each in (compiled, eager))
    return f"is at most {got:.3g}, but up to {expected:.3g} in eager mode" if got < _VANISHED * expected else None
