"""Opens a command's INPUT, which may be a program that has to run first."""

import importlib.util
import os
import shutil
import sys
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

from compdbg import compilers
from compdbg.api.recording import Recording, load, opened
from compdbg.errors import CompdbgError

_OPTIONS_OF_RUN = ("--fail-on", "--cold", "-o", "--output")


class Ran(NamedTuple):
    recording: Recording
    status: int
    unrecorded: tuple[str, ...] = ()
    """Why compiles may be missing from the recording."""


def open_input(
    source: str, trust: bool = False, check: bool = False, to_probe: bool = False, flags: Sequence[str] = ()
) -> Recording:
    """`flags` are the words that the command did not know. They are for a compiler that runs as a program."""
    unknown = [word.partition("=")[0] for word in (source, *flags) if word.startswith("-") and word != "-"]
    if misplaced := [option for option in unknown if option in _OPTIONS_OF_RUN]:
        raise CompdbgError(f"No such option: {misplaced[0]}; `compdbg run` has it")
    if compilers.is_program(source):
        return record_program(source, flags, check=check).recording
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
    with _output_to_stderr():
        return record_program(source, check=check, to_probe=to_probe).recording


def record_program(
    target: str,
    arguments: Sequence[str] = (),
    *,
    is_module: bool = False,
    cold: bool = False,
    check: bool = False,
    to_probe: bool = False,
) -> Ran:
    """Runs a script or a module, and records it.

    `to_probe` keeps its process, so that probes find whatever it did to torch.
    """
    from compdbg.compilers.pytorch.replay.program.program import Script
    from compdbg.compilers.pytorch.replay.scripting import record_script

    if not is_module and compilers.is_program(target):
        if check:
            raise CompdbgError("--check compares with torch's eager mode, so it needs a Python program")
        if cold:
            raise CompdbgError("--cold bypasses torch's caches, so it needs a Python program")
        recording = opened(compilers.record_file(target, arguments), trust=True)
        return Ran(recording, int(any(finding.kind in ("error", "crash") for finding in recording.findings)))
    target = target if is_module else _on_path(target)
    _check_program(target, is_module)
    recorded, status = record_script(Script(target, tuple(arguments), is_module), cold, check, to_probe)
    return Ran(Recording(recorded.run, program=recorded.program), status, recorded.unrecorded)


def _on_path(target: str) -> str:
    """A command that is a Python script, such as `torchrun`, stands for its file."""
    path = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
    if not os.path.exists(target) and (found := shutil.which(target, path=path)):
        with suppress(OSError), open(found, "rb") as file:
            if (start := file.read(500)).startswith(b"#!") and b"python" in start:
                return found
    return target


def _check_program(target: str, is_module: bool) -> None:
    if is_module:
        top = target.partition(".")[0]
        if not (
            top.isidentifier() and (os.path.exists(top) or os.path.exists(f"{top}.py") or importlib.util.find_spec(top))
        ):
            raise CompdbgError(f"there is no module named {target!r}")
        return
    # Python also runs a folder, an archive and bytecode. A pipe can be read only once.
    is_source = os.path.isfile(target) and not target.endswith(".pyc") and not zipfile.is_zipfile(target)
    if target == "-" or (os.path.exists(target) and not is_source):
        return
    try:
        with open(target, "rb") as file, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            compile(file.read(), target, "exec", dont_inherit=True)
    except OSError as error:
        raise CompdbgError(f"cannot read {target}: {error.strerror or error}") from None
    except (SyntaxError, ValueError) as error:
        raise CompdbgError(f"{target} is not valid Python: {error}") from None


@contextmanager
def _output_to_stderr() -> Iterator[None]:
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
