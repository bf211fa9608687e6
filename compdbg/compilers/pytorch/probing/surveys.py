"""A worker's part in a sweep: one compile, and runs at the points that it serves."""

import pickle
import time
from dataclasses import replace

from compdbg.compilers.pytorch.probing.jobs import attempt
from compdbg.compilers.pytorch.probing.session import Session
from compdbg.whatif import boxes, history, sampling, serving
from compdbg.whatif.axes import conditions_of
from compdbg.whatif.boxes import Box, Place
from compdbg.whatif.explore import Found, Survey, Trying, tried
from compdbg.whatif.regions import Tried

SECONDS = 30
"""For the runs of one region. Those that do not fit in are left out, and the map says how many were made."""


def survey(session: Session, order: Survey) -> None:
    """Tells of each point before and after it runs, so that a crash loses nothing."""
    session.checker.locates(False)
    if not order.candidates:
        _run_points(session, order, order.points, {})
    for place in order.candidates:
        found = _try(session, order, place)
        if found.result is None or found.result.outcome == "invalid":
            serving.tell(found)
            continue
        run = session.record().snapshot()
        call = run.calls[-1]
        found = found._replace(covers=conditions_of(run, call, order.axes))
        serving.tell(found)
        # At each further point a compile that failed would only be made again.
        if not any(compile.failure for compile in history.compiles_of(run, call)):
            inside = boxes.split(order.axes.names, order.points, found.covers or ())[0]
            if boxes.holds(inside, place) and found.result is not None:
                _run_points(session, order, inside, {place: found.result})
        return


def _run_points(session: Session, order: Survey, points: list[Box], results: dict[Place, Tried]) -> None:
    deadline = time.monotonic() + SECONDS
    pending = [place for place in sampling.sample(order.axes, points) if place not in {*results, *order.done}]
    while time.monotonic() < deadline or len(results) < 2:
        place = pending.pop(0) if pending else None if order.done else sampling.between(order.axes, points, results)
        if place is None:
            return
        found = _try(session, order, place)
        serving.tell(found)
        if found.compiles or (found.result is None and not pending):
            return
        if found.result is not None:
            results[place] = found.result


def _try(session: Session, order: Survey, place: Place) -> Found:
    serving.tell(Trying(place))
    step = replace(order.step, values=order.axes.point(place).values)
    outcome = attempt(session, step, pickle.loads(order.factories) if order.factories else {})
    if outcome.depth == "eager":
        return Found(place, tried(outcome) if outcome.outcome == "invalid" else None)
    assert session.latest is not None
    logs = [step.log for step in session.latest.steps if step.log and not step.log.skipped]
    recorded = [session.renamed.get(log.torch_id) for log in logs]
    if not logs:
        return Found(place, tried(outcome, "eager"))
    if None in recorded or outcome.compiles:
        return Found(place, tried(outcome, "recompile"), min(outcome.compiles, 1))
    return Found(place, tried(outcome, "reuse", recorded[0]))
