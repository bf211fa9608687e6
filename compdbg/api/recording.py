"""The `Recording`: one run, the program that was kept with it, and the questions that can be put to both."""

import os
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, Protocol

from compdbg.analysis.diagnose import diagnose
from compdbg.analysis.diff import Diff, compare
from compdbg.analysis.predict import predict
from compdbg.analysis.sizes import resolve
from compdbg.api.cells import CellText
from compdbg.api.saving import save
from compdbg.errors import CompdbgError
from compdbg.formats.privacy.evidence import variables_of
from compdbg.formats.privacy.masks import StandIns
from compdbg.formats.privacy.redaction import Redaction
from compdbg.formats.privacy.sharing import shareable
from compdbg.model import Call, Compile, Finding, Run
from compdbg.model.compiler import KeptProgram
from compdbg.model.finding import Outlook
from compdbg.model.holdings import Holdings
from compdbg.model.kinds import Depth, Mode
from compdbg.model.options import Calls, Factories, ReplayOptions
from compdbg.model.results.fix import Advice, Fix, Fixes
from compdbg.model.results.forecast import Forecast
from compdbg.model.results.outcome import Outcome
from compdbg.model.results.prediction import Prediction
from compdbg.model.results.profile import Profile
from compdbg.model.results.reproduction import Reproduction
from compdbg.model.results.sizemap import SizeMap
from compdbg.model.tie import Tie
from compdbg.ui.text import report, summary

if TYPE_CHECKING:
    from compdbg.ui.panel import Panel

_MAX_LISTED = 12
_SPELLINGS = {"executor": "executor= (--scheduler)", "depth": "depth= (--depth)"} | {
    name: f"{name}= (--{name})" for name in ("finding", "all", "rerun")
}
_UNTRUSTED = "the code in a bundle runs only if you trust it: pass --trust, or trust=True to compdbg.load"
_UNPARTED = "The code for probes was left out, since its values cannot be taken out of it. `values=True` keeps both."


class LiveRun(Protocol):
    """A run that is still being recorded."""

    changes: int
    """It grows whenever there is something new."""

    def snapshot(self) -> Run: ...

    def stop(self) -> Run: ...

    def error_escaped(self, error: BaseException) -> None: ...


