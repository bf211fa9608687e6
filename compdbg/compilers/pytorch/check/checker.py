"""Goes along with a recording, and compares its calls with eager mode."""

from __future__ import annotations

import contextlib
import functools
import threading
import time
import weakref
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field, replace
from types import FrameType
from typing import Any, TypeVar

from compdbg.compilers.pytorch.check.captured import GraphRun, Graphs
from compdbg.compilers.pytorch.check.copies import Uncomparable
from compdbg.compilers.pytorch.check.failures import graph_failure, refusal_failure, tracing_failure
from compdbg.compilers.pytorch.check.graph_runs import Comparison, compare
from compdbg.compilers.pytorch.check.loans import Lender
from compdbg.compilers.pytorch.check.locating import Location, blame_cached_op, blame_custom_op, first_guess, locate
from compdbg.compilers.pytorch.check.private_compiles import Piece
from compdbg.compilers.pytorch.check.promises.custom_ops import has_custom_op
from compdbg.compilers.pytorch.check.refusals import Refusal, find_refusal
from compdbg.compilers.pytorch.check.rules import RULES, Blamer, GraphCase
from compdbg.compilers.pytorch.check.sandbox import COMPILING_SECONDS, Sandbox, no_clone, owns_process, reason_of
from compdbg.compilers.pytorch.check.sharing import check_shareable
from compdbg.compilers.pytorch.check.tolerance import Difference
from compdbg.compilers.pytorch.check.tracing_faults import Parting, find_parting
from compdbg.compilers.pytorch.check.whole_call import EagerRaises, WholeCall
from compdbg.compilers.pytorch.internals import targets
from compdbg.compilers.pytorch.internals.dispatcher import without_torch_functions
from compdbg.compilers.pytorch.internals.hooks import describe
from compdbg.compilers.pytorch.internals.interrupts import is_interruption
from compdbg.compilers.pytorch.internals.leaves import tensors_in
from compdbg.compilers.pytorch.record.calls.call_log import KeptCall, signature_of
from compdbg.compilers.pytorch.record.calls.entries import entry_of
from compdbg.compilers.pytorch.record.calls.observer import LiveCall
from compdbg.compilers.pytorch.record.compiles.compile_log import CompileLog
from compdbg.compilers.pytorch.record.recorder import Recorder, Watcher
from compdbg.model import Failure

ALWAYS_COMPARED = 16
"""Calls with the same sizes after this many are compared at powers of two, so that a long run stays affordable."""
MAX_GRAPH_RUNS = 32
"""In one call. Each holds a copy of its inputs until the call ends."""

T = TypeVar("T")


@dataclass
class _Pending:
    """A call that is running, and will be compared."""

    function: str
    whole: WholeCall | None = None
    runs: list[GraphRun] = field(default_factory=list)
    all_graphs: bool = True


