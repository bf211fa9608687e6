"""Writes a change as a unified diff that applies to the files and cells as the user has them."""

import difflib
import os
import re
from pathlib import Path
from typing import NamedTuple

from compdbg.compilers.pytorch.facts import roots
from compdbg.compilers.pytorch.facts.sources import running_shell
from compdbg.compilers.pytorch.fix.comments import comments_lost
from compdbg.compilers.pytorch.judge.patch import Patch, PatchedFile
from compdbg.formats.patches import lines_of, stored_source, unified
from compdbg.model.results.fix import Rewrite

_BOM = "\ufeff"
_CELL = re.compile(r"In\[(\d+)\]")
_CONTEXT = 3


class Written(NamedTuple):
    diff: str | None
    rewrites: tuple[Rewrite, ...]
    """Of the user's own files and cells, as is `diff`."""
    library_diff: str | None


def rewritten(patch: Patch) -> Written | None:
    """None if it would drop a comment, or have to change a line that IPython rewrites, such as a magic.

    Every patch that reaches the user comes from here.
    """
    if any(comments_lost(file.old, file.new) for file in patch):
        return None
    installed = {file.name: path for file in patch if (path := roots.installed_path(file.name))}
    names = installed | _short_names([file.name for file in patch if file.name not in installed])
    found = [each for file in sorted(patch, key=lambda file: file.name) if (each := _diff(names[file.name], file))]
    if len(found) < len(patch):
        return None
    own = [(diff, rewrite) for diff, rewrite in found if rewrite.file not in installed]
    theirs = "".join(diff for diff, rewrite in found if rewrite.file in installed)
    return Written("".join(diff for diff, _ in own) or None, tuple(each for _, each in own), theirs or None)


def _diff(name: str, file: PatchedFile) -> tuple[str, Rewrite] | None:
    """The recorded text is as Python read it: decoded, with plain line ends, and without a cell's magics."""
    old, new = lines_of(file.old), lines_of(file.new)
    stored, is_utf8 = _stored(file.name)
    places = _places(old, stored, is_cell=bool(_CELL.fullmatch(file.name)))
    if places is None:
        stored, is_utf8, places = old, True, dict(enumerate(range(len(old))))
    ending = "\r\n" if stored[0].endswith("\r\n") else "\n"
    result = [stored[0].removeprefix(_BOM), *stored[1:]]
    # The blank line that stands for a cell's magic must not be matched with one that the patch adds.
    skip = int(stored[0].startswith("%%") and old[:1] == new[:1])
    for kind, *block in reversed(difflib.SequenceMatcher(None, old[skip:], new[skip:], False).get_opcodes()):
        start, end, new_start, new_end = (each + skip for each in block)
        if kind == "equal":
            continue
        if not all(each in places for each in range(start, end)):
            return None
        first = (
            places[start]
            if start in places
            else max((places[n] + 1 for n in range(start) if n in places), default=skip)
        )
        if first == len(result) and not result[-1].endswith("\n"):
            result[-1] += ending
        result[first : first + end - start] = [line.rstrip("\n") + ending for line in new[new_start:new_end]]
    if stored[0].startswith(_BOM):
        result[0] = _BOM + result[0]
    # A patch is saved as UTF-8, so only its ASCII lines match those of a file in another encoding.
    texts = [unified(name, stored, result, context) for context in range(_CONTEXT, 0, -1)]
    diff = next((each for each in texts if is_utf8 or each.isascii()), texts[0])
    return diff, Rewrite(file.name, "".join(stored), "".join(result))


def _stored(file: str) -> tuple[list[str], bool]:
    """The lines as they are on disk or in the notebook now, and whether they are in UTF-8."""
    if cell := _CELL.fullmatch(file):
        shell = running_shell()
        typed = shell.history_manager.input_hist_raw if shell else []
        return lines_of(f"{typed[int(cell[1])]}\n" if int(cell[1]) < len(typed) else ""), True
    text, encoding = stored_source(file)
    return lines_of(text), encoding == "utf-8"


def _places(recorded: list[str], stored: list[str], is_cell: bool) -> dict[int, int] | None:
    """Where each recorded line is among the stored ones. None if those have changed since."""
    skip = int(is_cell and bool(stored) and stored[0].startswith("%%") and not recorded[0].strip())
    mine, theirs = ([line.removeprefix(_BOM).strip() for line in lines[skip:]] for lines in (recorded, stored))
    places: dict[int, int] = {}
    for kind, start, end, their_start, their_end in difflib.SequenceMatcher(None, mine, theirs, False).get_opcodes():
        if kind == "equal":
            places |= {skip + start + each: skip + their_start + each for each in range(end - start)}
            continue
        is_magic = any("get_ipython()" in line for line in mine[start:end])
        if not is_cell or (not is_magic and any([*mine[start:end], *theirs[their_start:their_end]])):
            return None
    return places or None


def _short_names(files: list[str]) -> dict[str, str]:
    """From the current folder if they are all in it, else from the folder that they share."""
    paths = {file: os.path.abspath(file) for file in files if not _CELL.fullmatch(file)}
    root = os.getcwd()
    if not all(Path(path).is_relative_to(root) for path in paths.values()):
        root = os.path.commonpath([os.path.dirname(path) for path in paths.values()])
    return {file: os.path.relpath(paths[file], root) if file in paths else file for file in files}
