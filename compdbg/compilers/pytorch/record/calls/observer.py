"""Watches the calls of compiled functions. One observer serves all the recordings that are open."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any, Protocol

import torch

from compdbg.compilers.pytorch.facts.sources import frames_above
from compdbg.compilers.pytorch.facts.variables import Leaf
from compdbg.compilers.pytorch.internals import targets
from compdbg.compilers.pytorch.internals.dynamo import native
from compdbg.compilers.pytorch.internals.hooks import Hooks, is_observing
from compdbg.compilers.pytorch.internals.interrupts import Arrivals, Unraising
from compdbg.compilers.pytorch.internals.leaves import find_leaves
from compdbg.compilers.pytorch.internals.uncompiled import never_compiled
from compdbg.compilers.pytorch.record.calls.bindings import Linker, LiveVisit
from compdbg.compilers.pytorch.record.calls.dispatch import Options, is_skipped, options_of
from compdbg.compilers.pytorch.record.calls.entries import Entries, Entry
from compdbg.compilers.pytorch.record.calls.frame_locals import Peek, Spotter, is_idle, is_ours, stop_peeking
from compdbg.compilers.pytorch.record.calls.live_cache import LiveCache
from compdbg.compilers.pytorch.record.calls.unguarded import Unguarded
from compdbg.compilers.pytorch.record.compiles.compile_log import CompileLog, FrameLog
from compdbg.shapes import Scalar

MAX_STEPS = 1000

Route = tuple[Any, ...]
"""How a call went: the type of its error, then the compile of each of its frames."""


@dataclass(eq=False)
class LiveCall:
    """A call that is running. Nothing may hold it afterwards, since it holds the user's arguments."""

    wrapper: FrameType | None
    """The frame of torch's `compile_wrapper`."""
    context: Any
    """The `OptimizeContext` that `torch.compile` made, which has its options."""
    target: Any
    """The module or function that was compiled."""
    entry: Entry
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    leaves: list[Leaf]
    ambient: dict[str, Scalar]
    steps: list[LiveVisit] = field(default_factory=list)
    compiles: list[CompileLog] = field(default_factory=list)
    """Those that were made during the call."""
    linker: Linker | None = None
    """Set if the call is new enough to be worth following into its frames."""
    expected: Mapping[Route, Any] | None = None
    """Earlier calls like it, by how they went. If it begins with another compile, it is new after all."""
    on_graph: Callable[[FrameType], None] | None = None
    """Told of the frame of each `torch.compiler.disable` wrapper that the call enters. Compiled graphs run in one."""
    error: BaseException | None = None
    handling: BaseException | None = None
    started: float = 0.0
    entered: bool = False
    options: set[Options] = field(default_factory=set)
    """Those of its own `torch.compile` and of any that it calls, once it is followed."""
    unguarded: Unguarded | None = None
    """Set if it has been followed from its first frame on."""

    @property
    def first_entry(self) -> Entry | None:
        """The entry, until its frame has run. A decorator's code may run again, round other functions."""
        return None if self.steps and self.entry.variant is not None else self.entry

    def known_steps(self) -> list[LiveVisit]:
        """Those of the latest call like it that ran a compile."""
        # Not a generator: Python drops an interrupt that lands while an unfinished one is closed.
        known = [kept.steps for kept in (self.expected or {}).values() if kept.steps]
        return known[-1] if known else []

    def follow(self) -> None:
        if self.linker is None:
            self.linker = Linker(self.leaves, self.ambient, self.target)
            self.options.add(options_of(self.context))

    def enters(self, wrapper: FrameType) -> None:
        """It calls another compiled function."""
        if self.linker is not None:
            self.options.add(options_of(wrapper.f_locals.get("self")))

    def add_step(self, frame: FrameLog, log: CompileLog | None) -> LiveVisit:
        step = LiveVisit(frame, log, not self.steps and self.entry.direct and frame.code is self.entry.code)
        step.fed_by = self.unguarded.feeder if self.unguarded else None
        if len(self.steps) < MAX_STEPS:
            self.steps.append(step)
        return step

    def parent_of(self, frame: FrameType | None) -> LiveVisit | None:
        """The step whose compiled code is the nearest of a frame's callers."""
        codes = {id(step.log.code()): step for step in self.steps if step.log and step.log.code}
        while frame is not None and frame is not self.wrapper:
            if id(frame.f_code) in codes:
                return codes[id(frame.f_code)]
            frame = frame.f_back
        return self.steps[0] if len(self.steps) > 1 and self.steps[0].log and self.steps[0].log.skipped else None


