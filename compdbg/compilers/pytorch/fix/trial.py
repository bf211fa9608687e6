"""The jobs that `advise` gives to workers."""

import contextlib
import random
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import FrameType
from typing import Any

import torch
from torch._functorch._aot_autograd.autograd_cache import AOTAutogradCache
from torch._inductor.codecache import FxGraphCache

from compdbg.analysis.diagnose import diagnose
from compdbg.compilers.pytorch.check.arithmetic import Arithmetic
from compdbg.compilers.pytorch.check.copies import Uncomparable
from compdbg.compilers.pytorch.check.state import State
from compdbg.compilers.pytorch.check.tolerance import GRADIENT, differences, in_doubt
from compdbg.compilers.pytorch.check.whole_call import numbers_in
from compdbg.compilers.pytorch.fix.change import EagerRun, Trial, runs_graph
from compdbg.compilers.pytorch.fix.patch import Patch, unpatched
from compdbg.compilers.pytorch.fix.patching import Patched
from compdbg.compilers.pytorch.fix.sites import CallSites, Passing
from compdbg.compilers.pytorch.record.access.hooks import describe
from compdbg.compilers.pytorch.replay.program.program import Program
from compdbg.compilers.pytorch.replay.program.saved_call import SavedCall
from compdbg.compilers.pytorch.replay.tasks.history import Step
from compdbg.compilers.pytorch.replay.worker.session import Session
from compdbg.model import Run
from compdbg.model.fix import EagerWork
from compdbg.process import serving


def survey(session: Session, steps: Sequence[Step], function: str, files: Collection[str]) -> EagerRun:
    """Makes the calls eagerly."""
    variables: dict[tuple[str, int], dict[str, str]] = {}
    shapes, passing = {}, {}

    def look(frame: FrameType) -> None:
        kinds = variables.setdefault((frame.f_code.co_filename, frame.f_lineno), {})
        for name, value in frame.f_locals.items():
            if isinstance(value, torch.Tensor) and value.layout is torch.strided and not value.is_contiguous():
                kinds[name] = "strided"

    for step in (each for each in steps if each.function == function):
        call = session.prepare(step)
        names = tuple(call.arguments)
        passing[step.number] = Passing(names[: call.positional], names[call.positional :])
        try:
            with _tracing(files, look):
                result = session.invoke(call, step.backward, eager=True)
        except Exception as error:
            return EagerRun(rejection=(step.number, describe(error)))
        if isinstance(result, torch.Tensor):
            shapes[step.number] = tuple(result.shape)
    backend = call.options["backend"]
    options = {name: call.options.get(name) for name in ("dynamic", "fullgraph")}
    return EagerRun(passing, {**options, "backend": backend if isinstance(backend, str) else None}, variables, shapes)


def accepts(session: Session, step: Step) -> bool:
    """Whether eager mode can make a call."""
    return session.rejection(step) is None


def trial(
    session: Session, steps: Sequence[Step], origins: Mapping[int, CallSites], patch: Patch, check: bool, cold: bool
) -> Trial:
    """Makes the calls with a patch, until one of them goes wrong. With an empty patch, this is the control run.

    It starts after the replay, whose graphs stay in the disk caches unless it is `cold`. A cache can hide a fault, by
    giving back fewer guards than a compile adds, and can keep one, by giving back code that the patch was to replace.
    """
    session.record().stop()
    torch._dynamo.reset()
    if cold:
        FxGraphCache.clear()
        AOTAutogradCache.clear()
    script = _Script(session.program, steps, origins, patch)
    actual, numbers = _Results(), {}
    with script.loaded() as replay:
        replay.checker.on = check
        replay.checker.locates(False)
        recorder = replay.record()
        for step, call in replay.calls():
            try:
                numbers[replay.make(step, call)] = step.number
            except RuntimeError as error:
                return Trial(str(error))
            if replay.obstacle:
                return Trial(replay.obstacle)
            run = recorder.snapshot()
            if failed := any(run.failure_of(each) for each in run.calls):
                break
            actual.add_call(step, call, replay.result)
        actual.add_state(call)
        run = diagnose(recorder.stop())
    observed = _observed(run, numbers, patch)
    if failed or not patch or any(each.kind == "wrong_result" for each in run.findings):
        return observed
    compared = {numbers[number]: how for number, how in replay.checker.compared.items() if number in numbers}
    unchecked = next(iter(replay.checker.gaps), "its graphs could not be compared.")
    return _compared(observed, script, actual, None if compared.keys() >= set(numbers.values()) else unchecked)


