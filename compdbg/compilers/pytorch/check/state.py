"""The Python state that a call can reach, which can be put back as it was.

Eager mode has to start from the state that the compiled call started from, and leave no trace. Copying the model does
not do that, since its methods still see the real globals. So the containers themselves are rolled back, with copies in
the place of their tensors. That happens only in a clone of the process or in a worker; the program's own are only read.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import random
import sys
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from compdbg.compilers.pytorch.check.copies import Uncomparable
from compdbg.compilers.pytorch.check.sandbox import owns_process
from compdbg.compilers.pytorch.facts import stacks
from compdbg.compilers.pytorch.internals.leaves import attributes, ends_of

MAX_OBJECTS = 200_000
MAX_ARRAY_BYTES = 1 << 26
_ABSENT = object()
_SCALARS = frozenset({int, float, bool, str, bytes, type(None), torch.dtype, torch.device})
_TORCH_OBJECTS = (torch.nn.Module, torch.optim.Optimizer, torch.optim.lr_scheduler.LRScheduler, types.SimpleNamespace)
_WRAPPERS = (
    types.MethodType,
    functools.partial,
    functools.cached_property,
    property,
    staticmethod,
    classmethod,
    type(functools.cache(int)),
)
_IMPLICIT = ("forward", "backward", "setup_context")
"""Methods that torch calls, which no code of the user's need name."""

Items = list[tuple[Any, Any]]


@dataclass(frozen=True)
class Holder:
    """Something with contents that can change."""

    path: str
    read: Callable[[], Items]
    write: Callable[[Items], object]
    is_list: bool = False


