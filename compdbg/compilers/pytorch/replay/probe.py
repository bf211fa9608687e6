"""Really makes a call at chosen sizes, in a worker."""

import time
import uuid
import weakref
from collections.abc import Collection, Mapping
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import replace

import cloudpickle

from compdbg.analysis.sizes import Point, last_call, point_at, resolve
from compdbg.analysis.ties import free_sizes, possible_ties, size_names, ties_at
from compdbg.compilers.pytorch.replay import pool
from compdbg.compilers.pytorch.replay.program.program import Program
from compdbg.compilers.pytorch.replay.tasks import history
from compdbg.compilers.pytorch.replay.tasks.outcomes import outcome_of
from compdbg.errors import CompdbgError
from compdbg.model import Call, Run
from compdbg.model.fault import is_as_recorded
from compdbg.model.options import Factories, ReplayOptions
from compdbg.model.results.outcome import Outcome
from compdbg.shapes import names

_examined: weakref.WeakKeyDictionary[Program, set[tuple[int, str]]] = weakref.WeakKeyDictionary()
"""The sizes whose ties a worker has looked for, each with the number of the call that it started from."""


def probe(run: Run, program: Program, sizes: Mapping[str, object], options: ReplayOptions) -> Outcome:
    started, point, mode = time.perf_counter(), resolve(run, sizes, options.function), options.mode
    if _may_leave_behind(run, point):
        run = with_ties_of(run, program, list(point.settings), options)
        point = resolve(run, sizes, options.function)
    steps = history.steps_for(run, program, point.base)
    arguments = (history.step_at(run, steps, point), mode, options.depth, pickled_factories(point.base, options.inputs))
    task = pool.Task(program, steps, f"{pool.JOBS}:probe", arguments, mode == "replay", options.time_limit(run))
    result = pool.execute(task, options.tell, options.cancel)
    if result.value and result.value.outcome == "invalid":
        tied = with_ties_of(run, program, list(point.settings), options)
        if resolve(tied, sizes, options.function).values != point.values:
            return probe(tied, program, sizes, options)
    outcome = replace(
        result.value or ended(result),
        function=point.base.function,
        sizes=point.settings,
        mode=mode,
        seconds=round(time.perf_counter() - started, 3),
    )
    return _labelled(outcome, result, run, point.base)


def _may_leave_behind(run: Run, point: Point) -> bool:
    """A library may accept a mask that was left behind, so no error would tell of that."""
    base = point.base
    free = free_sizes(base, ties_at(run, base))
    moved = [name for name in free if point.values[name] != free[name]]
    others = {name for size in moved for tie in possible_ties(base, size, free) for name in (tie.size, tie.leader)}
    return any(names.split(name) for name in others.difference(point.settings))


def with_ties_of(run: Run, program: Program, sizes: Collection[str], options: ReplayOptions) -> Run:
    """With what eager mode shows has to move along with these sizes."""
    base = last_call(run, options.function)
    known = ties_at(run, base)
    examined = _examined.setdefault(program, set())
    sizes = [name for name in sizes if name in size_names(base) and (base.number, name) not in examined]
    if len(free_sizes(base, known)) < 2 or not sizes:
        return run.with_ties(program.ties)
    steps = history.steps_for(run, program, base)
    arguments = (history.step_at(run, steps, point_at(base, {})), base, known, sizes)
    task = pool.Task(program, steps, f"{__package__}.worker.tying:learn", arguments, timeout=options.time_limit(run))
    found = None
    if options.executor is None:
        found = pool.execute(task, options.tell, options.cancel).value
    else:
        # The sweep meets the same trouble with an executor, and tells of it.
        with suppress(Exception, CancelledError):
            sent = options.executor.submit(pool.execute, replace(task, label=uuid.uuid4().hex))
            found = sent.result().value
    if found is not None:
        program.ties += found
        examined.update((base.number, name) for name in sizes)
    return run.with_ties(program.ties)


def pickled_factories(call: Call, inputs: Factories | None) -> bytes | None:
    if inputs is None:
        return None
    tensors = [each.name for each in call.inputs if each.kind == "tensor"]
    if not isinstance(inputs, Mapping) or not all(map(callable, inputs.values())):
        raise CompdbgError("inputs must be a dict of functions that take a shape, such as {'x': torch.ones}")
    if unknown := [name for name in inputs if name not in tensors]:
        raise CompdbgError(f"unknown tensor {unknown[0]!r} in inputs; {call.function} has {', '.join(tensors)}")
    try:
        return bytes(cloudpickle.dumps(dict(inputs)))
    except Exception as error:
        raise CompdbgError(f"the functions in inputs cannot be sent to a worker: {error}") from None


def ended(result: pool.Result, job: str = "probe") -> Outcome:
    """The outcome of a job that gave no answer."""
    journalled = result.journalled
    if (
        journalled is not None
        and journalled.calls
        and journalled.calls[-1].outcome == "unfinished"
        and journalled.calls[-1].failure
    ):
        return outcome_of(journalled, journalled.calls[-1].number)
    if result.ending in ("crash", "timeout"):
        return Outcome(result.ending, message=result.message)
    if result.ending == "cancelled":
        return Outcome("unknown", message=f"The {job} was cancelled.")
    return Outcome("unknown", message=f"The {job} did not run: {result.message}.")


def distrust(result: pool.Result, run: Run) -> tuple[str, bool]:
    """Why an answer is not verified, and whether it stands even so, as it does for the other torch that gave it."""
    other = result.torch not in (None, run.versions.get("torch"))
    where = f" on torch {result.torch}" if other else ""
    return f"The worker{where} did not reproduce the recording: {result.doubt}.", other


def _labelled(outcome: Outcome, result: pool.Result, run: Run, base: Call) -> Outcome:
    if outcome.outcome == "unknown":
        return outcome
    recorded = [each for call in run.calls if call.function == base.function and (each := run.failure_of(call))]
    same = is_as_recorded(outcome.findings, recorded) and (bool(recorded) or outcome.outcome == "ok")
    if result.doubt is None:
        return replace(outcome, verified=True, same_as_recorded=same)
    why, stands = distrust(result, run)
    if stands:
        return replace(outcome, same_as_recorded=same, message=f"{outcome.message} {why}".strip())
    message = f"{why} So its outcome here, `{outcome.outcome}`, cannot be trusted."
    return replace(outcome, outcome="unknown", findings=(), values={}, message=message)
