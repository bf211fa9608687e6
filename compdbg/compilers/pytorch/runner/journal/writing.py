"""Writes each call to disk before it runs, so that a recording outlives a process that a signal kills."""

import contextlib
import errno
import faulthandler
import multiprocessing
import os
import pickle
import shutil
import sys
import threading
import time
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import torch

from compdbg.compilers.pytorch.facts.builder import Identifiers
from compdbg.compilers.pytorch.facts.variables import call_of
from compdbg.compilers.pytorch.record.calls.call_log import KeptCall, signature_of
from compdbg.compilers.pytorch.record.calls.observer import LiveCall
from compdbg.compilers.pytorch.record.compiles.compile_log import CompileLog
from compdbg.compilers.pytorch.record.recorder import Recorder, Watcher
from compdbg.compilers.pytorch.runner.copy.program import Program
from compdbg.compilers.pytorch.runner.journal.crashes import CALLS, PARTS, PIECE, POSITION, POSITION_HEADER, RUN, Author
from compdbg.model import Call, Run
from compdbg.process import serving

ROOM_TO_LEAVE = 16 << 20
"""The last bytes of a disk are the program's."""
_PATIENCE = 20
"""Unless something compiled, saving the whole run takes at most one part in this many of the time."""
_MAX_DESCRIBED = 1024
_FEW_FUNCTIONS = 8
"""With more, each is saved by itself. Otherwise the time to save would grow with the square of their number."""


