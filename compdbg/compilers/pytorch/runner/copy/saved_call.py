"""One call as a worker makes it again."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from compdbg.compilers.pytorch.internals import modes


@dataclass
class SavedCall:
    target: Any
    """The function or module, not compiled."""
    options: dict[str, Any]
    """The keywords for `torch.compile`."""
    arguments: dict[str, Any]
    """By the user's names, the positional ones first."""
    positional: int
    defaults: dict[str, Any]
    """The plain arguments that the call left at their defaults."""
    modes: modes.Modes
    in_place: bool = False
    """`Module.compile` compiled it."""
    cleared: bool = False
    """No weight had a gradient as it began, as after `zero_grad`."""


def weights_in(holders: Iterable[Any]) -> Iterator[Any]:
    """Those of the modules among some objects. No method of the user's runs."""
    modules = [each for each in holders if issubclass(type(each), torch.nn.Module)]
    seen = set(map(id, modules))
    for module in modules:
        own = object.__getattribute__(module, "__dict__")
        yield from (weight for weight in own.get("_parameters", {}).values() if weight is not None and weight.is_leaf)
        inner = [each for each in own.get("_modules", {}).values() if each is not None and id(each) not in seen]
        seen.update(map(id, inner))
        modules += inner


def as_passed(arguments: Mapping[str, Any], positional: int) -> tuple[list[Any], dict[str, Any]]:
    """The first so many arguments, which go by position, and the others by name."""
    items = list(arguments.items())
    return [value for _, value in items[:positional]], dict(items[positional:])


def by_names(callee: Callable[..., Any], positional: int) -> Callable[[dict[str, Any]], Any]:
    """A way to call it with all its arguments in one dict."""

    def make(arguments: dict[str, Any]) -> Any:
        args, kwargs = as_passed(arguments, positional)
        return callee(*args, **kwargs)

    return make
