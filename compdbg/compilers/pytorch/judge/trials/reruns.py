"""Tries a patch on the real script or cells, which run again from their start in a confined worker."""

import ast
import linecache
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from compdbg.compilers.pytorch.facts import stacks
from compdbg.compilers.pytorch.judge.evidence import Evidence, OtherInputs
from compdbg.compilers.pytorch.judge.patch import Patch, PatchedFile, texts_of
from compdbg.compilers.pytorch.judge.printed import (
    PRINTS_LESS,
    Said,
    changed_output,
    prints_less,
    quoted,
    reworded_output,
)
from compdbg.compilers.pytorch.judge.reach import edits_output, only_sets_options, settings_in
from compdbg.compilers.pytorch.judge.trials import units
from compdbg.compilers.pytorch.judge.trials.eager_run import EagerRun
from compdbg.compilers.pytorch.judge.trials.trials import OwnMistakeError, Played, Trials, UntriableError, sentence
from compdbg.compilers.pytorch.runner import pool
from compdbg.compilers.pytorch.runner.command.command import Command
from compdbg.compilers.pytorch.runner.copy.program import About, Program
from compdbg.compilers.pytorch.runner.launch import ProcessName
from compdbg.model import Run
from compdbg.model.options import ReplayOptions
from compdbg.model.results.fix import Counterexample
from compdbg.model.site import Site
from compdbg.model.text import counted

ARITHMETICS = 3
"""How many more eager runs may be spent on telling rounding from error."""

_JOBS = "compdbg.compilers.pytorch.judge.trials.rerun_jobs"


@dataclass(frozen=True)
class WholeProgram:
    """A command, with what trials have to know of it."""

    command: Command
    data: frozenset[str] = frozenset()
    """Files that an edit changes, and that are no Python."""
    sites: tuple[Site, ...] = ()
    """Where it calls compiled code."""
    uncompiled: Mapping[tuple[str, int], str] = field(default_factory=dict)
    """The functions that a patch leaves to eager mode, by their files and first lines."""

    def with_texts(self, texts: Mapping[str, str]) -> "WholeProgram":
        return replace(self, command=replace(self.command, texts=texts))

    def version(self, patch: Patch, after: bool) -> tuple[dict[str, str], dict[str, Any]]:
        """The text of each file on one side of a patch, and the code to run for it, in which the units are marked."""
        files = {name: PatchedFile(name, text, text, {}) for name, text in self.command.texts.items()}
        files |= {file.name: file for file in patch}
        texts = {name: file.new if after else file.old for name, file in files.items()}
        code: dict[str, Any] = dict(texts)
        for name in {*(site.source.file for site in self.sites), *(file for file, _ in self.uncompiled)}:
            own = {line: function for (file, line), function in self.uncompiled.items() if file == name}
            code |= {name: units.marked(files[name], self.sites, after, own)} if name in self.command.texts else {}
        return texts, code


@dataclass(frozen=True)
class Rerun:
    """What one run gave."""

    error: str | None
    status: int
    said: Said
    used: frozenset[str]
    """The files of the program's that it read."""
    seen: Evidence = field(default_factory=Evidence)
    results: bytes = b""
    """Only workers unpickle them."""
    surveys: Mapping[str, EagerRun] = field(default_factory=dict)
    sites: tuple[Site, ...] = ()
    files: Mapping[str, str] = field(default_factory=dict)
    lead: ProcessName | None = None


