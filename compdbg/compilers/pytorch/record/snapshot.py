"""Freezes the logs of calls and compiles into a run."""

import platform
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import metadata

import torch

from compdbg.compilers.pytorch.facts.guard_facts import conflicts_of
from compdbg.compilers.pytorch.facts.rejections import Rejected, closest_first
from compdbg.compilers.pytorch.facts.variables import follows_of, input_of, values_of
from compdbg.compilers.pytorch.record.access.options import changed_options
from compdbg.compilers.pytorch.record.calls.call_log import KeptCall
from compdbg.compilers.pytorch.record.calls.live_cache import LiveCache
from compdbg.compilers.pytorch.record.compiles.compile_log import CompileLog, FrameLog
from compdbg.compilers.pytorch.record.visits import Visits
from compdbg.model import Call, Compile, Run

_SIZE_READERS = frozenset({"size", "shape", "len", "numel", "stride", "split", "chunk", "unbind", "is_contiguous"})


@dataclass(frozen=True)
class Collected:
    origin: str
    cache: LiveCache
    calls: Sequence[KeptCall]
    made: Mapping[CompileLog, int | None]
    """The compiles that belong to the recording even if no call ran them, with the calls that made them."""
    call_count: int


def snapshot(collected: Collected) -> Run:
    calls = sorted(collected.calls, key=lambda call: call.number)
    made = dict(collected.made)
    ran = [step.log for call in calls for step in call.steps if step.log]
    frames = list(
        dict.fromkeys([*(s.frame for call in calls for s in call.steps), *(log.frame for log in (*ran, *made))])
    )
    cached = {frame: collected.cache.serving(frame) for frame in frames}
    needed = {*made, *ran, *(log for logs in cached.values() for log in logs), *(r for log in made for r in log.rivals)}
    needed.update(rival for log in made for rival in log.rejected)
    logs = [*(log for frame in frames for log in frame.compiles if log in needed and log not in made), *made]
    ids = _unique_ids(logs)
    frame_ids = {frame: str(number) for number, frame in enumerate(frames)}
    compiles = tuple(_compile(log, ids, frame_ids, made.get(log)) for log in logs)
    visits = Visits(calls, cached, ids, frame_ids)
    return Run(
        origin=collected.origin,
        calls=tuple(_call(call, ids, visits) for call in calls),
        call_count=collected.call_count,
        compiles=compiles,
        caches=tuple(visits.caches.values()),
        notes=tuple(_notes(logs, ids, made)),
        versions={
            "compdbg": metadata.version("compdbg"),
            "torch": str(torch.__version__),
            "python": platform.python_version(),
        },
        options=changed_options(),
        files=_files_shown(collected.cache, compiles, calls),
    )


def _unique_ids(logs: Sequence[CompileLog]) -> dict[CompileLog, str]:
    """torch's ids, which start again after `torch._dynamo.reset()`."""
    seen: Counter[str] = Counter()
    ids = {}
    for log in logs:
        seen[log.torch_id] += 1
        ids[log] = log.torch_id if seen[log.torch_id] == 1 else f"{log.torch_id}#{seen[log.torch_id]}"
    return ids


def _compile(
    log: CompileLog, ids: Mapping[CompileLog, str], frames: Mapping[FrameLog, str], call: int | None
) -> Compile:
    siblings = [other for other in log.frame.compiles if other is not log and other in ids]
    conflicts = {ids[other]: found for other in siblings if (found := conflicts_of(log.guards, other.guards))}
    rejected = [
        Rejected(ids[each], each.guards, *log.rejected[each]) for each in siblings[::-1] if each in log.rejected
    ]
    return Compile(
        id=ids[log],
        function=log.frame.function,
        frame=frames[log.frame],
        outcome=log.outcome,
        seconds=log.stages.seconds,
        cache=log.cache,
        call=call,
        source=log.frame.source,
        backend=log.backend,
        options=log.options,
        stages=log.stages.timed(),
        # dynamic=True makes a symbol of every float in a module, such as each `eps`, and then pins nearly all.
        symbols=tuple(s for s in log.symbols if not (type(s.example) is float and log.state.keys() >= set(s.sources))),
        guards=tuple(read.guard for read in log.guards),
        guards_known=log.guards_known,
        example=dict(log.example),
        state=dict(log.state),
        conflicts=conflicts,
        rivals=tuple(ids[rival] for rival in log.rivals if rival in ids),
        reasons=log.reasons,
        rejections=closest_first(rejected, log.guards, log.state | log.example),
        breaks=tuple(log.breaks),
        branches=log.branches,
        skipped=log.skipped,
        reads_sizes=bool(log.skipped and _SIZE_READERS.intersection(log.frame.code.co_names)),
        failure=log.failure,
    )


def _call(call: KeptCall, ids: Mapping[CompileLog, str], all_visits: Visits) -> Call:
    aliases = {new: old for old, new in call.entry.renames.items()}
    visits = all_visits.of(call)
    return Call(
        number=call.number,
        function=call.function,
        inputs=tuple(input_of(leaf, aliases.get(leaf.name)) for leaf in call.leaves),
        values=values_of(call.leaves) | call.ambient,
        follows=follows_of(call.leaves),
        outcome=call.outcome,
        compile=visits[0].compile if visits else None,
        visits=visits,
        count=call.count,
        last=call.last,
        seconds=call.seconds,
        source=call.source,
        rebuilt=call.rebuilt,
        failure=call.failure,
        failed_in=ids.get(call.failed_in) if call.failed_in else None,
        dispatch=all_visits.dispatch(call),
    )


def _notes(
    logs: Sequence[CompileLog], ids: Mapping[CompileLog, str], made: Mapping[CompileLog, int | None]
) -> list[str]:
    def listed(chosen: Sequence[CompileLog]) -> str:
        return ", ".join(ids[log] for log in chosen[:8]) + (" and others" if len(chosen) > 8 else "")

    notes = []
    if earlier := [log for log in logs if not log.watched]:
        notes.append(
            f"Made before this recording began, so without times and most later stages: compile {listed(earlier)}. "
            "A recording with `--cold` compiles again and shows them."
        )
    if hits := [log for log in made if log.cache == "hit"]:
        notes.append(
            f"A disk cache served compile {listed(hits)}, which hides Inductor's graphs and its guards' origins. "
            "A recording with `--cold` shows them."
        )
    for log in made:
        if log.dormant and log.failure is None:
            notes.append(f"The backward graph of compile {ids[log]} failed, but was not needed: {log.dormant}")
    return notes


def _files_shown(cache: LiveCache, compiles: Sequence[Compile], calls: Sequence[KeptCall]) -> dict[str, str]:
    """Recordings that are open together share their sources, and each keeps only the files that it points into."""
    sources = [call.source for call in calls] + [call.failure.source for call in calls if call.failure]
    for compile in compiles:
        sources += [
            compile.source,
            *(each.source for each in compile.guards),
            *(each.source for each in compile.breaks),
        ]
        sources += [node.source for stage in compile.stages[:1] if stage.graph for node in stage.graph.all_nodes()]
        sources += [compile.failure.source, compile.failure.compiler_source] if compile.failure else []
    shown = {source.file for source in sources if source}
    return {file: text for file, text in cache.sources.files.items() if file in shown}
