"""Really makes a call at chosen sizes, in a worker."""

import numbers
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import cloudpickle

from compdbg.analysis.diagnose import diagnose
from compdbg.analysis.sizes import Point
from compdbg.compilers.pytorch.replay import pool
from compdbg.compilers.pytorch.replay.program.program import Program
from compdbg.compilers.pytorch.replay.tasks import history
from compdbg.errors import CompdbgError
from compdbg.model import Call, Finding, Run
from compdbg.model.outcome import Outcome

MODES = ("replay", "fresh", "static")
DEPTHS = ("run", "node")
REUSED = "It reused a compile and ran."

_FAULTS = ("error", "crash", "wrong_result")


def probe(
    run: Run,
    program: Program,
    point: Point,
    mode: str = "replay",
    depth: str = "run",
    inputs: Mapping[str, Callable[..., Any]] | None = None,
    timeout: float | None = None,
    progress: Callable[[str], None] | None = None,
    cancel: threading.Event | None = None,
) -> Outcome:
    check_choices(mode, depth)
    started = time.perf_counter()
    steps = history.steps_for(run, program, point.base)
    arguments = (history.step_at(run, steps, point), mode, depth, pickled_factories(point.base, inputs))
    job = "compdbg.compilers.pytorch.replay.worker.jobs:probe"
    result = pool.execute(
        pool.Task(program, steps, job, arguments, mode == "replay", time_limit(run, timeout)), progress, cancel
    )
    outcome = replace(
        result.value or ended(result),
        function=point.base.function,
        sizes=point.settings,
        mode=mode,
        seconds=round(time.perf_counter() - started, 3),
    )
    return _labelled(outcome, result, run, point.base)


def check_choices(mode: str, depth: str) -> None:
    for name, value, known in (("mode", mode, MODES), ("depth", depth, DEPTHS)):
        if value not in known:
            raise CompdbgError(f"the {name} of a probe is one of {', '.join(known)}, not {value!r}")
    if depth == "node" and mode != "replay":
        raise CompdbgError(f"a probe of one node lowers the recorded graph, so it cannot have the mode {mode!r}")


def time_limit(run: Run, timeout: float | None) -> float:
    """By default, ample for the slowest recorded call on a busy machine."""
    if timeout is None:
        return round(300 + 10 * max((call.seconds or 0 for call in run.calls), default=0))
    if isinstance(timeout, bool) or not isinstance(timeout, numbers.Real) or not timeout > 0:
        raise CompdbgError(f"the timeout must be a positive number of seconds, not {timeout!r}")
    return timeout


def pickled_factories(call: Call, inputs: Mapping[str, Callable[..., Any]] | None) -> bytes | None:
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


def outcome_of(run: Run, number: int) -> Outcome:
    """What one call of a worker's run came to."""
    call = run.call_by_number[number]
    failure, own = history.failure_of(run, call), {each.id for each in history.compiles_of(run, call)}
    made = {each.id for each in run.compiles if each.call == number}
    # An earlier failure with the same cause would absorb this one, and give it its values.
    alone = replace(
        run,
        calls=tuple(each if each is call else replace(each, failure=None) for each in run.calls),
        compiles=tuple(each if failure and each.id in own else replace(each, failure=None) for each in run.compiles),
    )
    findings = [
        _detached(each)
        for each in diagnose(alone).findings
        if each.kind in _FAULTS or made.intersection((each.compile, *each.compiles))
    ]
    values = {name: value for finding in reversed(findings) for name, value in finding.values.items()}
    if failure is not None:
        return Outcome(failure.kind, findings=tuple(findings), values=values, depth=failure.stage, compiles=len(made))
    message = {"compile": "It compiled and ran.", "reuse": REUSED}.get(call.outcome, "It ran eagerly.")
    return Outcome("ok", None, tuple(findings), values, depth="runtime", message=message, compiles=len(made))


def _detached(finding: Finding) -> Finding:
    """Without what points into the worker's run, which is not kept."""
    return replace(finding, compile=None, call=None, node=None, compiles=(), closest=None, guards=())


def ended(result: pool.Result) -> Outcome:
    """The outcome of a job that gave no answer."""
    remains = result.remains
    if (
        remains is not None
        and remains.calls
        and remains.calls[-1].outcome == "unfinished"
        and remains.calls[-1].failure
    ):
        return outcome_of(remains, remains.calls[-1].number)
    if result.ending in ("crash", "timeout"):
        return Outcome(result.ending, message=result.message)
    if result.ending == "cancelled":
        return Outcome("unknown", message="The probe was cancelled.")
    return Outcome("unknown", message=f"The probe did not run: {result.message}.")


def distrust(result: pool.Result, run: Run) -> tuple[str, bool]:
    """Why an answer is not verified, and whether it stands even so, as it does for the other torch that gave it."""
    other = result.torch not in (None, run.versions.get("torch"))
    where = f" on torch {result.torch}" if other else ""
    return f"The worker{where} did not reproduce the recording: {result.doubt}.", other


def _labelled(outcome: Outcome, result: pool.Result, run: Run, base: Call) -> Outcome:
    if outcome.outcome == "unknown":
        return outcome
    faults = [history.failure_of(run, call) for call in run.calls if call.function == base.function]
    recorded = [history.fault_of(each) for each in faults if each]
    found = [history.fault_of(each) for each in outcome.findings if each.kind == outcome.outcome]
    same = any(old.is_like(new) for old in recorded for new in found) if recorded else outcome.outcome == "ok"
    if result.doubt is None:
        return replace(outcome, verified=True, same_as_recorded=same)
    why, stands = distrust(result, run)
    if stands:
        return replace(outcome, same_as_recorded=same, message=f"{outcome.message} {why}".strip())
    message = f"{why} So its outcome here, `{outcome.outcome}`, cannot be trusted."
    return replace(outcome, outcome="unknown", findings=(), values={}, message=message)
