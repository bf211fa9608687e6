"""A command line that starts a program, with all that it takes to start it alike once more."""

import os
import sys
from dataclasses import dataclass
from typing import Literal, NamedTuple

from compdbg.analysis.diagnose.processes import ProcessRun
from compdbg.compilers.pytorch.facts import stacks


class ProcessName(NamedTuple):
    """What tells one process of a program from the others, and stays the same when the program runs again."""

    is_main: bool
    rank: int | None
    name: str


MAIN_PROCESS = ProcessName(True, None, "")


def name_of(process: ProcessRun) -> ProcessName:
    if process.is_main:
        return MAIN_PROCESS
    return ProcessName(False, process.rank, process.name if process.rank is None else "")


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


def own_launch() -> Launch | None:
    """The command that started this process, if that was a script of the user's. A rank cannot run by itself."""
    main = sys.modules["__main__"]
    file, spec = getattr(main, "__file__", None), getattr(main, "__spec__", None)
    if (
        file is None
        or stacks.is_installed(file)
        or not stacks.is_users(file)
        or os.environ.get("WORLD_SIZE", "1") != "1"
    ):
        return None
    return Launch(spec.name, tuple(sys.argv[1:]), "module") if spec else Launch(file, tuple(sys.argv[1:]))
