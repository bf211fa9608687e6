"""The jobs by which workers try a patch on the recorded calls."""

import ast
import contextlib
import io
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from compdbg.analysis.diagnose import diagnose
from compdbg.compilers.pytorch.check.arithmetic import Arithmetic
from compdbg.compilers.pytorch.check.tolerance import in_doubt
from compdbg.compilers.pytorch.internals import inductor
from compdbg.compilers.pytorch.internals.hooks import describe
from compdbg.compilers.pytorch.internals.options import without_backend
from compdbg.compilers.pytorch.judge.eager_cond import eager_cond
from compdbg.compilers.pytorch.judge.evidence import Evidence
from compdbg.compilers.pytorch.judge.inputs.side import Side
from compdbg.compilers.pytorch.judge.inputs.specimens import Specimen
from compdbg.compilers.pytorch.judge.inputs.taps import tapped
from compdbg.compilers.pytorch.judge.observed import observed
from compdbg.compilers.pytorch.judge.patch import Patch, as_it_was, not_run
from compdbg.compilers.pytorch.judge.printed import prints_less
from compdbg.compilers.pytorch.judge.reach import settings_in
from compdbg.compilers.pytorch.judge.results import CallResults
from compdbg.compilers.pytorch.judge.sites import CallSites, Passing
from compdbg.compilers.pytorch.judge.surroundings import surroundings
from compdbg.compilers.pytorch.judge.tracing import lines_run
from compdbg.compilers.pytorch.judge.trials import surveys, watching
from compdbg.compilers.pytorch.judge.trials.eager_run import EagerRun, Variables
from compdbg.compilers.pytorch.judge.trials.patching import Patched
from compdbg.compilers.pytorch.judge.trials.trials import Played
from compdbg.compilers.pytorch.runner.copy import samples
from compdbg.compilers.pytorch.runner.copy.program import Program
from compdbg.compilers.pytorch.runner.copy.saved_call import SavedCall, by_names
from compdbg.compilers.pytorch.runner.tasks.history import Step
from compdbg.compilers.pytorch.runner.worker import timing
from compdbg.compilers.pytorch.runner.worker.session import Session
from compdbg.process import serving

MAX_SPECIMENS = 4
"""So many of a function's calls are made again with other inputs."""


def survey(
    session: Session, steps: Sequence[Step], function: str, files: Collection[str], ops: Sequence[str | None]
) -> EagerRun:
    """Makes the calls eagerly."""
    variables: Variables = {}
    passing, ran = {}, []
    for step in (each for each in steps if each.function == function):
        call = session.prepare(step)
        names = tuple(call.arguments)
        passing[step.number] = Passing(names[: call.positional], names[call.positional :])
        try:
            with surveys.variables_seen(files, variables) as lines:
                ran.append(lines)
                session.invoke(call, step.backward, eager=True)
        except Exception as error:
            return EagerRun(rejection=(step.number, describe(error)))
    found = surveys.of_target(call.target, call.options, variables)
    found = replace(found, passing=passing, first_call_only=surveys.first_call_only(ran))
    return replace(found, decomposable=surveys.decomposable(ops))


def replayed(session: Session) -> Evidence:
    """The calls as the worker made them before any job."""
    seen = observed(session.run(), ())
    session.record().stop()
    return watching.timed(seen, (_FrugalRunner(session, step, False) for step in _last_of_each(session.steps)))


def _last_of_each(steps: Sequence[Step]) -> Collection[Step]:
    return {step.function: step for step in steps}.values()


def accepts(session: Session, step: Step) -> bool:
    """Whether eager mode can make a call."""
    return session.rejection(step) is None


