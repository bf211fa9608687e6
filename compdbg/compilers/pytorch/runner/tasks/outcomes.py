"""What one call of a worker came to."""

from dataclasses import replace

from compdbg.analysis.diagnose import diagnose
from compdbg.model import FAULTS, Finding, Run
from compdbg.model.kinds import ProbeOutcome, Verdict
from compdbg.model.results.outcome import Outcome
from compdbg.search.regions import Tried

REUSED = "It reused a compile and ran."


def outcome_of(run: Run, number: int) -> Outcome:
    """What one call of a worker's run came to."""
    call = run.call_by_number[number]
    failure, own = run.failure_of(call), {each.id for each in run.compiles_of(call)}
    made = {each.id for each in run.compiles if each.call == number}
    alone = run.with_failures_of([number], own if failure else ())
    findings = [
        _detached(each)
        for each in diagnose(alone).findings
        if each.kind in FAULTS or made.intersection((each.compile, *each.compiles))
    ]
    values = {name: value for finding in reversed(findings) for name, value in finding.values.items()}
    if failure is not None:
        kind: ProbeOutcome = failure.kind if failure.kind in FAULTS else "error"
        return Outcome(kind, findings=tuple(findings), values=values, depth=failure.stage, compiles=len(made))
    message = {"compile": "It compiled and ran.", "reuse": REUSED}.get(call.outcome, "It ran eagerly.")
    return Outcome("ok", None, tuple(findings), values, depth="runtime", message=message, compiles=len(made))


def _detached(finding: Finding) -> Finding:
    """Without what points into the worker's run, which is not kept."""
    return replace(finding, compile=None, call=None, node=None, compiles=(), closest=None, guards=(), because=None)


def tried(outcome: Outcome, verdict: Verdict = "unknown", compile: str | None = None) -> Tried:
    faults = [each for each in outcome.findings if each.kind == outcome.outcome]
    if faults:
        cause = faults[0].title + (f", at {faults[0].source}" if faults[0].source else "")
    else:
        cause = {"ok": "", "invalid": "Eager mode rejects these sizes too."}.get(outcome.outcome, outcome.message)
    return Tried(outcome.outcome, cause, verdict, compile)
