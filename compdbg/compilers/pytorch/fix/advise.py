"""Looks for changes that cure a recording's findings, and words what came of it."""

import os
from collections.abc import Iterable
from dataclasses import replace

from compdbg.analysis.diagnose import diagnose
from compdbg.analysis.outcome import what_happened
from compdbg.analysis.sizes import last_call
from compdbg.compilers.pytorch.fix.change import Loss
from compdbg.compilers.pytorch.fix.cures.candidates import candidates
from compdbg.compilers.pytorch.fix.edits import UneditableError
from compdbg.compilers.pytorch.fix.exports.candidates import ExportCures
from compdbg.compilers.pytorch.fix.search import Search, function_with
from compdbg.compilers.pytorch.judge.exports.trials import Exports
from compdbg.compilers.pytorch.judge.trials.replays import Replays
from compdbg.compilers.pytorch.judge.trials.reruns import Reruns
from compdbg.compilers.pytorch.judge.trials.trials import (
    OwnMistakeError,
    SearchCancelledError,
    Trials,
    UntriableError,
)
from compdbg.compilers.pytorch.runner.command.command import WITHIN, command_of, is_what_reruns
from compdbg.compilers.pytorch.runner.copy.program import Program
from compdbg.errors import CompdbgError
from compdbg.model import Finding, Run
from compdbg.model.kinds import WhyNone
from compdbg.model.options import ReplayOptions
from compdbg.model.results.fix import Fixes, Rejected
from compdbg.model.text import counted, listed

RERUN = "`--rerun`, or `rerun=True`,"


def advise(run: Run, program: Program, options: ReplayOptions) -> Fixes:
    if is_what_reruns(program):
        raise SystemExit
    if WITHIN in os.environ:
        return Fixes(message="No fix is tried while the program runs again.", why_none="not_tried")
    outside = [each for each in run.findings if _lies_outside_calls(each) and options.finding in (None, each)]
    if not outside or options.function:
        return _for_calls(run, program, options)
    left = "\n\n".join(map(_left_to_the_user, outside))
    if options.finding or all(each.expected or each in outside for each in run.findings):
        return Fixes(message=left, finding=None if options.all else outside[0], why_none="no_known_cure")
    fixes = _for_calls(run, program, options)
    return Fixes(fixes, f"{left}\n\n{fixes.message}", fixes.rejected, fixes.finding, fixes.why_none)


def _lies_outside_calls(finding: Finding) -> bool:
    """A trial makes the compiled calls again, so it cannot show that such a finding is gone."""
    return finding.kind == "misuse" or (
        finding.kind == "error" and not (finding.stage or finding.call or finding.compile)
    )


def _left_to_the_user(finding: Finding) -> str:
    line = [f"  {finding.source}    {finding.source.text or ''}".rstrip()] if finding.source else []
    hints = [f"to try (untested): {hint}" for hint in finding.hints]
    return "\n".join([f"No fix is tried for what lies outside the compiled calls: {finding.title}", *line, *hints])


def _for_calls(run: Run, program: Program, options: ReplayOptions) -> Fixes:
    within = (each for each in run.findings if not _lies_outside_calls(each))
    first = options.finding or (None if options.function else next(within, None))
    compile = run.compile_by_id.get(first.compile or "") if first else None
    if first and compile and compile.backend == "export":
        exports = Exports(run, program, compile, options)
        return _answer(Search(exports, ExportCures(exports)), exports, {compile.function: first}, False)[0]
    if not (findings := _by_function(run, options)):
        if run.ending or not run.compiles:
            return Fixes(message=f"No fix could be tried. {what_happened(run)}".strip(), why_none="not_tried")
        return Fixes(message=_not_needed(run, options), why_none="not_needed")
    may_rerun = program.runs_again
    if may_rerun and not _suits_a_copy(run, program, findings):
        options = replace(options, rerun=True)
    trials = trials_for(run, program, options)
    search = Search(trials, candidates, may_rerun)
    fixes, lacks = _answer(search, trials, findings, options.all)
    if not (search.has_handed_over or (lacks and may_rerun)) or options.is_cancelled:
        return fixes
    reruns = trials_for(run, program, replace(options, rerun=True))
    again = _answer(Search(reruns, candidates), reruns, findings, options.all)[0]
    is_verified = any(fix.verified for fix in again)
    if search.has_handed_over and not (is_verified or options.is_cancelled):
        fixes = _answer(Search(trials, candidates), trials, findings, True)[0]
    if is_verified or not fixes:
        return again
    if again.why_none == "not_tried":
        return fixes
    # The rerun has been made, so the answer no longer asks for one.
    heading = _heading(fixes.finding.title if fixes.finding else "", trials, options.all, bool(fixes[-1].library_patch))
    rejected = {each.summary: each for each in (*fixes.rejected, *again.rejected)}
    untaken = [each for summary, each in rejected.items() if all(summary not in fix.summary for fix in fixes)]
    return Fixes(fixes, heading, untaken, fixes.finding)


