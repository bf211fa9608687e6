"""A worker's side of its connection: it runs one job after another, and forks itself when asked to."""

import contextlib
import contextvars
import ctypes
import faulthandler
import gc
import os
import pickle
import pkgutil
import shutil
import signal
import stat
import sys
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from pathlib import Path
from typing import Any, BinaryIO, NoReturn

from compdbg.errors import CompdbgError

STACK, OUTPUT = "stack.txt", "output.txt"
"""In a worker's folder: Python's stack when a signal killed it, and all that it printed."""

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_connection: Connection | None = None
_folder = Path()
_pid: int | None = None
_is_limited = False
_notes: Path | None = None
_told = 0.0


class DiedError(Exception):
    """A process that did a job in the worker's place has died, with this status."""


def is_worker() -> bool:
    return _pid == os.getpid()


def folder() -> Path:
    """This process's own. It is removed when the process has ended."""
    return _folder


def tell(note: object) -> None:
    """Passes news of a running job to whoever asked for it, which also renews the job's time limit."""
    global _told  # noqa: PLW0603
    if _connection is not None and is_worker():
        _connection.send(("note", note))
    elif _notes is not None and (note is not None or time.monotonic() > _told + 1):
        _told = time.monotonic()
        with _notes.open("ab", buffering=0) as file:
            file.write(pickle.dumps(note))


def join(own_folder: Path, notes: Path) -> None:
    """For a process that does a worker's job somewhere below it. What it tells goes to a file, for `pass_on`."""
    global _folder, _notes
    _folder, _notes = own_folder, notes


def pass_on(notes: BinaryIO) -> None:
    """Tells what has been added to such a file. The last note may be still on its way."""
    while True:
        start = notes.tell()
        try:
            tell(pickle.load(notes))
        except (EOFError, pickle.UnpicklingError):
            notes.seek(start)
            return


def adopt_orphans() -> None:
    """Whatever starts below this process stays there, and so is ended with it."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)


def serve(descriptor: int, own_folder: str) -> None:
    """Returns when the other end closes."""
    global _connection, _folder, _pid  # noqa: PLW0603 (a process is one worker)
    os.set_inheritable(descriptor, False)
    connection = _connection = Connection(descriptor)
    _folder, _pid = Path(own_folder), os.getpid()
    faulthandler.enable(os.open(_folder / STACK, os.O_WRONLY | os.O_CREAT))
    with contextlib.suppress(EOFError, OSError):
        while is_worker():
            job, arguments = connection.recv()
            answer = _answer(job, arguments)
            if is_worker():
                connection.send(answer)
    if is_worker():
        # Whoever started it may have been killed, and then nobody else would.
        shutil.rmtree(_folder, ignore_errors=True)


def _answer(job: str | Callable[..., Any], arguments: tuple[Any, ...]) -> tuple[str, Any]:
    try:
        return "done", (pkgutil.resolve_name(job) if isinstance(job, str) else job)(*arguments)
    except DiedError as error:
        return "died", error.args[0]
    except CompdbgError as error:
        return "refused", str(error)
    except (Exception, SystemExit) as error:
        first_line = str(error).strip().partition("\n")[0][:300]
        return "failed", (type(error).__name__, first_line, traceback.format_exc())


def set_up(job: str) -> Any:
    """A job that runs another whose objects all stay. The collector would take a third of the time to import torch."""
    gc.disable()
    try:
        return pkgutil.resolve_name(job)()
    finally:
        gc.freeze()
        gc.enable()


def fork(own_folder: str, within: str) -> int:
    """A job. The child serves the descriptor that follows the request."""
    assert _connection is not None
    return fork_to_serve(recv_handle(_connection), own_folder, within, dies_with_parent=True)


def fork_to_serve(descriptor: int, own_folder: str, within: str, dies_with_parent: bool) -> int:
    """Returns the child's id, and closes the descriptor here. `within` names a context that makes forking safe."""
    with pkgutil.resolve_name(within)():
        pid = os.fork()
    if pid == 0:
        _be_child(descriptor, own_folder, dies_with_parent)
    os.close(descriptor)
    return pid


def _be_child(descriptor: int, own_folder: str, dies_with_parent: bool) -> NoReturn:
    try:
        # A collection writes to every object that it visits, which would copy all of the parent's pages.
        gc.freeze()
        os.setsid()
        if dies_with_parent:
            die_with_parent()
        _let_go(descriptor, Path(own_folder) / OUTPUT)
        # torch's settings are context variables. A fork of the user's process must not keep what they are by now.
        (contextvars.copy_context() if dies_with_parent else contextvars.Context()).run(serve, descriptor, own_folder)
    finally:
        # The exit handlers and the unwritten files are the parent's.
        os._exit(0)


def die_with_parent() -> None:
    """A worker that hangs in a kernel cannot notice that its connection has closed."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _let_go(keep: int, output: Path) -> None:
    """Of the parent's terminal, signals and sockets, which may be a notebook's."""
    nothing, log = os.open(os.devnull, os.O_RDWR), os.open(output, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):
            if descriptor != keep and (descriptor == 0 or stat.S_ISSOCK(os.fstat(descriptor).st_mode)):
                os.dup2(nothing, descriptor, inheritable=descriptor == 0)
    os.dup2(log, 1)
    os.dup2(log, 2)
    sys.stdout = sys.stderr = os.fdopen(log, "w", buffering=1, errors="replace")
    sys.settrace(None)
    signal.set_wakeup_fd(-1)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGCHLD):
        signal.signal(number, signal.SIG_DFL)


def reap(pid: int) -> int:
    """A job: the exit status of a child that has ended, negative for a signal."""
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def limit_memory() -> None:
    """Sizes that are too large must cost a probe its life, and not the user's process."""
    global _is_limited  # noqa: PLW0603 (the limit is the whole process's)
    import resource

    import psutil

    with contextlib.suppress(OSError, ValueError, AttributeError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    with contextlib.suppress(OSError, ValueError, AttributeError):
        limit = psutil.Process().memory_info().data + psutil.virtual_memory().available
        resource.setrlimit(resource.RLIMIT_DATA, (limit, resource.getrlimit(resource.RLIMIT_DATA)[1]))
        _is_limited = True


def exempt_memory(size: int) -> None:
    """Moves the limit by the size of a mapping that takes no memory, but counts against it all the same."""
    import resource

    if _is_limited:
        limit, most = resource.getrlimit(resource.RLIMIT_DATA)
        with contextlib.suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_DATA, (limit + size, most))
