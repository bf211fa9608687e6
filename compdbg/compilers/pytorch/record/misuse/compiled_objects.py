"""The modules and functions that the program has given to `torch.compile`."""

import inspect
import sys
import weakref
from dataclasses import dataclass, field
from types import CodeType, FrameType, FunctionType, MethodType
from typing import Any

import torch

from compdbg.compilers.pytorch.facts import stacks
from compdbg.compilers.pytorch.facts.sources import Sources, frames_above, place_of
from compdbg.model import Source


@dataclass(eq=False)
class CompiledObject:
    name: str
    code: CodeType | None
    """Of the function, or of the module's `forward`, within any decorators."""
    owner: int | None
    """The identity of the module, or of the object whose method it is."""
    is_module: bool
    class_id: int
    compiled_at: Source | None = None
    has_wrapper: bool = False
    """`torch.compile` returned another module in its place."""
    results: weakref.WeakSet[Any] = field(default_factory=weakref.WeakSet)
    """What `torch.compile` has returned for it, as far as that still lives."""
    ran: set[bool] = field(default_factory=set)
    """Whether gradients were on, for the calls that ran compiled code."""


class CompiledObjects:
    """It keeps none of them alive."""

    def __init__(self) -> None:
        self.by_identity: dict[int, CompiledObject] = {}
        self.by_code: dict[CodeType | None, list[CompiledObject]] = {}
        self._references: dict[int, weakref.ref[Any]] = {}

    def of(self, target: Any) -> CompiledObject | None:
        """None for a callable of another sort, such as a builtin."""
        if (known := self.by_identity.get(key := id(target))) is not None:
            return known
        owner: int | None
        if is_module := isinstance(target, torch.nn.Module):
            name, body, owner = type(target).__name__, inspect.getattr_static(type(target), "forward"), key
        elif type(target) in (FunctionType, MethodType):
            name, body = target.__qualname__.rpartition("<locals>.")[2], getattr(target, "__func__", target)
            owner = id(target.__self__) if type(target) is MethodType else None
        else:
            return None
        code = getattr(inspect.unwrap(body), "__code__", None) if type(body) is FunctionType else None
        self.by_identity[key] = found = CompiledObject(name, code, owner, is_module, id(type(target)))
        self.by_code.setdefault(code, []).append(found)
        self._references[key] = weakref.ref(target, lambda _: self._forget(key))
        return found

    def _forget(self, key: int) -> None:
        gone = self.by_identity.pop(key)
        self.by_code[gone.code] = [each for each in self.by_code[gone.code] if each is not gone]
        del self._references[key]


def self_of(frame: FrameType) -> Any:
    """The first argument of the function that a frame runs."""
    code = frame.f_code
    return frame.f_locals.get(code.co_varnames[0]) if code.co_argcount else None


def users_line(sources: Sources, frame: FrameType | None = None) -> Source | None:
    """The innermost line that is the user's to change, on the way to a frame; failing that, a library's."""
    places = [place_of(each) for each in frames_above(frame or sys._getframe())]
    return sources.at(stacks.own_place(places))
