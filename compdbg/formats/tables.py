"""Reads the rows of a CSV or JSON Lines file, one at a time."""

import csv
import itertools
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from compdbg.errors import CompdbgError
from compdbg.formats.prefixes import without_escapes
from compdbg.formats.streams import Stream

_MAX_TITLE_LINES = 100
_SEPARATORS = ",;\t| "

_Lines = Iterator[tuple[int, str]]


class TableRow(NamedTuple):
    line: int
    cells: dict[str, object]
    """Those of the wanted columns: text from CSV, and values from JSON."""


def read_table(path: Path, is_wanted: Callable[[str], bool], wanted: str) -> Iterator[TableRow]:
    """The table begins at the first line that names a wanted column. `wanted` lists some of those for an error."""
    try:
        with path.open("rb") as file:
            stream = Stream(file, path.name)
            if not stream.is_text:
                raise CompdbgError(f"{path.name} is no text; save it as CSV or JSON Lines")
            lines = ((number, without_escapes(line)) for number, line in enumerate(stream.lines(), 1))
            yield from _rows(lines, is_wanted, f"{path.name} has no column that names a size; {wanted}", path.name)
            if stream.cut_short:
                raise CompdbgError(f"{path.name} is damaged or cut short")
    except OSError as error:
        raise CompdbgError(f"cannot read {path}: {error.strerror or error}") from None
    except csv.Error as error:
        raise CompdbgError(f"cannot read {path}: {error}") from None


def _rows(lines: _Lines, is_wanted: Callable[[str], bool], lack: str, label: str) -> Iterator[TableRow]:
    for number, line in itertools.islice(lines, _MAX_TITLE_LINES):
        rest = itertools.chain([(number, line)], lines)
        if line.lstrip().startswith("{"):
            if any(map(is_wanted, _object(number, line, label))):
                return _json_rows(rest, is_wanted, label)
            continue
        headers = {
            each: _cells(next(csv.reader([line], delimiter=each, skipinitialspace=True))) for each in _SEPARATORS
        }
        separator = max(headers, key=lambda each: sum(map(is_wanted, headers[each])))
        # A title may mention a size, but a header that only spaces divide has no other punctuation between its names.
        is_title = separator == " " and any(
            not all(map(str.isidentifier, each.split("."))) and not is_wanted(each) for each in headers[" "]
        )
        if any(map(is_wanted, headers[separator])) and not is_title:
            return _csv_rows(rest, separator, is_wanted, label)
    raise CompdbgError(lack)


def _cells(row: list[str]) -> list[str]:
    return [each.strip() for each in row]


def _object(number: int, line: str, label: str) -> dict[str, object]:
    try:
        found = json.loads(line)
    except (ValueError, RecursionError):
        found = None
    if not isinstance(found, dict):
        raise CompdbgError(f"line {number} of {label} is no JSON object")
    return found


def _json_rows(lines: _Lines, is_wanted: Callable[[str], bool], label: str) -> Iterator[TableRow]:
    for number, line in lines:
        if line.strip():
            yield TableRow(number, {key: each for key, each in _object(number, line, label).items() if is_wanted(key)})


def _csv_rows(lines: _Lines, separator: str, is_wanted: Callable[[str], bool], label: str) -> Iterator[TableRow]:
    before, first = next(lines)
    texts = itertools.chain([first], (line for _, line in lines))
    reader = csv.reader(texts, delimiter=separator, skipinitialspace=True)
    header = _cells(next(reader))
    columns = {name: at for at, name in enumerate(header) if is_wanted(name)}
    if twice := [name for name in columns if header.count(name) > 1]:
        raise CompdbgError(f"{label} has the column {twice[0]} twice")
    for row in map(_cells, reader):
        line = before + reader.line_num - 1
        if any(row[len(header) :]):
            raise CompdbgError(f"line {line} of {label} has {len(row)} cells, but its header has {len(header)}")
        # Files that were joined repeat their header.
        if any(row) and row != header:
            yield TableRow(line, {name: row[at] if at < len(row) else "" for name, at in columns.items()})
