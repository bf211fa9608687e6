"""The jobs by which workers run a whole program again for a trial, and the role that its processes play in each."""

import ast
import contextlib
import pickle
from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch

from compdbg.compilers.pytorch.check.arithmetic import Arithmetic, Noisy, Wide
from compdbg.compilers.pytorch.internals.backend import leave_out_backends
from compdbg.compilers.pytorch.internals.lone_rank import go_on_alone
from compdbg.compilers.pytorch.judge.eager_cond import eager_cond
from compdbg.compilers.pytorch.judge.evidence import Evidence
from compdbg.compilers.pytorch.judge.inputs.side import Side
from compdbg.compilers.pytorch.judge.inputs.taps import offer_taps, tapped
from compdbg.compilers.pytorch.judge.observed import observed
from compdbg.compilers.pytorch.judge.patch import Patch
from compdbg.compilers.pytorch.judge.printed import Said
from compdbg.compilers.pytorch.judge.reach import changes_eager_mode
from compdbg.compilers.pytorch.judge.results import CallResults
from compdbg.compilers.pytorch.judge.surroundings import surroundings
from compdbg.compilers.pytorch.judge.tracing import lines_run
from compdbg.compilers.pytorch.judge.trials import surveys, watching
from compdbg.compilers.pytorch.judge.trials.program_watch import ProgramWatch, SurveyWatch
from compdbg.compilers.pytorch.judge.trials.reruns import Rerun, WholeProgram
from compdbg.compilers.pytorch.judge.trials.trials import Played
from compdbg.compilers.pytorch.judge.trials.turns import Turns, count_turns, one_sided, with_turns
from compdbg.compilers.pytorch.judge.trials.written import WrittenFiles
from compdbg.compilers.pytorch.record.recorder import Recorder, Watcher
from compdbg.compilers.pytorch.runner.command.participant import Participant, Role
from compdbg.compilers.pytorch.runner.command.rerunning import Code, Gathered, run_again
from compdbg.compilers.pytorch.runner.copy.keeper import checkers
from compdbg.compilers.pytorch.runner.launch import name_of
from compdbg.model.results.fix import Totals


class _Gave(NamedTuple):
    """What one process hands back."""

    said: Said
    """Besides its standard output."""
    results: CallResults
    extra: Any


class _Watching(Role):
    """Keeps the results of the compiled calls, and in eager mode what is written to files."""

    is_eager = True

    def prepare(self, is_fork: bool) -> None:
        self._within, self._watch = contextlib.ExitStack(), self._new_watch()
        self._written = WrittenFiles() if self.is_eager and not is_fork else None
        if self.is_eager and not is_fork:
            torch.compiler.set_stance("force_eager")
            self._within.enter_context(eager_cond())

    def record(self, participant: Participant, first: Sequence[Watcher]) -> Recorder:
        recorder = Recorder(watchers=[*first, *self._watchers()], with_backend=self._has_backend())
        recorder.start()
        return recorder

    def end(self, participant: Participant, error: str | None) -> _Gave:
        self._within.close()
        said, results = self._written.end() if self._written else Said("", {}), self._results()
        return _Gave(said, results, self._extra(participant, error))

    def _has_backend(self) -> bool:
        return False

    def _new_watch(self) -> ProgramWatch:
        return ProgramWatch()

    def _watchers(self) -> list[Watcher]:
        return [self._watch]

    def _results(self) -> CallResults:
        return self._watch.results()

    @abstractmethod
    def _extra(self, participant: Participant, error: str | None) -> Any: ...


@dataclass
class _Surveying(_Watching):
    ops: Sequence[str]
    files: Sequence[str]
    compiling: Collection[int]

    def _watchers(self) -> list[Watcher]:
        self._survey = SurveyWatch(surveys.decomposable(self.ops), self.files, self.compiling)
        return [self._survey, self._watch]

    def _extra(self, participant: Participant, error: str | None) -> Any:
        return self._survey.surveys if hasattr(self, "_survey") else {}


@dataclass
class _Compiling(_Watching):
    check: bool
    quick: bool
    is_eager = False

    def prepare(self, is_fork: bool) -> None:
        super().prepare(is_fork)
        self._warned = self._within.enter_context(watching.eager_warnings())
        if self.quick and not is_fork:
            leave_out_backends()

    def _has_backend(self) -> bool:
        return not self.quick

    def _watchers(self) -> list[Watcher]:
        return [self._watch, *checkers(self.check)]

    def _extra(self, participant: Participant, error: str | None) -> Evidence:
        """A rank cannot make a call again by itself, so it has no time."""
        seen = Evidence(totals=Totals(), warnings=tuple(self._warned))
        is_timed = participant.is_main and not (error or self.quick)
        return watching.timed(seen, self._watch.repeats()) if is_timed else seen


@dataclass
class _InArithmetic(_Watching):
    arithmetic: int

    def _new_watch(self) -> ProgramWatch:
        return ProgramWatch((Wide() if self.arithmetic == 1 else Noisy(self.arithmetic)) if self.arithmetic else None)

    def _extra(self, participant: Participant, error: str | None) -> None:
        return None


