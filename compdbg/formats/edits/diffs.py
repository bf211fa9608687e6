"""Reads a unified diff, and finds the files that it is about."""

import codecs
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import webencodings
from unidiff.errors import UnidiffParseError
from unidiff.patch import PatchedFile, PatchSet

from compdbg.errors import CompdbgError
from compdbg.formats.edits.hunks import Applied, MisfitError, applied
from compdbg.formats.edits.texts import text_on_disk
from compdbg.formats.edits.tidying import tidied
from compdbg.formats.edits.uncommitted import git_root
from compdbg.formats.patches import stored_source
from compdbg.model.results.fix import Rewrite

GivenDiff = str | os.PathLike[str]
"""Its text, its path, or `-` for standard input."""

_Steps = Sequence[PatchedFile]
"""What a diff does to one file. A series of commits has several."""
_BINARY = ("the data before the edit\n", "the data after the edit\n")


def read_diff(diff: GivenDiff, known: Mapping[str, str]) -> list[Rewrite]:
    """`known` has the program's own files by full path, and its cells by label. Any other file is read from disk.

    A file that already has its part of the diff is the new text, and the old one follows from that.
    """
    text, label = _text(diff)
    if not text.strip():
        raise CompdbgError(f"{label} is empty")
    try:
        parts = PatchSet(tidied(text))
    except UnidiffParseError as error:
        problem = "a hunk has no `---` and `+++` lines above it" if "Unexpected hunk" in str(error) else error
        raise CompdbgError(f"{label} is not a unified diff: {problem}") from None
    if not parts:
        raise CompdbgError(f"{label} is not a unified diff, as `git diff` or `diff -u` writes one")
    by_names: dict[tuple[str, str], list[PatchedFile]] = {}
    for part in parts:
        by_names.setdefault((part.source_file, part.target_file), []).append(part)
    files, edits = _Files(known), list[Rewrite]()
    # A file that one side lacks lies under the folder that the others have shown the paths to start from.
    for steps in sorted(by_names.values(), key=lambda steps: not steps[0].is_modified_file):
        try:
            edits += files.rewrites(steps)
        except MisfitError as error:
            raise CompdbgError(f"{label} does not apply to {steps[0].path}: {error}") from None
    if not (changed := files.joined(edits)):
        raise CompdbgError(f"{label} changes nothing")
    return changed


def _text(diff: GivenDiff) -> tuple[str, str]:
    if not isinstance(diff, str | os.PathLike):
        raise CompdbgError(f"a patch is the text or the path of a unified diff, not a {type(diff).__name__}")
    if isinstance(diff, str) and ("\n" in diff or not diff.strip()):
        return diff, "the patch"
    label = "standard input" if diff == "-" else os.fspath(diff)
    try:
        content = sys.stdin.buffer.read() if diff == "-" else Path(diff).expanduser().read_bytes()
    except (OSError, ValueError) as error:
        raise CompdbgError(f"cannot read {label}: {getattr(error, 'strerror', error)}") from None
    return webencodings.decode(content, "utf-8", "surrogateescape")[0], label


