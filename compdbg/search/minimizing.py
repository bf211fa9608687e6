"""Finds the least of something that still works, and the point at which something begins."""

import math
import time
from collections.abc import Callable, Sequence
from itertools import chain
from typing import TypeVar

T = TypeVar("T")


def least(items: Sequence[T], works: Callable[[Sequence[T]], bool]) -> list[T]:
    """A part of `items` that works, and from which no one item can be taken. All of them must work.

    This is Zeller's delta debugging, by complements.
    """
    kept, size = list(items), max(len(items) // 2, 1)
    refused: list[list[T]] = []
    while kept:
        before, end = len(kept), len(kept)
        # From the end, since what comes after a fault seldom matters.
        while end > 0:
            start = max(end - size, 0)
            candidate = kept[:start] + kept[end:]
            if candidate not in refused and works(candidate):
                kept = candidate
            else:
                refused.append(candidate)
            end = start
        if size == 1 and len(kept) == before:
            break
        size = max(min(size, len(kept)) // 2, 1)
    return kept


def bisect(
    before: int, after: int, is_past: Callable[[int], bool | None], seconds: float = math.inf
) -> tuple[int, int]:
    """The last position that is known to lie before a change, and the first that is known to lie past it.

    They are neighbours, unless the time ran out or `is_past` could not tell, for which it gives None.
    """
    deadline, untried = time.monotonic() + seconds, range(before + 1, after)
    unknown: set[int] = set()
    while untried and time.monotonic() < deadline:
        middle = len(untried) // 2
        position = next((each for each in chain(untried[middle:], untried[:middle]) if each not in unknown), None)
        if position is None:
            break
        if (verdict := is_past(position)) is None:
            unknown.add(position)
        else:
            before, after = (before, position) if verdict else (position, after)
            untried = range(before + 1, after)
    return before, after
