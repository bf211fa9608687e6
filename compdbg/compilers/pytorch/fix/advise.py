"""Looks for changes that cure a recording's findings, by trying them in workers."""

import os

from compdbg.analysis.diagnose import diagnose
from compdbg.analysis.sizes import last_call
from compdbg.compilers.pytorch.fix.all_findings import AllFindings, function_with
from compdbg.compilers.pytorch.fix.attempts import Attempts
from compdbg.compilers.pytorch.fix.exports.search import advise_export
from compdbg.compilers.pytorch.fix.one_finding import OneFinding
from compdbg.compilers.pytorch.judge.trials.replays import Replays
from compdbg.compilers.pytorch.judge.trials.reruns import WITHIN, Reruns
from compdbg.compilers.pytorch.judge.trials.trials import SearchCancelledError, UntriableError
from compdbg.compilers.pytorch.replay.program.program import Program
from compdbg.errors import CompdbgError
from compdbg.model import Finding, Run
from compdbg.model.options import ReplayOptions
from compdbg.model.results.fix import Fixes
from compdbg.model.text import listed

_RERUN = "`--rerun`, or `rerun=True`,"


def advise(run: Run, program: Program, options: ReplayOptions) -> Fixes:
    if WITHIN in os.environ:
        raise SystemExit
    if not run.findings and options.function is None:
        return Fixes(message="Nothing to fix: the recording has no findings.")
    chosen = options.finding or (None if options.function else run.findings[0])
    compile = run.compile_by_id.get(chosen.compile or "") if chosen else None
    if chosen and compile and compile.backend == "export":
        return advise_export(run, program, chosen, options)
    if not (findings := _by_function(run, options)):
        return Fixes(message=f"Nothing to fix: {last_call(run, options.function).function} has no findings.")
    attempts = Attempts((Reruns if options.rerun else Replays)(run, program, options))
    function, finding = next(iter(findings.items()))
    search = AllFindings(attempts, findings) if options.all else OneFinding(attempts, function, finding)
    subject = "the whole program" if options.all else finding.title
    try:
        message = search.run()
    except (SearchCancelledError, KeyboardInterrupt):
        message = f"Cancelled while looking for a fix for: {subject}"
    except UntriableError as error:
        may_help = not options.rerun and "not to blame" not in str(error)
        message = f"No fix could be tried for: {subject}\n{error}" + f" {_RERUN} tries the real program." * may_help
    fixes = search.fixes()
    if attempts.left_for_rerun and (not fixes or options.all):
        message += f"\nOnly {_RERUN} can try this: {listed(attempts.left_for_rerun, quoted=False)}."
    elif fixes and attempts.trials.doubt and not options.rerun:
        message += f"\nThe worker's copy differs from the program, so only {_RERUN} can verify a fix."
    shown = {fix.summary for fix in fixes if not fix.verified}
    shown |= {part for fix in fixes if options.all for part in attempts.rejected if part in fix.summary}
    return Fixes(fixes, message, attempts.rejections(shown), None if options.all else finding)


def _by_function(run: Run, options: ReplayOptions) -> dict[str, Finding]:
    """The functions to work on, each with the first of its findings."""
    if options.finding is not None:
        if (name := function_with(run, options.finding)) is None:
            raise CompdbgError(f"no recorded call has this finding, so no fix can be tried: {options.finding.title}")
        return {name: options.finding}
    name = last_call(run, options.function).function
    found: dict[str, Finding] = {}
    if options.function is not None:
        # A failure of another function's may have absorbed one of this function's that has the same cause.
        calls = [call for call in run.calls if call.function == name]
        compiles = {each.id for call in calls for each in run.compiles_of(call)}
        run = diagnose(run.with_failures_of({call.number for call in calls}, compiles))
    for finding in run.findings:
        own = function_with(run, finding)
        if own and (own == name or (options.all and not options.function)) and not (options.all and finding.outdated):
            found.setdefault(own, finding)
    return found
