"""Changes to the options of Dynamo, AOTAutograd and Inductor."""

import ast
import re
from collections.abc import Iterator

from compdbg.compilers.pytorch.facts.causes import CompilerPart, parts_in
from compdbg.compilers.pytorch.fix.case import Case
from compdbg.compilers.pytorch.fix.change import Change, Loss
from compdbg.compilers.pytorch.fix.source import SourceFile
from compdbg.model.text import listed
from compdbg.shapes import names

_DYNAMO, _INDUCTOR = "torch._dynamo.config", "torch._inductor.config"
_NO_CURES = ("suppress_errors", "verbose", "disable")
_MAX_COMPILES = 256
_EVERYWHERE = "it applies to every compile in the process"
_INDUCTOR_OPTIONS: dict[CompilerPart, tuple[str, object, str]] = {
    "layouts": ("layout_optimization", False, "convolutions keep their layout, which may be slower"),
    "patterns": ("pattern_matcher", False, "Inductor no longer rewrites patterns, such as attention"),
    "constant_folding": ("joint_graph_constant_folding", False, "constants are computed in each call"),
    "vectors": ("cpp.simdlen", 1, "CPU kernels are not vectorized"),
}
"""The option that turns each part off, its value, and its cost."""


def setting(case: Case, name: str, value: object) -> Change:
    """Changes the user's own assignments, which would override a new one. One within a block may never have run."""
    module, _, short = name.partition("config.")
    statement = f"{name} = {value!r}"
    own, change = _values_given(case, short), Change()
    for file, node in own:
        change += file.replace(node, repr(value))
    if name in case.run.options:
        return change + Change(whole=any(ast.unparse(node) == case.run.options[name] for _, node in own))
    is_certain = any(next(file.ancestors(node)) in file.tree.body for file, node in own)
    return change if is_certain else change + case.with_setup(f"import {module}config", statement)


def _values_given(case: Case, short: str) -> list[tuple[SourceFile, ast.expr]]:
    own = ((file, node) for file, node in case.all_nodes() if isinstance(node, ast.Assign) and len(node.targets) == 1)
    return [(file, node.value) for file, node in own if ast.unparse(node.targets[0]).endswith(f"config.{short}")]


def separate_symbols(case: Case) -> Iterator[Change]:
    yield setting(case, "torch.fx.experimental._config.use_duck_shape", False).described(
        "give equal sizes symbols of their own", "kernels no longer assume that such sizes are equal", Loss.NOTHING
    )


def dynamic_parameters(case: Case) -> Iterator[Change]:
    """A layer of torch's own needs a second switch."""
    first = setting(case, f"{_DYNAMO}.force_parameter_static_shapes", False)
    for change in (first, first + setting(case, f"{_DYNAMO}.force_nn_module_property_static_shapes", False)):
        yield change.described("let the sizes of parameters be symbolic", _EVERYWHERE, Loss.AN_OPTIMIZATION)


def casts_in_low_precision(case: Case) -> Iterator[Change]:
    """A fused kernel computes in float32 throughout, and so skips the rounding after each op."""
    dtypes = {(value.dtype or "").removeprefix("torch.") for node in case.nodes for value in node.values}
    if dtypes & {"float16", "bfloat16"} and case.finding.stage in ("lowering", "codegen"):
        yield from kept_casts(case)


def kept_casts(case: Case) -> Iterator[Change]:
    yield setting(case, f"{_INDUCTOR}.emulate_precision_casts", True).described(
        "round where eager mode does, with `emulate_precision_casts`",
        "fused kernels in low precision do a little more work",
        Loss.NOTHING,
    )


def guarded_hooks(case: Case) -> Iterator[Change]:
    yield setting(case, f"{_DYNAMO}.skip_nnmodule_hook_guards", False).described(
        "guard on the hooks of modules", "each call checks them, and a new hook compiles again", Loss.AN_OPTIMIZATION
    )


def kept_buffers(case: Case) -> Iterator[Change]:
    yield setting(case, "torch._functorch.config.donated_buffer", False).described(
        "keep what the forward pass saves, with `donated_buffer` off",
        "the backward pass may need more memory",
        Loss.AN_OPTIMIZATION,
    )


def higher_limit(case: Case) -> Iterator[Change]:
    """A float takes new values for as long as a schedule runs. So a limit that is no error is best kept."""
    if not case.finding.exception and any(type(value) is float for value in case.finding.sizes.values()):
        return
    frame = case.compile.frame if case.compile else None
    sharing = [call for call in case.run.calls if any(visit.frame == frame for visit in call.visits)]
    count = 1 << min(sum(call.count for call in sharing or case.calls), _MAX_COMPILES - 1).bit_length()
    if count > min((cache.limit for cache in case.run.caches if cache.limit), default=0):
        yield setting(case, f"{_DYNAMO}.recompile_limit", count).described(
            f"allow {count} compiles", "every one of them still happens", Loss.A_HIGHER_LIMIT
        )


def backward_without_autocast(case: Case) -> Iterator[Change]:
    if case.finding.backward and case.finding.stage == "aot":
        yield setting(case, "torch._functorch.config.backward_pass_autocast", "off").described(
            "trace the backward pass with autocast off", "`backward` must be called outside autocast", Loss.NOTHING
        )


def without_disk_cache(case: Case) -> Iterator[Change]:
    if case.compile and case.compile.cache == "hit":
        yield setting(case, "torch._functorch.config.enable_autograd_cache", False).described(
            "turn AOTAutograd's disk cache off", "each process traces its graphs again", Loss.AN_OPTIMIZATION
        )


