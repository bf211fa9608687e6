"""What the pool asks of a worker."""

import contextlib
import pickle
import pkgutil
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

import torch

from compdbg.compilers.pytorch.internals import devices
from compdbg.compilers.pytorch.internals.hooks import describe
from compdbg.compilers.pytorch.internals.leaves import tensors_in
from compdbg.compilers.pytorch.internals.tensors import strip_marks
from compdbg.compilers.pytorch.runner.copy import arguments
from compdbg.compilers.pytorch.runner.copy.keeper import can_fork
from compdbg.compilers.pytorch.runner.copy.program import Program
from compdbg.compilers.pytorch.runner.tasks.history import Step
from compdbg.compilers.pytorch.runner.tasks.outcomes import REUSED, outcome_of
from compdbg.compilers.pytorch.runner.worker import isolation
from compdbg.compilers.pytorch.runner.worker.node_probes import NoSliceError
from compdbg.compilers.pytorch.runner.worker.obstacles import NO_MEMORY, is_out_of_memory
from compdbg.compilers.pytorch.runner.worker.session import Session
from compdbg.model.fault import fault_of
from compdbg.model.results.outcome import Outcome
from compdbg.process import serving

_TOO_LARGE = "These sizes are too large to try here: eager mode ran out of memory, before anything was compiled."
_session: Session | None = None


def warm_up() -> tuple[bool, None]:
    """In a new process. Like the next three, it says whether this process can be forked."""
    return isolation.warm_up(), None


def start_over() -> tuple[bool, None]:
    """In a fork of the process that was recorded."""
    isolation.isolate()
    isolation.forget_compiles()
    return True, None


def load(program: Program, steps: tuple[Step, ...]) -> tuple[bool, None]:
    global _session  # noqa: PLW0603 (a worker holds one program)
    serving.tell("Loading the program")
    isolation.isolate()
    _session = Session(program, steps)
    for template in {step.template for step in steps}:
        _session.loader.call(template)
    if any(step.backward for step in steps):
        _session.loader.require_room_to_train()
    return can_fork(), None


def replay(left_out: Collection[int] = ()) -> tuple[bool, tuple[str | None, str, int | None]]:
    """Makes the recorded calls. Returns how they differ from the recording, torch's version, and the room on a GPU."""
    assert _session is not None
    isolation.isolate()
    steps = [step for step in _session.steps if not step.crashed and step.number not in left_out]
    doubt = _session.replay(steps)
    room = None
    with contextlib.suppress(RuntimeError):
        room = devices.room_for_others()
    return can_fork(), (doubt, str(torch.__version__), room)


def run_job(job: str | Callable[..., Any], *given: Any) -> Any:
    isolation.isolate()
    serving.limit_memory()
    return (pkgutil.resolve_name(job) if isinstance(job, str) else job)(_session, *given)


def make(session: Session, step: Step) -> None:
    session.make(step)


def health(session: Session) -> tuple[str, ...]:
    """How calls that ought to work fail here."""
    return tuple(filter(None, (session.control(eager) for eager in (True, False))))


def probe(session: Session, step: Step, mode: str, depth: str, factories: bytes | None) -> Outcome:
    serving.tell("Probing")
    detour = ""
    if depth == "node":
        try:
            return session.slicer.probe(session.record().snapshot(), step.values)
        except NoSliceError as reason:
            detour = f"The whole call was made, because {reason}."
    outcome = attempt(session, step, pickle.loads(factories) if factories else {}, static=mode == "static")
    return replace(outcome, message=f"{outcome.message} {detour}".strip())


def attempt(
    session: Session, step: Step, factories: dict[str, arguments.Factory], static: bool = False, compare: bool = True
) -> Outcome:
    """Runs one call eagerly, since sizes that eager mode rejects are no fault of the compiler's, and then compiled."""
    try:
        rejection = session.rejection(step, factories)
        call = session.prepare(step, factories) if rejection is None else None
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        rejection, call = error, None
    if call is None:
        assert rejection is not None
        if session.obstacle:
            return Outcome("unknown", message=f"It is not known, because {session.obstacle}.", depth="eager")
        if is_out_of_memory(rejection):
            return Outcome("crash", message=_TOO_LARGE, depth="eager")
        return Outcome("invalid", message=f"Eager mode rejects this call too. {describe(rejection)}", depth="eager")
    if static:
        # `dynamic=False` does not undo `mark_dynamic`.
        for tensor in tensors_in(call.arguments):
            strip_marks(tensor)
        call.options = {**call.options, "dynamic": False, "shapes_spec": None}
        call.modes.config["torch.compiler.config:dynamic_sources"] = ""
    session.checker.on = compare
    number = session.make(step, call)
    kept = session.latest
    if kept is not None and kept.outcome == "reuse" and kept.failure is None and not session.compiled_last:
        outcome = Outcome("ok", depth="runtime", message=REUSED)
    else:
        outcome = outcome_of(session.record().snapshot(), number)
    if outcome.outcome == "error" and session.obstacle and not _is_recorded(outcome, session):
        return Outcome("unknown", message=f"It is not known, because {session.obstacle}.", compiles=outcome.compiles)
    if outcome.outcome == "error" and NO_MEMORY.search(outcome.findings[0].message):
        return replace(outcome, outcome="crash", message="It ran out of memory.")
    if outcome.outcome == "ok" and number in session.checker.compared:
        return replace(outcome, message=f"{outcome.message} Its results match eager mode's.")
    return outcome


def _is_recorded(outcome: Outcome, session: Session) -> bool:
    """The user's process had the same fault, so it does not come from being a worker."""
    found = fault_of(outcome.findings[0])
    return any(step.expected and step.expected.fault and step.expected.fault.is_like(found) for step in session.steps)
