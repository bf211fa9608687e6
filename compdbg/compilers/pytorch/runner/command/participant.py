"""What each process of a program does while the program runs again."""

from __future__ import annotations

import contextlib
import os
import pickle
import sys
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NoReturn

import torch

from compdbg.analysis.diagnose.processes import ProcessRun
from compdbg.compilers.pytorch.facts.error_chains import chain_of
from compdbg.compilers.pytorch.internals import backend
from compdbg.compilers.pytorch.internals.hooks import describe
from compdbg.compilers.pytorch.internals.uncompiled import never_compiled
from compdbg.compilers.pytorch.record.calls.observer import LiveCall
from compdbg.compilers.pytorch.record.recorder import Recorder, Watcher
from compdbg.compilers.pytorch.runner.command.command import Command
from compdbg.compilers.pytorch.runner.command.stopping import Stopper
from compdbg.compilers.pytorch.runner.copy import keeper, samples
from compdbg.compilers.pytorch.runner.journal.writing import process_name, rank_now
from compdbg.compilers.pytorch.runner.launch import name_of
from compdbg.compilers.pytorch.runner.worker import isolation
from compdbg.model import Run
from compdbg.process import confinement, serving
from compdbg.process.threads import reopen_executors, wait_for_threads
from compdbg.process.workers import die_after

ORDERS, PRINTED, NOTES, ANSWERED = "orders.pickle", "printed", "notes", "answered"
BUSY, PART = ".busy", ".part"
"""After a process's id: a file that says it has made a compiled call, and one with what it gave."""
MAX_PRINTED = 1 << 20

current: Participant | None = None


class Role(ABC):
    """The work that a rerun is for. Each process of the program gets a copy of it."""

    waits_for_recording = False
    """It counts calls as the recording did, so in a script that records itself it starts where that does."""

    def prepare(self, is_fork: bool) -> None:  # noqa: B027 (not every role needs it)
        """Before any of the program that needs torch."""

    @abstractmethod
    def record(self, participant: Participant, first: Sequence[Watcher]) -> Recorder:
        """Starts a recorder, whose watchers begin with `first`."""

    @abstractmethod
    def end(self, participant: Participant, error: str | None) -> Any:
        """After the recorder has stopped. What it returns goes into the process's `Share`."""


@dataclass(frozen=True)
class Orders:
    command: Command
    role: Role
    main: int
    """The id of the program's first process."""
    way: str | None
    """How it is confined."""


@dataclass(frozen=True)
class Share:
    """What one process gave."""

    process: ProcessRun
    began: int
    error: str | None
    """What ended it."""
    printed: str
    value: Any = None
    failure: str | None = None
    """How its role failed."""


