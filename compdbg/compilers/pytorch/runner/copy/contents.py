"""Parts the user's strings and numbers from the structure that holds them, and keeps only the start of a large one."""

import itertools
import re
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from compdbg.compilers.pytorch.runner.copy import rebuilding
from compdbg.model.holdings import Datum, Role

MAX_SHORT = 16
"""A longer container holds rows of data."""
MAX_VALUES = 30_000
"""For one container, with all that is within it. A worker repeats them to fill it."""
MAX_TEXT = 1 << 16

_SCALARS = frozenset({int, float, str, bytes})
_SPELLED = re.compile(r"\d{1,4}|[^\W\d]\w*(?:\[\d+\])?|torch(?:\.\w+)+")
"""Also a layer's position, an item of `*args`, and one of torch's settings."""


class Reduced:
    """Stands for the object that `parts` describe, as the result of a `__reduce__` does."""

    __slots__ = ("parts",)

    def __init__(self, *parts: Any) -> None:
        self.parts = parts


class Use(NamedTuple):
    """How the program holds a value."""

    role: Role = "attribute"
    name: str = ""

    def under(self, name: object) -> "Use":
        """That of an attribute or a dict's value."""
        if type(name) is not str:
            return self.within(1)
        return Use(self.role if self.role in ("row", "setting") else "attribute", name[:200])

    def within(self, length: int) -> "Use":
        """That of an item."""
        if self.role in ("row", "setting", "text"):
            return self
        return Use("item" if length <= MAX_SHORT else "row", self.name)


class Contents:
    """All of the user's objects pass through `of` on their way into one pickle."""

    def __init__(self, names: set[str], hold: Callable[[Any], None]) -> None:
        """`hold` is told of each object that the program holds."""
        self._names, self._hold = names, hold
        self._containers: dict[int, tuple[Any, Any]] = {}
        self._uses: dict[int, tuple[Any, Use]] = {}
        self._count = 0
        self._limit: int | None = None

    def of(self, value: Any, use: Use) -> Any:
        """What to pickle instead of a value."""
        kind = type(value)
        self._count += 1
        if kind in (str, bytes) and len(value) > MAX_TEXT:
            return Reduced(rebuilding.stretched, (Datum(*use, value[:MAX_TEXT]), len(value)))
        if kind in _SCALARS or (kind is bool and use.role in ("row", "item")):
            self._count += len(value) >> 8 if kind in (str, bytes) else 0
            return Datum(*use, value)
        if kind not in (tuple, list, dict, set, frozenset, bytearray):
            self._hold(value)
            self._uses.setdefault(id(value), (value, use))
            return value
        if id(value) not in self._containers:
            self._containers[id(value)] = value, self._container(value, use)
        return self._containers[id(value)][1]

    def use_of(self, value: Any) -> Use:
        return self._uses.get(id(value), (None, Use()))[1]

    def attributes(self, own: dict[Any, Any], use: Use, settings: Iterable[str] = ()) -> dict[Any, Any]:
        """The same for an object's attributes."""
        named = [(name, value) for name, value in dict.items(own) if type(name) is str]
        return {
            self._name(name): self.of(value, Use("setting", name) if name in settings else use.under(name))
            for name, value in named
        }

    def variables(self, scope: dict[Any, Any]) -> dict[Any, Any]:
        """The same for a function's globals. Whether it needs a function or a class among them depends on its code."""
        named = {
            name: value
            for name, value in scope.items()
            if issubclass(type(value), type | types.FunctionType) and value.__name__ == name
        }
        return self.attributes({name: scope[name] for name in scope if name not in named}, Use()) | named

    def _name(self, name: str) -> str | Datum:
        """A name is part of the program if code can spell it. Any other was made from data."""
        if not _SPELLED.fullmatch(name):
            return Datum("key", "", name)
        self._names.add(name)
        return name

    def sequence(self, items: Iterable[Any], length: int, use: Use, kind: type = list) -> Reduced:
        inner = use.within(length)
        kept = self._start(items, length, lambda item: self.of(item, inner))
        if kind is set:
            return Reduced(set, (Reduced(list, (), None, kept),), length, None, None, rebuilding.lengthen)
        return Reduced(list, (), length if length > MAX_SHORT else None, kept, None, rebuilding.lengthen)

    def mapping(self, pairs: Iterable[tuple[Any, Any]], length: int, use: Use) -> Reduced:
        inner = use if length <= MAX_SHORT else use.within(length)
        keys = Use("key", use.name)
        kept = self._start(pairs, length, lambda pair: (self.of(pair[0], keys), self.of(pair[1], inner.under(pair[0]))))
        return Reduced(dict, (), length if length > MAX_SHORT else None, None, kept, rebuilding.lengthen)

    def _container(self, value: Any, use: Use) -> Any:
        kind = type(value)
        if kind is dict:
            return self.mapping(value.items(), len(value), use)
        if kind is bytearray:
            start = self.of(bytes(value[:MAX_TEXT]), use)
            return Reduced(bytearray, (Reduced(rebuilding.stretched, (start, len(value))),) if value else ())
        if kind is tuple and len(value) <= MAX_SHORT:
            return tuple(self.of(item, use.within(len(value))) for item in value)
        if kind in (set, frozenset):
            items = self.sequence(value, len(value), use, set)
        else:
            items = self.sequence(value, len(value), use)
        return items if kind in (list, set) else Reduced(kind, (items,))

    def _start(self, items: Iterable[Any], length: int, convert: Callable[[Any], Any]) -> Iterator[Any]:
        """The pickler asks for an item when it has written those before it, so the count includes what they hold."""
        outermost = self._limit is None and length > MAX_SHORT
        if outermost:
            self._limit = self._count + MAX_VALUES
        # Another thread may change the container meanwhile.
        for index, item in enumerate(list(itertools.islice(items, MAX_VALUES))):
            if index >= MAX_SHORT and self._limit is not None and self._count > self._limit:
                break
            yield convert(item)
        if outermost:
            self._limit = None
