"""The report as plain text."""

from collections import Counter

from compdbg.analysis.outcome import what_happened
from compdbg.model import FAULTS, Run
from compdbg.model.compile import CACHE_OWNERS
from compdbg.model.kinds import CacheResult
from compdbg.model.text import brief, counted, describe, listed, printable, wrapped

_LEADS_TO = "\n\nit leads to:"
_RESULTS: dict[CacheResult, str] = {"hit": "hits", "miss": "misses", "bypass": "bypasses"}


def report(run: Run) -> str:
    blocks: list[str] = []
    # A notice may have put an outdated finding first.
    outdated = [each for each in run.findings[1:] if each.outdated]
    for finding in (each for each in run.findings if not each.expected and each not in outdated):
        if finding.because is None or not blocks:
            blocks.append(describe(finding))
        else:
            blocks[-1] += ("" if _LEADS_TO in blocks[-1] else _LEADS_TO) + f"\n  {brief(finding)}"
    if expected := [f"  {brief(each)}" for each in run.findings if each.expected and each not in outdated]:
        blocks.append("\n".join(["expected in a healthy program:", *expected]))
    if outdated:
        blocks.append("\n".join(["in code that has been rewritten since:", *(f"  {brief(each)}" for each in outdated)]))
    if happened := what_happened(run):
        blocks.insert(0, printable(wrapped(happened)))
    outlook = [wrapped(run.outlook.message)] if has_outlook(run) else []
    footer = [summary(run), *outlook, *_disk_caches(run), *(wrapped(f"note: {note}", later="  ") for note in run.notes)]
    return ("\n\n" + "-" * 40 + "\n\n").join(blocks) + "\n\n" + printable("\n".join(footer))


def _disk_caches(run: Run) -> list[str]:
    """Such as `disk caches: AOTAutograd 1 hit and 2 misses; Inductor 3 hits`."""
    parts = []
    for stage, owner in CACHE_OWNERS.items():
        results = Counter(compile.disk_caches.get(stage) for compile in run.compiles)
        counts = [f"{n} {name if n == 1 else many}" for name, many in _RESULTS.items() if (n := results[name])]
        parts += [f"{owner} {listed(counts, quoted=False)}"] if counts else []
    return [wrapped(f"disk caches: {'; '.join(parts)}", later="  ")] if parts else []


def has_outlook(run: Run) -> bool:
    """An unknown outlook is worth reading only where it tells how much of the recompile limit is left."""
    recompiled = any(compile.rivals and compile.compiles_left is not None for compile in run.compiles)
    return run.outlook.state != "unknown" or (recompiled and all(each.kind not in FAULTS for each in run.findings))


def summary(run: Run) -> str:
    """Such as `4 calls, 3 compiles (2.1 s), 2 findings`."""
    seconds = sum(compile.seconds or 0 for compile in run.compiles)
    compared = "" if run.compared is None else f" ({run.compared} compared with eager mode)"
    counts = [
        *([counted(run.call_count, "call") + compared] if run.calls or run.origin == "recording" else []),
        counted(len(run.compiles), "compile") + (f" ({seconds:.1f} s)" if seconds else ""),
        counted(len(run.findings), "finding"),
    ]
    return ", ".join(counts)
