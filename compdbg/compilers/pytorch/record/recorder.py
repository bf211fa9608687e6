"""One recording, from the moment its hooks go in until they are gone."""

from __future__ import annotations

import contextlib
import operator
import threading
import time
import traceback
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import torch

from compdbg.compilers.pytorch.facts import stacks
from compdbg.compilers.pytorch.facts.builder import Identifiers
from compdbg.compilers.pytorch.facts.error_chains import chain_of
from compdbg.compilers.pytorch.facts.sources import frames_above, place_of
from compdbg.compilers.pytorch.internals.backend import without_disk_caches
from compdbg.compilers.pytorch.internals.hooks import Hooks
from compdbg.compilers.pytorch.internals.interrupts import is_interruption
from compdbg.compilers.pytorch.internals.scopes import global_state
from compdbg.compilers.pytorch.record.cache_hooks import CacheHooks
from compdbg.compilers.pytorch.record.callers import Callers
from compdbg.compilers.pytorch.record.calls.call_log import (
    MAX_DISTINCT_CALLS,
    MAX_FAILED_CALLS,
    CalledFunction,
    CallLog,
    KeptCall,
    signature_of,
)
from compdbg.compilers.pytorch.record.calls.observer import LiveCall, Observer, Route
from compdbg.compilers.pytorch.record.calls.structure import structure_of
from compdbg.compilers.pytorch.record.compile_hooks import CompileHooks
from compdbg.compilers.pytorch.record.compiles.compile_log import CompileLog
from compdbg.compilers.pytorch.record.cuda_graph_hooks import CudaGraphHooks
from compdbg.compilers.pytorch.record.errors.backward_errors import backward_compile_id
from compdbg.compilers.pytorch.record.errors.runtime_errors import ran_compiled_code, runtime_failure
from compdbg.compilers.pytorch.record.export_hooks import ExportHooks
from compdbg.compilers.pytorch.record.inductor_hooks import InductorHooks
from compdbg.compilers.pytorch.record.size_hooks import SizeHooks
from compdbg.compilers.pytorch.record.snapshot import snapshot
from compdbg.compilers.pytorch.record.tuning_hooks import TuningHooks
from compdbg.model import Failure, Run
from compdbg.model.ending import Ending

MAX_FAILURES = 32
_LOG = operator.attrgetter("log")
_BACKENDS_HOOKS = (InductorHooks, CacheHooks, CudaGraphHooks, TuningHooks)
_lock = threading.Lock()
_observer: Observer | None = None


class Watcher:
    """Something that goes along with a recording. Whatever it raises becomes a note, not the user's error."""

    def started(self, recorder: Recorder) -> None:
        """`recorder.hooks` takes patches that should last as long as the recording."""

    def call_started(self, number: int, call: LiveCall) -> None:
        """Before every call runs."""

    def call_kept(self, kept: KeptCall, call: LiveCall) -> None:
        """Before a call with new inputs runs, or when a call that seemed known begins to compile or turns out new."""

    def compile_started(self, log: CompileLog) -> None: ...

    def compile_finished(self, log: CompileLog) -> None:
        """Again after a backward graph that was compiled late."""

    def call_finished(self, number: int, kept: KeptCall | None, call: LiveCall) -> None:
        """`kept` is the call itself or the earlier one that stands for it; None past the cap."""

    def error_escaped(self, error: BaseException) -> None:
        """An error left the recorded code, from a compiled call or from elsewhere."""

    def failures_changed(self) -> None:
        """Of those that belong to no call or compile."""

    def stopped(self) -> None: ...


@dataclass(slots=True)
class _Running:
    number: int
    function: CalledFunction
    signature: Hashable
    kept: KeptCall | None = None
    alike: dict[Route, KeptCall] | None = None


