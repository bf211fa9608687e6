"""Carries a patch from the excerpts in a saved file over to the files as the user has them."""

import difflib
import os
import re
from dataclasses import replace
from pathlib import PurePath

from compdbg.compilers.pytorch.fix.diffs import rewritten
from compdbg.compilers.pytorch.judge.patch import PatchedFile
from compdbg.formats.patches import stored_source
from compdbg.formats.privacy.excerpts import code_of, is_excerpt, is_verbatim
from compdbg.formats.privacy.hunks import with_known_context
from compdbg.model.results.fix import Fix, Fixes, Rewrite

_NO_PATCH = (
    "A fix has no patch if it changes a line that this file does not hold in full. "
    "Make that change by hand, or ask again where the recorded files lie."
)


def for_real_files(fixes: Fixes) -> Fixes:
    carried = [_carried(fix) for fix in fixes]
    is_lost = any(old.patch and not new.patch for old, new in zip(fixes, carried, strict=True))
    message = f"{fixes.message}\n{_NO_PATCH}" if is_lost else fixes.message
    if is_lost:
        carried.sort(key=lambda fix: (not fix.verified, fix.patch is None))
    return Fixes(carried, message, fixes.rejected, fixes.finding, fixes.why_none)


def _carried(fix: Fix) -> Fix:
    if not fix.patch or not any(is_excerpt(rewrite.old) for rewrite in fix.rewrites):
        return fix
    files = [file for file in map(_in_real_file, fix.rewrites) if file]
    if len(files) == len(fix.rewrites) and (written := rewritten(tuple(files))):
        return replace(fix, patch=written.diff, rewrites=written.rewrites)
    return replace(fix, patch=with_known_context(fix.patch, is_verbatim, code_of))


def _real_file(name: str, excerpt: list[str]) -> tuple[str, list[str]] | None:
    """The path and the lines of the file that an excerpt was made from: where it was, or below the current folder."""
    parts = PurePath(name).parts
    for path in (name, *(os.path.join(*parts[start:]) for start in range(1, len(parts)))):
        lines = _lines(stored_source(path)[0])
        pairs = zip(excerpt, lines, strict=False)
        if len(lines) == len(excerpt) and all(kept == line for kept, line in pairs if is_verbatim(kept)):
            return path, lines
    return None


def _lines(text: str) -> list[str]:
    return text.removeprefix("\ufeff").replace("\r\n", "\n").removesuffix("\n").split("\n")


def _in_real_file(rewrite: Rewrite) -> PatchedFile | None:
    old, new = _lines(rewrite.old), _lines(rewrite.new)
    if (found := _real_file(rewrite.file, old)) is None:
        return None
    path, real = found
    result: list[str] = []
    for kind, start, end, new_start, new_end in difflib.SequenceMatcher(None, old, new, False).get_opcodes():
        if kind == "equal":
            result += real[start:end]
            continue
        before, after, written = (
            "\n".join(block) for block in (old[start:end], new[new_start:new_end], real[start:end])
        )
        merged = _merged(before, after, written)
        if merged is None or _merged(before, before, written) != written:
            return None
        result += merged.split("\n") if new_end > new_start else []
    return PatchedFile(path, "\n".join(real) + "\n", "\n".join(result) + "\n", {})


def _merged(old: str, new: str, real: str) -> str | None:
    """`new`, with what the user wrote in the place of each stand-in and mark. None if the patch does not keep one."""
    position, pieces = 0, []
    for kept, line in zip(old.split("\n"), real.split("\n"), strict=True):
        for shown, written in _differences(kept, line):
            if (found := new.find(shown, position)) < 0:
                return None
            pieces += [new[position:found], written]
            position = found + len(shown)
    return "".join([*pieces, new[position:]])


def _differences(kept: str, line: str) -> list[tuple[str, str]]:
    """The parts of a line of an excerpt that stand for something else. Its code has the columns of the real line."""
    if is_verbatim(kept):
        return []
    code = code_of(kept)
    if not code.strip():
        return [(kept.strip(), line.strip())]
    shown, written = code.encode(), line.encode()
    differences = []
    for literal in re.finditer(rb"""[bf]?(['"]).*?(?<!\\)\1 *|\d[\d.]* *""", shown):
        if (original := written[literal.start() : literal.end()]) != literal[0]:
            differences.append((literal[0].decode(), original.decode(errors="ignore")))
    return [*differences, (kept[len(code) :], written[len(shown) :].decode(errors="ignore"))]
