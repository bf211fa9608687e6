"""Applies the hunks of one file to its text, forwards or backwards. Context counts for more than line numbers."""

import collections
from collections.abc import Sequence
from dataclasses import dataclass

from unidiff.patch import Hunk

from compdbg.errors import CompdbgError
from compdbg.formats.patches import lines_of


class MisfitError(CompdbgError):
    """A diff does not apply to a text."""


@dataclass(frozen=True)
class Applied:
    text: str
    is_in_place: bool
    """Every hunk was found at the line that it names."""
    matched: int
    """How many lines of the text were recognised."""


def applied(hunks: Sequence[Hunk], text: str, encoding: str, backwards: bool) -> Applied:
    lines = lines_of(text)
    bare = [line.rstrip() for line in lines]
    adds, removes = "-+" if backwards else "+-"
    added, removed = collections.defaultdict[int, list[str]](list), set[int]()
    shift, is_in_place, matched = 0, True, 0
    for hunk in hunks:
        rows = [(line.line_type, _in_encoding(line.value, encoding)) for line in hunk]
        wanted = [line.rstrip() for sign, line in rows if sign != adds]
        # An empty range names the line before it.
        named = (hunk.target_start if backwards else hunk.source_start) - bool(wanted)
        is_numbered = bool(hunk.source_start or hunk.target_start)
        at = _place(wanted, bare, [named + shift, named] if is_numbered else [])
        shift, is_in_place, matched = at - named, is_in_place and at == named, matched + len(wanted)
        for sign, line in rows:
            if sign == adds:
                added[at].append(line)
                continue
            if sign == removes:
                if at in removed:
                    raise MisfitError(f"two hunks change line {at + 1}")
                removed.add(at)
            at += 1
    kept = ("" if at in removed else line for at, line in enumerate([*lines, ""]))
    return Applied("".join("".join(added[at]) + line for at, line in enumerate(kept)), is_in_place, matched)


def _place(wanted: list[str], lines: list[str], expected: Sequence[int]) -> int:
    places = [at for at in range(len(lines) - len(wanted) + 1) if lines[at : at + len(wanted)] == wanted]
    if likely := [at for at in expected if at in places]:
        return likely[0]
    if len(places) == 1:
        return places[0]
    if not wanted:
        raise MisfitError("a hunk has neither context nor the number of one of its lines")
    if places:
        first, second = (at + 1 for at in places[:2])
        raise MisfitError(f"a hunk fits both at line {first} and at line {second}; give it more context")
    raise MisfitError(_difference(wanted, lines))


def _difference(wanted: list[str], lines: list[str]) -> str:
    """The first line that differs, at the place where most of the hunk fits."""

    def agreement(start: int) -> int:
        return sum(line == other and bool(line) for line, other in zip(wanted, lines[start:], strict=False))

    start = max(range(len(lines)), key=agreement, default=0)
    if agreement(start):
        for at, line in enumerate(wanted, start):
            if at == len(lines):
                return f"it ends at line {at}, where the diff goes on with `{line}`"
            if lines[at] != line:
                return f"line {at + 1} is {lines[at]!r}, where the diff has {line!r}"
    return f"it has no line {next(filter(None, wanted), '')!r}"


def _in_encoding(line: str, encoding: str) -> str:
    """A tool copies a file's bytes into a diff, so those that are not UTF-8 are in the file's own encoding."""
    try:
        line.encode()
    except UnicodeEncodeError:
        try:
            return line.encode(errors="surrogateescape").decode(encoding)
        except UnicodeError:
            raise MisfitError(f"the diff's line {line.strip()!a} is not in {encoding}; save it as UTF-8") from None
    return line
