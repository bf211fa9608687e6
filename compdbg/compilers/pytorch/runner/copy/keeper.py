"""Copies what probes need while a recording goes on, since the model may be gone by the time of the first probe."""

import functools
import itertools
import sys
import threading
import types
from collections.abc import Callable, Iterable
from typing import Any

import torch

from compdbg.compilers.pytorch.facts import roots
from compdbg.compilers.pytorch.facts.sources import cell_of, frames_above
from compdbg.compilers.pytorch.internals import modes, targets
from compdbg.compilers.pytorch.internals.dynamo import TracingContext
from compdbg.compilers.pytorch.internals.hooks import After, describe
from compdbg.compilers.pytorch.internals.options import compile_keywords
from compdbg.compilers.pytorch.record.calls.call_log import CallLog, KeptCall
from compdbg.compilers.pytorch.record.calls.observer import LiveCall
from compdbg.compilers.pytorch.record.compiles.compile_log import CompileLog
from compdbg.compilers.pytorch.record.misuse.copies import Copies
from compdbg.compilers.pytorch.record.misuse.eager_runs import EagerRuns
from compdbg.compilers.pytorch.record.misuse.exported_calls import ExportedCalls
from compdbg.compilers.pytorch.record.misuse.exported_results import ExportedResults
from compdbg.compilers.pytorch.record.misuse.late_hooks import LateHooks
from compdbg.compilers.pytorch.record.misuse.op_results import OpResults
from compdbg.compilers.pytorch.record.recorder import Recorder, Watcher
from compdbg.compilers.pytorch.runner.copy import arguments, samples
from compdbg.compilers.pytorch.runner.copy.pickling import Writer
from compdbg.compilers.pytorch.runner.copy.program import Program
from compdbg.compilers.pytorch.runner.copy.saved_call import SavedCall, weights_in

on_start: list[Callable[[int], None]] = []
"""Each is told the position of every recording that begins in this process."""
_positions = itertools.count(1)


class Keeper(Watcher):
    def __init__(self, check: bool = False, after_the_fact: bool = False) -> None:
        self._after_the_fact = after_the_fact
        self.program = Program.new(check)
        if not after_the_fact:
            self.program.position = next(_positions)
            self.program.is_own_scripts = not _is_called_by_a_library()
            for listener in on_start:
                listener(self.program.position)
        self._writer: Writer | None = Writer(self.program)
        self._lock = threading.RLock()
        self._template: int | None = None
        self._calls: CallLog | None = None
        self._traced: list[list[types.CodeType]] = []
        """The lists in which Dynamo notes the code that it traces, while it compiles."""

    def started(self, recorder: Recorder) -> None:
        self._calls = recorder.calls
        backward = functools.partial(self._backward, recorder)
        recorder.hooks.observe(targets.BACKWARD_PASS, "backward passes", backward)
        recorder.hooks.observe(targets.TRACING_CONTEXT, "the code that was traced", self._tracing)

    def call_kept(self, kept: KeptCall, call: LiveCall) -> None:
        cells = (cell_of(frame.f_code.co_filename) for frame in frames_above(call.wrapper))
        with self._lock:
            self.program.cells.update(itertools.islice(filter(None, cells), 1))
            if self._after_the_fact:
                self._keep_template(kept, call)
            else:
                self._keep(kept, call, None)

    def compile_finished(self, log: CompileLog) -> None:
        with self._lock:
            if self._writer is not None:
                if log.exported and log.failure and self._calls is not None:
                    module, given, positional, options, _ = log.exported
                    saved = SavedCall(module, options, given, positional, {}, modes.current_modes())
                    self._writer.write_call(self._calls.count, saved, [module])
                self._writer.code.note_traced(itertools.chain(*self._traced))
                self._traced = self._traced if TracingContext.try_get() else []
                self._writer.describe()

    def stopped(self) -> None:
        self.program.receive(wait=True)
        self._writer = self._calls = None

    def _tracing(self, context: Any, /, *args: Any, **kwargs: Any) -> After:
        return lambda result, error: self._traced.append(getattr(context, "traced_code", []))

    def _backward(self, recorder: Recorder, /, *args: Any, **kwargs: Any) -> After | None:
        """Nothing cheap tells which outputs a backward pass reaches, so it counts for all calls since the last."""
        if recorder.observer is None or recorder.observer.thread.call is not None:
            return None
        waiting, recorder.awaiting_backward = recorder.awaiting_backward, set()
        retains = bool(args[2] if len(args) > 2 else kwargs.get("keep_graph"))
        if retains:
            self.program.note_retained(waiting.difference(self.program.about.backward))
        self.program.note_backward(waiting)

        def after(result: Any, error: BaseException | None) -> None:
            # A kept call stands for later ones like it, and the last of those becomes a call of its own if it fails.
            if error is not None:
                calls = (each for each in recorder.calls.kept if each.number in waiting)
                self.program.note_retained(each.last or each.number for each in calls)

        return after if retains else None

    def _keep_template(self, kept: KeptCall, call: LiveCall) -> None:
        """With no recording on, one call is at hand at most. The others are that one with other sizes."""
        if call.wrapper is None:
            self._keep(kept, call, arguments.made_up(kept.leaves))
        elif self._template is None:
            self._template = kept.number
            self._keep(kept, call, None)

    def _keep(self, kept: KeptCall, call: LiveCall, made_up: dict[str, Any] | None) -> None:
        if self._writer is None:
            return
        try:
            saved = saved_call(call, made_up, self._writer.holders())
            owner = call.target.__self__ if type(call.target) is types.MethodType else call.target
            owners = [saved.options["backend"], owner]
            self._writer.write_call(kept.number, saved, owners)
        except Exception as error:
            self.program.note_problem(kept.function, describe(error))


