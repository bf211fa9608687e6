"""Finds the user's line in a guard's comment. It needs no torch, so it serves logs too."""

import re
from collections.abc import Sequence

from compdbg.compilers.pytorch.facts import stacks
from compdbg.compilers.pytorch.facts.stacks import Place


def place_in_comment(comment: str, files: Sequence[str]) -> Place | None:
    """The user's line in a guard's comment. torch shortens the path, so it is matched with the traced files."""
    match = re.search(r"# +(\S[^#]*?):(\d+) in (\S+)", comment)
    file = next((file for file in files if file.endswith(match[1])), None) if match else None
    return Place(file, int(match[2]), match[3]) if match and file and stacks.is_users(file) else None
