"""Keeps workers warm, and runs each job in a fork that is thrown away afterwards.

a clean Python with torch, or a fork of the process that was recorded
  the program, loaded              forks run `fresh` and `static` jobs
    the recorded calls, replayed   forks run the others

Whatever runs code of the user's has been confined first.
"""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from compdbg.compilers.pytorch.runner.command.command import WITHIN, command_of
from compdbg.compilers.pytorch.runner.copy.program import Program, why_not_here
from compdbg.compilers.pytorch.runner.journal import crashes
from compdbg.compilers.pytorch.runner.tasks import history
from compdbg.compilers.pytorch.runner.tasks.history import Step
from compdbg.compilers.pytorch.runner.tasks.question import LiveJob
from compdbg.errors import CompdbgError
from compdbg.model import Run
from compdbg.process import confinement, serving
from compdbg.process.endings import manner
from compdbg.process.workers import EndedError, Job, JobError, Process

MAX_WARM = 2
"""How many replayed functions are kept."""

JOBS = f"{__package__}.worker.jobs"
"""Jobs go by name, so that this process need not import torch."""
_FORKING = f"{__package__}.worker.isolation:forking"
_ASK = f"{__package__}.command.live:ask"
_START_SECONDS = 600

Heard = Callable[[Any], None]


@dataclass(frozen=True)
class Task:
    """It pickles, so that an executor can take it to another machine."""

    program: Program
    steps: tuple[Step, ...]
    job: Job
    """Given a `Session`, and then the arguments."""
    arguments: tuple[Any, ...] = ()
    replayed: bool = True
    """The job starts where the recorded calls ended, not with an empty cache."""
    timeout: float = 600
    needs_copy: bool = False
    """The job works on the copy itself, so the real program cannot stand in."""
    rerun: bool = False
    """The user lets the real program stand in, even if it is a notebook."""
    label: str = ""
    """Sets it apart from an equal task, whose result or failure an executor such as Dask's would hand out again."""


@dataclass
class Result:
    value: Any = None
    notes: list[Any] = field(default_factory=list)
    """What the job told before it ended."""
    ending: Literal["done", "crash", "timeout", "cancelled", "failed"] = "done"
    """`failed` if the job raised or the program did not load."""
    message: str = ""
    journalled: Run | None = None
    """What its recorder had seen when it crashed."""
    doubt: str | None = None
    """How the worker's replay differed from the recording. While there is one, nothing is verified."""
    torch: str | None = None
    room: int | None = None
    """How many more workers fit on the GPU; None if they use none."""


