"""Predicts what a call would do by evaluating the recorded guards, frame by frame, in the cache's order.

The viewer repeats this in TypeScript, so a change here needs the same change there.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from compdbg.analysis.matching import Match, closest_match, frame_values, match_guards, reads_of
from compdbg.analysis.sizes import Point, differing, point_at
from compdbg.analysis.ties import undecided
from compdbg.model import Cache, Call, Compile, Guard, Run, Visit
from compdbg.model.kinds import Verdict
from compdbg.model.results.prediction import Prediction
from compdbg.shapes import Scalar, show, truth, value_or_none, variables


@dataclass(frozen=True)
class FrameVerdict:
    """The verdict on one frame."""

    verdict: Verdict
    message: str
    match: Match | None = None
    given: str | None = None
    """A guard that passes only on a value which was observed, and which the call's inputs may not decide."""


def predict(run: Run, point: Point) -> Prediction:
    steps = walk(run, point)
    last = steps[-1]
    match = next((step.match for step in steps if step.match), None) if last.verdict == "reuse" else last.match
    values, holds, broken = _finding_values(run, point)
    behind = undecided(run, point.base, point.settings)
    return Prediction(
        verdict=last.verdict,
        message=last.message + _if_they_follow(run, point, behind, last.verdict),
        undecided=behind,
        compile=match.compile.id if match else None,
        failed_guards=tuple(match.compile.guards[i] for i in match.failed) if match else (),
        values=values,
        values_hold=holds,
        broken_assumptions=broken,
        function=point.base.function,
        sizes={
            name: value
            for name, value in point.values.items()
            if name in point.settings or (".stride(" in name and value != point.base.values.get(name))
        },
        assumed_guards=tuple(
            guard
            for step in steps
            if step.match and step.match.passes
            for guard in step.match.compile.guards
            if guard.expr is None or all(name in step.match.compile.state for name in variables(guard.expr))
        ),
    )


def _if_they_follow(run: Run, point: Point, behind: Mapping[str, str], verdict: Verdict) -> str:
    """A sentence for where only the sizes that stayed behind keep a compile from being reused."""
    if not behind or verdict == "reuse":
        return ""
    along = {name: point.settings[mover] for name, mover in behind.items()}
    if walk(run, point_at(point.base, point.settings | along))[-1].verdict != "reuse":
        return ""
    name, mover = next(iter(behind.items()))
    which = f"{name} and the like follow" if len(behind) > 1 else f"{name} follows"
    return f" But if {which} {mover}, which nothing has shown, the call reuses a compile."


def walk(run: Run, point: Point) -> list[FrameVerdict]:
    """The verdict on each frame of the call, up to the first that is not reused. The last one covers the call."""
    base = point.base
    if base.dispatch == "unknown":
        return [
            FrameVerdict("unknown", "Unknown: under torch's stance or settings, the guards do not decide what runs.")
        ]
    if base.dispatch == "eager":
        return [FrameVerdict("eager", "Runs eagerly: torch's stance is force_eager.")]
    if not base.visits:
        if base.outcome == "eager":
            return [FrameVerdict("eager", "Runs eagerly: no frame of this function is compiled.")]
        return [FrameVerdict("unknown", "Unknown: the recording does not show which frames this function runs.")]
    steps = _follow(run, point, [base, *(call for call in reversed(run.calls) if call.function == base.function)], [])
    if steps[-1].verdict == "reuse":
        ids = list(dict.fromkeys(step.match.compile.id for step in steps if step.match))
        shaky = next((text for id in ids for text in shaky_guards(run, run.compile_by_id[id])), None)
        proviso = f", but only while {shaky}, which changed between the recorded calls" if shaky else ""
        if not shaky and (given := next((step.given for step in steps if step.given), None)):
            proviso = f", but only while {given}, which comes from data or from code that runs eagerly"
        steps[-1] = replace(steps[-1], message=f"Reuses compile{'s' * (len(ids) > 1)} {', '.join(ids)}{proviso}.")
    return _with_recorded_failure(run, point, steps)