class Checker(Watcher):
    def __init__(self, locate: bool = True, disposable: bool = False) -> None:
        """Without `locate` nothing is compiled to find the op. In a `disposable` process, anything may run twice."""
        self.compared: dict[int, str] = {}
        """The calls that were compared as a `whole`, or in all of their `graphs`."""
        self.gaps: list[str] = []
        """What was not compared, and why."""
        self._locate, self._sandbox = locate, Sandbox(disposable)
        self._graphs, self._lender = Graphs(), Lender()
        self._pending: weakref.WeakKeyDictionary[LiveCall, _Pending] = weakref.WeakKeyDictionary()
        self._rules = [rule(self) for rule in RULES]
        self._seen: Counter[Hashable] = Counter()
        self._calls = self._passed_over = 0
        self._located: dict[tuple[CompileLog, bool], Location] = {}
        self._lock = threading.RLock()

    def started(self, recorder: Recorder) -> None:
        assert recorder.observer is not None
        self._recorder, self._observer = recorder, recorder.observer
        self._graphs.watch(recorder.hooks, self._observer)
        self._sandbox.hooks = [recorder.hooks, self._observer.hooks]
        recorder.hooks.observe(targets.BACKWARD_PASS, "the check of training", self._backward_starts)
        recorder.compared = 0

    def _backward_starts(self, *args: Any, **kwargs: Any) -> None:
        """An optimizer's step is likely to follow, and a comparison that is still to come needs the old weights."""
        with self.noting("Gradients may not be compared with eager mode"), without_torch_functions():
            self._lender.expect_writes()

    def _lender_now(self) -> Lender | None:
        """Only a clone can be lent the program's memory."""
        return None if self._sandbox.disposable or no_clone() else self._lender

    def call_started(self, number: int, call: LiveCall) -> None:
        self._catch_up()
        function = self._recorder.calls.function_of(call).name
        key = (function, signature_of(call))
        self._seen[key] += 1
        self._calls += 1
        if self._seen[key] > ALWAYS_COMPARED and self._seen[key].bit_count() > 1:
            self._passed_over += 1
            return
        pending = self._pending[call] = _Pending(function)
        call.on_graph = functools.partial(self._graph_starts, weakref.ref(call), pending)
        with self.noting(_WHOLE.format(function)), without_torch_functions():
            self._sandbox.require_own_process()
            pending.whole = WholeCall(call, self._lender_now())

    def _graph_starts(self, alive: weakref.ref[LiveCall], pending: _Pending, frame: FrameType) -> None:
        complete, pending.all_graphs = pending.all_graphs, False
        with self.noting(_GRAPH.format(pending.function)), without_torch_functions():
            if (call := alive()) is not None and (log := self._graphs.log_of(call, frame)) is not None:
                if len(pending.runs) >= MAX_GRAPH_RUNS:
                    raise Uncomparable(f"the call ran more than {MAX_GRAPH_RUNS} graphs")
                pending.runs.append(self._graphs.run_of(call, log, frame, self._lender_now()))
            pending.all_graphs = complete

    def call_finished(self, number: int, kept: KeptCall | None, call: LiveCall) -> None:
        pending, call.on_graph = self._pending.pop(call, None), None
        if pending is None or call.error is not None or call.wrapper is None:
            return None
        blame = self._blamer(number, kept, call, pending.function)
        seconds = _patience(time.perf_counter() - call.started)
        with self._aside():
            differentiable = any(run.differentiable for run in pending.runs)
            results = tensors_in(call.wrapper.f_locals["result"]) if differentiable else []
            # The eager backend's graphs are eager mode, so they alone show nothing.
            runs = [run for run in pending.runs if run.log.backend != "eager"]
            for run in runs:
                if failure := self.compare_graph(case := GraphCase(run, pending.function, blame, seconds, results)):
                    self._count()
                    return blame(failure, run.log)
                pending.all_graphs &= case.covered
            if runs and pending.all_graphs:
                self.compared[number] = "graphs"
            if pending.whole is not None and any(step.log and step.log.code for step in call.steps):
                with self.noting(_WHOLE.format(pending.function)):
                    self._compare_whole(pending.whole, pending, call, blame, seconds)
                    self.compared[number] = "whole"
            if number in self.compared:
                self._count()
        return None

    def _compare_whole(
        self, whole: WholeCall, pending: _Pending, call: LiveCall, blame: Blamer, seconds: float
    ) -> None:
        assert call.wrapper is not None
        result, pieces = call.wrapper.f_locals["result"], [run.piece for run in pending.runs]
        in_program = not self._sandbox.disposable
        if in_program:
            whole.check_repeatable(call.steps)

        def work() -> list[Difference] | Refusal:
            try:
                return whole.compare(result, confirm=in_program)
            except EagerRaises as raised:
                if (refusal := find_refusal(raised.__cause__, pieces)) is None:
                    raise
                return refusal

        found = self._sandbox.run(work, pending.function, seconds)
        if isinstance(found, Refusal):
            log = pending.runs[found.graph].log
            blame(refusal_failure(found, log), log)
        elif found:
            # Dynamo builds what a fake kernel predicts into its graph.
            for run in (each for each in pending.runs if has_custom_op(each.piece)):
                with self.noting("The custom ops behind a wrong result were not tested"):
                    audit = functools.partial(blame_custom_op, run.piece, ())
                    if location := self._sandbox.run(audit, (run.log, "ops"), seconds):
                        return blame(graph_failure(found, replace(location, stage="trace"), run.log), run.log)
            logs, parting = [step.log for step in call.steps if step.log], Parting()
            with self.noting("The line behind a wrong result was not found"):
                search = functools.partial(find_parting, whole, pieces, self._graphs.path_of(logs))
                parting = self._sandbox.run(search, (pending.function, "line"), seconds)
            blame(tracing_failure(found, parting, logs[0].copier.sources, pending.all_graphs), None)
        return None

    def _count(self) -> None:
        self._recorder.compared = (self._recorder.compared or 0) + 1

    def stopped(self) -> None:
        self._catch_up()
        for rule in self._rules:
            rule.stop()
        if self._passed_over:
            self.note(
                f"{self._recorder.compared} of {self._calls} calls were compared with eager mode. It is tried for "
                f"the first {ALWAYS_COMPARED} with the same sizes, and then for those at powers of two."
            )
        self._rules = [rule(self) for rule in RULES]
        self._located.clear()
        self._graphs = Graphs()

    def compare_graph(self, case: GraphCase) -> Failure | None:
        run, covered = case.run, False
        with self.noting(_GRAPH.format(case.function)):
            tangled, comparison, studies = self.apart(case, functools.partial(self._study, case))
            if tangled:
                self.note(
                    f"The gradients of {case.function} were not compared with eager mode, "
                    "because it changes tensors in place, and its inputs share memory."
                )
            if comparison.differences:
                return self.graph_failure(comparison.differences, lambda: run.piece, run)
            case.covered = True
            for rule, studied in zip(self._rules, studies, strict=True):
                if failure := rule.examine(case, studied):
                    return failure
            comparison.settled()
            covered = case.covered
        case.covered = covered
        return None

    def _study(self, case: GraphCase) -> tuple[bool, Comparison, list[Any]]:
        """Whether its gradients had to be left out, the comparison without its tensors, and what each rule saw."""
        run, piece = case.run, case.run.piece
        if tangled := run.differentiable and piece.tangled:
            case = replace(case, results=())
        comparison = compare(piece.module, run.compiled, piece.inputs, run.differentiable and not tangled)
        studies = [] if comparison.differences else [rule.study(case, comparison) for rule in self._rules]
        return tangled, replace(comparison, compiled={}, eager={}), studies

    def apart(self, case: GraphCase, work: Callable[[], T]) -> T:
        """Does work that runs a case's graph, where that cannot touch the program."""

        def vetted() -> T:
            if not owns_process():
                check_shareable(case.run.piece.module, case.run.log.backend)
            return work()

        return self._sandbox.run(vetted, case.run.log, case.seconds, may_share=True)

    def _catch_up(self) -> None:
        for case, judge in (each for rule in self._rules for each in rule.ready()):
            with self._aside(), self.noting(_GRAPH.format(case.function)):
                if failure := judge():
                    case.blame(failure, case.run.log)

    def graph_failure(self, found: list[Difference], piece: Callable[[], Piece], run: GraphRun) -> Failure:
        """`piece` makes the graph in which the differences were found, which may take a run of it."""
        key = (run.log, found[0].backward)
        if key not in self._located:
            self._located[key] = first_guess(run.piece, run.backend, found[0])
            if self._locate:
                with self.noting("The op behind a wrong result was not found"):
                    self._located[key] = self._sandbox.run(
                        lambda: locate(piece(), run.backend, found[0]), key, COMPILING_SECONDS
                    )
        location = self._located[key]
        if location.fresh_compile_agrees and run.log.disk_caches.get("aot") == "hit":
            location = blame_cached_op(run.piece) or location
        return graph_failure(found, location, run.log)

    def _blamer(self, number: int, kept: KeptCall | None, call: LiveCall, function: str) -> Blamer:
        """A wrong call needs an entry of its own, even if an earlier one was to stand for it."""
        recorder = self._recorder
        blank = KeptCall(number, function, call.entry, call.leaves, call.ambient, call.steps, outcome="reuse")

        def blame(failure: Failure, log: CompileLog | None) -> None:
            if kept is not None and kept.failure is not None:
                return
            own = kept
            if own is None:
                recorder.calls.kept.append(own := replace(blank))
            elif own.number != number:
                own = recorder.calls.split(own, number)
                # Like calls may differ in where their views start.
                own.leaves = blank.leaves
            own.failure, own.failed_in = failure, log
            recorder.changes += 1

        return blame

    @contextlib.contextmanager
    def _aside(self) -> Iterator[None]:
        """The observer takes whatever runs within a call as part of it, so a blank call hides our runs from it."""
        thread = self._observer.thread
        outer, thread.call = thread.call, LiveCall(None, None, None, entry_of(describe), (), {}, [], {})
        try:
            with self._lock:
                yield
        finally:
            thread.call = outer

    def note(self, gap: str) -> None:
        self.gaps += [gap] * (gap not in self.gaps)
        self._recorder.note(gap)

    @contextlib.contextmanager
    def noting(self, what: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            # The program's signal handlers go on running while we wait, and what they raise is the program's.
            if is_interruption(error):
                raise
            self.note(f"{what}, because {reason_of(error).removesuffix('.')}.")


def _patience(call_seconds: float) -> float:
    """How long a call's comparison may take. It runs the call up to a dozen times, and slowly."""
    return min(60 + 300 * call_seconds, COMPILING_SECONDS)


_WHOLE = "{} was not compared with eager mode as a whole, which alone would show a fault in Dynamo's tracing"
_GRAPH = "A graph of {} was not compared with eager mode on its own"
