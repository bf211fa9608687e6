"""The public front. Each method hands on to the package that does the work, and imports it only then."""

from __future__ import annotations

import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from compdbg.compilers import hand_on
from compdbg.compilers.pytorch.facts.support import require_torch
from compdbg.errors import CompdbgError

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from compdbg.analysis.diff import Diff
    from compdbg.compilers import Prober
    from compdbg.compilers.pytorch.record.recorder import Recorder, Watcher
    from compdbg.compilers.pytorch.replay.program.program import Program
    from compdbg.formats.archive import Bundle
    from compdbg.formats.privacy.masks import StandIns
    from compdbg.formats.privacy.redaction import Redaction
    from compdbg.model import Call, Compile, Finding, Run
    from compdbg.model.fix import Fix
    from compdbg.model.outcome import Outcome
    from compdbg.model.prediction import Prediction
    from compdbg.model.reproduction import Reproduction
    from compdbg.model.sizemap import SizeMap
    from compdbg.ui.panel import Panel

Factories = Mapping[str, Callable[[tuple[int, ...]], Any]]

_UNTRUSTED = "the code in a bundle runs only if you trust it: pass --trust, or trust=True to compdbg.load"
_UNPARTED = "The code for probes was left out, since its values cannot be taken out of it. `values=True` keeps both."