def _follow(run: Run, point: Point, calls: Sequence[Call], steps: list[FrameVerdict]) -> list[FrameVerdict]:
    """Adds the frames after `steps`. `calls` are those that came the same way, the one to go by first."""
    while len(calls[0].visits) > len(steps):
        index, call = len(steps), calls[0]
        chosen: Compile | None
        if (feeder := call.visits[index].fed_by) and differing(point.values, call.values):
            return _unguarded(steps, feeder)
        served = run.compile_by_id.get(call.visits[index].compile or "")
        if served is not None and served.skipped == "graph_break" and len(call.visits) > index + 1:
            step, chosen = _pass_through(served, call, point), served
        else:
            step = _choose(run, call, call.visits[index], point)
            chosen = step.match.compile if step.match else None
        steps = [*steps, step]
        if step.verdict != "reuse" or chosen is None or not (chosen.breaks or _goes_on(run, call, index)):
            break
        # What runs next depends on which compile ran, so go on along a recorded call that ran the same ones.
        same = [each for each in calls if len(each.visits) > index and each.visits[index].compile == chosen.id]
        # Where it may not compile, a frame that no compile fits runs without a trace in the call.
        silent = any(cache.on_miss == "eager" and cache.limit for cache in run.caches)
        calls = [each for each in same if len(each.visits) > index + 1 or not (silent or _was_cut_short(each))]
        calls = [each for each in calls if not each.visits[index].gap]
        if point.state:
            message = f"Unknown: no guard says what becomes of {min(point.state)} after compile {chosen.id}."
            return [*steps, FrameVerdict("unknown", message, step.match)]
        if not calls:
            message = f"Unknown: no recorded call shows what runs after compile {chosen.id} on this path."
            return [*steps, FrameVerdict("unknown", message, step.match)]
        if chosen.branches and differing(point.values, calls[0].values):
            return _either_way(run, point, calls, steps, chosen)
    last = calls[0].visits[-1]
    if last.followed_by and _ends_alike(run, calls[0], steps) and differing(point.values, calls[0].values):
        return _unguarded(steps, last.followed_by)
    return steps


def _ends_alike(run: Run, call: Call, steps: Sequence[FrameVerdict]) -> bool:
    """Whether the walk has come to the last frame of a call, and would run the same code there."""
    served, last = run.compile_by_id.get(call.visits[-1].compile or ""), steps[-1]
    if served is None or len(steps) != len(call.visits):
        return False
    if last.verdict == "eager":
        return served.skipped in ("graph_break", "empty")
    return last.verdict == "reuse" and last.match is not None and last.match.compile is served


def _unguarded(steps: Sequence[FrameVerdict], function: str) -> list[FrameVerdict]:
    message = f"Unknown: no guard says what {function} calls or hands on at these sizes."
    return [*steps, FrameVerdict("unknown", message, steps[-1].match if steps else None)]


def _either_way(
    run: Run, point: Point, calls: Sequence[Call], steps: list[FrameVerdict], chosen: Compile
) -> list[FrameVerdict]:
    """Other sizes bring other data, so a branch on data has a verdict only if both of its sides give the same."""
    sides: dict[str, list[Call]] = {}
    for call in calls:
        sides.setdefault("".join(each.frame for each in call.visits[len(steps) :][:1]), []).append(call)
    ways = [_follow(run, point, side, steps) for side in sides.values()]
    if len(ways) > 1 and len({way[-1].verdict for way in ways}) == 1:
        return ways[0]
    message = f"Unknown: compile {chosen.id} fits, but what runs after it depends on the values in a tensor."
    return [*steps, FrameVerdict("unknown", message, steps[-1].match)]


def shaky_guards(run: Run, compile: Compile) -> list[str]:
    """Those that a prediction assumes, although what they read has caused recompiles of the same frame."""
    subjects = set()
    for finding in run.findings:
        closest = run.compile_by_id.get(finding.closest or "")
        if closest is not None and closest.frame == compile.frame:
            subjects |= {_assumed_subject(closest, closest.guards[index]) for index in finding.guards}
    subjects.discard(None)
    return [guard.text for guard in compile.guards if _assumed_subject(compile, guard) in subjects] if subjects else []


def _assumed_subject(compile: Compile, guard: Guard) -> str | None:
    if guard.expr is None:
        return next(iter(guard.reads), None) if guard.kind in ("structure", "identity") else None
    names = variables(guard.expr)
    is_state = all(name in compile.state and not name.endswith(".training") for name in names)
    return names[0] if names and is_state else None


def _pass_through(skipped: Compile, call: Call, point: Point) -> FrameVerdict:
    """A frame that runs eagerly has no guards, so it calls the same frames only while it cannot tell the change."""
    changed = differing(point.values, call.values)
    plain = {each.name for each in call.inputs if each.kind != "tensor"}
    if changed and (skipped.reads_sizes or plain.intersection(changed)):
        return FrameVerdict(
            "unknown", f"Unknown: {skipped.function} runs eagerly, so no guard says what it calls at these sizes."
        )
    return FrameVerdict("reuse", "")


