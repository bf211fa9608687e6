"""Gives each finding the facts by which another run knows it. `model/identity.py` compares them."""

from collections.abc import Iterable
from dataclasses import replace

from compdbg.analysis.scopes import scope_of_frame, scope_of_line
from compdbg.model import FAULTS, Finding, Run


def identified(run: Run, findings: Iterable[Finding]) -> tuple[Finding, ...]:
    return tuple(
        replace(finding, scope=finding.scope or _scope(run, finding), subject=finding.subject or _subject(run, finding))
        for finding in findings
    )


def _scope(run: Run, finding: Finding) -> str | None:
    """A break or a fault is in the function of its line. A guard's line depends on the disk cache, so the others are
    in the function that was compiled."""
    if finding.kind in (*FAULTS, "graph_break", "misuse") and finding.source and finding.source.function:
        return scope_of_line(run, finding.source)
    compile = run.compile_by_id.get(finding.compile or "")
    return scope_of_frame(run, compile) if compile else None


def _subject(run: Run, finding: Finding) -> str | None:
    if finding.kind == "misuse":
        return finding.cause
    if finding.kind == "graph_break" and (compile := run.compile_by_id.get(finding.compile or "")):
        own = [found for found in compile.breaks if found.source == finding.source] or compile.breaks
        return own[0].type if own else None
    closest = run.compile_by_id.get(finding.closest or "")
    if closest is None or not finding.guards:
        return None
    guard = closest.guards[finding.guards[0]]
    if guard.expr is not None and finding.sizes:
        return None
    if not guard.reads:
        return guard.topic or guard.kind
    return guard.reads[0].removesuffix(".*") + (f" ({guard.topic})" if guard.topic else "")
