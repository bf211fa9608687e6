"""Relates the compiles of one process: which were rivals, what each cache holds, and which calls they stand for."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from compdbg.compilers.pytorch.facts.guard_facts import conflicts_of
from compdbg.compilers.pytorch.facts.guard_text import ReadGuard, split_comment
from compdbg.compilers.pytorch.facts.rejections import Rejected, closest_first, guards_named
from compdbg.compilers.pytorch.facts.variables import follows_of, input_of, leaves_of, values_of
from compdbg.compilers.pytorch.logs import frames
from compdbg.compilers.pytorch.logs.compiles import Read
from compdbg.compilers.pytorch.logs.draft import NO_FRAME, ProcessLog
from compdbg.compilers.pytorch.logs.reasons import Reason, line_in, read_reason
from compdbg.model import Cache, Call, Input, Visit

MAX_RIVALS = 256
"""Dynamo's own limit for one frame."""
_MAX_DEPTH = 50
"""How many of the last compiles a new frame may follow from."""


def by_frame(reads: Sequence[Read]) -> dict[str, list[Read]]:
    grouped: dict[str, list[Read]] = {}
    for read in reads:
        grouped.setdefault(read.compile.frame, []).append(read)
    return grouped


def is_cached(read: Read) -> bool:
    """Whether it left an entry in Dynamo's cache. A backward graph that fails later does not take the entry out."""
    return not read.compile.skipped and (read.compile.outcome == "ok" or read.draft.guards is not None)


def relate(reads: Sequence[Read]) -> None:
    """Gives the compiles of one frame their rivals, and what Dynamo's reasons add to what is known of each."""
    cached: dict[str, Read] = {}
    named = next((read.compile for read in reads if read.compile.source), None)
    for read in reads:
        if read.compile.source is None and named is not None:
            read.compile = replace(read.compile, function=named.function, source=named.source)
        if read.draft.torch_id != NO_FRAME:
            read.compile = replace(read.compile, rivals=tuple(each.compile.id for each in reversed(cached.values())))
        _take_reasons(read, cached)
        if is_cached(read) and len(cached) < MAX_RIVALS:
            cached[read.draft.torch_id] = read
    backends = any("backend" in split_comment(text)[0].lower() for read in reads for text in read.draft.reasons)
    for read in reads[-MAX_RIVALS:]:
        others = (
            other for other in reads[-MAX_RIVALS:] if other is not read and other.draft.guards and read.draft.guards
        )
        conflicts = {other.compile.id: found for other in others if (found := conflicts_of(read.guards, other.guards))}
        # No guard tells two backends apart, and a failed compile's guards leave out the numbers that it kept static.
        known = read.compile.guards_known and not backends and (read.draft.guards is not None or read is reads[-1])
        read.compile = replace(read.compile, conflicts=conflicts, guards_known=known)


def _take_reasons(read: Read, cached: Mapping[str, Read]) -> None:
    """`cached` has the frame's earlier compiles by torch's ids, oldest first."""
    rejected = {}
    for text in read.draft.reasons[:MAX_RIVALS]:
        reason = read_reason(text, read.naming)
        if rival := cached.get(reason.rival) if reason.rival else _unnamed_rival(reason, [*cached.values()]):
            named = _take_reason(read, rival, reason)
            rejected[rival] = Rejected(rival.compile.id, rival.guards, reason.code, named)
    latest_first = [rejected[rival] for rival in reversed([*cached.values()]) if rival in rejected]
    own, values = read.guards if read.draft.guards else [], read.compile.state | read.compile.example
    read.compile = replace(read.compile, rejections=closest_first(latest_first, own, values))


def _unnamed_rival(reason: Reason, cached: Sequence[Read]) -> Read | None:
    """torch 2.1 does not say whose guard failed: the newest compile's that has it, or else just the newest."""
    wanted = {guard.text for guard in reason.guards}
    owners = [each for each in cached if wanted.intersection(read.guard.text for read in each.guards)]
    return next(reversed(owners or cached), None)


