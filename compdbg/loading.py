"""Works out what a file is, and reads it."""

import os
import sys
from pathlib import Path

from compdbg.bundle.archive import Bundle, unpack
from compdbg.errors import CompdbgError


def read(path: str | os.PathLike[str]) -> Bundle:
    """`-` is standard input."""
    label = "standard input" if path == "-" else os.fspath(path)
    try:
        content = sys.stdin.buffer.read() if path == "-" else Path(path).expanduser().read_bytes()
    except OSError as error:
        raise CompdbgError(f"cannot read {label}: {error.strerror or error}") from None
    if not content:
        raise CompdbgError(f"{label} is empty")
    if not content.startswith(b"PK"):
        raise CompdbgError(f"{label} is not a compdbg bundle")
    return unpack(content, label)
