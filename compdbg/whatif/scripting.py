"""Records a script in a worker, so that the recording outlives a crash, and probes find its patches to torch."""

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Iterator

from compdbg.errors import CompdbgError
from compdbg.model import Run
from compdbg.whatif import crashes, pool
from compdbg.whatif.processes import EndedError, JobError, Process
from compdbg.whatif.program import Program, Script

_JOB = "compdbg.compilers.pytorch.scripts:record_script"


def record_script(script: Script, cold: bool, check: bool, keep_worker: bool) -> tuple[Run, Program | None, int]:
    """The run, without findings, the program, and the exit status as a shell would give it."""
    if os.name != "posix":
        from compdbg.compilers.pytorch import scripts

        return scripts.record_script(script, cold, check)[:3]
    sys.stdout.flush()
    sys.stderr.flush()
    process = Process.spawn(for_script=True)
    with _signals_passed_to(process.pid):
        return _record(
            process, script, (cold, check, None, threading.current_thread() is threading.main_thread()), keep_worker
        )


def try_script(
    script: Script, text: str, check: bool = False, timeout: float = 600, cancel: threading.Event | None = None
) -> tuple[Run, int]:
    """Runs another text in a script's place, silently and away from the user's caches. Its side effects happen again.

    Raises `EndedError` if it is cancelled or takes too long.
    """
    run, _, status = _record(
        pool.clean_process(None, cancel), script, (False, check, text, False), False, timeout, cancel
    )
    return run, status


def _record(
    process: Process,
    script: Script,
    options: tuple[object, ...],
    keep_worker: bool,
    timeout: float | None = None,
    cancel: threading.Event | None = None,
) -> tuple[Run, Program | None, int]:
    program = None
    try:
        run, program, status, forks = process.call(_JOB, script, *options, timeout=timeout, cancel=cancel)
        if keep_worker and forks:
            program.home = process
        else:
            process.kill(grace=timeout)
    except JobError as error:
        raise CompdbgError(f"cannot record {script.target}: {error}") from None
    except EndedError as end:
        if end.why != "died":
            raise
        run, parts = crashes.recover(process.folder, end.status), crashes.recover_parts(process.folder)
        program = Program.from_parts(parts) if parts else None
        status = 1 if end.status is None else end.status if end.status >= 0 else 128 - end.status
    finally:
        if program is None or program.home is not process:
            process.close()
    if program is not None:
        program.script = script
    return run, program, status


@contextlib.contextmanager
def _signals_passed_to(pid: int) -> Iterator[None]:
    """The script decides what they mean, and what it recorded is saved afterwards. A terminal sends Ctrl-C to both."""

    def pass_on(number: int, frame: object) -> None:
        with contextlib.suppress(OSError):
            if number != signal.SIGINT or not _is_in_foreground():
                os.kill(pid, number)

    on_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2) if on_main_thread else ()
    previous = {number: signal.signal(number, pass_on) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _is_in_foreground() -> bool:
    with contextlib.suppress(OSError), open("/dev/tty") as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