class Recording:
    """The calls and compiles of a program, and what went wrong in them.

    `record`, `postmortem`, `inspect` and `load` make one. It shows as the panel in a notebook, and prints as a report.
    """

    def __init__(
        self, run: Run, program: KeptProgram | None = None, live: LiveRun | None = None, is_trusted: bool = True
    ) -> None:
        self.program = program or KeptProgram()
        self.is_trusted = is_trusted
        self._settled, self._live, self._changes = run, live, -1
        self._lock = threading.RLock()
        self._diagnosed = run
        self._arranged: Callable[[Run], Run] = lambda run: run
        weakref.finalize(self, self.program.release).atexit = False

    @property
    def run(self) -> Run:
        """The model, brought up to date if the recording is still going on."""
        if self._live is not None and self._changes != self._live.changes:
            self._changes = self._live.changes
            self._settle(self._live.snapshot())
        return self._settled

    @property
    def calls(self) -> tuple[Call, ...]:
        """The calls that were kept: those that compiled or failed, and the distinct ones up to a cap."""
        return self.run.calls

    @property
    def compiles(self) -> tuple[Compile, ...]:
        return self.run.compiles

    @property
    def findings(self) -> tuple[Finding, ...]:
        """Worst first."""
        return self.run.findings

    @property
    def outlook(self) -> Outlook:
        return self.run.outlook

    @property
    def ties(self) -> tuple[Tie, ...]:
        """The sizes that move together, as far as the guards, the calls and earlier probes have shown."""
        return self.run.ties

    def whatif(self, sizes: Mapping[str, object] | None = None, *, function: str | None = None) -> Prediction:
        """Predicts from the guards what a call at these sizes would do. It compiles and runs nothing."""
        run = self.run
        return predict(run, resolve(run, {} if sizes is None else sizes, function))

    def probe(
        self,
        sizes: Mapping[str, object] | None = None,
        *,
        mode: Mode = "replay",
        depth: Depth = "run",
        function: str | None = None,
        inputs: Factories | None = None,
        timeout: float | None = None,
        rerun: bool = False,
        progress: Callable[[str], None] | None = None,
        cancel: threading.Event | None = None,
    ) -> Outcome:
        """Really makes the call at these sizes, in a worker process that first has to reproduce the recording.

        `replay` makes the recorded calls first, `fresh` starts from nothing, and `static` makes every size concrete.
        `depth="node"` lowers only the node that failed, where that is enough to tell whether it fails again.
        Tensors repeat their recorded values, unless `inputs` has a function for one, which is given the shape.
        `rerun` lets a notebook's cells run again where the worker's copy falls short; so for every question.
        """
        options = ReplayOptions(
            function, mode, depth, inputs, timeout=timeout, progress=progress, cancel=cancel, rerun=bool(rerun)
        )
        try:
            outcome = self._runnable(options).probe(self.run, {} if sizes is None else sizes, options)
        except KeyboardInterrupt:
            raise KeyboardInterrupt("the probe was stopped, and the recording can be probed again") from None
        if not options.is_cancelled:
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
        rerun: bool = False,
        progress: Callable[[SizeMap], None] | None = None,
        cancel: threading.Event | None = None,
    ) -> SizeMap:
        """Divides ranges of sizes into regions, each with the compile that serves it and what running it gave.

        A value that is not a range is set as in `whatif`. It compiles at `limit` points at most, in local workers or
        in those of `executor`. If it is cancelled or interrupted, it returns what it has found.
        """
        options = ReplayOptions(
            function,
            inputs=inputs,
            executor=executor,
            limit=limit,
            timeout=timeout,
            progress=progress,
            cancel=cancel,
            rerun=bool(rerun),
        )
        size_map = self._runnable(options).explore(self.run, ranges, options)
        self._add("maps", size_map)
        return size_map

    def forecast(
        self,
        calls: Calls,
        *,
        mode: Literal["fresh", "replay"] = "fresh",
        buckets: int = 8,
        function: str | None = None,
        limit: int = 100,
        timeout: float | None = None,
        rerun: bool = False,
        progress: Callable[[str], None] | None = None,
        cancel: threading.Event | None = None,
    ) -> Forecast:
        """Says at which of these calls torch would compile, fall back or fail, and how to warm it up for them.

        `calls` has the sizes of each call, as a list of dicts or as the path of a CSV or JSON file. They start
        from an empty cache, or with `mode="replay"` after the recorded calls. `buckets` is the most compiles to plan
        padding for.
        """
        options = ReplayOptions(
            function,
            mode,
            limit=limit,
            timeout=timeout,
            progress=progress,
            cancel=cancel,
            buckets=buckets,
            rerun=bool(rerun),
        )
        forecast = self._runnable().forecast(self.run, calls, options)
        self._add("forecast", forecast)
        return forecast

    def profile(
        self,
        sizes: Mapping[str, object] | None = None,
        *,
        function: str | None = None,
        inputs: Factories | None = None,
        timeout: float | None = None,
        rerun: bool = False,
        progress: Callable[[str], None] | None = None,
        cancel: threading.Event | None = None,
    ) -> Profile:
        """Times the call at these sizes in a worker, eagerly and compiled, and says which kernels and lines take it."""
        options = ReplayOptions(
            function, inputs=inputs, timeout=timeout, progress=progress, cancel=cancel, rerun=bool(rerun)
        )
        profile = self._runnable().profile(self.run, {} if sizes is None else sizes, options)
        if not options.is_cancelled:
            self._add("profiles", profile)
        return profile

    def advise(
        self,
        function: str | None = None,
        progress: Callable[[str], None] | None = None,
        cancel: threading.Event | None = None,
        *,
        finding: int | Finding | None = None,
        all: bool = False,
        rerun: bool = False,
    ) -> Fixes:
        """Tries changes against the recorded calls in workers. Returns those that work, the least costly first.

        `finding` is one of `findings`, or its position there. The default is the first. `all` looks for one patch
        that cures them all. `rerun` tries patches on the real script or cells, and so runs those again.
        If it is cancelled or interrupted, it returns what it has found.
        """
        if finding is not None and (function is not None or all):
            raise CompdbgError("a finding cannot be chosen together with a function, or with all findings")
        run = self.run
        options = ReplayOptions(
            function, progress=progress, cancel=cancel, finding=_chosen(run, finding), all=bool(all), rerun=bool(rerun)
        )
        fixes = self._runnable(options).advise(run, options)
        if fixes or not options.is_cancelled:
            with self._lock:
                position = self._settled.position_of(fixes.finding) or 0
                advice = Advice(fixes.message, fixes.rejected, position, bool(all), fixes.why_none)
                self._settled = replace(self._settled, fixes=tuple(fixes), advice=advice)
        return fixes

    def verify(
        self,
        patch: str | os.PathLike[str] | None = None,
        *,
        rerun: bool = False,
        progress: Callable[[str], None] | None = None,
        cancel: threading.Event | None = None,
    ) -> Fix:
        """Judges your own edit in workers: whether it keeps the results, and what it makes better or worse.

        `patch` is a unified diff, as text or a path. The default is the cells and files as they are now, against
        those of the recording. `rerun` runs the real script or cells again, for an edit that a replay cannot hold.
        """
        from compdbg.api.edits import RecordedTexts

        if patch is None:
            return self.verify_cells((), rerun=rerun, progress=progress, cancel=cancel)
        program, run = self._runnable(), self.run
        options = ReplayOptions(progress=progress, cancel=cancel, rerun=bool(rerun))
        return program.verify(run, RecordedTexts(run, program).patched(patch), options)

    def verify_cells(self, shown: Sequence[tuple[str, str]], rerun: bool = False, **control: Any) -> Fix:
        """For a panel whose editor has `shown` the text and the id of each cell, whether that has run or not."""
        from compdbg.api.edits import RecordedTexts

        program, run = self._runnable(), self.run
        edits = RecordedTexts(run, program).changes([CellText(text, identity) for text, identity in shown])
        return program.verify(run, edits, ReplayOptions(rerun=bool(rerun), **control))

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
        redaction = self.redaction(values)
        run, attachments = redaction.run(), self.program.attachments(redaction)
        if attachments is None:
            run = run.with_notes([_UNPARTED])
        return save(run, path, attachments, values, source, self.is_trusted, progress)

    def panel(self) -> "Panel":
        """The widget that shows this recording."""
        from compdbg.ui.panel import Panel

        return Panel(self)

    def redaction(self, values: bool = False) -> Redaction:
        """What takes the user's data out of anything that is saved."""
        return Redaction(self.run, self.program.holdings(), values)

    def refusal(self) -> str | None:
        """Why the program cannot be run again."""
        return self.program.refusal() or (None if self.is_trusted else _UNTRUSTED)

    def stop(self) -> None:
        live, self._live = self._live, None
        if live is not None:
            self._settle(live.stop())

    def error_escaped(self, error: BaseException) -> None:
        """The recorded block has ended in this error, which may come from a backward pass."""
        if self._live is not None:
            self._live.error_escaped(error)

    def arrange(self, arranged: Callable[[Run], Run]) -> None:
        """From now on `arranged` has the last word on the findings, as a notebook has on which of them still matter."""
        with self._lock:
            self._arranged, self._settled = arranged, arranged(self._diagnosed).with_results_of(self._settled)

    def _runnable(self, options: ReplayOptions | None = None) -> KeptProgram:
        if why := self.refusal():
            raise CompdbgError(why)
        if refused := [name for name in (options.given if options else ()) if name not in self.program.honours]:
            raise CompdbgError(f"{_SPELLINGS.get(refused[0], f'{refused[0]}=')} works only for a recording of torch")
        return self.program

    def _add(self, field: str, result: object) -> None:
        """A field that is no tuple keeps only the latest."""
        with self._lock:
            earlier = getattr(self._settled, field)
            results: Any = {field: (*earlier, result) if isinstance(earlier, tuple) else result}
            self._settled = replace(self._settled, **results).with_ties(self.program.ties())

    def _settle(self, run: Run) -> None:
        """Takes a newer run, and keeps the answers that workers have given."""
        self._diagnosed = diagnose(run)
        self.arrange(self._arranged)

    def __str__(self) -> str:
        return report(self.run)

    def __repr__(self) -> str:
        return f"<Recording: {summary(self.run)}>"

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> Any:
        from compdbg.ui.panel import mimebundle

        return mimebundle(self)


