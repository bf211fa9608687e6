"""Looks for changes that cure a function's worst finding, by trying them on its recorded calls in workers."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from compdbg.analysis.diagnose import diagnose
from compdbg.analysis.sizes import last_call, point_at
from compdbg.compilers.pytorch.fix.candidates import Candidate, candidates
from compdbg.compilers.pytorch.fix.case import Case
from compdbg.compilers.pytorch.fix.change import Change, EagerRun, FixResult, Loss, Trial
from compdbg.compilers.pytorch.fix.diffs import rewritten
from compdbg.compilers.pytorch.fix.edits import patched
from compdbg.compilers.pytorch.fix.patch import Patch
from compdbg.compilers.pytorch.fix.verdict import REMAINS, Judge
from compdbg.compilers.pytorch.replay import pool
from compdbg.compilers.pytorch.replay.probe import distrust
from compdbg.compilers.pytorch.replay.program.program import Program
from compdbg.compilers.pytorch.replay.tasks import history
from compdbg.compilers.pytorch.replay.tasks.history import Step
from compdbg.errors import CompdbgError
from compdbg.model import Call, Finding, Run
from compdbg.model.fix import Fix, Fixes, Rejected
from compdbg.model.options import ReplayOptions
from compdbg.model.text import counted

MAX_FIXES = 3
MAX_LATER_CANDIDATES = 2
"""How many more are tried once one has worked. They give up more, so they are only alternatives."""
MAX_OTHER_CALLS = 32
"""Recorded calls that are made besides those that compiled or failed."""

_JOBS = "compdbg.compilers.pytorch.fix.trial"


class _CancelledError(Exception):
    pass


def advise(run: Run, program: Program, options: ReplayOptions) -> Fixes:
    function, finding = options.function, options.finding
    if not run.findings and function is None:
        return Fixes(message="Nothing to fix: the recording has no findings.")
    name = last_call(run, _function_with(run, finding) if finding else function).function
    calls = tuple(call for call in run.calls if call.function == name)
    finding = finding or _worst_finding(run, calls, any_function=function is None)
    if finding is None:
        return Fixes(message=f"Nothing to fix: {name} has no findings.")
    case = Case(run, finding, calls, {**run.files, **program.about.texts}, EagerRun())
    search = _Search(case, program, options.progress, options.cancel)
    try:
        message = search.run()
    except _CancelledError:
        message = f"Cancelled while looking for a fix for: {finding.title}"
    fixes = search.fixes()
    shown = {fix.summary for fix in fixes if not fix.verified}
    found = Fixes(fixes, message, [each for each in search.rejected if each.summary not in shown])
    found.finding = finding
    return found


def _function_with(run: Run, finding: Finding) -> str:
    for call in sorted(run.calls, key=lambda call: call.number != finding.call):
        if call.number == finding.call or any(each.id == finding.compile for each in run.compiles_of(call)):
            return call.function
    raise CompdbgError(f"no recorded call has this finding, so no fix can be tried for it: {finding.title}")


def _worst_finding(run: Run, calls: Sequence[Call], any_function: bool) -> Finding | None:
    """A failure of another function's may have absorbed one of this function's that has the same cause."""
    numbers = {call.number for call in calls}
    compiles = {each.id for call in calls for each in run.compiles_of(call)}
    findings = (run if any_function else diagnose(run.with_failures_of(numbers, compiles))).findings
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
        self._worked: dict[Change, Fix] = {}
        """Also those that a search has since improved on."""
        self._partial: list[Fix] = []
        """Changes that leave only the first of several recompiles."""
        self._trials = 0

    def run(self) -> str:
        title = self._case.finding.title
        result = self._execute("survey", self._steps, self._function, tuple(self._case.files))
        if result.ending != "done":
            return f"No fix could be tried for: {title}\n{result.message[:1].upper()}{result.message[1:].rstrip('.')}."
        if result.value.rejection:
            number, error = result.value.rejection
            if result.doubt or self._case.run.call_by_number[number].outcome != "error":
                why = f"The worker's copy of the program is not faithful: call {number} fails there with {error}."
            else:
                why = f"The compiler is not to blame: call {number} fails in eager mode too, with {error}."
            return f"No fix was tried for: {title}\n{why}"
        self._case = replace(self._case, survey=result.value)
        self._steps = _at_every_site(self._steps, self._case)
        if not (known := candidates(self._case)):
            return f"No fix for: {title} (no known change applies)"
        if lack := self._control():
            why = distrust(result, self._case.run)[0] if result.doubt else f"In the worker, without any patch, {lack}."
            return f"No fix could be tried for: {title}\n{why} So any change would seem to work."
        self._search(known)
        if not self._found and not self._partial:
            tried = f"none of {self._trials} changes worked" if self._trials else "no known change applies"
            return f"No fix for: {title} ({tried})"
        made = len({step.template for step in self._steps if step.function == self._function})
        return f"Fixes for: {title}\nEach was tried on {counted(made, 'recorded call')}, and on no others."

    def fixes(self) -> list[Fix]:
        """After a cancel, they include the best that a search had reached."""

        def rank(change: Change) -> tuple[bool, Loss]:
            fix = self._worked[change]
            return not fix.verified, max(change.loss, Loss.ONE_LINE if fix.runs_eagerly else Loss.NOTHING)

        changes = dict.fromkeys([*self._found, *list(self._worked)[-1:]])
        return [self._worked[each] for each in sorted(changes, key=rank)] or self._partial[:MAX_FIXES]

    def _search(self, known: Sequence[Candidate]) -> None:
        later = 0
        for candidate in known:
            if len(self._found) >= MAX_FIXES or later >= MAX_LATER_CANDIDATES:
                break
            if candidate.loss is Loss.ALL_SIZES and any(each.loss is Loss.SOME_SIZES for each in self._found):
                continue
            if candidate.change and any(map(candidate.change.includes, self._found)):
                continue
            later += bool(self._found)
            if (change := candidate.search(self._works)) is not None:
                self._found.append(change)

    def _control(self) -> str | None:
        """Makes the calls without a patch. Returns how that fails to show the finding."""
        self._progress("Trying the program as it is")
        case = self._case
        result = self._trial((), check=case.finding.kind == "wrong_result")
        left_out = sum(call.count for call in case.calls) - sum(step.function == self._function for step in self._steps)
        self._judge = Judge(case, result.value if result.ending == "done" else Trial(), max(left_out, 0))
        if result.ending == "done":
            return self._judge.control_lacks()
        return None if result.ending == case.finding.kind == "crash" else f"it fails: {result.message.rstrip('.')}"

    def _works(self, change: Change) -> FixResult:
        patch = patched(self._case.texts, change.edits) if change.whole else ()
        if not patch or (written := rewritten(patch)) is None:
            return FixResult(False)
        self._trials += 1
        self._progress(f"Trying: {change.summary}")
        if lost := self._lost_sizes(change):
            self.rejected.append(Rejected(change.summary, lost))
            return FixResult(False)
        result = self._trial(patch)
        reason = self._objection(result)
        if reason is None and self._case.leaves_code_cached:
            reason = self._objection(self._trial(patch, cold=False))
            reason = reason and f"with what the unpatched program has left in torch's disk cache, {reason}"
        trial = result.value if result.ending == "done" else Trial()
        new, eager = self._judge.new_findings(trial), self._judge.new_eager_work(trial)
        fix = Fix(change.summary, change.code, change.cost, False, written.diff, None, new, eager, written.rewrites)
        if reason == REMAINS and (left := self._judge.one_recompile_left(trial)):
            self._partial += [] if eager else [replace(fix, doubt=left)]
            reason = left
        if reason is not None:
            self.rejected.append(Rejected(change.summary, reason.rstrip(".")))
            return FixResult(False, trial.findings)
        doubt = distrust(result, self._case.run)[0] if result.doubt else change.doubt or self._judge.doubt(trial)
        self._worked[change] = replace(fix, verified=doubt is None, doubt=doubt)
        return FixResult(True)

    def _lost_sizes(self, change: Change) -> str | None:
        """The program's later calls were never made, but it has declared which sizes they may have."""
        run = self._case.run
        for sizes in change.forbids:
            step = history.step_at(run, self._replayed, point_at(last_call(run, self._function), dict(sizes)))
            if self._execute("accepts", step).value is not False:
                return f"the program declares that `{sizes[0][0]}` may be {sizes[0][1]}, which would become an error"
        return None

    def _objection(self, result: pool.Result) -> str | None:
        return self._judge.objection(result.value) if result.ending == "done" else result.message

    def _trial(self, patch: Patch, check: bool = True, cold: bool = True) -> pool.Result:
        origins = {each.number: each.origin for each in self._case.located}
        return self._execute("trial", self._steps, origins, patch, check, cold)

    def _execute(self, job: str, *arguments: Any) -> pool.Result:
        if self._cancel is not None and self._cancel.is_set():
            raise _CancelledError
        task = pool.Task(
            self._program, self._replayed, f"{_JOBS}:{job}", arguments, True, ReplayOptions().time_limit(self._case.run)
        )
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


def _at_every_site(steps: Sequence[Step], case: Case) -> tuple[Step, ...]:
    """Adds a call for each site that the steps leave out, so that every edit of a site gets to run."""
    by_number = {step.number: step for step in steps}
    covered = {each.origin for each in case.located if each.number in by_number}
    last = next(step for step in reversed(steps) if step.function == case.calls[0].function)
    for each in case.located:
        if each.origin not in covered:
            covered.add(each.origin)
            by_number[each.number] = replace(by_number.get(each.kept, last), number=each.number, expected=None)
    added = [step for number, step in by_number.items() if all(number != each.number for each in steps)]
    return tuple(sorted((*steps, *added), key=lambda step: step.number))
