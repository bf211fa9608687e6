"""Reads a table that has a header, and cells with a separator between them."""

from __future__ import annotations

import csv
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Final, Literal

from compdbg.formats.tables.rows import Headings, LineError, Lines, PassedOver, TableRow
from compdbg.model.text import counted

_SEPARATORS = ",;\t| "
_QUOTINGS: Final = (csv.QUOTE_MINIMAL, csv.QUOTE_NONE)
_MAX_HEADER = 100_000
_MARK = re.compile(r"^ *(?:#+|%|//) *(?=[^,;\t| ])")
"""What stands before a header that is written as a comment, as by `numpy.savetxt`."""
_COMMENT = re.compile(r" *(?:#+|//)(?: |$)")
_NO_CONTENT = re.compile(r"""[\s,;|"]*|(?=.*(?:---|===|\|:?-+:?\|))[-=+:|,;\s]*|```\w*\s*""")
_UNIT = re.compile(r"-?|[(\[][^\d]*[)\]]")
_VALUE = re.compile(r"\W{0,3}\d[^a-zA-Z]*(?:[a-zA-Z]+[-+]?(?:\d[\dx]*)?\W{0,3})?")
"""A number or a shape, rightly written or not."""
_TWO_WORDS = re.compile(r"[^\W\d]{2}\S* +\S*[^\W\d]{2}")


@dataclass(frozen=True)
class HeaderRow:
    line: int
    separator: str
    cells: list[str]
    sizes: dict[int, str]
    """The size that each column is meant for, by its position."""
    named: int
    """How many of those are sure."""
    is_marked: bool
    """It is written as a comment."""

    @staticmethod
    def on(number: int, line: str, headings: Headings) -> HeaderRow | None:
        """None unless the line names a size. The separator is that which gives the most."""
        if len(line) > _MAX_HEADER:
            return None
        splits = {separator: _split(_MARK.sub("", line), separator) for separator in _SEPARATORS}
        named = {separator: sum(bool(headings.size_named(cell)) for cell in splits[separator]) for separator in splits}
        separator = max(named, key=named.__getitem__)
        if not named[separator]:
            return None
        sizes = {at: size for at, cell in enumerate(splits[separator]) if (size := headings.size_meant(cell))}
        others = [cell for at, cell in enumerate(splits[separator]) if at not in sizes]
        # A title may mention a size, but a header that only spaces divide has no other punctuation between its names.
        if separator == " " and not all(re.fullmatch(r"\w+(?:[-.]\w+)*", cell) for cell in others):
            return None
        return HeaderRow(number, separator, splits[separator], sizes, named[separator], bool(_MARK.match(line)))

    def fits(self, line: str) -> bool:
        """Whether a line, taken by itself, is a whole row with a number for a size."""
        if len(line) > _MAX_HEADER or is_comment(line):
            return False
        splits = (_split(line, self.separator, quoting) for quoting in _QUOTINGS)
        return any(len(cells) == len(self.cells) and self.has_value(cells) for cells in splits)

    def over(self, line: str) -> HeaderRow | None:
        """This header, if a line fits it. `numpy.savetxt` writes one as it is given, whatever divides the rows."""
        separators = self.separator + _SEPARATORS if self.is_marked else self.separator
        return next((header for mark in separators if (header := replace(self, separator=mark)).fits(line)), None)

    def has_all_values(self, line: str) -> bool:
        """Whether each size has a number, counting from either end, since a prompt may have separators in it."""
        cells, width = _split(line, self.separator, csv.QUOTE_NONE), len(self.cells)
        return len(cells) >= width and any(
            all(_VALUE.fullmatch(aligned[at]) for at in self.sizes) for aligned in (cells, cells[-width:])
        )

    def has_value(self, cells: list[str]) -> bool:
        return any(_VALUE.fullmatch(cells[at]) for at in self.sizes if at < len(cells))

    def has_only_numbers(self, line: str) -> bool:
        return self.fits(line) and all(map(_VALUE.fullmatch, filter(None, _split(line, self.separator))))


def has_content(line: str) -> bool:
    """Not an empty row, a rule drawn under a header, or Markdown's fence."""
    return not _NO_CONTENT.fullmatch(line)


def is_comment(line: str) -> bool:
    return bool(_COMMENT.match(line))


def unwrapped(lines: list[str]) -> str:
    """The last line, with those before it if it ends a quoted heading, as a spreadsheet saves one of several lines."""
    opening = [at for at, line in enumerate(lines[:-1]) if line.count('"') % 2]
    return " ".join(lines[opening[-1] :]) if opening and lines[-1].count('"') % 2 else lines[-1]


def words_of(line: str) -> list[str]:
    return re.findall(r"[^\s,;|\"{}:]+", line[:_MAX_HEADER])


