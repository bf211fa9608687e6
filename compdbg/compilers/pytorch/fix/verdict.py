"""Judges a patch by holding its trial against the control run, which made the same calls without it."""

from dataclasses import dataclass

from compdbg.compilers.pytorch.fix.case import Case
from compdbg.compilers.pytorch.fix.change import Trial
from compdbg.compilers.pytorch.judge.observed import runs_graph
from compdbg.model import FAULTS

REMAINS = "the finding remains"


@dataclass(frozen=True)
class Judge:
    case: Case
    control: Trial
    calls_left_out: int
    """How many calls the program made that a trial does not."""

    def control_lacks(self) -> str | None:
        """How the control run fails to show the finding. Then any patch would seem to cure it."""
        old, control = self.case.finding, self.control
        if control.trouble:
            return control.trouble
        if missing := sorted(self._recompiling_calls - set(control.compiled_at)) if old.kind == "recompile" else None:
            return f"call {missing[0]} does not recompile"
        if not any(old.identity.is_like(found.identity) for found in control.findings):
            return "it recompiles for another cause" if old.kind == "recompile" else "the finding does not occur"
        return None

    def objection(self, trial: Trial) -> str | None:
        """Why a patch is no fix."""
        if trial.trouble:
            return trial.trouble
        case, old = self.case, self.case.finding
        # A limit that the recording had reached besides is not the patch's doing.
        had_limit = case.is_fault and any(each.kind == "recompile_limit" for each in case.run.findings)
        for new in trial.findings:
            is_bad = new.kind in FAULTS or (new.kind == "recompile_limit" and not had_limit)
            remains = old.identity.is_like(new.identity)
            if is_bad or (remains and old.kind != "recompile"):
                return REMAINS if remains else f"it leads to: {new.title}"
        excused = {call.number for call in case.calls if call.outcome != "error" and not runs_graph(case.run, call)}
        if not case.is_fault or old.call in excused:
            excused = set()
        if {call.number for call in case.calls}.intersection(trial.eager) - excused:
            return "it leaves nothing compiled, or runs the entry point eagerly"
        if old.kind == "recompile" and self._recompiling_calls.intersection(trial.compiled_at):
            return REMAINS
        if old.kind == "recompile" and not set(self.control.compiled_at).issuperset(trial.compiled_at):
            return "other calls recompile instead"
        return None

    def doubt(self, trial: Trial) -> str | None:
        """Why a patch that worked is not verified."""
        if trial.not_run:
            return f"the recorded calls never run its `{trial.not_run[0].text}`, at {trial.not_run[0]}."
        recompiles = self.case.finding.kind == "recompile_limit" and any(f.kind == "recompile" for f in trial.findings)
        if recompiles and self.case.finding.exception and max(trial.compiled_at) >= (self.case.finding.call or 0):
            return "it still recompiles, and the calls that the error kept the program from making may reach the limit."
        if recompiles and trial.room is not None and trial.room < self.calls_left_out:
            return f"it still recompiles, and the {self.calls_left_out} calls that were not kept may reach the limit."
        return trial.uncompared

    def one_recompile_left(self, trial: Trial) -> str | None:
        """A value that may become symbolic does so only once it has changed, which takes a second compile."""
        again = self._recompiling_calls
        left = again.intersection(trial.compiled_at)
        fewer = len(trial.compiled_at) < len(self.control.compiled_at)
        if self.case.finding.kind == "recompile" and fewer and len(again) > 1 and left == {min(again)}:
            return f"of {len(again)} calls that recompiled, call {min(again)} still does."
        return None

    @property
    def _recompiling_calls(self) -> set[int]:
        compiles = (self.case.run.compile_by_id.get(id) for id in self.case.finding.compiles)
        return {each.call for each in compiles if each and each.call}
