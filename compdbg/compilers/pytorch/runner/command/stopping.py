"""Ends a long job after some compiled calls, as if it had been killed at a quiet moment.

An exception would run the program's `finally` blocks, which may save a half-trained model over a good one, and would
end only one thread of a server.
"""

import contextlib
import contextvars
import gc
import io
import os
import signal
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from compdbg.compilers.pytorch.internals import targets
from compdbg.compilers.pytorch.internals.hooks import After
from compdbg.compilers.pytorch.internals.uncompiled import never_compiled
from compdbg.compilers.pytorch.record.calls.call_log import KeptCall
from compdbg.compilers.pytorch.record.calls.observer import LiveCall
from compdbg.compilers.pytorch.record.recorder import Recorder, Watcher
from compdbg.compilers.pytorch.runner.command.stop_words import GOING, POLL_SECONDS, SAVED, STOPPED, words_of_running
from compdbg.model.text import counted
from compdbg.process.workers import die_after

PATIENCE_SECONDS = 10.0
"""The last call's step gets this long to finish, or twice the longest pause between two calls."""


class Stopper(Watcher):
    """It goes first among the watchers. The processes of one program leave word for each other in `folder`.

    The program ends where it would make one more call, so that the last one has had its backward pass. No rank
    leaves before all have come so far, since the others would fail in their next collective.
    """

    _recorder: Recorder

    def __init__(self, calls: int, folder: Path, save: Callable[[], None], overseer: int) -> None:
        """Once it has stopped, it calls `save`, and waits to be killed for as long as the process `overseer` lives."""
        self._limit, self._folder, self._save, self._overseer = calls, folder, save, overseer
        self._context: contextvars.Context | None = None
        self._count = self._busy = 0
        self._moved, self._patience = time.monotonic(), PATIENCE_SECONDS
        self._is_held, self._is_over, self._may_end = False, False, threading.Semaphore(0)

    def started(self, recorder: Recorder) -> None:
        self._recorder = recorder
        recorder.hooks.observe(targets.BACKWARD_PASS, "backward passes", self._backward)

    def stopped(self) -> None:
        if not self._is_over:
            self._word(GOING).unlink(missing_ok=True)
        self._is_over = True

    def stand_down(self) -> None:
        """The calls that follow are compdbg's own. The other processes go on waiting for this one."""
        self._is_over = True

    def call_started(self, number: int, call: LiveCall) -> None:
        if self._is_over:
            return
        if self._context is None:
            self._word(GOING).touch()
            self._context = contextvars.copy_context()
            threading.Thread(target=self._context.run, args=(self._watch,), daemon=True).start()
        elif not self._busy:
            self._patience = max(self._patience, 2 * (time.monotonic() - self._moved))
        if number > self._limit:
            self._is_held = True
            self._may_end.acquire()
            self._end()
        self._count = max(self._count, number)
        self._work(+1)

    def call_finished(self, number: int, kept: KeptCall | None, call: LiveCall) -> None:
        self._work(-1)

    def _backward(self, *args: Any, **kwargs: Any) -> After:
        self._work(+1)
        return lambda result, error: self._work(-1)

    def _work(self, change: int) -> None:
        self._busy, self._moved = self._busy + change, time.monotonic()

    @never_compiled
    def _watch(self) -> None:
        while not self._is_due():
            if self._is_over:
                return
            time.sleep(POLL_SECONDS)
        self._word(STOPPED).touch()
        self._word(GOING).unlink(missing_ok=True)
        while words_of_running(self._folder, GOING):
            time.sleep(POLL_SECONDS)
        # What a rerun does at the end may need the program's own thread.
        self._may_end.release() if self._is_held else self._end()

    def _end(self) -> None:
        self._recorder.calls.count = self._count
        self._recorder.note(f"The program was stopped after {counted(self._count, 'compiled call')}.")
        _flush_files()
        try:
            self._save()
            self._word(SAVED).touch()
        except BaseException:
            os.kill(os.getpid(), signal.SIGKILL)
        die_after(self._overseer, POLL_SECONDS)

    def _is_due(self) -> bool:
        if self._is_over:
            return False
        is_quiet = time.monotonic() - self._moved > self._patience
        if self._count >= self._limit and not self._busy and (self._is_held or is_quiet):
            return True
        # A rank that makes fewer calls may wait, within one, for a rank that has stopped.
        stopped = [path.stat().st_mtime for path in words_of_running(self._folder, STOPPED)]
        return bool(stopped) and time.time() - min(stopped) > 3 * self._patience

    def _word(self, suffix: str) -> Path:
        return self._folder / f"{os.getpid()}{suffix}"


def _flush_files() -> None:
    """What the program has written stays written."""
    for each in gc.get_objects():
        if type(each) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom) and _is_written(each):
            with contextlib.suppress(OSError, ValueError, RuntimeError):
                each.flush()


def _is_written(file: Any) -> bool:
    """To flush one that another thread is reading would wait for that thread."""
    with contextlib.suppress(OSError, ValueError):
        return bool(file.writable())
    return False