class State:
    """All that is reachable from some roots, following only the globals and methods that the code names."""

    def __init__(self, roots: Mapping[str, Any], strict: bool = True) -> None:
        """Unless it is `strict`, it passes over what cannot be put back."""
        self.holders: list[Holder] = []
        self.tensors: dict[int, tuple[str, Any]] = {}
        self.names: set[str] = set(_IMPLICIT)
        self._seen: dict[object, Any] = {}
        self._namespaces: dict[int, tuple[Any, set[str]]] = {}
        self._pending = collections.deque(roots.items())
        while self._pending:
            while self._pending:
                with contextlib.suppress(*(() if strict else (Uncomparable,))):
                    self._visit(*self._pending.popleft())
            self._follow_names()
        self._before = [holder.read() for holder in self.holders]

    def contents(self) -> Iterator[tuple[str, Any]]:
        """The tensors and numbers that have taken the place of others since the state was found."""
        for holder, before in zip(self.holders, self._before, strict=True):
            old = {id(value) for _, value in before}
            for key, value in holder.read():
                if isinstance(value, torch.Tensor) and id(value) not in old and type(key) in (str, int):
                    yield _member(holder.path, key), value

    def values(self) -> Iterator[tuple[str, Any]]:
        """The tensors and numbers that it holds now, also within new containers, and the lengths of its lists."""
        for holder in self.holders:
            items = holder.read()
            if holder.is_list:
                yield f"len({holder.path})", len(items)
            for key, value in items:
                if type(key) in (str, int):
                    is_known = type(value) in _SCALARS or (id(value) in self._seen and type(value) is not tuple)
                    ends = [("", value)] if is_known else [end[:2] for end in ends_of(value)]
                    own = (end for end in ends if isinstance(end[1], torch.Tensor | int | float))
                    yield from ((_member(holder.path, key) + path, end) for path, end in own)

    def modules(self) -> list[Any]:
        return [value for value in self._seen.values() if issubclass(type(value), torch.nn.Module)]

    @contextlib.contextmanager
    def as_it_was(self, stand_ins: Mapping[int, Any]) -> Iterator[None]:
        """`stand_ins` take the place of the tensors with those ids."""
        assert owns_process()
        now = [holder.read() for holder in self.holders]
        try:
            for holder, before in zip(self.holders, self._before, strict=True):
                _put(holder, [(swapped(key, stand_ins), swapped(value, stand_ins)) for key, value in before])
            yield
        finally:
            for holder, items in zip(self.holders, now, strict=True):
                _put(holder, items)

    def _visit(self, path: str, value: Any) -> None:
        kind = type(value)
        if kind in _SCALARS or id(value) in self._seen:
            return
        self._seen[id(value)] = value
        if len(self._seen) > MAX_OBJECTS:
            raise Uncomparable("it can reach too many objects to restore them all")
        if issubclass(kind, torch.Tensor):
            self.tensors[id(value)] = (path, value)
        elif issubclass(kind, type | types.ModuleType):
            owners = value.__mro__ if issubclass(kind, type) else [value]
            self._namespaces |= {
                id(each): (each, set()) for each in owners if id(each) not in self._namespaces and _is_users(each)
            }
        elif kind is types.FunctionType:
            self._visit_function(value)
        elif kind in _WRAPPERS:
            parts = ("__self__", "__func__", "__wrapped__", "func", "args", "keywords", "fget", "fset")
            self._pending += [(path, getattr(value, part, None)) for part in parts]
        elif hasattr(kind, "__next__"):
            raise Uncomparable(f"it can reach `{path}`, an iterator or a file, which cannot be wound back")
        else:
            self._visit_object(path, value)

    def _visit_object(self, path: str, value: Any) -> None:
        kind = type(value)
        if issubclass(kind, tuple):
            self._pending += [(_member(path, index), each) for index, each in enumerate(tuple.__iter__(value))]
        elif holder := _holder_of(path, value):
            self._hold(holder)
        if issubclass(kind, _TORCH_OBJECTS) or _is_users(kind):
            self._pending.append((path, kind))
            slots = [v for each in kind.__mro__ for v in vars(each).values() if type(v) is types.MemberDescriptorType]
            if hasattr(kind, "__slots__") and slots:
                self._hold(_slots(f"{path}.", value, slots))
            if kind.__dictoffset__:
                self._pending.append((f"{path}.", attributes(value)))

    def _visit_function(self, function: Any) -> None:
        code = function.__code__
        self._pending.append((code.co_name, vars(function).get("__wrapped__")))
        if not stacks.is_users(code.co_filename):
            # One of torch's wrappers, which leads to the user's code only through what it wraps.
            held = (value for cell in function.__closure__ or () for _, value in _cell("", cell).read())
            self._pending += [
                (code.co_name, each) for each in held if isinstance(each, types.FunctionType | torch.nn.Module)
            ]
            return
        self._pending.append((f"{code.co_name}.", vars(function)))
        names = sorted(_names_in(code))
        self.names.update(names)
        self._hold(
            _some_keys(
                function.__globals__, [name for name in names if (id(function.__globals__), name) not in self._seen]
            )
        )
        self._seen.update(dict.fromkeys((id(function.__globals__), name) for name in names))
        self._pending += [(code.co_name, function.__defaults__), (code.co_name, function.__kwdefaults__)]
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if id(cell) not in self._seen:
                self._seen[id(cell)] = cell
                self._hold(_cell(name, cell))

    def _follow_names(self) -> None:
        """The attributes of the user's classes and modules that some code reached so far may read or set."""
        for owner, done in list(self._namespaces.values()):
            special = [name for name in [*vars(owner)] if name.startswith("__") and name != "__init__"]
            methods = {name for name in special if type(vars(owner)[name]) is types.FunctionType}
            if names := sorted((methods | (self.names & vars(owner).keys())) - done):
                done.update(names)
                self._hold(_namespace(owner, names))

    def _hold(self, holder: Holder) -> None:
        self.holders.append(holder)
        for key, value in holder.read():
            if type(value) not in _SCALARS:
                self._pending.append((_member(holder.path, key), value))
            if isinstance(key, torch.Tensor):
                self._pending.append((holder.path, key))


def swapped(value: Any, stand_ins: Mapping[int, Any]) -> Any:
    if not isinstance(value, tuple):
        return stand_ins.get(id(value), value)
    items = [swapped(each, stand_ins) for each in value]
    if all(a is b for a, b in zip(items, value, strict=True)):
        return value
    return tuple.__new__(type(value), items) if hasattr(value, "_fields") else type(value)(items)


def _member(path: str, key: Any) -> str:
    if type(key) is str and (not path or path.endswith(".")):
        return path if key in ("_parameters", "_buffers", "_modules") else path + key
    return f"{path}[{key!r}]" if type(key) in (str, int) else f"{path}[...]"


