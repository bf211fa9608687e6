"""Makes one diagnosed run of the recordings of several processes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import PurePath
from typing import TypeVar

from compdbg.analysis.diagnose import diagnose
from compdbg.analysis.diagnose.causes import in_order
from compdbg.analysis.diagnose.identities import identified
from compdbg.analysis.diagnose.ranks import diverging_ranks, name_ranks
from compdbg.analysis.scopes import MAIN
from compdbg.model import KINDS, Call, Compile, Finding, Run
from compdbg.model.text import listed

T = TypeVar("T")
_OUTLOOKS = ("limit", "growing", "unknown", "settled")
"""Of several processes, the first that any has."""


@dataclass(frozen=True, eq=False)
class ProcessRun:
    run: Run
    name: str = ""
    rank: int | None = None
    is_main: bool = False

    @cached_property
    def diagnosed(self) -> Run:
        return diagnose(self.run)


@dataclass(frozen=True)
class _Label:
    """What tells one process from the others."""

    text: str
    suffix: str
    """For the ids of its compiles."""
    rank: int | None = None


def worst_first(processes: Sequence[ProcessRun]) -> list[ProcessRun]:
    """The one with the worst finding, then the main one, the ranks and the others. Those that did nothing go last."""
    ordered = sorted(processes, key=lambda each: (not each.is_main, each.rank is None, each.rank or 0))

    def mildness(process: ProcessRun) -> tuple[bool, int]:
        findings = process.diagnosed.findings
        worst = min((KINDS.index(each.kind) for each in findings), default=len(KINDS))
        return not (process.run.calls or process.run.compiles), worst

    worst = min(ordered, key=mildness, default=None)
    return sorted(ordered, key=lambda each: each is not worst)


def combined(processes: Sequence[ProcessRun]) -> Run:
    """The first keeps the numbers of its calls and the names of its functions, so that its kept program still fits."""
    if not processes or (len(processes) == 1 and processes[0].is_main):
        return processes[0].diagnosed if processes else Run("recording")
    labels = _labels(processes)
    runs: list[Run] = []
    for process, label in zip(processes, labels, strict=True):
        own = process.run if process.is_main else _with_script_named(process.run)
        runs.append(diagnose(_relabelled(own, label, sum(run.call_count for run in runs), not runs)))
    compared = [run.compared for run in runs if run.compared is not None]
    whole = replace(
        runs[0],
        calls=tuple(call for run in runs for call in run.calls),
        call_count=sum(run.call_count for run in runs),
        compiles=tuple(compile for run in runs for compile in run.compiles),
        caches=tuple(cache for run in runs for cache in run.caches),
        failures=tuple(failure for run in runs for failure in run.failures),
        files={file: text for run in reversed(runs) for file, text in run.files.items()},
        modules={file: module for run in reversed(runs) for file, module in run.modules.items()},
        compared=sum(compared) if compared else None,
        notes=_notes(runs, labels),
        ending=next((run.ending for run in runs if run.ending), None),
    )
    findings = [*_findings(processes, runs, labels), *identified(whole, diverging_ranks(whole))]
    outlook = min(
        (process.diagnosed.outlook for process in processes if process.run.compiles),
        key=lambda each: _OUTLOOKS.index(each.state),
        default=whole.outlook,
    )
    return replace(whole, findings=in_order(findings), outlook=outlook)


def suffixes_of(processes: Sequence[ProcessRun]) -> list[str]:
    """What follows the names of each one's functions in their combined run."""
    return ["", *(f" ({label.text})" for label in _labels(processes)[1:])]


def _with_script_named(run: Run) -> Run:
    """Each child has a main module of its own, so the script's name has to tell their functions apart."""
    modules = {file: PurePath(file).stem if module == MAIN else module for file, module in run.modules.items()}
    return replace(run, modules=modules)


def _labels(processes: Sequence[ProcessRun]) -> list[_Label]:
    """A rank that is started again, or a rank's own child, has the same number. Only the first is compared."""
    seen: Counter[str] = Counter()
    labels = []
    for index, process in enumerate(processes, 1):
        rank = None if process.is_main else process.rank
        text = "the main process" if process.is_main else f"process {process.name}" if rank is None else f"rank {rank}"
        seen[text] += 1
        if seen[text] > 1:
            labels.append(_Label(f"{text} #{seen[text]}", f"@p{index}"))
        else:
            labels.append(_Label(text, "" if process.is_main else f"@p{index}" if rank is None else f"@{rank}", rank))
    return labels


