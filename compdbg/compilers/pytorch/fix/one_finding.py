"""Looks for changes, each of which cures one finding."""

from collections.abc import Sequence

from compdbg.compilers.pytorch.fix.attempts import Attempts, TriedChange
from compdbg.compilers.pytorch.fix.case import Case
from compdbg.compilers.pytorch.fix.change import Change, FixResult, Loss, Trial
from compdbg.compilers.pytorch.fix.cures.candidates import Candidate, candidates
from compdbg.compilers.pytorch.fix.edits import patched
from compdbg.compilers.pytorch.fix.verdict import REMAINS, Judge
from compdbg.compilers.pytorch.judge.trials.trials import UntriableError
from compdbg.model import Finding
from compdbg.model.results.fix import Fix

MAX_FIXES = 3
MAX_LATER_CANDIDATES = 2
"""How many more are tried once one has worked. They give up more, so they are only alternatives."""


class OneFinding:
    def __init__(self, attempts: Attempts, function: str, finding: Finding) -> None:
        self._attempts, self._function, self._finding = attempts, function, finding
        self._found: list[Change] = []
        self._worked: dict[Change, Fix] = {}
        """Also those that a search has since improved on."""
        self._partial: list[Fix] = []
        """Changes that leave only the first of several recompiles."""

    def run(self) -> str:
        attempts, title = self._attempts, self._finding.title
        (case,) = attempts.trials.cases({self._function: self._finding})
        if known := candidates(case):
            self._judge = self._judge_of(case)
            self._search(known)
        if not self._found and not self._partial:
            tried = f"none of {attempts.count} changes worked" if attempts.count else "no known change applies"
            return f"No fix for: {title} ({tried})"
        return f"Fixes for: {title}\nEach was tried on {attempts.trials.extent}."

    def fixes(self) -> list[Fix]:
        """After a cancel, they include the best that a search had reached."""

        def rank(change: Change) -> tuple[bool, bool, Loss]:
            fix = self._worked[change]
            loss = max(change.loss, Loss.ONE_LINE if fix.runs_eagerly else Loss.NOTHING)
            return not fix.verified, change.in_library, loss

        changes = dict.fromkeys([*self._found, *list(self._worked)[-1:]])
        return [self._worked[each] for each in sorted(changes, key=rank)] or self._partial[:MAX_FIXES]

    def _judge_of(self, case: Case) -> Judge:
        trials = self._attempts.trials
        self._attempts.take_control(check=case.finding.kind == "wrong_result")
        crashes_too = trials.crashed and case.finding.kind == "crash"
        judge = Judge(case, Trial() if crashes_too else self._attempts.control, trials.calls_left_out)
        if lack := None if crashes_too else judge.control_lacks():
            why = trials.doubt or f"In the worker, without any patch, {lack.rstrip('.')}."
            raise UntriableError(f"{why} So any change would seem to work.")
        return judge

    def _search(self, known: Sequence[Candidate]) -> None:
        later = 0
        for candidate in known:
            if len(self._found) >= MAX_FIXES or later >= MAX_LATER_CANDIDATES:
                break
            if candidate.loss is Loss.ALL_SIZES and any(each.loss is Loss.SOME_SIZES for each in self._found):
                continue
            if candidate.change and any(map(candidate.change.includes, self._found)):
                continue
            if candidate.in_library and any(each.loss <= candidate.loss for each in self._found):
                continue
            later += bool(self._found)
            if (change := candidate.search(self._works)) is not None:
                self._found.append(change)

    def _works(self, change: Change) -> FixResult:
        attempts, judge = self._attempts, self._judge
        if (attempt := attempts.make(judge.case, change)) is None:
            return FixResult(False)
        reason = judge.objection(attempt.trial) or self._later_objection(attempt)
        if reason == REMAINS and (left := judge.one_recompile_left(attempt.trial)):
            fix, reason = attempts.fix(attempt, left), left
            self._partial += [] if fix.runs_eagerly else [fix]
        if reason is not None:
            attempts.reject(change, reason)
            return FixResult(False, attempt.trial.findings)
        fix = self._worked[change] = attempts.fix(attempt, attempt.doubt or judge.doubt(attempt.trial))
        attempts.trials.tell(f"{'Verified' if fix.verified else 'Worked'}: {change.summary}")
        return FixResult(True)

    def _later_objection(self, attempt: TriedChange) -> str | None:
        case, trials = self._judge.case, self._attempts.trials
        if case.leaves_code_cached and trials.tried == "replay":
            cached = trials.trial(patched(case.texts, attempt.change.edits), cold=False)
            if reason := self._judge.objection(cached):
                return f"with what the unpatched program has left in torch's disk cache, {reason}"
        return self._attempts.on_both_sides(case, attempt, attempt.change).trial.trouble
