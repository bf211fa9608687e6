"""How a run went as a whole."""

from compdbg.model import FAULTS, Run
from compdbg.model.text import counted


def what_happened(run: Run) -> str:
    """What the findings leave unsaid: that the program died, that nothing was compiled, or that all is well.

    The viewer repeats this in `model/outcome.ts`.
    """
    if any(finding.kind in FAULTS for finding in run.findings):
        return ""
    compiled = any(compile.outcome == "ok" and not compile.skipped for compile in run.compiles)
    if ending := run.ending:
        how = f"raised `{ending.exception}`" if ending.exception else f"exited with status {ending.status}"
        how += f" at {ending.source}" if ending.source else ""
        why = "No compiled call failed, so compdbg does not know why." if compiled else "It had compiled nothing."
        is_limits = any(each.kind == "recompile_limit" and each.exception for each in run.findings)
        return "" if is_limits else f"The program {how}. {why}"
    if run.findings:
        return ""
    if "unfinished" in (*(compile.outcome for compile in run.compiles), *(call.outcome for call in run.calls)):
        return "The recording ends within a compile or a call, so how that went is not known."
    if compiled:
        return "No findings, but no call could be compared with eager mode." if run.compared == 0 else "No findings."
    if run.origin != "recording":
        return "Nothing was compiled."
    why = f"{counted(run.call_count, 'call')} ran eagerly" if run.call_count else "no compiled function was seen to run"
    return f"Nothing was compiled: {why}."
