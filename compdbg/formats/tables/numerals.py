"""Reads numbers as spreadsheets write them, in any country."""

import re
import unicodedata

from compdbg.errors import CompdbgError
from compdbg.formats.tables.rows import LineError

_AS_TEXT = re.compile(r"""="(.*)"|'([^']*)""")
"""How a spreadsheet is told to leave a number as it is."""
_PLAIN = re.compile(r"[+-]?(?:\d{1,30}[.,]?\d*|[.,]\d+)(?:[eE][+-]?\d+)?")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(?P<mark>[,. '\u2019])\d{3}(?:(?P=mark)\d{3}){0,8}(?:(?!(?P=mark))[.,]\d+)?")
_EITHER = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
"""Its one mark may stand before thousands or before decimals."""


def number_in(text: str) -> int | float | None:
    """A mark that could be either is taken to stand before thousands."""
    text = _plain(text)
    if grouped := _GROUPED.fullmatch(text):
        text = text.replace(grouped["mark"], "")
    if not _PLAIN.fullmatch(text):
        return None
    return int(text) if text.lstrip("+-").isdigit() else float(text.replace(",", "."))


class Numerals:
    """Decides what `1,024` and `4.000` mean, from the kind of value, the separator and the rest of the column."""

    def __init__(self) -> None:
        self.separator = ","
        self._without_decimals: set[str] = set()
        """The columns that have a whole number which shows no decimals, and so have no fixed three of them."""
        self._assumed: dict[tuple[str, bool], tuple[int, str]] = {}
        """The first line and cell of a column whose `000` was taken for thousands, and of one for decimals."""

    def read(self, line: int, column: str, cell: str, is_whole: bool) -> int | float | None:
        if not _EITHER.fullmatch(text := _plain(cell)):
            if isinstance(number := number_in(text), int):
                self._without_decimals.add(column)
            return number
        has_comma, is_round = "," in text, text.endswith("000")
        if is_whole:
            # Semicolons are the mark of a country that writes 1.024 for a thousand and 24.
            are_thousands = has_comma or self.separator == ";"
            if is_round and not (has_comma and self.separator == ","):
                self._assumed.setdefault((column, are_thousands), (line, cell))
            elif are_thousands:
                self._without_decimals.add(column)
        elif has_comma and self.separator != ";":
            raise CompdbgError(f"{column} is {_both_ways(cell)}")
        else:
            are_thousands = False
        return number_in(text) if are_thousands else float(text.replace(",", "."))

    def check(self) -> None:
        """Once all is read: the rest of each column has to bear out what was assumed."""
        for (column, are_thousands), (line, cell) in self._assumed.items():
            if are_thousands != (column in self._without_decimals):
                raise LineError(line, f"gives {column} as {_both_ways(cell)}")


def _plain(text: str) -> str:
    text = unicodedata.normalize("NFKC", text).replace("\u2212", "-").strip()
    return marked[marked.lastindex or 0] if (marked := _AS_TEXT.fullmatch(text)) else text


def _both_ways(cell: str) -> str:
    small = float(_plain(cell).replace(",", "."))
    return f"{cell!r}, which may be {number_in(cell)} or {small:g}; save the file without marks between thousands"
