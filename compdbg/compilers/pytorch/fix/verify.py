"""Judges an edit that the user wrote, by the same trials and the same verdict as a fix of ours."""

import ast
import os
from collections.abc import Sequence
from dataclasses import replace

from compdbg.compilers.pytorch.facts.sources import running_shell
from compdbg.compilers.pytorch.fix.advise import RERUN, trials_for
from compdbg.compilers.pytorch.fix.origins import cover_sites
from compdbg.compilers.pytorch.judge.evidence import Evidence
from compdbg.compilers.pytorch.judge.gains import gains
from compdbg.compilers.pytorch.judge.patch import Patch, short_path
from compdbg.compilers.pytorch.judge.reach import written_by_hand
from compdbg.compilers.pytorch.judge.trials.reruns import Reruns
from compdbg.compilers.pytorch.judge.trials.trials import SearchCancelledError, Trials, UntriableError
from compdbg.compilers.pytorch.judge.verdict import Verdict, fix_from, verdict
from compdbg.compilers.pytorch.runner.command.command import WITHIN, Command
from compdbg.compilers.pytorch.runner.command.script_finding import launch_of
from compdbg.compilers.pytorch.runner.copy.program import Program
from compdbg.formats.patches import lines_of, unified
from compdbg.model import Run
from compdbg.model.options import ReplayOptions
from compdbg.model.results.fix import Fix, Rewrite
from compdbg.model.text import counted, listed
from compdbg.process import standard_input

_BETTER = {
    "faults": "a fault is gone",
    "compiles": "fewer compiles",
    "graph_breaks": "fewer graph breaks",
    "operations": "more is compiled",
}
_WORSE = {
    "faults": "a new fault",
    "compiles": "more compiles",
    "graph_breaks": "more graph breaks",
    "operations": "less is compiled",
}


def verify(run: Run, program: Program, edits: Sequence[Rewrite], options: ReplayOptions) -> Fix:
    """A script that compdbg has started runs again without being asked, since that is the surest way."""
    if WITHIN in os.environ:
        raise SystemExit
    trials = trials_for(run, program, replace(options, rerun=options.rerun or program.script is not None))
    return _judged(trials, edits)


def verify_script(
    words: Sequence[str], stop_after: int | None, edits: Sequence[Rewrite], options: ReplayOptions
) -> Fix:
    script = replace(launch_of(words), stop_after=stop_after, stdin=standard_input.read_ahead())
    fix = _judged(Reruns(Run("program"), {}, options, Command(os.getcwd(), {}, script), False), edits)
    extent = f"; judged on the first {counted(stop_after, 'compiled call')} alone" if stop_after else ""
    return replace(fix, summary=fix.summary + extent)


def _judged(trials: Trials, edits: Sequence[Rewrite]) -> Fix:
    diff = "".join(unified(short_path(edit.file), lines_of(edit.old), lines_of(edit.new), 3) for edit in edits)
    draft = Fix("", "", "", False, diff, tried=trials.tried, is_users=True)
    control, trial = Evidence(), Evidence()
    try:
        patch, data = _patch_of(edits)
        trials.admit(patch, data)
        control = _control(trials)
        trials.options.tell("Trying your edit")
        trial = trials.trial(patch)
        patch = tuple(file for file in patch if trials.has_read(file.name))
        read = next(filter(trials.has_read, data), None)
        caveat = read and f"the program reads {short_path(read)}, and only an edit of Python code can be tried"
        if not any(file.alignment.changed != ([], []) for file in patch):
            caveat = caveat or "it changes no code that the program runs"
        if not trial.counterexample and (trial.run or trial.trouble):
            trial = trials.with_other_inputs(patch, trial)
        if control.trouble and not control.crashed:
            caveat = f"the program could not be tried without it: {control.trouble}"
        judged = verdict(control, trial, caveat=caveat)
    except (SearchCancelledError, KeyboardInterrupt):
        judged = Verdict(doubt="it was cancelled")
    except UntriableError as error:
        judged = Verdict(doubt=str(error))
    draft = replace(draft, summary=_summary(judged, control, trial), workaround=_is_workaround(control, trial))
    fix = fix_from(draft, judged, control, trial, trials.run)
    if trials.tried == "replay" and fix.same_results is None and not (trial.faults or trials.options.is_cancelled):
        return replace(fix, doubt=f"{fix.doubt} {RERUN} tries the real program.")
    return fix


def _patch_of(edits: Sequence[Rewrite]) -> tuple[Patch, list[str]]:
    """The edit of Python code, and the other files that it changes."""
    patch, others = [], []
    for edit in edits:
        is_code = edit.file.endswith(".py") or not os.path.isabs(edit.file)
        if is_code and _syntax_error(edit.old) is None:
            if error := _syntax_error(edit.new):
                raise UntriableError(f"with it, {short_path(edit.file)} is no longer Python: {error}")
            patch.append(replace(written_by_hand(edit.file, edit.old, edit.new), imports=_imports_for(edit.file)))
        else:
            others.append(edit.file)
    return tuple(patch), others


def _imports_for(file: str) -> tuple[str, ...]:
    """A cell has the imports of all the cells that have run."""
    shell = None if os.path.isabs(file) else running_shell()
    cells = [text for text in shell.history_manager.input_hist_parsed if not _syntax_error(text)] if shell else []
    statements = (statement for text in cells for statement in ast.parse(text).body)
    return tuple(dict.fromkeys(ast.unparse(it) for it in statements if isinstance(it, ast.Import | ast.ImportFrom)))


def _syntax_error(text: str) -> str | None:
    try:
        ast.parse(text)
    except (SyntaxError, ValueError) as error:
        return str(error).replace("<unknown>, ", "")
    return None


def _control(trials: Trials) -> Evidence:
    functions = list(dict.fromkeys(call.function for call in trials.run.calls))
    run = trials.start(functions)
    for name in functions:
        cover_sites(trials, run, name)
    return trials.control(any(finding.kind == "wrong_result" for finding in run.findings))


def _summary(judged: Verdict, control: Evidence, trial: Evidence) -> str:
    results = {True: "the same results", False: "other results", None: "its results are not known to be the same"}
    moved = gains(control, trial) if trial.totals else {}
    # The time of a call has its own place in a fix's heading.
    words = [
        (_BETTER if is_better else _WORSE)[measure] for measure, is_better in moved.items() if measure != "call_seconds"
    ]
    if trial.totals and not words and not trial.faults:
        words = ["no change in what is compiled"]
    return "; ".join(filter(None, (results[judged.same_results], listed(words, quoted=False))))


def _is_workaround(control: Evidence, trial: Evidence) -> bool:
    moved = gains(control, trial)
    if not (control.totals and trial.totals) or trial.faults:
        return False
    is_more_eager = not set(trial.eager_work) <= set(control.eager_work) and not moved.get("graph_breaks")
    is_allowed = control.count("recompile_limit") > trial.count("recompile_limit") and not moved.get("compiles")
    return is_more_eager or is_allowed or moved.get("operations") is False