class _Files:
    def __init__(self, known: Mapping[str, str]) -> None:
        self._known = known
        folders = [Path(name).parent for name in known if os.path.isabs(name)]
        roots = filter(None, map(git_root, [Path(), *folders[:1]]))
        above = (parent for folder in folders for parent in folder.parents)
        self._roots = list(dict.fromkeys([Path.cwd(), *roots, *folders, *above]))
        """Where the paths may start from, the likeliest first."""
        self._earlier: dict[str, str] = {}
        """The texts that the diff's earlier parts have made."""

    def rewrites(self, steps: _Steps) -> list[Rewrite]:
        misfits = []
        for root, source, target in self._places(steps[0]):
            try:
                edits = self._rewrites(steps, source, target)
            except MisfitError as error:
                misfits.append(error)
                continue
            self._roots.sort(key=lambda other: other != root)
            self._earlier |= {edit.file: edit.new for edit in edits}
            return edits
        raise misfits[0] if misfits else MisfitError("there is no such file or cell")

    def joined(self, edits: Sequence[Rewrite]) -> list[Rewrite]:
        olds = {edit.file: edit.old for edit in reversed(edits)}
        return [Rewrite(file, olds[file], new) for file, new in self._earlier.items() if olds[file] != new]

    def _text(self, file: str) -> str:
        return self._earlier.get(file, self._known[file] if file in self._known else text_on_disk(file))

    def _places(self, part: PatchedFile) -> list[tuple[Path, str, str]]:
        """Each root with the file before and after, the program's own first. Only a rename or a copy has two files."""
        has_two = any(line.startswith(("rename from ", "copy from ")) for line in part.patch_info or ())
        places = []
        for root in self._roots:
            for names in _names(part):
                files = [name if name in self._known else os.path.realpath(root / name) for name in names]
                pairs = [files] if has_two else [[file, file] for file in sorted(files, key=len)]
                places += [(root, source, target) for source, target in pairs]
        found = [place for place in places if self._text(place[1]) or self._text(place[2])]
        if part.source_file == "/dev/null":
            return places[:1] if self._earlier or not found else [*found, *places[:1]]
        found.sort(key=lambda place: place[1] not in self._known)
        return found or ([] if part.is_modified_file else places[:1])

    def _rewrites(self, steps: _Steps, source: str, target: str) -> list[Rewrite]:
        if steps[0].is_binary_file:
            return [Rewrite(target, *_BINARY)]
        encoding = stored_source(source)[1]
        old, new = self._text(source), self._text(target)
        try:
            after = _through(steps, old, encoding, backwards=False)
        except MisfitError:
            if (before := _undone(steps, new, encoding)) is None:
                raise
            old = before.text
        else:
            # Lines that were added at the end of a file leave its context whole, so that the diff applies again.
            before = _undone(steps, new, encoding)
            if before and (before.is_in_place, before.matched) > (after.is_in_place, after.matched):
                old = before.text
            else:
                new = after.text
        if source == target:
            return [Rewrite(source, old, new)]
        is_copy = any(line.startswith("copy from ") for line in steps[0].patch_info or ())
        return [Rewrite(source, old, old if is_copy else ""), Rewrite(target, "", new)]


def _names(part: PatchedFile) -> list[list[str]]:
    """The names of a file's two sides: without their first folders if those differ, as `a/` and `b/` do, and whole."""
    names = [_unquoted(name) for name in (part.source_file, part.target_file) if name != "/dev/null"]
    firsts = {name.partition("/")[0] for name in names}
    if all("/" in name[1:] for name in names) and (len(firsts) > 1 or all(len(first) == 1 for first in firsts)):
        return [[name.partition("/")[2] for name in names], names]
    return [names]


def _unquoted(name: str) -> str:
    """git writes a name that is not plain ASCII as a C string."""
    if name.startswith('"'):
        name = os.fsdecode(codecs.escape_decode(os.fsencode(name.strip('"')))[0])
    return os.path.expanduser(name)


def _through(steps: _Steps, text: str, encoding: str, backwards: bool) -> Applied:
    result = Applied(text, True, 0)
    for step in reversed(steps) if backwards else steps:
        creates, deletes = step.source_file == "/dev/null", step.target_file == "/dev/null"
        if backwards:
            creates, deletes = deletes, creates
        if creates and result.text:
            raise MisfitError("the diff makes a new file, and there is one of that name")
        if not result.text and not creates and step.is_modified_file:
            raise MisfitError("there is no such file or cell")
        done = applied(step, result.text, encoding, backwards)
        if deletes and done.text.strip():
            raise MisfitError("the diff deletes it, and it has lines that the diff lacks")
        text = "" if deletes else done.text or "\n"
        result = Applied(text, result.is_in_place and done.is_in_place, result.matched + done.matched)
    return result


def _undone(steps: _Steps, text: str, encoding: str) -> Applied | None:
    """The text before the diff, if it shows that it has it. Hunks without any context would fit every text."""
    try:
        before = _through(steps, text, encoding, backwards=True)
    except MisfitError:
        return None
    return before if before.matched or not text or not any(steps) else None