def without_splitting(case: Case) -> Iterator[Change]:
    """Under DDP, Dynamo cuts a graph into one piece for each bucket of gradients."""
    if "ddp_splitter" in parts_in((case.failure and case.failure.traceback) or ""):
        yield setting(case, f"{_DYNAMO}.optimize_ddp", False).described(
            "keep the graph in one piece under DDP, with `optimize_ddp` off",
            "gradients are exchanged only after the whole backward graph has run, not while it runs",
            Loss.AN_OPTIMIZATION,
        )


def without_inductor_part(case: Case) -> Iterator[Change]:
    finding = case.finding
    if case.survey.options.get("backend") != "inductor" or finding.stage not in ("lowering", "codegen", "runtime"):
        return
    suspects = parts_in((case.failure and case.failure.traceback) or "")
    graphs = [stage.graph for stage in (case.compile.stages if case.compile else ()) if stage.graph]
    if any("convolution" in op for op in (finding.op or "", *(node.op for graph in graphs for node in graph.nodes))):
        suspects.add("layouts")
    if (finding.kind, finding.stage) == ("wrong_result", "codegen"):
        suspects.add("vectors")
    for part, (name, value, cost) in _INDUCTOR_OPTIONS.items():
        if part in suspects:
            yield setting(case, f"{_INDUCTOR}.{name}", value).described(
                f"set Inductor's `{name}` to {value}", cost, Loss.WASTED_WORK
            )


def named_by_torch(case: Case) -> Iterator[Change]:
    """The switches that the error, the graph break or the rejected guard suggests."""
    for name, value in case.named_settings.items():
        short = name.partition("config.")[2]
        if short in _NO_CURES or case.run.options.get(name) == repr(value):
            continue
        change = setting(case, name, value)
        if case.finding.kind != "graph_break":
            yield change.described(f"set `{short}` to {value}", _EVERYWHERE, Loss.AN_OPTIMIZATION)
        elif short.startswith("capture_"):
            cost = "code that branches on the values that this captures no longer compiles"
            yield change.described(f"set Dynamo's `{short}`", cost, Loss.SOME_VALUES)
        else:
            cost = f"it is not torch's default, and {_EVERYWHERE}"
            yield change.described(
                f"set Dynamo's `{short}`" if value else f"turn `{short}` off", cost, Loss.SOME_VALUES
            )


def dynamic_sources(case: Case) -> Iterator[Change]:
    """For what never turns symbolic by itself: a module's integers, and sizes under a library's `dynamic=False`."""
    # torch matches these with its own names, in which a submodule is an item of `_modules`.
    patterns = {each: f".*[.]{each.rpartition('.')[2]}$" for each in _counters(case)}
    if case.survey.options.get("dynamic") is False and not case.with_options(dynamic=None).whole:
        tensors = (parts[0] for parts in map(names.split, case.finding.sizes) if parts)
        patterns |= {each: re.sub(r"^\w+", r"L['\g<0>']", each) for each in tensors}
    if patterns and (name := "torch.compiler.config.dynamic_sources") not in case.run.options:
        yield setting(case, name, ",".join(dict.fromkeys(patterns.values()))).described(
            f"make {listed(patterns)} symbolic from the first call",
            "it applies to every value of that name, and code that branches on one still recompiles",
            Loss.NOTHING,
        )


def dynamic_integers(case: Case) -> Iterator[Change]:
    name = f"{_DYNAMO}.allow_unspec_int_on_nn_module"
    if _counters(case) and name not in case.run.options:
        yield setting(case, name, True).described(
            "set `allow_unspec_int_on_nn_module` to True", _EVERYWHERE, Loss.AN_OPTIMIZATION
        )


def _counters(case: Case) -> list[str]:
    """The integer attributes among the values that made the function recompile."""
    state = case.compile.state if case.compile and not case.is_fault else {}
    return [name for name in case.finding.sizes if type(state.get(name)) is int and re.search(r"\.\w+$", name)]


def undone(case: Case) -> Iterator[Change]:
    """The switches that the program itself has turned."""
    for name, value in case.run.options.items():
        short = name.partition("config.")[2]
        if value in ("True", "False") and short != "suppress_errors" and _values_given(case, short):
            change = setting(case, name, value == "False").described(
                f"leave `{short}` at its default", "whatever that option was set for", Loss.AN_OPTIMIZATION
            )
            if short.startswith("capture_"):
                change = change.described(
                    change.summary, "the graph breaks where a size depends on data", Loss.ONE_GRAPH
                )
                change += breaks_allowed(case)
            yield change


def without_fullgraph(case: Case) -> Iterator[Change]:
    if case.finding.stage != "trace" or not (change := breaks_allowed(case)).edits:
        return
    line, eager = case.line_at(case.finding.source), "what Dynamo cannot trace there runs"
    if line and any(isinstance(block, ast.For | ast.While) for block in line.file.ancestors(line.statement)):
        eager = "since that is in a loop, all of its function runs"
    cost = f"the graph breaks at {case.finding.source or 'that place'}, and {eager} in eager mode, unfused"
    yield change.described(change.summary, f"{cost}; {change.cost}", change.loss)


def breaks_allowed(case: Case) -> Change:
    if not case.survey.options.get("fullgraph"):
        return Change()
    return case.with_options(fullgraph=None).described(
        "allow graph breaks", "a graph break that a later edit brings in raises no error", Loss.ONE_GRAPH
    )