def _chosen(run: Run, finding: int | Finding | None) -> Finding | None:
    if finding is None:
        return None
    position = run.position_of(finding) if isinstance(finding, Finding) else finding
    if type(position) is not int or not 0 <= position < len(run.findings):
        known = "".join(f"\n  {at}: {each.title}" for at, each in enumerate(run.findings[:_MAX_LISTED]))
        asked = finding.title if isinstance(finding, Finding) else finding
        raise CompdbgError(f"there is no finding {asked!r}; " + (f"choose from:{known}" if known else "there is none"))
    return run.findings[position]


def diff(before: Recording, after: Recording) -> Diff:
    """What differs between two recordings: findings, compiles, guards, graphs and times."""
    if not (isinstance(before, Recording) and isinstance(after, Recording)):
        raise CompdbgError("diff takes two recordings; compdbg.load opens a file as one")
    # A string that a file of one would show is no secret in the other, which may lack the source that tells so.
    shown = [each for side in (before, after) for _, each in variables_of(side.redaction().run()) if type(each) is str]
    stand_ins = StandIns()

    def shareable_run(side: Recording) -> Run:
        held = side.program.holdings() or Holdings()
        return shareable(Redaction(side.run, replace(held, names=(*held.names, *shown)), False, stand_ins).run())

    return compare(shareable_run(before), shareable_run(after))
