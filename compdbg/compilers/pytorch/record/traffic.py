"""Writes down the sizes of every call, as the program makes them."""

import json
from pathlib import Path

from compdbg.compilers.pytorch.record.calls.observer import LiveCall
from compdbg.compilers.pytorch.record.recorder import Recorder, Watcher
from compdbg.shapes import names


class TrafficLog(Watcher):
    """Each call is one line of JSON at the end of `spool`, which several processes may share."""

    def __init__(self, spool: Path) -> None:
        self._spool = spool

    def started(self, recorder: Recorder) -> None:
        self._calls = recorder.calls

    def call_started(self, number: int, call: LiveCall) -> None:
        tensors = (leaf for leaf in call.leaves if leaf.kind == "tensor")
        sizes = {names.size(leaf.name, dim): size for leaf in tensors for dim, size in enumerate(leaf.value.shape)}
        with self._spool.open("a") as file:
            file.write(json.dumps({"function": self._calls.function_of(call).name, **sizes}) + "\n")
