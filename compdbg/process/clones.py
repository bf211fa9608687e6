"""Runs a function in a short-lived copy of this process, which the rest of the process cannot notice.

`os.fork` would be noticed. It runs the program's at-fork handlers, of which OpenBLAS's hangs while another thread is
multiplying. Its child sends SIGCHLD, and `os.wait` collects it. Linux's `clone` without an exit signal does none of
that. The price is paid in the copy alone: a lock that another thread held stays locked there, so the copy is watched.
"""

import _imp
import contextlib
import ctypes
import functools
import gc
import io
import itertools
import operator
import os
import platform
import signal
import stat
import struct
import sys
import sysconfig
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from multiprocessing.connection import Connection, Pipe
from typing import Any, NoReturn, TypeVar

import psutil

from compdbg.process import serving, thread_pools
from compdbg.process.confinement import inherited
from compdbg.process.endings import manner

STALL_SECONDS = 2.0
"""A copy that has slept for this long, with no child at work, waits for something that did not come along."""
_POLL_SECONDS = 0.25
_CALM_MICROSECONDS = (1000, 250_000)
"""For each attempt, how long we hold the GIL first, so that other threads finish what they do in C and stop at it."""
_CLONE = {"x86_64": 56, "aarch64": 220, "ppc64le": 120}.get(platform.machine())
_ANY_CHILD = 0x40000000
"""Without this flag, `waitpid` overlooks a child that has no exit signal."""
_SHARED_MEMORY = ("/dev/shm/", "/memfd:")

T = TypeVar("T")


class CloneError(Exception):
    """The copy gave no answer. The text says what it did instead."""


class _StalledError(CloneError):
    """The copy waits in vain. One that is made at another moment may not."""


def can_clone() -> bool:
    return sys.platform == "linux" and _CLONE is not None and not sysconfig.get_config_var("Py_GIL_DISABLED")


def run_in_clone(
    work: Callable[[], T],
    seconds: float,
    moment: Callable[[], AbstractContextManager[object]] = contextlib.nullcontext,
    last_steps: Sequence[Callable[[], object]] = (),
) -> T:
    """What `work` returns there, which must pickle. The copy has none of our open files, sockets or shared memory.

    It is made within `moment`, straight after `last_steps`, which are written in C and wait for locks that it needs.
    """

    def attempt(microseconds: int) -> T:
        calm = [partial(_libc().usleep, microseconds)] if threading.active_count() > 1 else []
        return _attempt(work, seconds, moment, [*calm, *last_steps])

    with contextlib.suppress(_StalledError):
        return attempt(_CALM_MICROSECONDS[0])
    return attempt(_CALM_MICROSECONDS[1])


@functools.cache
def _libc() -> ctypes.PyDLL:
    """Its functions hold on to the GIL."""
    return ctypes.PyDLL(None, use_errno=True)


def _attempt(
    work: Callable[[], T],
    seconds: float,
    moment: Callable[[], AbstractContextManager[object]],
    last_steps: Sequence[Callable[[], object]],
) -> T:
    reader, writer = Pipe(duplex=False)
    pids: list[int] = []
    with reader, writer, open(os.devnull, "r+b", buffering=0) as nothing:
        try:
            with moment():
                limit = _clone(pids, writer.fileno(), nothing.fileno(), last_steps)
            if pids == [0]:
                _be_clone(work, writer, nothing.fileno(), limit)
            if pids == [-1]:
                raise CloneError(f"could not be made: {os.strerror(ctypes.get_errno())}")
            writer.close()
            answer: T = _answer(pids[0], reader, seconds)
            return answer
        finally:
            if pids == [0]:
                os._exit(1)
            if pids and pids[0] > 0:
                _end(pids[0])


