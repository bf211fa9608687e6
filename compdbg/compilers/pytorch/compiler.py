"""torch as a `Compiler`. Its parts are imported when they are needed, so that files open without torch."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields

from compdbg.analysis.outcome import what_happened
from compdbg.compilers.pytorch.runner.copy.program import Program, why_not_here
from compdbg.errors import CompdbgError
from compdbg.model import Run
from compdbg.model.compiler import Attachments, Compiler, KeptProgram, Recorded
from compdbg.model.holdings import Holdings, Redactor
from compdbg.model.options import Calls, RecordOptions, ReplayOptions
from compdbg.model.results.fix import Fix, Fixes, Rewrite
from compdbg.model.results.forecast import Forecast
from compdbg.model.results.outcome import Outcome
from compdbg.model.results.profile import Profile
from compdbg.model.results.reproduction import Reproduction
from compdbg.model.results.sizemap import SizeMap
from compdbg.model.tie import Tie


class Torch(Compiler):
    name = "torch"
    suffixes = ()
    """It takes whatever Python can run."""

    def record(self, target: str, arguments: Sequence[str], options: RecordOptions) -> Recorded:
        from compdbg.compilers.pytorch.runner.command.scripting import record_script

        found, status = record_script([target, *arguments], options)
        why = " ".join(found.unrecorded) or what_happened(found.run.with_status(status))
        lacking = KeptProgram(refusal=f"this recording holds no code to run. {why}".strip(". "))
        return Recorded(found.run, KeptPython(found.program) if found.program else lacking, status, found.unrecorded)

    def verify(
        self, words: Sequence[str], stop_after: int | None, edits: Sequence[Rewrite], options: ReplayOptions
    ) -> Fix:
        """Judges an edit of the program that a command runs, which needs no recording."""
        from compdbg.compilers.pytorch.fix.verify import verify_script
        from compdbg.compilers.pytorch.record.support import require_installed_torch

        require_installed_torch()
        return verify_script(words, stop_after, edits, options)

    def read_log(self, lines: Sequence[str]) -> Run | None:
        from compdbg.compilers.pytorch.logs.pasted import read_pasted

        return read_pasted(lines)

    def open(self, run: Run, attachments: Attachments) -> KeptProgram:
        program = Program.from_attachments(attachments)
        return KeptPython(program) if program else KeptProgram(attachments)

    def reproduce(self, run: Run, may_run: bool, progress: Callable[[str], None]) -> Reproduction:
        from compdbg.compilers.pytorch.reproduce.reproduce import reproduce

        return reproduce(run, may_run, progress)


class KeptPython(KeptProgram):
    honours = tuple(each.name for each in fields(ReplayOptions))

    def __init__(self, copy: Program) -> None:
        self.copy = copy

    def refusal(self) -> str | None:
        return why_not_here(self.copy)

    def probe(self, run: Run, sizes: Mapping[str, object], options: ReplayOptions) -> Outcome:
        from compdbg.compilers.pytorch.probe.probe import probe

        return probe(_called(run), self.copy, sizes, options)

    def explore(self, run: Run, ranges: Mapping[str, object], options: ReplayOptions) -> SizeMap:
        from compdbg.compilers.pytorch.explore.explore import explore

        return explore(_called(run), self.copy, ranges, options)

    def advise(self, run: Run, options: ReplayOptions) -> Fixes:
        from compdbg.compilers.pytorch.fix.advise import advise
        from compdbg.compilers.pytorch.fix.restoring import for_real_files

        fixes = advise(run, self.copy, options)
        return for_real_files(fixes) if run.redacted else fixes

    def verify(self, run: Run, edits: Sequence[Rewrite], options: ReplayOptions) -> Fix:
        from compdbg.compilers.pytorch.fix.verify import verify

        return verify(run, self.copy, edits, options)

    def takes_wish_for_rerun(self) -> bool:
        wish, self.copy.awaits_rerun = self.copy.awaits_rerun, False
        return wish

    def ties(self) -> Sequence[Tie]:
        return self.copy.ties

    def forecast(self, run: Run, calls: Calls, options: ReplayOptions) -> Forecast:
        from compdbg.compilers.pytorch.forecast.forecast import forecast

        return forecast(_called(run), self.copy, calls, options)

    def profile(self, run: Run, sizes: Mapping[str, object], options: ReplayOptions) -> Profile:
        from compdbg.compilers.pytorch.profile.profile import profile

        return profile(_called(run), self.copy, sizes, options)

    def holdings(self) -> Holdings:
        return self.copy.holdings()

    def attachments(self, redactor: Redactor) -> Attachments | None:
        return self.copy.attachments(redactor)

    def release(self) -> None:
        # Nothing may be imported within the garbage collector, and without the pool there is no worker.
        if pool := sys.modules.get(f"{__package__}.runner.pool"):
            pool.release_later(self.copy)


def _called(run: Run) -> Run:
    if any(each.backend == "export" for call in run.calls[:1] for each in run.compiles_of(call)):
        raise CompdbgError("an exported model cannot be run at other sizes; `whatif` says which inputs fit it")
    return run


def kept(program: Program | None) -> KeptProgram:
    return KeptPython(program) if program else KeptProgram()
