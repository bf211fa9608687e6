"""A script that was written to fail as a recording did."""

from dataclasses import dataclass, field

from compdbg.model.shown import Shown


@dataclass(frozen=True)
class Reproduction(Shown):
    reproduced: bool | None
    """Whether it failed alike in a new process; None if it was not run, or there is no fault."""
    message: str
    script: str = field(default="", repr=False)

    def __str__(self) -> str:
        return self.message
