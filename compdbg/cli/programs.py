"""Opens a command's INPUT, which may be a program that has to run first."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from compdbg.errors import CompdbgError
from compdbg.model.options import RecordOptions

if TYPE_CHECKING:
    from compdbg.api.recording import Recording

_OPTIONS_OF_RUN = ("--fail-on", "--cold", "-o", "--output", "--baseline", "--update-baseline")


def open_input(
    source: str, trust: bool = False, check: bool = False, to_probe: bool = False, flags: Sequence[str] = ()
) -> "Recording":
    """`flags` are the words that the command did not know. They are for a compiler that runs as a program."""
    from compdbg.api.compilers import is_source_file
    from compdbg.api.opening import load, record_program

    unknown = [word.partition("=")[0] for word in (source, *flags) if word.startswith("-") and word != "-"]
    if misplaced := [option for option in unknown if option in _OPTIONS_OF_RUN]:
        raise CompdbgError(f"No such option: {misplaced[0]}; `compdbg run` has it")
    if is_source_file(source):
        return record_program(source, flags, RecordOptions(check=check)).recording
    if unknown:
        raise CompdbgError(f"No such option: {unknown[0]}")
    if flags:
        advice = (
            "a size goes after --set or --range" if "=" in flags[0] else "`compdbg run` passes arguments to a script"
        )
        raise CompdbgError(f"Got an unexpected extra argument ({flags[0]}); {advice}")
    if not source.endswith(".py"):
        if check:
            raise CompdbgError("--check needs a program to run; a saved recording cannot be checked afterwards")
        return load(source, trust)
    with output_to_stderr():
        return record_program(source, (), RecordOptions(check=check, to_probe=to_probe)).recording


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
