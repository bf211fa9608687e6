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

from compdbg.errors import CompdbgError

if TYPE_CHECKING:
    from compdbg.compilers.pytorch.recorder import Recorder, Watcher
    from compdbg.model import Call, Compile, Finding, Run
    from compdbg.model.outcome import Outcome
    from compdbg.model.prediction import Prediction
    from compdbg.ui.panel import Panel
    from compdbg.whatif.program import Program

_NO_CODE = "this recording holds no code to run"


class Recording:
    """The calls and compiles of a program, and what went wrong in them.

    `record`, `postmortem`, `inspect` and `load` make one. It shows as the panel in a notebook, and prints as a report.
    """

    def __init__(self, run: Run, recorder: Recorder | None = None, program: Program | None = None) -> None:
        self._settled = run
        self._recorder = recorder
        self._changes = -1
        self._code = program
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
        from compdbg.whatif.predict import predict
        from compdbg.whatif.sizes import resolve

        run = self._run
        return predict(run, resolve(run, {} if sizes is None else sizes, function))

    def probe(
        self,
        sizes: Mapping[str, object] | None = None,
        *,
        mode: str = "replay",
        function: str | None = None,
        inputs: Mapping[str, Callable[[tuple[int, ...]], Any]] | None = None,
        timeout: float | None = None,
        progress: Callable[[str], None] | None = None,
        cancel: threading.Event | None = None,
    ) -> Outcome:
        """Really makes the call at these sizes, in a worker process that first has to reproduce the recording.

        `replay` makes the recorded calls first, `fresh` starts from nothing, and `static` makes every size concrete.
        Tensors repeat their recorded values, unless `inputs` has a function for one, which is given the shape.
        """
        from compdbg.whatif.probe import probe
        from compdbg.whatif.sizes import resolve

        run, program = self._run, self._program
        point = resolve(run, {} if sizes is None else sizes, function)
        outcome = probe(run, program, point, mode, "run", inputs, timeout, progress, cancel)
        if cancel is None or not cancel.is_set():
            self._add("probes", outcome)
        return outcome

    def save(self, path: str | os.PathLike[str]) -> None:
        """Saves in the format that the suffix names."""
        from compdbg.bundle.saving import save

        save(self._run, path)

    def panel(self) -> Panel:
        """The widget that shows this recording."""
        from compdbg.ui.panel import Panel

        return Panel(self)

    def _why_no_probes(self) -> str | None:
        why = self._refusal()
        return why and f"{why[0].upper()}{why[1:]}."

    def _refusal(self) -> str | None:
        from compdbg.whatif.program import why_not_here

        if self._code is None:
            return _NO_CODE
        if self._untrusted:
            return "the code in a bundle runs only if you trust it: pass --trust, or trust=True to compdbg.load"
        return why_not_here(self._code)

    def _add(self, field: str, result: object) -> None:
        with self._lock:
            results: Any = {field: (*getattr(self._settled, field), result)}
            self._settled = replace(self._settled, **results)

    def _settle(self, run: Run) -> None:
        """Takes a newer run, and keeps the answers that workers have given."""
        run = _diagnosed(run)
        with self._lock:
            old = self._settled
            self._settled = replace(run, probes=old.probes, maps=old.maps, fixes=old.fixes)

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
    from compdbg.diagnose import diagnose

    return diagnose(run)


def _release_workers(program: Program) -> None:
    if pool := sys.modules.get("compdbg.whatif.pool"):
        pool.release_later(program)


def start_recording(cold: bool = False, check: bool = False, watchers: Sequence[Watcher] = ()) -> Recording:
    """A recording that goes on until its `_stop` is called."""
    from compdbg.compilers.pytorch.probing.keeper import Keeper, checkers
    from compdbg.compilers.pytorch.recorder import Recorder
    from compdbg.model import Run

    keeper = Keeper(check)
    recorder = Recorder(cold, [keeper, *watchers, *checkers(check)])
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
    from compdbg.compilers.pytorch.postmortem import explain
    from compdbg.compilers.pytorch.probing.keeper import Keeper

    keeper = Keeper(after_the_fact=True)
    return Recording(_diagnosed(explain(error, [keeper])), program=keeper.program)


def inspect(compiled: object) -> Recording:
    """Reads what Dynamo's cache holds for a function or module that is already compiled."""
    from compdbg.compilers.pytorch.postmortem import inspect_cache
    from compdbg.compilers.pytorch.probing.keeper import Keeper

    keeper = Keeper(after_the_fact=True)
    return Recording(_diagnosed(inspect_cache(compiled, [keeper])), program=keeper.program)


def load(path: str | os.PathLike[str], trust: bool = False) -> Recording:
    """Opens a saved recording. Code that it holds runs only in probes, and only with `trust`."""
    from compdbg.loading import read
    from compdbg.whatif.program import Program

    bundle = read(path)
    recording = Recording(bundle.run, program=Program.from_attachments(bundle.attachments))
    recording._untrusted = trust is not True
    return recording
