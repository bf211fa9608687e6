"""Counts every call, and keeps those that say something new."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from compdbg.compilers.pytorch.facts.claims import Question
from compdbg.compilers.pytorch.facts.variables import Leaf
from compdbg.compilers.pytorch.record.calls.bindings import LiveVisit
from compdbg.compilers.pytorch.record.calls.dispatch import Options, Settings, settings_now
from compdbg.compilers.pytorch.record.calls.entries import Entry
from compdbg.compilers.pytorch.record.calls.observer import LiveCall, Route
from compdbg.compilers.pytorch.record.compiles.compile_log import CompileLog
from compdbg.model import Failure, Source
from compdbg.model.kinds import CallOutcome
from compdbg.shapes import Scalar

MAX_DISTINCT_CALLS = 256
"""For each function. Past it, a call is kept only if it compiles or fails."""
MAX_FAILED_CALLS = 256


@dataclass(eq=False)
class KeptCall:
    number: int
    function: str
    entry: Entry
    leaves: list[Leaf]
    ambient: dict[str, Scalar]
    steps: list[LiveVisit]
    source: Source | None = None
    outcome: CallOutcome = "unfinished"
    seconds: float | None = None
    failure: Failure | None = None
    failed_in: CompileLog | None = None
    count: int = 1
    last: int | None = None
    rebuilt: bool = False
    compiles: list[CompileLog] = field(default_factory=list)
    """Those that it made."""
    options: set[Options] = field(default_factory=set)
    settings: Settings = field(default_factory=settings_now)
    modes: dict[Question, str] = field(default_factory=dict)
    """The global state in which it was made."""
    structure: str | None = None


@dataclass
class CalledFunction:
    """One compiled function, or one instance of a compiled module."""

    name: str
    alive: weakref.ref[Any] | None
    seen: dict[Hashable, dict[Route, KeptCall]] = field(default_factory=dict)
    """By inputs, then by the compiles that served the call."""
    failed: int = 0


class CallLog:
    def __init__(self) -> None:
        self.count = 0
        self.dropped = 0
        self.kept: list[KeptCall] = []
        self._functions: dict[Hashable, CalledFunction] = {}
        self._names: dict[str, int] = {}
        self._lock = threading.Lock()

    def next_number(self) -> int:
        with self._lock:
            self.count += 1
            return self.count

    def split(self, kept: KeptCall, number: int) -> KeptCall:
        """Gives one of the later calls that `kept` stood for an entry of its own."""
        kept.count -= 1
        if kept.last == number:
            kept.last = None
        self.kept.append(own := replace(kept, number=number, count=1, last=None))
        return own

    def function_of(self, call: LiveCall) -> CalledFunction:
        """A function is the same one however often it is given to `torch.compile` with the same options."""
        owner = call.target if isinstance(call.target, torch.nn.Module) else getattr(call.target, "__self__", None)
        key = (id(call.entry.code), id(call.entry.variant), id(owner), getattr(call.context, "_dynamic", None))
        function = self._functions.get(key)
        if function is None or (function.alive is not None and function.alive() is not owner):
            name = call.entry.name
            number = self._names[name] = self._names.get(name, 0) + 1
            alive = weakref.ref(owner) if hasattr(type(owner), "__weakref__") else None
            function = self._functions[key] = CalledFunction(name if number == 1 else f"{name}#{number}", alive)
        return function


def signature_of(call: LiveCall) -> Hashable:
    """Equal for calls that guards cannot tell apart by their inputs."""
    tensors: dict[object, int] = {}
    parts: list[object] = [*call.ambient.values()]
    for name, value, kind, identity in call.leaves:
        if kind == "tensor":
            # The batches of one data set differ in nothing but where they start.
            parts += (
                name,
                value[:2],
                value[3:-1],
                value.base and value.base[:2],
                tensors.setdefault(identity, len(tensors)),
            )
        else:
            parts += name, value, kind
    return tuple(parts)
