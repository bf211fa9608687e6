"""The recording of one whole process, from its first compile to its end."""

from __future__ import annotations

import multiprocessing
import os
import sys
import time
import weakref
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from compdbg.compilers.pytorch.internals import targets
from compdbg.compilers.pytorch.internals.backend import force_disk_caches_off
from compdbg.compilers.pytorch.internals.hooks import After
from compdbg.compilers.pytorch.record.compiles.compile_log import CompileLog
from compdbg.compilers.pytorch.record.recorder import Recorder, Watcher
from compdbg.compilers.pytorch.record.traffic import TrafficLog
from compdbg.compilers.pytorch.runner.command.stopping import Stopper
from compdbg.compilers.pytorch.runner.command.wishes import TRAFFIC, Wishes
from compdbg.compilers.pytorch.runner.copy.keeper import Keeper, checkers, onlookers
from compdbg.compilers.pytorch.runner.journal.writing import Journal
from compdbg.model import Cache, Run


class ProcessRecording:
    def __init__(
        self,
        folder: str,
        end: Callable[[], None],
        spare: str,
        cold: bool,
        check: bool,
        inherited: ProcessRecording | None,
    ) -> None:
        """`end` is the watch's, and leads to `finish`. A fork replaces the recording that it has `inherited`."""
        name = f"{time.time_ns()}-{os.getpid()}"
        self._spare = Path(spare, name)
        keeper = Keeper(check)
        self._journal = Journal(Path(folder, name), keeper.program)
        self._last_caches = _LastCaches()
        wishes = Wishes.left_in(Path(folder))
        watchers: list[Watcher] = []
        watchers += [Stopper(wishes.stop_after, Path(folder), end, wishes.overseer)] if wishes.stop_after else []
        watchers += [TrafficLog(Path(folder, TRAFFIC))] if wishes.logs_traffic else []
        watchers += [keeper, self._journal, *checkers(check), self._journal.afterword, self._last_caches]
        watchers += onlookers(check)
        self._recorder = Recorder(False, watchers)
        if inherited is not None:
            inherited._last_caches.stopped()
            inherited._recorder.hooks.remove()
        self._recorder.start()
        if inherited is not None and (observer := self._recorder.observer) is not None:
            observer.listeners = [each for each in observer.listeners if each is not inherited._recorder]
            inherited._journal.disown()
        if cold:
            self._recorder.hooks.on_removal(force_disk_caches_off().close)
        self._recorder.hooks.observe(targets.BACKWARD_PASS, "backward passes", self._backward)

    def finish(self) -> None:
        if isinstance(error := getattr(sys, "last_value", None), BaseException):
            self._recorder.error_escaped(error)
        if self._journal.is_begun:
            self._journal.finish(self._last_caches.put_in(self._recorder.stop()), self._spare)

    def _backward(self, *args: Any, **kwargs: Any) -> After | None:
        """multiprocessing catches the error that ends one of its processes, so Python never keeps it as the last."""
        observer = self._recorder.observer
        if observer is None or observer.thread.call is not None or multiprocessing.parent_process() is None:
            return None

        def after(result: Any, error: BaseException | None) -> None:
            if error is not None:
                self._recorder.error_escaped(error)
                self._journal.save()

        return after


class _LastCaches(Watcher):
    """Dynamo's caches as the program left them.

    As Python exits it calls the finalizers, by which torch drops every compile that guards the identity of an object.
    It calls the newest first, so this makes one after each compile.
    """

    _recorder: Recorder

    def __init__(self) -> None:
        self._caches: tuple[Cache, ...] | None = None
        self._finalizer: weakref.finalize[[], _LastCaches] | None = None

    def started(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._await_exit()

    def compile_finished(self, log: CompileLog) -> None:
        self._await_exit()

    def stopped(self) -> None:
        if self._finalizer is not None:
            self._finalizer.detach()

    def put_in(self, run: Run) -> Run:
        return run if self._caches is None else replace(run, caches=self._caches)

    def _await_exit(self) -> None:
        self.stopped()
        self._caches, self._finalizer = None, weakref.finalize(self, self._read)

    def _read(self) -> None:
        self._caches = self._recorder.snapshot().caches