def trial(
    session: Session,
    steps: Sequence[Step],
    origins: Mapping[int, CallSites],
    patch: Patch,
    check: bool,
    cold: bool,
    quick: bool,
) -> Evidence:
    """Makes the calls with a patch, until one of them goes wrong. With an empty patch, this is the control run.

    It starts after the replay, whose graphs stay in the disk caches unless it is `cold`. A cache can hide a fault, by
    giving back fewer guards than a compile adds, and can keep one, by giving back code that the patch was to replace.
    """
    session.record().stop()
    torch.compiler.reset()
    # A patch may add a decomposition.
    inductor.thaw_decompositions()
    if cold:
        inductor.clear_disk_caches()
    script = _Script(session.program, steps, origins, patch)
    actual, numbers, last, printed = CallResults(), {}, {}, io.StringIO()
    with script.loaded() as replay, watching.eager_warnings() as warned:
        if lacking := replay.patched.lacking:
            return Evidence(distrust=f"the worker's copy of the program has no `{lacking[0]}`")
        replay.checker.on = check
        replay.checker.locates(False)
        recorder = replay.record()
        for step, call in replay.calls():
            call.options = without_backend(call.options) if quick else call.options
            try:
                with contextlib.redirect_stdout(printed):
                    numbers[replay.make(step, call)] = step.number
            except RuntimeError as error:
                return Evidence(str(error))
            if replay.obstacle:
                return Evidence(replay.obstacle)
            run = recorder.snapshot()
            if failed := any(run.failure_of(each) for each in run.calls):
                break
            actual.add_call(step.function, f"call {step.number}", call.arguments, replay.result)
            last[step.function] = call.target
        _add_states(actual, last)
        run = diagnose(recorder.stop())
        seen = replace(observed(run, patch, lambda number: numbers.get(number, 0)), warnings=tuple(warned))
        if not (failed or quick):
            seen = watching.timed(seen, (_Runner(replay, step, False) for step in _last_of_each(steps)))
    if failed or not patch or any(each.kind == "wrong_result" for each in run.findings):
        return seen
    compared = {numbers[number]: how for number, how in replay.checker.compared.items() if number in numbers}
    unchecked = next(iter(replay.checker.gaps), "its graphs could not be compared")
    is_checked = compared.keys() >= set(numbers.values())
    return _compared(seen, script, actual, printed.getvalue(), None if is_checked else unchecked)


def _add_states(results: CallResults, targets: Mapping[str, Any]) -> None:
    for function, target in targets.items():
        when = "after the last call" if len(targets) == 1 else f"after the last call of `{function}`"
        results.add_state(function, {"self": target}, when)


def _compared(seen: Evidence, script: "_Script", actual: CallResults, printed: str, unchecked: str | None) -> Evidence:
    """Holds the results against those of the unpatched program in eager mode."""
    original, files = replace(script, patch=()), [file.name for file in script.patch]
    try:
        with lines_run(files) as new_lines:
            patched = script.eagerly()
    except Exception as error:
        return Evidence(f"with it, eager mode raises {describe(error)}")
    with lines_run(files) as old_lines, contextlib.redirect_stdout(io.StringIO()) as output:
        expected = original.eagerly()
    seen = replace(seen, not_run=not_run(script.patch, old_lines, new_lines), uncompared=expected.new_surprise(patched))
    if expected.random and in_doubt(actual.values, expected.values):
        # Compiled code draws other random numbers. The check has tied it to the patched program in eager mode.
        actual, seen = patched, replace(seen, uncompared=unchecked or seen.uncompared)
    seen = seen.with_comparison(expected.compare(actual, original.eagerly))
    return seen.with_lost_output(settings_in(script.patch)) if prints_less(output.getvalue(), printed) else seen


def play(
    session: Session,
    steps: Sequence[Step],
    origins: Mapping[int, CallSites],
    patch: Patch,
    name: str,
    earlier: Played | None,
) -> Played:
    """One round of the search for an input."""
    session.record().stop()
    torch.compiler.reset()
    after = name == "contrast"
    trees = {file.name: tapped(file, after) for file in patch}
    with _Script(session.program, steps, origins, patch if after else as_it_was(patch), trees).loaded() as replay:
        specimens = {f"call {step.number}": replay.specimen(step) for step in _to_vary(steps, origins)}
        calls = {(origin.call.file, origin.call.end[0]) for origin in origins.values() if origin.call}
        side = Side(patch, specimens, around=surroundings(session.program.about.texts, calls))
        return watching.play(name, side, earlier)


