"""Writes a file so that a failure leaves the old one whole."""

import os
import secrets
import shutil
from pathlib import Path

from compdbg.errors import CompdbgError


def write_atomically(path: Path, content: bytes) -> None:
    target = Path(os.path.realpath(path))
    scratch = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.tmp")
    try:
        try:
            with scratch.open("xb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            if target.is_file():
                shutil.copymode(target, scratch)
            scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise CompdbgError(f"cannot write {path}: {error.strerror or error}") from None