def describe_call(wrapper: FrameType, entries: Entries | None = None) -> LiveCall:
    """The call that a frame of torch's `compile_wrapper` is making, or made."""
    names = wrapper.f_locals
    args, kwargs = names["args"], names["kwargs"]
    entry, target = (entries or Entries()).of(names["fn"])
    ambient: dict[str, Scalar] = {"grad_enabled": torch.is_grad_enabled()}
    if isinstance(target, torch.nn.Module):
        ambient["training"] = bool(object.__getattribute__(target, "__dict__").get("training"))
    leaves = find_leaves(entry.bind(args, kwargs))
    return LiveCall(wrapper, names.get("self"), target, entry, args, kwargs, leaves, ambient, [], [])


class Listener(Protocol):
    def call_started(self, call: LiveCall) -> None: ...
    def compile_started(self, log: CompileLog, call: LiveCall | None) -> None: ...
    def compile_finished(self, log: CompileLog) -> None: ...
    def call_finished(self, call: LiveCall) -> None: ...
    def note(self, text: str) -> None: ...


class _PerThread(threading.local):
    call: LiveCall | None = None
    compiling: CompileLog | None = None


class Observer:
    def __init__(self) -> None:
        self.listeners: list[Listener] = []
        self.cache = LiveCache()
        self.hooks = Hooks(self.note)
        self.thread = _PerThread()
        self.missing: list[str] = []
        """Notes from before there was a listener, about hooks that this torch lacks."""
        self._spots = False
        """This torch does not announce compiled frames."""
        self.arrivals = Arrivals()
        self._entries = Entries()
        self._on_code = Unraising(self._announced)
        self._next_callback: Callable[[CodeType], None] | None = None

    def note(self, text: str) -> None:
        for listener in self.listeners:
            listener.note(text)
        if not self.listeners:
            self.missing.append(text)

    def watch_calls(self) -> None:
        self.hooks.on_removal(self.arrivals.close)
        self.arrivals.listen()
        self.hooks.replace(targets.CALL_STARTS, "calls", self._on_start)
        self.hooks.replace(targets.CALLBACK_IS_SET, "calls", self._on_switch)
        self.hooks.on_removal(stop_peeking)
        if not hasattr(native, "set_bytecode_debugger_callback"):
            self._spots = True
            self.note(
                "This version of torch does not tell which compile serves a call, so a call with the inputs of an "
                "earlier one is taken to reuse the same compiles."
            )
            return
        self._next_callback = native.get_bytecode_debugger_callback()

        def undo() -> None:
            if native.get_bytecode_debugger_callback() is self._on_code:
                native.set_bytecode_debugger_callback(self._next_callback)

        self.hooks.on_removal(undo)
        native.set_bytecode_debugger_callback(self._on_code)

    def _announced(self, code: CodeType) -> None:
        if (call := self.thread.call) is not None and self.hooks.active:
            self.hooks.safely("calls", self._frame_starts, call, code)
        if self._next_callback is not None:
            self._next_callback(code)

    def spot_frames(self, on: bool) -> None:
        """Looks out for the frames of a call that is followed. It would only slow a compile down."""
        call, profile = self.thread.call, sys.getprofile()
        if is_idle() or (self._spots and is_ours(profile)):
            sys.setprofile(self._lookout(call.unguarded) if on and call and call.linker else None)

    def _lookout(self, unguarded: Unguarded | None) -> Callable[..., None] | None:
        """The profile function for the time between compiled frames."""
        if self._spots:
            return Spotter(self._announced, unguarded).event
        return unguarded.event if unguarded else None

    def _on_start(self, original: Callable[..., Any]) -> Callable[..., Any]:
        def callback_from_stance(callback: Any) -> Any:
            thread = self.thread
            if callback and self.hooks.active and (caller := sys._getframe(1)).f_code.co_name == "compile_wrapper":
                if thread.call is not None or thread.compiling is not None:
                    self.hooks.safely("calls", self._drop_interrupted, caller)
                if thread.call is None and thread.compiling is None:
                    self.hooks.safely("calls", self._call_starts, caller)
                elif thread.call is not None and thread.compiling is None:
                    self.hooks.safely("calls", thread.call.enters, caller)
            elif callback is None and (call := thread.call) and call.on_graph and thread.compiling is None:
                self.hooks.safely("calls", call.on_graph, sys._getframe(1))
            return original(callback)

        return never_compiled(callback_from_stance)

    def _on_switch(self, original: Callable[..., Any]) -> Callable[..., Any]:
        """A `compile_wrapper` switches Dynamo on just after a call starts, and back in its last `finally`."""

        def maybe_set_eval_frame(callback: Any) -> Any:
            try:
                call = self.thread.call
                if call is not None and call.wrapper is sys._getframe(1):
                    # An error, such as that for a mistyped stance, can come before Dynamo is switched on.
                    if call.entered or sys.exc_info()[1] is not call.handling:
                        self.thread.call = None
                        self.hooks.safely("calls", self._call_ends, call, sys.exc_info()[1])
                    call.entered = True
            finally:
                prior = original(callback)
            if (interrupt := self._on_code.held) is not None:
                self._on_code.held = None
                raise interrupt
            return prior

        # torch undoes any switch that is made within a frame whose callees are never compiled.
        return never_compiled(maybe_set_eval_frame, callees=False)

    def _drop_interrupted(self, wrapper: FrameType) -> None:
        """An interrupt can cut short the very hook that ends a call or a compile. The stack shows what still runs."""
        thread, stack = self.thread, frames_above(wrapper)
        if not any(map(is_observing, stack)):
            thread.compiling = None
        # The blank call behind which the check runs code has no wrapper.
        if (call := thread.call) is not None and call.wrapper is not None and call.wrapper not in stack:
            thread.call = None
            self._call_ends(call, KeyboardInterrupt())

    def _call_starts(self, wrapper: FrameType) -> None:
        self.arrivals.pressed()  # One that came before this call was not lost in its guards.
        call = describe_call(wrapper, self._entries)
        call.handling = sys.exc_info()[1]
        for listener in self.listeners:
            listener.call_started(call)
        self.thread.call = call
        if call.linker is not None and is_idle():
            call.unguarded = Unguarded(self.hooks, self.cache, call.entry.code)
            self.spot_frames(True)
        call.started = time.perf_counter()

    def _call_ends(self, call: LiveCall, error: BaseException | None) -> None:
        if call.linker is not None:
            stop_peeking()
        call.error = None if error is call.handling else error
        try:
            if self._spots and call.linker is None and (known := call.known_steps()):
                call.steps = known
            elif not (call.steps and call.steps[0].frame.code is call.entry.code):
                self._add_eager_entry(call)
            if call.unguarded is not None:
                call.unguarded.finish(call.steps)
            for listener in self.listeners:
                listener.call_finished(call)
        finally:
            # The traceback holds the wrapper's frame, which must not lead back to the error.
            call.error = call.handling = call.wrapper = None

    def _add_eager_entry(self, call: LiveCall) -> None:
        """Nothing tells of a frame that runs eagerly, but every call runs the first one."""
        frame = self.cache.known_frame(call.entry)
        if frame is None and not call.steps:
            frame = self.cache.frame(call.entry.code, call.entry)
            self.cache.adopt(frame)
        if frame is not None and frame.compiles and call.entry.direct:
            log = frame.kin[-1] if is_skipped(frame) else None
            call.steps.insert(0, LiveVisit(frame, log, direct=True))

    def _frame_starts(self, call: LiveCall, code: CodeType) -> None:
        log = self.cache.known(code)
        if log is None and (log := self.cache.find(code, call.first_entry)) is None:
            return
        if self.thread.compiling is not None:
            return
        if not call.steps and call.expected:
            for path in call.expected:
                if len(path) > 1 and path[1] is log:
                    break
            else:
                call.follow()
        step = call.add_step(log.frame, log)
        if call.linker is not None and len(call.steps) < MAX_STEPS and is_idle():
            if step.direct and call.unguarded is None:
                call.unguarded = Unguarded(self.hooks, self.cache, call.entry.code)
            afterwards = self._lookout(None if step.direct and not log.breaks else call.unguarded)
            sys.setprofile(Peek(self.hooks, call.linker, step, code, call.parent_of, afterwards, call.unguarded).event)
