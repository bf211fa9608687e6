"""The recorded program within a worker: makes its calls again, at any sizes, under a recorder."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import torch

from compdbg.analysis.diagnose import diagnose
from compdbg.compilers.pytorch.check.checker import Checker
from compdbg.compilers.pytorch.facts.causes import cause_of
from compdbg.compilers.pytorch.internals import modes
from compdbg.compilers.pytorch.internals.hooks import describe
from compdbg.compilers.pytorch.internals.leaves import tensors_in
from compdbg.compilers.pytorch.internals.options import compile_with
from compdbg.compilers.pytorch.record.calls.call_log import KeptCall
from compdbg.compilers.pytorch.record.calls.observer import LiveCall
from compdbg.compilers.pytorch.record.recorder import Recorder, Watcher
from compdbg.compilers.pytorch.runner.copy import arguments, samples
from compdbg.compilers.pytorch.runner.copy.attributes import set_state
from compdbg.compilers.pytorch.runner.copy.loading import Loader
from compdbg.compilers.pytorch.runner.copy.program import Program
from compdbg.compilers.pytorch.runner.copy.saved_call import SavedCall, as_passed, weights_in
from compdbg.compilers.pytorch.runner.copy.saved_names import NAMES
from compdbg.compilers.pytorch.runner.journal.writing import Journal
from compdbg.compilers.pytorch.runner.tasks import history
from compdbg.compilers.pytorch.runner.tasks.history import Step
from compdbg.compilers.pytorch.runner.worker.node_probes import Slicer
from compdbg.compilers.pytorch.runner.worker.obstacles import device_error, obstacle_in
from compdbg.model import Failure, Run
from compdbg.process import serving


class _Checker(Checker):
    """Watches every compile, so that a probe can be compared with eager mode even if the replay was not."""

    on = True

    def locates(self, wanted: bool) -> None:
        self._locate = wanted

    def call_started(self, number: int, call: LiveCall) -> None:
        if self.on:
            super().call_started(number, call)


class Session(Watcher):
    def __init__(self, program: Program, steps: Sequence[Step], loader: Any = None) -> None:
        """`loader` gives the calls in the place of the program's copy."""
        self.program = program
        self.steps = steps
        """The recorded calls that matter, in order."""
        self.loader: Loader = loader or Loader(program, NAMES)
        self.recorder: Recorder | None = None
        self.latest: KeptCall | None = None
        self.compiled_last = False
        """Whether the latest call made a compile."""
        self.obstacle: str | None = None
        """What the latest call ran into, if it failed for a reason that lies in the worker's surroundings."""
        self.renamed: dict[str, str] = {}
        """The recording's ids of the compiles that were made again, by their ids here."""
        self.slicer = Slicer()
        self.checker = _Checker(disposable=True)
        self.checker.on = program.about.check
        self._compiled: list[tuple[Any, Mapping[str, Any], Any]] = []
        self._state = ExitStack()

    def prepare(self, step: Step, factories: Mapping[str, arguments.Factory] | None = None) -> SavedCall:
        """New arguments for a step, with the model and the globals as that call found them."""
        self._state.close()
        with samples.unobserved():
            call: SavedCall = self.loader.call(step.template)
            changed = {name: value for name, value in call.defaults.items() if step.values.get(name, value) != value}
            call.arguments = arguments.resized(call.arguments | changed, step.values, factories or {})
            for weight in weights_in([call.target, *self.loader.holders()]) if call.cleared else ():
                weight.grad = None
        call.modes.grad_enabled = bool(step.values.get("grad_enabled", call.modes.grad_enabled))
        call.modes.inference &= not call.modes.grad_enabled
        training = step.values.get("training")
        if isinstance(call.target, torch.nn.Module) and training not in (None, call.target.training):
            call.target.train(training)
        set_state(call.target, {name: step.values[name] for name in step.state}, self._state)
        return call

    def compiled(self, call: SavedCall) -> Any:
        for target, options, made in self._compiled:
            if (target is call.target or (not isinstance(target, torch.nn.Module) and target == call.target)) and (
                options == call.options
            ):
                return made
        made = compile_with(call.target._call_impl if call.in_place else call.target, call.options)
        self._compiled.append((call.target, dict(call.options), made))
        return made

    def function(self, call: SavedCall, eager: bool) -> Callable[..., Any]:
        """Every pass goes through this or the next, so that other ranks can be told of it."""
        return call.target if eager else self.compiled(call)  # type: ignore[no-any-return]

    def backward(self, outputs: Sequence[Any], gradients: Sequence[Any], retain: bool = False) -> None:
        torch.autograd.backward(outputs, gradients, retain_graph=retain)

    def invoke(self, call: SavedCall, backward: bool = False, eager: bool = False, retain: bool = False) -> Any:
        """Makes the call, and returns or raises what it does."""
        positional, keywords = as_passed(call.arguments, call.positional)
        torch.manual_seed(0)
        with modes.entered(replace(call.modes, stance="force_eager") if eager else call.modes):
            result = self.function(call, eager)(*positional, **keywords)
        if backward and (outputs := samples.differentiable(tensors_in(result))):
            gradients = samples.gradients_for(outputs)
            with modes.entered(replace(call.modes, autocast={})):
                self.backward(outputs, gradients, retain)
        return result

    def rejection(self, step: Step, factories: Mapping[str, arguments.Factory] | None = None) -> Exception | None:
        """What eager mode raises at a step."""
        call = self.prepare(step, factories)
        self.obstacle = None
        try:
            self.invoke(call, step.backward, eager=True)
        except Exception as error:
            self.obstacle = obstacle_in(error)
            return error
        return device_error()

    def control(self, eager: bool, also: Iterable[Step] = ()) -> str | None:
        """Makes a call that is known to work, and says how it failed, as it does in a process that an error has spoilt.

        `also` are calls that have worked here. With no call that worked, it makes a recorded one eagerly.
        """
        good = next((step for step in (*reversed(self.steps), *also) if step.worked or step.expected is None), None)
        step = good or self.steps[-1]
        on, self.checker.on = self.checker.on, False
        try:
            self.invoke(self.prepare(step), step.backward, eager=eager or good is None)
            error = device_error()
        except Exception as raised:
            error = raised
        self.checker.on = on
        return None if error is None else describe(error)

    def record(self, watchers: Iterable[Watcher] = ()) -> Recorder:
        """Starts the recorder that `make` needs, if it is not running yet."""
        if self.recorder is None:
            self.recorder = Recorder(watchers=[self, Journal(), *watchers, self.slicer, self.checker])
            self.recorder.start()
        return self.recorder

    def make(self, step: Step, call: SavedCall | None = None) -> int:
        """Makes a step's call under the recorder, which keeps whatever goes wrong. Returns the call's number there."""
        recorder, call = self.record(), call or self.prepare(step)
        count = recorder.calls.count
        is_free = step.number > 0 and all(each.number != step.number for each in recorder.calls.kept)
        recorder.calls.count = step.number - 1 if is_free else count
        self.latest = self.obstacle = None
        try:
            self.invoke(call, step.backward, retain=step.retains)
        except Exception as error:
            self.obstacle = obstacle_in(error)
            recorder.error_escaped(error)
            if self.latest is None or self.latest.outcome != "error":
                why = self.obstacle or f"the call failed outside the compiled function: {describe(error)}"
                raise RuntimeError(why) from error
        finally:
            recorder.calls.count = max(recorder.calls.count, count)
        recorder.hooks.safely("the gradients", self.checker._catch_up)
        if self.latest is None:
            raise RuntimeError("the call did not reach the compiled function")
        if self.latest.failure is None and self.latest.outcome != "error" and (late := device_error()):
            self.latest.outcome = "error"
            said, exception = str(late), type(late).__name__
            self.latest.failure = Failure(message=said, exception=exception, stage="runtime", cause=cause_of(said))
            recorder.changes += 1
        return self.latest.number

    def replay(self, steps: Sequence[Step]) -> str | None:
        """Makes recorded calls, and says how they differ from the recording."""
        made, obstacles = [], []
        for count, step in enumerate(steps, 1):
            serving.tell(f"Replaying call {count} of {len(steps)}")
            made.append(self.make(step))
            obstacles.append(self.obstacle)
        doubts = zip(self.doubts_about(steps, made), obstacles, strict=True)
        return next((obstacle or doubt for doubt, obstacle in doubts if doubt), None)

    def doubts_about(self, steps: Sequence[Step], numbers: Sequence[int]) -> list[str | None]:
        """How each recorded call differs from the one that has been made here under that number."""
        run, doubts = self.record().snapshot(), list[str | None]()
        for step, number in zip(steps, numbers, strict=True):
            call = run.call_by_number.get(number)
            doubt, renamed = (
                history.compare(step, history.seen(run, call)) if call else (f"call {number} is missing", {})
            )
            self.renamed.update(renamed)
            doubts.append(doubt)
        return doubts

    def run(self) -> Run:
        """All that the recorder has seen, with its findings."""
        return diagnose(self.record().snapshot())

    def call_started(self, number: int, call: LiveCall) -> None:
        # Each call has to be kept, however like an earlier one it is.
        self.record().calls.function_of(call).seen.clear()

    def call_finished(self, number: int, kept: KeptCall | None, call: LiveCall) -> None:
        if self.latest is None:
            self.latest, self.compiled_last = kept, bool(call.compiles)
