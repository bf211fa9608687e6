"""Relates the compiles of one process: which were rivals, what each cache holds, and which calls they stand for."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace

from compdbg.compilers.pytorch.facts.blame.reasons import Reason, read_reason
from compdbg.compilers.pytorch.facts.builder import MAX_RIVALS, RunBuilder
from compdbg.compilers.pytorch.facts.guard_text import ReadGuard, split_comment
from compdbg.compilers.pytorch.facts.rejections import guards_named
from compdbg.compilers.pytorch.facts.variables import call_of, leaves_of
from compdbg.compilers.pytorch.logs import frames
from compdbg.compilers.pytorch.logs.draft import NO_FRAME, Draft, ProcessLog
from compdbg.compilers.pytorch.logs.reasons import line_in
from compdbg.model import Cache, Call, Input, Visit
from compdbg.model.kinds import CallOutcome, OnMiss

_MAX_DEPTH = 50
"""How many of the last compiles a new frame may follow from."""


def by_frame(drafts: Sequence[Draft]) -> dict[Hashable, list[Draft]]:
    grouped: dict[Hashable, list[Draft]] = {}
    for draft in drafts:
        grouped.setdefault(draft.frame, []).append(draft)
    return grouped


def is_cached(draft: Draft) -> bool:
    """Whether it left an entry in Dynamo's cache. A backward graph that fails later does not take the entry out."""
    return not draft.skipped and (draft.outcome == "ok" or draft.raw_guards is not None)


def relate(drafts: Sequence[Draft]) -> None:
    """Gives the compiles of one frame their rivals, and what Dynamo's reasons add to what is known of each."""
    cached: dict[str, Draft] = {}
    named = next((draft for draft in drafts if draft.source), None)
    backends = any("backend" in split_comment(text)[0].lower() for draft in drafts for text in draft.reasons)
    for draft in drafts:
        if draft.source is None and named is not None:
            draft.function, draft.source = named.function, named.source
        draft.rivals = [*reversed(cached.values())] if draft.torch_id != NO_FRAME else []
        for text in draft.reasons[:MAX_RIVALS]:
            reason = read_reason(text, draft.naming)
            if rival := cached.get(reason.rival) if reason.rival else _unnamed_rival(reason, [*cached.values()]):
                draft.rejected[rival] = reason.code, _take_reason(draft, rival, reason)
        if is_cached(draft) and len(cached) < MAX_RIVALS:
            cached[draft.torch_id] = draft
        # No guard tells two backends apart, and a failed compile's guards leave out the numbers that it kept static.
        draft.guards_known &= not backends and (draft.raw_guards is not None or draft is drafts[-1])


def _unnamed_rival(reason: Reason, cached: Sequence[Draft]) -> Draft | None:
    """torch 2.1 does not say whose guard failed: the newest compile's that has it, or else just the newest."""
    wanted = {guard.text for guard in reason.guards}
    owners = [each for each in cached if wanted.intersection(read.guard.text for read in each.guards)]
    return next(reversed(owners or cached), None)


def _take_reason(draft: Draft, rival: Draft, reason: Reason) -> tuple[int, ...]:
    """Returns the positions of the rival's guards that the reason names."""
    if rival.raw_guards is None:
        line = line_in(reason.comment)
        new = [each for each in reason.guards if all(each.text != known.guard.text for known in rival.guards)]
        rival.guards += [ReadGuard(replace(each, source=line)) for each in new]
    example = reason.values | draft.example
    if "GLOBAL_STATE" not in reason.code and "grad_enabled" in rival.example and draft.example:
        # Dynamo checks the global state first, so it was the same.
        example = {**example, "grad_enabled": example.get("grad_enabled", rival.example["grad_enabled"])}
    draft.example = example
    wanted = {each.text for each in reason.guards}
    alike = tuple(index for index, each in enumerate(rival.guards) if each.guard.text in wanted)
    return guards_named(reason.code, rival.guards) or alike


def _has_inputs(draft: Draft) -> bool:
    """Whether the log gives enough of what it was made for to stand for a call."""
    example = draft.example
    leaves = leaves_of(example, ())
    whole = all(name.removesuffix(".dim()") in leaves for name in example if name.endswith(".dim()"))
    return whole and bool(draft.attempt.tensors or draft.raw_guards)


def cache_of(drafts: Sequence[Draft], process: ProcessLog, run: RunBuilder) -> Cache:
    """The cache of one frame. Dynamo tries the entry that it used last first, and a log shows only which is newest."""
    last = drafts[-1]
    frame, limit = run.frames[last.frame], last.limit
    if not process.is_current(last):
        return Cache(frame, (), "recompile", limit)
    cached = tuple(run.ids[draft] for draft in reversed(drafts) if is_cached(draft))
    numbers = [draft.torch_id.rpartition("/")[2] for draft in drafts]
    counted = len(cached) if last.cached is None else last.cached + is_cached(last)
    if last.skipped == "recompile_limit":
        on_miss: OnMiss = "error" if last.failure else "eager"
    elif counted >= (limit or 8):
        on_miss = "unknown" if last.strict is None or not limit else "error" if last.strict else "eager"
    else:
        on_miss = "recompile"
    whole = numbers == [str(index) for index in range(len(drafts))] and all(r.outcome != "unfinished" for r in drafts)
    if last.failure and last.raw_guards is None and not last.guards_known and not last.skipped:
        # Whether a call fails again, or compiles, depends on guards that the log lacks.
        cached += (run.ids[last],)
    return Cache(
        frame,
        cached,
        on_miss if whole and (process.whole or all(r.guards_known for r in drafts)) else "unknown",
        limit,
    )


