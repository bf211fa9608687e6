"""Findings for graph breaks."""

import ast
import re
from collections.abc import Iterator, Sequence
from typing import Any

from compdbg.analysis.diagnose.rules import Rule, words_for
from compdbg.analysis.diagnose.wording import CAUSAL_PROBE, calling_line, function_title, heading, sentences
from compdbg.model import Compile, Finding, GraphBreak, Run, Source
from compdbg.shapes.syntax import module_in

OPTIMIZERS = "torch/optim/"
BOUND_METHOD = "`<unknown module>.Tensor."
"""How Dynamo names a tensor's method that it is given already bound."""
_FOR_TORCHS_AUTHORS = re.compile(
    r"tracing rules|[Rr]eport an issue|file an issue|trace_rules|VariableTracker|Dynamo bug|not support this\.?$"
)
_SETTING = "torch._dynamo.config."


class _Broken:
    """What the rules ask about."""

    def __init__(self, found: GraphBreak, is_all_eager: bool = False, decides: bool = False) -> None:
        self.said, self.package = f"{found.reason}. {found.explanation}", found.source and found.source.package
        self.cause = found.cause
        self.is_branch = self.cause == "branch_on_tensor" or (self.cause == "number_from_tensor" and decides)
        self.builtin = next(iter(re.findall(r"trace builtin operator `(\w+)`", self.said)), None)
        within = found.compiler_source.file if found.compiler_source else ""
        deliberate = re.search(r"graph_break\(\)|marked as skipped|compiler\.disable", found.reason)
        is_optimizers = deliberate and (within.startswith(OPTIMIZERS) or OPTIMIZERS in self.said)
        self.owner = "optimizer" if is_optimizers else found.wrapper
        """The part of torch that needs the break, which no user can or should remove."""
        self.hides_all = is_all_eager and found.wrapper is not None


_RULES = (
    Rule(
        "one of torch's optimizers",
        lambda it: it.owner == "optimizer",
        "torch's optimizer starts a graph of its own",
        "torch's optimizers and schedulers do this on purpose, and the step is still compiled.",
    ),
    Rule(
        "DDP or FSDP, round a module that is never traced",
        lambda it: it.hides_all,
        "nothing within {it.owner} is compiled",
        "{it.owner} calls its module from outside the graph, and Dynamo starts no graph in one of torch's own modules, "
        "such as `nn.Sequential`. Every operation ran eagerly.",
        hint="Compile the module before {it.owner} wraps it, or call it from the `forward` of a module of your own.",
    ),
    Rule(
        "DDP or FSDP",
        lambda it: it.owner,
        "{it.owner} does its own work outside the graph",
        "{it.owner} runs eagerly before and after each module that it wraps, and the module is still compiled.",
    ),
    Rule(
        "a line of a library's",
        lambda it: it.package,
        hint="This line is in `{it.package}`. Look for an option of the model that avoids it, or compile only the "
        "submodules that do not reach it.",
    ),
    CAUSAL_PROBE,
    Rule(
        "a branch on data",
        lambda it: it.is_branch,
        hint="Choose with `torch.where` or `torch.cond`. In a loop, drop the early exit, or compile only its body.",
    ),
    Rule(
        "a builtin", lambda it: it.builtin, "a call of {it.builtin}", "Dynamo cannot trace this call of `{it.builtin}`."
    ),
    Rule(
        "a function that is kept from compiling",
        lambda it: "compiler.disable()`d function" in it.said,
        "a call of a function under torch.compiler.disable",
        "What this line calls is marked to run eagerly, so the graph ends before it, and another begins after it.",
    ),
    Rule(
        "a bound method of a tensor",
        lambda it: BOUND_METHOD in it.said,
        "a tensor's method was looked up outside the graph",
        "Dynamo can call a method of a tensor only if it has also seen it being looked up.",
        "Pass the tensor itself, and call its method within the compiled function.",
    ),
    Rule(
        "a method that is written in C",
        lambda it: re.search(r"Missing tp_|C-implemented", it.said),
        "Dynamo cannot follow a method that is written in C",
    ),
    Rule(
        "a size or a number from data",
        lambda it: "data-dependent expression" in it.said,
        "a decision depends on data",
        "Dynamo needs to know, while compiling, something that only the values in a tensor can tell.",
    ),
    Rule(
        "a number from a tensor",
        lambda it: it.cause == "number_from_tensor",
        "a tensor's values are read into Python",
        "Dynamo does not trace a call such as `item()` or `tolist()`, whose result only the data can tell.",
    ),
)


def break_key(found: GraphBreak, compile: Compile) -> object:
    """A break shows in every frame that had inlined its line, and in every recompile; it is one finding."""
    if owner := _Broken(found).owner:
        return owner
    return (found.source.file, found.source.line) if found.source else (compile.frame, found.reason)


