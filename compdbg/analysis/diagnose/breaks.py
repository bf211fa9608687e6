"""Findings for graph breaks."""

from collections.abc import Iterator

from compdbg.analysis.diagnose.wording import function_title, heading, sentences
from compdbg.model import Compile, Finding, GraphBreak, Run


def graph_breaks(run: Run) -> Iterator[Finding]:
    """A break shows in every frame that had inlined its line, and in every recompile; it is one finding."""
    groups: dict[object, list[tuple[GraphBreak, Compile]]] = {}
    for compile in run.compiles:
        for each in compile.breaks:
            place = (each.source.file, each.source.line) if each.source else (compile.frame, each.reason)
            groups.setdefault(place, []).append((each, compile))
    for group in groups.values():
        found, compile = group[0]
        skipped = next((function_title(each) for _, each in group if each.skipped == "graph_break"), None)
        function = (found.source.function if found.source else None) or compile.function
        yield Finding(
            kind="graph_break",
            message=sentences(f"{found.reason.rstrip('.')}.", found.explanation),
            title=heading(
                "graph break", None, found.reason, function_title(compile) if function == compile.function else function
            ),
            explanation=sentences(
                found.explanation,
                f"Dynamo cannot resume after it, so all of `{skipped}` runs eagerly." if skipped else None,
            ),
            stage="trace",
            function=function,
            compile=compile.id,
            call=compile.call,
            source=found.source,
            compiles=tuple(dict.fromkeys(each.id for _, each in group)),
            hints=found.hints[:2],
        )
