"""Zeller's delta debugging, by complements."""

from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")


def least(items: Sequence[T], works: Callable[[Sequence[T]], bool]) -> list[T]:
    """A part of `items` that works, and from which no one item can be taken. All of them must work."""
    kept, size = list(items), max(len(items) // 2, 1)
    while kept:
        before, end = len(kept), len(kept)
        # From the end, since what comes after a fault seldom matters.
        while end > 0:
            start = max(end - size, 0)
            candidate = kept[:start] + kept[end:]
            kept = candidate if works(candidate) else kept
            end = start
        if size == 1 and len(kept) == before:
            break
        size = max(min(size, len(kept)) // 2, 1)
    return kept
