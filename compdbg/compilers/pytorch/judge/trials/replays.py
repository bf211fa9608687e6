"""Tries a patch on the recorded calls, in workers that hold a copy of the program."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from compdbg.analysis.sizes import last_call, point_at
from compdbg.compilers.pytorch.fix.case import Case
from compdbg.compilers.pytorch.fix.change import Trial
from compdbg.compilers.pytorch.judge.patch import Patch
from compdbg.compilers.pytorch.judge.sites import CallSites
from compdbg.compilers.pytorch.judge.trials.trials import FixTrials, UntriableError, sentence
from compdbg.compilers.pytorch.replay import pool
from compdbg.compilers.pytorch.replay.probe import distrust
from compdbg.compilers.pytorch.replay.program.program import Program
from compdbg.compilers.pytorch.replay.tasks import history
from compdbg.compilers.pytorch.replay.tasks.history import Step
from compdbg.model import Call, Finding
from compdbg.model.text import counted

MAX_OTHER_CALLS = 32
"""Recorded calls that are made besides those that compiled or failed."""

_JOBS = "compdbg.compilers.pytorch.judge.trials.replay_jobs"


class Replays(FixTrials):
    tried = "replay"

    def cases(self, findings: Mapping[str, Finding]) -> list[Case]:
        run, cases = self.run, []
        every = (history.steps_for(run, self.program, last_call(run, name)) for name in findings)
        # A call from before the recording has no number.
        merged = {step.number or (step.function, at): step for steps in every for at, step in enumerate(steps)}
        self._steps = self._replayed = tuple(sorted(merged.values(), key=lambda step: step.number))
        self._origins: dict[int, CallSites] = {}
        self._functions = list(findings)
        for name, finding in findings.items():
            calls = tuple(call for call in run.calls if call.function == name)
            self._steps = _with_other_calls(self._steps, calls, self.program)
            cases.append(case := Case(run, finding, calls, self.texts, self._survey(name)))
            self._steps = _at_every_site(self._steps, case)
            self._origins |= {each.number: each.origin for each in case.located}
            made = sum(step.function == name for step in self._steps)
            self.calls_left_out += max(sum(call.count for call in calls) - made, 0)
        return cases

    def _survey(self, function: str) -> Any:
        blamed = {each.source.file for each in self.run.findings if each.source}
        files = tuple(name for name in self.texts if name in blamed or name in self.program.about.texts)
        result = self._execute("survey", self._steps, function, files, [each.op for each in self.run.findings])
        if result.ending != "done":
            raise UntriableError(sentence(result.message))
        if result.value.rejection:
            number, error = result.value.rejection
            if result.doubt or self.run.call_by_number[number].outcome != "error":
                raise UntriableError(
                    f"The worker's copy of the program is not faithful: call {number} fails there with {error}."
                )
            raise UntriableError(f"The compiler is not to blame: call {number} fails in eager mode too, with {error}.")
        self.doubt = distrust(result, self.run)[0] if result.doubt else None
        return result.value

    def control(self, check: bool) -> Trial:
        """Where the worker has just made these very calls to prove itself, they need not be compiled again."""
        is_made = self._steps == self._replayed and not check and all(step.worked for step in self._steps)
        result = self._execute("replayed") if is_made else self._trial((), (), check, True, False)
        self.crashed = result.ending == "crash"
        return _trial_in(result)

    def trial(self, patch: Patch, baseline: Patch = (), quick: bool = False, cold: bool = True) -> Trial:
        return _trial_in(self._trial(patch, baseline, not quick, cold, quick))

    def rejects(self, function: str, sizes: Mapping[str, int]) -> bool:
        step = history.step_at(self.run, self._replayed, point_at(last_call(self.run, function), dict(sizes)))
        return self._execute("accepts", step).value is False

    @property
    def extent(self) -> str:
        made = len({step.template for step in self._steps if step.function in self._functions})
        return f"{counted(made, 'recorded call')}, and on no others"

    def _trial(self, *arguments: Any) -> pool.Result:
        return self._execute("trial", self._steps, self._origins, *arguments)

    def _execute(self, job: str, *arguments: Any) -> pool.Result:
        self.unless_cancelled()
        task = pool.Task(
            self.program, self._replayed, f"{_JOBS}:{job}", arguments, True, self.options.time_limit(self.run)
        )
        result = pool.execute(task, self.tell, self.options.cancel)
        self.unless_cancelled(result)
        return result


def _trial_in(result: pool.Result) -> Trial:
    return result.value if result.ending == "done" else Trial(result.message)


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
