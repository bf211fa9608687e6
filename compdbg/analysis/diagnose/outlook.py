"""Says where the compiles of a run are heading, from what the latest ones serve and not only from their number."""

from itertools import pairwise
from typing import NamedTuple

from compdbg.analysis.diagnose.misses import Miss, miss_of, subjects_of
from compdbg.analysis.diagnose.wording import function_title, plain_words, sentences
from compdbg.model import Compile, Finding, Run
from compdbg.model.finding import Outlook
from compdbg.model.text import counted, listed


class _Open(NamedTuple):
    """A cause that will strike again with the next new value."""

    finding: Finding
    calls: list[int]


def outlook_of(run: Run) -> Outlook:
    if stopped := [each for each in run.compiles if each.skipped == "recompile_limit"]:
        result = "raises" if any(each.failure for each in stopped) else "runs eagerly"
        names = listed(dict.fromkeys(map(function_title, stopped)), most=3)
        return Outlook("limit", f"{names} reached the recompile limit. A call that fits no compile now {result}.")
    if run.origin != "recording" or not run.compiles:
        return Outlook("unknown", "Only a recording of the calls shows whether they go on compiling.")
    if any(each.kind in ("error", "crash") for each in run.findings):
        return Outlook("unknown", "A call failed, so what later ones would do is not known.")
    misses = {
        id: miss_of(run, run.compile_by_id[id])
        for finding in run.findings
        if finding.kind == "recompile"
        for id in finding.compiles
    }
    causes, room = _open_causes(run, misses), _room(run, misses)
    for finding, calls in causes:
        # The cause struck in several calls, and has not since been quiet for much longer than it was between them.
        gaps = [after - before for before, after in pairwise(calls)]
        if gaps and run.call_count - calls[-1] < 2 * max(gaps):
            so_far = f"one cause has made {len(calls)} calls of `{finding.function}` compile, and it is still there"
            return Outlook("growing", sentences(f"It will keep recompiling: {so_far}.", room))
    quiet = run.call_count - max(compile.call or 0 for compile in run.compiles)
    if quiet <= 0:
        unsure = "The last call compiled, so it takes more calls to tell whether they settle."
        return Outlook("unknown", sentences(unsure, room))
    since = f"last {quiet:,} calls" if quiet > 1 else "last call"
    settled = f"It has settled: the {since} compiled nothing."
    return Outlook("settled", sentences(settled, _turned_symbolic(misses), _still_pinned(run, causes), room))


def _open_causes(run: Run, misses: dict[str, Miss]) -> list[_Open]:
    """A cause is closed once its latest compile serves other values, or a later compile has taken over and does."""
    outgrown = {
        (miss.closest.id, name)
        for miss in misses.values()
        if miss.closest and miss.turns_symbolic and not miss.can_recur
        for name in subjects_of(miss.alike)
    }

    def is_open(miss: Miss) -> bool:
        return miss.can_recur and not any((miss.compile.id, name) in outgrown for name in subjects_of(miss.alike))

    causes = []
    for finding in run.findings:
        own = [misses[id] for id in finding.compiles] if finding.kind == "recompile" and not finding.expected else []
        if any(map(is_open, {miss.compile.frame: miss for miss in own}.values())):
            causes.append(_Open(finding, sorted({miss.compile.call for miss in own if miss.compile.call})))
    return causes


def _turned_symbolic(misses: dict[str, Miss]) -> str | None:
    """What the user passes directly comes first, before the sizes within a cache."""
    sizes = {
        plain_words(name, miss.compile): None
        for miss in misses.values()
        if miss.turns_symbolic and not miss.can_recur
        for name in miss.outer_sizes or subjects_of(miss.alike)
    }
    shown = listed(sorted(sizes, key=lambda name: name.count(".")), most=4)
    return f"{shown} {'is' if len(sizes) == 1 else 'are'} now symbolic." if sizes else None


def _still_pinned(run: Run, causes: list[_Open]) -> str | None:
    pinning = [cause.finding for cause in causes] + [each for each in run.findings if each.kind == "specialized"]
    for finding in pinning:
        if finding.sizes and finding.because is None:
            name = plain_words(next(iter(finding.sizes)), run.compile_by_id[finding.compile or ""])
            is_pinned = isinstance(finding.expr, tuple) and finding.expr[0] == "eq" and isinstance(finding.expr[1], str)
            return f"A new value of `{name}` {'will' if is_pinned else 'may'} compile again."
    return None


def _room(run: Run, misses: dict[str, Miss]) -> str | None:
    """How much of the recompile limit is left, in the frame that has recompiled and has least."""
    recompiled = {miss.compile.frame for miss in misses.values()}
    latest = {c.frame: c for c in run.compiles if c.frame in recompiled and c.compiles_left is not None}
    fullest = min(latest.values(), key=lambda compile: compile.compiles_left or 0, default=None)
    return None if fullest is None else _left_of_limit(run, fullest)


def _left_of_limit(run: Run, compile: Compile) -> str:
    limit = next((f" of {cache.limit}" for cache in run.caches if cache.frame == compile.frame and cache.limit), "")
    function = function_title(compile)
    if compile.compiles_left:
        return f"The recompile limit{limit} leaves `{function}` {counted(compile.compiles_left, 'more compile')}."
    result = "raise" if compile.options.get("fullgraph") == "True" else "run eagerly"
    return (
        f"But `{function}` has used up the recompile limit{limit}, so a call that fits none of its compiles will "
        f"{result}. Raise `torch._dynamo.config.recompile_limit` to leave room."
    )