def rows(lines: Lines, header: HeaderRow, headings: Headings, left_out: PassedOver) -> Iterator[TableRow]:
    for name in header.sizes.values():
        if len(columns := [header.cells[at] for at in header.sizes if header.sizes[at] == name]) > 1:
            raise LineError(header.line, f"has a column for {name} twice: {columns[0]!r} and {columns[1]!r}")
    names, has_numbers = sorted(header.cells), False
    for number, line, cells in _records(lines, header):
        if not has_content(line) and not header.has_value(cells):
            continue
        if header.has_value(cells) and not is_comment(line):
            has_numbers = True
            yield _row(number, cells, header)
        # Files that were joined repeat their header, perhaps in another order.
        elif sorted(again := _split(_MARK.sub("", line), header.separator)) == names:
            sizes = {at: size for at, cell in enumerate(again) if (size := headings.size_meant(cell))}
            header = replace(header, cells=again, sizes=sizes)
        elif (other := HeaderRow.on(number, line, headings)) and other.named == len(other.sizes) >= len(
            header.sizes
        ) > 1:
            raise LineError(number, f"is another header, whose columns are not those of line {header.line}")
        elif is_comment(line):
            if 0 not in header.sizes and len(cells) == len(header.cells) and header.has_value(cells):
                raise LineError(number, "may be a call or a comment; quote its first cell, or delete the line")
            left_out.add(number, "a comment")
        elif number == header.line + 1 and all(map(_UNIT.fullmatch, cells)):
            left_out.add(number, "units")
        elif (has_numbers or len(cells) != len(names)) and _is_prose(line, cells, header):
            left_out.add(number, "other text")
        else:
            yield _row(number, cells, header)
    if not has_numbers and len(names) > 1 and all(map(_VALUE.fullmatch, header.cells[1:])):
        raise LineError(
            header.line, "has a size's values beside its name; give each size a column, and each call a row"
        )


def _is_prose(line: str, cells: list[str], header: HeaderRow) -> bool:
    """Whether a line with no number for a size is a message among the rows, and not a row that went wrong."""
    if len(cells) == len(header.cells):
        return any(len(cells[at].split()) > 2 and _TWO_WORDS.search(cells[at]) for at in header.sizes)
    is_other_table = any(replace(header, separator=separator).fits(line) for separator in _SEPARATORS[:-1])
    return bool(_TWO_WORDS.search(line)) and not is_other_table


def _row(number: int, cells: list[str], header: HeaderRow) -> TableRow:
    width = len(header.cells)
    if len(cells) != width:
        # `1,024` without quotes makes two cells, and a space cannot show which cell is empty.
        is_split = header.separator == "," and any(
            re.fullmatch(r"\d{3}", "".join(cells[at + 1 : at + 2])) for at in header.sizes
        )
        is_shifted = is_split if len(cells) > width else header.separator == " " or len(cells) == 1
        if any(cells[width:]) or is_shifted:
            advice = "; put a number such as 1,024 in quotes" if is_split and len(cells) > width else ""
            raise LineError(number, f"has {counted(len(cells), 'cell')}, but its header has {width}{advice}")
        cells = cells + [""] * (width - len(cells))
    sizes: dict[str, object] = {name: cells[at] for at, name in header.sizes.items()}
    others: dict[str, object] = {name: cells[at] for at, name in enumerate(header.cells) if at not in header.sizes}
    return TableRow(number, sizes, others, cells[0])


def _records(lines: Lines, header: HeaderRow) -> Iterator[tuple[int, str, list[str]]]:
    """The cells of each row, with its first line. A cell in quotes may have several lines."""
    returned: deque[tuple[int, str]] = deque()

    def next_line() -> tuple[int, str] | None:
        return returned.popleft() if returned else next(lines, None)

    def following(taken: list[tuple[int, str]]) -> Iterator[str]:
        yield _trimmed(taken[0][1], header.separator)
        for numbered in iter(next_line, None):
            taken.append(numbered)
            yield f"\n{numbered[1]}"

    for number, line in iter(next_line, None):
        if '"' not in line or is_comment(line):
            yield number, line, _split(line, header.separator, csv.QUOTE_NONE)
            continue
        taken = [(number, line)]
        try:
            cells = next(csv.reader(following(taken), delimiter=header.separator, skipinitialspace=True, strict=True))
        except csv.Error:
            if sum(len(text) + 1 for _, text in taken) > csv.field_size_limit():
                limit = f"{csv.field_size_limit():,} characters"
                raise LineError(number, f"opens a quote that is not closed within {limit}") from None
            returned.extendleft(reversed(taken[1:]))
            yield number, line, _with_stray_quote(number, line, header)
            continue
        are_rows = [header.has_all_values(text) for _, text in taken[1:] if has_content(text)]
        if 2 * sum(are_rows) > len(are_rows) and header.has_all_values(line):
            swallowed = f"the lines up to {taken[-1][0]} one cell, though they look like calls"
            raise LineError(number, f"opens a quote that makes {swallowed}; remove the quote, or that column")
        yield number, line, [cell.strip() for cell in cells]


def _with_stray_quote(number: int, line: str, header: HeaderRow) -> list[str]:
    """A program that joins its cells itself leaves a prompt's quotes as they are. The row then ends with its line."""
    for quoting in _QUOTINGS:
        if len(cells := _split(line, header.separator, quoting)) == len(header.cells):
            return cells
    raise LineError(number, "opens a quote that is not closed at the end of a cell")


def _split(line: str, separator: str, quoting: Literal[0, 3] = csv.QUOTE_MINIMAL) -> list[str]:
    if quoting == csv.QUOTE_NONE or '"' not in line:
        cells = line.split(None if separator == " " else separator)
    else:
        cells = next(csv.reader([_trimmed(line, separator)], delimiter=separator, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def _trimmed(line: str, separator: str) -> str:
    return line.strip() if separator == " " else line
