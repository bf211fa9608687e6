"""Goes along with a recording, and compares its calls with eager mode."""

from __future__ import annotations

import contextlib
import functools
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field, replace
from types import FrameType
from typing import Any

import torch

from compdbg.compilers.pytorch.check.ambient import silence
from compdbg.compilers.pytorch.check.captured import GraphRun, Graphs
from compdbg.compilers.pytorch.check.copies import Uncomparable
from compdbg.compilers.pytorch.check.dropped_casts import dropped_cast
from compdbg.compilers.pytorch.check.failures import graph_failure, tracing_failure
from compdbg.compilers.pytorch.check.graph_runs import backward_is_compiled, compare, walk
from compdbg.compilers.pytorch.check.locating import Location, first_guess, locate
from compdbg.compilers.pytorch.check.private_compiles import Piece, without
from compdbg.compilers.pytorch.check.tolerance import Difference
from compdbg.compilers.pytorch.check.tracing_faults import Parting, find_parting
from compdbg.compilers.pytorch.check.unused_results import UnusedResults
from compdbg.compilers.pytorch.check.whole_call import WholeCall
from compdbg.compilers.pytorch.record.access.hooks import describe
from compdbg.compilers.pytorch.record.access.leaves import tensors_in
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
MAX_WATCHED = 8
"""Runs that wait for a backward pass to show which of their results it uses. Each holds a copy of its inputs."""

Blamer = Callable[[Failure, CompileLog | None], None]
"""Puts a failure on a call, with the compile at fault if that is known."""


@dataclass
class _Pending:
    """A call that is running, and will be compared."""

    function: str
    whole: WholeCall | None = None
    runs: list[GraphRun] = field(default_factory=list)
    all_graphs: bool = True
    results: list[Any] = field(default_factory=list)


@dataclass(frozen=True)
class _Waiting:
    """A graph whose gradients can be compared once the user's own backward pass has had it compiled."""

    run: GraphRun
    autograd_function: Any
    function: str
    blame: Blamer