class Recording:
    """The calls and compiles of a program, and what went wrong in them.

    `record`, `postmortem`, `inspect` and `load` make one. It shows as the panel in a notebook, and prints as a report.
    """

    def __init__(self, run: Run, recorder: Recorder | None = None, program: Program | None = None) -> None:
        self._settled = run
        self._recorder = recorder
        self._changes = -1
        self._code = program
        self._attachments: Mapping[str, bytes] = {}
        self._untrusted = False
        self._lock = threading.RLock()
        if program is not None:
            weakref.finalize(self, _release_workers, program).atexit = False

    @property
    def _run(self) -> Run:
        """The model, brought up to date if the recording is still going on."""
        if self._recorder is not None and self._changes != self._recorder.changes:
            self._changes = self._recorder.changes
            self._settle(self._recorder.snapshot())
        return self._settled

    @property
    def _program(self) -> Program:
        """What workers run. Raises where there is none that may be run."""
        if why := self._refusal():
            raise CompdbgError(why)
        assert self._code is not None
        return self._code

    @property
    def calls(self) -> tuple[Call, ...]:
        """The calls that were kept: those that compiled or failed, and the distinct ones up to a cap."""
        return self._run.calls

    @property
    def compiles(self) -> tuple[Compile, ...]:
        return self._run.compiles

    @property
    def findings(self) -> tuple[Finding, ...]:
        """Worst first."""
        return self._run.findings

    def whatif(self, sizes: Mapping[str, object] | None = None, *, function: str | None = None) -> Prediction:
        """Predicts from the guards what a call at these sizes would do. It compiles and runs nothing."""
        from compdbg.analysis.predict import predict
        from compdbg.analysis.sizes import resolve

        run = self._run
        return predict(run, resolve(run, {} if sizes is None else sizes, function))

    def probe(
        self,
        sizes: Mapping[str, object] | None = None,
        *,
        mode: str = "replay",
        depth: str = "run",
        function: str | None = None,
        inputs: Factories | None = None,
        timeout: float | None = None,
        progress: Callable[[str], None] | None = None,
        cancel: threading.Event | None = None,
    ) -> Outcome:
        """Really makes the call at these sizes, in a worker process that first has to reproduce the recording.

        `replay` makes the recorded calls first, `fresh` starts from nothing, and `static` makes every size concrete.
        `depth="node"` lowers only the node that failed, where that is enough to tell whether it fails again.
        Tensors repeat their recorded values, unless `inputs` has a function for one, which is given the shape.
        """
        from compdbg.analysis.sizes import resolve
        from compdbg.compilers.pytorch.replay.probe import check_choices, probe

        check_choices(mode, depth)
        run, sizes = self._run, {} if sizes is None else sizes
        if other := self._other_compiler():
            outcome = hand_on(self.probe, locals(), other.probe)
        else:
            program, point = self._program, resolve(run, sizes, function)
            outcome = probe(run, program, point, mode, depth, inputs, timeout, progress, cancel)
        if cancel is None or not cancel.is_set():
            self._add("probes", outcome)
        return outcome

    def explore(
        self,
        ranges: Mapping[str, object],
        *,
        executor: Executor | None = None,
        function: str | None = None,
        inputs: Factories | None = None,
        limit: int = 100,
        timeout: float | None = None,
        progress: Callable[[SizeMap], None] | None = None,
        cancel: threading.Event | None = None,
    ) -> SizeMap:
        """Divides ranges of sizes into regions, each with the compile that serves it and what running it gave.

        A value that is not a range is set as in `whatif`. It compiles at `limit` points at most, in local workers or
        in those of `executor`. If it is cancelled or interrupted, it returns what it has found.
        """
        from compdbg.compilers.pytorch.replay.explore import explore
        from compdbg.search.axes import axes_of

        if other := self._other_compiler():
            size_map = hand_on(self.explore, locals(), other.explore)
        else:
            run, program = self._run, self._program
            axes = axes_of(run, ranges, function)
            size_map = explore(run, program, axes, executor, inputs, limit, timeout, progress, cancel)
        self._add("maps", size_map)
        return size_map

    def advise(
        self,
        function: str | None = None,
        progress: Callable[[str], None] | None = None,
        cancel: threading.Event | None = None,
    ) -> tuple[Fix, ...]:
        """Tries changes against the recorded calls in workers. Returns those that work, the least costly first."""
        from compdbg.compilers.pytorch.fix.advise import advise
        from compdbg.model.fix import Advice

        if other := self._other_compiler():
            fixes = hand_on(self.advise, locals(), other.advise)
        else:
            fixes = advise(self._run, self._program, function, progress, cancel)
        if fixes or cancel is None or not cancel.is_set():
            with self._lock:
                advice = Advice(fixes.message, fixes.rejected)
                self._settled = replace(self._settled, fixes=tuple(fixes), advice=advice)
        return fixes

    def save(
        self,
        path: str | os.PathLike[str],
        *,
        values: bool = False,
        source: bool = True,
        progress: Callable[[str], None] | None = None,
    ) -> Reproduction | None:
        """Saves in the format that the suffix names.

        A file holds the program, and none of its data unless `values` is set; docs/privacy.md says which is which.
        `source=False` leaves out that code and all source text.
        For `.py`, `.ipynb` and `.md`, the result says whether the reproducer in the file failed alike when it was run.
        """
        from compdbg.api.saving import save

        redaction = self._redaction(values)
        run, attachments = redaction.run(), self._code.attachments(redaction) if self._code else self._attachments
        if attachments is None:
            run = run.with_notes([_UNPARTED])
        return save(run, path, attachments, values, source, not self._untrusted, progress)

    def panel(self) -> Panel:
        """The widget that shows this recording."""
        from compdbg.ui.panel import Panel

        return Panel(self)

    def _redaction(self, values: bool = False, stand_ins: StandIns | None = None) -> Redaction:
        from compdbg.formats.privacy.redaction import Redaction

        return Redaction(self._run, self._code.holdings() if self._code else None, values, stand_ins)

    def _why_no_probes(self) -> str | None:
        try:
            other = self._other_compiler()
            why = other.refusal if other else self._refusal()
        except CompdbgError as error:
            why = str(error)
        return why and f"{why[0].upper()}{why[1:].removesuffix('.')}."

    def _refusal(self) -> str | None:
        from compdbg.compilers.pytorch.replay.program.program import why_not_here

        if self._code is None:
            return "this recording holds no code to run"
        return _UNTRUSTED if self._untrusted else why_not_here(self._code)

    def _other_compiler(self) -> Prober | None:
        """What probes a recording that is not of torch."""
        from compdbg import compilers
        from compdbg.formats.archive import Bundle

        other = None if self._code else compilers.prober(Bundle(self._run, self._attachments))
        if other is not None and self._untrusted and not other.refusal:
            raise CompdbgError(_UNTRUSTED)
        return other

    def _add(self, field: str, result: object) -> None:
        with self._lock:
            results: Any = {field: (*getattr(self._settled, field), result)}
            self._settled = replace(self._settled, **results)

    def _settle(self, run: Run) -> None:
        """Takes a newer run, and keeps the answers that workers have given."""
        run = _diagnosed(run)
        with self._lock:
            old = self._settled
            self._settled = replace(run, probes=old.probes, maps=old.maps, fixes=old.fixes, advice=old.advice)

    def _stop(self) -> None:
        recorder, self._recorder = self._recorder, None
        if recorder is not None:
            self._settle(recorder.stop())

    def _error_escaped(self, error: BaseException) -> None:
        if self._recorder is not None:
            self._recorder.error_escaped(error)

    def __str__(self) -> str:
        from compdbg.ui.text import report

        return report(self._run)

    def __repr__(self) -> str:
        from compdbg.ui.text import summary

        return f"<Recording: {summary(self._run)}>"

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> Any:
        from compdbg.ui.panel import mimebundle

        return mimebundle(self)


