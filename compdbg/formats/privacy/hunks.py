"""Cuts a unified diff down to the lines that a file may hold, so that it still applies to the user's own text."""

import itertools
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from compdbg.formats.patches import lines_of

_HUNK = re.compile(r"@@ -(\d{1,9})(?:,(\d{1,9}))? \+(\d{1,9})(?:,(\d{1,9}))? @@")
_CONTEXT = 3


class _Row(NamedTuple):
    text: str
    """With its sign, and with any remark on a missing line end."""
    old: int
    new: int

    @property
    def line(self) -> str:
        return self.text[1:].partition("\n")[0]


def with_known_context(diff: str, is_known: Callable[[str], bool], kept: Callable[[str], str] = str) -> str | None:
    """Without any line of the old text that is not known. None if it changes such a line, which it has to spell out.

    `kept` gives what may be saved of a new line. If that is not all of it, there is no patch either.
    """
    lines, result = lines_of(diff)[::-1], []
    while lines:
        if not (hunk := _HUNK.match(line := lines.pop())):
            result.append(line)
            continue
        rows = list(_rows(hunk, lines))
        if not all(is_known(row.line) for row in rows if row.text[0] == "-"):
            return None
        if any(kept(row.line) != row.line for row in rows if row.text[0] == "+"):
            return None
        for is_usable, group in itertools.groupby(rows, lambda row: row.text[0] != " " or is_known(row.line)):
            if is_usable:
                stretch = list(group)
                result += _hunk(stretch, is_cut=stretch[-1] is not rows[-1])
    return "".join(result)


def _rows(hunk: re.Match[str], lines: list[str]) -> Iterator[_Row]:
    """Takes a hunk's lines from the end of `lines`."""
    old_count, new_count = int(hunk[2] or 1), int(hunk[4] or 1)
    old, new = int(hunk[1]) + (old_count == 0), int(hunk[3]) + (new_count == 0)
    old_end, new_end = old + old_count, new + new_count
    while lines and (old < old_end or new < new_end):
        text = lines.pop()
        if lines and lines[-1].startswith("\\"):
            text += lines.pop()
        yield _Row(text, old, new)
        old, new = old + (text[0] != "+"), new + (text[0] != "-")


def _hunk(rows: list[_Row], is_cut: bool) -> list[str]:
    changes = [index for index, row in enumerate(rows) if row.text[0] != " "]
    if not changes:
        return []
    after = min(len(rows) - 1 - changes[-1], _CONTEXT)
    # `patch` takes a hunk with less context below than above to lie at the end of the file.
    before = min(changes[0], after if is_cut else _CONTEXT)
    rows = rows[changes[0] - before : changes[-1] + after + 1]
    old_count, new_count = (sum(row.text[0] != sign for row in rows) for sign in "+-")
    old, new = rows[0].old - (old_count == 0), rows[0].new - (new_count == 0)
    return [f"@@ -{old},{old_count} +{new},{new_count} @@\n", *(row.text for row in rows)]
