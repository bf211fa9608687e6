"""Reads git's uncommitted changes, with commands that leave its index alone."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from compdbg.errors import CompdbgError
from compdbg.formats.edits.texts import text_of, text_on_disk
from compdbg.model.results.fix import Rewrite

_INSTEAD = "give the edit as a diff, with --patch"
_UNTRACKED = ("ls-files", "-z", "--others", "--exclude-standard", "--", "*.py", ":(exclude,glob)**/site-packages/**")


def git_root(folder: Path) -> Path | None:
    try:
        return _root(folder)
    except (CompdbgError, OSError):
        return None


def uncommitted(folder: Path) -> list[Rewrite]:
    """Against HEAD: what is staged, what is not, and the Python files that are neither tracked nor ignored."""
    if shutil.which("git") is None:
        raise CompdbgError(f"git is not installed, so there are no uncommitted changes to read; {_INSTEAD}")
    try:
        root = _root(folder)
    except CompdbgError as error:
        raise CompdbgError(f"cannot read the uncommitted changes in {folder}: {error}; {_INSTEAD}") from None
    try:
        _git(root, "rev-parse", "--verify", "HEAD")
    except CompdbgError:
        raise CompdbgError(f"the repository in {root} has no commit to compare with; {_INSTEAD}") from None
    if not (edits := [edit for edit in _changes(root, "HEAD") if edit.old != edit.new]):
        raise CompdbgError(f"there is no uncommitted change in {root}; edit a file, or {_INSTEAD}")
    return edits


def _root(folder: Path) -> Path:
    return Path(os.fsdecode(_git(folder, "rev-parse", "--show-toplevel")).removesuffix("\n"))


def _changes(root: Path, commit: str) -> Iterator[Rewrite]:
    # Unlike a list of names, the counts leave out a file that was only touched.
    counts = _names(_git(root, "diff-index", "-z", "--numstat", "--no-renames", commit, "--"))
    for name in sorted({*(row.split("\t", 2)[2] for row in counts), *_names(_git(root, *_UNTRACKED))}):
        path = root / name
        if (path / ".git").exists():
            # A submodule that is itself new has no earlier state.
            if entry := _git(root, "ls-tree", commit, "--", name).split():
                yield from _changes(path, entry[2].decode())
        elif not path.is_dir():
            yield Rewrite(str(path), _committed(root, f"{commit}:{name}", str(path)), text_on_disk(str(path)))


def _committed(root: Path, name: str, path: str) -> str:
    answer = _git(root, "cat-file", "--batch=%(objecttype)", "--follow-symlinks", given=os.fsencode(f"{name}\n"))
    kind, _, content = answer.partition(b"\n")
    return text_of(content[:-1], path) if kind == b"blob" else ""


def _names(output: bytes) -> list[str]:
    return os.fsdecode(output).split("\0")[:-1]


def _git(folder: Path, *words: str, given: bytes = b"") -> bytes:
    command = ["git", "--no-optional-locks", "-C", str(folder), *words]
    done = subprocess.run(command, input=given, capture_output=True, check=False)
    if done.returncode != 0:
        raise CompdbgError(os.fsdecode(done.stderr).removeprefix("fatal: ").partition("\n")[0] or "git failed")
    return done.stdout
