"""Finds the guard at fault when a compile fails while it builds or first checks its guards."""

import math
from dataclasses import replace
from typing import Any

from torch._dynamo import guards as dynamo_guards
from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP

from compdbg.compilers.pytorch.facts.error_chains import Chain
from compdbg.compilers.pytorch.facts.guard_facts import blame_guard, blame_mutation, violated_guard
from compdbg.compilers.pytorch.facts.guard_matching import origin_of
from compdbg.compilers.pytorch.record.access.leaves import attributes
from compdbg.compilers.pytorch.record.compiles.compile_log import CompileLog
from compdbg.compilers.pytorch.record.compiles.guards import raw_guards
from compdbg.compilers.pytorch.record.errors.symbolic_operands import expressions_at_hand
from compdbg.model import Failure, Guard
from compdbg.shapes import Expr, show, variables
from compdbg.shapes.parsing import parse


def explain_guard_failure(failure: Failure, chain: Chain, log: CompileLog) -> Failure:
    if type(chain.root).__name__ == "ConstraintViolationError":
        return blame_guard(
            replace(failure, cause="constraint"),
            violated_guard(str(chain.root), log.frame.naming, log.symbols, log.decisions),
        )
    if failing := _failing_guard(chain, log):
        expr, cause = failing
        guard = origin_of(expr, log.decisions, log.example, log.symbols) or Guard(show(expr), expr=expr)
        return blame_guard(replace(failure, cause=cause), guard)
    used = {name for expr in expressions_at_hand(chain.frames[-8:]) for name in variables(log.copier.expr(expr))}
    return blame_mutation(failure, log.stages.first_graph, used or set(log.example))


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