def _diagnosed(run: Run) -> Run:
    from compdbg.analysis.diagnose import diagnose

    return diagnose(run)


def _release_workers(program: Program) -> None:
    if pool := sys.modules.get("compdbg.compilers.pytorch.replay.pool"):
        pool.release_later(program)


def start_recording(cold: bool = False, check: bool = False, watchers: Sequence[Watcher] = ()) -> Recording:
    """A recording that goes on until its `_stop` is called."""
    require_torch()
    from compdbg.compilers.pytorch.record.recorder import Recorder
    from compdbg.compilers.pytorch.replay.journal.kernel_journal import kernel_journals
    from compdbg.compilers.pytorch.replay.program.keeper import Keeper, checkers
    from compdbg.model import Run

    keeper = Keeper(check)
    recorder = Recorder(cold, [keeper, *kernel_journals(keeper.program), *watchers, *checkers(check)])
    recorder.start()
    return Recording(Run("recording"), recorder, keeper.program)


@contextmanager
def record(*, check: bool = False, cold: bool = False) -> Iterator[Recording]:
    """Records the compiled functions that run within the `with` block. Exceptions pass through.

    `check` also runs each call eagerly, on copies, and reports results and gradients that differ.
    `cold` empties Dynamo's cache and bypasses the disk caches, so that every stage runs again.
    """
    recording = start_recording(cold, check)
    try:
        yield recording
    except BaseException as error:
        recording._error_escaped(error)
        raise
    finally:
        recording._stop()


def postmortem(error: BaseException | None = None) -> Recording:
    """Explains an error from its traceback, without running anything again. The default is the last error."""
    error = error if error is not None else sys.exc_info()[1] or getattr(sys, "last_value", None)
    if not isinstance(error, BaseException):
        raise CompdbgError("there is no error to explain" if error is None else "postmortem takes an exception")
    require_torch()
    from compdbg.compilers.pytorch.record.postmortem import explain
    from compdbg.compilers.pytorch.replay.program.keeper import Keeper

    keeper = Keeper(after_the_fact=True)
    return Recording(_diagnosed(explain(error, [keeper])), program=keeper.program)


def inspect(compiled: object) -> Recording:
    """Reads what Dynamo's cache holds for a function or module that is already compiled."""
    require_torch()
    from compdbg.compilers.pytorch.record.postmortem import inspect_cache
    from compdbg.compilers.pytorch.replay.program.keeper import Keeper

    keeper = Keeper(after_the_fact=True)
    return Recording(_diagnosed(inspect_cache(compiled, [keeper])), program=keeper.program)


def load(path: str | os.PathLike[str], trust: bool = False) -> Recording:
    """Opens a saved recording. Code that it holds runs only in probes, and only with `trust`."""
    from compdbg.api.loading import read

    return opened(read(path), trust is True)


def opened(bundle: Bundle, trust: bool) -> Recording:
    from compdbg.compilers.pytorch.replay.program.program import Program

    recording = Recording(bundle.run, program=Program.from_attachments(bundle.attachments))
    recording._attachments, recording._untrusted = bundle.attachments, not trust
    return recording


def diff(before: Recording, after: Recording) -> Diff:
    """What differs between two recordings: findings, compiles, guards, graphs and times."""
    from compdbg.analysis.diff import compare
    from compdbg.formats.privacy.masks import StandIns
    from compdbg.formats.privacy.sharing import shareable

    if not (isinstance(before, Recording) and isinstance(after, Recording)):
        raise CompdbgError("diff takes two recordings; compdbg.load opens a file as one")
    stand_ins = StandIns()
    return compare(*(shareable(each._redaction(stand_ins=stand_ins).run()) for each in (before, after)))
