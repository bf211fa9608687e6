"""Changes to the options of Dynamo, AOTAutograd and Inductor."""

import ast
import re
from collections.abc import Iterator

from compdbg.compilers.pytorch.fix.case import Case
from compdbg.compilers.pytorch.fix.change import Change, Loss
from compdbg.model.text import listed

_DYNAMO, _INDUCTOR = "torch._dynamo.config", "torch._inductor.config"
_HINTED = re.compile(r"torch\._dynamo\.config\.(capture_\w+|trace_autograd_ops|allow_rnn|enable_trace_\w+) ?= ?True")
_NAMED = re.compile(r"(torch\.(?:_dynamo|_functorch|_inductor)\.config\.[\w.]+) ?= ?(True|False)")
_NO_CURES = ("suppress_errors", "verbose", "disable")
_MAX_COMPILES = 256
_INDUCTOR_OPTIONS = (
    ("layout_optimization", False, r"convolution", "convolutions keep their layout, which may be slower"),
    ("pattern_matcher", False, r"fx_passes|pattern_matcher", "Inductor no longer rewrites patterns, such as attention"),
    ("joint_graph_constant_folding", False, r"constant_folding", "constants are computed in each call"),
    ("cpp.simdlen", 1, r"VecKernel|Vectorized|at::vec|VecMask", "CPU kernels are not vectorized"),
)
"""Each with its value, what in the finding makes it worth a trial, and its cost."""


def setting(case: Case, name: str, value: object) -> Change:
    """Changes the user's own assignments, which would override a new one. One within a block may never have run."""
    module, _, short = name.partition("config.")
    statement = f"{name} = {value!r}"
    own = [(file, node.value) for file, node in case.all_nodes() if isinstance(node, ast.Assign) and _sets(node, short)]
    change = Change()
    for file, node in own:
        change += file.replace(node, repr(value))
    if name in case.run.options:
        return change + Change(whole=any(ast.unparse(node) == case.run.options[name] for _, node in own))
    is_certain = any(next(file.ancestors(node)) in file.tree.body for file, node in own)
    return change if is_certain else change + case.with_setup(f"import {module}config", statement)


def _sets(node: ast.Assign, short: str) -> bool:
    return len(node.targets) == 1 and ast.unparse(node.targets[0]).endswith(f"config.{short}")


def options(case: Case) -> Iterator[Change]:
    finding, compile = case.finding, case.compile
    if case.guard and case.guard.cause == "duck" and not case.is_fault:
        yield setting(case, "torch.fx.experimental._config.use_duck_shape", False).described(
            "give equal sizes symbols of their own", "kernels no longer assume that such sizes are equal", Loss.NOTHING
        )
    if finding.kind == "graph_break":
        yield from _for_graph_break(case)
    if finding.kind == "recompile_limit":
        sharing = [call for call in case.run.calls if compile and any(v.frame == compile.frame for v in call.visits)]
        count = 1 << min(sum(call.count for call in sharing or case.calls), _MAX_COMPILES - 1).bit_length()
        if count > min((cache.limit for cache in case.run.caches if cache.limit), default=0):
            yield setting(case, f"{_DYNAMO}.recompile_limit", count).described(
                f"allow {count} compiles", "every one of them still happens", Loss.ALL_SIZES
            )
    if finding.kind != "graph_break":
        yield from _named_by_torch(case)
    if not case.is_fault:
        return
    if finding.backward and finding.stage == "aot" and finding.kind == "wrong_result":
        yield setting(case, "torch._functorch.config.backward_pass_autocast", "off").described(
            "trace the backward pass with autocast off", "`backward` must be called outside autocast", Loss.NOTHING
        )
    if compile and compile.cache == "hit":
        yield setting(case, "torch._functorch.config.enable_autograd_cache", False).described(
            "turn AOTAutograd's disk cache off", "each process traces its graphs again", Loss.AN_OPTIMIZATION
        )
    yield from _undone(case)
    if case.survey.options.get("backend") == "inductor" and finding.stage in ("lowering", "codegen", "runtime"):
        facts = f"{finding.op} {finding.message} {finding.traceback}"
        facts += " ".join(
            node.op for stage in (compile.stages if compile else ()) if stage.graph for node in stage.graph.nodes
        )
        for name, value, sign, cost in _INDUCTOR_OPTIONS:
            if re.search(sign, facts) or (name, finding.stage, finding.kind) == (
                "cpp.simdlen",
                "codegen",
                "wrong_result",
            ):
                yield setting(case, f"{_INDUCTOR}.{name}", value).described(
                    f"set Inductor's `{name}` to {value}", cost, Loss.WASTED_WORK
                )