class Participant(Watcher):
    """The watch starts it as soon as a process has torch."""

    def __init__(self, folder: str, end: Callable[[], None], inherited: Participant | None) -> None:
        global current
        current, self.folder = self, Path(folder)
        self._orders: Orders = pickle.loads((self.folder / ORDERS).read_bytes())
        self._began, self._pid, self._rank = time.time_ns(), os.getpid(), rank_now(None)
        self._recorder: Recorder | None = None
        script = self._orders.command.script
        limit = script.stop_after if script else None
        self.stopper = Stopper(limit, self.folder, end, self._orders.main) if limit else None
        self._is_busy = self._ends_all = self._has_finished = False
        self.errors: list[BaseException] = []
        """Those that ended a cell."""
        if inherited is not None:
            inherited._retire()
        self._settle_in(is_fork=inherited is not None)
        command, role = self._orders.command, self._orders.role
        role.prepare(inherited is not None)
        if role.waits_for_recording and command.recording:
            keeper.on_start.append(lambda position: self.record() if position == command.recording else None)
        elif not command.cells or (inherited is not None and inherited._recorder is not None):
            self.record()

    @property
    def is_lead(self) -> bool:
        lead = self._orders.command.lead
        return lead == name_of(self._process(Run("recording"))) if lead else self._is_busy

    @property
    def is_main(self) -> bool:
        return self._pid == self._orders.main

    def record(self) -> None:
        self._recorder = self._orders.role.record(self, [self.stopper, self] if self.stopper else [self])

    def call_started(self, number: int, call: LiveCall) -> None:
        serving.tell(None)
        if not self._is_busy:
            self._is_busy, self._rank = True, rank_now(self._rank)
            (self.folder / f"{self._pid}{BUSY}").touch()
            if not self.is_main:
                threading.Thread(target=self._die_with_program, daemon=True).start()

    def end_program(self) -> NoReturn:
        """Where the rest of the program is of no use to the role. The watch has `finish` called on the way out."""
        self._ends_all = True
        os._exit(0)

    def finish(self) -> None:
        if self._has_finished:
            return
        self._has_finished = True
        run, errors = Run("recording"), self.errors or [*filter(None, [getattr(sys, "last_value", None)])]
        if self._recorder is not None:
            for error in errors:
                self._recorder.error_escaped(error)
            run = self._recorder.stop()
        if not (self.is_main or run.calls or run.compiles or self._is_busy):
            return
        part = Share(self._process(run), self._began, _ending(errors[-1]) if errors else None, self._printed())
        reopen_executors()
        try:
            part = replace(part, value=self._orders.role.end(self, part.error))
        except (Exception, SystemExit) as error:
            part = replace(part, failure=str(error) if type(error) is RuntimeError else describe(error))
        (scratch := self.folder / f"{self._pid}.new").write_bytes(pickle.dumps(part))
        scratch.replace(self.folder / f"{self._pid}{PART}")
        if self._ends_all:
            (self.folder / ANSWERED).write_bytes(b"")

    @never_compiled
    def _die_with_program(self) -> None:
        """A launcher gives each rank a session of its own, so nothing else ends it if compdbg is killed."""
        die_after(self._orders.main, poll_seconds=1)

    def _finish_early(self) -> None:
        """Before Python's exit handlers, by which torch takes its own operators apart."""
        if self._pid == os.getpid():
            wait_for_threads()
            self.finish()

    def _process(self, run: Run) -> ProcessRun:
        return ProcessRun(run, process_name(), self._rank, self.is_main)

    def _settle_in(self, is_fork: bool) -> None:
        (own := self.folder / str(self._pid)).mkdir(exist_ok=True)
        serving.join(own, self.folder / NOTES)
        confinement.inherit(self._orders.way)
        threading._register_atexit(self._finish_early)  # type: ignore[attr-defined]
        self._output = self.folder / PRINTED
        # Ranks print in any order, so each gets a file of its own.
        with contextlib.suppress(OSError):
            if not self.is_main and os.path.samestat(os.fstat(1), self._output.stat()):
                self._output = own / PRINTED
                os.dup2(os.open(self._output, os.O_WRONLY | os.O_CREAT | os.O_APPEND), 1)
        if not is_fork:
            isolation.isolate()
            # Each run draws the same numbers, compiled or not. A GPU that is not yet in use takes its seed from torch.
            backend.draw_as_eager_mode()
            torch.manual_seed(0)
            samples.seed()

    def _retire(self) -> None:
        """A fork has a participant of its own."""
        if self._recorder is not None and (observer := self._recorder.observer) is not None:
            self._recorder.hooks.remove()
            observer.listeners = [each for each in observer.listeners if each is not self._recorder]

    def _printed(self) -> str:
        # The program may have closed it.
        with contextlib.suppress(ValueError, OSError, AttributeError):
            sys.stdout.flush()
        if not self.is_main and self._output.parent == self.folder:
            return ""
        with self._output.open(errors="replace") as file:
            return file.read(MAX_PRINTED)


def _ending(error: BaseException) -> str:
    """An error that only wraps another, as those of ONNX's exporter do, does not tell the cause."""
    chain = chain_of(error)
    cause = f"{type(error).__name__}, from {describe(chain.root)}" if chain.root is not error else None
    return confinement.obstacle(chain.errors) or cause or describe(error)