def _is_called_by_a_library() -> bool:
    """As under a test runner, whose whole session would be the program."""
    files = (frame.f_code.co_filename for frame in frames_above(sys._getframe()))
    return any(not (roots.installed_path(file) or "compdbg/").startswith("compdbg/") for file in files)


def can_fork() -> bool:
    """A device's driver, and the threads that autograd starts for one, do not survive a fork."""
    return sys.platform == "linux" and not torch.accelerator.is_available()


def onlookers(check: bool) -> list[Watcher]:
    """Those that watch a user's program between its compiled calls. A worker makes plain calls of its own there."""
    always = [EagerRuns(), Copies(), LateHooks(), ExportedCalls(), OpResults()]
    if not check:
        return [*always, ExportedResults()]
    from compdbg.compilers.pytorch.check.promises import packages

    return [*always, ExportedResults(packages)]


def checkers(check: bool) -> list[Watcher]:
    """They go last among a recorder's watchers."""
    if not check:
        return []
    from compdbg.compilers.pytorch.check.checker import Checker

    return [Checker()]


def saved_call(call: LiveCall, made_up: dict[str, Any] | None, holders: Iterable[Any] = ()) -> SavedCall:
    """`holders` are the other objects whose weights count."""
    entry = call.entry
    if made_up is None:
        bound, positional = entry.bind(call.args, call.kwargs), len(call.args)
        given = dict(list(bound.items())[: positional + len(call.kwargs)])
    else:
        order = [*entry.parameters, *(name for name in entry.renames.values() if name != "self")]
        required = [name for name in order if name not in entry.defaults and name in (*entry.parameters, *made_up)]
        extra = {f"{entry.extra}[{index}]": each for index, each in enumerate(made_up.pop(entry.extra or "", ()))}
        given, positional = {**dict.fromkeys(required), **extra, **made_up}, len(required) + len(extra)
    defaults = {name: value for name, value in entry.defaults.items() if name not in given}
    own = vars(call.target).get("_compiled_call_impl") if issubclass(type(call.target), torch.nn.Module) else None
    in_place = own is not None and any(cell.cell_contents is call.context for cell in own.__closure__ or ())
    options, now = compile_keywords(call.context), modes.modes_within(call.context)
    with samples.unobserved():
        has_none = [weight.grad is None for weight in weights_in([call.target, *holders])]
    return SavedCall(call.target, options, given, positional, defaults, now, in_place, bool(has_none) and all(has_none))
