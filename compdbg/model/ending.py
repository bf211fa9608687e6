"""How a recorded program ended, where it did not end well."""

from dataclasses import dataclass

from compdbg.model.source import Source


@dataclass(frozen=True)
class Ending:
    """It has no message and no text of a line, since those belong to code that may never have been compiled."""

    status: int | None = None
    """As a shell gives it, where compdbg started the program."""
    exception: str | None = None
    """The class of the error that ended it."""
    source: Source | None = None
    """The user's innermost line in that error's traceback."""
