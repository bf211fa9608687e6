"""The jobs by which workers try a patch on the recorded calls."""

import contextlib
import random
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch._functorch._aot_autograd.autograd_cache import AOTAutogradCache
from torch._inductor import decomposition
from torch._inductor.codecache import FxGraphCache

from compdbg.analysis.diagnose import diagnose
from compdbg.compilers.pytorch.check.arithmetic import Arithmetic
from compdbg.compilers.pytorch.check.tolerance import Undecided, in_doubt
from compdbg.compilers.pytorch.fix.change import Trial
from compdbg.compilers.pytorch.judge.observed import observed
from compdbg.compilers.pytorch.judge.patch import Patch
from compdbg.compilers.pytorch.judge.results import CallResults
from compdbg.compilers.pytorch.judge.sites import CallSites, Passing
from compdbg.compilers.pytorch.judge.trials import surveys
from compdbg.compilers.pytorch.judge.trials.eager_run import EagerRun, Variables
from compdbg.compilers.pytorch.judge.trials.patching import Patched
from compdbg.compilers.pytorch.record.access.hooks import describe
from compdbg.compilers.pytorch.record.access.options import without_backend
from compdbg.compilers.pytorch.replay.program.program import Program
from compdbg.compilers.pytorch.replay.program.saved_call import SavedCall
from compdbg.compilers.pytorch.replay.tasks.history import Step
from compdbg.compilers.pytorch.replay.worker import timing
from compdbg.compilers.pytorch.replay.worker.session import Session
from compdbg.process import serving

_SECONDS = 0.1
"""For timing a call."""


def survey(
    session: Session, steps: Sequence[Step], function: str, files: Collection[str], ops: Sequence[str | None]
) -> EagerRun:
    """Makes the calls eagerly."""
    variables: Variables = {}
    shapes, passing = {}, {}
    for step in (each for each in steps if each.function == function):
        call = session.prepare(step)
        names = tuple(call.arguments)
        passing[step.number] = Passing(names[: call.positional], names[call.positional :])
        try:
            with surveys.variables_seen(files, variables):
                result = session.invoke(call, step.backward, eager=True)
        except Exception as error:
            return EagerRun(rejection=(step.number, describe(error)))
        if isinstance(result, torch.Tensor):
            shapes[step.number] = tuple(result.shape)
    options, blocks = surveys.plain_options(call.options), surveys.blocks_in(call.target)
    return EagerRun(passing, options, variables, shapes, None, blocks, surveys.decomposable(ops))


def replayed(session: Session) -> Trial:
    """The calls as the worker made them before any job."""
    seen = observed(session.run(), ())
    session.record().stop()
    return _timed(seen, session, session.steps[-1])


def _timed(seen: Trial, session: Session, step: Step) -> Trial:
    """With the time of a call. One that cannot be made twice has none."""
    with contextlib.suppress(Exception):
        seconds, spread = timing.median_and_spread(*timing.interleaved([timing.Runner(session, step, False)], _SECONDS))
        return replace(seen, totals=seen.totals and replace(seen.totals, call_seconds=seconds, call_spread=spread))
    return seen


def accepts(session: Session, step: Step) -> bool:
    """Whether eager mode can make a call."""
    return session.rejection(step) is None


def trial(
    session: Session,
    steps: Sequence[Step],
    origins: Mapping[int, CallSites],
    patch: Patch,
    baseline: Patch,
    check: bool,
    cold: bool,
    quick: bool,
) -> Trial:
    """Makes the calls with a patch, until one of them goes wrong. With an empty patch, this is the control run.

    It starts after the replay, whose graphs stay in the disk caches unless it is `cold`. A cache can hide a fault, by
    giving back fewer guards than a compile adds, and can keep one, by giving back code that the patch was to replace.
    """
    session.record().stop()
    torch._dynamo.reset()
    # The replay has frozen the table of decompositions, to which a patch may add.
    decomposition.fast_random_decomps.cache_clear()
    if cold:
        FxGraphCache.clear()
        AOTAutogradCache.clear()
    script = _Script(session.program, steps, origins, patch)
    actual, numbers, last = CallResults(), {}, {}
    with script.loaded() as replay:
        replay.checker.on = check
        replay.checker.locates(False)
        recorder = replay.record()
        for step, call in replay.calls():
            call.options = without_backend(call.options) if quick else call.options
            try:
                numbers[replay.make(step, call)] = step.number
            except RuntimeError as error:
                return Trial(str(error))
            if replay.obstacle:
                return Trial(replay.obstacle)
            run = recorder.snapshot()
            if failed := any(run.failure_of(each) for each in run.calls):
                break
            actual.add_call(f"call {step.number}", call.arguments, replay.result)
            last[step.function] = call.target
        _add_states(actual, last)
        run = diagnose(recorder.stop())
        seen = observed(run, patch, lambda number: numbers.get(number, 0))
        seen = seen if failed or quick else _timed(seen, replay, steps[-1])
    if failed or not patch or any(each.kind == "wrong_result" for each in run.findings):
        return seen
    compared = {numbers[number]: how for number, how in replay.checker.compared.items() if number in numbers}
    unchecked = next(iter(replay.checker.gaps), "its graphs could not be compared.")
    return _compared(seen, script, baseline, actual, None if compared.keys() >= set(numbers.values()) else unchecked)


