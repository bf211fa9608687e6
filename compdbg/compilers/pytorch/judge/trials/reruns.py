"""Tries a patch on the real script or cells, which run again from their start in a confined worker."""

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from compdbg.compilers.pytorch.facts import stacks
from compdbg.compilers.pytorch.facts.sources import running_shell
from compdbg.compilers.pytorch.fix.case import Case
from compdbg.compilers.pytorch.fix.change import Trial
from compdbg.compilers.pytorch.judge.patch import Patch
from compdbg.compilers.pytorch.judge.trials.eager_run import EagerRun
from compdbg.compilers.pytorch.judge.trials.trials import FixTrials, UntriableError, sentence
from compdbg.compilers.pytorch.replay import pool
from compdbg.compilers.pytorch.replay.program.program import Launch, Program
from compdbg.errors import CompdbgError
from compdbg.model import Finding, Run
from compdbg.model.options import ReplayOptions

WITHIN = "COMPDBG_RERUN"
"""Set while a program runs again. One that asks for advice on itself ends there."""
ARITHMETICS = 3
"""How many more eager runs may be spent on telling rounding from error."""

_JOBS = "compdbg.compilers.pytorch.judge.trials.rerun_jobs"
_NO_SOURCE = "a rerun needs the script or the notebook itself, which a saved recording does not hold"


@dataclass(frozen=True)
class WholeProgram:
    """A script, or the cells that a notebook has run, and the text that its files had then."""

    folder: str
    texts: Mapping[str, str]
    script: Launch | None = None
    cells: tuple[str, ...] = ()
    """Their labels, in order."""
    recorded_from: str | None = None
    """The first cell that the recording covers."""


@dataclass(frozen=True)
class Rerun:
    """What one run gave. Only workers unpickle `results`."""

    trial: Trial
    results: bytes
    error: str | None
    """What the program ended in."""
    surveys: Mapping[str, EagerRun]


class Reruns(FixTrials):
    tried = "rerun"
    extent = "the whole program, which ran again for it"

    def __init__(self, run: Run, program: Program, options: ReplayOptions) -> None:
        super().__init__(run, program, options)
        self._whole = _whole_program(program, self.texts)
        self._eager: dict[tuple[object, ...], pool.Result] = {}

    def cases(self, findings: Mapping[str, Finding]) -> list[Case]:
        """The program may number its calls otherwise than the recording did, so all is taken from the control run."""
        self.tell("Running the program in eager mode")
        eager = self._eagerly(())
        if eager.ending != "done":
            raise UntriableError(f"The program does not run in a scratch copy. {sentence(eager.message)}")
        if eager.value.error:
            raise UntriableError(f"In a scratch copy the program fails in eager mode too, with {eager.value.error}.")
        self.tell("Running the program as it is")
        result = self._execute("run", self._whole, (), None, self.program.about.check)
        self.crashed = result.ending == "crash"
        self._control: Trial = result.value.trial if result.ending == "done" else Trial(result.message)
        run, cases = self._control.run or self.run, []
        for name, recorded in findings.items():
            if name not in eager.value.surveys:
                raise UntriableError(f"When the program runs again, it never calls `{name}`.")
            alike = [found for found in run.findings if recorded.identity.is_like(found.identity)]
            finding = max(alike, key=lambda found: found.identity == recorded.identity, default=recorded)
            calls = tuple(call for call in run.calls if call.function == name)
            cases.append(Case(run, finding, calls, self.texts, eager.value.surveys[name]))
        return cases

    def control(self, check: bool) -> Trial:
        return self._control

    def trial(self, patch: Patch, baseline: Patch = (), quick: bool = False, cold: bool = True) -> Trial:
        result = self._execute("run", self._whole, patch, None, True)
        if result.ending != "done":
            return Trial(result.message)
        ran: Rerun = result.value
        if any(each.kind in ("error", "wrong_result") for each in ran.trial.findings):
            return ran.trial
        if ran.error:
            return Trial(f"with it, the program raises {ran.error}")
        for count in (0, ARITHMETICS):
            runs = [self._eagerly(baseline, number) for number in range(count + 1)]
            expected = [each.value.results if each.ending == "done" and not each.value.error else None for each in runs]
            if expected[0] is None:
                return Trial("the unpatched program fails in eager mode")
            answer = self._execute("compare", ran.results, expected)
            objection, compared = answer.value if answer.ending == "done" else (answer.message, 0)
            if objection is None:
                is_checked = compared or (ran.trial.run and ran.trial.run.compared)
                return replace(ran.trial, uncompared=None if is_checked else "it leaves no result to compare.")
        return Trial(objection)

    def rejects(self, function: str, sizes: Mapping[str, int]) -> bool:
        """The program makes only its own calls."""
        return False

    def _eagerly(self, patch: Patch, arithmetic: int = 0) -> pool.Result:
        key = (arithmetic, *(each.new for each in patch))
        if key not in self._eager:
            self._eager[key] = self._execute(
                "run", self._whole, patch, arithmetic, False, [f.op for f in self.run.findings]
            )
        return self._eager[key]

    def _execute(self, job: str, *arguments: Any) -> pool.Result:
        self.unless_cancelled()
        task = pool.Task(self.program, (), f"{_JOBS}:{job}", arguments, timeout=2 * self.options.time_limit(self.run))
        result = pool.execute_apart(task, self.tell, self.options.cancel)
        self.unless_cancelled(result)
        return result


def _whole_program(program: Program, texts: Mapping[str, str]) -> WholeProgram:
    own = {name: text for name, text in texts.items() if not stacks.is_installed(name)}
    if program.script is not None:
        return WholeProgram(os.getcwd(), own, program.script)
    if program.home != os.getpid():
        raise CompdbgError(_NO_SOURCE)
    if program.cells and (shell := running_shell()):
        typed = shell.history_manager.input_hist_parsed[: max(program.cells) + 1]
        cells = {f"In[{number}]": text for number, text in enumerate(typed) if text.strip()}
        return WholeProgram(os.getcwd(), cells | own, None, tuple(cells), f"In[{min(program.cells)}]")
    main = getattr(sys.modules["__main__"], "__file__", None)
    if main is None or stacks.is_installed(main) or not stacks.is_users(main):
        raise CompdbgError("a rerun needs a script or a notebook of yours, and this process was started by neither")
    return WholeProgram(os.getcwd(), own, Launch(main, tuple(sys.argv[1:])))
