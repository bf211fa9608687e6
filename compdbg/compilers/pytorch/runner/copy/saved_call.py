"""One call as a worker makes it again."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from compdbg.compilers.pytorch.record.access import modes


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


def as_passed(arguments: Mapping[str, Any], positional: int) -> tuple[list[Any], dict[str, Any]]:
    """The first so many arguments, which go by position, and the others by name."""
    items = list(arguments.items())
    return [value for _, value in items[:positional]], dict(items[positional:])
