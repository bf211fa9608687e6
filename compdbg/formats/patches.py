"""Writes a unified diff that `patch` and `git apply` take."""

import difflib
import re
from collections.abc import Sequence


def lines_of(text: str) -> list[str]:
    """With their endings. Unlike `splitlines`, it ends a line only where those programs do."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def unified(name: str, old: Sequence[str], new: Sequence[str], context: int) -> str:
    # `patch` takes a name with spaces to end at a tab.
    tab = "\t" if " " in name else ""
    lines = difflib.unified_diff(old, new, f"a/{name}{tab}", f"b/{name}{tab}", n=context)
    return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)
