"""Finds what has decided the recorded compiles and is in no row of the traffic."""

from collections import defaultdict
from collections.abc import Collection, Iterator

from compdbg.analysis.predict import shaky_guards
from compdbg.model import Call, Compile, Run
from compdbg.shapes import variables


def assumptions(run: Run, function: str, named: Collection[str], follows_structure: bool) -> Iterator[str]:
    """`named` are the attributes and globals that the rows set."""
    calls = [call for call in run.calls if call.function == function]
    compiles = [each for call in calls for each in run.compiles_of(call)]
    if follows_structure and all(call.structure for call in calls):
        guards = list(_failed_among_like_calls(run, calls))
    else:
        guards = [text for each in compiles for text in shaky_guards(run, each)]
    shaky = (text for text in guards if not any(map(text.count, named)))
    if text := min(shaky, key=lambda each: "==" not in each, default=None):
        yield f"It assumes that `{text}` stays true, although that changed between the recorded calls."
    if any(each.branches for each in compiles):
        yield "The function branches on the values in a tensor, so other values may compile more."


def _failed_among_like_calls(run: Run, calls: Collection[Call]) -> Iterator[str]:
    """The guards on more than a call's variables that failed, although their compile had served a call like it."""
    served: dict[str | None, set[object]] = defaultdict(set)
    for call in calls:
        for visit in call.visits:
            served[visit.compile].add(_kind(call))
    for call in calls:
        for rejection in (each for compile in run.compiles_of(call) for each in compile.rejections):
            if _kind(call) in served[rejection.compile]:
                yield from _beyond_variables(run.compile_by_id[rejection.compile], rejection.guards)


def _kind(call: Call) -> object:
    return call.structure, call.values.get("grad_enabled"), call.values.get("training")


def _beyond_variables(compile: Compile, positions: Collection[int]) -> Iterator[str]:
    for guard in (compile.guards[at] for at in positions):
        if guard.expr is None or any(name in compile.state for name in variables(guard.expr)):
            yield guard.text
