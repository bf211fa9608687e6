"""Tells where a finding's compile was made in a thread that lacks the program's settings."""

from dataclasses import replace

from compdbg.analysis.diagnose.wording import sentences
from compdbg.model import Finding, Run
from compdbg.model.text import listed

_SET_BY_DYNAMIC = ("automatic_dynamic_shapes", "assume_static_by_default")
_HINT = "Make that setting in the thread that calls, before its first call. torch may keep settings for each thread."


def with_missed_settings(run: Run, finding: Finding) -> Finding:
    compile = run.compile_by_id.get(finding.compile or "")
    if compile is None or finding.expected or not any(it.in_thread and it.kept == compile.call for it in run.callers):
        return finding
    lacking = (name for name in run.options if name not in compile.options and not name.endswith(_SET_BY_DYNAMIC))
    if not (missed := [f"{name} = {run.options[name]}" for name in lacking]):
        return finding
    says = f"The main thread has {listed(missed, most=2)}, but the thread that made this compile did not."
    # A hint to make the setting would be no news.
    others = (hint for hint in finding.hints if not any(each in hint for each in missed))
    return replace(finding, explanation=sentences(finding.explanation, says), hints=(_HINT, *others))
