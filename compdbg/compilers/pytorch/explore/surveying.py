"""A worker's part in a sweep: one compile, and runs at the points that it serves."""

import pickle
import time
from dataclasses import replace

from compdbg.compilers.pytorch.explore.surveys import Found, Retired, Survey, Trying
from compdbg.compilers.pytorch.runner.tasks.history import Step
from compdbg.compilers.pytorch.runner.tasks.outcomes import tried
from compdbg.compilers.pytorch.runner.worker.jobs import attempt
from compdbg.compilers.pytorch.runner.worker.obstacles import device_error
from compdbg.compilers.pytorch.runner.worker.session import Session
from compdbg.model.results.outcome import Outcome
from compdbg.process import serving
from compdbg.search import boxes, sampling
from compdbg.search.axes import conditions_of
from compdbg.search.boxes import Box, Spot
from compdbg.search.regions import Tried

SECONDS = 30
"""For the runs of one region. Those that do not fit in are left out, and the map says how many were made."""


class _SpoiltError(Exception):
    """An earlier error has left this process unable to make calls that work."""


def survey(session: Session, order: Survey) -> None:
    """Tells of each point before and after it runs, so that a crash loses nothing."""
    session.checker.locates(False)
    try:
        _Surveyor(session, order).go()
    except _SpoiltError:
        serving.tell(Retired())


class _Surveyor:
    def __init__(self, session: Session, order: Survey) -> None:
        self._session, self._order = session, order
        self._worked: list[Step] = []
        self._has_raised = False

    def go(self) -> None:
        order = self._order
        if not order.candidates:
            self._run_points(order.points, {})
        for spot in order.candidates:
            found, ran_compiled = self._try(spot)
            if not ran_compiled:
                serving.tell(found)
                continue
            run = self._session.record().snapshot()
            assert self._session.latest is not None
            call = run.call_by_number[self._session.latest.number]
            found = found._replace(covers=conditions_of(run, call, order.axes))
            serving.tell(found)
            # At each further point a compile that failed would only be made again.
            if not any(compile.failure for compile in run.compiles_of(call)):
                inside = boxes.split(order.axes.names, order.points, found.covers or ())[0]
                if boxes.holds(inside, spot) and found.result is not None:
                    self._run_points(inside, {spot: found.result})
            return

    def _run_points(self, points: list[Box], results: dict[Spot, Tried]) -> None:
        axes, done = self._order.axes, self._order.done
        deadline = time.monotonic() + SECONDS
        pending = [spot for spot in sampling.sample(axes, points) if spot not in {*results, *done}]
        while time.monotonic() < deadline or len(results) < 2:
            spot = pending.pop(0) if pending else None if done else sampling.between(axes, points, results)
            if spot is None:
                return
            found, _ = self._try(spot)
            serving.tell(found)
            if found.compiles or (found.result is None and not pending):
                return
            if found.result is not None:
                results[spot] = found.result

    def _try(self, spot: Spot) -> tuple[Found, bool]:
        """Also says whether the call got further than eager mode."""
        session, order = self._session, self._order
        if self._has_raised and device_error():
            raise _SpoiltError
        serving.tell(Trying(spot))
        step = replace(order.step, values=order.axes.point(spot).values)
        outcome = attempt(session, step, pickle.loads(order.factories) if order.factories else {})
        self._vouch_for(outcome, step)
        if outcome.depth == "eager":
            return Found(spot, None if outcome.outcome == "crash" else tried(outcome)), False
        assert session.latest is not None
        logs = [step.log for step in session.latest.steps if step.log and not step.log.skipped]
        recorded = [session.renamed.get(log.torch_id) for log in logs]
        if not logs:
            return Found(spot, tried(outcome, "eager")), True
        if None in recorded or outcome.compiles:
            return Found(spot, tried(outcome, "recompile"), min(outcome.compiles, 1)), True
        return Found(spot, tried(outcome, "reuse", recorded[0])), True

    def _vouch_for(self, outcome: Outcome, step: Step) -> None:
        """The first error of a process is its point's own. A later one is only if a call that worked still does."""
        if outcome.outcome == "ok":
            self._worked = [step]
        elif outcome.outcome != "wrong_result":
            if self._has_raised and self._session.control(outcome.depth == "eager", self._worked):
                raise _SpoiltError
            self._has_raised = True
