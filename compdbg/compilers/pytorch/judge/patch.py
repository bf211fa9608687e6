"""A patch as the text of each file before and after it. That is all that a trial is told of a change."""

import difflib
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from compdbg.model import Source

Position = tuple[int, int]
"""A line, and a column in bytes."""


@dataclass(frozen=True)
class PatchedFile:
    name: str
    old: str
    new: str
    moved: Mapping[Position, Position]
    """Where each call and each decorator of the old text ends, and where it ends in the new one."""

    @cached_property
    def _blocks(self) -> list[tuple[str, int, int, int, int]]:
        return list(difflib.SequenceMatcher(None, _owned(self.old), _owned(self.new), False).get_opcodes())

    @cached_property
    def changed_lines(self) -> list[int]:
        """Of the new text."""
        return [line + 1 for kind, _, _, start, end in self._blocks if kind != "equal" for line in range(start, end)]

    def old_line(self, line: int) -> int:
        """A line that was added counts as the one that it stands before."""
        for _, old_start, old_end, start, end in self._blocks:
            if start < line <= end:
                return max(min(old_start + line - start, old_end), old_start + 1)
        return line


def _owned(text: str) -> list[tuple[str, str]]:
    """Each line with the definition that it is in, so that a new helper's lines are not taken for old ones."""
    lines, owner = [], ""
    for line in text.split("\n"):
        if start := re.match(r"(?:async )?(?:def|class) (\w+)|[\w@]", line):
            owner = start[1] or ""
        lines.append((owner if line.strip() else "", line))
    return lines


Patch = tuple[PatchedFile, ...]


def unpatched(patch: Patch, source: Source) -> Source:
    """The same place in the text that the user has."""
    file = next((each for each in patch if each.name == source.file), None)
    if file is None:
        return source
    line = file.old_line(source.line)
    return replace(source, line=line, text="".join(file.old.split("\n")[line - 1 : line]).strip() or None)
