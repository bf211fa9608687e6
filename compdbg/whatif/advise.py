"""Looks for changes that cure a function's worst finding, by trying them on its recorded calls in workers."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from compdbg.compilers.pytorch.fixing.candidates import candidates
from compdbg.compilers.pytorch.fixing.case import FAULTS, Case
from compdbg.compilers.pytorch.fixing.change import Attempt, Change, Loss, Survey, Trial, edited, runs_graph
from compdbg.diagnose import diagnose
from compdbg.model import Call, Finding, Run
from compdbg.model.fix import Fix, Fixes, Rejected
from compdbg.whatif import history, pool
from compdbg.whatif.advise_patch import unified_diff
from compdbg.whatif.history import Step
from compdbg.whatif.probe import distrust, time_limit
from compdbg.whatif.program import Program
from compdbg.whatif.sizes import last_call

MAX_FIXES = 3
MAX_LATER_CANDIDATES = 2
"""How many more are tried once one has worked. They give up more, so they are only alternatives."""
MAX_OTHER_CALLS = 32
"""Recorded calls that are made besides those that compiled or failed."""

_JOBS = "compdbg.compilers.pytorch.fixing.trial"
_REMAINS = "the finding remains"


class _CancelledError(Exception):
    pass


def advise(
    run: Run,
    program: Program,
    function: str | None = None,
    progress: Callable[[str], None] | None = None,
    cancel: threading.Event | None = None,
) -> Fixes:
    if not run.findings and function is None:
        return _answer("Nothing to fix: the recording has no findings.")
    name = last_call(run, function).function
    calls = tuple(call for call in run.calls if call.function == name)
    finding = _worst_finding(run, calls)
    if finding is None:
        return _answer(f"Nothing to fix: {name} has no findings.")
    search = _Search(
        Case(run, finding, calls, {**run.files, **program.about.texts}, Survey()), program, progress, cancel
    )
    try:
        message = search.run()
    except _CancelledError:
        message = f"Cancelled while looking for a fix for: {finding.title}"
    fixes = search.fixes()
    shown = {fix.summary for fix in fixes if not fix.verified}
    return _answer(message, fixes, [each for each in search.rejected if each.summary not in shown])


def _answer(message: str, fixes: Sequence[Fix] = (), rejected: Sequence[Rejected] = ()) -> Fixes:
    answer = Fixes(fixes)
    answer.message, answer.rejected = message, tuple(rejected)
    return answer


def _worst_finding(run: Run, calls: Sequence[Call]) -> Finding | None:
    numbers = {call.number for call in calls}
    compiles = {each.id for call in calls for each in history.compiles_of(run, call)}
    # Another function's failure with the same cause would absorb this one's.
    alone = replace(
        run,
        calls=tuple(each if each.number in numbers else replace(each, failure=None) for each in run.calls),
        compiles=tuple(each if each.id in compiles else replace(each, failure=None) for each in run.compiles),
    )
    findings = diagnose(alone).findings
    return next((f for f in findings if f.call in numbers or (f.call is None and f.compile in compiles)), None)


class _Search:
    def __init__(
        self, case: Case, program: Program, progress: Callable[[str], None] | None, cancel: threading.Event | None
    ) -> None:
        self.rejected: list[Rejected] = []
        self._case, self._program, self._cancel = case, program, cancel
        self._progress = progress or (lambda text: None)
        self._function = case.calls[0].function
        self._replayed = history.steps_for(case.run, program, last_call(case.run, self._function))
        self._steps = _with_other_calls(self._replayed, case.calls, program)
        self._found: list[Change] = []
        self._doubts: list[tuple[Change, str | None]] = []
        """For each change that worked, why it is not verified."""
        self._partial: list[Fix] = []
        """Changes that leave only the first of several recompiles."""
        self._trials = 0

    def run(self) -> str:
        title = self._case.finding.title
        result = self._execute("survey", tuple(self._case.files))
        if result.ending != "done":
            return f"No fix could be tried for: {title}\n{result.message[:1].upper()}{result.message[1:].rstrip('.')}."
        if result.value.rejection:
            return f"No fix was tried for: {title}\nThe compiler is not to blame: {result.value.rejection}."
        self._case, later = replace(self._case, survey=result.value), 0
        if result.doubt and self._needs_no_change():
            why = distrust(result, self._case.run)[0]
            return f"No fix could be tried for: {title}\n{why} So any change would seem to work."
        for candidate in candidates(self._case):
            losses = {each.loss for each in self._found}
            if len(self._found) >= MAX_FIXES or later >= MAX_LATER_CANDIDATES:
                break
            if candidate.loss is Loss.ALL_SIZES and Loss.SOME_SIZES in losses:
                continue
            if candidate.change and any(map(candidate.change.includes, self._found)):
                continue
            later += bool(self._found)
            if (change := candidate.search(self._works)) is not None:
                self._found.append(change)
        if not self._found and not self._partial:
            tried = f"none of {self._trials} changes worked" if self._trials else "no known change applies"
            return f"No fix for: {title} ({tried})"
        made = len({step.number for step in self._steps if step.function == self._function})
        return f"Fixes for: {title}\nEach was tried on {made} recorded call{'s' * (made != 1)}, and on no others."

    def fixes(self) -> list[Fix]:
        """After a cancel, they include the best that a search had reached."""
        unfinished = self._doubts[-1:] if self._doubts and self._doubts[-1][0] not in self._found else []
        worked = [*(pair for pair in self._doubts if pair[0] in self._found), *unfinished]
        ranked = sorted(worked, key=lambda pair: (pair[1] is not None, pair[0].loss))
        return [self._fix(change, doubt) for change, doubt in ranked] or self._partial[:MAX_FIXES]

    def _fix(self, change: Change, doubt: str | None) -> Fix:
        texts = self._case.texts
        patch = unified_diff(texts, edited(texts, change.edits)) if change.whole and change.edits else None
        cost = change.cost if doubt is None else f"{change.cost}. Not verified: {doubt}"
        return Fix(change.summary, change.code, cost, doubt is None, patch)

    def _needs_no_change(self) -> bool:
        result = self._execute("trial", Change(), {})
        return result.ending == "done" and _objection(self._case, result.value, self._steps) is None

    def _works(self, change: Change) -> Attempt:
        self._trials += 1
        self._progress(f"Trying: {change.summary}")
        texts = {edit.file: self._case.texts[edit.file] for edit in change.edits}
        result = self._execute("trial", change, texts)
        reason = _objection(self._case, result.value, self._steps) if result.ending == "done" else result.message
        if reason == _REMAINS and (left := _one_recompile_left(self._case, result.value)):
            self._partial.append(self._fix(change, left))
            reason = left
        if reason is not None:
            self.rejected.append(Rejected(change.summary, reason.rstrip(".")))
            return Attempt(False, result.value.findings if result.ending == "done" else ())
        doubt = (
            distrust(result, self._case.run)[0] if result.doubt else _unchecked(self._case, result.value, self._steps)
        )
        self._doubts.append((change, doubt))
        return Attempt(True)

    def _execute(self, job: str, *arguments: Any) -> pool.Result:
        if self._cancel is not None and self._cancel.is_set():
            raise _CancelledError
        given = (self._steps, self._function, *arguments)
        task = pool.Task(self._program, self._replayed, f"{_JOBS}:{job}", given, True, time_limit(self._case.run, None))
        result = pool.execute(task, lambda note: self._progress(note) if isinstance(note, str) else None, self._cancel)
        if result.ending == "cancelled":
            raise _CancelledError
        return result


def _with_other_calls(steps: Sequence[Step], calls: Sequence[Call], program: Program) -> tuple[Step, ...]:
    """Calls that one compile served may each need their own after a change. Of many, an even spread is taken."""
    numbers = {step.number for step in steps}
    others = [call for call in calls if call.number not in numbers and program.has_call(call.number)]
    spread = others[:: -(-len(others) // MAX_OTHER_CALLS) or 1]
    added = []
    for call in spread:
        backward, retains = call.number in program.about.backward, call.number in program.about.retained
        added.append(Step(call.number, call.function, call.number, call.values, backward, retains=retains))
    return tuple(sorted((*steps, *added), key=lambda step: step.number))


def _objection(case: Case, trial: Trial, steps: Sequence[Step]) -> str | None:
    """Why a change is no fix."""
    if trial.trouble:
        return trial.trouble
    old, run = case.finding, case.run
    # A limit that the recording had reached besides is not the change's doing.
    had_limit = case.is_fault and any(each.kind == "recompile_limit" for each in run.findings)
    for new in trial.findings:
        if new.kind in (*FAULTS, *["recompile_limit"] * (not had_limit)) or (
            new.kind == old.kind != "recompile" and _same_cause(old, new)
        ):
            same = (new.kind, new.stage, new.exception) == (old.kind, old.stage, old.exception)
            return _REMAINS if same else f"it leads to: {new.title}"
    own = {call.number for call in case.calls}
    excused = {call.number for call in case.calls if call.outcome != "error" and not runs_graph(run, call)}
    if own.intersection(trial.eager) - (excused if case.is_fault and old.call not in excused else set()):
        return "it leaves nothing compiled, or runs the entry point eagerly"
    if old.kind == "recompile":
        if _recompiling_calls(case).intersection(trial.compiled_at):
            return _REMAINS
        before = {each.call for each in run.compiles} | {0, min(step.number for step in steps)}
        if not before.issuperset(trial.compiled_at):
            return "other calls recompile instead"
    return None


def _recompiling_calls(case: Case) -> set[int]:
    compiles = (case.run.compile_by_id.get(id) for id in case.finding.compiles)
    return {each.call for each in compiles if each and each.call}


def _one_recompile_left(case: Case, trial: Trial) -> str | None:
    """A value that may become symbolic does so only once it has changed, which takes a second compile."""
    again = _recompiling_calls(case)
    left = again.intersection(trial.compiled_at)
    fewer = len(trial.compiled_at) < len(case.run.compiles)
    if case.finding.kind == "recompile" and fewer and len(again) > 1 and left == {min(again)}:
        return f"of {len(again)} calls that recompiled, call {min(again)} still does."
    return None


def _same_cause(old: Finding, new: Finding) -> bool:
    """Lines have moved, so they are told by their text."""
    texts = [each.source.text if each.source else None for each in (old, new)]
    return texts[0] == texts[1] or bool(old.sizes.keys() & new.sizes.keys())


def _unchecked(case: Case, trial: Trial, steps: Sequence[Step]) -> str | None:
    """Graph by graph is enough, unless the fault lay in Dynamo's tracing."""
    enough = ("whole",) if (case.finding.kind, case.finding.stage) == ("wrong_result", "trace") else ("whole", "graphs")
    if all(trial.compared.get(step.number) in enough for step in steps):
        return None
    return next(iter(trial.notes), "its results could not be compared with eager mode.")
