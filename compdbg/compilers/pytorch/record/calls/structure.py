"""Names what a call is like apart from its sizes and values, so that a row of traffic finds a recorded call like it."""

import functools
import hashlib
import re
from typing import Any

import torch

from compdbg.compilers.pytorch.record.calls.observer import LiveCall

_KEY = re.compile(r"\[.*\]")


def structure_of(call: LiveCall) -> str:
    """The same in every process. It is made of no dict's keys and no values, so it gives none away."""
    tensors: dict[object, int] = {}
    leaves: list[tuple[Any, ...]] = []
    for name, value, kind, identity in call.leaves:
        if kind == "tensor":
            layout = len(value.shape), is_packed(value.shape, value.stride), value.base is None
            flags = value.requires_grad, value.inference, value.marks, tensors.setdefault(identity, len(tensors))
            leaves.append((name, value.dtype, value.device.type, *layout, *flags))
        else:
            leaves.append((name, kind))
    given = [type(each).__name__ for each in (*call.args, *call.kwargs.values())]
    return _digest(tuple(leaves), (*given, *call.kwargs), _modes(call))


@functools.lru_cache(4096)
def is_packed(shape: tuple[int, ...], stride: tuple[int, ...]) -> bool:
    """Whether the strides are those of a new tensor. Guards also read that of a dimension of size 1."""
    expected = 1
    for size, step in zip(reversed(shape), reversed(stride), strict=True):
        if step != expected:
            return False
        expected *= max(size, 1)
    return True


def _modes(call: LiveCall) -> tuple[object, ...]:
    """Those that are not among the call's variables. A compiled method has no `training` there."""
    owner = None if "training" in call.ambient else getattr(call.target, "__self__", None)
    is_module = issubclass(type(owner), torch.nn.Module)
    training = object.__getattribute__(owner, "__dict__").get("training") if is_module else None
    casts = [torch.is_autocast_enabled(device) and torch.get_autocast_dtype(device) for device in ("cpu", "cuda")]
    return torch.is_inference_mode_enabled(), training, *casts


@functools.lru_cache(1024)
def _digest(leaves: tuple[tuple[Any, ...], ...], *rest: object) -> str:
    """It begins with a letter, so that no spreadsheet takes it for a number."""
    keyless = [(_KEY.sub("[]", name), *facts) for name, *facts in leaves]
    return "s" + hashlib.sha256(repr((keyless, rest)).encode()).hexdigest()[:7]