class _State:
    """A process that has run some jobs, and the means to get another like it."""

    def __init__(self, start: Callable[[Heard, threading.Event | None], Process], job: Job, *arguments: Any) -> None:
        self._start, self._job, self._arguments = start, job, arguments
        self._lock = threading.Lock()
        self._process: Process | None = None
        self._forks = False
        self.timeout: float = _START_SECONDS
        self.value: Any = None

    def take(self, heard: Heard, cancel: threading.Event | None, apart: bool = False) -> Process:
        """A process in this state, which is the caller's to close. If `apart`, the next one does not see its writes."""
        with self._lock:
            process = self._ready(heard, cancel)
            if not self._forks:
                self._process = None
                return process
            process = process.fork(_FORKING)
        return _confined(process) if apart else process

    def warm(self, heard: Heard, cancel: threading.Event | None) -> Any:
        with self._lock:
            self._ready(heard, cancel)
        return self.value

    def _ready(self, heard: Heard, cancel: threading.Event | None) -> Process:
        if self._process is None or not self._process.alive:
            self.close()
            process = self._start(heard, cancel)
            try:
                answer = process.call(self._job, *self._arguments, timeout=self.timeout, cancel=cancel, heard=heard)
            except BaseException:
                process.close()
                raise
            self._process, (self._forks, self.value) = process, answer
        return self._process

    def close(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            process.close()


@dataclass
class _Bench:
    """One function of one program, ready for jobs."""

    states: list[_State]
    """From the first process to the one that has replayed the calls."""
    doubt: str | None = None
    torch: str | None = None
    room: int | None = None
    users: int = 0

    def close(self) -> None:
        for state in reversed(self.states):
            state.close()


def _spawn(heard: Heard, cancel: threading.Event | None) -> Process:
    heard("Starting a worker")
    return Process.spawn()


def _confined(process: Process) -> Process:
    try:
        process.call(confinement.confine, confinement.wanted(), timeout=_START_SECONDS)
        if "torch" in sys.modules:
            from compdbg.compilers.pytorch.internals import devices

            if shares := devices.halves_of_free_memory():
                process.call(devices.take_at_most, shares, timeout=_START_SECONDS)
    except BaseException:
        process.close()
        raise
    return process


_WARM_UP = (serving.set_up, f"{JOBS}:warm_up")
_clean = _State(_spawn, *_WARM_UP)
_benches: dict[tuple[object, ...], _Bench] = {}
_reruns_work: dict[tuple[object, ...], bool] = {}
"""Where a copy has fallen short, whether the real program could be asked."""
_lock = threading.RLock()


def execute(task: Task, heard: Heard | None = None, cancel: threading.Event | None = None) -> Result:
    """Runs a job on the copy if that reproduces the recording, and otherwise within the real program.

    `heard` gets a short text about each wait, and whatever the job tells.
    """
    if why := why_not_here(task.program):
        raise CompdbgError(why)
    if WITHIN in os.environ:
        return Result(ending="failed", message="no worker is started while the program runs again")
    listener, key = heard or (lambda note: None), _key(task)
    is_allowed = task.rerun or task.program.runs_again
    may_rerun = is_allowed and not task.needs_copy and _reruns_work.get(key, True)
    if not (may_rerun and (task.program.elsewhere or key in _reruns_work)):
        result = _on_copy(task, listener, cancel, even_in_doubt=not may_rerun)
        if result.doubt and not (is_allowed or task.needs_copy):
            asking = task.program.asking_for_rerun
            result.message = asking(result.message) if result.ending == "failed" else result.message
            result.doubt = asking(result.doubt)
        if not (may_rerun and result.doubt):
            return result
    result = _in_program(task, listener, cancel)
    if result.ending == "failed" and not (task.program.elsewhere or key in _reruns_work):
        _reruns_work[key], why = False, result.message
        result = _on_copy(task, listener, cancel, even_in_doubt=True)
        result.doubt = result.doubt and f"{result.doubt}; and the real program could not be asked: {why}"
        result.message = result.doubt if result.ending == "failed" and result.doubt else result.message
        return result
    if result.ending == "done":
        _reruns_work[key] = True
        _close_bench(key)
    return result


def _on_copy(task: Task, heard: Heard, cancel: threading.Event | None, even_in_doubt: bool) -> Result:
    try:
        bench = _bench(task, heard, cancel)
        try:
            if bench.doubt and not even_in_doubt:
                return Result(doubt=bench.doubt)
            result = _run(bench.states[-1 if task.replayed else -2], task, heard, cancel)
        finally:
            with _lock:
                bench.users -= 1
    except (EndedError, JobError) as error:
        return _not_started(error)
    result.doubt, result.torch, result.room = bench.doubt, bench.torch, bench.room
    return result


def _in_program(task: Task, heard: Heard, cancel: threading.Event | None) -> Result:
    program = task.program
    question = LiveJob(task.steps, task.job, task.arguments, task.replayed, program.about.check)
    heard(f"Running the program again, up to call {question.last.number}")
    asking = Task(program, (), _ASK, (command_of(program, program.about.texts), question), timeout=task.timeout)
    result = execute_apart(asking, heard, cancel)
    if result.ending == "done":
        result.value, result.doubt, result.torch = result.value
    elif result.ending == "failed":
        result.doubt = result.message
    return result


def clean_process(heard: Heard | None = None, cancel: threading.Event | None = None) -> Process:
    """A warm, confined worker that has run nothing of the user's. It is the caller's to close.

    What it and its children write lasts only in its `folder`.
    """
    return _confined(_clean.take(heard or (lambda note: None), cancel))


def execute_apart(task: Task, heard: Heard, cancel: threading.Event | None) -> Result:
    """Runs a job that needs no copy of the program, and is given None for its session."""
    try:
        return run_in(clean_process(heard, cancel), task, heard, cancel)
    except (EndedError, JobError) as error:
        return _not_started(error)


def _not_started(error: EndedError | JobError) -> Result:
    if isinstance(error, EndedError) and error.why == "cancelled":
        return Result(ending="cancelled")
    return Result(ending="failed", message=_trouble(error), doubt=_trouble(error))


def _run(state: _State, task: Task, heard: Heard, cancel: threading.Event | None) -> Result:
    return run_in(state.take(heard, cancel, apart=True), task, heard, cancel)


def run_in(process: Process, task: Task, heard: Heard, cancel: threading.Event | None) -> Result:
    result = Result()

    def hear(note: Any) -> None:
        result.notes.append(note)
        heard(note)

    try:
        arguments = (task.job, *task.arguments)
        result.value = process.call(f"{JOBS}:run_job", *arguments, timeout=task.timeout, cancel=cancel, heard=hear)
    except JobError as error:
        result.ending, result.message = "failed", str(error)
    except EndedError as end:
        result.ending = "crash" if end.why == "died" else end.why
        if end.why == "died":
            result.message = f"The process {manner(end.status)}."
            result.journalled = crashes.recover(process.folder, end.status)
        elif end.why == "timeout":
            result.message = f"It was stopped after {task.timeout:g} seconds."
    finally:
        process.close()
    return result


def release(identity: str | None = None) -> None:
    """Ends the workers of one program, or all of them."""
    with _lock:
        for key in [key for key in _benches if identity in (None, key[0])]:
            _benches.pop(key).close()
        if identity is None:
            _clean.close()


def release_later(program: Program) -> None:
    """For a recording that is gone. The garbage collector may say so at any point, even within this file."""

    def close() -> None:
        release(program.identity)
        if isinstance(program.home, Process):
            program.home.close()

    if isinstance(program.home, Process) or any(key[0] == program.identity for key in list(_benches)):
        # Not a daemon: Python has to wait while a script's process writes its files.
        with contextlib.suppress(RuntimeError):
            threading.Thread(target=close, daemon=False).start()


def _trouble(error: Exception) -> str:
    if isinstance(error, EndedError):
        return f"the worker {error.manner} before it had made the recorded calls"
    return f"the worker could not run the program: {error}"


def _key(task: Task) -> tuple[object, ...]:
    steps = ((step.number, step.backward, step.expected and step.expected.fault) for step in task.steps)
    return task.program.identity, *steps


def _close_bench(key: tuple[object, ...]) -> None:
    with _lock:
        if key in _benches and not _benches[key].users:
            _benches.pop(key).close()


def _bench(task: Task, heard: Heard, cancel: threading.Event | None) -> _Bench:
    key = _key(task)
    with _lock:
        bench = _benches.pop(key, None) or _best_bench(task, heard, cancel)
        _benches[key] = bench
        bench.users += 1
        for old in [old for old in list(_benches)[:-MAX_WARM] if not _benches[old].users]:
            _benches.pop(old).close()
        return bench


def _best_bench(task: Task, heard: Heard, cancel: threading.Event | None) -> _Bench:
    """The first that reproduces the recording; failing that, the first that runs at all."""
    best: _Bench | None = None
    trouble: Exception | None = None
    for own in _roots(task.program):
        loaded = _State(own[0].take if own else clean_process, f"{JOBS}:load", task.program, task.steps)
        bench = _Bench([*own, loaded, _State(loaded.take, f"{JOBS}:replay")])
        bench.states[-1].timeout = max(task.timeout, _START_SECONDS)
        try:
            bench.doubt, bench.torch, bench.room = bench.states[-1].warm(heard, cancel)
            bench.doubt = bench.doubt or _crash_doubt(bench, task, heard, cancel)
            _leave_out_poison(bench, task, heard, cancel)
        except BaseException as error:
            bench.close()
            if isinstance(error, JobError) or (isinstance(error, EndedError) and error.why != "cancelled"):
                trouble = error
                continue
            if best is not None:
                best.close()
            raise
        best, other = (bench, best) if best is None or bench.doubt is None else (best, bench)
        if other is not None:
            other.close()
        if best.doubt is None:
            break
    if best is None:
        raise trouble or JobError("OSError", "no worker could be started", "")
    return best


def _roots(program: Program) -> Iterator[list[_State]]:
    """Only the recorded process has its patches to torch and its custom ops. A script's is ours, and is warm; but
    forking a notebook with its threads is a last resort. An empty list stands for a clean worker."""
    home = program.home
    if isinstance(home, Process) and home.alive:
        yield [_State(lambda heard, cancel: _confined(home.fork(_FORKING)), f"{JOBS}:start_over")]
    yield []
    if home == os.getpid():
        from compdbg.compilers.pytorch.runner.copy.keeper import can_fork

        if can_fork():
            yield [_State(lambda heard, cancel: _confined(Process.fork_here(_FORKING)), f"{JOBS}:start_over")]


def _crash_doubt(bench: _Bench, task: Task, heard: Heard, cancel: threading.Event | None) -> str | None:
    """The replay leaves out a call that killed the process, so a fork has to show that it does again."""
    for step in (step for step in task.steps if step.crashed):
        again = Task(task.program, task.steps, f"{JOBS}:make", (step,), timeout=task.timeout)
        result = _run(bench.states[-1], again, heard, cancel)
        if result.ending == "cancelled":
            raise EndedError("cancelled", None)
        journalled = result.journalled
        found = (
            history.seen(journalled, journalled.calls[-1])
            if journalled and journalled.calls
            else history.Seen(None, ())
        )
        if doubt := history.compare(step, found)[0]:
            return doubt
    return None


def _leave_out_poison(bench: _Bench, task: Task, heard: Heard, cancel: threading.Event | None) -> None:
    """After some errors, such as a device's assertion, nothing works in a process. Probes then start without them."""
    raised = [step.number for step in task.steps if step.raised_in_run]
    if not raised or bench.doubt is not None:
        return
    check = Task(task.program, task.steps, f"{JOBS}:health", timeout=task.timeout)
    *_, loaded, replayed = bench.states
    after = _run(replayed, check, heard, cancel).value
    if after and after != _run(loaded, check, heard, cancel).value:
        replayed.close()
        bench.states[-1] = _State(loaded.take, f"{JOBS}:replay", raised)
        bench.states[-1].timeout = replayed.timeout


def _forget() -> None:
    """A fork of this process must not use its parent's workers."""
    global _lock, _clean
    _lock, _clean = threading.RLock(), _State(_spawn, *_WARM_UP)
    _benches.clear()


if os.name == "posix":
    os.register_at_fork(after_in_child=_forget)
