"""A function or module that was given to `torch.compile`."""

import contextlib
import functools
import inspect
import types
import weakref
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from compdbg.compilers.pytorch.facts import stacks
from compdbg.compilers.pytorch.facts.naming import argument_names

_MODULE_CALLS = ("_wrapped_call_impl", "_call_impl")


@dataclass(frozen=True)
class Entry:
    """How calls of a compiled function reach its first frame. It holds no module or tensor."""

    name: str
    code: types.CodeType
    """The code of the first frame."""
    variant: Any
    """Where several functions share that code, as a wrapper's, the class or code of the wrapped one."""
    renames: Mapping[str, str]
    parameters: tuple[str, ...]
    """The positional parameters of the first frame, less a bound `self`."""
    extra: str | None
    """The name of its `*args`."""
    start: int
    """The position in `*args` of the first argument that the caller passes."""
    defaults: Mapping[str, Any]
    direct: bool
    """No forward hook stands between the caller and the first frame."""
    _positions: dict[int, tuple[str, ...]] = field(default_factory=dict, compare=False, repr=False)
    """The names of the positional arguments, for each count of them that a call has passed."""

    def bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments of a call, under the user's names."""
        names = self._positions.get(len(args))
        if names is None:
            extra = (f"{self.extra or 'args'}[{self.start + each}]" for each in range(len(args) - len(self.parameters)))
            names = (*self.parameters[: len(args)], *(self.renames.get(name, name) for name in extra))
            self._positions[len(args)] = names
        bound = {}
        for position, value in enumerate(args):
            bound[names[position]] = value
        bound |= kwargs
        for name, value in self.defaults.items():
            if name not in bound:
                bound[name] = value
        return bound


class Entries:
    """Remembers the entry of each function for as long as that lives."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[Entry, weakref.ref[Any], weakref.ref[Any]]] = {}

    def of(self, function: Any) -> tuple[Entry, Any]:
        """The entry, and the module or callable that the user compiled."""
        key = id(function)
        if (known := self._known.get(key)) is not None:
            return known[0], known[1]()
        entry, target, table = entry_of(function), target_of(function), self._known
        with contextlib.suppress(TypeError):
            table[key] = entry, weakref.ref(target), weakref.ref(function, functools.partial(table.pop, key))
        return entry, target


def target_of(function: Any) -> Any:
    """The module or callable that the user compiled, given the function that torch's wrapper calls."""
    while is_inline_wrapper(function):
        function = function.__wrapped__
    owner = getattr(function, "__self__", None)
    return owner if isinstance(owner, torch.nn.Module) and function.__name__ in _MODULE_CALLS else function


def entry_of(function: Any) -> Entry:
    """Describes the function that torch's wrapper calls."""
    target = target_of(function)
    module = target if isinstance(target, torch.nn.Module) else None
    body = target.forward if module is not None else target
    first = function if is_inline_wrapper(function) else body
    while not hasattr(first, "__code__"):
        first = getattr(first, "func", None) or type(first).__call__
    code = first.__code__
    named, extra, _ = argument_names(code)
    bound = inspect.ismethod(first)
    parameters = named[bound : code.co_argcount]
    wrapped = _positional_names(body)[len(parameters) :] if extra else []
    # A wrapper that takes nothing but `*args` finds a bound `self` among them.
    start = int(bound and not code.co_argcount)
    renames = {f"{extra}[{index}]": name for index, name in enumerate(["self"] * start + wrapped) if name not in named}
    if is_inline_wrapper(function) and module is not None:
        renames["fn"] = "self"
    inner = getattr(inspect.unwrap(body), "__code__", None)
    values = first.__defaults__ or ()
    defaults = dict(zip(named[code.co_argcount - len(values) :], values, strict=False)) | (first.__kwdefaults__ or {})
    hooked = module is not None and bool(module._forward_pre_hooks) and not is_inline_wrapper(function)
    return Entry(
        name=f"{type(module).__name__}.forward" if module is not None else _name(body),
        code=code,
        variant=None if inner is code else type(module) if module is not None else inner or type(body),
        renames=renames,
        parameters=parameters,
        extra=extra,
        start=start,
        defaults={
            name: value for name, value in defaults.items() if type(value) in (int, float, bool, str, type(None))
        },
        direct=not hooked and (first is body or first is function),
    )


def wrapper_entry(code: types.CodeType, frame_locals: Mapping[str, Any]) -> Entry | None:
    """Names the frame of a decorator's `*args, **kwargs` function after the function that it wraps."""
    named, extra, keywords = argument_names(code)
    functions = [each for name in code.co_freevars if type(each := frame_locals.get(name)) is types.FunctionType]
    if not (extra and keywords) or len(functions) != 1:
        return None
    inner = inspect.unwrap(functions[0])
    if type(inner) is not types.FunctionType:
        return None
    wrapped = _positional_names(inner)[code.co_argcount :]
    renames = {f"{extra}[{index}]": name for index, name in enumerate(wrapped) if name not in named}
    return Entry(_name(inner), code, inner.__code__, renames, named[: code.co_argcount], extra, 0, {}, direct=False)


def is_inline_wrapper(function: Any) -> bool:
    """Dynamo will not start in torch's own code, so it puts one shared function round `nn.Linear` and the like."""
    code = getattr(function, "__code__", None)
    return (
        code is not None
        and stacks.in_torch(code.co_filename) == "_dynamo/external_utils.py"
        and code.co_name == "inner"
    )


def _positional_names(function: Any) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]


def _name(function: Any) -> str:
    function = getattr(function, "func", function)
    name = getattr(function, "__qualname__", None) if inspect.isroutine(function) else None
    return str(name or type(function).__name__).rpartition("<locals>.")[2]