def _clone(pids: list[int], keep: int, nothing: int, last_steps: Sequence[Callable[[], object]]) -> tuple[int, int]:
    """Adds what `clone` returns to `pids`. Returns the limit on open files, which is zero in the copy by then."""
    import resource

    libc, limit, call = _libc(), resource.getrlimit(resource.RLIMIT_NOFILE), operator.methodcaller("__call__")
    # To free a stream, or what a step returns, could run Python or release the GIL.
    alive: list[object] = [sys.stdout, sys.stderr]
    # Python's repair runs the at-fork handlers for a child, and drops what other threads own. Neither may get out.
    first_steps = [
        libc.setsid,
        *(partial(libc.dup2, nothing, descriptor) for descriptor in _outlets(keep, but=_SHARED_MEMORY)),
        partial(libc.setrlimit, resource.RLIMIT_NOFILE, struct.pack("qq", 0, limit[1])),
        partial(vars(sys).update, stdout=None, stderr=None),
        ctypes.pythonapi.PyOS_AfterFork_Child,
    ]
    # No bytecode may run in the copy before that repair, or it could hand the GIL to a thread that is not there.
    # So iterators that are written in C make the system call, note its result, and take the steps if that is zero.
    made = itertools.starmap(libc.syscall, [[ctypes.c_long(number) for number in (_CLONE or 0, 0, 0, 0, 0, 0)]])
    noting = map(pids.append, made)
    steps = itertools.chain.from_iterable(map({0: first_steps}.get, pids, itertools.repeat(())))
    thread_pools.end_own_openmp_threads()
    _imp.acquire_lock()
    try:
        alive.extend(itertools.chain(map(call, last_steps), noting, map(call, steps)))
    finally:
        if pids != [0]:
            _imp.release_lock()
    return limit


def _outlets(keep: int, but: tuple[str, ...] = ()) -> Sequence[int]:
    """The descriptors through which a copy could reach anything, unless their paths begin with one of `but`."""
    import fcntl

    found = []
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):
            mode, access = os.fstat(descriptor).st_mode, fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE
            only_read = (stat.S_ISREG(mode) or stat.S_ISDIR(mode)) and access == os.O_RDONLY
            if descriptor != keep and not only_read and not os.readlink(f"/proc/self/fd/{descriptor}").startswith(but):
                found.append(descriptor)
    return found


def _be_clone(work: Callable[[], Any], writer: Connection, nothing: int, limit: tuple[int, int]) -> NoReturn:
    import resource

    # A collection would run the finalizers of the program's garbage, which may remove its temporary files.
    gc.freeze()
    sys.settrace(None)
    sys.setprofile(None)
    sys.stdout = sys.stderr = io.StringIO()
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_NOFILE, limit)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    serving.die_with_parent()
    inherited.unshare_memory()
    for descriptor in _outlets(writer.fileno()):
        os.dup2(nothing, descriptor)
    inherited.reopen_files((), by_path=False, streams=False)
    serving.limit_memory()
    thread_pools.do_without_lost_threads()
    writer.send(work())
    os._exit(0)


def _answer(pid: int, reader: Connection, seconds: float) -> Any:
    started = moved = time.monotonic()
    progress = None
    while not reader.poll(_POLL_SECONDS):
        # A fork that another thread has made meanwhile may hold the pipe open.
        if _status(pid, os.WNOHANG) is not None and not reader.poll():
            break
        before, progress, now = progress, _progress(pid), time.monotonic()
        if progress is None or progress != before:
            moved = now
        if now - moved > STALL_SECONDS:
            raise _StalledError("waited for something that is not there, such as a lock that another thread held")
        if now - started > seconds:
            raise CloneError(f"took more than {seconds:.0f} seconds")
    else:
        with contextlib.suppress(EOFError):
            return reader.recv()
    raise CloneError(manner(_status(pid, 0)))


def _progress(pid: int) -> object:
    """Stays the same only while a process sleeps. None if it is plainly busy."""
    process = psutil.Process(pid)
    if process.status() != psutil.STATUS_SLEEPING or process.children():
        return None
    return process.cpu_times(), process.num_ctx_switches()


def _status(pid: int, flags: int) -> int | None:
    """That of a child which has ended, negative for a signal. It is not collected, so its id stays ours."""
    ended = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT | _ANY_CHILD | flags)
    if ended is None:
        return None
    return ended.si_status if ended.si_code == os.CLD_EXITED else -ended.si_status


def _end(pid: int) -> None:
    """Its group holds the C++ compilers that it has started."""
    for kill in (os.killpg, os.kill):
        with contextlib.suppress(ProcessLookupError):
            kill(pid, signal.SIGKILL)
    with contextlib.suppress(ChildProcessError):
        os.waitpid(pid, _ANY_CHILD)
