"""The text of a file as an edit has it: decoded, with plain line ends, and empty only if there is no such file."""

import hashlib
import importlib.util
import os
from pathlib import Path

from compdbg.errors import CompdbgError
from compdbg.formats.streams import decoded

_MAX_DATA_BYTES = 2**20


def text_of(content: bytes, name: str) -> str:
    """A binary or large file of data gets one line that tells its versions apart."""
    if name.endswith(".py"):
        try:
            return ended(importlib.util.decode_source(content))
        except (SyntaxError, UnicodeError) as error:
            raise CompdbgError(f"{name} is not valid Python: {error}") from None
    if len(content) > _MAX_DATA_BYTES or "\0" in (text := decoded(content)):
        return f"data with the SHA-256 {hashlib.sha256(content).hexdigest()}\n"
    return ended(text)


def text_on_disk(path: str) -> str:
    try:
        return text_of(Path(path).read_bytes(), path) if os.path.isfile(path) else ""
    except OSError as error:
        raise CompdbgError(f"cannot read {path}: {error.strerror or error}") from None


def ended(text: str) -> str:
    """Python reads a last line as if it had its line end."""
    return text if text.endswith("\n") else f"{text}\n"
