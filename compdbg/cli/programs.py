"""Opens a command's INPUT, which may be a program that has to run first."""

import os
import shlex
import shutil
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from compdbg.errors import CompdbgError
from compdbg.model.options import RecordOptions

if TYPE_CHECKING:
    from compdbg.api.recording import Recording

_OPTIONS_OF_RUN = ("--fail-on", "--cold", "-o", "--output", "--baseline", "--update-baseline", "--traffic")


@dataclass(frozen=True)
class GivenInput:
    """The words of a command that are not compdbg's own."""

    before: tuple[str, ...]
    """Those before any `--`."""
    after: tuple[str, ...] = ()
    stop_after: int | None = None

    @property
    def source(self) -> str:
        return (*self.before, *self.after)[0]

    @property
    def arguments(self) -> tuple[str, ...]:
        return (*self.before, *self.after)[1:]

    @property
    def is_program(self) -> bool:
        """Whether Python or the system is to run it."""
        if self.source.endswith((".py", ".compdbg")):
            return self.source.endswith(".py")
        return bool(self.after) and (self.source == "-m" or bool(self.arguments or shutil.which(self.source)))

    def refuse_options(self, among: Collection[str] | None = None) -> None:
        """An option before `--` that the command does not have is likely a slip."""
        options = (word.partition("=")[0] for word in self.before if word.startswith("-") and word != "-")
        if unknown := [option for option in options if among is None or option in among]:
            whose = "`compdbg run` has it" if unknown[0] in _OPTIONS_OF_RUN else "a program's own go after `--`"
            raise CompdbgError(f"No such option: {unknown[0]}; {whose}")

    def refuse_strays(self) -> None:
        is_launcher = self.source == "-m" or (not os.path.exists(self.source) and shutil.which(self.source))
        if is_launcher and self.before:
            raise CompdbgError(f"a command goes after `--`, as in: -- {shlex.join((*self.before, *self.after))}")
        self.refuse_options()
        if strays := self.before[1:] if self.is_program else self.arguments:
            whose = "a program's own go after `--`" if self.is_program else "only a script takes arguments"
            advice = "a size goes after --set or --range" if "=" in strays[0] else whose
            raise CompdbgError(f"Got an unexpected extra argument ({strays[0]}); {advice}")


def open_input(
    given: GivenInput | str, trust: bool = False, check: bool = False, to_probe: bool = False
) -> "Recording":
    from compdbg.api.compilers import is_source_file
    from compdbg.api.opening import load, record_program

    given = GivenInput((given,)) if isinstance(given, str) else given
    options = RecordOptions(check=check, to_probe=to_probe, stop_after=given.stop_after)
    if is_source_file(given.source):
        given.refuse_options(_OPTIONS_OF_RUN)
        return record_program(given.source, given.arguments, options).recording
    given.refuse_strays()
    if not given.is_program:
        if check:
            raise CompdbgError("--check needs a program to run; a saved recording cannot be checked afterwards")
        if given.stop_after:
            raise CompdbgError("--stop-after needs a program to run, not a saved recording")
        return load(given.source, trust)
    with output_to_stderr():
        return record_program(given.source, given.arguments, options).recording


@contextmanager
def output_to_stderr() -> Iterator[None]:
    """Moves the descriptor itself, so that what C code and child processes print stays out of the answer too."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)