class Recorder:
    def __init__(self, cold: bool = False, watchers: Sequence[Watcher] = (), with_backend: bool = True) -> None:
        """A run that has no backend is spared the import of Inductor."""
        self.calls = CallLog()
        self.hooks = Hooks(self.note)
        self.changes = 0
        """Grows with every event, so that a snapshot can be reused until it does."""
        self.awaiting_backward: set[int] = set()
        """The kept calls that ran with gradients on since somebody last emptied this."""
        self.compared: int | None = None
        """How many calls a watcher has compared with eager mode."""
        self._cold, self._with_backend = cold, with_backend
        self._listening = {
            event: [each for each in watchers if getattr(type(each), event) is not default]
            for event, default in vars(Watcher).items()
            if not event.startswith("_")
        }
        self._running: dict[LiveCall, _Running] = {}
        self._made: dict[CompileLog, int | None] = {}
        self._notes: dict[str, None] = {}
        self._failures: dict[Hashable, Failure] = {}
        self._latest: KeptCall | None = None
        self._ending: Ending | None = None
        self.observer: Observer | None = None
        self._callers: Callers | None = None

    def start(self) -> None:
        try:
            self._attach()
            if self._cold:
                torch.compiler.reset()
                patches = contextlib.ExitStack()
                self.hooks.on_removal(patches.close)
                # torch keeps a patch in the context that made it. That of a cell with `await` ends before we stop.
                patches.enter_context(contextlib.suppress(AssertionError))
                patches.enter_context(without_disk_caches())
            self._tell("started", self)
        except BaseException:
            self._detach()
            raise

    def stop(self) -> Run:
        """Removes the hooks, and returns what was recorded."""
        try:
            self._tell("stopped")
            self.hooks.remove()
            return self.snapshot()
        finally:
            self._detach()

    def _attach(self) -> None:
        global _observer  # noqa: PLW0603 (torch has one set of hooks, however many recordings are open)
        with _lock:
            self.observer = observer = _observer or Observer()
            if _observer is None:
                compiles = CompileHooks(observer)
                exports = ExportHooks(observer)
                installs = [observer.watch_calls, compiles.install, SizeHooks(observer).install, exports.install]
                if self._with_backend:
                    installs += [it(observer, compiles).install for it in _BACKENDS_HOOKS]
                    installs.append(exports.install_for_inductor)
                for install in installs:
                    observer.hooks.safely("compiles", install)
            _observer = observer
            self._callers = Callers(self.hooks, observer.cache.sources)
            self._notes.update(dict.fromkeys(observer.missing))
            observer.listeners = [*observer.listeners, self]

    def _detach(self) -> None:
        global _observer  # noqa: PLW0603
        observer, self.observer = self.observer, None
        with _lock:
            if observer is not None:
                observer.listeners = [each for each in observer.listeners if each is not self]
                if not observer.listeners:
                    _observer = None
                    observer.hooks.remove()
        self.hooks.remove()
        self._running.clear()
        self._made.clear()

    def snapshot(self, names: Identifiers | None = None, function: str | None = None) -> Run:
        """What has been recorded so far, without findings; with `function`, only its calls and their frames."""
        run, kept, made = None, self.calls.kept, self._made
        if function is not None:
            kept = [each for each in kept if each.function == function]
            frames = {step.frame for call in kept for step in call.steps} | {
                log.frame for call in kept for log in call.compiles
            }
            made = {log: number for log, number in made.items() if log.frame in frames}
        callers = tuple(self._callers.found.values()) if self._callers else ()
        failures = tuple(self._failures.values())
        if self.observer is not None:
            collected = (self.observer.cache, kept, made, self.calls.count, names, callers, failures)
            run = self.hooks.safely("the summary", snapshot, "recording", *collected)
        notes = list(self._notes)
        if self.calls.dropped:
            notes.append(
                f"{self.calls.dropped} calls were counted but not kept: they compiled nothing, "
                f"and their function already had {MAX_DISTINCT_CALLS} distinct calls."
            )
        run = replace(run or Run("recording"), compared=self.compared, callers=callers, ending=self._ending)
        return run.with_notes(notes)

    def function_that_made(self, log: CompileLog) -> str | None:
        number = self._made.get(log)
        return next((each.function for each in reversed(self.calls.kept) if each.number == number), None)

    def note(self, text: str) -> None:
        self._notes[text] = None

    def set_failure(self, key: Hashable, failure: Failure | None) -> None:
        """One that belongs to no call or compile. It replaces the one with that key, and None withdraws that."""
        if self._failures.get(key) == failure or (key not in self._failures and len(self._failures) >= MAX_FAILURES):
            return
        if failure is None:
            del self._failures[key]
        else:
            self._failures[key] = failure
        self.changes += 1
        self._tell("failures_changed")

    def error_escaped(self, error: BaseException) -> None:
        """An error left the recorded code. One from a compiled backward graph was raised outside any call."""
        self.hooks.safely("the error", self._backward_failed, error)
        self.hooks.safely("the error", self._ended_in, error)
        self._tell("error_escaped", error)

    def _ended_in(self, error: BaseException) -> None:
        if self.observer is None or (isinstance(error, SystemExit) and error.code in (0, None)):
            return
        places = [place_of(frame)._replace(line=line) for frame, line in traceback.walk_tb(error.__traceback__)]
        source = self.observer.cache.sources.at(stacks.own_place(places))
        self._ending = Ending(exception=type(error).__name__, source=source and replace(source, text=None))
        self.changes += 1

    def _backward_failed(self, error: BaseException) -> None:
        chain, kept = chain_of(error), self._latest
        outside = all(place.function != "compile_wrapper" for place in chain.places)
        if kept is None or self.observer is None or not outside or not ran_compiled_code(chain):
            return
        if (torch_id := backward_compile_id(chain)) is not None:
            # The pass may go through several compiled functions, and the last to be called need not be the one.
            served = (each for each in self.calls.kept if any(s.log and s.log.torch_id == torch_id for s in each.steps))
            kept = max(served, key=lambda each: each.last or each.number, default=kept)
        if kept.last is not None and kept.failure is None:
            # It was the last of several like calls that failed, and the others did not.
            kept = self._latest = self.calls.split(kept, kept.last)
        logs = [step.log for step in kept.steps if step.log]
        if isinstance(error, Exception) and not any(log.failure for log in self._made):
            kept.failure = runtime_failure(chain, logs, self.observer.cache.sources)
        kept.outcome = "error"
        self.changes += 1

    def call_started(self, call: LiveCall) -> None:
        self.changes += 1
        self._ending = None
        running = _Running(self.calls.next_number(), self.calls.function_of(call), signature_of(call))
        self._running[call] = running
        if self._listening["call_started"]:
            self._tell("call_started", running.number, call)
        seen = running.function.seen
        running.alike = seen.get(running.signature)
        call.expected = running.alike or call.expected
        if running.alike is None and len(seen) < MAX_DISTINCT_CALLS:
            self._keep(running, call)

    def compile_started(self, log: CompileLog, call: LiveCall | None) -> None:
        running = self._running.get(call) if call else None
        self._made[log] = running.number if running else self.calls.next_number() if log.backend == "export" else None
        if running and call:
            if log not in call.compiles:
                call.compiles.append(log)
            self._keep(running, call)
        self.changes += 1
        self._tell("compile_started", log)

    def compile_finished(self, log: CompileLog) -> None:
        self.changes += 1
        self._tell("compile_finished", log)

    def call_finished(self, call: LiveCall) -> None:
        running = self._running.pop(call, None)
        if running is None:
            return
        self.changes += 1
        function = running.function
        path = (type(call.error), *map(_LOG, call.steps))
        same = running.alike or function.seen.get(running.signature, {})
        kept = running.kept
        if kept is None and (kept := same.get(path)) is not None:
            kept.count, kept.last = kept.count + 1, running.number
            self._note_caller(running.number, kept, call)
        elif kept or (same and len(same) < MAX_DISTINCT_CALLS) or (call.error and function.failed < MAX_FAILED_CALLS):
            kept = self._keep(running, call)
            if not call.compiles:
                # A call that compiled stands for no other: the next one like it reuses, and is kept too.
                function.seen.setdefault(running.signature, {})[path] = kept
            function.failed += call.error is not None
            self._conclude(kept, call)
        else:
            self.calls.dropped += 1
        self._latest = kept or self._latest
        if kept is not None and call.error is None and call.ambient["grad_enabled"]:
            self.awaiting_backward.add(kept.number)
        if self._listening["call_finished"]:
            self._tell("call_finished", running.number, kept, call)

    def _keep(self, running: _Running, call: LiveCall) -> KeptCall:
        if running.kept is None and self.observer is not None:
            call.follow()
            caller = stacks.users_place([place_of(frame) for frame in frames_above(call.wrapper)])
            source = self.observer.cache.sources.at(caller)
            name = running.function.name
            running.kept = KeptCall(running.number, name, call.entry, call.leaves, call.ambient, call.steps, source)
            running.kept.compiles, running.kept.options = call.compiles, call.options
            running.kept.modes, running.kept.structure = global_state(), structure_of(call)
            self.calls.kept.append(running.kept)
            self._note_caller(running.number, running.kept, call)
            self.changes += 1
            self._tell("call_kept", running.kept, call)
        assert running.kept is not None
        return running.kept

    def _note_caller(self, number: int, kept: KeptCall, call: LiveCall) -> None:
        if self._callers is not None:
            self.hooks.safely("where calls are made", self._callers.note, number, kept, call)

    def _conclude(self, kept: KeptCall, call: LiveCall) -> None:
        kept.seconds = round(time.perf_counter() - call.started, 6)
        logs = [step.log for step in call.steps if step.log]
        for frame in {step.frame for step in call.steps} if self.observer else ():
            frame.alive = self.observer.cache.adopt(frame) if self.observer else []
        if call.error is None:
            served = any(log.code for log in logs)
            kept.outcome = "compile" if any(log.code for log in call.compiles) else "reuse" if served else "eager"
        elif isinstance(call.error, Exception) and not is_interruption(call.error):
            kept.outcome = "error"
            raised = any(log.failure and not log.failure.suppressed for log in call.compiles)
            if not raised and self.observer is not None:
                kept.failure = runtime_failure(chain_of(call.error), logs, self.observer.cache.sources)

    def _tell(self, event: str, *details: object) -> None:
        for watcher in self._listening[event]:
            self.hooks.safely(type(watcher).__name__, getattr(watcher, event), *details)
