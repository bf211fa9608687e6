"""Looks at the objects that guards read, without running any of the user's code."""

import ast
import contextlib
import json
import weakref
from collections.abc import Mapping
from functools import lru_cache
from types import CellType, FunctionType, MethodType
from typing import Any

import torch

from compdbg.compilers.pytorch.facts.claims import Question, global_answers, spell, tensor_answer
from compdbg.compilers.pytorch.facts.naming import Naming, plain_syntax
from compdbg.compilers.pytorch.internals.leaves import attributes
from compdbg.shapes.syntax import Key, expression_in, keys_of

_Route = tuple[Key, ...]
"""The steps from `L` or `G` to an object."""


class Scope:
    """The locals and the globals of a frame."""

    def __init__(self, frame_locals: Mapping[str, Any], frame_globals: Mapping[str, Any]) -> None:
        self.locals, self.globals = frame_locals, frame_globals
        self._found: dict[_Route, Any] = {((True, "L"),): frame_locals, ((True, "G"),): frame_globals}

    def look_up(self, source: str) -> Any:
        """The object that one of Dynamo's sources names. Raises `LookupError` where only running code would tell."""
        return self._follow(_route(source))

    def _follow(self, route: _Route) -> Any:
        if route not in self._found:
            if not route:
                raise LookupError
            owner, (is_attribute, key) = self._follow(route[:-1]), route[-1]
            self._found[route] = (
                owner[key] if len(route) == 2 else _attribute(owner, key) if is_attribute else _item(owner, key)
            )
        return self._found[route]

    def answer(self, question: Question) -> str | None:
        """None where it cannot be seen."""
        try:
            return _answer(question, self.look_up(question.source))
        except LookupError:
            return None


class Roots:
    """Where a frame's state hangs, so that it can be looked at again later. It keeps no object of the user's alive."""

    def __init__(self, scope: Scope, naming: Naming, function: Any) -> None:
        """`function` is the one that was compiled, whose closure the frame may share."""
        self._globals = scope.globals
        self._objects: dict[str, weakref.ref[Any]] = {}
        self._function = weakref.ref(function) if type(function) is FunctionType else None
        cells = _closure(function)
        self._shared = {name for name, value in cells.items() if name in scope.locals and scope.locals[name] is value}
        for name, value in scope.locals.items():
            # torch refuses to swap a tensor that has a weak reference.
            if naming.is_state(naming.rename(name)) and not issubclass(type(value), torch.Tensor):
                with contextlib.suppress(TypeError):
                    self._objects[name] = weakref.ref(value)

    def now(self) -> Scope:
        alive = {name: value for name, held in self._objects.items() if (value := held()) is not None}
        cells = _closure(self._function and self._function())
        return Scope(alive | {name: cells[name] for name in self._shared.intersection(cells)}, self._globals)


def global_state() -> dict[Question, str]:
    """Autocast, the default dtype and the like. Empty for a torch that does not tell."""
    guard = torch._C._dynamo.guards.GlobalStateGuard
    return global_answers(json.loads(guard().__getstate__())) if "__getstate__" in vars(guard) else {}


def _closure(function: Any) -> dict[str, Any]:
    values = {}
    if type(function) is FunctionType:
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):
                values[name] = cell.cell_contents
    return values


@lru_cache(maxsize=1 << 14)
def _route(source: str) -> _Route:
    return keys_of(plain_syntax(node)) if (node := expression_in(source)) else ()


def _item(container: Any, key: Any) -> Any:
    if issubclass(type(container), dict):
        # `dict.__getitem__` would call the `__missing__` of a defaultdict.
        if dict.__contains__(container, key):
            return dict.__getitem__(container, key)
    elif type(key) is int and (kind := _builtin_base(container)) in (list, tuple):
        return kind.__getitem__(container, key)
    raise LookupError(key)


def _attribute(holder: Any, name: str) -> Any:
    kind = type(holder)
    if kind in (FunctionType, MethodType, CellType) and name in vars(kind):
        with contextlib.suppress(ValueError):
            return getattr(holder, name)
    own = attributes(holder)
    if name == "__dict__":
        return own
    if name in own:
        return own[name]
    registries = (own.get(each, ()) for each in ("_modules", "_parameters", "_buffers") if type(own.get(each)) is dict)
    classes: Any = (holder if issubclass(kind, type) else kind).__mro__
    for table in (*registries, *map(vars, classes)):
        if name in table and not isinstance(table[name], property):
            return table[name]
    raise LookupError(name)


def _builtin_base(value: Any) -> Any:
    return next((kind for kind in (dict, list, tuple, set) if issubclass(type(value), kind)), None)


def _answer(question: Question, value: Any) -> str | None:
    kind = type(value)
    match question.asks:
        case "id":
            return str(id(value))
        case "type":
            return str(id(kind))
        case "class":
            return kind.__name__
        case "value":
            return repr(value) if kind in (torch.dtype, torch.device, torch.Size) else spell(value)
        case "length" if base := _builtin_base(value):
            return str(base.__len__(value))
        case "contains" if issubclass(kind, dict):
            return str(dict.__contains__(value, ast.literal_eval(question.key)))
        case "has":
            return str(question.key in attributes(value) or any(question.key in vars(each) for each in kind.__mro__))
        case "tensor" if kind in (torch.Tensor, torch.nn.Parameter) and not value.is_nested:
            with torch._C.DisableTorchFunction():
                return tensor_answer(value.dtype, value.requires_grad, ", ".join(map(str, value.shape)))
    return None
