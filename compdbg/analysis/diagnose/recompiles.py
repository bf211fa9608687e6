"""Findings for recompiles, one for each cause, and for the recompile limit."""

import re
from collections.abc import Iterator
from dataclasses import replace

from compdbg.analysis.diagnose import parts
from compdbg.analysis.diagnose.guard_rules import RULES, FailedGuard
from compdbg.analysis.diagnose.healthy import why_healthy
from compdbg.analysis.diagnose.misses import Miss, miss_of, misses_by_cause, pinned_value, subjects_of
from compdbg.analysis.diagnose.rules import words_for
from compdbg.analysis.diagnose.wording import (
    calling_line,
    function_title,
    heading,
    in_users_terms,
    sentences,
    with_values,
)
from compdbg.model import Compile, Finding, Guard, Run
from compdbg.model.kinds import Cause
from compdbg.model.text import listed
from compdbg.shapes import Scalar

_MAX_SIZES = 12


def recompiles(run: Run) -> Iterator[Finding]:
    causes = misses_by_cause(run)
    return (_finding(run, *pair) for pair in zip(causes, why_healthy(causes), strict=True))


def recompile_title(run: Run, compile: Compile) -> str:
    """Of this one recompile, where its finding counts all that have the same cause."""
    return _finding(run, [miss_of(run, compile)], None).title


def _finding(run: Run, misses: list[Miss], healthy: str | None) -> Finding:
    limit = next((miss for miss in misses if miss.compile.skipped), None)
    first = misses[0]
    # The guard that pins a value has a line, and the one that merely found it static has none.
    placed = (
        each for each in misses if each.compile.frame == first.compile.frame and each.failed and each.guards[0].source
    )
    miss = limit or next(placed, first)
    compile, guard = miss.compile, next(iter(miss.guards), None)
    alike = miss.alike
    others = [each for each in miss.guards if each not in alike and each.cause != "layout"]
    named = {name: miss.values.get(name) for name in subjects_of(alike)}
    sizes = {name: miss.values.get(name) for name in [*miss.outer_sizes, *subjects_of([*alike, *others])][:_MAX_SIZES]}
    made = [each.compile for each in misses if not each.compile.skipped]
    kind = "recompile limit" if limit else "recompile" if len(made) == 1 else f"{len(made)} recompiles"
    failed = f"guard failed: {', '.join(each.text for each in alike[:4])}" if alike else None
    reason = failed or miss.words or "\n".join(compile.reasons[:3])
    long = guard is not None and guard.expr is not None and len(guard.text) > parts.WIDTH
    facts = FailedGuard(miss, misses) if guard else None
    words = words_for(facts, RULES) if facts else None
    finding = Finding(
        kind="recompile_limit" if limit else "recompile",
        message=reason or "The recording does not show which guard failed.",
        title=heading(kind, None, (words and words.subject) or _summary(guard, named), function_title(compile)),
        explanation=sentences(
            _limit(run, compile) if limit else None,
            _explain(miss, alike, named),
            words.says if words else None,
            f"{listed((each.text for each in others), most=2)} failed too." if others else None,
            _extent(misses, made, list(named)),
            healthy,
        ),
        stage=guard.stage if guard else None,
        function=compile.function or None,
        compile=compile.id,
        call=compile.call,
        backward=bool(guard and guard.backward),
        op=guard.op if guard else None,
        source=(guard and guard.source) or calling_line(compile) or (compile.source if run.origin == "log" else None),
        compiler_source=guard.compiler_source if guard else None,
        exception=compile.failure.exception if compile.failure else None,
        sizes=sizes,
        expressions=(parts.expression("guard", guard.expr or 0, miss.values),) if guard and long else (),
        expr=guard.expr if guard else None,
        compiles=tuple(each.compile.id for each in misses),
        closest=miss.closest.id if miss.closest else None,
        guards=miss.failed,
        hints=words.hints if words else (),
        traceback=compile.failure.traceback if compile.failure else None,
        expected=healthy is not None,
        cause=_cause(facts) if facts else None,
    )
    if (
        limit
        and not (compile.rivals or compile.parent or calling_line(compile))
        and (sharers := _sharers(run, compile))
    ):
        finding = _of_a_shared_limit(finding, compile, sharers)
    return in_users_terms(finding, compile)


