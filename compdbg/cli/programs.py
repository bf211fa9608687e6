"""Opens a command's INPUT, which may be a program that has to run first."""

import importlib.util
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from compdbg import compilers
from compdbg.errors import CompdbgError
from compdbg.recording import Recording, load, opened


def open_input(
    source: str, trust: bool = False, check: bool = False, to_probe: bool = False, flags: Sequence[str] = ()
) -> Recording:
    """`flags` are the words that the command did not know. They are for a compiler that runs as a program."""
    if compilers.is_program(source):
        return record_program(source, flags, check=check)[0]
    if unknown := [word for word in (source, *flags) if word.startswith("-") and word != "-"]:
        option = unknown[0].partition("=")[0]
        owner = "; `compdbg run` has it" if option in ("--fail-on", "--cold") else ""
        raise CompdbgError(f"No such option: {option}{owner}")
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
        return record_program(source, check=check, to_probe=to_probe)[0]


def record_program(
    target: str,
    arguments: Sequence[str] = (),
    *,
    is_module: bool = False,
    cold: bool = False,
    check: bool = False,
    to_probe: bool = False,
) -> tuple[Recording, int]:
    """Runs a script or a module, and returns its recording and its exit status.

    `to_probe` keeps its process, so that probes find whatever it did to torch.
    """
    from compdbg.diagnose import diagnose
    from compdbg.whatif.program import Script
    from compdbg.whatif.scripting import record_script

    if not is_module and compilers.is_program(target):
        if check:
            raise CompdbgError("--check compares with torch's eager mode, so it needs a Python program")
        recording = opened(compilers.record_file(target, arguments), trust=True)
        return recording, int(any(finding.kind in ("error", "crash") for finding in recording.findings))
    _check_program(target, is_module)
    run, program, status = record_script(Script(target, tuple(arguments), is_module), cold, check, to_probe)
    return Recording(diagnose(run), program=program), status


def _check_program(target: str, is_module: bool) -> None:
    if is_module:
        top = target.partition(".")[0]
        if not (
            top.isidentifier() and (os.path.exists(top) or os.path.exists(f"{top}.py") or importlib.util.find_spec(top))
        ):
            raise CompdbgError(f"there is no module named {target!r}")
        return
    try:
        with open(target, "rb") as file:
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
