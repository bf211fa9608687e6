"""The findings that a project has accepted, and how a run differs from them."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from compdbg.analysis.scopes import path_of, scope_of_frame
from compdbg.model import Compile, Finding, Run, Source
from compdbg.model.text import listed

Known = Mapping[str, int]
"""How often each finding may occur, by its name."""

_INCIDENTAL = re.compile(r"torch_dynamo_resume_in_|_at_\d+|0x[0-9a-f]{6,}|(?<=__builtins_dict___)\d+")
_SUBSCRIPT = re.compile(r"\[[^\[\]]*\]")


class Occurrence(NamedTuple):
    """One finding, as a baseline sees it."""

    name: str
    times: int
    source: Source | None


def weight_of(finding: Finding) -> int:
    """How many compiles a recompile has cost. Any other finding counts once, in however many it shows."""
    return max(len(finding.compiles), 1) if finding.kind in ("recompile", "recompile_limit") else 1


def occurrences_in(run: Run, redacted: Run) -> list[Occurrence]:
    """`redacted` is the same run as a file may hold it.

    Ranks that are harmlessly out of step are left out, since that can depend on which of them filled a cache.
    """
    return [
        Occurrence(
            _name_of(finding, shown),
            _splits(run, finding) if finding.kind == "graph_break" else weight_of(finding),
            finding.source,
        )
        for finding, shown in zip(run.findings, redacted.findings, strict=True)
        if not (finding.kind == "divergence" and finding.expected)
    ]


def counts_of(occurrences: Iterable[Occurrence]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for occurrence in occurrences:
        counts[occurrence.name] += occurrence.times
    return counts


def worse_than(known: Known, occurrences: list[Occurrence]) -> list[str]:
    """A line for each finding that is new or more frequent, with where it is."""
    lines = []
    for name, count in sorted(counts_of(occurrences).items()):
        if count > known.get(name, 0):
            places = dict.fromkeys(found.source for found in occurrences if found.source and found.name == name)
            how = f"worse, from {known[name]} to {count}" if name in known else "new"
            lines.append(f"{how}: {name}" + (f"  (at {listed(places, quoted=False)})" if places else ""))
    return lines


def better_than(known: Known, found: Known) -> list[str]:
    """A line for each known finding that is gone or rarer."""
    return [
        f"better, from {count} to {found[name]}: {name}" if name in found else f"gone: {name}"
        for name, count in known.items()
        if found.get(name, 0) < count
    ]


def _name_of(finding: Finding, shown: Finding) -> str:
    """A variable's name can hold the key of a dict. Its stand-in would tell the key's length, and change with it."""
    identity = finding.identity
    if (real := identity.subjects[:1]) != (masked := shown.identity.subjects[:1]):
        without_keys = {_SUBSCRIPT.sub("[...]", subject) for subject in (*real, *masked)}
        identity = identity._replace(subjects=(*without_keys,) if masked and len(without_keys) == 1 else ())
    return _INCIDENTAL.sub("", identity.name)


def _splits(run: Run, finding: Finding) -> int:
    """At how many points of the program a line breaks a graph: once for each caller, and each time on the line.

    A break shows again in each function on the way down to its line, and in each recompile. Neither counts.
    """
    meeting = {id: run.compile_by_id[id] for id in finding.compiles if id in run.compile_by_id}
    # A decorator's frame has the scope of the function that it wraps, but not its path.
    scopes = {
        id: (scope_of_frame(run, compile) or compile.function, compile.source and path_of(run, compile.source))
        for id, compile in meeting.items()
    }

    def times_resumed(compile: Compile) -> int:
        count = 0
        while compile.parent in meeting and scopes[compile.parent] == scopes[compile.id]:
            count, compile = count + 1, meeting[compile.parent]
        return count

    points = {
        (scopes[id], resumed)
        for id, compile in meeting.items()
        if (resumed := times_resumed(compile)) or compile.parent not in meeting
    }
    return max(len(points), 1)
