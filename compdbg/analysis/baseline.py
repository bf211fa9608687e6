"""The findings that a project has accepted, and how a run differs from them."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from compdbg.model import FAULTS, Finding, Run
from compdbg.model.text import listed

Known = Mapping[str, int]
"""How often each finding may occur, by its name."""

_RECOMPILES = ("recompile", "recompile_limit")
_INCIDENTAL = re.compile(r"#\d+| \(rank \d+\)|torch_dynamo_resume_in_|_at_\d+|0x[0-9a-f]{6,}")


class Regressions(NamedTuple):
    worse: list[str]
    better: list[str]


def weight_of(finding: Finding) -> int:
    """How often it happened. A break or a fault counts once, in however many compiles it shows."""
    return max(len(finding.compiles), 1) if finding.kind in _RECOMPILES else 1


def known_in(run: Run) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for finding in run.findings:
        counts[_name_of(run, finding)] += weight_of(finding)
    return dict(sorted(counts.items()))


def against(known: Known, run: Run) -> Regressions:
    found, worse = known_in(run), []
    for name, count in found.items():
        if count > known.get(name, 0):
            places = dict.fromkeys(each.source for each in run.findings if each.source and _name_of(run, each) == name)
            how = f"worse, from {known[name]} to {count}" if name in known else "new"
            worse.append(f"{how}: {name}" + (f"  (at {listed(places, quoted=False)})" if places else ""))
    better = [
        f"better, from {count} to {found[name]}: {name}" if name in found else f"gone: {name}"
        for name, count in known.items()
        if found.get(name, 0) < count
    ]
    return Regressions(worse, better)


def _name_of(run: Run, finding: Finding) -> str:
    """It has no line, path, text or value, so it stays the same when code moves and on another machine.

    A guard that a disk cache brought back has no line or stage, so a recompile goes by what its guard reads.
    """
    compile = run.compile_by_id.get(finding.compile or "")
    sources = [compile and compile.source] if finding.kind in (*_RECOMPILES, "specialized") else [finding.source]
    source = next(filter(None, sources), None)
    function = (source and source.function) or finding.function or "the program"
    place = f"{function} ({source.package})" if source and source.package else function
    return _INCIDENTAL.sub("", f"{finding.kind} in {place}" + (f": {what}" if (what := _subject(run, finding)) else ""))


def _subject(run: Run, finding: Finding) -> str:
    if finding.kind in FAULTS:
        return ", ".join(filter(None, (finding.exception, finding.op, "backward" if finding.backward else None)))
    if finding.kind == "graph_break":
        # torch's name for the kind of break comes first. What follows can quote the program's values.
        return re.split(r"\.\s|\n|: ", f"{finding.message} ")[0].strip()[:100]
    closest = run.compile_by_id.get(finding.closest or "")
    read = (name for at in finding.guards[:1] if closest for name in closest.guards[at].reads)
    return next(iter(finding.sizes), None) or next(read, "").removesuffix(".*")
