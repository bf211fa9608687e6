"""What the recording of a trial says of a patch."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

from compdbg.analysis.diagnose.breaks import OPTIMIZERS
from compdbg.compilers.pytorch.judge.evidence import Evidence
from compdbg.compilers.pytorch.judge.patch import Patch, unpatched
from compdbg.model import Call, Run, Source
from compdbg.model.results.fix import EagerWork, Totals


def observed(run: Run, patch: Patch, number_of: Callable[[int], int] = int) -> Evidence:
    """`number_of` gives the recorded number of one of the trial's calls."""
    run = _in_users_text(run, patch)
    work = []
    for each in run.compiles:
        if each.source and each.skipped in ("graph_break", "recompile_limit"):
            work.append(EagerWork(replace(each.source, function=each.function), True))
        work += [EagerWork(broken.source) for broken in each.breaks if broken.source]
    return Evidence(
        compiled_at=tuple(number_of(each.call or 0) for each in run.compiles if each.rivals or not each.skipped),
        eager=tuple(number_of(each.number) for each in run.calls if not runs_graph(run, each)),
        eager_work=tuple(dict.fromkeys(work)),
        room=min((each.limit - len(each.compiles) for each in run.caches if each.limit), default=None),
        run=run,
        totals=totals_of(run),
    )


def totals_of(run: Run) -> Totals:
    return Totals(
        compiles=sum(each.skipped != "empty" for each in run.compiles),
        graph_breaks=sum(each.is_unexpected_break for each in run.findings),
        seconds=round(sum(each.seconds or 0 for each in run.compiles), 2),
        operations=_in_all_calls(run, {each.id: each.operations for each in run.compiles}),
    )


def compiled_work(run: Run) -> int:
    """How many elements the compiled operations give. An optimizer's do not count: most programs leave it eager."""
    own = (each for each in run.compiles if not (each.source and OPTIMIZERS in each.source.file))
    return _in_all_calls(run, {each.id: each.elements for each in own})


def _in_all_calls(run: Run, by_compile: Mapping[str, int]) -> int:
    return sum(call.count * by_compile.get(each.compile or "", 0) for call in run.calls for each in call.visits)


def runs_graph(run: Run, call: Call) -> bool:
    compiles = [run.compile_by_id.get(visit.compile or "") for visit in call.visits]
    if not compiles or compiles[0] is None or compiles[0].skipped in ("graph_break", "recompile_limit"):
        return False
    return any(each.operations for each in compiles if each)


def _in_users_text(run: Run, patch: Patch) -> Run:
    """With every line as the unpatched files number it, and without the passes and the code, which no cure reads."""
    source = cache(lambda each: unpatched(patch, each))

    def moved(value: Any) -> Any:
        if type(value) is Source:
            return source(value)
        if type(value) is tuple and value and (dataclasses.is_dataclass(value[0]) or type(value[0]) is tuple):
            return tuple(map(moved, value))
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            own = {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
            return replace(value, **{name: moved(each) for name, each in own.items() if name != "values"})
        return value

    compiles = (
        replace(each, stages=tuple(replace(stage, listing=None) for stage in each.stages if not stage.is_pass))
        for each in run.compiles
    )
    run = replace(run, compiles=tuple(compiles), files={})
    return moved(run) if patch else run
