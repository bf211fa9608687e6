"""`%compdbg on`: a recording of many cells, which says under each one what it found there."""

from dataclasses import replace
from typing import Any

from compdbg.analysis.diagnose.causes import reordered
from compdbg.api.opening import start_recording
from compdbg.errors import CompdbgError
from compdbg.magic.rewrites import CellRun, is_outdated
from compdbg.model import FAULTS, Finding, Run
from compdbg.model.fault import fault_of


class Continuous:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._cells: list[CellRun] = []
        self._notices: dict[int, Finding] = {}
        """By the number of the cell that got it."""
        self._first: Finding | None = None
        self._known: tuple[Finding, ...] = ()
        self.recording = start_recording()
        self.recording.arrange(self._arranged)
        shell.events.register("post_run_cell", self._after_cell)

    def stop(self) -> None:
        self._shell.events.unregister("post_run_cell", self._after_cell)
        self.recording.stop()

    def lead_with(self, cell: int | None) -> None:
        """Puts the finding of a cell's notice first; by default, that of the latest notice which still holds."""
        if cell is not None and cell not in self._notices:
            known = ", ".join(map(str, self._notices))
            raise CompdbgError(f"cell {cell} got no notice; " + (f"these did: {known}" if known else "none has yet"))
        self._first = None if cell is None else self._notices[cell]
        self.recording.arrange(self._arranged)

    def _after_cell(self, result: Any) -> None:
        if result is None or result.error_before_exec is not None:
            return
        if result.error_in_exec is not None:
            self.recording.error_escaped(result.error_in_exec)
        run, start = self.recording.run, self._cells[-1].calls.stop if self._cells else 1
        number = result.execution_count or self._shell.execution_count
        code = self._shell.transform_cell(result.info.raw_cell)
        cell = CellRun(number, getattr(result.info, "cell_id", None), code, range(start, run.call_count + 1))
        self._cells.append(cell)
        new = [each for each in run.findings if not each.expected and self._is_news(run, each, cell)]
        new = sorted({id(each): each for each in (_root(run, each) for each in new)}.values(), key=_is_mild)
        self._known = run.findings
        if new:
            self._notices[number], self._first = new[0], None
            more = f" (and {len(new) - 1} more)" if len(new) > 1 else ""
            print(f"compdbg: {new[0].title}{more}. Run %compdbg to see why, or later %compdbg --cell {number}.")
        self.recording.arrange(self._arranged)

    def _is_news(self, run: Run, finding: Finding, cell: CellRun) -> bool:
        """It is new, it has cost another compile, or it has failed another call."""
        is_known = any(each.is_same(finding) and each.compiles == finding.compiles for each in self._known)
        return not is_known or (
            finding.kind in FAULTS and any(each in cell.calls for each in _calls_with(run, finding))
        )

    def _arranged(self, run: Run) -> Run:
        """The finding of the latest notice comes first, and those of code that has been rewritten come last."""
        findings = [
            replace(each, outdated=is_outdated(run, each, _calls_with(run, each), self._cells)) for each in run.findings
        ]
        noticed = [at for each in reversed(self._notices.values()) if (at := run.position_of(each)) is not None]
        first = run.position_of(self._first)
        first = next((at for at in noticed if not findings[at].outdated), None) if first is None else first
        return replace(run, findings=reordered(findings, lambda at: (at != first, findings[at].outdated)))


def _root(run: Run, finding: Finding) -> Finding:
    return finding if finding.because is None else _root(run, run.findings[finding.because])


def _is_mild(finding: Finding) -> bool:
    return finding.kind not in FAULTS


def _calls_with(run: Run, finding: Finding) -> list[int]:
    """The numbers of calls in which a finding showed. A graph break does in each call that runs its frame."""
    numbers = [finding.call, *(each.call for each in run.compiles if each.id in finding.compiles)]
    if finding.kind in FAULTS:
        failed = ((call, run.failure_of(call)) for call in run.calls)
        same = (
            call for call, its in failed if its and (its.source, fault_of(its)) == (finding.source, fault_of(finding))
        )
        numbers = [finding.call, *(call.last or call.number for call in same)]
    elif finding.kind == "graph_break":
        served = (call for call in run.calls if any(each.compile in finding.compiles for each in call.visits))
        numbers += [call.last or call.number for call in served]
    return [each for each in numbers if each]