def _goes_on(run: Run, call: Call, index: int) -> bool:
    """Whether more frames follow this one even if it has no graph break, as when it was called from another."""
    own = run.compile_by_id.get(call.visits[index].compile or "")
    return len(call.visits) > index + 1 and not (index == 0 and own is not None and bool(own.breaks))


def _was_cut_short(call: Call) -> bool:
    return call.rebuilt or call.outcome in ("error", "unfinished")


def _with_recorded_failure(run: Run, point: Point, steps: list[FrameVerdict]) -> list[FrameVerdict]:
    """Passing the guards does not mean working: a recorded call that raised at this very point says more."""
    if steps[-1].verdict in ("reuse", "unknown"):
        for call in run.calls:
            failed = call.failure is not None and call.failure.kind != "wrong_result"
            if failed and _is_like(call, point, steps[0]):
                missed = any(compile.skipped == "recompile_limit" for compile in run.compiles_of(call))
                how = "failed at these sizes" if missed else "passed the guards at these sizes, and then failed"
                message = f"Fails: call {call.number} {how}."
                return [*steps[:-1], replace(steps[-1], verdict="error", message=message)]
    return steps


def _is_like(call: Call, point: Point, first: FrameVerdict) -> bool:
    """Whether a call had the point's values, and neither a stance nor other state had it run other code."""
    if call.function != point.base.function or differing(call.values, point.values):
        return False
    if call.dispatch != "guards" or any(visit.gap for visit in call.visits):
        return False
    ran = call.visits[0].compile if call.visits else None
    return first.verdict != "reuse" or first.match is None or ran in (None, first.match.compile.id)


def _choose(run: Run, call: Call, visit: Visit, point: Point) -> FrameVerdict:
    cache = next((c for c in run.caches if c.frame == visit.frame), Cache(visit.frame, on_miss="unknown"))
    served = run.compile_by_id.get(visit.compile or "")
    values = frame_values(run, call, visit, point)
    recorded = frame_values(run, call, visit, Point(call, {}, call.values))
    moved = reads_of(differing(values, recorded))
    for name in _unsteady(run, call, visit):
        values.pop(name, None)
    cache = replace(cache, on_miss=visit.on_miss or cache.on_miss)
    compiles = [run.compile_by_id[id] for id in cache.compiles if id in run.compile_by_id]
    cached = [match_guards(compile, values, visit, moved) for compile in compiles]
    cached = [replace(each, doubted=_is_doubted(run, each, cache, visit, recorded)) for each in cached]
    for match in cached:
        if match.fatal:
            return FrameVerdict("error", f"Fails: a guard of compile {match.compile.id} divides by zero in C++.", match)
        if match.passes:
            reused = FrameVerdict("reuse", "", match, _given(match.compile, visit))
            return _failing(match) if match.compile.failure else reused
    if unsure := next((match for match in cached if match.passes is None), None):
        return FrameVerdict("unknown", _why_unknown(unsure, values, visit), unsure)
    failures = [
        c for c in reversed(run.compiles) if c.frame == visit.frame and c.failure and c.id not in cache.compiles
    ]
    failed = [match_guards(compile, values, visit, moved) for compile in failures if compile.guards]
    closest = closest_match(run, cached or failed)
    if cache.on_miss == "recompile":
        if again := next((match for match in failed if match.passes), None):
            return _failing(again)
        if served in failures and not differing(point.values, point.base.values) and served is not None:
            return _failing(Match(served))
    return _on_miss(cache, served, closest, point)


def _unsteady(run: Run, call: Call, visit: Visit) -> set[str]:
    """The observed variables that had another value in a call with the same inputs, as a clock has."""
    if not visit.observed:
        return set()
    index = call.visits.index(visit)
    alike = (each for each in run.calls if each.function == call.function and not differing(each.values, call.values))
    twins = [twin for each in alike for twin in each.visits[index:][:1] if twin.frame == visit.frame]
    changed = (differing(twin.observed, visit.observed) & twin.observed.keys() for twin in twins)
    return {name for names in changed for name in names if name in visit.observed}


def _given(compile: Compile, visit: Visit) -> str | None:
    guards = (guard for guard in compile.guards if guard.kind in ("value", "shape") and guard.cause != "layout")
    given = (guard for guard in guards if not visit.observed.keys().isdisjoint(variables(guard.expr or 0)))
    return next((_spelled(guard, compile) for guard in given), None)


