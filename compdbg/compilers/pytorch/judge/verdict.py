"""Turns evidence into a verdict. Nothing else may call a patch verified."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from compdbg.compilers.pytorch.judge.evidence import Evidence
from compdbg.compilers.pytorch.judge.gains import NO_CUDA_GRAPHS, gains, loses_cuda_graphs, place_of
from compdbg.compilers.pytorch.judge.observed import runs_graph, totals_of
from compdbg.model import FAULTS, Call, Finding, Run
from compdbg.model.results.fix import Counterexample, Fix, NewFinding


@dataclass(frozen=True)
class Aim:
    """A finding that a patch is to cure."""

    run: Run
    finding: Finding
    calls: tuple[Call, ...]
    """Of the function that has the finding."""

    @property
    def recompiling_calls(self) -> set[int]:
        compiles = (self.run.compile_by_id.get(id) for id in self.finding.compiles)
        return {compile.call for compile in compiles if compile and compile.call}


@dataclass(frozen=True)
class Verdict:
    objection: str | None = None
    """Why the patch is known to be no fix."""
    doubt: str | None = None
    """Why it is not known to be one."""
    same_results: bool | None = None
    counterexample: Counterexample | None = None

    @property
    def verified(self) -> bool:
        return self.objection is None and self.doubt is None


def verdict(control: Evidence, trial: Evidence, aim: Aim | None = None, caveat: str | None = None) -> Verdict:
    """`control` ran without the patch. A `caveat` is a doubt that its author has."""
    if counterexample := trial.counterexample or (trial.others and trial.others.counterexample):
        return Verdict(f"it changes what the program does: {counterexample}", None, False, counterexample)
    if trial.trouble:
        return Verdict(trial.trouble)
    gap = next(_gaps(trial), None)
    objection = (lack_in(control, aim) or _shortfall(control, trial, aim)) if aim else None
    doubt = trial.distrust or caveat or gap or next(_risks(control, trial, aim), None)
    return Verdict(objection, doubt, None if gap or trial.distrust else True)


def fix_from(draft: Fix, judged: Verdict, control: Evidence, trial: Evidence, recorded: Run) -> Fix:
    """A fix with its verdict and its evidence. The recording may go on where the control stops at a fault."""
    known = (*control.findings, *recorded.findings)
    new = [found for found in trial.findings if not any(_is_known(old, found) for old in known)]
    was_eager = set(map(place_of, control.eager_work))
    eager = {place_of(work): work for work in trial.eager_work if place_of(work) not in was_eager}
    warned = [
        f'torch warns: "{text}"' for text in dict.fromkeys(trial.warnings) if eager and text not in control.warnings
    ]
    costs = dict.fromkeys([*trial.costs, *(trial.others.costs if trial.others else ()), *warned[:2]])
    moved, doubt = gains(control, trial) if trial.totals else {}, judged.objection or judged.doubt
    return replace(
        draft,
        verified=judged.verified,
        doubt=doubt and f"{doubt.rstrip('.')}.",
        cost="; ".join(filter(None, [draft.cost, *costs])),
        same_results=judged.same_results,
        counterexample=judged.counterexample,
        compared=trial.compared,
        other_inputs=trial.others.tried if trial.others else 0,
        new_findings=tuple(map(_brief, new)),
        runs_eagerly=tuple(eager.values()),
        before=control.totals or (totals_of(recorded) if recorded.calls else None),
        after=trial.totals,
        remaining=tuple(_brief(finding) for finding in trial.findings if not finding.expected),
        better=tuple(measure for measure, is_better in moved.items() if is_better),
        worse=tuple(measure for measure, is_better in moved.items() if not is_better),
    )


def _is_known(old: Finding, found: Finding) -> bool:
    """The one healthy recompile that is left of many counts as new, and so do many where there was one."""
    return old.identity.is_like(found.identity) and old.expected == found.expected


def _brief(finding: Finding) -> NewFinding:
    title = f"{finding.title} (expected in a healthy program)" if finding.expected else finding.title
    return NewFinding(finding.kind, title, finding.source)


def lack_in(control: Evidence, aim: Aim) -> str | None:
    """How the run without a patch fails to show the finding. Then any patch would seem to cure it."""
    if control.trouble:
        return control.trouble
    old = aim.finding
    if old.kind == "recompile" and (missing := aim.recompiling_calls.difference(control.compiled_at)):
        return f"call {min(missing)} does not recompile"
    if not any(old.identity.is_like(found.identity) for found in control.findings):
        return "it recompiles for another cause" if old.kind == "recompile" else "the finding does not occur"
    return None


def _gaps(trial: Evidence) -> Iterator[str]:
    """Why the results are not known to be the same."""
    if trial.faults:
        yield f"its results could not be compared, since it has this fault: {trial.faults[0].title}"
    if trial.without_backend:
        yield "the search ended before it was tried with your backend"
    if trial.others is None:
        yield "the search ended before it was tried on other inputs"
        return
    never = [it for it in trial.others.not_run if trial.not_run is None or it in trial.not_run]
    if never:
        yield f"no input that was tried runs `{never[0].text}`, at {never[0]}"
    yield from filter(None, (trial.uncompared, trial.others.doubt))
    if not trial.compared:
        yield "it leaves no result to compare with the unpatched program's"


def _shortfall(control: Evidence, trial: Evidence, aim: Aim) -> str | None:
    """How a patch fails to cure the finding."""
    old, is_fault = aim.finding, aim.finding.kind in FAULTS
    # A limit that the recording had reached besides is not the patch's doing.
    had_limit = is_fault and any(found.kind == "recompile_limit" for found in aim.run.findings)
    for new in trial.findings:
        is_bad = new.kind in FAULTS or (new.kind == "recompile_limit" and not had_limit)
        remains = old.identity.is_like(new.identity)
        if is_bad or (remains and old.kind != "recompile"):
            return "the finding remains" if remains else f"it leads to: {new.title}"
    if not is_fault and loses_cuda_graphs(control, trial):
        return NO_CUDA_GRAPHS
    excused = {call.number for call in aim.calls if call.outcome != "error" and not runs_graph(aim.run, call)}
    if not is_fault or old.call in excused:
        excused = set()
    if {call.number for call in aim.calls}.intersection(trial.eager) - excused:
        return "it leaves nothing compiled, or runs the entry point eagerly"
    if old.kind == "graph_break" and _only_moves(old, control, trial):
        return "it only moves the graph break"
    if old.kind != "recompile":
        return None
    if aim.recompiling_calls.intersection(trial.compiled_at) and not _only_first_recompile(control, trial, aim):
        return "the finding remains"
    return None if set(control.compiled_at).issuperset(trial.compiled_at) else "other calls recompile instead"


def _only_moves(old: Finding, control: Evidence, trial: Evidence) -> bool:
    """Whether a break with the same cause takes the place of one that is gone, and nothing is gained."""
    new = (found for found in trial.findings if not any(_is_known(known, found) for known in control.findings))
    is_replaced = any(found.kind == old.kind and found.cause == old.cause for found in new)
    return is_replaced and not any(gains(control, trial).get(it) for it in ("compiles", "graph_breaks", "operations"))


def _only_first_recompile(control: Evidence, trial: Evidence, aim: Aim) -> bool:
    """A value that may become symbolic does so only once it has changed, which takes a second compile."""
    again = aim.recompiling_calls
    is_fewer = len(trial.compiled_at) < len(control.compiled_at) and set(trial.eager_work) <= set(control.eager_work)
    return is_fewer and len(again) > 1 and again.intersection(trial.compiled_at) == {min(again)}


def _risks(control: Evidence, trial: Evidence, aim: Aim | None) -> Iterator[str]:
    """What may still be wrong with a patch that keeps the results."""
    if trial.compiles_nothing:
        yield "it leaves nothing compiled"
    is_healthy = all(finding.expected for finding in trial.findings if finding.kind == "recompile")
    if aim and aim.finding.kind == "recompile" and _only_first_recompile(control, trial, aim) and not is_healthy:
        again = aim.recompiling_calls
        yield f"of {len(again)} calls that recompiled, call {min(again)} still does"
    limits = [finding for finding in control.findings if finding.kind == "recompile_limit"]
    for limit in limits if trial.count("recompile") and not trial.count("recompile_limit") else ():
        if limit.exception and max(trial.compiled_at) >= (limit.call or 0):
            yield "it still recompiles, and the calls that the error kept the program from making may reach the limit"
        if trial.room is not None and trial.room < trial.calls_left_out:
            yield f"it still recompiles, and the {trial.calls_left_out} calls that were not kept may reach the limit"
