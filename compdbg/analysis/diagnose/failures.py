"""Findings for errors, crashes and wrong results."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from compdbg.analysis.diagnose import parts
from compdbg.analysis.diagnose.failure_rules import RULES, Failed
from compdbg.analysis.diagnose.rules import words_for
from compdbg.analysis.diagnose.symbolic import is_size, newly_symbolic, why_symbolic
from compdbg.analysis.diagnose.wording import OUTDATED_OP, function_title, heading, in_users_terms, sentences
from compdbg.analysis.matching import frame_values
from compdbg.analysis.sizes import point_at
from compdbg.analysis.ties import size_names
from compdbg.model import Call, Compile, Failure, Finding, Run
from compdbg.shapes import Scalar, show, value_or_none, variables, walk

_MAX_SIZES = 12
_REFUSALS = ("refused_compile", "missed_compile")


def failures(run: Run) -> Iterator[Finding]:
    """One finding for all the failures that have the same place and cause."""
    found: dict[object, Finding] = {}
    for failure, finding in sorted(_each(run), key=lambda pair: pair[1].call or 0):
        key = (
            failure.kind,
            failure.stage,
            failure.op,
            failure.source,
            failure.exception,
            failure.compiler_source,
            # The same guards refuse many calls, each with its own values.
            (failure.sizes or failure.detail) if failure.cause == "refused_compile" else failure.detail,
        )
        first = found.setdefault(key, finding)
        found[key] = replace(first, compiles=tuple(dict.fromkeys((*first.compiles, *finding.compiles))))
    yield from found.values()


def _each(run: Run) -> Iterator[tuple[Failure, Finding]]:
    for compile in run.compiles:
        if compile.failure and compile.skipped != "recompile_limit":
            yield compile.failure, _finding(run, compile.failure, compile, None, compile.values)
    for call in run.calls:
        if call.failure:
            visits = [visit for visit in reversed(call.visits) if visit.compile in run.compile_by_id]
            visit = next((each for each in visits if call.failed_in in (None, each.compile)), None)
            values = frame_values(run, call, visit, point_at(call, {})) if visit else call.values
            yield (
                call.failure,
                _finding(run, call.failure, run.compile_by_id[visit.compile or ""] if visit else None, call, values),
            )
    for failure in run.failures:
        yield failure, _finding(run, failure, None, None, {})


def _finding(
    run: Run, failure: Failure, compile: Compile | None, call: Call | None, values: Mapping[str, Scalar]
) -> Finding:
    guards = compile.guards if compile else ()
    shown = failure.expressions if failure.cause not in ("constraint", "guard_false") else {}
    expressions = tuple(parts.expression(name, expr, values, guards) for name, expr in shown.items())
    sizes = _sizes(run, failure, compile, call)
    quoted = [f"{name} = {show(expr)}" for name, expr in shown.items()]
    function = function_title(compile) if compile else call.function if call else None
    words = words_for(Failed(failure, compile, sizes), RULES)
    says_why = failure.detail and failure.cause == "constraint"
    is_cached_op = _is_custom_ops(failure) and compile and compile.disk_caches.get("aot") == "hit"
    subject = failure.op or words.subject
    finding = Finding(
        kind=failure.kind,
        message="\n".join([failure.message, *quoted]),
        title=heading(failure.kind.replace("_", " "), failure.stage, subject, function, failure.backward),
        explanation=sentences(
            failure.detail or words.says,
            _overflow(failure, {name: values.get(name) for name in sizes})
            if failure.stage == "runtime" or failure.kind != "error"
            else None,
            why_symbolic(run, compile, sizes) if compile and not says_why else None,
            OUTDATED_OP if is_cached_op else None,
            "Several lines may be to blame; this one is the likeliest." if failure.likely else None,
            "Errors are suppressed, so the function ran eagerly." if failure.suppressed else None,
        ),
        stage=failure.stage,
        function=(compile.function if compile else function) or None,
        compile=compile.id if compile else None,
        call=call.number if call else compile.call if compile else None,
        backward=failure.backward,
        op=failure.op,
        node=failure.node,
        source=failure.source or (call.source if call and failure.cause in _REFUSALS else None),
        related=failure.related,
        compiler_source=failure.compiler_source,
        exception=failure.exception,
        sizes={name: values.get(name) for name in sizes},
        values={each.parts[0].name: each.parts[0].value for each in expressions},
        expressions=expressions,
        expr=next(iter(failure.expressions.values()), None),
        compiles=(compile.id,) if compile else (),
        guards=tuple(i for i, guard in enumerate(guards) if guard.expr in failure.expressions.values()),
        hints=words.hints if failure.hints is None else failure.hints,
        traceback=failure.traceback,
        cause=failure.cause,
        said=failure.message if quoted else None,
    )
    return in_users_terms(finding, compile) if compile else finding


def _is_custom_ops(failure: Failure) -> bool:
    """Whether Inductor's code found that a custom op's result is not what its fake kernel had predicted."""
    is_refused = failure.kind == "error" and failure.cause in ("wrong_strides", "wrong_fake_kernel")
    return is_refused and "op: torch.ops." in failure.message and "op: torch.ops.aten." not in failure.message


def _sizes(run: Run, failure: Failure, compile: Compile | None, call: Call | None) -> list[str]:
    """The sizes in the offending expression; failing that, the ones that are most likely to matter."""
    if failure.sizes is not None:
        return list(failure.sizes[:_MAX_SIZES])
    used = [name for expr in failure.expressions.values() for name in variables(expr)]
    if compile is not None and compile.symbols:
        # An index expression also holds the compiler's loop variables.
        known = {*compile.example, *compile.state, *(symbol.name for symbol in compile.symbols)}
        used = [name for name in used if name in known or any(name in symbol.sources for symbol in compile.symbols)]
    if not used and compile is not None:
        symbolic = [symbol.sources[0] if symbol.sources else symbol.name for symbol in compile.symbols]
        at_node = [name for name in _sizes_at_node(failure, compile) if name in symbolic]
        from_data = [name for name in at_node if name not in compile.example and name not in compile.state]
        own = [name for name in symbolic if name in compile.example]
        used = from_data or newly_symbolic(run, compile) or at_node or own
        used = [name for name in used if is_size(name)]
    if not used and call is not None and failure.compiler_source is not None:
        used = size_names(call)
    return sorted(set(used))[:_MAX_SIZES]


def _sizes_at_node(failure: Failure, compile: Compile) -> list[str]:
    for stage in reversed(compile.stages):
        nodes = (
            {node.name: node for node in stage.graph.nodes}
            if stage.graph and stage.backward == failure.backward
            else {}
        )
        if failure.node in nodes:
            around = [nodes[failure.node], *(nodes[name] for name in nodes[failure.node].inputs if name in nodes)]
            exprs = [
                expr for node in around for value in node.values for expr in (*(value.shape or ()), value.expr or 0)
            ]
            return [name for expr in exprs for name in variables(expr)]
    return []


def _overflow(failure: Failure, values: Mapping[str, Scalar]) -> str | None:
    """Python's integers, in which guards are checked, have no bounds; those of a kernel do."""
    for expr in (*values, *(part for whole in failure.expressions.values() for part in walk(whole))):
        value = value_or_none(expr, values)
        if isinstance(value, int) and not -(2**31) <= value < 2**31 and variables(expr):
            bits = 32 if -(2**63) <= value < 2**63 else 64
            return f"`{show(expr)}` is {value}, which does not fit in a kernel's {bits}-bit integer."
    return None
