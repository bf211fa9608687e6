"""Has a worker find specifications for a failed export, writes each into the user's text, and has that text tried."""

import ast
from dataclasses import replace
from typing import Any

from compdbg.compilers.pytorch.fix.case import Case
from compdbg.compilers.pytorch.fix.change import Change, Loss
from compdbg.compilers.pytorch.fix.cures.candidates import Candidate
from compdbg.compilers.pytorch.fix.exports.specification import Specification
from compdbg.compilers.pytorch.fix.source import SourceFile
from compdbg.compilers.pytorch.judge.evidence import Evidence
from compdbg.compilers.pytorch.judge.observed import observed
from compdbg.compilers.pytorch.judge.patch import Patch
from compdbg.compilers.pytorch.judge.trials.eager_run import EagerRun
from compdbg.compilers.pytorch.judge.trials.reruns import Reruns
from compdbg.compilers.pytorch.judge.trials.trials import Trials, UntriableError
from compdbg.compilers.pytorch.runner import pool
from compdbg.compilers.pytorch.runner.command.command import command_of
from compdbg.compilers.pytorch.runner.copy.program import Program
from compdbg.model import Compile, Run
from compdbg.model.options import ReplayOptions
from compdbg.model.text import listed

_JOBS = "compdbg.compilers.pytorch.fix.exports.jobs"


class Exports(Trials):
    tried = "replay"
    extent = "the example, and compared with eager mode at the edges of its ranges"

    def __init__(self, run: Run, program: Program, compile: Compile, options: ReplayOptions) -> None:
        super().__init__(run, {**run.files, **program.about.texts}, options)
        self._program, self._compile = program, compile
        self._found: list[tuple[Specification, list[str]]] = []

    def survey(self, function: str) -> EagerRun:
        if not self._program.has_call(self._compile.call or 0):
            raise UntriableError("The module and its inputs are kept only where the export itself is recorded.")
        place = next(iter(self._compile.stack), None)
        self._file = SourceFile(place.file, self.texts.get(place.file, "")) if place else SourceFile("", "")
        self._is_direct = self._execute("is_direct").value is not False
        self._call = _export_at(self._file, place.line if place else 0, self._is_direct)
        self._name = self._file.fresh_name("export_dynamic" if self._is_direct else "dynamic_sizes")
        if not (self._is_direct or self._program.runs_again or self.options.rerun):
            raise UntriableError("A library exports for the program, so only the program itself can try a change.")
        found = self._execute("specifications")
        if found.ending != "done" or isinstance(found.value, str):
            raise UntriableError(found.message or found.value)
        self._found = found.value
        return EagerRun()

    def candidates(self, case: Case) -> list[Candidate]:
        """A library takes the program's own example."""
        found = (each for each in self._found if self._is_direct or not each[0].examples)
        return [Candidate.of(self._change(specification, pinned)) for specification, pinned in found]

    def _change(self, specification: Specification, pinned: list[str]) -> Change:
        file, static = self._file, f"{listed(pinned)} cannot be dynamic, and " if pinned else ""
        change = file.with_helper(self._call, self._helper(specification))
        if self._is_direct:
            change += file.with_keywords(self._call, {"dynamic_shapes": None}, self._name)
        else:
            change += file.with_keywords(self._call, {"dynamic_shapes": f"{self._name}()"})
        return change.described(str(specification), f"{static}any other size is an error", Loss.NOTHING)

    def _helper(self, specification: Specification) -> str:
        return (specification.helper if self._is_direct else specification.maker)(self._name)

    def control(self, check: bool) -> Evidence:
        """The program's own `dynamic_shapes` are not kept whole, so its own export stands for the control."""
        return observed(self.run, ())

    def trial(self, patch: Patch, quick: bool = False, cold: bool = True) -> Evidence:
        """The ranges say at which sizes to try it. What runs is the patch's text, and then the whole program."""
        (file,) = patch
        helpers = {ast.dump(ast.parse(self._helper(it)).body[0]): it for it, _ in self._found}
        specification = next(helpers[key] for it in file.alignment.added if (key := ast.dump(it)) in helpers)
        tried = self._execute("trial", file.new if self._is_direct else None, self._name, specification)
        seen: Evidence = tried.value if tried.ending == "done" else Evidence(tried.message)
        if seen.trouble or seen.counterexample or not (self._program.runs_again or self.options.rerun):
            return seen
        self.options.tell("Running the program with it")
        command = command_of(self._program, self.texts)
        return replace(seen, distrust=Reruns(self.run, self.texts, self.options, command, False).fault_with(patch))

    def _execute(self, job: str, *arguments: Any) -> pool.Result:
        given, time_limit = (self._compile.call, *arguments), self.options.time_limit(self.run)
        task = pool.Task(self._program, (), f"{_JOBS}:{job}", given, False, time_limit, needs_copy=True)
        result = pool.execute(task, self.options.tell, self.options.cancel)
        self.unless_cancelled(result)
        return result


def _export_at(file: SourceFile, line: int, is_direct: bool) -> ast.Call:
    """Only a call that passes `dynamic_shapes` by its name can do without it. torch's own need not pass it at all."""
    calls = [it for it in ast.walk(file.tree) if isinstance(it, ast.Call) and it.lineno <= line <= (it.end_lineno or 0)]
    named = [call for call in calls if any(keyword.arg == "dynamic_shapes" for keyword in call.keywords)]
    if not is_direct and len(named) != 1:
        raise UntriableError("A library exports for the program, and its line passes no `dynamic_shapes` to change.")
    if not is_direct:
        return named[0]
    exports = named or [call for call in calls if ast.unparse(call.func).rpartition(".")[2] == "export"]
    if len(exports) != 1 or len(exports[0].args) > 3 or not all(keyword.arg for keyword in exports[0].keywords):
        raise UntriableError("Its line is no call of `export` in a file of yours.")
    return exports[0]
