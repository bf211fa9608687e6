"""A worker's part in a forecast. torch itself keeps the state, and a call is made only where guards cannot tell."""

import contextlib
import sys
import time
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import replace
from types import CodeType, FrameType
from typing import Any

from compdbg.analysis.diagnose.recompiles import recompile_title
from compdbg.analysis.predict import walk
from compdbg.analysis.sizes import last_call
from compdbg.compilers.pytorch.forecast.orders import Course, Effect, Manner, Stretch
from compdbg.compilers.pytorch.internals import modes
from compdbg.compilers.pytorch.internals.hooks import describe
from compdbg.compilers.pytorch.internals.leaves import tensors_in
from compdbg.compilers.pytorch.internals.options import without_backend
from compdbg.compilers.pytorch.internals.uncompiled import never_compiled
from compdbg.compilers.pytorch.record.calls.call_log import KeptCall
from compdbg.compilers.pytorch.record.calls.dispatch import frames_put_off, holds_back
from compdbg.compilers.pytorch.runner.copy.saved_call import SavedCall
from compdbg.compilers.pytorch.runner.tasks.history import Step
from compdbg.compilers.pytorch.runner.tasks.outcomes import outcome_of, tried
from compdbg.compilers.pytorch.runner.worker.session import Session
from compdbg.model import Run
from compdbg.process import serving
from compdbg.search.traffic import PASSED_OVER, positions_in

_REUSE = Effect()
_INFERENCE = "torch.inference_mode()"


def follow(session: Session, course: Course) -> bool:
    """Tells what each call does. Returns whether it reached the end."""
    session.checker.on = False
    if course.code is not None:
        _warm_up(session, course.step, course.code)
    return _Follower(session, course).go()


def reject(session: Session, steps: Sequence[Step]) -> None:
    """Tells for each call in turn whether eager mode rejects it."""
    for step in steps:
        serving.tell(session.rejection(step) is not None)


def manners(session: Session, steps: Sequence[Step]) -> list[Manner]:
    return [_manner(session.prepare(step)) for step in steps]


def _manner(call: SavedCall) -> Manner:
    calling = tuple(f'torch.autocast("{device}", {dtype})' for device, dtype in call.modes.autocast.items())
    if not call.modes.grad_enabled:
        calling = (_INFERENCE if call.modes.inference else "torch.no_grad()", *calling)
    # Guards tell a tensor that was made in inference mode from one that was only passed in it.
    is_inference = any(tensor.is_inference() for tensor in tensors_in(call.arguments))
    making = calling if is_inference == call.modes.inference else (_INFERENCE,) if is_inference else ()
    return Manner(list(call.arguments), call.positional, making, calling)


def _warm_up(session: Session, step: Step, code: str) -> None:
    call, names = session.prepare(step), dict[str, Any]()
    exec(code, names)
    session.record()
    with modes.entered(replace(call.modes, grad_enabled=True, inference=False, autocast={})):
        names["warm_up"](session.function(call, eager=False))


