"""Pairs the findings and the compiles of two runs, by what stays the same from one process to another."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, Literal, TypeVar

from compdbg.analysis.baseline import weight_of
from compdbg.analysis.diagnose.identities import identified
from compdbg.analysis.diff.diff import CompileDiff, Delta, FindingDiff, Shift
from compdbg.analysis.diff.graphs import graph_diffs, normal_text
from compdbg.analysis.diff.showing import Diff
from compdbg.analysis.scopes import traced_scopes
from compdbg.model import FAULTS, Compile, Finding, Guard, Run
from compdbg.model.identity import Identity
from compdbg.model.text import listed

T = TypeVar("T")

# Addresses, the numbers in names that Dynamo makes up, and dictionary versions differ in each process.
_INCIDENTAL = re.compile(r"0x[0-9a-f]{6,}|\b\d{9,}\b|(?<=__builtins_dict___)\d+|(?<=_\d)_?\d{8,}\w*")
_SIZE = re.compile(r"\.(?:size\(\d+\)|dtype)$|^[^.]+$")


def compare(before: Run, after: Run) -> Diff:
    # A bundle of an earlier release has findings without their scopes.
    findings = _paired(
        identified(before, before.findings), identified(after, after.findings), _finding_keys(before, after)
    )
    compiles = _paired(before.compiles, after.compiles, _COMPILE_KEYS)
    # A log has other guards on types and on the global state than a live recording, although the compile is the same.
    alike = (before.origin in ("trace", "log")) == (after.origin in ("trace", "log"))
    shifts = [Shift(new, weight_of(old), weight_of(new)) for old, new in findings if old and new]
    found = FindingDiff(
        removed=tuple(old for old, new in findings if old and not new),
        added=tuple(new for old, new in findings if new and not old),
        kept=tuple(each.finding for each in shifts),
        worse=tuple(each for each in shifts if each.after > each.before),
        better=tuple(each for each in shifts if each.after < each.before),
    )
    return Diff(
        findings=found,
        verdict=_verdict(found),
        compiles=tuple(_compile_diff(old, new, alike) for old, new in compiles),
        seconds=tuple(_changes(_seconds(before), _seconds(after), every=True)),
        versions=tuple(each for each in _changes(before.versions, after.versions) if each.before and each.after),
        options=tuple(_changes(before.options, after.options)) if alike else (),
        notes=tuple(_notes(compiles, alike)),
    )


def _verdict(found: FindingDiff) -> Literal["better", "worse", "mixed", "unchanged"]:
    """A fault or a limit outweighs the rest, and what a healthy program does too counts least."""
    gains = [*found.removed, *(each.finding for each in found.better)]
    losses = [*found.added, *(each.finding for each in found.worse)]

    def gravity(findings: Sequence[Finding]) -> int:
        grave = (*FAULTS, "divergence")
        return max(
            (4 if f.kind in grave else 3 if f.kind == "recompile_limit" else 2 - f.expected for f in findings),
            default=0,
        )

    if gravity(gains) == gravity(losses):
        return "mixed" if gains else "unchanged"
    return "better" if gravity(gains) > gravity(losses) else "worse"


def _paired(
    before: Sequence[T], after: Sequence[T], keys: Sequence[Callable[[T], Hashable]]
) -> list[tuple[T | None, T | None]]:
    """Pairs by each key in turn, in order where several share one. What only `before` has comes last."""
    partners: dict[int, int] = {}
    for key in keys:
        taken = set(partners.values())
        waiting: dict[Hashable, list[int]] = {}
        for index in reversed(range(len(before))):
            if index not in taken:
                waiting.setdefault(key(before[index]), []).append(index)
        for index, item in enumerate(after):
            if index not in partners and (found := waiting.get(key(item))):
                partners[index] = found.pop()
    taken = set(partners.values())
    pairs: list[tuple[T | None, T | None]] = [
        (before[partners[index]] if index in partners else None, item) for index, item in enumerate(after)
    ]
    return pairs + [(item, None) for index, item in enumerate(before) if index not in taken]


def _finding_keys(before: Run, after: Run) -> tuple[Callable[[Finding], Hashable], ...]:
    """Each gives up one more part of the identity. A fix moves lines, so a line counts by its text."""
    in_both = traced_scopes(before) & traced_scopes(after) - {None}

    def renamed(finding: Finding) -> Identity:
        """A function that only one run has may have another name in the other. One that both have is itself."""
        scope = finding.scope if finding.scope in in_both else None
        return finding.identity._replace(scope=scope)

    def text(finding: Finding) -> Hashable:
        return finding.source and (finding.source.text or finding.source.line)

    def by_text_alone(finding: Finding) -> Hashable:
        known = finding.source and finding.source.text
        return (renamed(finding)._replace(function=None, op=None).name, known or id(finding))

    def any_break(finding: Finding) -> Hashable:
        """Each release of torch has its own types of graph break."""
        is_placed = finding.kind == "graph_break" and finding.source is not None
        return renamed(finding)._replace(subjects=()).name if is_placed else id(finding)

    return (
        # One size can have several recompiles, each for a guard of its own.
        lambda finding: (finding.identity.name, finding.identity.stage, finding.expr or id(finding)),
        lambda finding: (finding.identity.name, finding.identity.stage, text(finding)),
        lambda finding: (finding.identity.name, finding.identity.stage),
        lambda finding: (renamed(finding).name, finding.identity.stage),
        lambda finding: (by_text_alone(finding), finding.identity.stage),
        lambda finding: (any_break(finding), text(finding)),
        lambda finding: (any_break(finding), finding.source and finding.source.line),
    )


def _sizes(compile: Compile) -> dict[str, Any]:
    return {name: value for name, value in compile.example.items() if _SIZE.search(name) and "._" not in name}


def _start(compile: Compile) -> Hashable:
    return compile.rank, compile.function, compile.source and compile.source.line


_COMPILE_KEYS: tuple[Callable[[Compile], Hashable], ...] = (
    lambda each: (_start(each), frozenset(_sizes(each).items())),
    lambda each: (each.rank, each.function, frozenset(_sizes(each).items())),
    _start,
    lambda each: (each.rank, each.function),
    # A fix may rename the function.
    lambda each: (each.rank, each.id, frozenset(_sizes(each).items())),
)


def _changes(before: Mapping[str, Any], after: Mapping[str, Any], *, every: bool = False) -> Iterator[Delta]:
    for name in dict.fromkeys([*before, *after]):
        if every or repr(before.get(name)) != repr(after.get(name)):
            yield Delta(name, before.get(name), after.get(name))


def _seconds(run: Run) -> dict[str, float]:
    spent: Counter[str] = Counter()
    for compile in run.compiles:
        times = [("total", compile.seconds), *((stage.name, stage.seconds) for stage in compile.stages)]
        for name, seconds in times:
            spent.update({name: seconds} if seconds else {})
    return {name: round(seconds, 4) for name, seconds in spent.items()}


def _compile_diff(old: Compile | None, new: Compile | None, alike: bool) -> CompileDiff:
    if old is None or new is None:
        only = old or new
        assert only is not None
        facts = {"outcome": only.outcome, **_sizes(only)}
        return CompileDiff(
            only.function,
            old.id if old else None,
            new.id if new else None,
            tuple(_changes(facts if old else {}, facts if new else {})),
            seconds_before=old.seconds if old else None,
            seconds_after=new.seconds if new else None,
        )
    known = [{"cache": each.cache, "backend": each.backend, **_sizes(each)} for each in (old, new)]
    changes = [
        *_changes(*({"outcome": each.outcome, "skipped": each.skipped} for each in (old, new))),
        *(each for each in _changes(*known) if each.before is not None and each.after is not None),
    ]
    # A compile that failed has only the guards on its inputs.
    every = alike and old.outcome == new.outcome
    was, now = (_guards(each, every) if old.guards_known and new.guards_known else {} for each in (old, new))
    return CompileDiff(
        function=new.function,
        before=old.id,
        after=new.id,
        changes=tuple(changes),
        guards_removed=tuple(text for key, text in was.items() if key not in now),
        guards_added=tuple(text for key, text in now.items() if key not in was),
        graphs=tuple(graph_diffs(old, new, alike)),
        seconds_before=old.seconds,
        seconds_after=new.seconds,
    )


def _guards(compile: Compile, every: bool) -> dict[str, str]:
    """Their texts by what is compared, with those on sizes first."""

    def key(guard: Guard) -> str:
        return _INCIDENTAL.sub("#", guard.text) if guard.expr is None else normal_text(guard.expr)

    chosen = [guard for guard in compile.guards if every or (guard.kind == "shape" and guard.cause != "layout")]
    return {key(guard): guard.text for guard in sorted(chosen, key=lambda guard: guard.kind != "shape")}


def _notes(pairs: Sequence[tuple[Compile | None, Compile | None]], alike: bool) -> Iterator[str]:
    both = [(old, new) for old, new in pairs if old and new]
    if not alike and both:
        yield "One of the two is a log, so only guards on sizes and the ops of graphs are compared, and no options."
    if any(not (old.guards_known and new.guards_known) and (old.guards or new.guards) for old, new in both):
        yield "Guards are not compared where a recording lacks some of them."
    for old, new in both:
        if new.cache == "miss" and (parts := new.changed_key_parts(old)):
            yield f"Compile {new.id} missed the disk cache. Its key differs from the other's in {listed(parts)}."
    if any((old.cache == "hit") != (new.cache == "hit") for old, new in both):
        yield "A disk cache served only one of the two, so times differ, and Inductor's graphs are not compared."
