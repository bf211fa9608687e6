"""Compares two recordings, such as those before and after a fix, or from two releases of torch."""

from compdbg.diffing.comparing import compare
from compdbg.diffing.diff import Diff

__all__ = ["Diff", "compare"]
