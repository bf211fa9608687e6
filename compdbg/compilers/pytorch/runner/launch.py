"""A command line that starts a program, with all that it takes to start it alike once more."""

from dataclasses import dataclass
from typing import Literal, NamedTuple


class ProcessName(NamedTuple):
    """What tells one process of a program from the others, and stays the same when the program runs again."""

    is_main: bool
    rank: int | None
    name: str


MAIN_PROCESS = ProcessName(True, None, "")


@dataclass(frozen=True)
class Launch:
    target: str
    """A path, or the name of a module."""
    arguments: tuple[str, ...] = ()
    kind: Literal["script", "module", "executable"] = "script"
    """Our own Python runs the first two. An executable, such as a shell or `mpirun`, starts its own."""
    stop_after: int | None = None
    """Each process ends after so many compiled calls."""
    stdin: str | None = None
    """A file with what the program was given on its standard input."""
    began: float | None = None
    """When its first run did, as `time.time` has it."""

    @property
    def words(self) -> list[str]:
        return [*(["-m"] if self.kind == "module" else []), self.target, *self.arguments]