def _take_reason(read: Read, rival: Read, reason: Reason) -> tuple[int, ...]:
    """Returns the positions of the rival's guards that the reason names."""
    if rival.draft.guards is None:
        line = line_in(reason.comment)
        new = [each for each in reason.guards if all(each.text != known.guard.text for known in rival.guards)]
        rival.guards += [
            ReadGuard(replace(each, source=line if each.cause in (None, "decision") else None)) for each in new
        ]
        rival.compile = replace(rival.compile, guards=tuple(each.guard for each in rival.guards))
    example = reason.values | read.compile.example
    if "GLOBAL_STATE" not in reason.code and "grad_enabled" in rival.compile.example and read.compile.example:
        # Dynamo checks the global state first, so it was the same.
        example = {**example, "grad_enabled": example.get("grad_enabled", rival.compile.example["grad_enabled"])}
    read.compile = replace(read.compile, example=example)
    wanted = {each.text for each in reason.guards}
    alike = tuple(index for index, each in enumerate(rival.guards) if each.guard.text in wanted)
    return guards_named(reason.code, rival.guards) or alike


def _has_inputs(read: Read) -> bool:
    """Whether the log gives enough of what it was made for to stand for a call."""
    example = read.compile.example
    leaves = leaves_of(example, ())
    whole = all(name.removesuffix(".dim()") in leaves for name in example if name.endswith(".dim()"))
    return whole and bool(read.draft.attempt.tensors or read.draft.guards)


def cache_of(reads: Sequence[Read], process: ProcessLog) -> Cache:
    """The cache of one frame. Dynamo tries the entry that it used last first, and a log shows only which is newest."""
    last = reads[-1]
    frame, limit = last.compile.frame, last.draft.limit
    if not process.is_current(last.draft):
        return Cache(frame, (), "recompile", limit)
    cached = tuple(read.compile.id for read in reversed(reads) if is_cached(read))
    numbers = [read.draft.torch_id.rpartition("/")[2] for read in reads]
    counted = len(cached) if last.draft.cached is None else last.draft.cached + is_cached(last)
    if last.compile.skipped == "recompile_limit":
        on_miss = "error" if last.compile.failure else "eager"
    elif counted >= (limit or 8):
        on_miss = {True: "error", False: "eager", None: "unknown"}[last.draft.strict if limit else None]
    else:
        on_miss = "recompile"
    whole = numbers == [str(index) for index in range(len(reads))] and all(
        r.compile.outcome != "unfinished" for r in reads
    )
    if (
        last.compile.failure
        and last.draft.guards is None
        and not last.compile.guards_known
        and not last.compile.skipped
    ):
        # Whether a call fails again, or compiles, depends on guards that the log lacks.
        cached += (last.compile.id,)
    return Cache(
        frame,
        cached,
        on_miss if whole and (process.whole or all(r.compile.guards_known for r in reads)) else "unknown",
        limit,
    )


def episodes(reads: Sequence[Read]) -> list[list[Read]]:
    """The compiles that one call seems to have made: its first frame's, then those that a graph break led to."""
    found: list[list[Read]] = []
    nested: set[str] = set()
    for read in reads:
        frame, current = read.compile.frame, found[-1][-_MAX_DEPTH:] if found else []
        broken = [each for each in current if each.compile.breaks and each.compile.frame != frame]
        if read.draft.resumes or any(_is_called_by(read, outer) for outer in broken):
            nested.add(frame)
        read.nested = frame in nested
        follows = (read.nested and broken) or any(_may_be_called_by(read, outer) for outer in broken)
        if follows and all(frame != each.compile.frame for each in current):
            _place_break(broken[-1], read)
            found[-1].append(read)
        else:
            found.append([read])
    return found


