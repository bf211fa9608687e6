"""Runs a compiler in a child process, so that a crash or a hang is a result."""

import contextlib
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from threading import Event

from compdbg.errors import CompdbgError
from compdbg.process.endings import signal_name

MAX_OUTPUT = 256 << 20
_POLL_SECONDS = 0.05


class CancelledError(Exception):
    """The user asked to stop."""


@dataclass(frozen=True)
class Ended:
    status: int | None
    """Negative for a signal; None if it was stopped at a limit."""
    stdout: str = ""
    stderr: str = ""
    seconds: float = 0.0

    @property
    def signal(self) -> str | None:
        return signal_name(self.status)


def run_child(
    command: Sequence[str],
    limit: float,
    *,
    per_silence: bool = False,
    environment: Mapping[str, str] | None = None,
    cancel: Event | None = None,
    own_group: bool = True,
) -> Ended:
    """Stops the child after `limit` seconds, which with `per_silence` start again whenever it writes to stderr.

    A worker's child has no `own_group`, so that it ends with the worker.
    """
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        started = heard = time.monotonic()
        try:
            child = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                env={**os.environ, **(environment or {})},
                start_new_session=own_group,
            )
        except (OSError, ValueError) as error:
            raise CompdbgError(f"cannot start {command[0]}: {getattr(error, 'strerror', None) or error}") from None
        status, written = None, 0
        try:
            while status is None and time.monotonic() - heard < limit and written < MAX_OUTPUT:
                if cancel is not None and cancel.is_set():
                    raise CancelledError
                with contextlib.suppress(subprocess.TimeoutExpired):
                    status = child.wait(_POLL_SECONDS)
                before, written = written, os.fstat(err.fileno()).st_size
                if per_silence and written > before:
                    heard = time.monotonic()
        finally:
            _stop(child)
        seconds = time.monotonic() - started
        out.seek(0)
        err.seek(0)
        return Ended(status, out.read().decode(errors="replace"), err.read().decode(errors="replace"), seconds)


def _stop(child: subprocess.Popen[bytes]) -> None:
    if child.poll() is None:
        if os.name == "posix":
            # Its own children too, such as a linker.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
        child.kill()
        child.wait()
