"""Tells a table's calls from its totals, and from the other events of a log."""

import functools
import math
import re
from collections.abc import Iterable, Iterator

from compdbg.formats.tables.numerals import number_in
from compdbg.formats.tables.rows import LineError, PassedOver, TableRow
from compdbg.model.text import listed

_TOTAL = r"(?:grand |sub-? ?)?totals?"
_STATISTIC = r"sum(?:mary)?|(?:over)?all|mean|average|avg|median|min(?:imum)?|max(?:imum)?|count|std(?:ev)?"
_LABEL = re.compile(rf"(?i)\W*(?:\S{{1,40}} )?(?:(?P<total>{_TOTAL})|{_STATISTIC})\b(?: \S+| \(.*\))?\W*")
_WORD = re.compile(f"{_TOTAL}|{_STATISTIC}")
_MAX_LABEL = 60
_KIND = re.compile(r"(?i)event.*|type|kind|level|msg|message")
_DIGIT = re.compile(r"\d")
_MAX_NAMES = 100
_ADVICE = "delete it, or if it is a call, add a first column that numbers the rows"


class Sieve:
    def __init__(self, left_out: PassedOver) -> None:
        self._left_out, self._totals = left_out, _Totals()
        self._last: TableRow | None = None
        self._constant: dict[str, object] = {}
        """The words that every call has had in the same column."""
        self._uneven: str | None = None
        """A sentence about the first call that names other sizes than the one before it."""
        self._columns: dict[str, None] = {}
        self._events: dict[str, TableRow] = {}
        """The first call with each value in a column named `event`."""

    def calls(self, rows: Iterable[TableRow]) -> Iterator[TableRow]:
        """A row that may be a call without its sizes comes through, and so gets to be an error."""
        for row in rows:
            if self._totals.is_summary(row):
                self._left_out.add(row.line, "a summary of other rows")
            elif all(cell in (None, "") for cell in row.sizes.values()) and self._is_other_event(row):
                self._left_out.add(row.line, "another event, with no sizes")
            else:
                self._count(row)
                yield row
        self._totals.check_last_rows()

    def sentences(self) -> Iterator[str]:
        if columns := list(filter(None, self._columns)):
            names = listed(columns, most=12)
            yield f"The columns {names} name no size." if columns[1:] else f"The column {names} names no size."
        if self._uneven:
            yield self._uneven
        if len(self._events) > 1:
            yield f"The events {listed(self._events)} all count as calls."

    def _count(self, row: TableRow) -> None:
        if self._last is None:
            self._constant = {key: cell for key, cell in row.others.items() if _is_word(cell)}
        elif self._constant:
            self._constant = {key: cell for key, cell in self._constant.items() if row.others.get(key) == cell}
        if self._last and row.sizes and row.sizes.keys() != self._last.sizes.keys():
            self._check_uneven(self._last, row)
        self._last = row
        self._totals.add(row)
        if len(self._columns) < _MAX_NAMES:
            self._columns |= dict.fromkeys(row.others)
        if row.sizes and (event := str(row.others.get("event") or "")) and len(self._events) < _MAX_NAMES:
            name, first = next(iter(self._events.items()), (event, row))
            if self._events.setdefault(event, row) is row and row.sizes.keys() != first.sizes.keys():
                differ = f"names other sizes than the event {name!r} on line {first.line}"
                raise LineError(row.line, f"has the event {event!r}, which {differ}; keep only the calls")

    def _check_uneven(self, last: TableRow, row: TableRow) -> None:
        """An object may leave a size out, but one that has a new number in its place may have renamed it."""
        lacking, having = (row, last) if last.sizes.keys() - row.sizes.keys() else (last, row)
        name = next(name for name in having.sizes if name not in lacking.sizes)
        for key, cell in lacking.others.items():
            if key not in having.others and type(cell) is int:
                raise LineError(lacking.line, f"has {key!r} and no {name}, unlike line {having.line}")
        self._uneven = self._uneven or f"Not every call gives `{name}`: line {lacking.line} does not."

    def _is_other_event(self, row: TableRow) -> bool:
        """It says that it is of another kind than the calls, or it has fields that cannot be their sizes renamed."""
        usual = self._last.others if self._last else {}
        for key, cell in row.others.items():
            is_kind = _KIND.fullmatch(key) or (key in self._constant and _is_word(cell))
            if is_kind and cell and cell != usual.get(key):
                return True
        new = [cell for key, cell in row.others.items() if key not in usual]
        if self._last is None:
            return not row.sizes
        return len(new) > len(self._last.sizes) or any(type(cell) is not int for cell in new)


