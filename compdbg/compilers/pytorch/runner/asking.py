"""What every question needs before it asks a worker, and in order to read the answer."""

import uuid
import weakref
from collections.abc import Collection, Mapping
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import replace

import cloudpickle

from compdbg.analysis.sizes import last_call, point_at
from compdbg.analysis.ties import free_sizes, size_names, ties_at
from compdbg.compilers.pytorch.runner import pool
from compdbg.compilers.pytorch.runner.copy.program import Program
from compdbg.compilers.pytorch.runner.tasks import history
from compdbg.compilers.pytorch.runner.tasks.outcomes import outcome_of
from compdbg.errors import CompdbgError
from compdbg.model import Call, Run
from compdbg.model.options import Factories, ReplayOptions
from compdbg.model.results.outcome import Outcome

_examined: weakref.WeakKeyDictionary[Program, set[tuple[int, str]]] = weakref.WeakKeyDictionary()
"""The sizes whose ties a worker has looked for, each with the number of the call that it started from."""


def task_at(run: Run, program: Program, base: Call, job: str, options: ReplayOptions) -> pool.Task:
    """One that starts from a recorded call. It still needs its arguments."""
    steps = history.steps_for(run, program, base, options.rerun)
    return pool.Task(program, steps, job, timeout=options.time_limit(run), rerun=options.rerun)


def with_ties_of(run: Run, program: Program, sizes: Collection[str], options: ReplayOptions) -> Run:
    """With what eager mode shows has to move along with these sizes."""
    base = last_call(run, options.function)
    known = ties_at(run, base)
    examined = _examined.setdefault(program, set())
    sizes = [name for name in sizes if name in size_names(base) and (base.number, name) not in examined]
    if len(free_sizes(base, known)) < 2 or not sizes:
        return run.with_ties(program.ties)
    task = task_at(run, program, base, f"{__package__}.worker.tying:learn", options)
    task = replace(task, arguments=(history.step_at(run, task.steps, point_at(base, {})), base, known, sizes))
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
