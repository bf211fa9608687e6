"""Findings for code that was meant to run as a CUDA graph, and does not, or is recorded anew for each size."""

from collections.abc import Iterator

from compdbg.analysis.diagnose.rules import Rule, words_for
from compdbg.analysis.diagnose.wording import function_title, heading
from compdbg.model import Compile, Finding, Run
from compdbg.model.text import listed

MAX_RECORDINGS = 8
"""Past this, torch warns too."""

_RULES = (
    Rule(
        "a write to an input",
        lambda reason: "mutated inputs" in reason,
        hint="Return the new value, and copy it outside the compiled function. If the tensor is the same one in every "
        "call, make it a buffer of the module, or mark it with `torch._dynamo.mark_static_address`.",
    ),
    Rule(
        "a tensor on another device",
        lambda reason: "cpu device" in reason or "multiple devices" in reason,
        hint="Make this tensor on the GPU, or move it there before the call.",
    ),
    Rule(
        "symbolic sizes that the program ruled out",
        lambda reason: "symbolic shapes" in reason or "dynamic" in reason,
        hint="Pad the inputs to a few static sizes, which `forecast` chooses.",
    ),
    Rule(
        "inputs that move in memory",
        lambda reason: "re-record" in reason,
        hint="Keep weights and buffers where they are: update them in place, and do not assign new tensors.",
    ),
    Rule(
        "an op that cannot be recorded",
        lambda reason: "incompatible op" in reason or "cudagraph_unsafe" in reason,
        hint="Move this op out of the compiled function, or set `torch._inductor.config.graph_partition = True`.",
    ),
)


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
            source=first.cudagraphs_skipped_at,
            hints=words_for(summary, _RULES).hints,
        )


def cudagraphs_per_size(run: Run) -> Iterator[Finding]:
    for compile in (each for each in run.compiles if each.cudagraphs_recorded > MAX_RECORDINGS):
        calls = [call for call in run.calls if any(visit.compile == compile.id for visit in call.visits)]
        symbolic = [symbol.sources[0] for symbol in compile.symbols if symbol.sources]
        sizes = [name for name in symbolic if len({call.values.get(name) for call in calls}) > 1] or symbolic
        count = compile.cudagraphs_recorded
        yield Finding(
            kind="cudagraphs_per_size",
            message=f"{count} CUDA graphs were recorded for one compile.",
            title=heading(f"{count} CUDA graphs", None, "one for each size", function_title(compile)),
            explanation=f"One compile serves every value of {listed(sizes) or 'its symbolic sizes'}, but a CUDA "
            "graph has fixed sizes. Each new one is warmed up and recorded, which takes time, and keeps its memory.",
            stage="runtime",
            function=compile.function or None,
            compile=compile.id,
            call=compile.call,
            source=next((call.source for call in reversed(calls) if call.source), None),
            sizes={name: compile.example.get(name) for name in sizes},
            hints=(
                "Pad the inputs to a few sizes, which `forecast` chooses.",
                "Or set `torch._inductor.config.triton.cudagraph_skip_dynamic_graphs = True`, and do without them.",
            ),
        )
