"""Finds the guard at fault when a compile fails while it builds or first checks its guards."""

import math
import re
from dataclasses import replace
from typing import Any

from torch._dynamo import guards as dynamo_guards
from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP

from compdbg.compilers.pytorch.chains import Chain
from compdbg.compilers.pytorch.compile_log import CompileLog
from compdbg.compilers.pytorch.guard_matching import origin_of
from compdbg.compilers.pytorch.guards import raw_guards
from compdbg.compilers.pytorch.leaves import attributes
from compdbg.compilers.pytorch.offenders import expressions_at_hand
from compdbg.model import Failure, Guard
from compdbg.shapes import Expr, show, variables
from compdbg.shapes.parsing import parse


def explain_guard_failure(failure: Failure, chain: Chain, log: CompileLog) -> Failure:
    if type(chain.root).__name__ == "ConstraintViolationError":
        return _blamed(replace(failure, cause="constraint"), _violation(str(chain.root), log))
    if failing := _failing_guard(chain, log):
        expr, cause = failing
        guard = origin_of(expr, log.decisions, log.example) or Guard(show(expr), expr=expr)
        return _blamed(replace(failure, cause=cause), guard)
    used = {name for expr in expressions_at_hand(chain.frames[-8:]) for name in variables(log.copier.expr(expr))}
    return _blame_mutation(failure, log, used)


def _blamed(failure: Failure, guard: Guard | None) -> Failure:
    if guard is None or guard.expr is None:
        return replace(failure, expressions={})
    return replace(
        failure,
        source=guard.source,
        op=guard.op,
        backward=guard.backward,
        compiler_source=guard.compiler_source,
        expressions={"guard": guard.expr},
    )


def _violation(message: str, log: CompileLog) -> Guard | None:
    """The first decision that narrowed a size which the user had marked as dynamic."""
    sources = re.findall(r"[LG]\['\w+'\][^\s,()]*\.size\(\)\[\d+\]", message)
    marked = {log.frame.naming.of_text(source) for source in sources}
    marked |= {symbol.sources[0] for symbol in log.symbols if marked.intersection(symbol.sources)}
    about = [guard for guard in log.decisions if marked.intersection(variables(guard.expr or 0))]
    pins = [guard for guard in about if isinstance(guard.expr, tuple) and guard.expr[0] == "eq"]
    return next(iter(pins or about[-1:]), None)


def _failing_guard(chain: Chain, log: CompileLog) -> tuple[Expr, str] | None:
    """torch's message does not say which guard raised, so run each alone, as torch did, on the frame that made it."""
    checker, compiling = (
        chain.frame("_dynamo/guards.py", "__init__"),
        chain.frame("_dynamo/convert_frame.py", "_compile"),
    )
    manager = attributes(checker.f_locals.get("self")).get("guard_manager") if checker else None
    if manager is None or compiling is None:
        return None
    helpers: dict[str, Any] = {"math": math, **SYMPY_INTERP, **dynamo_guards._get_closure_vars()}
    scope = {**helpers, "L": compiling.f_locals["locals"], "G": compiling.f_locals["globals"]}
    for raw in raw_guards(manager, log.frame.naming):
        for code in (part.partition("  # ")[0] for part in raw.parts if raw.check == "SHAPE"):
            try:
                cause = None if eval(code, scope) else "guard_false"  # The text is torch's own, from this process.
            except Exception:
                cause = "guard_raised"
            if cause:
                return parse(code, log.frame.naming.of_syntax), cause
    return None


def _blame_mutation(failure: Failure, log: CompileLog, used: set[str]) -> Failure:
    """Guards are built from the inputs as tracing left them, so a line that changed one's size can lose a symbol."""
    graph = log.stages.first_graph
    nodes = graph.nodes if graph else ()
    inputs = {
        node.name for node in nodes if node.kind == "input" and any(name.startswith(f"{node.op}.") for name in used)
    }
    for node in nodes:
        in_place = node.op.endswith("_") and not node.op.endswith("__")
        if in_place and node.source and inputs.intersection(node.inputs[:1]):
            return replace(failure, source=node.source, node=node.name, likely=True)
    return failure
