"""One worker process, as the process that uses it sees it.

A pool from a library would not do: a probe needs a fork of a worker that has replayed the recorded calls, so that it
starts at once, changes nothing for the next one, and may crash.
"""

from __future__ import annotations

import atexit
import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from multiprocessing.reduction import send_handle
from pathlib import Path
from typing import Any, Literal

import psutil

from compdbg.errors import CompdbgError
from compdbg.process import serving
from compdbg.process.endings import manner
from compdbg.process.scratch import Scratch

Job = str | Callable[..., Any]
"""A function at the top of a module, or its name as `module:function`, which spares this process importing it."""

_POLL_SECONDS = 0.05
_open: dict[Process, int] = {}


class EndedError(Exception):
    """The process is gone: it died, or it was killed for taking too long or because the job was cancelled."""

    def __init__(self, why: Literal["died", "timeout", "cancelled"], status: int | None) -> None:
        super().__init__(why)
        self.why, self.status = why, status
        self.manner = "took too long" if why == "timeout" else manner(status)


class JobError(Exception):
    def __init__(self, exception: str, message: str, traceback: str) -> None:
        super().__init__(f"{exception}: {message}")
        self.exception, self.traceback = exception, traceback


class Process:
    def __init__(
        self, end: socket.socket, pid: int, scratch: Scratch, reap: Callable[[], int], leads: bool = True
    ) -> None:
        """`leads` says that it has a process group of its own, which holds the C++ compilers that it starts."""
        end.setblocking(True)
        self.pid, self.folder, self._scratch = pid, scratch.folder, scratch
        self._connection = Connection(end.detach())
        self._reap, self._leads = reap, leads
        self._lock = threading.RLock()
        self._ended = False
        self._status: int | None = None
        _open[self] = os.getpid()

    @classmethod
    def spawn(cls, for_script: bool = False) -> Process:
        """A new Python. One for a script has this process's terminal and environment, as the script would have."""
        ours, theirs, scratch = _plumbing()
        main = Path(__file__).with_name("worker_main.py")
        path = [os.path.abspath(each) for each in (*sys.path[for_script:], str(Path(__file__).parents[2]))]
        with theirs, (scratch.folder / serving.OUTPUT).open("w") as log:
            apart: dict[str, Any] = {
                "stdin": subprocess.DEVNULL,
                "stdout": log,
                "stderr": log,
                "start_new_session": True,
            }
            # Asking the CUDA runtime whether there is a GPU would spoil every later fork.
            apart["env"] = {"OMP_WAIT_POLICY": "passive", **os.environ, "PYTORCH_NVML_BASED_CUDA_CHECK": "1"}
            command = [sys.executable, str(main), str(theirs.fileno()), str(scratch.folder), json.dumps(path)]
            child = subprocess.Popen(command, pass_fds=[theirs.fileno()], **({} if for_script else apart))
        return cls(ours, child.pid, scratch, child.wait, leads=not for_script)

    @classmethod
    def fork_here(cls, within: str) -> Process:
        ours, theirs, scratch = _plumbing()
        pid = serving.fork_to_serve(theirs.detach(), str(scratch.folder), within, dies_with_parent=False)
        return cls(ours, pid, scratch, lambda: serving.reap(pid))

    def fork(self, within: str) -> Process:
        ours, theirs, scratch = _plumbing(self.folder if self.alive else None)
        try:
            with self._lock, theirs:
                pid = self.call(serving.fork, str(scratch.folder), within, descriptor=theirs.fileno())
        except BaseException:
            ours.close()
            scratch.remove()
            raise
        return Process(ours, pid, scratch, lambda: int(self.call(serving.reap, pid, timeout=60)))

    @property
    def alive(self) -> bool:
        return not self._ended and is_running(self.pid)

    def call(
        self,
        job: Job,
        *arguments: Any,
        timeout: float | None = None,
        cancel: threading.Event | None = None,
        heard: Callable[[Any], None] | None = None,
        descriptor: int | None = None,
    ) -> Any:
        """Runs a job there. `heard` gets what the job tells, and `timeout` limits the silence in between."""
        with self._lock:
            try:
                self._connection.send((job, arguments))
                if descriptor is not None:
                    send_handle(self._connection, descriptor, self.pid)
                while (answer := self._receive(timeout, cancel))[0] == "note":
                    if heard is not None:
                        heard(answer[1])
            except (EOFError, OSError):
                raise EndedError("died", self.kill(grace=1)) from None
            except BaseException:
                self.kill()
                raise
        if answer[0] == "refused":
            raise CompdbgError(answer[1])
        if answer[0] == "died":
            raise EndedError("died", answer[1])
        if answer[0] == "failed":
            raise JobError(*answer[1])
        return answer[1]

    def _receive(self, timeout: float | None, cancel: threading.Event | None) -> tuple[str, Any]:
        started = time.monotonic()
        while cancel is None or not cancel.is_set():
            # A child of the worker's may keep the connection open after the worker has died.
            if self._connection.poll(_POLL_SECONDS) or (not (alive := self.alive) and self._connection.poll()):
                answer: tuple[str, Any] = self._connection.recv()
                return answer
            if not alive:
                raise EOFError
            if timeout is not None and time.monotonic() - started > timeout:
                raise EndedError("timeout", None)
        raise EndedError("cancelled", None)

    def kill(self, grace: float | None = 0) -> int | None:
        """Ends it, after `grace` seconds in which it may end by itself, and returns its status. Its folder stays."""
        if not self._ended:
            # A launcher gives each of its ranks a process group of its own.
            below = _descendants(self.pid) if self._leads else []
            self._connection.close()
            started = time.monotonic()
            while self.alive and (grace is None or time.monotonic() - started < grace):
                time.sleep(0.01)
            self._ended = True
            for end in (os.killpg, os.kill)[not self._leads :]:
                with contextlib.suppress(OSError):
                    end(self.pid, signal.SIGKILL)
            for process in below:
                with contextlib.suppress(psutil.Error):
                    process.kill()
            with contextlib.suppress(EndedError, JobError, OSError):
                self._status = self._reap()
        return self._status

    def close(self) -> None:
        """A script's process gets the time to run its exit handlers and to write its files."""
        if _open.pop(self, None) == os.getpid():
            self.kill(0 if self._leads else 30)
            self._scratch.remove()


def is_running(pid: int) -> bool:
    try:
        return bool(psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    except psutil.Error:
        return False


def die_after(pid: int, poll_seconds: float) -> None:
    """Waits for another process to end, and then kills this one."""
    while is_running(pid):
        time.sleep(poll_seconds)
    os.kill(os.getpid(), signal.SIGKILL)


def kill_tree(pid: int) -> None:
    """Each process dies before its children, so that none gets to act on their end."""
    for each in (pid, *(process.pid for process in _descendants(pid))):
        with contextlib.suppress(OSError):
            os.kill(each, signal.SIGKILL)


def _descendants(pid: int) -> list[psutil.Process]:
    with contextlib.suppress(psutil.Error):
        return psutil.Process(pid).children(recursive=True)
    return []


def _plumbing(within: Path | None = None) -> tuple[socket.socket, socket.socket, Scratch]:
    return *socket.socketpair(), Scratch(within, is_nested=within is not None)


@atexit.register
def close_all() -> None:
    """The youngest first, since only its parent can collect a process that has ended."""
    for process in reversed(list(_open)):
        process.close()
