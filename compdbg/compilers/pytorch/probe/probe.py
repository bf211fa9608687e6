"""Really makes a call at chosen sizes, in a worker."""

import time
from collections.abc import Mapping
from dataclasses import replace

from compdbg.analysis.sizes import Point, resolve
from compdbg.analysis.ties import free_sizes, possible_ties, ties_at
from compdbg.compilers.pytorch.runner import pool
from compdbg.compilers.pytorch.runner.asking import distrust, ended, pickled_factories, task_at, with_ties_of
from compdbg.compilers.pytorch.runner.copy.program import Program
from compdbg.compilers.pytorch.runner.tasks import history
from compdbg.model import Call, Run
from compdbg.model.fault import is_as_recorded
from compdbg.model.options import ReplayOptions
from compdbg.model.results.outcome import Outcome
from compdbg.shapes import names


def probe(run: Run, program: Program, sizes: Mapping[str, object], options: ReplayOptions) -> Outcome:
    started, point, mode = time.perf_counter(), resolve(run, sizes, options.function), options.mode
    if _may_leave_behind(run, point):
        run = with_ties_of(run, program, list(point.settings), options)
        point = resolve(run, sizes, options.function)
    task = task_at(run, program, point.base, f"{pool.JOBS}:probe", options)
    step, factories = history.step_at(run, task.steps, point), pickled_factories(point.base, options.inputs)
    task = replace(task, arguments=(step, mode, options.depth, factories), replayed=mode == "replay")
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
