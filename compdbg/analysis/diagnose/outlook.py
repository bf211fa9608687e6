"""Says where the compiles of a run are heading."""

from itertools import pairwise

from compdbg.analysis.diagnose.wording import function_title
from compdbg.model import Finding, Run
from compdbg.model.finding import Outlook
from compdbg.model.text import counted, listed


def outlook_of(run: Run) -> Outlook:
    if stopped := [each for each in run.compiles if each.skipped == "recompile_limit"]:
        result = "raises" if any(each.failure for each in stopped) else "runs eagerly"
        names = listed(dict.fromkeys(map(function_title, stopped)), most=3)
        return Outlook("limit", f"{names} reached the recompile limit. A call that fits no compile now {result}.")
    if run.origin != "recording" or not run.compiles:
        return Outlook("unknown", "Only a recording of the calls shows whether they go on compiling.")
    if any(each.kind in ("error", "crash") for each in run.findings):
        return Outlook("unknown", "A call failed, so what later ones would do is not known.")
    if (growing := next((each for each in run.findings if _keeps_recompiling(run, each)), None)) is not None:
        calls = counted(len(_calls(run, growing)), "call")
        return Outlook("growing", f"It will keep recompiling: {calls} of `{growing.function}` have, for one cause.")
    last = max(each.call or 0 for each in run.compiles)
    if last >= run.call_count:
        return Outlook("unknown", "The last call compiled, so it takes more calls to tell whether they settle.")
    quiet = run.call_count - last
    since = f"last {quiet:,} calls" if quiet > 1 else "last call"
    pinned = next((each for each in run.findings if _pins_a_value(run, each)), None)
    again = f" A new value of {listed(pinned.sizes, most=1)} will compile again." if pinned else ""
    return Outlook("settled", f"It has settled: the {since} compiled nothing.{again}")


def _pins_a_value(run: Run, finding: Finding) -> bool:
    repeats = finding.kind == "recompile" and not finding.expected and len(_calls(run, finding)) > 1
    return bool(finding.sizes) and finding.because is None and (finding.kind == "specialized" or repeats)


def _calls(run: Run, finding: Finding) -> list[int]:
    return sorted({call for id in finding.compiles if (call := run.compile_by_id[id].call)})


def _keeps_recompiling(run: Run, finding: Finding) -> bool:
    """One cause struck in several calls, and has not since been quiet for much longer than it was between them."""
    calls = _calls(run, finding) if finding.kind == "recompile" and not finding.expected else []
    gaps = [after - before for before, after in pairwise(calls)]
    return bool(gaps) and run.call_count - calls[-1] < 2 * max(gaps)