def episodes(drafts: Sequence[Draft]) -> list[list[Draft]]:
    """The compiles that one call seems to have made: its first frame's, then those that a graph break led to."""
    found: list[list[Draft]] = []
    nested: set[Hashable] = set()
    for draft in drafts:
        frame, current = draft.frame, found[-1][-_MAX_DEPTH:] if found else []
        broken = [each for each in current if each.breaks and each.frame != frame]
        if draft.resumes or any(_is_called_by(draft, outer) for outer in broken):
            nested.add(frame)
        draft.is_nested = frame in nested
        follows = (draft.is_nested and broken) or any(_may_be_called_by(draft, outer) for outer in broken)
        if follows and all(frame != each.frame for each in current):
            _place_break(broken[-1], draft)
            found[-1].append(draft)
        else:
            found.append([draft])
    return found


def _is_called_by(draft: Draft, outer: Draft) -> bool:
    source, own = draft.source, outer.source
    if source is None:
        return draft.skipped == "empty"
    above, callers = ({(each.file, each.function) for each in r.extras["stack"]} for r in (outer, draft))
    interrupted = (source.file, source.function) in outer.interrupted - above
    return interrupted or (own is not None and (own.file, own.function) in callers)


def _may_be_called_by(draft: Draft, outer: Draft) -> bool:
    """torch cuts the innermost callers off the stack that it logs, so for a skipped frame only the depth is left."""
    inner, shorter = draft.callers, outer.callers
    return outer.skipped == "graph_break" and len(inner) > len(shorter) and inner[: len(shorter)] == shorter


def _place_break(broken: Draft, resumed: Draft) -> None:
    """Older releases log no line for a break, but the frame that resumes after it starts on that line."""
    if resumed.resumes and resumed.function == broken.function and not broken.breaks[-1].source:
        broken.breaks[-1] = replace(broken.breaks[-1], source=resumed.source)


def calls_of(grouped: Sequence[Sequence[Draft]], names: Mapping[Hashable, str], run: RunBuilder) -> Iterator[Call]:
    """A call for each compile of a first frame, and for each later frame that failed. `names` are by frame."""
    inner: dict[Hashable, list[Draft]] = {}
    for first, *rest in grouped:
        inner.setdefault(first.frame, []).extend(rest)
    for draft in (draft for episode in grouped for draft in episode):
        stands_for_call = (
            draft.torch_id != NO_FRAME and draft.skipped != "recompile_limit" and (draft.failure or not draft.is_nested)
        )
        if stands_for_call and (call := _call(draft, names[draft.frame], inner.get(draft.frame, []), run)):
            yield call


def _call(draft: Draft, function: str, inner: Sequence[Draft], run: RunBuilder) -> Call | None:
    example, order = draft.example, draft.order
    found = leaves_of(example, [read.guard for read in draft.guards]).values() if _has_inputs(draft) else ()
    leaves = [
        leaf._replace(identity=example.get(f"{leaf.name}._id", leaf.name))
        for leaf in found
        if leaf.kind != "tensor" or leaf.value.dtype
    ]
    leaves.sort(key=lambda leaf: order.get(leaf.name.partition("[")[0].partition(".")[0], len(order)))
    call = call_of(function, leaves, {"grad_enabled": example.get("grad_enabled")}, {})
    values = {name: each for name, each in call.values.items() if name in example or name.endswith(("._marks", "._id"))}
    if not leaves:
        # All that a pasted error has is the symbols in it, which can still be given values.
        free = {symbol.sources[0] if symbol.sources else symbol.name: symbol for symbol in draft.symbols}
        values = {name: symbol.example for name, symbol in free.items()} if draft.failure else {}
        inputs = (Input(name, "float" if "f" in free[name].name else "int", value=values[name]) for name in values)
        call = replace(call, inputs=tuple(inputs))
    visits = [Visit(run.frames[draft.frame], run.ids[draft], direct=True)]
    busy = [each for each in inner if each.skipped != "empty"]
    if draft.breaks and inner and (draft.skipped or not busy):
        # What later frames are given is not in a log. But one that has nothing to compile takes anything.
        after = (busy or inner)[0]
        visits.append(Visit(run.frames[after.frame], run.ids[after]))
    outcome: CallOutcome = draft.outcome if draft.outcome != "ok" else "eager" if draft.skipped else "compile"
    call = replace(call, values=values, outcome=outcome, compile=run.ids[draft], visits=tuple(visits), rebuilt=True)
    return replace(call, source=frames.users_frame(draft.extras["stack"])) if call.inputs else None
