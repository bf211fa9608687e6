"""Makes one diagnosed run of what the processes in some logs compiled."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from compdbg.analysis.diagnose import diagnose, ranks
from compdbg.compilers.pytorch.facts import messages
from compdbg.compilers.pytorch.logs import errors, history
from compdbg.compilers.pytorch.logs.compiles import Read, read_compile
from compdbg.compilers.pytorch.logs.draft import NO_FRAME, Draft, ProcessLog
from compdbg.model import Cache, Call, Compile, Failure, Finding, Run


class Assembly:
    """Takes the processes one at a time, so that their text need not all be in memory."""

    def __init__(self, origin: str) -> None:
        self._origin = origin
        self._parts: list[tuple[ProcessLog, list[Read]]] = []
        self._histories: dict[object, list[int]] = {}

    def __bool__(self) -> bool:
        return bool(self._parts)

    def add(self, process: ProcessLog) -> None:
        drafts = [draft for draft in process.drafts if _tells_anything(draft)]
        for draft in drafts:
            _settle(draft, process, last=draft is drafts[-1])
        reads = [read_compile(draft, process) for draft in drafts]
        if process.rank is not None and reads:
            alike = self._histories.setdefault(ranks.history([read.compile for read in reads]), [])
            alike.append(process.rank)
            for read in reads if alike[0] != process.rank else ():
                read.compile = _without_later_stages(read.compile)
        for draft in process.drafts:
            draft.attempt.printed.clear()
        if reads:
            self._parts.append((process, reads))

    def run(self, notes: Sequence[str] = (), failures: Sequence[Failure] = ()) -> Run:
        parts = sorted(self._parts, key=lambda part: part[0].rank or 0)
        ranked = len({process.rank for process, _ in parts} - {None}) > 1
        self._name(parts, ranked)
        calls: list[Call] = []
        caches: list[Cache] = []
        functions: Counter[str] = Counter()
        numbers: dict[Read, int] = {}
        for process, reads in parts:
            frames = history.by_frame(reads)
            for same in frames.values():
                history.relate(same)
            caches += [history.cache_of(same, process) for same in frames.values()]
            episodes = history.episodes(reads)
            for episode in episodes:
                first = len(numbers) + 1
                for read in episode:
                    numbers[read] = len(numbers) + 1
                    read.compile = replace(read.compile, call=first)
            names = _function_names(frames, process, functions, ranked)
            calls += history.calls_of(episodes, numbers, names)
        reads = [read for _, own in parts for read in own]
        idle = {visit.compile for call in calls for visit in call.visits[1:]}
        idle &= {read.compile.id for read in reads if read.compile.skipped == "empty"}
        run = Run(
            origin=self._origin,
            calls=tuple(replace(call, number=number) for number, call in enumerate(calls, 1)),
            call_count=len(calls),
            compiles=tuple(replace(r.compile, guards_known=True) if r.compile.id in idle else r.compile for r in reads),
            caches=tuple(_idle(cache, reads, idle) for cache in caches),
            failures=(*failures, *(failure for read in reads for failure in read.failures)),
            versions={name: version for process, _ in parts for name, version in process.versions.items()},
            options={name: value for process, _ in parts for name, value in process.options.items()},
        )
        run = _without_call_numbers(diagnose(run))
        run = replace(run, findings=_merged(run.findings)) if ranked else run
        return run.with_notes([*notes, *_notes(reads), *(self._rank_notes() if ranked else ())])

    def _name(self, parts: Sequence[tuple[ProcessLog, list[Read]]], ranked: bool) -> None:
        """torch's ids start again in each process, and after each reset."""
        seen: Counter[str] = Counter()
        frames: dict[tuple[int, str], str] = {}
        compared: set[int | None] = set()
        for index, (process, reads) in enumerate(parts):
            # A job that was started again logs a rank twice. Only its first log is compared with the others.
            rank = process.rank if ranked and process.rank not in compared else None
            compared.add(process.rank)
            for read in reads:
                id = (
                    "export"
                    if read.compile.function == "export" and read.draft.torch_id == NO_FRAME
                    else read.compile.id
                )
                id += f"@{process.rank}" if ranked and process.rank is not None else ""
                seen[id] += 1
                frame = frames.setdefault((index, read.compile.frame), str(len(frames)))
                read.compile = replace(
                    read.compile, id=id if seen[id] == 1 else f"{id}#{seen[id]}", frame=frame, rank=rank
                )

    def _rank_notes(self) -> Iterator[str]:
        for alike in self._histories.values():
            if len(set(alike)) > 1:
                agreeing = ranks.name_ranks(sorted(set(alike))).capitalize()
                yield (
                    f"{agreeing} agree in their compiles, graphs, collectives and cache results, "
                    f"so only rank {alike[0]} keeps its later graphs and its code."
                )
        totals = {p.rank: sum(r.compile.seconds or 0 for r in reads) for p, reads in self._parts if p.rank is not None}
        slowest, fastest = max(totals, key=totals.__getitem__), min(totals, key=totals.__getitem__)
        if totals[slowest] > totals[fastest]:
            least, most = (f"{totals[rank]:.1f} s on rank {rank}" for rank in (fastest, slowest))
            yield f"Compiling took from {least} to {most}."


