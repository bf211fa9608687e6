"""Finds a custom op whose real result has another dtype than Inductor compiled for. Inductor asserts only its sizes."""

import sys
from collections import Counter
from typing import Any

from compdbg.compilers.pytorch.facts import stacks
from compdbg.compilers.pytorch.facts.sources import frames_above
from compdbg.compilers.pytorch.internals import targets
from compdbg.compilers.pytorch.internals.leaves import tensors_in
from compdbg.compilers.pytorch.record.compiles.compile_log import CompileLog
from compdbg.compilers.pytorch.record.recorder import Recorder, Watcher
from compdbg.model import Failure
from compdbg.model.graph import Node

MAX_LOOKS = 8
"""For one op, after each compile that has it."""
_SAYS = (
    "The op's fake kernel predicts the dtype {}, but its real result has {}. Inductor's kernels read that result as "
    "predicted, so they may give wrong numbers or crash."
)
_HINT = "Have the function that you gave to `register_fake` return the dtype of the real result."


class OpResults(Watcher):
    def __init__(self) -> None:
        self._nodes: dict[str, list[Node]] = {}
        self._looks: Counter[str] = Counter()

    def started(self, recorder: Recorder) -> None:
        self._recorder = recorder

    def compile_finished(self, log: CompileLog) -> None:
        graph = log.stages.first_graph if log.backend == "inductor" else None
        for node in (it for it in (graph.all_nodes() if graph else ()) if it.op.endswith(".default")):
            if node.op.startswith(("aten.", "prims.")):
                continue
            if not self._nodes:
                self._recorder.hooks.observe(targets.OP_RESULT, "the results of custom ops", self._returns)
            self._nodes.setdefault(node.op, []).append(node)
            self._looks[node.op] = 0

    def _returns(self, name: str, args: Any, kwargs: Any, result: Any, *rest: Any) -> None:
        """Before any kernel reads it, since that may kill the process."""
        # torch gives the name without its namespace.
        for op in [op for op in self._nodes if op.endswith(f".{name}.default") and self._looks[op] < MAX_LOOKS]:
            self._looks[op] += 1
            real, nodes = [str(it.dtype) for it in tensors_in(result)], self._nodes[op]
            told = [[value.dtype for value in node.values if value.shape is not None] for node in nodes]
            if real in told or len(real) != len(told[-1]) or not _is_called_by_inductor():
                continue
            says = _SAYS.format(*next(pair for pair in zip(told[-1], real, strict=True) if pair[0] != pair[1]))
            failure = Failure(
                "", "misuse", source=nodes[-1].source, op=op, cause="wrong_fake_kernel", detail=says, hints=(_HINT,)
            )
            self._recorder.set_failure(op, failure)

    def stopped(self) -> None:
        """A comparison with eager mode tells more of the same."""
        for failure in (each.failure for each in self._recorder.calls.kept):
            if failure and failure.cause == "wrong_fake_kernel":
                self._recorder.set_failure(failure.op, None)


def _is_called_by_inductor() -> bool:
    """The program may also call the op itself, with other dtypes."""
    files = (frame.f_code.co_filename for frame in reversed(frames_above(sys._getframe())))
    return stacks.is_generated(next((file for file in files if stacks.is_generated(file) or stacks.is_users(file)), ""))
