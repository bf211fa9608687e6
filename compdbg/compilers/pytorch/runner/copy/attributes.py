"""Gives the attributes and globals of a worker's program other values, and takes them back."""

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import torch

from compdbg.errors import CompdbgError
from compdbg.shapes import Scalar
from compdbg.shapes.syntax import Key, expression_in, keys_of


def set_state(target: Any, values: Mapping[str, Scalar], undo: ExitStack) -> None:
    """`values` go by the names that the guards of the compiled function or module have for them."""
    for name, value in values.items():
        keys = keys_of(expression_in(name))
        try:
            _put(*_root(target, keys), value, undo)
        except (AttributeError, LookupError, TypeError):
            raise CompdbgError(f"{name} cannot be set: it is not within reach of the compiled function") from None


def _root(target: Any, keys: Sequence[Key]) -> tuple[Any, Sequence[Key]]:
    """What holds the first part of a name, and the way on from there."""
    root = keys[0][1]
    if root in ("self", "cls"):
        return getattr(target, "__self__", target), keys[1:]
    function = target.forward if isinstance(target, torch.nn.Module) else target
    for each in (function, inspect.unwrap(function)):
        if root in each.__code__.co_freevars:
            return each.__closure__[each.__code__.co_freevars.index(root)], [(True, "cell_contents"), *keys[1:]]
        if root in each.__globals__:
            return each.__globals__, [(False, root), *keys[1:]]
    return sys.modules[root], keys[1:]


def _put(holder: Any, keys: Sequence[Key], value: Any, undo: ExitStack) -> Any:
    """Returns the holder, or for a tuple a new one."""
    if not keys:
        return value
    (is_attribute, key), rest = keys[0], keys[1:]
    old = getattr(holder, key) if is_attribute else holder[key]
    if (new := _put(old, rest, value, undo)) is old or (not rest and repr(new) == repr(old)):
        return holder
    if isinstance(holder, tuple):
        items = [*holder]
        items[holder._fields.index(key) if is_attribute else key] = new  # type: ignore[attr-defined]
        return getattr(holder, "_make", type(holder))(items)
    write: Callable[..., None] = type(holder).__setitem__ if not is_attribute else _set_attribute
    write(holder, key, new)
    undo.callback(write, holder, key, old)
    return holder


def _set_attribute(holder: Any, name: str, value: Any) -> None:
    """Also in a frozen dataclass."""
    (type if isinstance(holder, type) else object).__setattr__(holder, name, value)
