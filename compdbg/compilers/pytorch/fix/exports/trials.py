"""Has a worker find specifications for a failed export, writes each into the user's text, and has that text tried."""

import ast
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
from compdbg.compilers.pytorch.judge.trials.trials import Trials, UntriableError
from compdbg.compilers.pytorch.runner import pool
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
        self._call, self._name = (
            _export_at(self._file, place.line if place else 0),
            self._file.fresh_name("export_dynamic"),
        )
        found = self._execute("specifications")
        if found.ending != "done" or isinstance(found.value, str):
            raise UntriableError(found.message or found.value)
        self._found = found.value
        return EagerRun()

    def candidates(self, case: Case) -> list[Candidate]:
        return [Candidate.of(self._change(specification, pinned)) for specification, pinned in self._found]

    def _change(self, specification: Specification, pinned: list[str]) -> Change:
        file, static = self._file, f"{listed(pinned)} cannot be dynamic, and " if pinned else ""
        change = file.with_helper(self._call, specification.helper(self._name))
        change += file.with_keywords(self._call, {"dynamic_shapes": None}, self._name)
        return change.described(str(specification), f"{static}any other size is an error", Loss.NOTHING)

    def control(self, check: bool) -> Evidence:
        """The program's own `dynamic_shapes` are not kept whole, so its own export stands for the control."""
        return observed(self.run, ())

    def trial(self, patch: Patch, quick: bool = False, cold: bool = True) -> Evidence:
        """The ranges say at which sizes to try it. What runs is the patch's text."""
        (file,) = patch
        helpers = {ast.dump(ast.parse(it.helper(self._name)).body[0]): it for it, _ in self._found}
        specification = next(helpers[key] for it in file.alignment.added if (key := ast.dump(it)) in helpers)
        tried = self._execute("trial", file.new, self._name, specification)
        return tried.value if tried.ending == "done" else Evidence(tried.message)

    def _execute(self, job: str, *arguments: Any) -> pool.Result:
        given, time_limit = (self._compile.call, *arguments), self.options.time_limit(self.run)
        task = pool.Task(self._program, (), f"{_JOBS}:{job}", given, False, time_limit, needs_copy=True)
        result = pool.execute(task, self.options.tell, self.options.cancel)
        self.unless_cancelled(result)
        return result


def _export_at(file: SourceFile, line: int) -> ast.Call:
    """Only a call that passes `dynamic_shapes` by its name, or not at all, can do without it."""
    calls = [it for it in ast.walk(file.tree) if isinstance(it, ast.Call) and it.lineno <= line <= (it.end_lineno or 0)]
    exports = [call for call in calls if ast.unparse(call.func).rpartition(".")[2] == "export" and len(call.args) <= 3]
    if len(exports) != 1 or not all(keyword.arg for keyword in exports[0].keywords):
        raise UntriableError("Its line is no call of `export` in a file of yours.")
    return exports[0]