def _put(holder: Holder, items: Items) -> None:
    now = holder.read()
    same = len(now) == len(items) and all(
        a[1] is b[1] and (a[0] is b[0] or type(a[0]) is int) for a, b in zip(now, items, strict=True)
    )
    if not same:
        holder.write(items)


def _is_users(owner: Any) -> bool:
    module = owner if isinstance(owner, types.ModuleType) else sys.modules.get(getattr(owner, "__module__", None) or "")
    if module is None:
        return not isinstance(owner, types.ModuleType)
    file, name = vars(module).get("__file__"), module.__name__.partition(".")[0]
    return name == "__main__" or (name != "numpy" and isinstance(file, str) and stacks.is_users(file))


def _names_in(code: types.CodeType) -> set[str]:
    inner = [_names_in(each) for each in code.co_consts if isinstance(each, types.CodeType)]
    # A string may be a name for `getattr`.
    return set(code.co_names).union(
        *inner, (each for each in code.co_consts if type(each) is str and each.isidentifier())
    )


def _holder_of(path: str, value: Any) -> Holder | None:
    kind = type(value)
    if issubclass(kind, dict):
        base = collections.OrderedDict if issubclass(kind, collections.OrderedDict) else dict
        return Holder(path, lambda: list(base.items(value)), functools.partial(_write_dict, base, value))
    for sequence in (list, set, collections.deque):
        if issubclass(kind, sequence):
            return _sequence(path, value, sequence)
    if kind is torch.Generator:
        return Holder(path, lambda: [(0, _Opaque(value.get_state()))], lambda items: value.set_state(items[0][1].value))
    if kind is random.Random:
        return Holder(path, lambda: [(0, _Opaque(value.getstate()))], lambda items: value.setstate(items[0][1].value))
    if kind.__module__ == "numpy" and kind.__name__ == "ndarray" and value.flags.writeable:
        if value.nbytes > MAX_ARRAY_BYTES:
            raise Uncomparable(f"it can reach `{path}`, an array too large to restore")
        return Holder(
            path, lambda: [(0, _Opaque(value.copy()))], lambda items: value.__setitem__(..., items[0][1].value)
        )
    return None


@dataclass(frozen=True)
class _Opaque:
    """Contents that are put back whole, and not looked into."""

    value: Any


def _sequence(path: str, value: Any, base: Any) -> Holder:
    def write(items: Items) -> None:
        base.clear(value)
        (base.update if base is set else base.extend)(value, [each for _, each in items])

    return Holder(path, lambda: list(enumerate(base.__iter__(value))), write, is_list=True)


def _write_dict(base: Any, value: Any, items: Items) -> None:
    keys = list(base.keys(value))
    if len(keys) != len(items) or any(a is not b for a, (b, _) in zip(keys, items, strict=True)):
        base.clear(value)
    for key, item in items:
        base.__setitem__(value, key, item)


def _named(path: str, names: Sequence[str], get: Callable[[str], Any], put: Any, delete: Any) -> Holder:
    def write(items: Items) -> None:
        for name, value in items:
            if get(name) is not value:
                delete(name) if value is _ABSENT else put(name, value)

    return Holder(path, lambda: [(name, get(name)) for name in names], write)


def _some_keys(scope: dict[str, Any], names: Sequence[str]) -> Holder:
    return _named("", names, lambda name: scope.get(name, _ABSENT), scope.__setitem__, scope.pop)


def _namespace(owner: Any, names: Sequence[str]) -> Holder:
    changes = functools.partial(setattr, owner), functools.partial(delattr, owner)
    return _named(f"{owner.__name__}.", names, lambda name: vars(owner).get(name, _ABSENT), *changes)


def _slots(path: str, value: Any, slots: Sequence[Any]) -> Holder:
    by_name = {slot.__name__: slot for slot in slots}

    def get(name: str) -> Any:
        try:
            return by_name[name].__get__(value)
        except AttributeError:
            return _ABSENT

    return _named(
        path, [*by_name], get, lambda n, v: by_name[n].__set__(value, v), lambda n: by_name[n].__delete__(value)
    )


def _cell(name: str, cell: Any) -> Holder:
    def get(_: str) -> Any:
        try:
            return cell.cell_contents
        except ValueError:
            return _ABSENT

    return _named(
        "", [name], get, lambda _, v: setattr(cell, "cell_contents", v), lambda _: delattr(cell, "cell_contents")
    )
