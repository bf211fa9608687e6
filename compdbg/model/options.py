"""The options with which a user asks for a program to be recorded, or run again."""

import numbers
import os
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, field, fields
from threading import Event
from typing import Any, get_args

from compdbg.errors import CompdbgError
from compdbg.model.finding import Finding
from compdbg.model.kinds import Depth, Mode
from compdbg.model.run import Run

MAX_BUCKETS = 256
"""Dynamo makes no more compiles for one frame."""

Factories = Mapping[str, Callable[[tuple[int, ...]], Any]]
"""For some of a call's tensors, a function that makes one of a given shape."""
Progress = Callable[[Any], None] | None
Calls = str | os.PathLike[str] | Iterable[Mapping[str, object]]
"""Traffic: a file, or the sizes of each call."""


@dataclass(frozen=True)
class RecordOptions:
    cold: bool = False
    check: bool = False
    to_probe: bool = False
    """Keep the program's process, so that probes find whatever it did to the compiler."""
    must_finish: bool = False
    """A program that a signal has asked to stop counts as partly unrecorded, however cleanly it ends."""
    stop_after: int | None = None
    """Each process ends after so many compiled calls."""
    traffic: str | None = None
    """A file for the sizes of every call."""


@dataclass(frozen=True)
class ReplayOptions:
    """Those of `probe`, `explore`, `advise` and `forecast`. docs/probes.md describes them."""

    function: str | None = None
    mode: Mode = "replay"
    depth: Depth = "run"
    inputs: Factories | None = None
    executor: Executor | None = None
    limit: int = 100
    timeout: float | None = None
    progress: Progress = None
    cancel: Event | None = field(default=None, repr=False)
    finding: Finding | None = None
    all: bool = False
    rerun: bool = False
    buckets: int = 8

    def __post_init__(self) -> None:
        for name, value, known in (("mode", self.mode, get_args(Mode)), ("depth", self.depth, get_args(Depth))):
            if value not in known:
                raise CompdbgError(f"the {name} of a probe is one of {', '.join(known)}, not {value!r}")
        if self.depth == "node" and self.mode != "replay":
            raise CompdbgError(
                f"a probe of one node lowers the recorded graph, so it cannot have the mode {self.mode!r}"
            )
        if type(self.limit) is not int or self.limit < 0:
            raise CompdbgError(f"the limit must be a whole number of compiles, not {self.limit!r}")
        if type(self.buckets) is not int or not 0 <= self.buckets <= MAX_BUCKETS:
            raise CompdbgError(f"buckets must be a number of compiles up to {MAX_BUCKETS}, not {self.buckets!r}")
        if self.executor is not None and not isinstance(self.executor, Executor):
            raise CompdbgError("executor must be a concurrent.futures.Executor; for Dask, pass client.get_executor()")
        timeout = self.timeout
        if timeout is not None and (type(timeout) is bool or not isinstance(timeout, numbers.Real) or not timeout > 0):
            raise CompdbgError(f"the timeout must be a positive number of seconds, not {timeout!r}")

    @property
    def given(self) -> list[str]:
        """The names of those that differ from their defaults."""
        return [each.name for each in fields(self) if getattr(self, each.name) != each.default]

    @property
    def is_cancelled(self) -> bool:
        return self.cancel is not None and self.cancel.is_set()

    def tell(self, note: object) -> None:
        """Of a worker's notes, only the texts are for the user."""
        if self.progress and isinstance(note, str):
            self.progress(note)

    def time_limit(self, run: Run) -> float:
        """By default, ample for the slowest recorded call on a busy machine."""
        return self.timeout or round(300 + 10 * max((call.seconds or 0 for call in run.calls), default=0))
