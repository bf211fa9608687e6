"""Links each finding to the one that causes it, counts what it costs, and puts the root causes first."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from compdbg.analysis.diagnose.breaks import BOUND_METHOD
from compdbg.analysis.diagnose.wording import sentences
from compdbg.model import FAULTS, KINDS, Compile, Finding, Run, Source
from compdbg.shapes import variables

_RECOMPILES = ("recompile", "recompile_limit")
_COST_NO_COMPILE = ("specialized", "slow_compile", "cudagraphs_skipped", "cudagraphs_rerecorded")
_FEW_FRAMES = 3


def traced_to_causes(run: Run) -> tuple[Finding, ...]:
    links = _Links(run)
    because = [links.cause_of(each) for each in run.findings]
    costs = [links.compiles_caused(index) for index in range(len(because))]
    for index, cause in enumerate(because):
        for root in _above(because, cause):
            costs[root] |= costs[index]
    findings = []
    for index, finding in enumerate(run.findings):
        caused = [run.compile_by_id[id] for id in sorted(costs[index])]
        seconds = [each.seconds for each in caused if each.seconds is not None]
        # A function's first compile would be made in any case.
        extra = sum(bool(made.parent or made.rivals) for made in caused)
        share = f"It causes {extra} of the {len(run.compiles)} compiles." if index in because else None
        findings.append(
            replace(
                finding,
                because=because[index],
                expected=finding.expected and because[index] is None and index not in because,
                seconds=round(sum(seconds), 4) if seconds else finding.seconds,
                callers=_callers(run, finding),
                explanation=sentences(finding.explanation, share),
                # Advice for a symptom would lead away from its cause.
                hints=finding.hints if because[index] is None else (),
            )
        )
    return in_order(findings)


def in_order(findings: Sequence[Finding]) -> tuple[Finding, ...]:
    """Faults, what reached the limit, the rest by its cost, and what is expected. Each is followed by its symptoms."""
    because = [each.because for each in findings]
    at_limit = {
        root for at, each in enumerate(findings) if each.kind == "recompile_limit" for root in _above(because, at)
    }

    recompiles = Counter(
        root
        for at, each in enumerate(findings)
        for _ in (each.compiles if each.kind in _RECOMPILES else ())
        for root in _above(because, at)
    )

    def rank(index: int) -> tuple[object, ...]:
        finding, kind = findings[index], KINDS.index(findings[index].kind)
        is_grave = finding.kind in (*FAULTS, "divergence", "misuse")
        # Parts of a second are mostly noise, and would order the same findings differently from run to run.
        cost = (0, 0) if is_grave or finding.expected else (-int(finding.seconds or 0), -recompiles[index])
        return finding.expected, kind if is_grave else len(KINDS), index not in at_limit, cost, kind

    return reordered(findings, rank)


def reordered(findings: Sequence[Finding], rank: Callable[[int], Any]) -> tuple[Finding, ...]:
    """By the rank of each position, with each finding followed by its symptoms."""
    because = [each.because for each in findings]

    def under(cause: int | None) -> Iterator[int]:
        for index in sorted((at for at, each in enumerate(because) if each == cause), key=rank):
            yield from (index, *(under(index) if index in because else ()))

    position = {old: new for new, old in enumerate(under(None))}
    return tuple(
        replace(findings[old], because=position.get(-1 if (at := because[old]) is None else at)) for old in position
    )


def _above(because: Sequence[int | None], index: int | None) -> Iterator[int]:
    """A finding, its cause, and so on."""
    while index is not None:
        yield index
        index = because[index]


class _Links:
    """Each of `cause_of`'s questions is answered from what was seen: which frame called which, and with what."""

    def __init__(self, run: Run) -> None:
        self._run, self._findings = run, run.findings
        self._breaks = {
            id: at for at, each in enumerate(run.findings) if each.kind == "graph_break" for id in each.compiles
        }
        self._recompiled = {
            id: at for at, each in enumerate(run.findings) if each.kind in _RECOMPILES for id in each.compiles
        }

    def cause_of(self, finding: Finding) -> int | None:
        if finding.is_unexpected_break and (finding.source is None or BOUND_METHOD in finding.message):
            return self._break_with_a_line(finding.compile)
        if finding.kind not in (*_RECOMPILES, "specialized") or finding.compile not in self._run.compile_by_id:
            return None
        compile = self._run.compile_by_id[finding.compile]
        if finding.kind != "recompile_limit" and (loop := self._loop_over(finding, compile)) is not None:
            return loop
        broken = next(filter(self._is_avoidable, map(self._break_above, self._compiles(finding))), None)
        rules = (self._guards_what_crossed, self._serves_several_layers, self._is_multiplied, self._shares_its_limit)
        if broken is not None and any(rule(finding, compile) for rule in rules):
            return self._first_break(compile, broken)
        return self._filled_the_cache(finding, compile) if finding.kind == "recompile_limit" else None

    def compiles_caused(self, index: int) -> set[str]:
        finding = self._findings[index]
        if finding.kind != "graph_break":
            return set() if finding.kind in _COST_NO_COMPILE else {each.id for each in self._compiles(finding)}
        own = {each.id for each in self._compiles(finding) if each.skipped}
        after = (each for each in self._run.compiles if self._break_above(each) == index)
        return own | {each.id for each in after if each.id not in self._recompiled}

    def _compiles(self, finding: Finding) -> list[Compile]:
        return [self._run.compile_by_id[id] for id in finding.compiles if id in self._run.compile_by_id]

    def _loop_over(self, finding: Finding, compile: Compile) -> int | None:
        """A long loop that was unrolled, and whose line pins the size that changed."""
        pins = {each.source for each in compile.guards if finding.sizes.keys() & set(variables(each.expr or 0))}
        loops = (at for at, each in enumerate(self._findings) if each.subject == "unrolled_loop" and each.source)
        lines = {(each.file, each.line) for each in pins if each}
        return next((at for at in loops if self._findings[at].identity.place in lines), None)

    def _break_with_a_line(self, id: str | None) -> int | None:
        """After a break at a call, Dynamo compiles the callee's frames, even those of Python's own `logging`.

        Where the break was in the argument of a tensor's method, the frame after it cannot call that method.
        """
        while compile := self._run.compile_by_id.get(id or ""):
            if (index := self._break_above(compile)) is not None and self._findings[index].source:
                return index if self._is_avoidable(index) else None
            id = compile.parent
        return None

    def _break_above(self, compile: Compile) -> int | None:
        return self._breaks.get(compile.parent or "")

    def _first_break(self, compile: Compile, fallback: int) -> int:
        return found if (found := self._break_above(compile)) is not None and self._is_avoidable(found) else fallback

    def _is_avoidable(self, index: int | None) -> bool:
        return index is not None and not self._findings[index].expected

    def _guards_what_crossed(self, finding: Finding, compile: Compile) -> bool:
        """The guard is on what the call at the break gave, and no size of the whole call explains that."""
        call = self._run.call_by_number.get(compile.call or 0)
        untied = {
            name for visit in (call.visits if call else ()) if visit.compile == compile.id for name in visit.observed
        }
        return any(name.startswith("___stack") and name in untied for name in finding.sizes)

    def _serves_several_layers(self, finding: Finding, compile: Compile) -> bool:
        """The frame recompiles within one call. Without the break it would be traced in place each time."""
        closest = self._run.compile_by_id.get(finding.closest or "")
        return closest is not None and compile.call is not None and closest.call == compile.call

    def _is_multiplied(self, finding: Finding, compile: Compile) -> bool:
        """What one whole graph would do once, each of many frames does."""
        in_call = sum(each.call == compile.call and each.id in self._recompiled for each in self._run.compiles)
        return finding.expected and in_call > _FEW_FRAMES

    def _shares_its_limit(self, finding: Finding, compile: Compile) -> bool:
        """A decorator's frame reaches the limit with the compiles of the other functions that it wraps."""
        limit = next((each.limit for each in self._run.caches if each.frame == compile.frame), None)
        return finding.kind == "recompile_limit" and 0 < len(compile.rivals) < (limit or 0)

    def _filled_the_cache(self, finding: Finding, compile: Compile) -> int | None:
        """Another cause that used up most of the frame's limit."""
        counts = Counter(self._recompiled[id] for id in compile.rivals if id in self._recompiled)
        most = (at for at, count in counts.items() if 2 * count > len(compile.rivals))
        return next((at for at in most if self._findings[at].kind == "recompile"), None)


def _callers(run: Run, finding: Finding) -> tuple[Source, ...]:
    if (source := finding.source) is None:
        # No line is to blame, as for what a call is given, but the user needs to know which call that is.
        call = run.call_by_number.get(finding.call or 0) if finding.kind in (*_RECOMPILES, "error") else None
        return (call.source,) if call and call.source and run.origin == "recording" else ()
    if source.package is None:
        return ()
    lines = {(each.file, each.line): each for each in _route(run, finding, source) if each.package != "torch"}
    return tuple(each for place, each in lines.items() if place != (source.file, source.line))


def _route(run: Run, finding: Finding, source: Source) -> tuple[Source, ...]:
    for compile in (run.compile_by_id.get(id or "") for id in (finding.closest, finding.compile)):
        for route in compile.routes if compile else ():
            if compile and (route[-1].file, route[-1].line) == (source.file, source.line):
                return route if route[0].package is None else (*compile.stack, *route)
    compile, call = run.compile_by_id.get(finding.compile or ""), run.call_by_number.get(finding.call or 0)
    return compile.stack if compile and compile.stack else (call.source,) if call and call.source else ()
