"""Tries a patch on the recorded calls, in workers that hold a copy of the program."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from compdbg.analysis.sizes import last_call, point_at
from compdbg.compilers.pytorch.judge.evidence import Evidence, OtherInputs
from compdbg.compilers.pytorch.judge.patch import Patch, not_run, short_path
from compdbg.compilers.pytorch.judge.reach import beyond_a_replay, changes_eager_mode
from compdbg.compilers.pytorch.judge.sites import CallSites
from compdbg.compilers.pytorch.judge.trials.eager_run import EagerRun
from compdbg.compilers.pytorch.judge.trials.trials import (
    OwnMistakeError,
    Placed,
    Played,
    Trials,
    UntriableError,
    sentence,
)
from compdbg.compilers.pytorch.runner import pool
from compdbg.compilers.pytorch.runner.asking import distrust
from compdbg.compilers.pytorch.runner.copy.program import Program
from compdbg.compilers.pytorch.runner.tasks import history
from compdbg.compilers.pytorch.runner.tasks.history import Step
from compdbg.model import Call, Run
from compdbg.model.options import ReplayOptions
from compdbg.model.text import counted
from compdbg.shapes import names

MAX_OTHER_CALLS = 32
"""Recorded calls that are made besides those that compiled or failed."""

_JOBS = "compdbg.compilers.pytorch.judge.trials.replay_jobs"


class Replays(Trials):
    tried = "replay"

    def __init__(self, run: Run, program: Program, options: ReplayOptions) -> None:
        super().__init__(run, {**run.files, **program.about.texts}, options)
        self._program = program
        self._origins: dict[int, CallSites] = {}
        self._surveys: dict[str, EagerRun] = {}

    def admit(self, patch: Patch, data: Sequence[str]) -> None:
        if unknown := [*data, *(file.name for file in patch if file.name not in self.texts)]:
            raise UntriableError(f"the recording does not hold {short_path(unknown[0])}")
        if line := beyond_a_replay(patch):
            raise UntriableError(f"a replay of the recorded calls does not run `{line.text}`, at {line}")

    def start(self, functions: Sequence[str]) -> Run:
        run, self._functions = self.run, functions
        every = (history.steps_for(run, self._program, last_call(run, name)) for name in functions)
        # A call from before the recording has no number.
        merged = {step.number or (step.function, at): step for steps in every for at, step in enumerate(steps)}
        self._steps = self._replayed = history.in_order(run, merged.values())
        for name in functions:
            calls = [call for call in run.calls if call.function == name]
            self._steps = history.in_order(run, (*self._steps, *_other_calls(self._steps, calls, self._program)))
        made = len({step.template for step in self._steps if step.function in functions})
        self.extent = counted(made, "recorded call")
        return run

    def survey(self, function: str) -> EagerRun:
        if function not in self._surveys:
            self._surveys[function] = self._surveyed(function)
        return self._surveys[function]

    def _surveyed(self, function: str) -> EagerRun:
        blamed = {finding.source.file for finding in self.run.findings if finding.source}
        files = tuple(name for name in self.texts if name in blamed or name in self._program.about.texts)
        result = self._execute("survey", self._steps, function, files, [finding.op for finding in self.run.findings])
        if result.ending != "done":
            raise UntriableError(sentence(result.message))
        survey: EagerRun = result.value
        if survey.rejection:
            number, error = survey.rejection
            if result.doubt or self.run.call_by_number[number].outcome != "error":
                raise UntriableError(
                    f"The worker's copy of the program is not faithful: call {number} fails there with {error}."
                )
            raise OwnMistakeError(f"The compiler is not to blame: call {number} fails in eager mode too, with {error}.")
        self.distrust = distrust(result, self.run)[0] if result.doubt else None
        return survey

    def cover(self, function: str, placed: Callable[[], Sequence[Placed]]) -> None:
        calls = placed()
        self._steps = history.in_order(self.run, (*self._steps, *_at_other_sites(self._steps, function, calls)))
        self._origins |= {call.number: call.sites for call in calls}

    def control(self, check: bool) -> Evidence:
        """Where the worker has just made these very calls to prove itself, they need not be compiled again."""
        is_made = self._steps == self._replayed and not check and all(step.worked for step in self._steps)
        return self._evidence(self._execute("replayed") if is_made else self._trial((), check, True, False))

    def trial(self, patch: Patch, quick: bool = False, cold: bool = True) -> Evidence:
        return replace(self._evidence(self._trial(patch, not quick, cold, quick)), without_backend=quick)

    def rejects(self, function: str, sizes: Mapping[str, int]) -> bool:
        step = history.step_at(self.run, self._replayed, point_at(last_call(self.run, function), dict(sizes)))
        return self._execute("accepts", step).value is False

    def _other_inputs(self, patch: Patch) -> OtherInputs:
        if changes_eager_mode(patch):
            return super()._other_inputs(patch)
        return OtherInputs(not_run=not_run(patch, (), ()))

    def _play(self, name: str, patch: Patch, earlier: Played | None) -> pool.Result:
        return self._execute("play", self._steps, self._origins, patch, name, earlier)

    def _trial(self, *arguments: Any) -> pool.Result:
        return self._execute("trial", self._steps, self._origins, *arguments)

    def _evidence(self, result: pool.Result) -> Evidence:
        seen = result.value if result.ending == "done" else Evidence(result.message, crashed=result.ending == "crash")
        recorded = sum(call.count for call in self.run.calls if call.function in self._functions)
        made = sum(step.function in self._functions for step in self._steps)
        left_out = max(recorded - made, 0)
        doubt = seen.distrust or self.distrust or (self._new_state_in(seen, left_out) if left_out else None)
        return replace(seen, distrust=doubt, calls_left_out=left_out)

    def _new_state_in(self, seen: Evidence, left_out: int) -> str | None:
        """Calls that one compile served were kept as one. They may differ in state that only the patch guards."""
        for found in (it for it in seen.findings if it.kind == "recompile" and not it.expected):
            is_known = any(found.identity.is_like(old.identity) for old in self.run.findings)
            if not (is_known or any(map(names.split, found.sizes))):
                return f"It recompiles for a new cause, as the {counted(left_out, 'call')} left out here may do too."
        return None

    def _execute(self, job: str, *arguments: Any) -> pool.Result:
        self.unless_cancelled()
        time_limit = self.options.time_limit(self.run)
        task = pool.Task(self._program, self._replayed, f"{_JOBS}:{job}", arguments, True, time_limit, needs_copy=True)
        result = pool.execute(task, self.options.tell, self.options.cancel)
        self.unless_cancelled(result)
        return result


def _other_calls(steps: Sequence[Step], calls: Sequence[Call], program: Program) -> Iterator[Step]:
    """Calls that one compile served may each need their own after a change. Of many, an even spread is taken."""
    numbers = {step.number for step in steps}
    others = [call for call in calls if call.number not in numbers and program.has_call(call.number)]
    spread = others[:: -(-len(others) // MAX_OTHER_CALLS) or 1]
    for call in spread:
        backward, retains = call.number in program.about.backward, call.number in program.about.retained
        yield Step(call.number, call.function, call.number, call.values, backward, retains=retains)


def _at_other_sites(steps: Sequence[Step], function: str, calls: Sequence[Placed]) -> list[Step]:
    """A call for each site that the steps leave out, so that every edit of a site gets to run."""
    by_number = {step.number: step for step in steps}
    covered = {call.sites for call in calls if call.number in by_number}
    last = next(step for step in reversed(steps) if step.function == function)
    for call in calls:
        if call.sites not in covered:
            covered.add(call.sites)
            by_number[call.number] = replace(by_number.get(call.kept, last), number=call.number, expected=None)
    return [step for number, step in by_number.items() if all(number != known.number for known in steps)]
