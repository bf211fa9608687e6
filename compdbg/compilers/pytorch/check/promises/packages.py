"""Shows whether a packaged model reads an input with other strides wrongly."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from compdbg.compilers.pytorch.check.sandbox import Sandbox
from compdbg.compilers.pytorch.internals.hooks import Hooks
from compdbg.compilers.pytorch.internals.leaves import tensors_in
from compdbg.compilers.pytorch.internals.trees import tree_map

_SECONDS = 300


def difference_by_layout(
    model: Callable[..., Any], arguments: Any, strides: Mapping[int, tuple[int, ...]], hooks: list[Hooks]
) -> str | None:
    """Words for how its result changes when the same values have the `strides` that it was compiled for.

    Those are given by the identity of each tensor. It is empty if nothing changes, and None if that is not known.
    """

    def relaid(value: Any) -> Any:
        if not torch.is_tensor(value):
            return value
        wanted = strides.get(id(value), value.stride())
        return value.new_empty_strided(value.shape, wanted).copy_(value) if id(value) in strides else value.clone()

    def result_of(given: Any) -> list[Any]:
        return tensors_in(model(*given[0], **given[1]))

    def work() -> str | None:
        right, again = (result_of(tree_map(relaid, arguments)) for _ in range(2))
        if any(_wrong(*pair).any() for pair in zip(again, right, strict=True)):
            return None
        for got, expected in zip(result_of(arguments), right, strict=True):
            if count := int(_wrong(got, expected).sum()):
                return (
                    f"The result differs in {count} of {expected.numel()} elements from that for the same values "
                    "with the strides of the example."
                )
        return ""

    sandbox = Sandbox(disposable=False)
    sandbox.hooks = hooks
    return sandbox.run(work, model, _SECONDS)


def _wrong(got: Any, expected: Any) -> Any:
    """The same kernels made both, so only a library's choice of algorithm can differ."""
    if got.shape != expected.shape:
        return torch.ones_like(expected, dtype=torch.bool)
    if not expected.is_floating_point():
        return got != expected
    slack = torch.finfo(expected.dtype).eps ** 0.5
    scale = float(expected.nan_to_num(0, 0, 0).abs().max()) if expected.numel() else 0
    return ~torch.isclose(got, expected, rtol=slack, atol=slack * scale, equal_nan=True)
