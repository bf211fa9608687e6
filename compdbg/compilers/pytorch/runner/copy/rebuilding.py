"""Puts together in a worker what `contents.py` and `objects.py` took apart. Saved programs call these functions."""

import itertools
import math
import types
from collections.abc import Callable
from typing import Any

import torch

from compdbg.compilers.pytorch.internals.dynamo import wrap_step_of
from compdbg.compilers.pytorch.runner.copy import samples
from compdbg.compilers.pytorch.runner.copy.loading import Missing

_MAX_FILLED_BYTES = 64 << 20


def attempt(kind: str, make: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    """A library may refuse a stand-in, as `datetime` does. That matters only if the compiled code uses the object."""
    try:
        return make(*arguments)
    except Exception:
        return Missing(kind)


def blank(kind: Any, base: Any, *arguments: Any) -> Any:
    """An object that none of its own methods has touched. `base` is the built-in type that it extends."""
    return attempt(kind.__name__, base.__new__, (kind, *arguments))


def fill(target: Any, state: tuple[Any, Any, dict[str, Any]]) -> None:
    base, items, own = state
    if type(target) is Missing:
        return
    if issubclass(base, dict):
        for key, item in items.items():
            base.__setitem__(target, key, item)
    elif items is not None:
        (base.update if base is set else base.extend)(target, items)
    for name, value in own.items():
        slot = next((vars(each)[name] for each in type(target).__mro__ if name in vars(each)), None)
        if isinstance(slot, types.MemberDescriptorType):
            slot.__set__(target, value)
        else:
            object.__getattribute__(target, "__dict__")[name] = value
    if issubclass(type(target), torch.optim.Optimizer):
        wrap_step_of(target)


def restore(target: Any, state: tuple[Any, Any, Any]) -> None:
    """Gives one of a library's objects its state, its items and its pairs, as `pickle` would."""
    own, items, pairs = state

    def give() -> None:
        for item in items or ():
            target.append(item)
        for key, item in (pairs or {}).items():
            target[key] = item
        if own is not None and hasattr(target, "__setstate__"):
            target.__setstate__(own)
        elif own is not None:
            for part in own if type(own) is tuple else (own,):
                for name, value in (part or {}).items():
                    object.__setattr__(target, name, value)

    attempt("", give, ())


def lengthen(container: list[Any] | dict[Any, Any] | set[Any], length: int) -> None:
    """Brings a container of which only the start was kept back to its length."""
    missing = length - len(container)
    keys = (f"*{index}*" for index in range(missing))
    if isinstance(container, dict):
        container.update(zip(keys, itertools.cycle(list(container.values()))))
    elif isinstance(container, set):
        container.update(keys)
    else:
        container.extend(itertools.islice(itertools.cycle(list(container)), missing))


def stretched(start: Any, length: int) -> Any:
    return (start * math.ceil(length / len(start)))[:length]


def storage_of(content: Any, dtype: Any) -> Any:
    storage = content.untyped_storage()
    return storage if dtype is None else torch.TypedStorage(wrap_storage=storage, dtype=dtype, _internal=True)


def special_tensor(make: Callable[..., Any], arguments: tuple[Any, ...], kind: Any) -> Any:
    tensor = make(*arguments)
    if kind is torch.nn.Parameter:
        return kind(tensor, tensor.requires_grad)
    return tensor if type(tensor) is kind else tensor.as_subclass(kind)


def array_like(corner: Any, shape: tuple[int, ...], dtype: Any, kind: Any) -> Any:
    """`corner` is a tensor, with a last dimension of bytes where torch lacks the type, or else a list of objects."""
    import numpy as np

    if isinstance(corner, list):
        return np.resize(np.fromiter(corner, object, len(corner)), shape).view(kind)
    if kind is np.memmap and math.prod(shape) * dtype.itemsize > _MAX_FILLED_BYTES:
        # A mapped file may be larger than memory, so one element stands for all.
        return np.broadcast_to(array_like(corner, (1,) * len(shape), dtype, np.ndarray), shape).view(kind)
    if corner.dim() == len(shape):
        return samples.tiled(corner, shape).contiguous().numpy().view(kind)
    content = samples.tiled(corner, (*shape, dtype.itemsize)).contiguous().numpy()
    return np.ndarray(shape, dtype, content).view(kind)
