"""Findings for code that was meant to run as a CUDA graph, and does not, or only in parts, or is recorded anew."""

from collections.abc import Iterator, Sequence

from compdbg.analysis.diagnose.rules import Rule, words_for
from compdbg.analysis.diagnose.wording import function_title, heading
from compdbg.model import Call, Compile, CudaGraphGap, Finding, Run, Source
from compdbg.model.text import listed

MAX_RECORDINGS = 8
"""Past this, torch warns too."""

_KEEP_WEIGHTS = (
    "Keep weights and buffers where they are: update them in place, as with `copy_`, and assign no new tensor."
)
_DROP_OUTPUTS = (
    "Let go of the compiled code's outputs at the same point of every step, clone those that you keep, and call "
    "`torch.compiler.cudagraph_mark_step_begin()` before each step."
)

_RULES = (
    Rule(
        "a write to an input",
        lambda reason: "mutated inputs" in reason,
        hint="Return the new value, and copy it outside the compiled function. If the tensor is the same one in every "
        "call, make it a buffer of the module, or mark it with `torch._dynamo.mark_static_address`.",
    ),
    Rule(
        "a tensor on another device",
        lambda reason: any(map(reason.count, ("cpu device", "multiple devices", "cpu ops", "DeviceCopy"))),
        says="It works on the CPU, or copies between devices.",
        hint="Make this tensor on the GPU, or move it there before the call.",
    ),
    Rule(
        "symbolic sizes that the program ruled out",
        lambda reason: "symbolic shapes" in reason or "dynamic" in reason,
        says="Its sizes are symbolic, and `cudagraph_skip_dynamic_graphs` is on.",
        hint="Pad the inputs to a few static sizes, which `forecast` chooses.",
    ),
    Rule("weights that move in memory", lambda reason: "static input data pointer" in reason, hint=_KEEP_WEIGHTS),
    Rule("outputs that move, or live longer", lambda reason: "re-record" in reason, hint=_DROP_OUTPUTS),
    Rule(
        "a branch within the graph",
        lambda reason: "control flow operator" in reason or "Conditional" in reason,
        says="Which kernels it launches depends on a tensor's value.",
        hint="Compute both sides and choose with `torch.where`, or branch outside the compiled function.",
    ),
    Rule(
        "a size or a number from a tensor's values",
        lambda reason: "unbacked" in reason,
        says="It needs a value from the GPU, for which the host has to wait.",
        hint="Keep the number in a tensor, and select with a mask and `torch.where`, which keep the sizes fixed.",
    ),
    Rule(
        "an op that cannot be recorded",
        lambda reason: any(map(reason.count, ("incompatible op", "unsafe custom", "custom partition op"))),
        says="The op is declared unfit for CUDA graphs.",
        hint="Move this op to the start or the end of the compiled function, or out of it.",
    ),
)


def skipped_cudagraphs(run: Run) -> Iterator[Finding]:
    groups: dict[tuple[str, str], list[Compile]] = {}
    for compile in run.compiles:
        if compile.cudagraphs_skipped:
            groups.setdefault((compile.function, compile.cudagraphs_skipped), []).append(compile)
    for (function, reason), compiles in groups.items():
        first, summary = compiles[0], reason.partition("\n")[0].partition("Found from")[0].rstrip(". ")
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


def cudagraph_gaps(run: Run) -> Iterator[Finding]:
    groups: dict[tuple[object, ...], list[tuple[Compile, CudaGraphGap]]] = {}
    for compile in run.compiles:
        for gap in compile.cudagraph_gaps:
            groups.setdefault((compile.function, gap.reason, gap.source or gap.op), []).append((compile, gap))
    for found in groups.values():
        first, gap = found[0]
        words, op = words_for(gap.reason or "", _RULES), f"`{gap.op}`" if gap.op else "an operation"
        is_cached = gap.reason is None and first.cache == "hit"
        unknown = "The reason is unknown" + (", since the code came from the disk cache." if is_cached else ".")
        why = words.says or (f"Its reason: {gap.reason}." if gap.reason else unknown)
        yield Finding(
            kind="cudagraphs_skipped",
            message=gap.reason or "",
            title=heading("CUDA graph cut", None, gap.op and f"at {gap.op}", function_title(first)),
            explanation=f"Inductor runs {op} outside the CUDA graph{' of the backward pass' * gap.backward}. {why}"
            + ("" if gap.backward else _what_is_left(first.cudagraph_parts)),
            stage="codegen",
            op=gap.op,
            backward=gap.backward,
            function=first.function or None,
            compile=first.id,
            call=first.call,
            compiles=tuple(dict.fromkeys(compile.id for compile, _ in found)),
            source=gap.source,
            hints=("A recording with `--cold` gives the reason and the line.",) if is_cached else words.hints,
        )


def _what_is_left(parts: int | None) -> str:
    if parts is None:
        return ""
    if parts == 0:
        return " Nothing is left for a CUDA graph, so each kernel is launched on its own."
    return " The rest is one CUDA graph." if parts == 1 else f" The rest is {parts} CUDA graphs, launched one by one."


def rerecorded_cudagraphs(run: Run) -> Iterator[Finding]:
    for compile in (each for each in run.compiles if each.cudagraphs_rerecorded > MAX_RECORDINGS):
        count, moved = compile.cudagraphs_rerecorded, compile.cudagraphs_moved
        why = (
            f"{listed(moved)} moved in memory. torch sets no limit to this"
            if moved
            else "the outputs of an earlier CUDA graph moved in memory, or lived longer than before"
        )
        yield Finding(
            kind="cudagraphs_rerecorded",
            message=f"{count} calls recorded a CUDA graph again, at sizes that had one.",
            title=heading(f"CUDA graph recorded again in {count} calls", None, None, function_title(compile)),
            explanation=f"A CUDA graph has fixed addresses, and {why}. Each recording is slower than a call without "
            "CUDA graphs, and is kept.",
            stage="runtime",
            function=compile.function or None,
            compile=compile.id,
            call=compile.call,
            source=_last_callers_line(_calls_of(run, compile)),
            hints=(_KEEP_WEIGHTS if moved else _DROP_OUTPUTS,),
        )


def _calls_of(run: Run, compile: Compile) -> list[Call]:
    return [call for call in run.calls if any(visit.compile == compile.id for visit in call.visits)]


def _last_callers_line(calls: Sequence[Call]) -> Source | None:
    return next((call.source for call in reversed(calls) if call.source), None)


def cudagraphs_per_size(run: Run) -> Iterator[Finding]:
    for compile in (each for each in run.compiles if each.cudagraphs_recorded > MAX_RECORDINGS):
        calls = _calls_of(run, compile)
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
            source=_last_callers_line(calls),
            sizes={name: compile.example.get(name) for name in sizes},
            hints=(
                "Pad the inputs to a few sizes, which `forecast` chooses.",
                "Or set `torch._inductor.config.triton.cudagraph_skip_dynamic_graphs = True`, and do without them.",
            ),
        )