class Checker(Watcher):
    def __init__(self, locate: bool = True, disposable: bool = False) -> None:
        """Without `locate` nothing is compiled to find the op. In a `disposable` process, anything may run twice."""
        self.compared: dict[int, str] = {}
        """The calls that were compared as a `whole`, or in all of their `graphs`."""
        self._locate, self._disposable = locate, disposable
        self._graphs = Graphs()
        self._pending: weakref.WeakKeyDictionary[LiveCall, _Pending] = weakref.WeakKeyDictionary()
        self._waiting: dict[CompileLog, _Waiting] = {}
        self._watched: dict[UnusedResults, tuple[str, Blamer]] = {}
        self._seen: Counter[Hashable] = Counter()
        self._calls = self._passed_over = 0
        self._threads: set[int] = set()
        self._located: dict[tuple[CompileLog, bool], Location] = {}
        self._derandomized: dict[CompileLog, bool] = {}
        """Whether the copy of a graph without its randomness agreed with eager mode."""
        self._lock = threading.RLock()

    def started(self, recorder: Recorder) -> None:
        assert recorder.observer is not None
        self._recorder, self._observer = recorder, recorder.observer
        self._graphs.watch(recorder.hooks, self._observer)
        recorder.compared = 0

    def call_started(self, number: int, call: LiveCall) -> None:
        self._threads.add(threading.get_ident())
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
        with self._noting(_WHOLE.format(function)), torch._C.DisableTorchFunction():
            if self._threads != {threading.main_thread().ident} and not self._disposable:
                raise Uncomparable("other threads could see its state while that is wound back")
            pending.whole = WholeCall(call)

    def _graph_starts(self, alive: weakref.ref[LiveCall], pending: _Pending, frame: FrameType) -> None:
        complete, pending.all_graphs = pending.all_graphs, False
        with self._noting(_GRAPH.format(pending.function)), torch._C.DisableTorchFunction():
            if (call := alive()) is not None and (log := self._graphs.log_of(call, frame)) is not None:
                if len(pending.runs) >= MAX_GRAPH_RUNS:
                    raise Uncomparable(f"the call ran more than {MAX_GRAPH_RUNS} graphs")
                pending.runs.append(self._graphs.run_of(call, log, frame))
            pending.all_graphs = complete

    def call_finished(self, number: int, kept: KeptCall | None, call: LiveCall) -> None:
        pending, call.on_graph = self._pending.pop(call, None), None
        if pending is None or call.error is not None or call.wrapper is None:
            return None
        blame = self._blamer(number, kept, call, pending.function)
        with self._aside():
            if any(run.differentiable for run in pending.runs):
                pending.results = tensors_in(call.wrapper.f_locals["result"])
            for run in pending.runs:
                if failure := self._compare_graph(run, pending, blame):
                    self._count()
                    return blame(failure, run.log)
            if pending.all_graphs:
                self.compared[number] = "graphs"
            if pending.whole is not None and any(step.log and step.log.code for step in call.steps):
                with self._noting(_WHOLE.format(pending.function)):
                    if not self._disposable:
                        pending.whole.check_repeatable(call.steps)
                    if found := pending.whole.compare(call.wrapper.f_locals["result"]):
                        blame(self._tracing_failure(found, pending, call), None)
                    self.compared[number] = "whole"
            # The eager backend's graphs are eager mode, so they alone show nothing.
            if self.compared.get(number) == "whole" or (
                number in self.compared and any(run.log.backend != "eager" for run in pending.runs)
            ):
                self._count()
        return None

    def _count(self) -> None:
        self._recorder.compared = (self._recorder.compared or 0) + 1

    def stopped(self) -> None:
        self._catch_up()
        for waiting in self._waiting.values():
            self._recorder.note(
                f"The gradients of {waiting.function} were not compared with eager mode, because no backward pass ran."
            )
        if self._passed_over:
            self._recorder.note(
                f"{self._calls - self._passed_over} of {self._calls} calls were compared with eager mode: "
                f"the first {ALWAYS_COMPARED} with the same sizes, and then those at powers of two."
            )
        self._waiting.clear()
        self._stop_watching(list(self._watched))
        self._located.clear()
        self._graphs = Graphs()

    def _compare_graph(self, run: GraphRun, pending: _Pending, blame: Blamer) -> Failure | None:
        if run.log.backend == "eager":
            return None
        complete, pending.all_graphs = pending.all_graphs, False
        with self._noting(_GRAPH.format(pending.function)):
            piece = run.piece
            tangled = run.differentiable and piece.tangled
            if tangled:
                self._recorder.note(
                    f"The gradients of {pending.function} were not compared with eager mode, "
                    "because it changes tensors in place, and its inputs share memory."
                )
            comparison = compare(piece.module, run.compiled, piece.inputs, run.differentiable and not tangled)
            if comparison.differences:
                return self._graph_failure(comparison.differences, piece, run)
            if run.log.backend == "inductor" and (dropped := dropped_cast(piece.module, comparison)):
                return graph_failure(*dropped, run.log)
            if pending.results and not tangled and (watched := UnusedResults.watch(run, comparison, pending.results)):
                self._watched[watched] = (pending.function, blame)
                self._stop_watching(list(self._watched)[:-MAX_WATCHED])
            if comparison.waits_for is not None:
                self._waiting.setdefault(run.log, _Waiting(run, comparison.waits_for, pending.function, blame))
            if comparison.random and (failure := self._compare_without_randomness(run, pending.function)):
                return failure
            pending.all_graphs = complete and (not comparison.random or self._derandomized[run.log])
        return None

    def _compare_without_randomness(self, run: GraphRun, function: str) -> Failure | None:
        """Compiled code draws other random numbers, but a copy that is given eager mode's should agree with it."""
        if run.log in self._derandomized:
            return None
        self._derandomized[run.log] = False
        with self._noting(f"What depends on random numbers in {function} was not compared with eager mode"):
            if run.log.backend != "inductor":
                raise Uncomparable("its backend draws them differently")
            piece = without(run.piece, [node.name for node in walk(run.piece.module, run.piece.inputs).random])
            if found := piece.compared(run.backend, run.differentiable).differences:
                return self._graph_failure(found, piece, run)
            self._derandomized[run.log] = True
            self._recorder.note(
                f"Compiled code draws other random numbers than eager mode, so what depends on them in {function} was "
                "compared only once for each compile, in a copy of the graph that is given eager mode's."
            )
        return None

    def _catch_up(self) -> None:
        for log, waiting in list(self._waiting.items()):
            if not backward_is_compiled(waiting.autograd_function):
                continue
            del self._waiting[log]
            with self._aside():
                if failure := self._compare_graph(waiting.run, _Pending(waiting.function), waiting.blame):
                    waiting.blame(failure, log)
        for watched, (function, blame) in list(self._watched.items()):
            if watched.ready:
                self._stop_watching([watched])
                with self._aside(), self._noting(_GRAPH.format(function)):
                    if fault := watched.fault():
                        blame(graph_failure(*fault, watched.graph.log), watched.graph.log)

    def _stop_watching(self, watches: list[UnusedResults]) -> None:
        for watched in watches:
            watched.stop()
            self._watched.pop(watched, None)

    def _graph_failure(self, found: list[Difference], piece: Piece, run: GraphRun) -> Failure:
        key = (run.log, found[0].backward)
        if key not in self._located:
            self._located[key] = first_guess(piece, run.backend, found[0])
            if self._locate:
                with self._noting("The op behind a wrong result was not found"):
                    self._located[key] = locate(piece, run.backend, found[0])
        return graph_failure(found, self._located[key], run.log)

    def _tracing_failure(self, found: list[Difference], pending: _Pending, call: LiveCall) -> Failure:
        logs = [step.log for step in call.steps if step.log]
        parting = Parting()
        with self._noting("The line behind a wrong result was not found"):
            assert pending.whole is not None
            parting = find_parting(pending.whole, [run.piece for run in pending.runs], self._graphs.path_of(logs))
        return tracing_failure(found, parting, logs[0].copier.sources, pending.all_graphs)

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
        thread, alone = self._observer.thread, self._threads == {threading.main_thread().ident}
        outer, thread.call = thread.call, LiveCall(None, None, None, entry_of(describe), (), {}, [], {})
        try:
            with self._lock, silence() if alone else contextlib.nullcontext():
                yield
        finally:
            thread.call = outer

    @contextlib.contextmanager
    def _noting(self, what: str) -> Iterator[None]:
        try:
            yield
        except Uncomparable as reason:
            self._recorder.note(f"{what}, because {reason}.")
        except Exception as error:
            self._recorder.note(f"{what}, because the attempt raised {describe(error)}")


_WHOLE = "{} was compared with eager mode only graph by graph, which would not show a fault in Dynamo's tracing"
_GRAPH = "A graph of {} was not compared with eager mode on its own"
