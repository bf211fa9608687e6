"""Writes down the sizes of every call, as the program makes them."""

import functools
import os
import signal
import threading
import warnings
from collections.abc import Callable
from pathlib import Path

from compdbg.compilers.pytorch.internals.uncompiled import never_compiled
from compdbg.compilers.pytorch.record.calls.observer import LiveCall
from compdbg.compilers.pytorch.record.calls.structure import is_packed, structure_of
from compdbg.compilers.pytorch.record.recorder import Recorder, Watcher
from compdbg.formats.traffic.spool import Spool
from compdbg.formats.traffic.writing import save_traffic
from compdbg.model.holdings import Holdings
from compdbg.process.scratch import Scratch

_ENDING = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


class TrafficLog(Watcher):
    """Adds each call to a spool, which several processes may share."""

    _recorder: Recorder

    def __init__(self, spool: Path) -> None:
        self._spool = Spool(spool)

    def started(self, recorder: Recorder) -> None:
        self._recorder = recorder

    def call_started(self, number: int, call: LiveCall) -> None:
        names, values = [], list[object]()
        for name, value, kind, _ in call.leaves:
            names.append(name)
            if kind != "tensor":
                values.append(value)
            else:
                values.append((value.shape, () if is_packed(value.shape, value.stride) else value.stride))
        function = self._recorder.calls.function_of(call).name
        self._spool.add(function, structure_of(call), (*names, *call.ambient), [*values, *call.ambient.values()])


class TrafficFile(TrafficLog):
    """Also writes the file, as the recording stops or a signal ends its process."""

    def __init__(self, destination: Path, holdings: Callable[[], Holdings]) -> None:
        self._destination, self._holdings = destination, holdings
        self._scratch, self._pid = Scratch(), os.getpid()
        super().__init__(self._scratch.folder / "traffic.jsonl")

    def started(self, recorder: Recorder) -> None:
        super().started(recorder)
        for number in _ENDING if threading.current_thread() is threading.main_thread() else ():
            if signal.getsignal(number) is signal.SIG_DFL:
                signal.signal(number, self._signalled)
                recorder.hooks.on_removal(functools.partial(self._stop_listening, number))

    def stopped(self) -> None:
        # A fork only adds to the spool.
        if os.getpid() != self._pid or not self._scratch.folder.exists():
            return
        try:
            notes = save_traffic(self._spool.path, self._destination, self._recorder.snapshot(), self._holdings)
        finally:
            self._scratch.remove()
        for note in notes:
            self._recorder.note(note)
            warnings.warn(f"compdbg: {note}", stacklevel=1)

    @never_compiled
    def _signalled(self, number: int, frame: object) -> None:
        """The signal would have ended the process without leaving the recorded block, and it still does."""
        try:
            self.stopped()
        finally:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)

    def _stop_listening(self, number: int) -> None:
        if signal.getsignal(number) == self._signalled and threading.current_thread() is threading.main_thread():
            signal.signal(number, signal.SIG_DFL)
