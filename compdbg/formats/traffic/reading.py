"""Reads a file of traffic that a recording wrote. It is exact, so nothing in it has to be guessed."""

import csv
import functools
import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from compdbg.formats.tables.rows import LineError, Lines
from compdbg.formats.traffic.columns import FUNCTION, PROCESS, STRUCTURE, WITHHELD
from compdbg.shapes.syntax import value_in

_HEADER = f"{FUNCTION},{STRUCTURE},"
_value_in = functools.lru_cache(4096)(value_in)


class RecordedRow(NamedTuple):
    line: int
    function: str
    structure: str
    process: str
    withheld: str
    cells: dict[str, object]


def is_recorded(top: Sequence[str]) -> bool:
    """Whether a file that begins with these two lines is one that a recording wrote."""
    first = top[-1] if top[0] == "[" else top[0]
    try:
        return first.startswith(_HEADER) or list(_object(1, first))[:2] == [FUNCTION, STRUCTURE]
    except LineError:
        return False


def recorded_rows(lines: Lines) -> Iterator[RecordedRow]:
    """Files may have been joined, each with its own header."""
    header: list[str] = []
    for number, line in lines:
        if line.startswith(_HEADER):
            header = _cells(number, line)
        elif line.strip("[], "):
            fields = _object(number, line) if line.startswith("{") else _fields(number, line, header)
            own = [str(fields.pop(name, "")) for name in (FUNCTION, STRUCTURE, PROCESS, WITHHELD)]
            if not all(own[:2]):
                raise LineError(number, "lacks its function or its structure")
            yield RecordedRow(number, own[0], own[1], own[2], own[3], fields)


def _object(number: int, line: str) -> dict[str, Any]:
    try:
        found = json.loads(line.removesuffix(","))
    except (ValueError, RecursionError):
        found = None
    if not isinstance(found, dict):
        raise LineError(number, "is no JSON object")
    return found


def _fields(number: int, line: str, header: Sequence[str]) -> dict[str, Any]:
    if len(cells := _cells(number, line)) != len(header):
        raise LineError(number, f"has {len(cells)} cells, but its header has {len(header)}")
    given = {name: _value_in(cell) for name, cell in zip(header[2:], cells[2:], strict=True) if cell}
    return given | {FUNCTION: cells[0], STRUCTURE: cells[1]}


def _cells(number: int, line: str) -> list[str]:
    try:
        return next(csv.reader([line]))
    except csv.Error as error:
        raise LineError(number, f"is no row of a table: {error}") from None