class _Totals:
    """Finds the rows that sum up others. A user may be called Max, and a size may happen to be a sum.

    So it takes two signs of three: a label such as `Total`, sizes that add up, and a first cell without the digits
    that all the calls have there. One sign alone, at the table's end, is an error.
    """

    def __init__(self) -> None:
        self._count = 0
        self._sums: dict[str, float] = {}
        self._largest: dict[str, float] = {}
        self._are_numbered = True
        self._usual_labels: set[str] = set()
        self._doubtful: tuple[int, str] | None = None
        """The first of the latest calls, if each has one sign. An ordinary call after them clears the doubt."""

    def is_summary(self, row: TableRow) -> bool:
        label = self._label(row)
        is_unnumbered = self._is_unnumbered(row)
        is_first = label is not None and label.string == row.first
        is_total = label is not None and bool(label["total"])
        if is_first and is_unnumbered and (is_total or row.first not in row.sizes.values()):
            return True
        if (is_total or (label and not _has_id(row)) or is_unnumbered) and self._adds_up(row, is_total):
            return True
        if is_first and is_total:
            raise LineError(row.line, f"is labelled {row.first!r}, but is no sum of the calls above it; {_ADVICE}")
        return False

    def add(self, row: TableRow) -> None:
        if (label := self._label(row)) and len(self._usual_labels) < _MAX_NAMES:
            self._usual_labels.add(label.string)
        if _has_id(row):
            self._doubtful = None
        elif label and self._count and label.string not in row.sizes.values():
            self._doubtful = self._doubtful or (row.line, f"is labelled {label.string!r}, as a summary would be")
        elif self._count > 1 and self._is_unnumbered(row):
            self._doubtful = self._doubtful or (row.line, f"begins with {row.first!r}, unlike the calls above it")
        elif self._count > 2 and self._adds_up(row) and not self._doubles(row):
            self._doubtful = self._doubtful or (row.line, "has the sums of the calls above it, as a total would")
        else:
            self._doubtful = None
        self._count += 1
        self._are_numbered = self._are_numbered and _is_numbered(row.first)
        for name, amount in _amounts(row):
            self._sums[name] = self._sums.get(name, 0) + amount
            self._largest[name] = max(self._largest.get(name, amount), amount)

    def check_last_rows(self) -> None:
        if self._doubtful:
            raise LineError(self._doubtful[0], f"{self._doubtful[1]}; {_ADVICE}")

    def _is_unnumbered(self, row: TableRow) -> bool:
        return self._count > 0 and self._are_numbered and not _is_numbered(row.first)

    def _label(self, row: TableRow) -> re.Match[str] | None:
        for cell in (row.first, *row.others.values()):
            if isinstance(cell, str) and (label := _label_in(cell)) and cell not in self._usual_labels:
                return label
        return None

    def _adds_up(self, row: TableRow, is_total: bool = False) -> bool:
        """A row that only repeats the one call before it is taken for a sum if it says so."""
        if self._count < (1 if is_total else 2):
            return False
        matches = [math.isclose(amount, self._sums.get(name, math.nan)) for name, amount in _amounts(row)]
        return all(matches) and (bool(matches) or self._label(row) is not None)

    def _doubles(self, row: TableRow) -> bool:
        """Sizes such as 1, 1, 2, 4, 8 are by nature the sum of those before them."""
        return all(amount in (0, 2 * self._largest[name]) for name, amount in _amounts(row))


def _label_in(cell: str) -> re.Match[str] | None:
    """The quick tests spare nearly every cell the slow one."""
    return _LABEL.fullmatch(cell) if len(cell) < _MAX_LABEL and _WORD.search(cell.lower()) else None


def _has_id(row: TableRow) -> bool:
    return _is_numbered(row.first) and row.first in row.others.values() and not _label_in(str(row.first))


def _is_word(cell: object) -> bool:
    return isinstance(cell, str) and bool(cell) and not _DIGIT.search(cell)


def _is_numbered(cell: object) -> bool:
    return cell is not None and bool(_DIGIT.search(str(cell)))


def _amounts(row: TableRow) -> list[tuple[str, float]]:
    return [(name, amount) for name, cell in row.sizes.items() if (amount := _amount(str(cell))) is not None]


@functools.lru_cache(maxsize=4096)
def _amount(text: str) -> float | None:
    """Three zeros after a point are far more often decimals."""
    return number_in(text.removesuffix(".000"))
