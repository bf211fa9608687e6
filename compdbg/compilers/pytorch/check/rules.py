"""The special cases of a graph that agrees with eager mode at first sight. `Checker` asks each of `RULES` in turn."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol, TypeVar

import torch

from compdbg.compilers.pytorch.check.captured import GraphRun
from compdbg.compilers.pytorch.check.changed_inputs import ChangedInputs
from compdbg.compilers.pytorch.check.copies import Uncomparable
from compdbg.compilers.pytorch.check.dropped_casts import dropped_cast
from compdbg.compilers.pytorch.check.failures import graph_failure
from compdbg.compilers.pytorch.check.graph_runs import Comparison, backward_is_compiled, walk
from compdbg.compilers.pytorch.check.locating import Fault, blame_custom_op
from compdbg.compilers.pytorch.check.private_compiles import Piece, without
from compdbg.compilers.pytorch.check.sandbox import COMPILING_SECONDS
from compdbg.compilers.pytorch.check.tolerance import Difference, in_doubt
from compdbg.compilers.pytorch.check.unused_results import UnusedResults, slots_at_risk
from compdbg.compilers.pytorch.record.compiles.compile_log import CompileLog
from compdbg.model import Failure

MAX_WATCHED = 8
"""Runs that wait for a backward pass to show which of their results it uses. Each holds a copy of its inputs."""

Blamer = Callable[[Failure, CompileLog | None], None]
"""Puts a failure on a call, with the compile at fault if that is known."""

T = TypeVar("T")


@dataclass
class GraphCase:
    """One run of one graph."""

    run: GraphRun
    function: str
    blame: Blamer
    seconds: float
    """How long a comparison of it may take."""
    results: Sequence[Any] = ()
    """The tensors that the whole call gave, if the graph's gradients can be compared."""
    covered: bool = False
    """All that the graph computes was compared."""


class Bench(Protocol):
    """What a rule can ask of the checker."""

    def note(self, gap: str) -> None: ...

    def noting(self, what: str) -> AbstractContextManager[None]: ...

    def compare_graph(self, case: GraphCase) -> Failure | None: ...

    def apart(self, case: GraphCase, work: Callable[[], T]) -> T: ...

    def graph_failure(self, found: list[Difference], piece: Callable[[], Piece], run: GraphRun) -> Failure: ...


class GraphRule:
    """Whatever runs a graph or reads its results belongs in `study`, or in work that is given to `Bench.apart`."""

    def __init__(self, bench: Bench) -> None:
        self.bench = bench

    def study(self, case: GraphCase, comparison: Comparison) -> Any:
        """Runs where the comparison did, perhaps in a clone, and returns plain data."""

    def examine(self, case: GraphCase, studied: Any) -> Failure | None:
        """Runs in the program's process, with what `study` returned."""
        raise NotImplementedError

    def ready(self) -> Iterator[tuple[GraphCase, Callable[[], Failure | None]]]:
        """The cases that it put off and can now judge, each with its judge."""
        yield from ()

    def stop(self) -> None:
        """The recording has ended."""


class _AtOnce(GraphRule):
    """A fault that the comparison itself shows. `study` returns it."""

    def examine(self, case: GraphCase, studied: Fault | None) -> Failure | None:
        return graph_failure(*studied, case.run.log) if studied else None


class DroppedCast(_AtOnce):
    """Inductor skips a rounding that the result depends on."""

    def study(self, case: GraphCase, comparison: Comparison) -> Fault | None:
        return dropped_cast(case.run.piece.module, comparison) if case.run.log.backend == "inductor" else None


class CustomOp(_AtOnce):
    """A run in another arithmetic shares no memory between an op's input and its result, so it excuses an alias."""

    def study(self, case: GraphCase, comparison: Comparison) -> Fault | None:
        differing = [name for name in in_doubt(comparison.compiled, comparison.eager) if name not in comparison.random]
        location = blame_custom_op(case.run.piece, differing) if differing else None
        if location is None or location.known_cause != "undeclared_alias":
            return None
        return [Difference(name, f"{name} differs from eager mode's") for name in differing], location