def _to_vary(steps: Sequence[Step], origins: Mapping[int, CallSites]) -> Iterator[Step]:
    """Of each function: the first and the last call, and one from each other site and in each other mode."""
    for function in dict.fromkeys(step.function for step in steps):
        own = [step for step in steps if step.function == function and step.number]
        kinds = {
            (origins.get(step.number), step.values.get("grad_enabled"), step.values.get("training")): step
            for step in reversed(own)
        }
        chosen = {step.number: step for step in (*own[:1], *reversed(kinds.values()), *own[-1:])}
        yield from list(chosen.values())[:MAX_SPECIMENS]


@dataclass(frozen=True)
class _Script:
    """The recorded calls, as a patch has them made."""

    program: Program
    steps: Sequence[Step]
    origins: Mapping[int, CallSites]
    patch: Patch
    trees: Mapping[str, ast.Module] | None = None

    @contextlib.contextmanager
    def loaded(self) -> Iterator["_Replay"]:
        """A new copy of the program, so that every run starts from the same weights and buffers."""
        replay = _Replay(self)
        for template in dict.fromkeys(step.template for step in self.steps):
            replay.loader.call(template)
        with replay.patched:
            yield replay

    def eagerly(self, arithmetic: Arithmetic | None = None) -> CallResults:
        results, last = CallResults(), {}
        with self.loaded() as replay, eager_cond():
            for step, call in replay.calls():
                seeded = samples.generators()
                with arithmetic or contextlib.nullcontext():
                    replay.invoke(replace(call, target=replay.line(call, call.target)), step.backward, True)
                results.random |= samples.generators() != seeded
                results.add_call(step.function, f"call {step.number}", call.arguments, replay.result)
                last[step.function] = call.target
            _add_states(results, last)
        return results


class _Replay(Session):
    def __init__(self, script: _Script) -> None:
        super().__init__(script.program, script.steps)
        self.patched = Patched(script.patch, script.trees)
        self.result: Any = None
        self.overhead = 0.0
        """The seconds spent on standing in for the user's line."""
        self._origins, self._origin = script.origins, CallSites()

    def calls(self) -> Iterator[tuple[Step, SavedCall]]:
        for step in self.steps:
            serving.tell(None)
            call = self.prepare(step)
            samples.seed()
            yield step, call

    def prepare(self, step: Step, factories: Any = None) -> SavedCall:
        call, self._origin = super().prepare(step, factories), self._origins.get(step.number, CallSites())
        self.patched.adapt(call, self._origin)
        return call

    def compiled(self, call: SavedCall) -> Any:
        return self.line(call, super().compiled(call))

    def specimen(self, step: Step) -> Specimen:
        """A call that failed never showed whether a backward pass follows it."""
        call = self.prepare(step)
        make = by_names(self.patched.caller(call, self._origin, super().compiled(call)), call.positional)
        backward = step.backward or bool(step.expected and step.expected.fault)
        return Specimen(step.function, make, call.target, call.arguments, call.modes, backward)

    def line(self, call: SavedCall, callee: Any) -> Callable[..., Any]:
        def within(*args: Any, **kwargs: Any) -> Any:
            self.overhead += timing.clock()
            try:
                return callee(*args, **kwargs)
            finally:
                self.overhead -= timing.clock()

        def made(*args: Any, **kwargs: Any) -> Any:
            self.overhead -= timing.clock()
            try:
                self.result = self.patched.caller(call, self._origin, within)(*args, **kwargs)
            finally:
                self.overhead += timing.clock()
            return self.result

        return made


class _FrugalRunner(timing.Runner):
    """A trial can do without a time."""

    max_weight_bytes = 256 << 20


class _Runner(_FrugalRunner):
    """It times the compiled call alone. A replay takes far longer over the user's line than their program does."""

    _session: _Replay

    def _once(self, call: SavedCall, around: timing.Around) -> float:
        self._session.overhead = 0
        return super()._once(call, around) - self._session.overhead
