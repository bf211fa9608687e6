"""Writes each call to disk before it runs, so that a recording outlives a process that a signal kills."""

import mmap
import os
import pickle
import time
from collections.abc import Hashable
from dataclasses import replace
from typing import IO

from compdbg.compilers.pytorch.call_log import KeptCall, signature_of
from compdbg.compilers.pytorch.compile_log import CompileLog
from compdbg.compilers.pytorch.observer import LiveCall
from compdbg.compilers.pytorch.recorder import Recorder, Watcher
from compdbg.compilers.pytorch.variables import follows_of, input_of, values_of
from compdbg.model import Call
from compdbg.whatif import serving
from compdbg.whatif.crashes import CALLS, PARTS, POSITION, POSITION_HEADER, RUN
from compdbg.whatif.program import Program

_PATIENCE = 20
"""Unless something compiled, saving the whole run takes at most one part in this many of the time."""
_POSITION_BYTES = 4 << 20
_MAX_DESCRIBED = 1024


class Journal(Watcher):
    """`crashes.recover` reads what this writes. It goes after the keeper whose program it is given."""

    _recorder: Recorder
    _position: mmap.mmap

    def __init__(self, program: Program | None = None) -> None:
        self._program = program
        self._written: dict[str, bytes] = {}
        self._owner: int | None = None
        self._files: dict[str, IO[bytes]] = {}
        self._described: dict[Hashable, bytes] = {}
        self._length = 0
        self._due = 0.0
        self._compiled = False

    def started(self, recorder: Recorder) -> None:
        self._recorder = recorder

    def call_started(self, number: int, call: LiveCall) -> None:
        if not self._open():
            return
        key = (name := self._recorder.calls.function_of(call).name, signature_of(call))
        if len(self._described) > _MAX_DESCRIBED:
            self._described.clear()
        described = self._described.get(key) or self._described.setdefault(key, pickle.dumps(_call(name, call)))
        self._length = len(described)
        self._position[POSITION_HEADER.size : POSITION_HEADER.size + self._length] = described
        POSITION_HEADER.pack_into(self._position, 0, number, True, self._length)

    def call_kept(self, kept: KeptCall, call: LiveCall) -> None:
        if self._open():
            self._save_program()

    def compile_started(self, log: CompileLog) -> None:
        self._save_run()

    def compile_finished(self, log: CompileLog) -> None:
        self._compiled = True
        self._save_run()

    def call_finished(self, number: int, kept: KeptCall | None, call: LiveCall) -> None:
        if not self._open():
            return
        POSITION_HEADER.pack_into(self._position, 0, number, False, self._length)
        is_new = kept is not None and kept.number == number
        if self._compiled or (is_new and (call.error is not None or time.perf_counter() > self._due)):
            self._compiled = False
            self._save_run()
        elif kept is not None and is_new:
            self._append(CALLS, replace(_call(kept.function, call), number=number, outcome=kept.outcome))

    def _open(self) -> bool:
        """Each fork of a worker keeps a journal of its own; a process that the user's program forks keeps none."""
        if serving.is_worker() and self._owner != os.getpid():
            self._owner, self._written = os.getpid(), {}
            self._files = {
                name: (serving.folder() / name).open("w+b", buffering=0) for name in (CALLS, PARTS, POSITION)
            }
            self._files[POSITION].truncate(_POSITION_BYTES)
            # A store to mapped memory costs no system call, and reaches the file even if the process dies.
            self._position = mmap.mmap(self._files[POSITION].fileno(), 0)
            self._save_run()
        return serving.is_worker()

    def _append(self, name: str, record: object) -> None:
        self._files[name].write(pickle.dumps(record))

    def _save_program(self) -> None:
        parts = self._program.parts() if self._program else {}
        if new := {name: content for name, content in parts.items() if self._written.get(name) != content}:
            self._append(PARTS, new)
            self._written.update(new)

    def _save_run(self) -> None:
        if self._open():
            started, scratch = time.perf_counter(), serving.folder() / f"{RUN}.new"
            scratch.write_bytes(pickle.dumps(self._recorder.snapshot()))
            scratch.replace(serving.folder() / RUN)
            self._save_program()
            self._due = started + _PATIENCE * (time.perf_counter() - started)


def _call(function: str, call: LiveCall) -> Call:
    aliases = {new: old for old, new in call.entry.renames.items()}
    inputs = tuple(input_of(leaf, aliases.get(leaf.name)) for leaf in call.leaves)
    return Call(0, function, inputs, values_of(call.leaves) | call.ambient, follows_of(call.leaves), "unfinished")