def graph_breaks(run: Run) -> Iterator[Finding]:
    groups: dict[object, list[tuple[GraphBreak, Compile]]] = {}
    for compile in run.compiles:
        for each in compile.breaks:
            groups.setdefault(break_key(each, compile), []).append((each, compile))
    for group in groups.values():
        found, compile = group[0]
        skipped = next((function_title(each) for _, each in group if each.skipped == "graph_break"), None)
        function = (found.source.function if found.source else None) or compile.function
        own = _holder(found, [each for _, each in group if each.function == function])
        broken = _Broken(found, found.wrapper is not None and _is_all_eager(run, compile), _decides(run, found.source))
        is_expected = broken.owner is not None and not broken.hides_all
        words = words_for(broken, _RULES)
        yield Finding(
            kind="graph_break",
            message=sentences(f"{found.reason.rstrip('.')}.", found.explanation),
            title=heading("graph break", None, words.subject or found.reason, function_title(own) if own else function),
            explanation=sentences(
                words.says or _for_users(found.explanation or ""),
                f"Dynamo cannot resume after it, so all of `{skipped}` runs eagerly." if skipped else None,
            ),
            stage="trace",
            function=function,
            compile=compile.id,
            call=compile.call,
            source=found.source or calling_line(compile),
            compiler_source=found.compiler_source,
            compiles=tuple(dict.fromkeys(each.id for _, each in group)),
            hints=words.hints
            if broken.hides_all
            else ()
            if is_expected
            else _hints(found, words.hints, broken.is_branch),
            expected=is_expected,
            cause=found.cause,
        )


def _decides(run: Run, source: Source | None) -> bool:
    """Whether a line is a condition, or assigns a variable that a later condition of its function reads."""
    tree = module_in(run.files.get(source.file, "")) if source else None
    if source is None or tree is None:
        return False

    def holds(node: Any) -> bool:
        return bool(node.lineno <= source.line <= node.end_lineno)

    functions = [each for each in ast.walk(tree) if isinstance(each, ast.FunctionDef | ast.Lambda) and holds(each)]
    nodes = list(ast.walk(functions[-1])) if functions else []
    targets = (each for node in nodes if isinstance(node, ast.Assign) and holds(node) for each in node.targets)
    assigned = {each.id for each in targets if isinstance(each, ast.Name)}
    tests = [node.test for node in nodes if isinstance(node, ast.If | ast.While | ast.IfExp)]
    read = {it.id for test in tests if test.lineno > source.line for it in ast.walk(test) if isinstance(it, ast.Name)}
    return any(map(holds, tests)) or bool(assigned & read)


def _is_all_eager(run: Run, compile: Compile) -> bool:
    """Whether every frame of the call that made a compile was seen to be traced, and to hold no operation."""
    call = run.call_by_number.get(compile.call or 0)
    if call is None or call.outcome != "compile" or run.origin != "recording":
        return False
    frames = [run.compile_by_id.get(visit.compile or "") for visit in call.visits]
    is_own = (each and each.stages and not each.operations and _has_only_wrappers_breaks(each) for each in frames)
    return bool(frames) and all(is_own)


def _has_only_wrappers_breaks(compile: Compile) -> bool:
    return compile.outcome == "ok" and all(each.wrapper for each in compile.breaks)


def _holder(found: GraphBreak, compiles: Sequence[Compile]) -> Compile | None:
    """Of the frames that met a break, the one whose own line it is."""
    place = found.source
    starts = {each.source.line: each for each in compiles if each.source and place and each.source.file == place.file}
    own = [line for line in starts if place and line <= place.line]
    return starts[max(own)] if own else None if place else next(iter(compiles), None)


def _for_users(explanation: str) -> str:
    own = (
        each for each in re.split(r"(?<=\.) (?=[A-Z])", explanation) if each and not _FOR_TORCHS_AUTHORS.search(each)
    )
    return " ".join(f"{each.rstrip('.')}." for each in own)


def _hints(found: GraphBreak, ours: Sequence[str], is_branch: bool) -> tuple[str, ...]:
    """torch's own, as far as the user can follow them. A setting can be changed wherever the line is.

    One that captures a number only moves the break to the branch that needs it.
    """
    usable = [hint for hint in found.hints if not _FOR_TORCHS_AUTHORS.search(hint)]
    settings = [hint for hint in usable if _SETTING in hint and not (is_branch and "capture_" in hint)]
    others = ours or ([] if found.compiler_source else usable)
    last_resort = "Move this line out of the compiled function, or into a function under `torch.compiler.disable`."
    return tuple(dict.fromkeys([*settings, *others]))[:2] or (last_resort,)