@dataclass
class _Playing(_Watching):
    whole: WholeProgram
    patch: Patch
    name: str
    earlier: Played | None

    def prepare(self, is_fork: bool) -> None:
        super().prepare(is_fork)
        offer_taps()
        self._turns = count_turns()
        self._lines = self._within.enter_context(lines_run([file.name for file in self.patch], running_too=True))

    def _new_watch(self) -> ProgramWatch:
        chosen = None if changes_eager_mode(self.patch) else ()
        return ProgramWatch(wanted=self.earlier.calls if self.earlier else chosen)

    def _results(self) -> CallResults:
        return CallResults()

    def _extra(self, participant: Participant, error: str | None) -> tuple[Played | None, Turns]:
        return None if error or not participant.is_lead else self._played(), self._turns

    def _played(self) -> Played:
        if self._watch.unkept:
            raise RuntimeError(self._watch.unkept)
        go_on_alone()
        whole = self.whole
        around = surroundings(whole.command.texts, {(site.source.file, site.source.line) for site in whole.sites})
        return watching.play(self.name, Side(self.patch, self._watch.specimens, set(self._lines), around), self.earlier)


def survey(session: None, whole: WholeProgram, ops: Sequence[str], compiling: Collection[int]) -> Rerun:
    """The program as it is, in eager mode."""
    ran = _run(whole, _Surveying(ops, list(whole.command.texts), compiling), *whole.version((), False))
    runs = [part.process.run for part in ran.busy]
    sites = tuple(dict.fromkeys(caller.site for run in runs for caller in run.callers if caller.site))
    found = {
        function + suffix: survey
        for part, suffix in zip(ran.busy, ran.suffixes, strict=True)
        for function, survey in part.value.extra.items()
    }
    files = {name: text for run in runs for name, text in run.files.items()}
    lead = name_of(ran.parts[0].process)
    return replace(_summed(ran), surveys=found, sites=sites, files=files, lead=lead)


def compiled(session: None, whole: WholeProgram, patch: Patch, check: bool, quick: bool = False) -> Rerun:
    ran = _run(whole, _Compiling(check, quick), *whole.version(patch, True))
    seen, own = observed(ran.run(), patch), ran.parts[0].value.extra
    times = {"call_seconds": own.totals.call_seconds, "call_spread": own.totals.call_spread}
    seen = replace(seen, warnings=own.warnings, totals=seen.totals and replace(seen.totals, **times))
    return replace(_summed(ran), seen=replace(seen, without_backend=quick))


def eager(session: None, whole: WholeProgram, patch: Patch, arithmetic: int) -> Rerun:
    """The program without a patch, marked for it. Above 0, `arithmetic` numbers another one."""
    return _summed(_run(whole, _InArithmetic(arithmetic), *whole.version(patch, False)))


def compare(session: None, actual: bytes, eager: Sequence[bytes | None], unpatched: bytes | None = None) -> Evidence:
    """Holds a run's results against eager mode's, of which `eager` has one set for each arithmetic."""
    expected: CallResults = pickle.loads(eager[0] or b"")
    others = iter(eager[1:])

    def again(arithmetic: Arithmetic) -> CallResults:
        """The runs come in the order in which they are asked for, and one that failed keeps its place."""
        if (pickled := next(others, None)) is None:
            raise RuntimeError("the program failed in this arithmetic, or was not run in it")
        results: CallResults = pickle.loads(pickled)
        return results

    return expected.compare(pickle.loads(actual), again, pickle.loads(unpatched) if unpatched else None)


def play(session: None, whole: WholeProgram, patch: Patch, name: str, earlier: Played | None) -> Played:
    """The program runs to its end in eager mode, and some of its calls are then made again."""
    after = name == "contrast"
    texts, code = whole.version(patch, after)
    for file in patch:
        tree = tapped(file, after, ast.parse(code[file.name]))
        code[file.name] = with_turns(file, tree) if after else tree
    ran = _run(whole, _Playing(whole, patch, name, earlier), texts, code)
    played: Played | None = ran.parts[0].value.extra[0]
    if ran.error or played is None:
        raise RuntimeError(f"in eager mode the program raises {ran.error}" if ran.error else "it compiles nothing")
    turns = sum((part.value.extra[1] for part in ran.parts), Turns())
    return played._replace(said=_said(ran), untried=next(one_sided(patch, turns), None))


def _run(whole: WholeProgram, role: Role, texts: Mapping[str, str], code: Code) -> Gathered:
    return run_again(whole.command, role, texts, code, whole.data)


def _said(ran: Gathered) -> Said:
    written = {path: file for part in ran.parts for path, file in part.value.said.written.items()}
    streams = (text for part in ran.parts for text in (part.printed, part.value.said.printed))
    return Said("\n".join(filter(None, streams)), written)


def _summed(ran: Gathered) -> Rerun:
    results = CallResults()
    for part, suffix in zip(ran.busy, ran.suffixes, strict=True):
        own: CallResults = part.value.results
        results.values |= {name + suffix: value for name, value in own.values.items()}
        results.optional |= {name + suffix for name in own.optional}
        results.functions |= {name + suffix: function + suffix for name, function in own.functions.items()}
    return Rerun(ran.error, ran.status, _said(ran), ran.used, results=pickle.dumps(results))
