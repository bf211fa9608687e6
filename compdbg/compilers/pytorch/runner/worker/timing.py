"""Times calls in a worker whose recorder has stopped."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch
from torch.utils import benchmark

from compdbg.compilers.pytorch.check.copies import is_copyable
from compdbg.compilers.pytorch.check.images import give_own_pages, repeats_pages
from compdbg.compilers.pytorch.check.state import State
from compdbg.compilers.pytorch.facts.variables import values_of
from compdbg.compilers.pytorch.internals import devices, modes
from compdbg.compilers.pytorch.internals.leaves import find_leaves, tensors_in
from compdbg.compilers.pytorch.internals.tensors import storage_id
from compdbg.compilers.pytorch.runner.copy import samples, weights
from compdbg.compilers.pytorch.runner.copy.arguments import Factory
from compdbg.compilers.pytorch.runner.copy.saved_call import SavedCall, as_passed, weights_in
from compdbg.compilers.pytorch.runner.tasks.history import Step
from compdbg.process import serving

if TYPE_CHECKING:
    from compdbg.compilers.pytorch.runner.worker.session import Session

WARM_UP_CALLS = 3
"""A CUDA graph is replayed from its third call on."""
MIN_ROUNDS = 7
BLOCK_SECONDS = 0.01

Around = Callable[[bool], contextlib.AbstractContextManager[Any]]
"""Entered round each pass of a call, and told whether that goes backward."""


def clock() -> float:
    """It waits for the GPUs, where there are any."""
    devices.synchronize()
    return time.perf_counter()


class Runner:
    """Makes one step's call again and again."""

    max_weight_bytes = math.inf
    """With more, the time is not worth the memory."""

    def __init__(
        self, session: "Session", step: Step, eager: bool, factories: Mapping[str, Factory] | None = None
    ) -> None:
        self._session, self._step, self._eager, self._factories = session, step, eager, factories
        self._call = session.prepare(step, factories)
        self._unshare()
        self._gradients: list[Any] = []
        self._is_stateful = False
        before = values_of(find_leaves(self._call.arguments))
        self.seconds(1)
        # A call that fills a cache or counts its steps would be another call each time, unless it starts anew.
        self._is_stateful = values_of(find_leaves(self._call.arguments)) != before
        try:
            self.seconds(1, stance="fail_on_recompile")
        except RuntimeError:
            self._is_stateful = True
        self.seconds(WARM_UP_CALLS - 2)

    def _unshare(self) -> None:
        """Weights that repeat their pages fit in the processor's caches, and would make the call seem faster."""
        reached = State({"self": self._call.target, **self._call.arguments}, strict=False).tensors.values()
        shared = {storage_id(tensor): tensor for _, tensor in reached if is_copyable(tensor) and repeats_pages(tensor)}
        size = sum(tensor.untyped_storage().nbytes() for tensor in shared.values())
        if size > self.max_weight_bytes:
            raise RuntimeError("the weights are too large to time the call")
        weights.require_room("the weights, which timing cannot share,", size)
        for tensor in shared.values():
            give_own_pages(tensor)

    def seconds(self, calls: int, around: Around = contextlib.nullcontext, stance: str | None = None) -> float:
        """The mean of some calls."""
        serving.tell(None)
        total = 0.0
        for count in [1] * calls if self._is_stateful else [calls]:
            if self._is_stateful:
                self._call = self._session.prepare(self._step, self._factories)
            with modes.entered(
                replace(self._call.modes, stance="force_eager" if self._eager else stance or self._call.modes.stance)
            ):
                total += sum(self._once(self._call, around) for _ in range(count))
        return total / calls

    def _once(self, call: SavedCall, around: Around) -> float:
        positional, keywords = as_passed(call.arguments, call.positional)
        function = self._session.function(call, self._eager)
        with around(False):
            started = clock()
            result = function(*positional, **keywords)
            spent = clock() - started
        if self._step.backward and (outputs := samples.differentiable(tensors_in(result))):
            if [each.shape for each in outputs] != [each.shape for each in self._gradients]:
                self._gradients = samples.gradients_for(outputs)
            with _like_a_training_step(call, self._session.loader.holders()), around(True):
                started = clock()
                self._session.backward(outputs, self._gradients)
                spent += clock() - started
        return spent


@contextlib.contextmanager
def _like_a_training_step(call: SavedCall, holders: Sequence[Any]) -> Iterator[None]:
    """Outside autocast and on this thread, and with the gradients dropped afterwards."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.autograd.set_multithreading_enabled(False))
        for device in call.modes.autocast:
            stack.enter_context(torch.autocast(device, enabled=False))
        yield
    for tensor in (*weights_in([call.target, *holders]), *tensors_in(call.arguments)):
        if tensor.is_leaf:
            tensor.grad = None


def interleaved(runners: Sequence[Runner], seconds: float) -> list[list[float]]:
    """The time of one call for each runner, round by round. They take turns, so that noise meets them alike."""
    blocks = [max(1, min(1000, int(BLOCK_SECONDS / each.seconds(1)))) for each in runners]
    times, deadline = [list[float]() for _ in runners], time.monotonic() + seconds
    while len(times[0]) < MIN_ROUNDS or time.monotonic() < deadline:
        for at in sorted(range(len(runners)), reverse=len(times[0]) % 2 == 1):
            times[at].append(runners[at].seconds(blocks[at]))
    return times


def median_and_spread(times: Sequence[float]) -> tuple[float, float]:
    measured = benchmark.Measurement(1, list(times), benchmark.TaskSpec("", ""))
    return float(measured.median), float(measured.iqr)
