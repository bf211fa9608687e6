"""Shows whether a packaged model reads an input wrongly, or an exported one parts from its original."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from compdbg.compilers.pytorch.check.sandbox import Sandbox
from compdbg.compilers.pytorch.internals.hooks import Hooks
from compdbg.compilers.pytorch.internals.leaves import tensors_in
from compdbg.compilers.pytorch.internals.tensors import version_of
from compdbg.compilers.pytorch.internals.trees import tree_map, tree_map_only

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

    words = "the same values with the strides of the example"
    return _difference(lambda: _result(model, tree_map(relaid, arguments)), model, arguments, words, hooks)


def difference_from(original: Any, model: Callable[..., Any], arguments: Any, hooks: list[Hooks]) -> str | None:
    """The same for how its result differs from that of the module that was exported."""

    def expected() -> list[Any]:
        versions = [*map(version_of, original.buffers())]
        result = _result(original, tree_map_only(torch.Tensor, torch.clone, arguments))
        # The export's own copy of such a state, as of a cache, has seen other calls.
        return result if versions == [*map(version_of, original.buffers())] else []

    return _difference(expected, model, arguments, "the original module", hooks)


def _difference(
    expected: Callable[[], list[Any]], model: Callable[..., Any], arguments: Any, what: str, hooks: list[Hooks]
) -> str | None:
    def work() -> str | None:
        try:
            right, again, got = expected(), expected(), _result(model, arguments)
        except Exception:
            return None
        if not right or len(got) != len(right) or any(_wrong(*pair).any() for pair in zip(again, right, strict=True)):
            return None
        for one, other in zip(got, right, strict=True):
            if one.shape != other.shape:
                return f"The result has the sizes {list(one.shape)}, and that for {what} has {list(other.shape)}."
            if count := int(_wrong(one, other).sum()):
                return f"The result differs in {count} of {other.numel()} elements from that for {what}."
        return ""

    sandbox = Sandbox(disposable=False)
    sandbox.hooks = hooks
    return sandbox.run(work, model, _SECONDS)


def _result(model: Callable[..., Any], arguments: Any) -> list[Any]:
    with torch.no_grad():
        return tensors_in(model(*arguments[0], **arguments[1]))


def _wrong(got: Any, expected: Any) -> Any:
    """It allows half of the digits for rounding, so only a gross difference counts."""
    if got.shape != expected.shape:
        return torch.ones_like(expected, dtype=torch.bool)
    if not expected.is_floating_point():
        return got != expected
    slack = torch.finfo(expected.dtype).eps ** 0.5
    scale = float(expected.nan_to_num(0, 0, 0).abs().max()) if expected.numel() else 0
    return ~torch.isclose(got, expected, rtol=slack, atol=slack * scale, equal_nan=True)
