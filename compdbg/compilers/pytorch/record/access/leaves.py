"""Finds the tensors and plain values in a call's arguments, without running any of the user's code."""

import enum
import types
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from compdbg.compilers.pytorch.facts.guard_text import MARKS, mark_bit
from compdbg.compilers.pytorch.facts.variables import Layout, Leaf, Tensor

MAX_LEAVES = 512
MAX_DEPTH = 6
MAX_TEXT = 80

_PLAIN = {int: "int", float: "float", bool: "bool", str: "str", type(None): "none"}
_OPAQUE = (torch.nn.Module, torch.optim.Optimizer, type, types.ModuleType, types.FunctionType, enum.Enum)
_new: Any = tuple.__new__
"""Makes a named tuple without running Python. This module runs in every call, on a processor whose caches are cold."""


def find_leaves(roots: Mapping[str, Any]) -> list[Leaf]:
    found: list[Leaf] = []
    with torch._C.DisableTorchFunction():
        for name, value in roots.items():
            _collect(name, value, None, found, 0)
    return found


def _collect(name: str, value: Any, slot: Any, found: list[Leaf], depth: int) -> None:
    kind = type(value)
    if kind in _PLAIN:
        if kind is not str or len(value) <= MAX_TEXT:
            found.append(_new(Leaf, (name, value, _PLAIN[kind], slot, 0, 0)))
    elif issubclass(kind, torch.Tensor):
        _collect_tensor(name, value, found)
    elif depth < MAX_DEPTH and not issubclass(kind, _OPAQUE):
        for suffix, item in members_of(value):
            if len(found) >= MAX_LEAVES:
                break
            _collect(name + suffix, item, (id(value), suffix), found, depth + 1)


def members_of(value: Any) -> Iterator[tuple[str, Any]]:
    kind = type(value)
    if issubclass(kind, dict):
        yield from ((f"[{key!r}]", item) for key, item in dict.items(value) if type(key) in (str, int))
    elif issubclass(kind, tuple | list):
        items = tuple.__iter__(value) if issubclass(kind, tuple) else list.__iter__(value)
        fields = getattr(kind, "_fields", None)
        yield from ((f".{fields[index]}" if fields else f"[{index}]", item) for index, item in enumerate(items))
    else:
        yield from ((f".{key}", item) for key, item in attributes(value).items() if type(key) is str)


def attributes(value: Any) -> Mapping[str, Any]:
    """An object's own attributes, read without its `__getattr__` or its properties."""
    try:
        own = object.__getattribute__(value, "__dict__")
    except AttributeError:
        slots = [(k, v) for k, v in vars(type(value)).items() if isinstance(v, types.MemberDescriptorType)]
        own = {}
        for name, slot in slots if "__slots__" in vars(type(value)) else ():
            try:
                own[name] = slot.__get__(value)
            except AttributeError:
                continue
    return own if isinstance(own, dict) else {}


def _collect_tensor(name: str, tensor: Any, found: list[Leaf]) -> None:
    """Adds nothing for a sparse or nested tensor, which has no plain sizes and strides."""
    if tensor.layout is not torch.strided or tensor.is_nested or tensor._has_symbolic_sizes_strides:
        return
    base, base_layout, base_offset = tensor._base, None, 0
    if base is not None and base.layout is torch.strided and not base.is_nested:
        base_layout, base_offset = Layout(tuple(base.shape), base.stride()), base.storage_offset()
    own = object.__getattribute__(tensor, "__dict__")
    layout = _new(Layout, (tuple(tensor.shape), tensor.stride()))
    facts = (layout, tensor.dtype, tensor.device, tensor.requires_grad, marks_of(own) if own else 0, base_layout)
    found.append(_new(Leaf, (name, _new(Tensor, facts), "tensor", id(tensor), tensor.storage_offset(), base_offset)))


def storage_id(tensor: Any) -> int:
    return int(tensor.untyped_storage()._cdata) if torch._C._has_storage(tensor) else id(tensor)


def marks_of(own: Mapping[str, Any]) -> int:
    return sum(mark_bit(kind, dim) for kind in MARKS for dim in own.get(f"_dynamo_{kind}_indices", ()) if dim >= 0)