def _tells_anything(draft: Draft) -> bool:
    return draft.torch_id != NO_FRAME or bool(draft.attempt.printed or draft.failures or draft.error)


def _settle(draft: Draft, process: ProcessLog, last: bool) -> None:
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
    frames: dict[str, list[Read]], process: ProcessLog, used: Counter[str], ranked: bool
) -> dict[str, str]:
    """A name for the calls of each frame. Only the frames of one function before and after a reset share one."""
    chosen: dict[object, str] = {}
    names = {}
    for frame, reads in frames.items():
        compile, resumes = reads[0].compile, reads[0].draft.resumes
        key = (compile.source, resumes, process.is_current(reads[0].draft) and not process.resets and frame)
        if key not in chosen:
            name = compile.function or "the compiled function"
            name += f" (from line {compile.source.line})" if resumes and compile.source else ""
            name += f" (rank {process.rank})" if ranked and used[name] else ""
            used[name] += 1
            chosen[key] = name if used[name] == 1 else f"{name} ({compile.id})"
        names[frame] = chosen[key]
    return names


def _idle(cache: Cache, reads: Sequence[Read], idle: set[str | None]) -> Cache:
    """A frame with nothing to compile serves every call, as an entry with no guards would."""
    own = (
        tuple(read.compile.id for read in reads if read.compile.frame == cache.frame and read.compile.id in idle)
        if idle
        else ()
    )
    return replace(cache, compiles=own) if own else cache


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


def _merged(findings: Sequence[Finding]) -> tuple[Finding, ...]:
    """What several ranks found alike is one finding."""
    merged: dict[object, Finding] = {}
    for finding in findings:
        first = merged.setdefault(key := (finding.title, finding.message, finding.source), finding)
        merged[key] = replace(first, compiles=tuple(dict.fromkeys((*first.compiles, *finding.compiles))))
    return tuple(merged.values())


def _notes(reads: Sequence[Read]) -> Iterator[str]:
    def listed(chosen: Sequence[Read]) -> str:
        return ", ".join(read.compile.id for read in chosen[:8]) + (" and others" if len(chosen) > 8 else "")

    if unfinished := [read for read in reads if read.compile.outcome == "unfinished"]:
        yield f"The log ends before compile {listed(unfinished)} does: it is still running, or its process died."
    if hits := [read for read in reads if read.compile.cache == "hit"]:
        yield f"A disk cache served compile {listed(hits)}, which hides Inductor's graphs and its guards' origins."
    if doubted := [read for read in reads if read.draft.guards is not None and not read.draft.guards_intact]:
        yield f"The guards of compile {listed(doubted)} may be incomplete, so passing them proves nothing."
    for read in reads:
        if read.draft.dormant and read.compile.failure is None:
            problem = errors.failure_of(read.draft.dormant, exact=True).message.partition("\n")[0]
            yield f"The backward graph of compile {read.compile.id} did not compile, but has not been needed: {problem}"
