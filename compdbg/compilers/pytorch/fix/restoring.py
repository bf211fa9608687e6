"""Carries a patch from the excerpts in a saved file over to the files as the user has them."""

import difflib
import re
from dataclasses import replace

from compdbg.compilers.pytorch.fix.diffs import rewritten
from compdbg.compilers.pytorch.fix.patch import PatchedFile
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
    return Fixes(carried, message, fixes.rejected, fixes.finding)


def _carried(fix: Fix) -> Fix:
    if not fix.patch or not any(is_excerpt(rewrite.old) for rewrite in fix.rewrites):
        return fix
    files = [file for file in map(_in_real_file, fix.rewrites) if file]
    if len(files) == len(fix.rewrites) and (written := rewritten(tuple(files))):
        return replace(fix, patch=written.diff, rewrites=written.rewrites)
    return replace(fix, patch=with_known_context(fix.patch, is_verbatim, code_of))


def _in_real_file(rewrite: Rewrite) -> PatchedFile | None:
    """None if the file is not here, or is not the one that the excerpt was made from."""
    stored = stored_source(rewrite.file)[0].removeprefix("\ufeff").replace("\r\n", "\n")
    real, old, new = (text.removesuffix("\n").split("\n") for text in (stored, rewrite.old, rewrite.new))
    if not is_excerpt(rewrite.old):
        return PatchedFile(rewrite.file, rewrite.old, rewrite.new, {})
    if len(real) != len(old) or any(is_verbatim(kept) and kept != line for kept, line in zip(old, real, strict=True)):
        return None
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
    return PatchedFile(rewrite.file, stored.removesuffix("\n") + "\n", "\n".join(result) + "\n", {})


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
