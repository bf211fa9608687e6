"""Finds the tensors and plain values in a call's arguments, without running any of the user's code."""

import enum
import sys
import types
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from compdbg.compilers.pytorch.facts.variables import Leaf
from compdbg.compilers.pytorch.internals.tensors import form_of, is_strided
from compdbg.model.kinds import InputKind

MAX_LEAVES = 512
MAX_DEPTH = 6
MAX_TEXT = 80

End = tuple[str, Any, Any, str]
"""A tensor's or a plain value's name, the value, what holds it, and the last part of the name."""

_PLAIN: dict[type, InputKind] = {int: "int", float: "float", bool: "bool", str: "str", type(None): "none"}
_ENDS = (torch.Tensor, *_PLAIN)
_OPAQUE = (torch.nn.Module, torch.optim.Optimizer, type, types.ModuleType, types.FunctionType, enum.Enum)
_new: Any = tuple.__new__
"""Makes a named tuple without running Python. This module runs in every call, on a processor whose caches are cold."""


def find_leaves(roots: Mapping[str, Any]) -> list[Leaf]:
    ends: list[End] = []
    for name, value in roots.items():
        _descend(name, value, None, "", 0, ends, MAX_LEAVES)
    found: list[Leaf] = []
    with torch._C.DisableTorchFunction():
        for name, value, holder, key in ends:
            kind = type(value)
            if kind in _PLAIN:
                if kind is not str or len(value) <= MAX_TEXT:
                    found.append(_new(Leaf, (name, value, _PLAIN[kind], (id(holder), key) if key else None)))
            elif issubclass(kind, torch.Tensor) and is_strided(value):
                found.append(_new(Leaf, (name, form_of(value), "tensor", id(value))))
    return found


def ends_of(value: Any) -> list[End]:
    """All the tensors and plain values within one. Unlike torch's pytree, this runs no code of the user's."""
    ends: list[End] = []
    _descend("", value, None, "", 0, ends, sys.maxsize)
    return ends


def tensors_in(value: Any) -> list[Any]:
    return [each for _, each, _, _ in ends_of(value) if isinstance(each, torch.Tensor)]


def _descend(name: str, value: Any, holder: Any, key: str, depth: int, ends: list[End], most: int) -> None:
    kind = type(value)
    if issubclass(kind, _ENDS):
        ends.append((name, value, holder, key))
    elif depth < MAX_DEPTH and not issubclass(kind, _OPAQUE):
        for suffix, item in members_of(value):
            if len(ends) >= most:
                break
            _descend(name + suffix, item, value, suffix, depth + 1, ends, most)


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