def _suits_a_copy(run: Run, program: Program, functions: Iterable[str]) -> bool:
    """A copy has one process, and cannot tell when a library that compiles for the user reads a setting."""
    is_handed_over = any(caller.compiled_at and caller.compiled_at.source.package for caller in run.callers)
    return not (program.elsewhere or is_handed_over) and all(program.has_calls_of(run, name) for name in functions)


def trials_for(run: Run, program: Program, options: ReplayOptions) -> Trials:
    replays = Replays(run, program, options)
    if not options.rerun:
        return replays
    return Reruns(run, replays.texts, options, command_of(program, replays.texts), program.about.check)


def _answer(search: Search, trials: Trials, findings: dict[str, Finding], whole: bool) -> tuple[Fixes, bool]:
    """Also whether a replay fell short of what the real program could tell."""
    function, finding = next(iter(findings.items()))
    subject, message = "the whole program" if whole else finding.title, None
    may_rerun, is_untriable = isinstance(trials, Replays), False
    try:
        search.run(findings if whole else {function: finding}, whole)
    except (SearchCancelledError, KeyboardInterrupt):
        message, may_rerun = f"Cancelled while looking for a fix for: {subject}", False
    except UneditableError as error:
        message = f"No fix could be written for: {subject}\n{error}."
    except UntriableError as error:
        message = f"No fix could be tried for: {subject}\n{error}"
        if is_untriable := may_rerun and not isinstance(error, OwnMistakeError):
            message += f" {RERUN} tries the real program."
    fixes, tries = search.fixes(), search.attempts
    why_none: WhyNone | None = None
    if fixes:
        message = message or _heading(subject, trials, whole, bool(fixes[-1].library_patch))
    elif message or (tries.left_for_rerun and not tries.count):
        message, why_none = message or f"No fix could be tried for: {subject}", "not_tried"
    elif tries.count:
        tried = counted(len(tries.rejected) or tries.count, "change")
        message, why_none = f"No fix for: {subject}\nOf the {tried} that compdbg tried, none worked.", "all_failed"
    else:
        message, why_none = f"No fix for: {subject}\nNo cure is known for this cause.", "no_known_cure"
    if why_none in ("all_failed", "no_known_cure"):
        message += " `verify` judges an edit of your own."
    if tries.left_for_rerun and (not fixes or whole):
        message += f"\nOnly {RERUN} can try this: {listed(tries.left_for_rerun, quoted=False)}."
    elif fixes and trials.distrust and may_rerun:
        message += f"\nThe worker's copy differs from the program, so only {RERUN} can verify a fix."
    rejected = [Rejected(summary, why.rstrip(".")) for summary, why in tries.rejected.items()]
    is_open = not any(fix.verified for fix in fixes)
    may_do_better = all(fix.workaround for fix in fixes) and Loss.NOTHING in tries.left_for_rerun.values()
    is_short = (
        may_do_better
        or (tries.left_for_rerun and (is_open or whole))
        or (is_open and (trials.distrust or tries.troubles))
    )
    answer = Fixes(fixes, message, rejected, None if whole else finding, why_none)
    return answer, may_rerun and bool(is_untriable or is_short)


def _heading(subject: str, trials: Trials, whole: bool, in_library: bool) -> str:
    if not whole:
        return f"Fixes for: {subject}\nEach was tried on {trials.extent}."
    last = " The last also needs its patch for the library." if in_library else ""
    return f"One patch for the whole program, tried on {trials.extent}.{last}"


def _not_needed(run: Run, options: ReplayOptions) -> str:
    whose = last_call(run, options.function).function if options.function else "the recording"
    if expected := [at for at, finding in enumerate(run.findings) if finding.expected]:
        anyway = f"`--finding {expected[0]}`, or `finding={expected[0]}`, looks for a change all the same."
        return f"Nothing to fix: {whose} has no findings but those of a healthy program. {anyway}"
    return f"Nothing to fix: {whose} has no findings."


def _by_function(run: Run, options: ReplayOptions) -> dict[str, Finding]:
    """The functions to work on, each with the first of its findings that needs a fix."""
    if options.finding is not None:
        return {_function_of(run, options.finding): options.finding}
    if options.function is not None:
        # A failure of another function's may have absorbed one of this function's that has the same cause.
        name = last_call(run, options.function).function
        calls = [call for call in run.calls if call.function == name]
        compiles = {compile.id for call in calls for compile in run.compiles_of(call)}
        run = diagnose(run.with_failures_of({call.number for call in calls}, compiles))
    wanted = [
        it for it in run.findings if not (it.expected or _lies_outside_calls(it) or (options.all and it.outdated))
    ]
    found: dict[str, Finding] = {}
    for finding in wanted:
        own = function_with(run, finding)
        if own and (options.function is None or own == name):
            found.setdefault(own, finding)
    return found or ({_function_of(run, wanted[0]): wanted[0]} if wanted and options.function is None else {})


def _function_of(run: Run, finding: Finding) -> str:
    if (name := function_with(run, finding)) is None:
        raise CompdbgError(f"no recorded call has this finding, so no fix can be tried: {finding.title}")
    return name
