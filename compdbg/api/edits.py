"""Gets the edit that `verify` is to judge: from a diff, from git, or from the cells and files as they are."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from compdbg.api.cells import CellText, as_run, edited_cells, history
from compdbg.compilers.pytorch.compiler import KeptPython
from compdbg.compilers.pytorch.facts.stacks import is_installed
from compdbg.errors import CompdbgError
from compdbg.formats.edits.diffs import GivenDiff, read_diff
from compdbg.formats.edits.texts import ended, text_on_disk
from compdbg.formats.edits.uncommitted import git_root, uncommitted
from compdbg.formats.privacy.excerpts import is_excerpt
from compdbg.formats.privacy.homes import without_home
from compdbg.model import Run
from compdbg.model.compiler import KeptProgram
from compdbg.model.results.fix import Rewrite


def edits_of_command(words: Sequence[str], patch: GivenDiff | None) -> list[Rewrite]:
    """Without a patch, git's uncommitted changes. The script is the first file of Python's that the command names."""
    modules = (f"{word.replace('.', os.sep)}.py" for before, word in itertools.pairwise(words) if before == "-m")
    named = (word for word in (*words, *modules) if word.endswith(".py") and (word == words[0] or os.path.isfile(word)))
    if (script := next(named, None)) is None:
        return uncommitted(git_root(Path()) or Path.cwd()) if patch is None else read_diff(patch, {})
    path = os.path.realpath(script)
    if not (text := text_on_disk(path)):
        raise CompdbgError(f"cannot read {script}: there is no such file")
    if patch is not None:
        return read_diff(patch, {path: text})
    folder = Path(path).parent
    edits = uncommitted(git_root(folder) or git_root(Path()) or folder)
    if any(edit.file == path and not edit.old for edit in edits):
        # A script that was never committed drives the code that was, so it and its helpers are there on both sides.
        edits = [edit for edit in edits if edit.old]
        if not edits:
            raise CompdbgError(f"{script} is not committed, so there is no earlier version to compare it with")
    return edits


class RecordedTexts:
    """The files and cells of a recording, against which an edit of it is judged."""

    def __init__(self, run: Run, program: KeptProgram) -> None:
        if not isinstance(program, KeptPython):
            raise CompdbgError("an edit can be verified only on a recording of torch that holds its program")
        texts = {**run.files, **program.copy.about.texts}
        self._is_saved = program.copy.home is None and program.copy.script is None
        self._last_cell = max(program.copy.cells, default=0)
        self._texts = {name: text for name, text in texts.items() if not (self._is_saved and _is_library(name))}
        if run.redacted and (cut := [name for name, text in self._texts.items() if is_excerpt(text)]):
            raise CompdbgError(
                f"this recording was saved with only excerpts of {os.path.basename(cut[0])}, so no edit can be tried "
                "on it; verify the script itself, or save the recording with --values, or values=True"
            )
        self._names = {_where(name, self._is_saved): name for name in self._texts}

    def changes(self, shown: Sequence[CellText] = ()) -> list[Rewrite]:
        """The cells and files as they are now."""
        edits = [*edited_cells(self._last_cell, self._texts, shown), *self._changed_files()]
        if not edits:
            how = "" if shown or not self._last_cell else ", and run each cell that you have edited"
            raise CompdbgError(f"nothing has changed since the recording; save your files{how}")
        return edits

    def patched(self, patch: GivenDiff) -> list[Rewrite]:
        """A diff of a cell is one of the text that was typed, with its magics."""
        typed = {label: cell.typed for label, cell in [*history().items()][: self._last_cell]}
        known = {place: ended(self._texts[name]) for place, name in self._names.items()} | typed
        return self.matched(
            replace(edit, old=self._texts.get(edit.file) or as_run(edit.old), new=as_run(edit.new))
            if edit.file in typed and edit.old == typed[edit.file]
            else edit
            for edit in read_diff(patch, known)
        )

    def matched(self, edits: Iterable[Rewrite]) -> list[Rewrite]:
        """Under the recording's names. Each has to start from the text that was recorded."""
        return [self._matched(edit, self._names[edit.file]) if edit.file in self._names else edit for edit in edits]

    def _matched(self, edit: Rewrite, name: str) -> Rewrite:
        if self._is_recorded(edit.old, name):
            return Rewrite(name, self._texts[name], edit.new)
        problem = "already has this edit" if self._is_recorded(edit.new, name) else "is not what this edit starts from"
        raise CompdbgError(
            f"the recorded text of {os.path.basename(name)} {problem}; record the program as it was before the edit, "
            "or give its script to `compdbg verify`"
        )

    def _is_recorded(self, text: str, name: str) -> bool:
        return ended(self._texts[name]) in (text, without_home(text) if self._is_saved else text)

    def _changed_files(self) -> Iterator[Rewrite]:
        for place, name in self._names.items():
            if os.path.isfile(place) and not self._is_recorded(text := text_on_disk(place), name):
                yield Rewrite(name, self._texts[name], text)


def _is_library(name: str) -> bool:
    """A saved recording may name the packages of another machine."""
    return is_installed(name) or "-packages" in name


def _where(name: str, is_saved: bool) -> str:
    """A cell's label, or a file's real path. That of a saved recording may have moved to below the current folder."""
    if name.startswith("In["):
        return name
    path = Path(name).expanduser()
    ends = (Path(*path.parts[start:]) for start in range(1, len(path.parts))) if is_saved else ()
    return os.path.realpath(next((place for place in (path, *ends) if place.is_file()), path))
