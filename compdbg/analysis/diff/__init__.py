"""Compares two recordings, such as those before and after a fix, or from two releases of torch."""

from compdbg.analysis.diff.comparing import compare
from compdbg.analysis.diff.showing import Diff

__all__ = ["Diff", "compare"]
