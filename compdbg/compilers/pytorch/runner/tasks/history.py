"""Chooses the recorded calls that a worker makes again, and tells whether they went as recorded."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import NamedTuple

from compdbg.analysis.sizes import Point
from compdbg.compilers.pytorch.runner.copy.program import Program
from compdbg.errors import CompdbgError
from compdbg.model import Call, Compile, Run
from compdbg.model.fault import fault_of
from compdbg.model.identity import Identity
from compdbg.shapes import Expr, Scalar, show, truth, variables, walk

_LAYOUT = (".stride(", "._", ".storage_offset(")


class Traced(NamedTuple):
    """What has to be the same about a compile."""

    id: str
    function: str
    ops: tuple[str, ...] | None
    guards: frozenset[Expr] | None
    example: dict[str, Scalar]


@dataclass(frozen=True)
class Seen:
    fault: Identity | None
    compiles: tuple[Traced, ...]
    whole: bool = True
    """False for a rebuilt call, of which only the first compile is known."""
    is_late: bool = False
    """A device reported the fault, which may be that of an earlier call."""


@dataclass(frozen=True)
class Step:
    """A call for a worker to make."""

    number: int
    function: str
    template: int
    """The call whose arguments it starts from."""
    values: dict[str, Scalar] = field(default_factory=dict)
    """The sizes, strides and numbers that they get, as in `Call.values`."""
    backward: bool = False
    expected: Seen | None = None
    retains: bool = False
    """Its backward pass keeps the graph."""
    state: tuple[str, ...] = ()
    """Those of `values` that are attributes or globals."""

    @property
    def crashed(self) -> bool:
        return self.expected is not None and self.expected.fault is not None and self.expected.fault.kind == "crash"

    @property
    def raised_in_run(self) -> bool:
        """It raised an error that was not the compiler's."""
        fault = self.expected.fault if self.expected else None
        return fault is not None and fault.kind == "error" and fault.stage in ("runtime", None)

    @property
    def worked(self) -> bool:
        return self.expected is not None and self.expected.whole and self.expected.fault is None


def seen(run: Run, call: Call) -> Seen:
    failure = run.failure_of(call)
    traced = (_traced(each) for each in run.compiles_of(call) if not each.skipped and each.outcome != "unfinished")
    is_late = failure is not None and failure.cause == "device_assert" and failure.source is None
    return Seen(fault_of(failure) if failure else None, tuple(traced), not call.rebuilt, is_late)


def _traced(compile: Compile) -> Traced:
    graph = next((stage.graph for stage in compile.stages[:1] if stage.name == "trace"), None)
    # What a failed trace leaves, and the sums on sizes that a cache entry keeps, depend on who was watching.
    whole = graph is not None and not (compile.failure and compile.failure.stage == "trace")
    nodes = graph.nodes if graph else ()
    ops = tuple(node.op for node in nodes if node.kind == "op" and any(each.shape is not None for each in node.values))
    guards = frozenset(
        guard.expr
        for guard in compile.guards
        if guard.expr is not None
        and all(name in compile.example and not any(map(name.count, _LAYOUT)) for name in variables(guard.expr))
    )
    known = compile.guards_known
    return Traced(compile.id, compile.function, ops if whole else None, guards if known else None, compile.example)


def steps_for(run: Run, program: Program, base: Call, rerun: bool = False) -> tuple[Step, ...]:
    """The calls that filled the caches which `base` meets, those that failed, and `base` itself."""
    is_copied = program.has_calls_of(run, base.function)
    if not (is_copied or ((rerun or program.runs_again) and base.function not in program.elsewhere)):
        why = program.about.problems.get(base.function, "none of its calls was copied")
        raise CompdbgError(f"{base.function} cannot be probed: {program.asking_for_rerun(why)}")
    frames = {visit.frame for call in run.calls if call.function == base.function for visit in call.visits}
    sharing = {call.function for call in run.calls if frames.intersection(visit.frame for visit in call.visits)}
    calls = [call for call in run.calls if call.function in {base.function, *sharing}]
    copied = [call for call in calls if program.has_call(call.number) or not is_copied]
    trained = {call.function for call in calls if _ran_backward(run, program, call)}
    earlier: list[Step] = []
    steps: list[Step] = []
    paths = set()
    for call in calls:
        own = [each for each in copied if each.function == call.function]
        own = [each for each in own if program.has_values_of(each.number)] or own
        same = [each for each in own if each is call] or [each for each in own if each.values == call.values] or own
        failure = run.failure_of(call)
        path = (call.function, tuple(visit.compile for visit in call.visits), failure and fault_of(failure))
        if same and (call is base or path not in paths or any(each.call == call.number for each in run.compiles)):
            backward = call.function in trained and (call is base or call.rebuilt or _ran_backward(run, program, call))
            retains = call.number in program.about.retained
            step = Step(call.number, call.function, same[-1].number, call.values, backward, seen(run, call), retains)
            if all(each.function != call.function for each in steps):
                earlier += _before_recording(run, call, step)
            steps.append(step)
        paths.add(path)
    return in_order(run, (*earlier, *steps))


