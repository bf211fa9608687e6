"""Ties a graph of the model to the compiler's own, in the process that recorded it. Nothing here is ever saved."""

import weakref
from collections.abc import Callable
from typing import Any

_makers: dict[int, Callable[[], Any]] = {}


def attach(graph: object, maker: Callable[[], Any] | None) -> None:
    if maker is not None:
        _makers[id(graph)] = maker
        weakref.finalize(graph, _makers.pop, id(graph), None).atexit = False


def maker_of(graph: object) -> Callable[[], Any] | None:
    return _makers.get(id(graph))