class _Follower:
    def __init__(self, session: Session, course: Course) -> None:
        self._session, self._course = session, course
        self._known: dict[int, Effect] = {}
        """What each point does, for as long as torch's caches stay as they are."""
        self._runs: dict[int, Run] = {}
        """By the base of a point: the run as it was after a call with that base, since the caches last changed."""
        self._limited: set[CodeType] = set()
        self._failure: Effect | None = None
        self._attempts, self._spent = 0, 0.0
        self._stretch = Stretch({}, {}, 0, 0, set())
        # Guards let through what eager mode rejects, such as a text that is longer than the table of positions.
        self._has_invalid = not course.quick and any(map(self._rejection, self._extremes()))

    def go(self) -> bool:
        calls = self._course.calls
        for row, point in enumerate(positions_in(calls) if isinstance(calls, str) else calls, 1):
            if point == PASSED_OVER:
                continue
            effect = self._known.get(point) or self._predicted(point)
            if effect is None:
                self._tell(row, point)
                if self._attempts >= self._course.limit:
                    return False
                effect = self._made(point)
            if effect is not _REUSE:
                self._stretch.firsts.setdefault(effect, point)
                self._stretch.rows.setdefault(effect, array("I")).append(row)  # type: ignore[attr-defined]
            if effect.outcome != "ok":
                self._stretch.failing.add(point)
        self._tell(0, 0)
        return True

    def _tell(self, row: int, point: int) -> None:
        serving.tell(self._stretch._replace(row=row, point=point))
        self._stretch = Stretch({}, {}, 0, 0, set())

    def _extremes(self) -> set[int]:
        points = self._course.points
        numbers = {name for each in points for name, value in each.settings.items() if type(value) in (int, float)}
        columns = [[float(each.values.get(name) or 0) for each in points] for name in numbers]
        return {column.index(pick(column)) for column in columns for pick in (min, max)}

    def _step(self, point: int) -> Step:
        return self._course.step_at(self._course.points[point])

    def _rejection(self, point: int) -> Effect | None:
        serving.tell(None)
        try:
            error = self._session.rejection(self._step(point))
        except (RuntimeError, MemoryError) as raised:
            return Effect(cause=f"It could not be tried: {describe(raised)}", outcome="unknown")
        if error and self._session.obstacle:
            return Effect(cause=f"It is not known, because {self._session.obstacle}.", outcome="unknown")
        if error is None:
            return None
        return Effect(cause=f"Eager mode rejects it too, with {type(error).__name__}.", outcome="invalid")

    def _predicted(self, point: int) -> Effect | None:
        run, latest = self._runs.get(self._course.points[point].base.number), self._session.latest
        if run is None or latest is None:
            return None
        if len(self._known) % 1024 == 0:
            serving.tell(None)
        verdict = walk(run, replace(self._course.points[point], base=last_call(run, latest.function)))[-1].verdict
        usual = {"reuse": _REUSE, "error": self._failure, "eager": Effect(falls_back=True) if self._limited else None}
        if (effect := usual.get(verdict)) is None:
            return None
        rejection = self._rejection(point) if self._has_invalid or verdict == "error" else None
        if rejection is None and verdict == "reuse" and self._spent < self._course.seconds:
            return None
        effect = self._known[point] = rejection or effect
        return effect

    def _made(self, point: int) -> Effect:
        session, step, started = self._session, self._step(point), time.perf_counter()
        put_off = frames_put_off()
        try:
            call = session.prepare(step)
            call.options = without_backend(call.options) if self._course.quick else call.options
            with _entries_into(self._limited) as entered:
                number = session.make(step, call)
        except (RuntimeError, MemoryError) as error:
            self._known[point] = Effect(cause=f"It could not be tried: {describe(error)}", outcome="unknown")
            return self._known[point]
        assert session.latest is not None
        stopped = {log.frame.code for log in session.latest.compiles if log.skipped == "recompile_limit"}
        self._limited |= stopped
        prepares = frames_put_off() > put_off
        is_eager = session.latest.outcome == "eager" or _was_held_back(session.latest)
        effect = Effect(falls_back=True) if stopped or entered or is_eager else _REUSE
        base = self._course.points[point].base.number
        if session.compiled_last or session.latest.outcome == "error" or base not in self._runs:
            if session.compiled_last:
                self._runs.clear()
            run = self._runs[base] = session.record().snapshot()
            effect = self._judged(run, number, point, effect)
        else:
            self._spent += time.perf_counter() - started
        effect = effect._replace(prepares=True) if prepares else effect
        if effect.changes_torch:
            self._known.clear()
        else:
            self._known[point] = effect
        return effect

    def _judged(self, run: Run, number: int, point: int, effect: Effect) -> Effect:
        made = [each for each in run.compiles if each.call == number and not each.skipped and each.outcome == "ok"]
        outcome = outcome_of(run, number)
        if run.call_by_number[number].outcome == "error":
            effect = self._rejection(point) or Effect(cause=tried(outcome).cause, outcome=outcome.outcome)
            self._failure = effect if effect.outcome == "error" else None
        elif outcome.outcome != "ok":
            # torch was told to swallow the error.
            effect = Effect(falls_back=True)
        if effect.outcome == "ok" and (again := next((each for each in made if each.rivals), None)):
            effect = effect._replace(cause=recompile_title(run, again))
        self._attempts += bool(made) or effect.outcome == "error"
        seconds = round(sum(each.seconds or 0 for each in made), 3)
        return effect._replace(compiles=len(made), seconds=seconds) if made else effect


def _was_held_back(call: KeptCall) -> bool:
    """Whether the stance had one of the call's frames run eagerly."""
    return holds_back(call.settings) and any(step.among_eager or step.log is None for step in call.steps)


@contextlib.contextmanager
def _entries_into(codes: set[CodeType]) -> Iterator[list[CodeType]]:
    """Nothing else tells of a frame that runs eagerly. Compiled, it would run as other code."""
    entered: list[CodeType] = []

    def note(frame: FrameType, event: str, argument: Any) -> None:
        if frame.f_code in codes:
            entered.append(frame.f_code)

    before = sys.gettrace()
    sys.settrace(never_compiled(note) if codes else before)
    try:
        yield entered
    finally:
        sys.settrace(before)
