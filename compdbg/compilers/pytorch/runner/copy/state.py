"""Follows what changes between calls outside their arguments: a module's mode, a counter, a global, a swapped layer."""

import contextlib
import types
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from compdbg.compilers.pytorch.internals.leaves import attributes

Slot = tuple[str, Any]
"""Where a holder keeps a value: in `cell`, `own` or one of a module's tables, and under which key."""

SHARED = (torch.nn.Module, torch.optim.Optimizer, types.FunctionType, type)
"""Guards tell these apart by identity, so each is copied once, and all calls refer to that copy."""

_TABLES = ("_parameters", "_buffers", "_modules")
_PLAIN = frozenset({bool, int, float, str, type(None), torch.dtype})
_MAX_ITEMS = 16


def slots_of(holder: Any) -> Iterator[tuple[Slot, Any]]:
    if type(holder) is types.FunctionType:
        for index, cell in enumerate(holder.__closure__ or ()):
            with contextlib.suppress(ValueError):
                yield ("cell", index), cell.cell_contents
        return
    own = attributes(holder)
    yield from ((("own", key), value) for key, value in list(own.items()))
    for table in _TABLES if issubclass(type(holder), torch.nn.Module) else ():
        yield from (((table, key), value) for key, value in own.get(table, {}).items())


def write(holder: Any, slot: Slot, value: Any) -> None:
    table, key = slot
    if table == "cell":
        holder.__closure__[key].cell_contents = value
    else:
        (vars(holder) if table == "own" else vars(holder)[table])[key] = value


def signature(value: Any) -> object:
    """Changes whenever a guard on the value could. None for a kind of value that is not followed."""
    kind = type(value)
    if kind in _PLAIN:
        return kind, value
    if issubclass(kind, torch.Tensor):
        plain = not value.is_nested and not value._has_symbolic_sizes_strides
        return (torch.Tensor, value.shape, value.dtype, value.device, value.requires_grad) if plain else None
    if kind in (tuple, list, torch.Size) and 0 < len(value) <= _MAX_ITEMS and _PLAIN.issuperset(map(type, value)):
        return kind, *value
    return id(value) if issubclass(kind, SHARED) else None


def signatures(slots: Iterable[tuple[Slot, Any]]) -> dict[Slot, object]:
    return {slot: found for slot, value in slots if (found := signature(value)) is not None}