class Journal(Watcher):
    """`crashes.recover` reads what this writes. It goes after the keeper whose program it is given.

    `folder` is made when there is something to write. Without one, each fork of a worker writes in its own.
    """

    _recorder: Recorder

    def __init__(self, folder: Path | None = None, program: Program | None = None) -> None:
        self.afterword = _Afterword(self)
        """Goes after the watchers that judge a call."""
        self._own_folder, self._program = folder, program
        self._pid = os.getpid()
        self._opened_by: int | None = None
        self._folder = Path()
        self._position: _Descriptor | None = None
        self._stack: _Descriptor | None = None
        self._written: dict[str, bytes] = {}
        self._described: dict[Hashable, bytes] = {}
        self._lock = threading.RLock()
        self._rank: int | None = None
        self._length = 0
        self._due = 0.0
        self._compiled = False
        self._called: set[str] = set()
        self._names = Identifiers()
        self._pieces: dict[str, str] = {}

    def started(self, recorder: Recorder) -> None:
        self._recorder = recorder

    def call_started(self, number: int, call: LiveCall) -> None:
        if not self._open():
            return
        key = (name := self._recorder.calls.function_of(call).name, signature_of(call))
        if len(self._described) > _MAX_DESCRIBED:
            self._described.clear()
        if (described := self._described.get(key)) is None:
            described = self._described[key] = pickle.dumps(
                self._admitted_call(call_of(name, call.leaves, call.ambient, call.entry.renames))
            )
        self._length = len(described)
        self._mark(POSITION_HEADER.pack(number, True, self._length) + described)

    def call_kept(self, kept: KeptCall, call: LiveCall) -> None:
        if self._open():
            with self._writing():
                self._save_program()

    def compile_started(self, log: CompileLog) -> None:
        self.save(self._recorder.function_that_made(log))

    def compile_finished(self, log: CompileLog) -> None:
        self._compiled = True
        self.save(self._recorder.function_that_made(log))

    def call_finished(self, number: int, kept: KeptCall | None, call: LiveCall) -> None:
        if not self._open():
            return
        self._mark(POSITION_HEADER.pack(number, False, self._length))
        is_new = kept is not None and kept.number == number
        # The compiles that are older than the recording become known as a function's first call goes through them.
        if kept is not None and kept.function not in self._called:
            self._called.add(kept.function)
            self._compiled = True
        if self._compiled or (is_new and (call.error is not None or time.perf_counter() > self._due)):
            self._compiled = False
            self.save(kept.function if kept else None)
        elif kept is not None and is_new:
            with self._writing():
                described = replace(
                    call_of(kept.function, call.leaves, call.ambient, call.entry.renames),
                    number=number,
                    outcome=kept.outcome,
                )
                self._append(CALLS, pickle.dumps(self._admitted_call(described)))

    def failures_changed(self) -> None:
        self.save()

    @property
    def is_begun(self) -> bool:
        """Whether this process has called, compiled or misused anything."""
        return self._opened_by == os.getpid()

    def save(self, function: str | None = None) -> None:
        """Writes what has been recorded so far. `function` is the only one that has changed, if that is known."""
        if self._open():
            with self._writing():
                started = time.perf_counter()
                if function is None or len(self._called) <= _FEW_FUNCTIONS:
                    self._save_run(self._recorder.snapshot(self._names), finished=False)
                else:
                    piece = self._admitted(self._recorder.snapshot(self._names, function))
                    name = self._pieces.setdefault(function, f"{PIECE}{len(self._pieces)}")
                    self._replace(name, pickle.dumps((time.monotonic_ns(), piece)))
                self._due = started + _PATIENCE * (time.perf_counter() - started)

    def finish(self, run: Run, spare: Path) -> None:
        """Writes the whole recording as its process ends; in `spare`, if the journal's folder has no room."""
        if self._position is not None:
            with self._writing():
                self._save_run(run, finished=True)
        # Without the folder above, nobody is waiting for this process any more.
        if self._position is None and self._folder.parent.is_dir():
            with contextlib.suppress(OSError):
                spare.parent.mkdir(0o700, parents=True, exist_ok=True)
                spare.mkdir()
                self._folder, self._written = spare, {}
                self._save_run(run, finished=True)

    def disown(self) -> None:
        """This process writes no more, be it the journal's own or a fork of that."""
        position, stack, self._position, self._stack = self._position, self._stack, None, None
        if stack is not None:
            faulthandler.disable()
        for descriptor in filter(None, (position, stack)):
            descriptor.close()

    def _admitted(self, run: Run) -> Run:
        """As much of a run as may be written."""
        return run

    def _admitted_call(self, call: Call) -> Call:
        return call

    def _admitted_parts(self, program: Program) -> Mapping[str, bytes]:
        return program.parts()

    def _author(self, finished: bool) -> Author:
        self._rank = rank_now(self._rank)
        return Author(process_name(), self._rank, finished)

    def _open(self) -> bool:
        """Whether this process is to write, and still can."""
        pid = os.getpid()
        if self._opened_by != pid:
            if not (pid == self._pid if self._own_folder else serving.is_worker()):
                return False
            self._opened_by, self._folder, self._written = pid, self._own_folder or serving.folder(), {}
            with self._writing():
                self._folder.mkdir(0o700, exist_ok=True)
                self._position = _Descriptor(self._folder / POSITION)
                # There is one `faulthandler`, and a program that has asked for it keeps it.
                if self._own_folder and (serving.is_worker() or not faulthandler.is_enabled()):
                    self._stack = _Descriptor(self._folder / serving.STACK)
                    faulthandler.enable(self._stack.number)
            self.save()
        return self._position is not None

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except OSError:
                self._give_up()

    def _give_up(self) -> None:
        """A journal without its position is known to be out of date, and saying so needs no room."""
        self._position = None
        with contextlib.suppress(OSError):
            (self._folder / POSITION).unlink()

    def _mark(self, position: bytes) -> None:
        # Mapped memory would save a system call, but a store to it kills the process if the disk is full.
        if self._position is not None and not self._position.overwrite(position):
            self._give_up()

    def _append(self, name: str, content: bytes) -> None:
        if shutil.disk_usage(self._folder).free < len(content) + ROOM_TO_LEAVE:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        with (self._folder / name).open("ab") as file:
            file.write(content)

    def _save_program(self) -> None:
        parts = self._admitted_parts(self._program) if self._program else {}
        if new := {name: content for name, content in parts.items() if self._written.get(name) != content}:
            self._append(PARTS, pickle.dumps(new))
            self._written.update(new)

    def _save_run(self, run: Run, finished: bool) -> None:
        self._replace(RUN, pickle.dumps(self._author(finished)) + pickle.dumps(self._admitted(run)))
        while self._pieces:
            (self._folder / self._pieces.popitem()[1]).unlink(missing_ok=True)

    def _replace(self, name: str, content: bytes) -> None:
        scratch = self._folder / f"new.{name}"
        scratch.unlink(missing_ok=True)
        self._append(scratch.name, content)
        scratch.replace(self._folder / name)
        self._save_program()


class _Afterword(Watcher):
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._failed: set[int] = set()

    def call_finished(self, number: int, kept: KeptCall | None, call: LiveCall) -> None:
        if kept is not None and kept.failure is not None and kept.number not in self._failed:
            self._failed.add(kept.number)
            self._journal.save()


class _Descriptor:
    """A file that stays open. The program may close every descriptor, and get this number for a file of its own."""

    def __init__(self, path: Path) -> None:
        self.number = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
        self._file = os.fstat(self.number)

    def overwrite(self, content: bytes) -> bool:
        try:
            return self._is_ours() and os.pwrite(self.number, content, 0) == len(content)
        except OSError:
            return False

    def close(self) -> None:
        with contextlib.suppress(OSError):
            if self._is_ours():
                os.close(self.number)

    def _is_ours(self) -> bool:
        return os.path.samestat(os.fstat(self.number), self._file)


def rank_now(known: int | None) -> int | None:
    """A process keeps its rank after it has left its group."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return int(torch.distributed.get_rank())
    rank = os.environ.get("RANK", "")
    return int(rank) if known is None and rank.isdecimal() and "WORLD_SIZE" in os.environ else known


def process_name() -> str:
    if multiprocessing.parent_process() is not None:
        return multiprocessing.current_process().name
    return os.path.basename(sys.argv[0]) if sys.argv and not sys.argv[0].startswith("-") else "python"