def _sharers(run: Run, compile: Compile) -> list[Compile]:
    """The compiles of the same code for other functions. A decorator's wrapper has one frame for each."""
    place = compile.source and (compile.source.file, compile.source.line)
    same = (each for each in run.compiles if each.source and (each.source.file, each.source.line) == place)
    return [each for each in same if each.function != compile.function and not each.skipped]


def _of_a_shared_limit(finding: Finding, compile: Compile, sharers: list[Compile]) -> Finding:
    calls = (guard.source for guard in sharers[0].guards if guard.kind == "identity" and "__code__" in guard.text)
    says = (
        "torch counts compiles for each piece of code, and this function runs within a decorator's wrapper. That was "
        f"already compiled round {listed(dict.fromkeys(each.function for each in sharers), most=3)}."
    )
    return replace(
        finding,
        title=heading("recompile limit", None, "functions share a decorator's wrapper", function_title(compile)),
        explanation=sentences(finding.explanation, says),
        stage="guard",
        source=next(calls, None) or compile.source,
        hints=("Compile each function before the decorator wraps it.",),
    )


def _cause(failed: FailedGuard) -> Cause | None:
    if failed.parameter and not failed.now_symbolic:
        return "parameter_size"
    return "mode" if failed.kind == "global" or failed.topic == "dispatch" else failed.cause


def _summary(guard: Guard | None, sizes: dict[str, Scalar]) -> str | None:
    if guard is None:
        return None
    named = listed(sizes, quoted=False, most=2 if sum(map(len, list(sizes)[:2])) < parts.WIDTH else 1)
    if guard.cause in ("static", "layout") or (sizes and (guard.kind != "shape" or pinned_value(guard) is not None)):
        return f"{named or 'a view'} changed"
    if guard.topic in ("class", "setting") and guard.reads:
        return f"type({guard.reads[0]}) changed" if guard.topic == "class" else f"{guard.reads[0]} changed"
    if length := re.fullmatch(r"(len\(.*\)) == \d+", guard.text):
        return f"{length[1]} changed"
    if same := re.fullmatch(r"(.*) (?:is|are) (?:the same(?: object| class)?|unchanged)", guard.text):
        return f"{same[1]} changed"
    if guard.topic == "form" and guard.reads:
        return f"the form of {guard.reads[0]} changed"
    if keys := re.fullmatch(r"list\((.*?)\)(?:\[\d+\])? == .*", guard.text):
        return f"the keys of {keys[1]} changed"
    if len(guard.text) <= parts.WIDTH:
        return f"{guard.text} failed"
    return f"a guard on {named} failed" if sizes else "a guard failed"


def _limit(run: Run, compile: Compile) -> str:
    cache = next((cache for cache in run.caches if cache.frame == compile.frame), None)
    limit = f" of {cache.limit}" if cache and cache.limit else ""
    result = "which is an error here" if compile.failure else "so calls that no compile fits now run eagerly"
    shared = cache and cache.limit and compile.rivals and len(compile.rivals) < cache.limit and compile.parent
    others = "Other functions with the same decorator count towards that limit too." if shared else None
    return sentences(f"The function reached the recompile limit{limit}, {result}.", others)


def _explain(miss: Miss, alike: list[Guard], sizes: dict[str, Scalar]) -> str | None:
    if not alike or miss.closest is None:
        if miss.words and miss.closest:
            return f"torch would not reuse compile {miss.closest.id}: `{miss.words}`."
        return "No guard that the recording can evaluate tells why." if not miss.compile.reasons else None
    needs = f"Compile {miss.closest.id} needs {listed((each.text for each in alike), most=2)}"
    known = {name: value for name, value in sizes.items() if name in miss.values}
    return f"{needs}, but the call has {with_values(known)}." if known else f"{needs}, which no longer holds."


def _extent(misses: list[Miss], made: list[Compile], sizes: list[str]) -> str | None:
    if len(made) < 2:
        return None
    seconds = sum(compile.seconds or 0 for compile in made)
    cost = f", {seconds:.1f} s in all" if seconds else ""
    seen = dict.fromkeys(miss.values[sizes[0]] for miss in misses if sizes and sizes[0] in miss.values)
    values = f" `{sizes[0]}` was {listed(seen, quoted=False)}." if len(seen) > 1 else ""
    return f"{len(made)} compiles have this cause{cost}.{values}"
