"""Freezes the frames of each call, with all that a prediction needs to know about the next call like it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from compdbg.compilers.pytorch.facts.builder import RunBuilder
from compdbg.compilers.pytorch.record.assumptions import Assumptions
from compdbg.compilers.pytorch.record.calls.bindings import LiveVisit
from compdbg.compilers.pytorch.record.calls.call_log import KeptCall
from compdbg.compilers.pytorch.record.calls.dispatch import (
    Options,
    dispatch_of,
    holds_back,
    on_miss,
    regions_at_limit,
    settings_now,
)
from compdbg.compilers.pytorch.record.compiles.compile_log import CompileLog, FrameLog
from compdbg.model import Cache, Visit
from compdbg.model.kinds import Dispatch, OnMiss


class Visits:
    def __init__(
        self,
        calls: Sequence[KeptCall],
        cached: Mapping[FrameLog, Sequence[CompileLog]],
        builder: RunBuilder,
    ) -> None:
        """`calls` are in the order of their numbers, and `cached` has the compiles that each frame can reuse."""
        ids, frames = builder.ids, {frame: builder.frames[frame] for frame in cached}
        self._cached, self._ids, self._frames, self._now = cached, ids, frames, settings_now()
        self._misses: dict[object, tuple[OnMiss, int | None]] = {}
        self._stopped = {frame for frame in frames if regions_at_limit(frame)}
        recent = sorted(calls, key=lambda call: call.last or call.number)
        # Predictions start from a function's last call, and go on along the last that took the same way.
        self._followed = {*{call.function: call for call in recent}.values()}
        self._followed.update({(call.function, *(step.log for step in call.steps)): call for call in calls}.values())
        self._roots = {(call.function, step.frame): step.roots for call in recent for step in call.steps if step.roots}
        last = {step.frame: call for call in recent for step in call.steps}
        self.caches = {
            frame: Cache(id, tuple(ids[log] for log in cached[frame]), *self._on_miss(frame, last.get(frame)))
            for frame, id in frames.items()
        }

    def dispatch(self, call: KeptCall) -> Dispatch:
        return dispatch_of(call.settings, self._now, [step.frame for step in call.steps])

    def of(self, call: KeptCall) -> tuple[Visit, ...]:
        visits, limited = [], False
        for position, step in enumerate(call.steps):
            miss = self._on_miss(step.frame, call)[0]
            if miss != "eager" and (limited or (step.log is None and call.settings.stance == "default")):
                # A frame at its limit keeps those that it calls from compiling. And this one may have run eagerly for
                # a reason from before the recording.
                miss = "unknown"
            limited = limited or step.frame in self._stopped
            visit = replace(self._visit(step, call), on_miss=None if miss == self.caches[step.frame].on_miss else miss)
            visits.append(_with_unguarded(visit, call, position))
        return tuple(visits)

    def _on_miss(self, frame: FrameLog, call: KeptCall | None) -> tuple[OnMiss, int | None]:
        """The one answer under all the settings and options that a next call may meet, if there is one."""
        settings = (call.settings if call else self._now, self._now)
        options = frozenset(call.options if call and call.options else [Options()])
        key = (frame, settings[0]._replace(backend=id(settings[0].backend)), options)
        if key not in self._misses:
            answers = [on_miss(frame, each, option) for each in settings for option in options]
            self._misses[key] = answers[0] if len({miss for miss, _ in answers}) == 1 else ("unknown", answers[0][1])
        return self._misses[key]

    def _visit(self, step: LiveVisit, call: KeptCall) -> Visit:
        made_here = step.log is not None and step.log in call.compiles
        rejected = step.log.rejected if step.log and made_here else {}
        roots = (step.roots or self._roots.get((call.function, step.frame))) if call in self._followed else None
        assumptions = Assumptions(step, call.modes, {each.region for each in call.options}, roots)
        failed, unsure = {}, {}
        for log in dict.fromkeys([*self._cached[step.frame], *rejected]):
            if (id := self._ids.get(log)) is not None:
                failed[id], unsure[id] = assumptions.about(log, rejected.get(log, ("", ()))[1])
        return Visit(
            self._frames[step.frame],
            self._ids[step.log] if step.log else None,
            dict(step.bindings),
            dict(step.observed),
            step.direct,
            {id: positions for id, positions in failed.items() if positions},
            {id: positions for id, positions in unsure.items() if positions},
        )


def _with_unguarded(visit: Visit, call: KeptCall, position: int) -> Visit:
    """Adds what may change round a frame with no guard to say so. In a call that nobody watched, anything may."""
    step = call.steps[position]
    goes_on = bool(step.log and (step.log.breaks or step.log.skipped)) or len(call.steps) > 1
    fed_by, followed_by = step.fed_by, step.followed_by
    # A compile that lacks some of its guards also serves calls for which its outputs are not the traced ones.
    if not step.watched or any(options.filtered for options in call.options):
        before = call.steps[position - 1].frame.function if position else call.function
        fed_by = fed_by or (None if step.direct else before)
    if not step.watched and goes_on and step is call.steps[-1]:
        followed_by = step.frame.function
    held_back = holds_back(call.settings) and goes_on and (step.among_eager or not step.watched)
    refused = call.settings.stance == "fail_on_recompile" and call.outcome == "error" and (goes_on or not step.log)
    # A stance can give a function with `fullgraph=True` a graph break, after which torch compiles nothing.
    stranded = bool(step.log and step.log.breaks) and any(options.fullgraph for options in call.options)
    return replace(visit, fed_by=fed_by, followed_by=followed_by, gap=held_back or refused or stranded)
