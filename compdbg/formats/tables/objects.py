"""Reads JSON objects: one on each line, over several lines, in an array, or after the prefix of a log's line."""

import json
import re
from collections.abc import Iterator
from typing import Any

from compdbg.formats.tables.rows import Headings, LineError, Lines, PassedOver, TableRow
from compdbg.shapes.syntax import constant_in

_OBJECT = re.compile(r"""\{[ \t]*(?:["'}\n]|$)""")
_ARRAY = re.compile(r"\[[ \t]*(?:[{\]\n]|$)")
_BETWEEN = re.compile(r"[\s,]*")
_KEY = re.compile(r"""(?<![^\s"'{,])([^\s"'{,:=\\]+)\\?["']? *[:=]""")
_decoder = json.JSONDecoder()

_Path = tuple[str, ...]
"""The keys that lead to a nested object."""


def begin_at(line: str, headings: Headings) -> bool:
    """Whether a line has an object with a size, or opens an array or an object that goes on."""
    if _ARRAY.match(text := line.strip()):
        return True
    if (found := _object_within(text)) is None:
        return bool(_OBJECT.match(text))
    return any(headings.size_meant(key) for key in _keys(found))


def check_has_no_size(number: int, text: str, headings: Headings) -> None:
    """Text between the objects is left out, unless it may be a call in another form, or the rest of one."""
    for key in _KEY.findall(text):
        if headings.size_named(key):
            raise LineError(number, f"gives a value for {key}, but is no JSON object")


def rows(lines: Lines, first: int, headings: Headings, left_out: PassedOver) -> Iterator[TableRow]:
    places: dict[str, tuple[int, _Path]] = {}
    for number, found in _objects(_Cursor(lines, first), headings, left_out):
        for fields in _records(number, found, (), headings):
            sizes: dict[str, object] = {}
            others: dict[str, object] = {}
            for path, key, value in fields:
                if (name := headings.size_meant(key)) is None:
                    others.setdefault(key, value)
                    continue
                line, usual = places.setdefault(name, (number, path))
                if path != usual:
                    raise LineError(number, f"has {key} {_place(path)}, but line {line} has it {_place(usual)}")
                if sizes.setdefault(name, value) is not value:
                    raise LineError(number, f"gives {name} twice")
            yield TableRow(number, sizes, others, next(iter(others.values()), None))


def _place(path: _Path) -> str:
    return f"under {'.'.join(path)!r}" if path else "at the top of its object"


def _records(number: int, found: Any, path: _Path, headings: Headings) -> Iterator[list[tuple[_Path, str, object]]]:
    """The fields of an object. One that holds a list of calls, as in `{"requests": [...]}`, stands for those."""
    fields = list(_fields(found, path, headings))
    lists: list[tuple[_Path, Any]] = [
        ((*place, key), value)
        for place, key, value in fields
        if isinstance(value, list) and any(map(headings.size_named, _keys(value)))
    ]
    if not lists:
        yield fields
    elif any(headings.size_named(key) for _, key, _ in fields):
        raise LineError(number, f"has sizes both {_place(lists[0][0])} and outside that list")
    for place, items in lists:
        for item in items:
            if not isinstance(item, dict):
                raise LineError(number, f"has an item {_place(place)} that is no JSON object")
            yield from _records(number, item, place, headings)


def _fields(found: dict[Any, Any], path: _Path, headings: Headings) -> Iterator[tuple[_Path, str, object]]:
    for key, value in found.items():
        if isinstance(value, dict) and not headings.size_meant(str(key)):
            yield from _fields(value, (*path, str(key)), headings)
        else:
            yield path, str(key), value


def _keys(value: object) -> Iterator[str]:
    pending = [value]
    while pending:
        if isinstance(inner := pending.pop(), dict):
            yield from map(str, inner)
            pending += inner.values()
        elif isinstance(inner, list):
            pending += inner


def _objects(cursor: "_Cursor", headings: Headings, left_out: PassedOver) -> Iterator[tuple[int, dict[Any, Any]]]:
    array_line, last_end = None, None
    while cursor.skip_to_next():
        number = cursor.line
        if cursor.sees(_OBJECT):
            yield number, cursor.take_object()
            last_end = cursor.line
        elif array_line is None and cursor.sees(_ARRAY):
            array_line = number
            cursor.take_character()
        elif array_line is not None:
            if cursor.take_character() != "]":
                raise LineError(number, "has an item that is no JSON object")
            array_line = None
        elif (found := _object_within(text := cursor.take_line())) is not None:
            check_has_no_size(number, text[: text.index("{")] + text[text.rindex("}") :], headings)
            yield number, found
        else:
            check_has_no_size(number, text, headings)
            if number != last_end:
                left_out.add(number, "other text")
    if array_line is not None:
        raise LineError(array_line, "opens an array that is never closed, so the file may be cut short")


def _object_within(line: str) -> dict[Any, Any] | None:
    """What stands between a line's outermost braces, as JSON or as Python prints a dict."""
    if (start := _OBJECT.search(line)) is None:
        return None
    text = line[start.start() : line.rfind("}") + 1]
    try:
        found = json.loads(text)
    except (ValueError, RecursionError):
        found = constant_in(text)
    return found if isinstance(found, dict) else None


class _Cursor:
    """A place in a text, of which it holds only the whole lines that the object at hand needs."""

    def __init__(self, lines: Lines, first: int) -> None:
        self.line = first
        self._lines, self._text, self._at = lines, "", 0

    def skip_to_next(self) -> bool:
        """False at the end of the text."""
        while True:
            self._advance(between.end() if (between := _BETWEEN.match(self._text, self._at)) else self._at)
            if self._at < len(self._text):
                return True
            if not self._read_more():
                return False

    def sees(self, pattern: re.Pattern[str]) -> bool:
        return bool(pattern.match(self._text, self._at))

    def take_character(self) -> str:
        return self._advance(self._at + 1)

    def take_line(self) -> str:
        return self._advance(self._text.index("\n", self._at))

    def take_object(self) -> dict[Any, Any]:
        start = self.line
        while True:
            try:
                found, end = _decoder.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                if not self._text[error.pos :].strip() and self._read_more():
                    continue
                line = start + self._text.count("\n", self._at, error.pos)
                problem = error.msg.removesuffix(" at") + (f", on line {line}" if line != start else "")
            except (ValueError, RecursionError):
                problem = "a number is too long, or it is nested too deeply"
            else:
                self._advance(end)
                return dict(found)
            if (printed := _object_within(self.take_line())) is None:
                raise LineError(start, f"is no JSON object: {problem}")
            return printed

    def _advance(self, to: int) -> str:
        passed, self._at = self._text[self._at : to], to
        self.line += passed.count("\n")
        return passed

    def _read_more(self) -> bool:
        """At least as much again as it holds, so that a long object is parsed only a few times."""
        parts, added = [self._text[self._at :]], 0
        for _, line in self._lines:
            parts.append(f"{line}\n")
            if (added := added + len(line) + 1) > len(parts[0]):
                break
        self._text, self._at = "".join(parts), 0
        return added > 0
