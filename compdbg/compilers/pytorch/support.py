"""Says clearly when torch is missing or too old, before an import of its private parts fails obscurely."""

import re

from compdbg.errors import CompdbgError

OLDEST = (2, 8)


def require_torch() -> None:
    needed = f"recording needs torch {OLDEST[0]}.{OLDEST[1]} or later"
    try:
        import torch
    except ImportError as error:
        raise CompdbgError(f"{needed}, and it cannot be imported: {error}") from None
    if tuple(map(int, re.findall(r"\d+", str(torch.__version__))[:2])) < OLDEST:
        raise CompdbgError(f"{needed}, not {torch.__version__}; its logs and tracebacks still open with compdbg report")
