"""Runs a script in a process of its own, so that the recording outlives a crash."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from compdbg.compilers.pytorch.record.support import require_installed_torch
from compdbg.compilers.pytorch.runner.command.journals import Journalled, Journals
from compdbg.compilers.pytorch.runner.command.script_finding import launch_of
from compdbg.compilers.pytorch.runner.command.startup.compdbg_watch import Watch, why_unwatched
from compdbg.compilers.pytorch.runner.command.stop_words import has_stopped, killed_once_stopped
from compdbg.compilers.pytorch.runner.command.wishes import TRAFFIC, Wishes
from compdbg.compilers.pytorch.runner.launch import Launch
from compdbg.errors import CompdbgError
from compdbg.formats.traffic.writing import save_traffic
from compdbg.model.holdings import Holdings
from compdbg.model.options import RecordOptions
from compdbg.process import standard_input
from compdbg.process.signals import signals_relayed
from compdbg.process.workers import EndedError, JobError, Process

_JOB = "compdbg.compilers.pytorch.runner.command.script_job:run_script"


def record_script(words: Sequence[str], options: RecordOptions) -> tuple[Journalled, int]:
    """The recording of a command, and its exit status as a shell would give it."""
    script = replace(launch_of(words), stop_after=options.stop_after, began=time.time())
    if os.name != "posix":
        raise CompdbgError("running a script needs Linux or macOS; record from within it with `compdbg.record()`")
    require_installed_torch()
    sys.stdout.flush()
    sys.stderr.flush()
    journals = Journals()
    try:
        Wishes(options.stop_after, options.traffic is not None, os.getpid()).leave_in(journals.folder)
        with standard_input.kept() if options.to_probe else contextlib.nullcontext() as stdin:
            recorded, status = _record(replace(script, stdin=stdin), journals, options)
        if options.traffic is not None:
            holdings = recorded.program.holdings if recorded.program else Holdings
            notes = save_traffic(journals.folder / TRAFFIC, Path(options.traffic), recorded.run, holdings)
            recorded = replace(recorded, run=recorded.run.with_notes(notes))
        return recorded, status
    finally:
        journals.remove()


def _record(script: Launch, journals: Journals, options: RecordOptions) -> tuple[Journalled, int]:
    heard = list[int]()
    hidden = [why] if script.kind == "executable" and (why := why_unwatched(script.words)) else []
    if hidden and script.stop_after:
        print(f"compdbg: --stop-after cannot stop what is not recorded. {hidden[0]}", file=sys.stderr)
    with signals_relayed(script.words, heard) as relay_to, contextlib.ExitStack() as stack:

        def oversee(pid: int) -> None:
            relay_to(pid)
            if script.stop_after:
                stack.enter_context(killed_once_stopped(journals.folder, pid))

        if options.to_probe and script.kind != "executable":
            process = Process.spawn(for_script=True)
            oversee(process.pid)
            return _record_in(process, journals, script, options.cold, options.check)
        watch = Watch(str(journals.folder), str(journals.spare), options.cold, options.check, options.must_finish)
        python = [] if script.kind == "executable" else [sys.executable, *_python_options()]
        try:
            child = subprocess.Popen([*python, *script.words], env=watch.environment(os.environ), close_fds=False)
        except OSError as error:
            raise CompdbgError(f"cannot run {script.target}: {error.strerror}") from None
        oversee(child.pid)
        status = child.wait()
    recorded, status = _recorded(journals, script, child.pid, status)
    stops = journals.stops(child.pid, heard) if options.must_finish else []
    unrecorded = (*stops, *hidden, *recorded.unrecorded)
    return replace(recorded, run=recorded.run.with_notes(hidden), unrecorded=unrecorded), status


def _python_options() -> list[str]:
    """Those that this Python was given, such as torchrun's `-u`, except any that would keep the watch out."""
    given: list[str] = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    is_unbuffered = getattr(sys.__stdout__, "write_through", False)
    return [option for option in given if option not in ("-I", "-E", "-S")] + (["-u"] if is_unbuffered else [])


def _record_in(process: Process, journals: Journals, script: Launch, cold: bool, check: bool) -> tuple[Journalled, int]:
    """Keeps the process, if it can serve the probes of the recording."""
    with contextlib.ExitStack() as stack:
        stack.callback(process.close)
        try:
            ending, forks = process.call(_JOB, script, str(journals.folder), str(journals.spare), cold, check)
        except JobError as error:
            raise CompdbgError(f"cannot record {script.target}: {error}") from None
        except EndedError as end:
            return _recorded(journals, script, process.pid, end.status)
        recorded, status = _recorded(journals, script, process.pid, ending & 0xFF)
        if forks and recorded.is_mains and recorded.program is not None:
            recorded.program.home = process
            stack.pop_all()
        else:
            process.kill(grace=None)
        return recorded, status


def _recorded(journals: Journals, script: Launch, pid: int, status: int | None) -> tuple[Journalled, int]:
    status = 0 if status == -signal.SIGKILL and has_stopped(journals.folder) else status
    recorded = journals.of_ended(pid, status)
    if recorded.program is not None:
        recorded.program.script, recorded.program.folder = script, os.getcwd()
    return recorded, 1 if status is None else status if status >= 0 else 128 - status
