"""Finds where a file's table begins, and reads its calls one at a time."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

from compdbg.errors import CompdbgError
from compdbg.formats.prefixes import without_escapes
from compdbg.formats.streams import Stream
from compdbg.formats.tables import delimited, objects
from compdbg.formats.tables.delimited import HeaderRow
from compdbg.formats.tables.numerals import Numerals
from compdbg.formats.tables.rows import Headings, LineError, Lines, PassedOver, TableRow
from compdbg.formats.tables.sieve import Sieve

_MAX_TITLE_LINES = 1000
_MAX_WRAPS = 20


def lines_in(path: Path) -> Lines:
    """It may be compressed, or a pipe."""
    try:
        with path.open("rb") as file:
            stream = Stream(file, path.name)
            if not stream.head and not stream.cut_short:
                raise CompdbgError(f"{path.name} is empty")
            if not stream.is_text:
                raise CompdbgError(f"{path.name} is no text; save it as CSV or JSON")
            yield from enumerate(map(without_escapes, stream.lines()), 1)
            if stream.cut_short:
                raise CompdbgError(f"{path.name} is damaged or cut short")
    except OSError as error:
        raise CompdbgError(f"cannot read {path}: {error.strerror or error}") from None


class Table:
    def __init__(self, name: str, headings: Headings, known: str) -> None:
        """`known` lists some of the sizes, for an error."""
        self._name, self._headings, self._known = name, headings, known
        self._left_out = PassedOver()
        self._sieve = Sieve(self._left_out)
        self.numerals = Numerals()

    def calls(self, lines: Lines) -> Iterator[TableRow]:
        yield from self._sieve.calls(self._rows(lines))
        self.numerals.check()

    @property
    def notes(self) -> list[str]:
        """Sentences that name whatever was read and not used."""
        return [*self._left_out.sentences(), *self._sieve.sentences()]

    def _rows(self, lines: Lines) -> Iterator[TableRow]:
        top: list[tuple[int, str]] = []
        start, header = self._start(lines, top)
        for number, line in top[: start - 1]:
            if header and header.has_only_numbers(line):
                raise LineError(number, f"looks like a call, but the header comes later, on line {start}")
            if not header:
                objects.check_has_no_size(number, line, self._headings)
            if delimited.has_content(line):
                self._left_out.add(number, "text above the first call")
        if header is None:
            return objects.rows(itertools.chain(top[start - 1 :], lines), start, self._headings, self._left_out)
        self.numerals.separator = header.separator
        return delimited.rows(itertools.chain(top[start:], lines), header, self._headings, self._left_out)

    def _start(self, lines: Lines, top: list[tuple[int, str]]) -> tuple[int, HeaderRow | None]:
        """The line of the header, or that on which JSON begins. `top` gets the lines that were read to find it.

        A title may name a size too. So a header yields to one that follows before any row, and one that only
        spaces divide needs a row under it.
        """
        header: HeaderRow | None = None
        passed_over: HeaderRow | None = None
        for number, line in itertools.islice(lines, _MAX_TITLE_LINES):
            top.append((number, line))
            is_sure = header is not None and header.separator != " "
            if header and (fitting := header.over(line)):
                return header.line, fitting
            if not is_sure and objects.begin_at(line, self._headings):
                return number, None
            if other := HeaderRow.on(
                number, delimited.unwrapped([text for _, text in top[-_MAX_WRAPS:]]), self._headings
            ):
                if line.lstrip().startswith(("[[", '["', "{")):
                    raise LineError(number, 'is JSON in another form; give each call an object, as in {"x.size(0)": 8}')
                header = header if header and is_sure and header.named > other.named else other
            elif header and delimited.has_content(line) and not delimited.is_comment(line):
                if not is_sure:
                    header, passed_over = None, passed_over or header
                # Unless the header goes on in a later line, this is its first row, and a bad one.
                elif top[header.line - 1][1].count('"') % 2 == 0:
                    break
        if header := header or passed_over:
            return header.line, header
        raise CompdbgError(self._lack(top))

    def _lack(self, top: Sequence[tuple[int, str]]) -> str:
        extent = f" in its first {_MAX_TITLE_LINES:,} lines" if len(top) == _MAX_TITLE_LINES else ""
        words = ((number, word) for number, line in top for word in delimited.words_of(line))
        near = next((f" (line {number} has {word!r})" for number, word in words if self._headings.size_meant(word)), "")
        return f"{self._name} has no column that names a size{extent}{near}; {self._known}"
