"""Makes one diagnosed run of what the processes in some logs compiled."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace

from compdbg.analysis.diagnose import ranks
from compdbg.analysis.diagnose.processes import ProcessRun, combined
from compdbg.compilers.pytorch.facts import messages
from compdbg.compilers.pytorch.facts.builder import RunBuilder
from compdbg.compilers.pytorch.logs import errors, history
from compdbg.compilers.pytorch.logs.compiles import settle
from compdbg.compilers.pytorch.logs.draft import NO_FRAME, Draft, ProcessLog
from compdbg.model import Cache, Call, Compile, Failure, Run
from compdbg.model.kinds import Origin


class Assembly:
    """Takes the processes one at a time, so that their text need not all be in memory."""

    def __init__(self, origin: Origin) -> None:
        self._origin = origin
        self._ranks: list[ProcessRun] = []
        self._unranked: list[ProcessLog] = []
        self._histories: dict[object, list[int]] = {}

    def __bool__(self) -> bool:
        return bool(self._ranks or self._unranked)

    def add(self, process: ProcessLog) -> None:
        process.drafts = [draft for draft in process.drafts if _tells_anything(draft)]
        for draft in process.drafts:
            _decide_outcome(draft, process, last=draft is process.drafts[-1])
            settle(draft, process)
        if process.drafts and process.rank is None:
            self._unranked.append(process)
        elif process.drafts and process.rank is not None:
            run = _run_of(self._origin, [process])
            alike = self._histories.setdefault(ranks.history(run.compiles), [])
            alike.append(process.rank)
            if alike[0] != process.rank:
                run = replace(run, compiles=tuple(map(_without_later_stages, run.compiles)))
            self._ranks.append(ProcessRun(run, rank=process.rank))

    def run(self, notes: Sequence[str] = (), failures: Sequence[Failure] = ()) -> Run:
        processes = sorted(self._ranks, key=lambda each: each.rank or 0)
        if self._unranked or not processes:
            processes.insert(0, ProcessRun(_run_of(self._origin, self._unranked), is_main=True))
        first = replace(processes[0].run, failures=(*failures, *processes[0].run.failures))
        processes[0] = replace(processes[0], run=first, is_main=processes[0].is_main or len(processes) == 1)
        return _without_call_numbers(combined(processes)).with_notes([*notes, *self._rank_notes()])

    def _rank_notes(self) -> Iterator[str]:
        for alike in self._histories.values():
            if len(set(alike)) > 1:
                agreeing = ranks.name_ranks(sorted(set(alike))).capitalize()
                yield (
                    f"{agreeing} agree in their compiles, graphs, collectives and cache results, "
                    f"so only rank {alike[0]} keeps its later graphs and its code."
                )
        totals = sorted((sum(c.seconds or 0 for c in each.run.compiles), each.rank) for each in self._ranks)
        if totals and totals[-1][0] > totals[0][0]:
            least, most = (f"{seconds:.1f} s on rank {rank}" for seconds, rank in (totals[0], totals[-1]))
            yield f"Compiling took from {least} to {most}."


def _run_of(origin: Origin, processes: Sequence[ProcessLog]) -> Run:
    """Of one rank, or of programs that ran one after another."""
    drafts = [draft for process in processes for draft in process.drafts]
    builder, functions = RunBuilder(drafts), Counter[str]()
    for draft in (draft for draft in drafts if draft.function == "export" and draft.torch_id == NO_FRAME):
        builder.ids[draft] = builder.ids[draft].replace(NO_FRAME, "export")
    calls: list[Call] = []
    caches: list[Cache] = []
    made: dict[Draft, int] = {}
    for process in processes:
        frames = history.by_frame(process.drafts)
        for same in frames.values():
            history.relate(same)
        caches += [history.cache_of(same, process, builder) for same in frames.values()]
        episodes = history.episodes(process.drafts)
        for episode in episodes:
            made |= dict.fromkeys(episode, len(made) + 1)
        calls += history.calls_of(episodes, _function_names(frames, process, functions, builder), builder)
    # A frame with nothing to compile serves every call, as an entry with no guards would.
    later = {visit.compile for call in calls for visit in call.visits[1:]}
    idle = [draft for draft in drafts if draft.skipped == "empty" and builder.ids[draft] in later]
    for draft in idle:
        draft.guards_known = True
    serving = {builder.frames[draft.frame]: (builder.ids[draft],) for draft in idle}
    run = builder.build(
        origin,
        made,
        calls=tuple(replace(call, number=number) for number, call in enumerate(calls, 1)),
        call_count=len(calls),
        caches=tuple(replace(cache, compiles=serving.get(cache.frame, cache.compiles)) for cache in caches),
        failures=tuple(failure for draft in drafts for failure in draft.failures),
        versions={name: version for process in processes for name, version in process.versions.items()},
        options={name: value for process in processes for name, value in process.options.items()},
    )
    return run.with_notes(_notes(drafts, builder))


def _tells_anything(draft: Draft) -> bool:
    return draft.torch_id != NO_FRAME or bool(draft.attempt.printed or draft.failures or draft.error)


def _decide_outcome(draft: Draft, process: ProcessLog, last: bool) -> None:
    """Decides how a compile ended, where no one record says."""
    if draft.torch_id == NO_FRAME and not draft.error:
        draft.outcome = "ok" if any(each.stage == "codegen" for each in draft.attempt.printed) else draft.outcome
    elif process.whole and draft.reasons and not draft.started and not last:
        # Older releases log nothing but the reasons when they give up.
        draft.outcome, draft.skipped = "ok", "recompile_limit"
    elif draft.error and not draft.skipped and errors.kind_of(draft.error) in ("Unsupported", "UserError"):
        # Code that cannot be traced is an error only with fullgraph=True, which torch does not log.
        fell_back = bool(draft.breaks) or (not last and not process.logs_decisions)
        if draft.strict is False or (draft.strict is None and fell_back and process.whole):
            if not draft.breaks:
                source = errors.failure_of(draft.error, draft.exact).source or draft.blamed
                draft.breaks.append(messages.graph_break(draft.error[-1].text[:20_000], source))
            draft.outcome, draft.skipped, draft.error = "ok", "graph_break", None
        elif process.whole:
            draft.strict = True


def _without_later_stages(compile: Compile) -> Compile:
    later = (replace(stage, graph=None, listing=None) for stage in compile.stages[1:] if stage.seconds)
    return replace(compile, stages=(*compile.stages[:1], *later))


def _function_names(
    frames: Mapping[Hashable, list[Draft]], process: ProcessLog, used: Counter[str], builder: RunBuilder
) -> dict[Hashable, str]:
    """A name for the calls of each frame. Only the frames of one function before and after a reset share one."""
    chosen: dict[object, str] = {}
    names = {}
    for frame, (draft, *_) in frames.items():
        key = (draft.source, draft.resumes, process.is_current(draft) and not process.resets and frame)
        if key not in chosen:
            name = draft.function or "the compiled function"
            name += f" (from line {draft.source.line})" if draft.resumes and draft.source else ""
            used[name] += 1
            chosen[key] = name if used[name] == 1 else f"{name} ({builder.ids[draft]})"
        names[frame] = chosen[key]
    return names


def _without_call_numbers(run: Run) -> Run:
    """The numbers have served to group the findings, but a log lacks the calls that compiled nothing."""
    first = next(
        (each.id for each in run.compiles[:1] if each.id.partition("@")[0] == "0/0" and run.origin == "trace"), None
    )

    def number(compile: str | None) -> int | None:
        return 1 if first and compile == first else None

    return replace(
        run,
        compiles=tuple(replace(compile, call=number(compile.id)) for compile in run.compiles),
        findings=tuple(replace(finding, call=number(finding.compile)) for finding in run.findings),
    )


def _notes(drafts: Sequence[Draft], builder: RunBuilder) -> Iterator[str]:
    if unfinished := builder.listed(draft for draft in drafts if draft.outcome == "unfinished"):
        yield f"The log ends before compile {unfinished} does: it is still running, or its process died."
    if doubted := builder.listed(draft for draft in drafts if draft.raw_guards is not None and not draft.guards_intact):
        yield f"The guards of compile {doubted} may be incomplete, so passing them proves nothing."
