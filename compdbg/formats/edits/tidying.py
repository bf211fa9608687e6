"""Makes a strict unified diff of one that was typed, pasted or mailed.

Parsers, `git apply` among them, end a hunk where its counts say, and those are often wrong. So they are made anew.
"""

import itertools
import re
from collections.abc import Iterator, Sequence

from compdbg.formats.prefixes import without_escapes

_START = re.compile(r"([ \t]*)(?:diff |--- \S)")
_NUMBERS = re.compile(r"@@ *-(\d{1,9})(?:,(\d{1,9}))? +\+(\d{1,9})(?:,(\d{1,9}))?")
_BOUNDARY = re.compile(r"@@|diff -|```|~~~|Index: |Only in |Binary files |From [0-9a-f]{40} |commit [0-9a-f]{40}")
_SIGNATURE = "--"
"""`git format-patch` ends a mail with this, and with its own version."""


def tidied(text: str) -> str:
    """A hunk that has no line numbers gets 0 for both."""
    lines = _unindented(re.split(r"\r*\n|\r", without_escapes(text)))
    starts = [at for at in range(len(lines)) if _BOUNDARY.match(lines[at]) or _names_a_file(lines[at : at + 3])]
    blocks = (lines[start:end] for start, end in itertools.pairwise([*starts, len(lines)]))
    return "".join(f"{line}\n" for block in blocks for line in (_hunk if block[0][:2] == "@@" else _header)(block))


def _unindented(lines: list[str]) -> list[str]:
    """As within a Markdown list."""
    indent = next((start[1] for line in lines if (start := _START.match(line))), "")
    return [line.removeprefix(indent) for line in lines]


def _names_a_file(lines: Sequence[str]) -> bool:
    return len(lines) > 1 and lines[0].startswith("--- ") and lines[1].startswith("+++ ")


def _header(block: Sequence[str]) -> Iterator[str]:
    """What follows a fence or starts a commit is prose."""
    if block[0].startswith(("diff -", "--- ", "Binary files ")):
        yield from filter(None, (line.rstrip() for line in block))


def _hunk(block: Sequence[str]) -> list[str]:
    numbers = _NUMBERS.match(block[0])
    rows = _rows(block[1:], (int(numbers[2] or 1), int(numbers[4] or 1)) if numbers else None)
    (old_count, new_count), (old, new) = _counts(rows), (numbers[1], numbers[3]) if numbers else (0, 0)
    return [f"@@ -{old},{old_count} +{new},{new_count} @@", *rows] if rows else []


def _rows(lines: Sequence[str], stated: tuple[int, int] | None) -> list[str]:
    """A hunk's lines, without the prose below them. One amid its changes that has no sign is context."""
    lines = [line for line in lines if not line.startswith("\\")]
    signed = [line if line[:1] in ("+", "-", " ") else f" {line}" for line in lines]
    end = max((at + 1 for at, line in enumerate(lines) if line[:1] in ("+", "-")), default=0)
    old_count = new_count = 0
    for at, line in enumerate(lines):
        is_foreign = line[:1] not in ("+", "-", " ", "") or line.rstrip() == _SIGNATURE
        if is_foreign and (at >= end or (old_count, new_count) == stated):
            signed = signed[:at]
            break
        # Blank lines that part a whole hunk from the prose are none of its own.
        if line or (old_count, new_count) != stated:
            old_count, new_count = old_count + (line[:1] != "+"), new_count + (line[:1] != "-")
    while signed and signed[-1].isspace() and _counts(signed) != stated:
        signed.pop()
    return signed


def _counts(rows: Sequence[str]) -> tuple[int, int]:
    return sum(row[0] != "+" for row in rows), sum(row[0] != "-" for row in rows)