def _add_states(results: CallResults, targets: Mapping[str, Any]) -> None:
    for function, target in targets.items():
        results.add_state(target, "after the last call" + f" of `{function}`" * (len(targets) > 1))


def _compared(seen: Trial, script: "_Script", baseline: Patch, actual: CallResults, unchecked: str | None) -> Trial:
    """Holds the results against those of the unpatched program in eager mode."""
    original, lines = replace(script, patch=baseline), set[tuple[str, int]]()
    files = [each.name for each in script.patch]
    try:
        with surveys.tracing(files, lambda at: lines.add((at.f_code.co_filename, at.f_lineno))):
            patched = script.eagerly()
    except Exception as error:
        return Trial(f"with it, eager mode raises {describe(error)}")
    seen, expected = replace(seen, not_run=Patched(script.patch).not_run(lines)), original.eagerly()
    if expected.random and in_doubt(actual.values, expected.values):
        # Compiled code draws other random numbers. The check has tied it to the patched program in eager mode.
        actual, seen = patched, replace(seen, uncompared=unchecked)
    try:
        objection = expected.change_in(actual, original.eagerly)
    except Undecided as reason:
        return replace(seen, uncompared=f"{reason}.")
    return Trial(objection) if objection else seen


@dataclass(frozen=True)
class _Script:
    """The recorded calls, as a patch has them made."""

    program: Program
    steps: Sequence[Step]
    origins: Mapping[int, CallSites]
    patch: Patch

    @contextlib.contextmanager
    def loaded(self) -> Iterator["_Replay"]:
        """A new copy of the program, so that every run starts from the same weights and buffers."""
        replay = _Replay(self)
        for template in dict.fromkeys(step.template for step in self.steps):
            replay.loader.call(template)
        with replay.patched:
            yield replay

    def eagerly(self, arithmetic: Arithmetic | None = None) -> CallResults:
        results, seeded, last = CallResults(), torch.manual_seed(0).get_state(), {}
        with self.loaded() as replay:
            for step, call in replay.calls():
                with arithmetic or contextlib.nullcontext():
                    replay.invoke(replace(call, target=replay.line(call, call.target)), step.backward, True)
                results.random |= not torch.equal(torch.get_rng_state(), seeded)
                results.add_call(f"call {step.number}", call.arguments, replay.result)
                last[step.function] = call.target
            _add_states(results, last)
        return results


class _Replay(Session):
    def __init__(self, script: _Script) -> None:
        super().__init__(script.program, script.steps)
        self.patched = Patched(script.patch)
        self.result: Any = None
        self._origins, self._origin = script.origins, CallSites()

    def calls(self) -> Iterator[tuple[Step, SavedCall]]:
        for step in self.steps:
            serving.tell(None)
            call = self.prepare(step)
            random.seed(0)
            yield step, call

    def prepare(self, step: Step, factories: Any = None) -> SavedCall:
        call, self._origin = super().prepare(step, factories), self._origins.get(step.number, CallSites())
        self.patched.adapt(call, self._origin)
        return call

    def compiled(self, call: SavedCall) -> Any:
        return self.line(call, super().compiled(call))

    def line(self, call: SavedCall, callee: Any) -> Callable[..., Any]:
        def made(*args: Any, **kwargs: Any) -> Any:
            self.result = self.patched.caller(call, self._origin, callee)(*args, **kwargs)
            return self.result

        return made