def _relabelled(run: Run, label: _Label, calls_before: int, keeps_names: bool) -> Run:
    def id(old: str | None) -> str | None:
        return old and old + label.suffix

    def ids(old: Sequence[str]) -> tuple[str, ...]:
        return tuple(each + label.suffix for each in old)

    def keyed(old: Mapping[str, T]) -> dict[str, T]:
        return {key + label.suffix: value for key, value in old.items()}

    def call(old: Call) -> Call:
        visits = (
            replace(
                v, frame=v.frame + label.suffix, compile=id(v.compile), failed=keyed(v.failed), unsure=keyed(v.unsure)
            )
            for v in old.visits
        )
        return replace(
            old,
            number=old.number + calls_before,
            last=old.last and old.last + calls_before,
            function=old.function if keeps_names else f"{old.function} ({label.text})",
            compile=id(old.compile),
            failed_in=id(old.failed_in),
            visits=tuple(visits),
        )

    def compile(old: Compile) -> Compile:
        return replace(
            old,
            id=old.id + label.suffix,
            frame=old.frame + label.suffix,
            call=old.call and old.call + calls_before,
            conflicts=keyed(old.conflicts),
            rivals=ids(old.rivals),
            parent=id(old.parent),
            rejections=tuple(replace(each, compile=each.compile + label.suffix) for each in old.rejections),
            # What a fork has inherited says nothing about how the ranks differ.
            rank=label.rank if old.call or not run.calls else None,
        )

    caches = (replace(each, frame=each.frame + label.suffix, compiles=ids(each.compiles)) for each in run.caches)
    return replace(
        run, calls=tuple(map(call, run.calls)), compiles=tuple(map(compile, run.compiles)), caches=(*caches,)
    )


def _findings(processes: Sequence[ProcessRun], runs: Sequence[Run], labels: Sequence[_Label]) -> list[Finding]:
    """What several processes found alike is one finding, whose title names them."""
    alike: dict[object, list[tuple[Finding, _Label]]] = {}
    for process, run, label in zip(processes, runs, labels, strict=True):
        # The names of a process's functions are compared and shown as they were before it was labelled.
        unlabelled = process.diagnosed.findings
        keys = _merging_keys(unlabelled)
        for key, plain, finding in zip(keys, unlabelled, run.findings, strict=True):
            because = None if finding.because is None else list(alike).index(keys[finding.because])
            alike.setdefault(key, []).append((replace(finding, title=plain.title, because=because), label))
    merged = []
    for same in alike.values():
        compiles = tuple(dict.fromkeys(id for finding, _ in same for id in finding.compiles))
        title = f"{same[0][0].title} ({_named([label for _, label in same])})"
        merged.append(replace(same[0][0], title=title, compiles=compiles))
    return merged


def _merging_keys(findings: Sequence[Finding]) -> list[object]:
    """One finding has to be true of each process, so its sizes and counts must agree too. Two findings of one
    process stay apart."""
    facts = [
        (finding.identity, finding.expected, len(finding.compiles), finding.expr, tuple(finding.sizes.items()))
        for finding in findings
    ]
    return [(own, facts[:position].count(own)) for position, own in enumerate(facts)]


def _notes(runs: Sequence[Run], labels: Sequence[_Label]) -> tuple[str, ...]:
    holders: dict[str, list[_Label]] = {}
    for run, label in zip(runs, labels, strict=True):
        for note in run.notes:
            holders.setdefault(note, []).append(label)
    busy = [label for run, label in zip(runs, labels, strict=True) if run.calls or run.compiles]
    notes = [f"This recording covers {_named(busy)}."] if busy else []
    return (*notes, *(note if own == busy else f"In {_named(own)}: {note}" for note, own in holders.items()))


def _named(labels: Sequence[_Label]) -> str:
    ranks = sorted({label.rank for label in labels if label.rank is not None})
    others = list(dict.fromkeys(label.text for label in labels if label.rank is None))
    return listed([*others, name_ranks(ranks)] if ranks else others, quoted=False, most=4)
