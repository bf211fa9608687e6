"""Tries a patch on the copy of a module whose export failed, and then on the program that exports it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from compdbg.compilers.pytorch.judge.evidence import Evidence
from compdbg.compilers.pytorch.judge.exports.specification import Specification
from compdbg.compilers.pytorch.judge.observed import observed
from compdbg.compilers.pytorch.judge.patch import Patch, texts_of
from compdbg.compilers.pytorch.judge.trials.eager_run import EagerRun
from compdbg.compilers.pytorch.judge.trials.reruns import Reruns
from compdbg.compilers.pytorch.judge.trials.trials import Played, Trials, UntriableError
from compdbg.compilers.pytorch.runner import pool
from compdbg.compilers.pytorch.runner.command.command import command_of
from compdbg.compilers.pytorch.runner.copy.program import Program
from compdbg.model import Compile, Run
from compdbg.model.options import ReplayOptions

_JOBS = "compdbg.compilers.pytorch.judge.exports.jobs"


class Halves(NamedTuple):
    """What a patch does to the module, and to its export."""

    code: Patch
    specification: Specification
    """Its ranges say at which sizes to try the patch."""
    helper: tuple[str, str] | None
    """The file and the name of the function that states those ranges. None if the program's own shapes stay."""


class Exports(Trials):
    tried = "replay"
    extent = "the example, and compared with eager mode at the edges of its ranges"

    def __init__(self, run: Run, program: Program, compile: Compile, options: ReplayOptions) -> None:
        super().__init__(run, {**run.files, **program.about.texts}, options)
        self._program, self.compile = program, compile
        self.runs_again = program.runs_again or options.rerun
        self._halves: dict[tuple[str, ...], Halves] = {}

    def survey(self, function: str) -> EagerRun:
        if not self._program.has_call(self.compile.call or 0):
            raise UntriableError("The module and its inputs are kept only where the export itself is recorded.")
        survey: EagerRun = self.ask(f"{_JOBS}:survey", tuple(self.texts))
        self.is_direct = bool(survey.options["direct"])
        if not (self.is_direct or self.runs_again):
            raise UntriableError("A library exports for the program, so only the program itself can try a change.")
        return survey

    def expect(self, patch: Patch, halves: Halves) -> None:
        self._halves[texts_of(patch)] = halves

    def control(self, check: bool) -> Evidence:
        """The program's own `dynamic_shapes` are not kept whole, so its own export stands for the control."""
        return observed(self.run, ())

    def trial(self, patch: Patch, quick: bool = False, cold: bool = True) -> Evidence:
        code, specification, helper = self._halves[texts_of(patch)]
        texts: Mapping[str, str] = {file.name: file.new for file in patch}
        written = (texts[helper[0]], helper[1]) if helper and self.is_direct else (None, "helper")
        tried = self._execute(f"{_JOBS}:trial", code, *written, specification)
        seen: Evidence = tried.value if tried.ending == "done" else Evidence(tried.message)
        if seen.trouble or seen.counterexample or not self.runs_again:
            return seen
        self.options.tell("Running the program with it")
        command = command_of(self._program, self.texts)
        fault = Reruns(self.run, self.texts, self.options, command, False).fault_with(patch)
        return replace(seen, distrust=fault) if helper else replace(seen, trouble=fault)

    def with_other_inputs(self, patch: Patch, evidence: Evidence) -> Evidence:
        """The trial has tried other sizes. An edit of the module also needs other values."""
        code, edges = self._halves[texts_of(patch)].code, evidence.others
        if not code or edges is None:
            return evidence
        found = super().with_other_inputs(code, replace(evidence, others=None)).others
        assert found is not None
        both = replace(found, tried=edges.tried + found.tried, costs=(*edges.costs, *found.costs))
        return replace(evidence, others=both)

    def _play(self, name: str, patch: Patch, earlier: Played | None) -> pool.Result:
        return self._execute(f"{_JOBS}:play", patch, name, earlier)

    def ask(self, job: str, *arguments: Any) -> Any:
        """What a job about this export gives."""
        if (result := self._execute(job, *arguments)).ending != "done":
            raise UntriableError(result.message)
        return result.value

    def _execute(self, job: str, *arguments: Any) -> pool.Result:
        given, time_limit = (self.compile.call, *arguments), self.options.time_limit(self.run)
        task = pool.Task(self._program, (), job, given, False, time_limit, needs_copy=True)
        result = pool.execute(task, self.options.tell, self.options.cancel)
        self.unless_cancelled(result)
        return result
