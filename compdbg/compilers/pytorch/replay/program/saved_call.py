"""One call as a worker makes it again."""

from dataclasses import dataclass
from typing import Any

from compdbg.compilers.pytorch.record.access import modes


@dataclass
class SavedCall:
    target: Any
    """The function or module, not compiled."""
    options: dict[str, Any]
    """The keywords for `torch.compile`."""
    arguments: dict[str, Any]
    """By the user's names, the positional ones first."""
    positional: int
    defaults: dict[str, Any]
    """The plain arguments that the call left at their defaults."""
    modes: modes.Modes
    in_place: bool = False
    """`Module.compile` compiled it."""