def _observed(run: Run, numbers: Mapping[int, int], patch: Patch) -> Trial:
    work = []
    for each in run.compiles:
        if each.source and each.skipped in ("graph_break", "recompile_limit"):
            work.append(EagerWork(replace(unpatched(patch, each.source), function=each.function), True))
        work += [EagerWork(unpatched(patch, broken.source)) for broken in each.breaks if broken.source]
    return Trial(
        findings=tuple(
            replace(each, traceback=None, expressions=(), source=each.source and unpatched(patch, each.source))
            for each in run.findings
        ),
        compiled_at=tuple(numbers.get(each.call or 0, 0) for each in run.compiles if each.rivals or not each.skipped),
        eager=tuple(numbers.get(each.number, 0) for each in run.calls if not runs_graph(run, each)),
        eager_work=tuple(dict.fromkeys(work)),
        room=min((each.limit - len(each.compiles) for each in run.caches if each.limit), default=None),
    )


def _compared(observed: Trial, script: "_Script", actual: "_Results", unchecked: str | None) -> Trial:
    """Holds the results against those of the unpatched program in eager mode."""
    original, lines = replace(script, patch=()), set[tuple[str, int]]()
    try:
        with _tracing([each.name for each in script.patch], lambda at: lines.add((at.f_code.co_filename, at.f_lineno))):
            patched = script.eagerly()
    except Exception as error:
        return Trial(f"with it, eager mode raises {describe(error)}")
    observed, expected = replace(observed, not_run=Patched(script.patch).not_run(lines)), original.eagerly()
    if expected.random and in_doubt(actual.values, expected.values):
        # Compiled code draws other random numbers. The check has tied it to the patched program in eager mode.
        actual, observed = patched, replace(observed, uncompared=unchecked)
    subjects = [name for name in expected.values if name in actual.values or name not in expected.optional]
    found = differences(actual.values, expected.values, subjects, lambda other: original.eagerly(other).values)
    return Trial(f"it changes what the program computes: {found[0].text}") if found else observed


@dataclass
class _Results:
    """What some calls gave, and the state that they left."""

    values: dict[str, Any] = field(default_factory=dict)
    optional: set[str] = field(default_factory=set)
    """Code may keep a cache in eager mode alone, so state counts only where both runs have it."""
    random: bool = False

    def add_call(self, step: Step, call: SavedCall, result: Any) -> None:
        for path, value in numbers_in(result):
            self._add(f"the result of call {step.number}{f' at `{path}`' if path else ''}", value)
        for name, argument in call.arguments.items():
            for path, value in numbers_in(argument):
                self._add(f"`{name}{path}` after call {step.number}", value, optional=True)

    def add_state(self, call: SavedCall) -> None:
        try:
            tensors = list(State({"self": call.target}).tensors.values())
        except Uncomparable:
            module = getattr(call.target, "__self__", call.target)
            named = module.state_dict(prefix="self.", keep_vars=True) if isinstance(module, torch.nn.Module) else {}
            tensors = list(named.items())
        for path, tensor in tensors:
            self._add(f"`{path}` after the last call", tensor, optional=True)

    def _add(self, name: str, value: Any, optional: bool = False) -> None:
        is_tensor = isinstance(value, torch.Tensor)
        self.values[name] = value.detach().clone() if is_tensor else value
        if optional:
            self.optional.add(name)
        if optional and is_tensor and value.is_leaf and value.grad is not None:
            self._add(GRADIENT + name, value.grad)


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

    def eagerly(self, arithmetic: Arithmetic | None = None) -> _Results:
        results, seeded = _Results(), torch.manual_seed(0).get_state()
        with self.loaded() as replay:
            for step, call in replay.calls():
                with arithmetic or contextlib.nullcontext():
                    replay.invoke(replace(call, target=replay.line(call, call.target)), step.backward, True)
                results.random |= not torch.equal(torch.get_rng_state(), seeded)
                results.add_call(step, call, replay.result)
            results.add_state(call)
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
            call, self._origin = self.prepare(step), self._origins.get(step.number, CallSites())
            self.patched.adapt(call, self._origin)
            random.seed(0)
            yield step, call

    def compiled(self, call: SavedCall) -> Any:
        return self.line(call, super().compiled(call))

    def line(self, call: SavedCall, callee: Any) -> Callable[..., Any]:
        def made(*args: Any, **kwargs: Any) -> Any:
            self.result = self.patched.caller(call, self._origin, callee)(*args, **kwargs)
            return self.result

        return made


@contextlib.contextmanager
def _tracing(files: Collection[str], look: Callable[[FrameType], object]) -> Iterator[None]:
    """Shows `look` each line that runs in these files."""

    def trace(frame: FrameType, event: str, argument: Any) -> Any:
        if frame.f_code.co_filename not in files:
            return None
        if event == "line":
            look(frame)
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(previous)
