"""Compares what two runs print or write. A line that changes from run to run, as a time does, tells nothing."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from compdbg.model.text import counted

OTHER_NUMBERS, PRINTS_LESS = "it prints other numbers", "a line that the program printed is gone, or reads otherwise"
_NUMBER = re.compile(r"(?<![\w.])-?(?:\d+(?:\.(\d*))?(?:e([-+]?\d+))?|nan\b|inf\b)", re.IGNORECASE)
_LAYOUT = re.compile(r",\s*grad_fn=<\w+>|\s+")
_PLACE = re.compile(r"(?<=\.py)(?::|\", line )\d+|(?<= at )0x[0-9a-f]+")
"""An edit moves the lines that a log names, and each run moves its objects."""
_WRAPPING = re.compile(r"\b(?:tensor|array|np\.\w+)(?=\()|\b(?:dtype|device|grad_fn|requires_grad)=[^,)]*")
"""What tells a printed tensor from a printed number."""
_UNSTEADY = 0.05
"""A number that moves by more than this share between runs of one program is no result."""


class WrittenFile(NamedTuple):
    words: str
    """They say where it was opened, since its name may be private."""
    text: str


class Said(NamedTuple):
    """The text that a run of a whole program put out."""

    printed: str
    written: Mapping[str, WrittenFile]
    """By their paths, in the order in which they were opened."""


def changed_output(before: Sequence[Said], after: Said) -> tuple[str, tuple[str, str]] | None:
    """How `after` puts out other numbers than the runs of the unpatched program, and such a line in both versions."""
    if lines := changed_line([run.printed for run in before], after.printed):
        return OTHER_NUMBERS, lines
    *known, written = _files(before, after)
    for path, file in written.items():
        olds = [files[path] for files in known if path in files]
        if len(olds) > 1 and (lines := changed_line([old.text for old in olds], file.text)):
            return f"it writes other numbers to {olds[0].words}", lines
    return None


def reworded_output(before: Sequence[Said], after: Said, edits_output: bool) -> str | None:
    """How a run's files or printed lines differ from those of the unpatched program, other than in their numbers."""
    runs = _files(before, after)
    for path, file in runs[0].items():
        *olds, new = (files.get(path, WrittenFile("", "")).text for files in runs)
        if prints_less(file.text, new) and not any(prints_less(file.text, old) for old in olds):
            return f"some of what the program wrote to {file.words} is gone, or reads otherwise"
        if all(path in files for files in runs) and (other := other_words(olds, new, edits_output)):
            return f"it writes {other} to {file.words}"
    other = other_words([run.printed for run in before], after.printed, edits_output)
    return other and f"it prints {other}"


def other_words(before: Sequence[str], after: str, edits_output: bool) -> str | None:
    """Says what a text has in place of the unpatched program's lines, such as another label or more rows.

    A patch that `edits_output` may take lines out, or add a new kind of line, but not both. Lines that vary by
    themselves are left out, and so is their order if that varies.
    """
    *olds, new = ([*map(_words, _lines(text))] for text in (*before, after))
    counts = [Counter(lines) for lines in olds]
    unsteady = {line for lines in olds for line in lines if len({count[line] for count in counts}) > 1}
    olds, new = [[it for it in lines if it not in unsteady] for lines in olds], [it for it in new if it not in unsteady]
    old, new = (olds[0], new) if all(lines == olds[0] for lines in olds) else (sorted(olds[0]), sorted(new))
    known = [line for line in new if line in counts[0]]
    # A line that varies reads otherwise in the patched run too.
    new = known if unsteady else new
    if old == new or (edits_output and (old == known or _is_within(new, old))):
        return None
    is_count = _is_within(old, new) or _is_within(new, old)
    return f"{counted(len(new), 'line')} in place of {len(old)}" if is_count else "other words"


def _lines(text: str) -> Iterator[str]:
    return filter(None, map(str.strip, _PLACE.sub("", text).splitlines()))


def _words(line: str) -> str:
    """With a sign for each number."""
    return " ".join(re.findall(r"\w+|#", _NUMBER.sub("#", _WRAPPING.sub("", line))))


def _is_within(some: Sequence[str], lines: Sequence[str]) -> bool:
    rest = iter(lines)
    return all(line in rest for line in some)


def _files(before: Sequence[Said], after: Said) -> list[dict[str | int, WrittenFile]]:
    """Those of each run. One whose path changes from run to run, as with a time in it, goes by its turn."""
    paths = [set(run.written) for run in before if run.written]
    steady, runs = set.intersection(*paths) if paths else set(), []
    for run in (*before, after):
        turns = itertools.count()
        runs.append({path if path in steady else next(turns): file for path, file in run.written.items()})
    return runs


def changed_line(before: Sequence[str], after: str) -> tuple[str, str] | None:
    """A line that `after` prints with other numbers, in both versions. `before` has runs of the unpatched program."""
    old, *others = map(_by_words, before)
    for wording, lines in _by_words(after).items():
        if len(lines) != len(old.get(wording, ())):
            continue
        for at, line in enumerate(lines):
            again = [other[wording][at] for other in others if len(other.get(wording, ())) == len(lines)]
            if line != old[wording][at] and _differs(old[wording][at], again, line):
                return old[wording][at], line
    return None


def prints_less(before: str, after: str) -> bool:
    old, new = (Counter(_LAYOUT.sub("", _NUMBER.sub("#", line)) for line in _lines(text)) for text in (before, after))
    return bool(old - new)


def quoted(said: Mapping[str, tuple[str | None, str | None]]) -> dict[str, str]:
    """For a counterexample's `values`, from what was said without a patch and with it."""
    sides = (
        (f"{verb} {side}", text)
        for verb, texts in said.items()
        for side, text in zip(("before", "after"), texts, strict=True)
    )
    return {name: text[:300] for name, text in sides if text}


def _by_words(text: str) -> dict[str, list[str]]:
    lines: dict[str, list[str]] = {}
    for line in _lines(text):
        lines.setdefault(_words(line), []).append(line)
    return lines


def _differs(old: str, again: Sequence[str], new: str) -> bool:
    for (expected, step), (actual, other_step), *repeats in zip(*map(_numbers, (old, new, *again)), strict=False):
        spread = max((_distance(value, expected) for value, _ in repeats), default=0)
        if spread > _UNSTEADY * abs(expected) + step:
            continue
        rounding = 1.5 * max(step, other_step) + (1e-5 * abs(expected) if math.isfinite(expected) and step else 0)
        if _distance(actual, expected) > rounding + 4 * spread:
            return True
    return False


def _numbers(line: str) -> Iterator[tuple[float, float]]:
    """Each with the value of its last digit, or 0 if it is exact. torch writes a whole float as `2.`."""
    for found in _NUMBER.finditer(_WRAPPING.sub("", line)):
        digits, exponent = found[1], int(found[2] or 0)
        is_exact = not digits and found[2] is None
        yield float(found[0]), 0 if is_exact else 10.0 ** min(exponent - len(digits or ""), 300)


def _distance(one: float, other: float) -> float:
    if one == other or (math.isnan(one) and math.isnan(other)):
        return 0
    return abs(one - other) if math.isfinite(one) and math.isfinite(other) else math.inf
