"""Writes a unified diff that `patch` and `git apply` take, or a fix itself into its files."""

import difflib
import io
import os
import re
import tokenize
from collections.abc import Sequence
from pathlib import Path

from compdbg.errors import CompdbgError
from compdbg.formats.atomic import overwrite_together
from compdbg.model.results.fix import Rewrite


def lines_of(text: str) -> list[str]:
    """With their endings. Unlike `splitlines`, it ends a line only where those programs do."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def unified(name: str, old: Sequence[str], new: Sequence[str], context: int) -> str:
    # `patch` takes a name with spaces to end at a tab.
    tab = "\t" if " " in name else ""
    lines = difflib.unified_diff(old, new, f"a/{name}{tab}", f"b/{name}{tab}", n=context)
    return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)


def stored_source(file: str) -> tuple[str, str]:
    """The text of a Python file with its own line ends and byte-order mark, and its encoding. Empty if it has none."""
    try:
        content = Path(file).expanduser().read_bytes() if os.path.isfile(os.path.expanduser(file)) else b""
        encoding = tokenize.detect_encoding(io.BytesIO(content).readline)[0].removesuffix("-sig")
        return content.decode(encoding), encoding
    except (OSError, UnicodeError, SyntaxError):
        return "", "utf-8"


def write_rewrites(rewrites: Sequence[Rewrite]) -> None:
    """Writes all of them, or none. Every file must still have the text that was recorded."""
    overwrite_together({Path(rewrite.file).expanduser(): _encoded(rewrite) for rewrite in rewrites})


def _encoded(rewrite: Rewrite) -> bytes:
    text, encoding = stored_source(rewrite.file)
    if text != rewrite.old:
        raise CompdbgError(f"nothing was written, since {rewrite.file} has changed since it was recorded")
    try:
        return rewrite.new.encode(encoding)
    except UnicodeEncodeError as error:
        lacking = f"{encoding}, which has no {error.object[error.start]!r}"
        raise CompdbgError(f"nothing was written, since {rewrite.file} is in {lacking}") from None
