"""The public front. Each method hands on to the package that does the work, and imports it only then."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from compdbg.errors import CompdbgError

if TYPE_CHECKING:
    from compdbg.compilers.pytorch.recorder import Recorder
    from compdbg.model import Call, Compile, Finding, Run
    from compdbg.model.prediction import Prediction
    from compdbg.ui.panel import Panel


class Recording:
    """The calls and compiles of a program, and what went wrong in them.

    `record`, `postmortem`, `inspect` and `load` make one. It shows as the panel in a notebook, and prints as a report.
    """

    def __init__(self, run: Run, recorder: Recorder | None = None) -> None:
        self._settled = run
        self._recorder = recorder
        self._changes = -1

    @property
    def _run(self) -> Run:
        """The model, brought up to date if the recording is still going on."""
        if self._recorder is not None and self._changes != self._recorder.changes:
            self._changes = self._recorder.changes
            self._settled = _diagnosed(self._recorder.snapshot())
        return self._settled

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

    def save(self, path: str | os.PathLike[str]) -> None:
        """Saves in the format that the suffix names."""
        from compdbg.bundle.saving import save

        save(self._run, path)

    def panel(self) -> Panel:
        """The widget that shows this recording."""
        from compdbg.ui.panel import Panel

        return Panel(self)

    def _why_no_probes(self) -> str | None:
        return "This recording holds no code to run."

    def _stop(self) -> None:
        recorder, self._recorder = self._recorder, None
        if recorder is not None:
            self._settled = _diagnosed(recorder.stop())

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


def start_recording(cold: bool = False) -> Recording:
    """A recording that goes on until its `_stop` is called."""
    from compdbg.compilers.pytorch.recorder import Recorder
    from compdbg.model import Run

    recorder = Recorder(cold)
    recorder.start()
    return Recording(Run("recording"), recorder)


@contextmanager
def record(*, cold: bool = False) -> Iterator[Recording]:
    """Records the compiled functions that run within the `with` block. Exceptions pass through.

    `cold` empties Dynamo's cache and bypasses the disk caches, so that every stage runs again.
    """
    recording = start_recording(cold)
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

    return Recording(_diagnosed(explain(error)))


def inspect(compiled: object) -> Recording:
    """Reads what Dynamo's cache holds for a function or module that is already compiled."""
    from compdbg.compilers.pytorch.postmortem import inspect_cache

    return Recording(_diagnosed(inspect_cache(compiled)))


def load(path: str | os.PathLike[str], trust: bool = False) -> Recording:
    """Opens a saved recording. Code that it holds runs only in probes, and only with `trust`."""
    from compdbg.loading import read

    return Recording(read(path).run)
