"""Turns a change into a patch, tries it, and words what came of it."""

from dataclasses import dataclass, replace

from compdbg.compilers.pytorch.fix.case import Case
from compdbg.compilers.pytorch.fix.change import Change, Trial
from compdbg.compilers.pytorch.fix.diffs import Written, rewritten
from compdbg.compilers.pytorch.fix.edits import patched
from compdbg.compilers.pytorch.judge.observed import totals_of
from compdbg.compilers.pytorch.judge.trials.trials import FixTrials
from compdbg.model import FAULTS, Finding
from compdbg.model.results.fix import EagerWork, Fix, NewFinding, Rejected


@dataclass(frozen=True)
class TriedChange:
    change: Change
    trial: Trial
    written: Written | None = None
    doubt: str | None = None


class Attempts:
    def __init__(self, trials: FixTrials) -> None:
        self.trials = trials
        self.control = Trial()
        self.count = 0
        self.rejected: dict[str, str] = {}
        """The reason for each summary."""
        self.left_for_rerun: dict[str, None] = {}

    def take_control(self, check: bool) -> None:
        self.trials.tell("Trying the program as it is")
        self.control = self.trials.control(check)

    def make(
        self, case: Case, change: Change, earlier: Change | None = None, quick: bool = False
    ) -> TriedChange | None:
        """Tries a change on top of the `earlier` ones. None if it cannot be tried here."""
        if change.needs_rerun and self.trials.tried != "rerun":
            self.left_for_rerun[change.summary] = None
            return None
        whole = earlier + change if earlier else change
        patch = patched(case.texts, whole.edits) if whole.whole else ()
        if not patch or (written := rewritten(patch)) is None:
            return None
        self.count += 1
        self.trials.tell(f"Trying: {change.summary}")
        for sizes in change.forbids:
            # The program's later calls were never made, but it has declared which sizes they may have.
            if not self.trials.rejects(case.calls[0].function, dict(sizes)):
                lost = f"the program declares that `{sizes[0][0]}` may be {sizes[0][1]}, which would become an error"
                return TriedChange(whole, Trial(lost))
        return TriedChange(whole, self.trials.trial(patch, quick=quick), written, self.trials.doubt or whole.doubt)

    def on_both_sides(self, case: Case, attempt: TriedChange, change: Change, quick: bool = False) -> TriedChange:
        """Forces each branch that `change` rewrites to go either way, in the patched program and the unpatched one."""
        others = tuple(each for each in attempt.change.edits if each not in change.edits)
        for side in change.sides:
            self.trials.tell(f"Trying: {change.summary}, {side.name}")
            patch, baseline = (
                patched(case.texts, [*dict.fromkeys((*others, *side.patched))]),
                patched(case.texts, side.unpatched),
            )
            trial = self.trials.trial(patch, baseline, quick)
            if fault := trial.trouble or next((each.title for each in trial.findings if each.kind in FAULTS), None):
                return replace(attempt, trial=Trial(f"{side.name}, {fault}"))
        return attempt

    def reject(self, change: Change, reason: str) -> None:
        self.rejected[change.summary] = reason.rstrip(".")

    def rejections(self, but: set[str]) -> list[Rejected]:
        return [Rejected(summary, reason) for summary, reason in self.rejected.items() if summary not in but]

    def fix(self, attempt: TriedChange, doubt: str | None) -> Fix:
        change, trial, written = attempt.change, attempt.trial, attempt.written
        assert written is not None
        # The recording may go on where the control run stops at the fault.
        known = (*self.control.findings, *self.trials.run.findings)
        new = [found for found in trial.findings if not any(old.identity.is_like(found.identity) for old in known)]
        was_eager = set(map(_place, self.control.eager_work))
        eager = {_place(each): each for each in trial.eager_work if _place(each) not in was_eager}
        return Fix(
            change.summary,
            change.code,
            change.cost,
            verified=doubt is None,
            patch=written.diff,
            doubt=doubt,
            new_findings=tuple(map(_brief, new)),
            runs_eagerly=tuple(eager.values()),
            rewrites=written.rewrites,
            library_patch=written.library_diff,
            tried=self.trials.tried,
            before=self.control.totals or totals_of(self.trials.run),
            after=trial.totals,
            remaining=tuple(map(_brief, trial.findings)),
        )


def _brief(finding: Finding) -> NewFinding:
    return NewFinding(finding.kind, finding.title, finding.source)


def _place(work: EagerWork) -> tuple[str, int, bool]:
    return work.source.file, work.source.line, work.whole_function