def dynamic_attributes(case: Case) -> Iterator[Change]:
    """Dynamo keeps the integers of modules static, however often they change."""
    counters, name = _counters(case), "torch.compiler.config.dynamic_sources"
    if counters and name not in case.run.options:
        # torch matches these with its own names, in which a submodule is an item of `_modules`.
        patterns = ",".join(dict.fromkeys(f".*[.]{each.rpartition('.')[2]}$" for each in counters))
        yield setting(case, name, patterns).described(
            f"make {listed(counters)} symbolic from the first call",
            "it applies to every attribute of that name, and code that branches on one still recompiles",
            Loss.NOTHING,
        )


def _counters(case: Case) -> list[str]:
    """The integer attributes among the values that made the function recompile."""
    state = case.compile.state if case.compile and not case.is_fault else {}
    return [name for name in case.finding.sizes if type(state.get(name)) is int and re.search(r"\.\w+$", name)]


def _named_by_torch(case: Case) -> Iterator[Change]:
    """The options that the error or its hints, or torch's reason for rejecting the closest compile, suggest."""
    texts = [case.finding.message, (case.finding.traceback or "").rpartition('\n  File "')[2]]
    texts += case.finding.hints
    rejections = case.compile.rejections if case.compile and not case.is_fault else ()
    texts += [each.reason for each in rejections if each.compile == case.finding.closest]
    named = dict(_NAMED.findall(" ".join(texts)))
    if _counters(case):
        named[f"{_DYNAMO}.allow_unspec_int_on_nn_module"] = "True"
    for name, value in named.items():
        short = name.partition("config.")[2]
        if short not in _NO_CURES and case.run.options.get(name) != value:
            yield setting(case, name, value == "True").described(
                f"set `{short}` to {value}", "it applies to every compile in the process", Loss.AN_OPTIMIZATION
            )


def _undone(case: Case) -> Iterator[Change]:
    """The switches that the program itself has turned."""
    for name, value in case.run.options.items():
        short = name.partition("config.")[2]
        own = any(isinstance(node, ast.Assign) and _sets(node, short) for _, node in case.all_nodes())
        if own and value in ("True", "False") and short != "suppress_errors":
            change = setting(case, name, value == "False").described(
                f"leave `{short}` at its default", "whatever that option was set for", Loss.AN_OPTIMIZATION
            )
            if short.startswith("capture_"):
                change = change.described(
                    change.summary, "the graph breaks where a size depends on data", Loss.ONE_GRAPH
                )
                change += breaks_allowed(case)
            yield change


def breaks_allowed(case: Case) -> Change:
    if not case.survey.options.get("fullgraph"):
        return Change()
    return case.with_options(fullgraph=None).described("allow graph breaks", "no longer one graph", Loss.ONE_GRAPH)


def _for_graph_break(case: Case) -> Iterator[Change]:
    hints = (
        hint
        for each in case.run.compiles
        for it in each.breaks
        if it.source == case.finding.source
        for hint in it.hints
    )
    for name in dict.fromkeys(_HINTED.findall(" ".join([*case.finding.hints, *hints]))):
        yield setting(case, f"{_DYNAMO}.{name}", True).described(
            f"set Dynamo's `{name}`",
            "code that branches on the values that this captures no longer compiles"
            if name.startswith("capture_")
            else "torch leaves this off by default, and it applies to every compile in the process",
            Loss.SOME_VALUES,
        )
