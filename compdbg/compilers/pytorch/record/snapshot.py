"""Freezes the logs of calls and compiles into a run."""

import functools
import platform
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib import metadata

import torch

from compdbg.compilers.pytorch.facts.builder import Identifiers, RunBuilder
from compdbg.compilers.pytorch.facts.variables import call_of
from compdbg.compilers.pytorch.internals.options import changed_options
from compdbg.compilers.pytorch.record.calls.call_log import KeptCall
from compdbg.compilers.pytorch.record.calls.live_cache import LiveCache
from compdbg.compilers.pytorch.record.compiles.compile_log import CompileLog
from compdbg.compilers.pytorch.record.visits import Visits
from compdbg.model import Cache, Call, Failure, Run, Visit
from compdbg.model.kinds import Origin
from compdbg.model.site import Caller


def snapshot(
    origin: Origin,
    cache: LiveCache,
    kept: Sequence[KeptCall],
    made: Mapping[CompileLog, int | None],
    call_count: int,
    names: Identifiers | None = None,
    callers: Sequence[Caller] = (),
    failures: tuple[Failure, ...] = (),
) -> Run:
    """`made` has the compiles that belong to the recording even if no call ran them, with the calls that made them."""
    calls, made = sorted(kept, key=lambda call: call.number), dict(made)
    ran = [step.log for call in calls for step in call.steps if step.log]
    frames = list(
        dict.fromkeys([*(s.frame for call in calls for s in call.steps), *(log.frame for log in (*ran, *made))])
    )
    cached = {frame: cache.serving(frame) for frame in frames}
    needed = {*made, *ran, *(log for logs in cached.values() for log in logs), *(r for log in made for r in log.rivals)}
    needed.update(rival for log in made for rival in log.rejected)
    logs = [*(log for frame in frames for log in frame.compiles if log in needed and log not in made), *made]
    builder = RunBuilder(logs, frames, names)
    visits = Visits(calls, cached, builder)
    run = builder.build(
        origin,
        made,
        calls=tuple(_call(call, builder, visits) for call in calls),
        call_count=call_count,
        failures=failures,
        caches=tuple(visits.caches.values()),
        versions=dict(_versions()),
        options=changed_options(),
    )
    run = run if calls else _with_exports(run, made, builder)
    earlier = builder.listed(log for log in logs if not log.watched)
    note = (
        f"Made before this recording began, so without times and most later stages: compile {earlier}. "
        "A recording with `--cold` compiles again and shows them."
    )
    files = _files_shown(cache, run, calls, callers)
    modules = {file: cache.sources.modules[file] for file in files if file in cache.sources.modules}
    return replace(run, files=files, modules=modules).with_notes([note] if earlier else [])


def _with_exports(run: Run, made: Mapping[CompileLog, int | None], builder: RunBuilder) -> Run:
    """Their examples are the calls. Beside compiled calls they are left out, since no worker could make them."""
    calls, caches = [], {each.frame: each for each in run.caches}
    for log, number in made.items():
        if log.example_call is not None and number is not None:
            id, frame = builder.ids[log], builder.frames[log.frame]
            calls.append(replace(log.example_call, number=number, compile=id, visits=(Visit(frame, id, direct=True),)))
            caches[frame] = Cache(frame, (id,), "error")
    return replace(run, calls=tuple(calls), caches=tuple(caches.values()))


@functools.cache
def _versions() -> dict[str, str]:
    return {
        "compdbg": metadata.version("compdbg"),
        "torch": str(torch.__version__),
        "python": platform.python_version(),
    }


def _call(call: KeptCall, builder: RunBuilder, all_visits: Visits) -> Call:
    visits = all_visits.of(call)
    return replace(
        call_of(call.function, call.leaves, call.ambient, call.entry.renames),
        number=call.number,
        outcome=call.outcome,
        compile=visits[0].compile if visits else None,
        visits=visits,
        count=call.count,
        last=call.last,
        seconds=call.seconds,
        source=call.source,
        rebuilt=call.rebuilt,
        failure=call.failure,
        failed_in=builder.ids.get(call.failed_in) if call.failed_in else None,
        dispatch=all_visits.dispatch(call),
        structure=call.structure,
    )


def _files_shown(cache: LiveCache, run: Run, calls: Sequence[KeptCall], callers: Sequence[Caller]) -> dict[str, str]:
    """Recordings that are open together share their sources, and each keeps only the files that it points into."""
    sources = [call.source for call in calls] + [call.failure.source for call in calls if call.failure]
    # A fix may change the options of `torch.compile`, in a file where nothing else happens.
    sources += [it.compiled_at.source for it in callers if it.compiled_at and not it.compiled_at.source.package]
    sources += [each for failure in run.failures for each in (failure.source, *failure.related)]
    for compile in run.compiles:
        sources += [
            compile.source,
            *(each.source for each in compile.guards),
            *(each.source for each in compile.breaks),
        ]
        # Where a library compiles, this is the only line that is the user's to change.
        sources += [each for each in compile.stack[:1] if not each.package]
        sources += [node.source for stage in compile.stages[:1] if stage.graph for node in stage.graph.all_nodes()]
        sources += [compile.failure.source, compile.failure.compiler_source] if compile.failure else []
    shown = {source.file for source in sources if source}
    return {file: text for file, text in cache.sources.files.items() if file in shown}
