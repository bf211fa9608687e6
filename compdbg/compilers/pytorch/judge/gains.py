"""What got better and worse from one run of a program to another, and which of the two is to be preferred."""

from dataclasses import replace

from compdbg.compilers.pytorch.judge.evidence import Evidence
from compdbg.compilers.pytorch.judge.observed import compiled_work
from compdbg.model.kinds import Measure
from compdbg.model.results.fix import EagerWork, Totals

SAME_WORK = 0.95
"""Two runs compile as much if one has this share of the other's operations. A break adds a few of its own."""
SAME_TIME, SAME_SECONDS = 0.15, 0.0002
"""The two runs are different processes, so times closer than this share, or this long, do not count as different."""
MORE_EAGER = "it leaves more of the program to eager mode"
NO_CUDA_GRAPHS = "it turns off the CUDA graphs that the program asks for"


def gains(control: Evidence, trial: Evidence) -> dict[Measure, bool]:
    """For each measure that a patch clearly moves, whether it gets better."""
    before, after = control.totals or Totals(), trial.totals or Totals()
    moved: dict[Measure, bool] = {}
    if (had := len(control.faults) + control.crashed) != (has := len(trial.faults) + trial.crashed):
        moved["faults"] = has < had
    if control.faults or trial.faults or control.trouble or trial.trouble:
        # A run ends at its fault, so its counts are those of only a part of the program.
        return moved
    if after.compiles != before.compiles:
        moved["compiles"] = after.compiles < before.compiles
    if after.graph_breaks != before.graph_breaks:
        moved["graph_breaks"] = after.graph_breaks < before.graph_breaks
    # An edit that computes more, or less, moves the count too. It matters where work enters or leaves the graphs.
    was_eager, is_eager = ({*map(place_of, seen.eager_work), *seen.eager} for seen in (control, trial))
    if (is_eager - was_eager or not after.operations) and not _compiles_as_much(trial, control):
        moved["operations"] = False
    elif was_eager - is_eager and not _compiles_as_much(control, trial):
        moved["operations"] = True
    if before.call_seconds and after.call_seconds:
        noise = max((before.call_spread or 0) + (after.call_spread or 0), SAME_TIME * before.call_seconds, SAME_SECONDS)
        if abs(after.call_seconds - before.call_seconds) > noise:
            moved["call_seconds"] = after.call_seconds < before.call_seconds
    return moved


def place_of(work: EagerWork) -> tuple[str, int, bool]:
    return work.source.file, work.source.line, work.whole_function


def is_better(new: Evidence, old: Evidence, narrower: int = 0, is_folded: bool = False) -> bool:
    """To give up compiled work is no gain, unless it ends a fault, or the breaks in the code round a model.

    `narrower` is positive if `new` has more steps of which only the model is compiled, and negative if `old` has.
    If one `is_folded`, it does the same work in fewer operations, so those count only where work leaves the graphs.
    """
    if new.faults or old.faults:
        return len(new.faults) < len(old.faults)
    if loses_cuda_graphs(old, new) or loses_cuda_graphs(new, old):
        return loses_cuda_graphs(new, old)
    if _recompiles_more(new, old):
        return False
    if narrower:
        return _is_worth_narrowing(new, old) if narrower > 0 else not _is_worth_narrowing(old, new)
    if is_folded:
        return gains(old, new).get("operations", _burden(new) < _burden(old))
    if _compiles_as_much(new, old) != _compiles_as_much(old, new):
        return _compiles_as_much(new, old)
    return _burden(new) < _burden(old)


def with_calls_credited(seen: Evidence, count: int) -> Evidence:
    """As if so many of the calls that ran eagerly had run as many compiled operations as the others."""
    calls = seen.run.call_count if seen.run else 0
    if not (seen.totals and 0 < count < calls):
        return seen
    return replace(seen, totals=replace(seen.totals, operations=seen.totals.operations * calls // (calls - count)))


def why_no_better(old: Evidence, new: Evidence) -> str:
    if new.faults:
        is_known = any(new.faults[0].identity.is_like(known.identity) for known in old.findings)
        return "the fault remains" if is_known else f"it leads to: {new.faults[0].title}"
    if new.compiles_nothing:
        return "it leaves nothing compiled"
    if loses_cuda_graphs(old, new):
        return NO_CUDA_GRAPHS
    if _recompiles_more(new, old):
        return "with it, the program keeps recompiling"
    return "it gains nothing" if _compiles_as_much(new, old) else MORE_EAGER


def _recompiles_more(new: Evidence, old: Evidence) -> bool:
    """Where a break had cut off the few ops that keep recompiling, its cure has the whole model do so.

    A higher limit only lets such a program make more compiles before it reaches that one too.
    """

    def most(seen: Evidence) -> int:
        return max((each.operations for each in seen.run.compiles if each.rivals), default=0) if seen.run else 0

    if not _never_settles(new):
        return False
    is_wider = most(new) > 2 * most(old) and _ends_breaks(new, old)
    is_longer = (new.totals or Totals()).compiles > (old.totals or Totals()).compiles
    return not _never_settles(old) or is_wider or is_longer


def _ends_breaks(new: Evidence, old: Evidence) -> bool:
    return (new.totals or Totals()).graph_breaks < (old.totals or Totals()).graph_breaks


def _never_settles(seen: Evidence) -> bool:
    """Such a function reaches the recompile limit, and runs eagerly from then on."""
    return seen.run is not None and seen.run.outlook.state in ("growing", "limit")


def loses_cuda_graphs(old: Evidence, new: Evidence) -> bool:
    """Only the backend decides that, so a run without it tells nothing."""
    if old.without_backend or new.without_backend:
        return False
    return _share_in_cuda_graphs(new) < SAME_WORK * _share_in_cuda_graphs(old)


def _share_in_cuda_graphs(seen: Evidence) -> float:
    """Of the compiled operations. It is 1 where none were asked for."""
    compiles = seen.run.compiles if seen.run else ()
    skipped = sum(each.operations for each in compiles if each.cudagraphs_skipped)
    return 1 - skipped / sum(each.operations for each in compiles) if skipped else 1


def _compiles_as_much(one: Evidence, other: Evidence) -> bool:
    return (one.totals or Totals()).operations >= SAME_WORK * (other.totals or Totals()).operations - 1


def _is_worth_narrowing(narrow: Evidence, wide: Evidence) -> bool:
    """Most of the work has to stay compiled. The many small operations of a loss or a metric are little of it."""
    new, old = narrow.totals or Totals(), wide.totals or Totals()
    if not (_ends_breaks(narrow, wide) or (_never_settles(wide) and not _never_settles(narrow))):
        return False
    kept, work = (compiled_work(seen.run) if seen.run else 0 for seen in (narrow, wide))
    if new.compiles == old.compiles or not _compiles_as_much(wide, narrow):
        return kept >= SAME_WORK * work
    return new.compiles < old.compiles and 2 * kept > work


def _burden(seen: Evidence) -> tuple[int, ...]:
    """Compiles come before breaks, since one break in a loop cuts a model into more graphs than several outside it."""
    totals = seen.totals or Totals()
    specialized = sum(finding.kind == "specialized" and not finding.expected for finding in seen.findings)
    return seen.count("recompile_limit"), totals.compiles, totals.graph_breaks, specialized
