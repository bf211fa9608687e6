"""The special cases of a graph that agrees with eager mode at first sight. `Checker` asks each of `RULES` in turn."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

from compdbg.compilers.pytorch.check.captured import GraphRun
from compdbg.compilers.pytorch.check.changed_inputs import ChangedInputs
from compdbg.compilers.pytorch.check.copies import Uncomparable
from compdbg.compilers.pytorch.check.dropped_casts import dropped_cast
from compdbg.compilers.pytorch.check.failures import graph_failure
from compdbg.compilers.pytorch.check.graph_runs import Comparison, backward_is_compiled, walk
from compdbg.compilers.pytorch.check.private_compiles import Piece, without
from compdbg.compilers.pytorch.check.tolerance import Difference
from compdbg.compilers.pytorch.check.unused_results import UnusedResults
from compdbg.compilers.pytorch.record.compiles.compile_log import CompileLog
from compdbg.model import Failure

MAX_WATCHED = 8
"""Runs that wait for a backward pass to show which of their results it uses. Each holds a copy of its inputs."""

Blamer = Callable[[Failure, CompileLog | None], None]
"""Puts a failure on a call, with the compile at fault if that is known."""


@dataclass
class GraphCase:
    """One run of one graph."""

    run: GraphRun
    function: str
    blame: Blamer
    results: Sequence[Any] = ()
    """The tensors that the whole call gave, if the graph's gradients can be compared."""
    covered: bool = False
    """All that the graph computes was compared."""


class Bench(Protocol):
    """What a rule can ask of the checker."""

    def note(self, gap: str) -> None: ...

    def noting(self, what: str) -> AbstractContextManager[None]: ...

    def compare_graph(self, case: GraphCase) -> Failure | None: ...

    def graph_failure(self, found: list[Difference], piece: Piece, run: GraphRun) -> Failure: ...


class GraphRule:
    def __init__(self, bench: Bench) -> None:
        self.bench = bench

    def examine(self, case: GraphCase, comparison: Comparison) -> Failure | None:
        raise NotImplementedError

    def ready(self) -> Iterator[tuple[GraphCase, Callable[[], Failure | None]]]:
        """The cases that it put off and can now judge, each with its judge."""
        yield from ()

    def stop(self) -> None:
        """The recording has ended."""


class DroppedCast(GraphRule):
    """Inductor skips a rounding that the result depends on."""

    def examine(self, case: GraphCase, comparison: Comparison) -> Failure | None:
        found = dropped_cast(case.run.piece.module, comparison) if case.run.log.backend == "inductor" else None
        return graph_failure(*found, case.run.log) if found else None


class _InUsersBackward(GraphRule):
    """A fault that only the user's own backward pass can show."""

    watch: type[UnusedResults | ChangedInputs]

    def __init__(self, bench: Bench) -> None:
        super().__init__(bench)
        self._watched: dict[UnusedResults | ChangedInputs, GraphCase] = {}

    def examine(self, case: GraphCase, comparison: Comparison) -> None:
        if case.results and (watched := self.watch.watch(case.run, comparison, case.results)):
            self._watched[watched] = replace(case, results=())
            self._forget(list(self._watched)[:-MAX_WATCHED])

    def ready(self) -> Iterator[tuple[GraphCase, Callable[[], Failure | None]]]:
        for watched, case in list(self._watched.items()):
            if watched.ready:
                self._forget([watched])
                yield case, watched.failure

    def stop(self) -> None:
        self._forget(list(self._watched))

    def _forget(self, watches: list[UnusedResults | ChangedInputs]) -> None:
        for watched in watches:
            watched.stop()
            del self._watched[watched]


class UnusedResult(_InUsersBackward):
    """A result that the loss does not use spoils the gradients."""

    watch = UnusedResults


class ChangedInput(_InUsersBackward):
    """An input is overwritten before the backward pass, which reads it all the same."""

    watch = ChangedInputs


class LateBackward(GraphRule):
    """Gradients are compared only once the user's own backward pass has had their graph compiled."""

    def __init__(self, bench: Bench) -> None:
        super().__init__(bench)
        self._waiting: dict[CompileLog, tuple[GraphCase, Any]] = {}

    def examine(self, case: GraphCase, comparison: Comparison) -> None:
        if comparison.waits_for is not None:
            self._waiting.setdefault(case.run.log, (replace(case, results=()), comparison.waits_for))

    def ready(self) -> Iterator[tuple[GraphCase, Callable[[], Failure | None]]]:
        for log, (case, autograd_function) in list(self._waiting.items()):
            if backward_is_compiled(autograd_function):
                del self._waiting[log]
                yield case, partial(self.bench.compare_graph, case)

    def stop(self) -> None:
        for case, _ in self._waiting.values():
            self.bench.note(
                f"The gradients of {case.function} were not compared with eager mode, because no backward pass ran."
            )


class Randomness(GraphRule):
    """Compiled code draws other random numbers, but a copy that is given eager mode's should agree with it."""

    def __init__(self, bench: Bench) -> None:
        super().__init__(bench)
        self._agreed: dict[CompileLog, bool] = {}

    def examine(self, case: GraphCase, comparison: Comparison) -> Failure | None:
        run = case.run
        if comparison.random and run.log not in self._agreed:
            self._agreed[run.log] = False
            with self.bench.noting(
                f"What depends on random numbers in {case.function} was not compared with eager mode"
            ):
                if run.log.backend != "inductor":
                    raise Uncomparable("its backend draws them differently")
                piece = without(run.piece, [node.name for node in walk(run.piece.module, run.piece.inputs).random])
                if found := piece.compared(run.backend, run.differentiable).differences:
                    return self.bench.graph_failure(found, piece, run)
                self._agreed[run.log] = True
                self.bench.note(
                    "Compiled code draws other random numbers than eager mode, so what depends on them in "
                    f"{case.function} was compared only once for each compile, in a copy of the graph that is given "
                    "eager mode's."
                )
        case.covered &= not comparison.random or self._agreed[run.log]
        return None


RULES = (DroppedCast, UnusedResult, ChangedInput, LateBackward, Randomness)
