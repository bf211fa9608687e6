"""Lets `torch.cond` and `scan` run where compiling is turned off.

torch compiles even an eager `torch.cond`, to find the tensors that its sides close over. Without that they get no
gradient. Here the chosen side simply runs. As in a graph, what only the other side reads gets a gradient of zeros,
which can turn into NaN on its way back.
"""

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import torch

from compdbg.compilers.pytorch.internals import targets, trees
from compdbg.compilers.pytorch.internals.hooks import locate


def eager_cond() -> contextlib.AbstractContextManager[object]:
    return mock.patch.object(*found, _cond) if (found := locate(targets.COND)) else contextlib.nullcontext()


def eager_scan() -> contextlib.AbstractContextManager[object]:
    """For code that is told that it is being compiled. torch has a plain loop to test its `scan` against."""
    found, loop = locate(targets.SCAN), locate(targets.SCAN_AS_LOOP)
    return mock.patch.object(*found, getattr(*loop)) if found and loop else contextlib.nullcontext()


def _cond(test: Any, if_true: Callable[..., Any], if_false: Callable[..., Any], operands: Sequence[Any]) -> Any:
    chosen, other = (if_true, if_false) if test else (if_false, if_true)
    result = chosen(*operands)
    if not torch.is_grad_enabled():
        return result
    with _unseen(), _Reads() as reads, contextlib.suppress(Exception):
        other(*operands)
    idle = [*reads.outer.values(), *(it for it in operands if isinstance(it, torch.Tensor) and it.requires_grad)]

    def joined(value: Any) -> Any:
        return _WithZeros.apply(value, *idle) if idle and value.is_floating_point() else value

    return trees.tree_map_only(torch.Tensor, joined, result)


@contextlib.contextmanager
def _unseen() -> Iterator[None]:
    """The lines within do not count as run, and draw no random numbers."""
    tracer = sys.gettrace()
    sys.settrace(None)
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        sys.settrace(tracer)


class _Reads(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Gathers the tensors that need a gradient, and that some code uses without having made them."""

    def __init__(self) -> None:
        super().__init__()
        self.outer: dict[int, Any] = {}
        self._made: dict[int, Any] = {}

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for value in trees.tree_leaves((args, kwargs)):
            if isinstance(value, torch.Tensor) and value.requires_grad and id(value) not in self._made:
                self.outer[id(value)] = value
        result = function(*args, **(kwargs or {}))
        self._made |= {id(value): value for value in trees.tree_leaves(result)}
        return result


class _WithZeros(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, value: Any, *idle: Any) -> Any:
        context.idle = idle
        return value.clone()

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        return gradient, *map(torch.zeros_like, context.idle)