def _is_called_by(read: Read, outer: Read) -> bool:
    source, own = read.compile.source, outer.compile.source
    if source is None:
        return read.compile.skipped == "empty"
    above, callers = ({(each.file, each.function) for each in r.compile.stack} for r in (outer, read))
    interrupted = (source.file, source.function) in outer.draft.interrupted - above
    return interrupted or (own is not None and (own.file, own.function) in callers)


def _may_be_called_by(read: Read, outer: Read) -> bool:
    """torch cuts the innermost callers off the stack that it logs, so for a skipped frame only the depth is left."""
    inner, shorter = read.draft.callers, outer.draft.callers
    return outer.compile.skipped == "graph_break" and len(inner) > len(shorter) and inner[: len(shorter)] == shorter


def _place_break(broken: Read, resumed: Read) -> None:
    """Older releases log no line for a break, but the frame that resumes after it starts on that line."""
    compile, start = broken.compile, resumed.compile.source
    if resumed.draft.resumes and resumed.compile.function == compile.function and not compile.breaks[-1].source:
        broken.compile = replace(compile, breaks=(*compile.breaks[:-1], replace(compile.breaks[-1], source=start)))


def calls_of(
    grouped: Sequence[Sequence[Read]], numbers: Mapping[Read, int], names: Mapping[str, str]
) -> Iterator[Call]:
    """A call for each compile of a first frame, and for each later frame that failed. `names` are by frame."""
    inner: dict[str, list[Read]] = {}
    for first, *rest in grouped:
        inner.setdefault(first.compile.frame, []).extend(rest)
    for episode in grouped:
        for read in episode:
            compile = read.compile
            failed = compile.failure is not None and compile.skipped != "recompile_limit"
            if read.draft.torch_id == NO_FRAME or compile.skipped == "recompile_limit" or (read.nested and not failed):
                continue
            if call := _call(read, numbers[read], names[compile.frame], inner.get(compile.frame, [])):
                yield call


def _call(read: Read, number: int, function: str, inner: Sequence[Read]) -> Call | None:
    compile = read.compile
    order = read.draft.order
    leaves = list(leaves_of(compile.example, compile.guards).values()) if _has_inputs(read) else []
    identities = {leaf.name: compile.example.get(f"{leaf.name}._id", leaf.name) for leaf in leaves}
    leaves = [
        leaf._replace(identity=identities[leaf.name]) for leaf in leaves if leaf.kind != "tensor" or leaf.value.dtype
    ]
    leaves.sort(key=lambda leaf: order.get(leaf.name.partition("[")[0].partition(".")[0], len(order)))
    values = {
        name: value
        for name, value in values_of(leaves).items()
        if name in compile.example or name.endswith(("._marks", "._id"))
    }
    values.update({name: compile.example[name] for name in ("grad_enabled",) if name in compile.example})
    inputs = [
        replace(input_of(leaf), device=leaf.value.device) if leaf.kind == "tensor" else input_of(leaf)
        for leaf in leaves
    ]
    if not inputs:
        # All that a pasted error has is the symbols in it, which can still be given values.
        free = {symbol.sources[0] if symbol.sources else symbol.name: symbol for symbol in compile.symbols}
        values = {name: symbol.example for name, symbol in free.items()} if compile.failure else {}
        inputs = [
            Input(name, "float" if "f" in free[name].name else "int", value=value) for name, value in values.items()
        ]
    if not inputs:
        return None
    visits = [Visit(compile.frame, compile.id, direct=True)]
    busy = [each for each in inner if each.compile.skipped != "empty"]
    if compile.breaks and inner and (compile.skipped or not busy):
        # What later frames are given is not in a log. But one that has nothing to compile takes anything.
        after = (busy or inner)[0].compile
        visits.append(Visit(after.frame, after.id))
    return Call(
        number=number,
        function=function,
        inputs=tuple(inputs),
        values=values,
        follows=follows_of(leaves),
        outcome={"ok": "eager" if compile.skipped else "compile"}.get(compile.outcome, compile.outcome),
        compile=compile.id,
        visits=tuple(visits),
        source=frames.users_frame(compile.stack),
        rebuilt=True,
    )
