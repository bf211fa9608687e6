"""Says clearly when torch is missing or too old, before an import of its private parts fails obscurely."""

import contextlib
import re

from compdbg.errors import CompdbgError

OLDEST = (2, 8)
_NEEDED = f"recording needs torch {OLDEST[0]}.{OLDEST[1]} or later"


def require_torch() -> None:
    try:
        import torch
    except ImportError as error:
        raise CompdbgError(f"{_NEEDED}, and it cannot be imported: {error}") from None
    _check(str(torch.__version__))


def require_installed_torch() -> None:
    """The same without importing torch. One that is not installed may still be on the program's own path."""
    from importlib import metadata

    with contextlib.suppress(metadata.PackageNotFoundError):
        _check(metadata.version("torch"))


def _check(version: str) -> None:
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST:
        raise CompdbgError(f"{_NEEDED}, not {version}; its logs and tracebacks still open with compdbg report")