def _spelled(guard: Guard, compile: Compile) -> str:
    """With the user's own expressions for what a graph break hands on."""
    return re.sub(r"___stack\d+", lambda name: compile.aliases.get(name[0], name[0]), guard.text)


def _is_doubted(run: Run, match: Match, cache: Cache, visit: Visit, recorded: Mapping[str, Scalar]) -> bool:
    """Whether torch has rejected a compile in words that name no guard, or passed it over although it seems to fit."""
    compile = match.compile
    if not match.passes or visit.compile == compile.id:
        return False
    if any(each.compile == compile.id and not each.guards for other in run.compiles for each in other.rejections):
        return True
    return visit.compile not in cache.compiles and not match_guards(compile, recorded, visit).failed


def _failing(match: Match) -> FrameVerdict:
    failure = match.compile.failure
    where = f" in {failure.stage}" if failure and failure.stage else ""
    if failure and failure.suppressed:
        return FrameVerdict(
            "eager", f"Runs eagerly: compile {match.compile.id} failed{where}, and errors are suppressed.", match
        )
    return FrameVerdict(
        "error", f"Fails{where}, as compile {match.compile.id} did: these sizes take the same path.", match
    )


def _on_miss(cache: Cache, served: Compile | None, closest: Match | None, point: Point) -> FrameVerdict:
    if served is not None and served.skipped in ("graph_break", "empty"):
        return FrameVerdict("eager", f"Runs eagerly: Dynamo skips {served.function}.", closest)
    if cache.on_miss == "eager":
        why = (
            f"the recompile limit of {cache.limit} is reached" if cache.limit else "torch makes no more for this frame"
        )
        return FrameVerdict("eager", f"Runs eagerly: no compile fits, and {why}.", closest)
    if served is not None and served.backend == "export":
        return FrameVerdict("error", "Fails: the exported program refuses these inputs.", closest)
    if cache.on_miss == "error":
        return FrameVerdict("error", "Fails: no compile fits, and another is not allowed.", closest)
    if cache.on_miss == "unknown":
        return FrameVerdict(
            "unknown", "Unknown: no recorded compile fits, and the recording does not show what follows.", closest
        )
    if closest is None or not closest.failed:
        return FrameVerdict("recompile", "Recompiles: the cache holds nothing for this frame.", closest)
    count = len(closest.failed)
    guards = (
        f"{count} guards of compile {closest.compile.id} fail"
        if count > 1
        else f"a guard of compile {closest.compile.id} fails"
    )
    caveat = " That compile failed; only a probe can tell whether this one would." if closest.compile.failure else ""
    return FrameVerdict("recompile", f"Recompiles: {guards}.{caveat}", closest)


def _why_unknown(match: Match, values: Mapping[str, Scalar], visit: Visit) -> str:
    id = match.compile.id
    if match.doubted:
        return f"Unknown: torch has passed over compile {id} for a reason that the recording cannot evaluate."
    if not match.undecided:
        return f"Unknown: the recording lacks some guards of compile {id}."
    guard = match.compile.guards[match.undecided[0]]
    missing = [name for name in variables(guard.expr or 0) if name not in values]
    why = f"{missing[0]} is not known at these sizes" if missing else "it cannot be evaluated"
    if missing and missing[0] in visit.observed:
        why = "that comes from data or from code that runs eagerly"
    if match.undecided[0] in visit.unsure.get(id, ()):
        why = "what that reads has changed while recording"
    return f"Unknown: compile {id} needs {_spelled(guard, match.compile)}, and {why}."


def _finding_values(run: Run, point: Point) -> tuple[dict[str, Scalar], bool | None, tuple[str, ...]]:
    """The findings' expressions at the point, whether they still hold, and the guards that say they do not."""
    values: dict[str, Scalar] = {}
    truths: dict[str, bool | None] = {}
    calls = [call for call in reversed(run.calls) if call.function == point.base.function]
    for finding in run.findings:
        visits = ((call, visit) for call in calls for visit in call.visits if visit.compile == finding.compile)
        found = next(visits, None) if finding.compile else None
        if found is None:
            continue
        known = frame_values(run, *found, point)
        for expression in finding.expressions:
            whole = expression.parts[0]
            if whole.name not in values:
                values[whole.name] = value_or_none(whole.expr, known)
                truths.update({show(guard): truth(guard, known) for guard in expression.assumes})
    broken = tuple(text for text, holds in truths.items() if holds is False)
    if broken:
        return values, False, broken
    return values, None if not values or None in truths.values() or None in values.values() else True, ()
