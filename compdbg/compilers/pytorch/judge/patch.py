"""A patch as the text of each file before and after it. That is all that a trial is told of a change."""

import difflib
import os
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from compdbg.compilers.pytorch.judge.statements import Alignment, does_nothing, own_lines
from compdbg.model import Source

Position = tuple[int, int]
"""A line, and a column in bytes."""
Lines = Collection[tuple[str, int]]
"""Files, and numbers within them."""


@dataclass(frozen=True)
class PatchedFile:
    name: str
    old: str
    new: str
    moved: Mapping[Position, Position]
    """Where each call and each decorator of the old text ends, and where it ends in the new one."""
    imports: tuple[str, ...] = ()
    """For a cell: the import statements of the notebook's other cells."""

    @cached_property
    def _blocks(self) -> list[tuple[str, int, int, int, int]]:
        return list(difflib.SequenceMatcher(None, _owned(self.old), _owned(self.new), False).get_opcodes())

    @property
    def alignment(self) -> Alignment:
        return _aligned(self.old, self.new)

    def old_line(self, line: int) -> int:
        """A line that was added counts as the one that it stands before."""
        for _, old_start, old_end, start, end in self._blocks:
            if start < line <= end:
                return max(min(old_start + line - start, old_end), old_start + 1)
        return line

    def not_run(self, before: Lines, after: Lines) -> Iterator[Source]:
        """The statements that it adds, changes or removes, and that never ran. An old one counts with its partner."""
        aligned = self.alignment
        sides = (aligned.changed[1], aligned.new, self.new, after), (aligned.removed, aligned.old, self.old, before)
        for statements, tree, text, ran in sides:
            for statement in statements:
                has_run = any((self.name, line) in ran for line in own_lines(statement))
                if not (has_run or does_nothing(statement)):
                    line = statement.lineno
                    shown = text.split("\n")[line - 1].strip()
                    yield Source(self.name, self.old_line(line) if tree is aligned.new else line, shown)


_aligned = lru_cache(maxsize=16)(Alignment)


def _owned(text: str) -> list[tuple[str, str]]:
    """Each line with the definition that it is in, so that a new helper's lines are not taken for old ones."""
    lines, owner = [], ""
    for line in text.split("\n"):
        if start := re.match(r"(?:async )?(?:def|class) (\w+)|[\w@]", line):
            owner = start[1] or ""
        lines.append((owner if line.strip() else "", line))
    return lines


Patch = tuple[PatchedFile, ...]


def texts_of(patch: Patch) -> tuple[str, ...]:
    """What tells one patch from another."""
    return tuple(file.new for file in patch)


def unpatched(patch: Patch, source: Source) -> Source:
    """The same place in the text that the user has."""
    file = next((each for each in patch if each.name == source.file), None)
    if file is None:
        return source
    line = file.old_line(source.line)
    return replace(source, line=line, text="".join(file.old.split("\n")[line - 1 : line]).strip() or None)


def not_run(patch: Patch, before: Lines, after: Lines) -> tuple[Source, ...]:
    return tuple(source for file in patch for source in file.not_run(before, after))


def as_it_was(patch: Patch) -> Patch:
    """The same files, unchanged."""
    return tuple(replace(file, new=file.old, moved={}) for file in patch)


def short_path(file: str) -> str:
    """A cell's label stays as it is."""
    return os.path.relpath(file) if os.path.isabs(file) else file
