"""What the readers of a table are given, and what they give back."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

from compdbg.errors import CompdbgError
from compdbg.model.text import listed

Lines = Iterator[tuple[int, str]]
"""Each with its number."""

_MAX_LISTED = 5


class Headings(Protocol):
    size_named: Callable[[str], str | None]
    """The name of the size that a column or a key stands for, where that is sure."""
    size_meant: Callable[[str], str | None]
    """As `size_named`, or the heading itself if it only looks meant for a size. Such a column is never ignored."""


class TableRow(NamedTuple):
    line: int
    sizes: dict[str, object]
    """Text from CSV, and values from JSON."""
    others: dict[str, object]
    """The cells that are no sizes."""
    first: object
    """Its first cell, which is where an id or a label stands."""


class LineError(CompdbgError):
    def __init__(self, line: int, problem: str) -> None:
        """`problem` goes on from "line 3 of calls.csv"."""
        super().__init__(line, problem)
        self.line, self.problem = line, problem


class PassedOver:
    """The lines that have something on them and are no calls. It keeps the first few numbers for each reason."""

    def __init__(self) -> None:
        self._firsts: dict[str, list[int]] = {}
        self._counts: Counter[str] = Counter()

    def add(self, line: int, reason: str) -> None:
        self._counts[reason] += 1
        if len(firsts := self._firsts.setdefault(reason, [])) < _MAX_LISTED:
            firsts.append(line)

    def sentences(self) -> Iterator[str]:
        for reason, firsts in self._firsts.items():
            more = self._counts[reason] - len(firsts)
            lines = listed([*firsts, f"{more:,} more"] if more else firsts, quoted=False, most=_MAX_LISTED + 1)
            yield f"Lines {lines} are left out as {reason}." if firsts[1:] else f"Line {lines} is left out as {reason}."