def in_order(run: Run, steps: Iterable[Step]) -> tuple[Step, ...]:
    """By their numbers, unless threads overtook each other. Then a call waits for those that compiled before it."""
    makers = [each.call or 0 for each in run.compiles]
    latest, positions = [*accumulate(makers, max)], {each.id: at for at, each in enumerate(run.compiles)}

    def turn(step: Step) -> tuple[int, int, bool]:
        call = run.call_by_number.get(step.number)
        if not (used := [positions[each.id] for each in run.compiles_of(call) if each.call] if call else []):
            return step.number, -1, False
        return max(step.number, latest[max(used)]), max(used), makers[max(used)] != step.number

    return tuple(sorted(steps, key=turn))


def _ran_backward(run: Run, program: Program, call: Call) -> bool:
    failure = run.failure_of(call)
    return call.number in program.about.backward or bool(failure and failure.backward)


def _before_recording(run: Run, call: Call, step: Step) -> Iterator[Step]:
    """One call for each compile that the cache already held."""
    for compile in run.compiles if call.visits and call.visits[0].direct else ():
        if compile.call is None and compile.frame == call.visits[0].frame and compile.example and not compile.failure:
            modes = {value for name, value in compile.state.items() if name.endswith(".training")}
            training = {"training": modes.pop()} if len(modes) == 1 and "training" in call.values else {}
            values = {**call.values, **compile.example, **training}
            yield replace(
                step, number=0, values=values, backward=False, expected=Seen(None, (_traced(compile),), False)
            )


def step_at(run: Run, steps: Sequence[Step], point: Point) -> Step:
    """The call that follows the recorded ones, at a point."""
    base = next(step for step in steps if step.number == point.base.number)
    return replace(base, number=run.call_count + 1, values=point.values, expected=None, state=tuple(point.state))


def compare(step: Step, found: Seen) -> tuple[str | None, dict[str, str]]:
    """How a call differs from the recorded one, if it does; and the recorded ids of its compiles, by their new ids."""
    expected, renamed = step.expected, {}
    if expected is None:
        return None, {}
    which, doubt = f"call {step.number}" if step.number else "a call from before the recording", None
    for old in expected.compiles:
        candidates = [new for new in found.compiles if new.function == old.function and new.id not in renamed]
        differences = [_difference(old, new) for new in candidates]
        if None in differences:
            renamed[candidates[differences.index(None)].id] = old.id
        else:
            doubt = doubt or f"compile {old.id} {differences[0] if differences else 'was not made'}"
    if expected.fault and not (expected.fault.is_like(found.fault) if found.fault else expected.is_late):
        doubt = f"{which} gave {found.fault or 'no error'} instead of {expected.fault}"
    elif found.fault and not expected.fault and expected.whole:
        doubt = f"{which} gave {found.fault}, which the recorded one did not"
    return doubt, renamed


def _difference(old: Traced, new: Traced) -> str | None:
    if old.ops is not None and new.ops is not None and old.ops != new.ops:
        return "traced other ops"
    if old.guards is None or new.guards is None or old.guards == new.guards:
        return None
    # A file leaves out the numbers that were read from tensors, and the worker's made-up ones could never match them.
    known = frozenset(guard for guard in new.guards if old.example.keys() >= set(variables(guard)))
    # A disk cache gives back guards that say the same in other words.
    for point in _neighbours({**new.example, **old.example}, old.guards ^ known):
        failed = [[guard for guard in guards if truth(guard, point) is False] for guards in (old.guards, known)]
        if bool(failed[0]) != bool(failed[1]):
            return f"{'lacked' if failed[0] else 'gained'} the guard {min(map(show, failed[0] or failed[1]))}"
    return None


def _neighbours(example: Mapping[str, Scalar], guards: frozenset[Expr]) -> Iterator[Mapping[str, Scalar]]:
    yield example
    constants = {part for guard in guards for part in walk(guard) if type(part) is int}
    for name in sorted({name for guard in guards for name in variables(guard)}):
        value = example[name]
        if type(value) is int and not name.endswith(".dim()"):
            equal = [other for other, each in example.items() if each == value and ".size(" in other]
            near = {0, 1, 2, 2 * value, *(centre + step for centre in (value, *constants) for step in (-1, 0, 1))}
            # Sizes of 2**31 and more are never tried, and a cache adds bounds there.
            for number in sorted(each for each in near if 0 <= each < 2**31 - 1):
                yield {**example, name: number}
                yield {**example, **dict.fromkeys((name, *equal), number)}
