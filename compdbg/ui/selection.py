"""Checks a panel's `selection` against its recording. docs/panel.md describes the keys."""

from collections.abc import Iterable, Mapping
from typing import Any

from compdbg.analysis.sizes import last_call
from compdbg.errors import CompdbgError
from compdbg.model import Compile, Graph, Run

VIEWS = ("overview", "graph", "code", "guards", "shapes", "map", "time", "fixes")
_TYPES: dict[str, type] = {
    **dict.fromkeys(("view", "function", "compile", "node", "buffer", "file", "size"), str),
    **dict.fromkeys(("finding", "stage", "line", "guard"), int),
    "subgraph": list,
}
_MAX_LISTED = 12


def checked(run: Run, selection: Mapping[str, Any]) -> dict[str, Any]:
    """The selection without its None values, and with the function's whole name."""
    result: dict[str, Any] = {
        key: list(v) if isinstance(v, tuple) else v for key, v in selection.items() if v is not None
    }
    for key, value in result.items():
        _require("key", key, _TYPES)
        if type(value) is not _TYPES[key]:
            raise CompdbgError(f"the selection's {key} must be of type {_TYPES[key].__name__}, not {value!r}")
    _require("view", result.get("view"), VIEWS)
    _require("finding", result.get("finding"), range(len(run.findings)))
    _require("compile", result.get("compile"), run.compile_by_id)
    if "function" in result:
        result["function"] = last_call(run, result["function"]).function
    if "file" in result and "line" not in result:
        raise CompdbgError("a selection that has a file needs a line")
    if result.keys() & {"stage", "guard", "node", "subgraph"}:
        _check_within(_compile_of(run, result), result)
    return result


def _compile_of(run: Run, selection: Mapping[str, Any]) -> Compile:
    """The one that is named, else the finding's, else the last with a graph on the function's rank."""
    blamed = run.findings[selection.get("finding", 0)].compile if run.findings else None
    function = last_call(run, selection.get("function")).function if run.calls else None
    ran = {visit.compile for call in run.calls if call.function == function for visit in call.visits}
    rank = next((each.rank for each in run.compiles if each.id in ran), None)
    own = [each for each in run.compiles if rank in (None, each.rank)]
    drawn = [each for each in own if any(stage.graph for stage in each.stages)] or own
    if not drawn:
        raise CompdbgError("this recording holds no compile to select in")
    return run.compile_by_id.get(selection.get("compile", blamed), drawn[-1])


def _check_within(compile: Compile, selection: Mapping[str, Any]) -> None:
    _require("stage", selection.get("stage"), range(len(compile.stages)))
    _require("guard", selection.get("guard"), range(len(compile.guards)))
    stages = [compile.stages[selection["stage"]]] if "stage" in selection else compile.stages
    graphs: list[Graph] = [stage.graph for stage in stages if stage.graph]
    if selection.get("subgraph") and "stage" not in selection:
        raise CompdbgError("a selection that has a subgraph needs a stage")
    for key in selection.get("subgraph", ()):
        _require("subgraph", key, [name for graph in graphs for name in graph.subgraphs])
        graphs = [graphs[0].subgraphs[key]]
    _require("node", selection.get("node"), dict.fromkeys(node.name for graph in graphs for node in graph.nodes))


def _require(what: str, value: object, choices: Iterable[object]) -> None:
    known = list(choices)
    if value is not None and value not in known:
        listed = ", ".join(map(str, known[:_MAX_LISTED])) + (", …" if len(known) > _MAX_LISTED else "")
        advice = f"choose from {listed}" if known else "there is none"
        raise CompdbgError(f"the selection's {what} cannot be {value!r}; {advice}")