class Reruns(Trials):
    tried = "rerun"

    def __init__(
        self, run: Run, texts: Mapping[str, str], options: ReplayOptions, command: Command, check: bool
    ) -> None:
        super().__init__(run, texts, options)
        limit = command.script.stop_after if command.script else None
        self.extent = f"a new run of at most {counted(limit, 'compiled call')}" if limit else "a whole new run"
        self._used: set[str] = set()
        sites = tuple(dict.fromkeys(caller.site for caller in run.callers if caller.site))
        self._whole, self._check = WholeProgram(command, sites=sites), check
        self._eager: dict[tuple[object, ...], pool.Result] = {}
        self._said: list[Said] = []
        """By the unpatched program, in eager mode and then compiled."""
        self._compiled: bytes | None = None
        """The results of the unpatched program, compiled."""
        self._contrasted: Played | None = None
        self._uncompiled: dict[tuple[str, ...], dict[tuple[str, int], str]] = {}
        """For each patch that has been seen to compile other functions."""

    def admit(self, patch: Patch, data: Sequence[str]) -> None:
        """The unpatched program has the patch's old texts, whatever its files hold."""
        texts, watched = {file.name: file.old for file in patch}, frozenset(map(os.path.realpath, data))
        self._whole = replace(self._whole.with_texts({**self._whole.command.texts, **texts}), data=watched)

    def has_read(self, file: str) -> bool:
        return file in self._used or os.path.realpath(file) in self._used

    def start(self, functions: Sequence[str]) -> Run:
        """The program may number its calls otherwise than the recording did, so all is taken from the control run."""
        self.options.tell("Running the program in eager mode")
        compiling = {compile.call for compile in self.run.compiles if compile.call}
        eager = self._execute("survey", self._whole, [finding.op for finding in self.run.findings], compiling)
        if eager.ending != "done":
            raise UntriableError(f"The program does not run in a scratch copy. {sentence(eager.message)}")
        self._surveyed: Rerun = eager.value
        if error := self._surveyed.error:
            raise OwnMistakeError(f"When the program runs again, in eager mode, it fails: {error}.")
        self._eager[self._key((), 0)] = eager
        own = {name: text for name, text in self._surveyed.files.items() if not stacks.is_installed(name)}
        command = replace(self._whole.command, texts={**own, **self._whole.command.texts}, lead=self._surveyed.lead)
        self._whole = replace(self._whole, command=command, sites=self._surveyed.sites)
        self.options.tell("Running the program as it is")
        result = self._execute("compiled", self._whole, (), self._check)
        self._control = (
            result.value.seen if result.ending == "done" else Evidence(result.message, crashed=result.ending == "crash")
        )
        self._compiled = result.value.results if result.ending == "done" else None
        self._said = [self._surveyed.said, *([result.value.said] if result.ending == "done" else [])]
        return self._control.run or self.run

    def survey(self, function: str) -> EagerRun:
        if function not in self._surveyed.surveys:
            raise UntriableError(
                f"When the program runs again, it never calls `{function}`. It finds the files that its first run "
                "left, so if it resumes from those, turn that off."
            )
        return self._surveyed.surveys[function]

    def control(self, check: bool) -> Evidence:
        return self._control

    def trial(self, patch: Patch, quick: bool = False, cold: bool = True) -> Evidence:
        result = self._execute("compiled", self._with(patch), patch, self._check and not quick, quick)
        if result.ending != "done":
            return Evidence(result.message)
        ran: Rerun = result.value
        if ran.seen.faults:
            return ran.seen
        if ran.error or ran.status != self._surveyed.status:
            ending = f"raises {ran.error}" if ran.error else f"exits with {ran.status}"
            return replace(ran.seen, trouble=f"with it, the program {ending}")
        for count in (0, ARITHMETICS):
            runs = [self._eagerly(patch, number) for number in range(count + 1)]
            expected = [it.value.results if it.ending == "done" and not it.value.error else None for it in runs]
            if expected[0] is None:
                return replace(ran.seen, uncompared="the unpatched program failed when it ran once more")
            answer = self._execute("compare", ran.results, expected, self._compiled)
            held = answer.value if answer.ending == "done" else Evidence(uncompared=answer.message)
            if self._learns_of_uncompiled(patch, held):
                return self.trial(patch, quick)
            if not (held.counterexample or held.uncompared):
                break
        if held.counterexample and self._is_unsteady(patch):
            held = Evidence(uncompared="the unpatched program gives other results each time it runs")
        is_quieter = all(prints_less(said.printed, ran.said.printed) for said in self._said)
        seen = ran.seen.with_comparison(held)
        return seen.with_lost_output(settings_in(patch)) if is_quieter else seen

    def _with(self, patch: Patch) -> WholeProgram:
        """A function that is watched may be a library's, whose file then runs with that mark."""
        uncompiled, texts = self._uncompiled.get(texts_of(patch), {}), self._whole.command.texts
        added = {file: "".join(linecache.getlines(file)) for file, _ in uncompiled if file not in texts}
        sites = tuple(site for site in self._whole.sites if site.source.file not in added)
        return replace(self._whole.with_texts({**texts, **added}), sites=sites, uncompiled=uncompiled)

    def _learns_of_uncompiled(self, patch: Patch, held: Evidence) -> bool:
        """Where a library calls a function, nothing of the user's lies round it. So it is watched itself."""
        surveys = self._surveyed.surveys
        places = {surveys[name].defined_at: name for name in held.uncompiled if name in surveys}
        own = {place: name for place, name in places.items() if place and stacks.is_users(place[0])}
        return bool(own) and self._uncompiled.setdefault(texts_of(patch), own) is own

    def fault_with(self, patch: Patch) -> str | None:
        """How the program goes wrong with a patch, where it has no run without the patch to be compared with."""
        result = self._execute("compiled", self._whole, patch, False)
        if result.ending != "done":
            return f"the program could not be run with it: {result.message.rstrip('.')}"
        ran: Rerun = result.value
        if ran.error or ran.status:
            return f"with it, the program {f'raises {ran.error}' if ran.error else f'exits with {ran.status}'}"
        return f"with it, the program has this fault: {ran.seen.faults[0].title}" if ran.seen.faults else None

    def _is_unsteady(self, patch: Patch) -> bool:
        """As is one that seeds itself from the clock."""
        first, second = self._eagerly(patch), self._execute("eager", self._with(patch), patch, 0)
        answer = self._execute("compare", second.value.results, [first.value.results]) if second.value else None
        return not (answer and answer.value) or bool(answer.value.counterexample or answer.value.uncompared)

    def _other_inputs(self, patch: Patch) -> OtherInputs:
        """What the program prints and writes is the only result of the code that runs after its last call."""
        if only_sets_options(patch):
            return OtherInputs()
        found, before, contrasted = super()._other_inputs(patch), self._said, self._contrasted
        if found.counterexample or contrasted is None or (after := contrasted.said) is None:
            return found
        # A run after the patched one shows what moves with the clock.
        runs = [self._execute("eager", self._whole, patch, 0)] if before[0] != after else []
        before = [*before, *(run.value.said for run in runs if run.value)]
        if changed_output(before, after):
            runs = [self._eagerly(patch, number) for number in range(ARITHMETICS + 1)]
            before += [run.value.said for run in runs if run.value]
        if changed := changed_output(before, after):
            difference, lines = changed
            own_run = Counterexample("the program", "the program's own run", difference, quoted({"line": lines}))
            return replace(found, counterexample=own_run)
        eager = [before[0], *before[len(self._said) :]]
        reworded = reworded_output(eager, after, edits_output(patch))
        found = replace(found, doubt=found.doubt or reworded or contrasted.untried)
        lost = (PRINTS_LESS,) if prints_less(before[0].printed, after.printed) else ()
        return replace(found, costs=tuple(dict.fromkeys((*found.costs, *lost))))

    def _play(self, name: str, patch: Patch, earlier: Played | None) -> pool.Result:
        result = self._execute("play", self._with(patch), patch, name, earlier)
        if name != "settle":
            self._contrasted = result.value if name == "contrast" else None
        return result

    def _eagerly(self, patch: Patch, arithmetic: int = 0) -> pool.Result:
        """Patches that leave the same units share these runs."""
        if (key := self._key(patch, arithmetic)) not in self._eager:
            self._eager[key] = self._execute("eager", self._with(patch), patch, arithmetic)
        return self._eager[key]

    def _key(self, patch: Patch, arithmetic: int) -> tuple[object, ...]:
        code = self._with(patch).version(patch, False)[1]
        return arithmetic, *sorted(ast.dump(tree) for tree in code.values() if isinstance(tree, ast.AST))

    def _execute(self, job: str, *arguments: Any) -> pool.Result:
        self.unless_cancelled()
        task = pool.Task(
            Program(About()), (), f"{_JOBS}:{job}", arguments, timeout=2 * self.options.time_limit(self.run)
        )
        result = pool.execute_apart(task, self.options.tell, self.options.cancel)
        self.unless_cancelled(result)
        if isinstance(result.value, Rerun):
            self._used |= result.value.used
        return result
