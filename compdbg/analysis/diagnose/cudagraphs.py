"""Findings for code that was meant to run as a CUDA graph, and does not."""

from collections.abc import Iterator

from compdbg.analysis.diagnose.wording import function_title, heading
from compdbg.model import Compile, Finding, Run


def skipped_cudagraphs(run: Run) -> Iterator[Finding]:
    groups: dict[tuple[str, str], list[Compile]] = {}
    for compile in run.compiles:
        if compile.cudagraphs_skipped:
            groups.setdefault((compile.function, compile.cudagraphs_skipped), []).append(compile)
    for (function, reason), compiles in groups.items():
        first, summary = compiles[0], reason.partition("\n")[0].removesuffix("Found from :").rstrip(". ")
        yield Finding(
            kind="cudagraphs_skipped",
            message=reason,
            title=heading("CUDA graphs skipped", None, None, function_title(first)),
            explanation=f"Inductor is {summary}, so each kernel is launched on its own."
            if summary.startswith("skipping")
            else f"Inductor launches each kernel on its own. Its reason: {summary}.",
            stage="codegen",
            function=function or None,
            compile=first.id,
            call=first.call,
            compiles=tuple(compile.id for compile in compiles),
        )