class _InUsersBackward(GraphRule):
    """A fault that only the user's own backward pass can show. `study` says whether to watch for it."""

    def __init__(self, bench: Bench) -> None:
        super().__init__(bench)
        self._watched: dict[UnusedResults | ChangedInputs, GraphCase] = {}

    def watch(self, run: GraphRun, node: Any, studied: Any) -> UnusedResults | ChangedInputs:
        raise NotImplementedError

    def examine(self, case: GraphCase, studied: Any) -> None:
        if studied and (node := case.run.autograd_node(case.results)) is not None:
            self._watched[self.watch(case.run, node, studied)] = replace(case, results=())
            self._forget(list(self._watched)[:-MAX_WATCHED])

    def ready(self) -> Iterator[tuple[GraphCase, Callable[[], Failure | None]]]:
        for watched, case in list(self._watched.items()):
            if watched.ready:
                self._forget([watched])
                if watched.suspect:
                    yield case, partial(self._judge, case, watched)

    def _judge(self, case: GraphCase, watched: UnusedResults | ChangedInputs) -> Failure | None:
        fault = self.bench.apart(case, watched.fault)
        return graph_failure(*fault, case.run.log) if fault else None

    def stop(self) -> None:
        self._forget(list(self._watched))

    def _forget(self, watches: list[UnusedResults | ChangedInputs]) -> None:
        for watched in watches:
            watched.stop()
            del self._watched[watched]


class UnusedResult(_InUsersBackward):
    """A result that the loss does not use spoils the gradients."""

    def study(self, case: GraphCase, comparison: Comparison) -> dict[int, int]:
        return slots_at_risk(case.run, comparison) if case.results else {}

    def watch(self, run: GraphRun, node: Any, studied: dict[int, int]) -> UnusedResults:
        return UnusedResults(run, node, studied)


class ChangedInput(_InUsersBackward):
    """An input is overwritten before the backward pass, which reads it all the same."""

    def study(self, case: GraphCase, comparison: Comparison) -> bool:
        return bool(case.results) and case.run.log.backend == "inductor" and not comparison.random

    def watch(self, run: GraphRun, node: Any, studied: bool) -> ChangedInputs:
        return ChangedInputs(run, node)


class LateBackward(GraphRule):
    """Gradients are compared only once the user's own backward pass has had their graph compiled."""

    def __init__(self, bench: Bench) -> None:
        super().__init__(bench)
        self._waiting: dict[CompileLog, tuple[GraphCase, Any]] = {}

    def study(self, case: GraphCase, comparison: Comparison) -> int | None:
        return comparison.waits_for

    def examine(self, case: GraphCase, studied: int | None) -> None:
        if studied is not None and case.run.log not in self._waiting:
            # An object has the same `id` in a clone.
            function = next(kind for kind in torch.autograd.Function.__subclasses__() if id(kind) == studied)
            self._waiting[case.run.log] = (replace(case, results=()), function)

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

    def study(self, case: GraphCase, comparison: Comparison) -> bool:
        return bool(comparison.random)

    def examine(self, case: GraphCase, studied: bool) -> Failure | None:
        run = case.run

        def piece() -> Piece:
            return without(run.piece, [node.name for node in walk(run.piece.module, run.piece.inputs).random])

        if studied and run.log not in self._agreed:
            self._agreed[run.log] = False
            with self.bench.noting(
                f"What depends on random numbers in {case.function} was not compared with eager mode"
            ):
                if run.log.backend != "inductor":
                    raise Uncomparable("its backend draws them differently")
                compiling = replace(case, seconds=COMPILING_SECONDS)
                if found := self.bench.apart(
                    compiling, lambda: piece().compared(run.backend, run.differentiable).settled()
                ):
                    return self.bench.graph_failure(found, piece, run)
                self._agreed[run.log] = True
                self.bench.note(
                    "Compiled code draws other random numbers than eager mode, so what depends on them in "
                    f"{case.function} was compared only once for each compile, in a copy of the graph that is given "
                    "eager mode's."
                )
        case.covered &= not studied or self._agreed[run.log]
        return None


RULES = (CustomOp, DroppedCast, UnusedResult, ChangedInput, LateBackward, Randomness)
