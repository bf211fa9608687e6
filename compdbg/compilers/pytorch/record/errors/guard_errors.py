"""Finds the guard at fault when a compile fails while it builds or first checks its guards."""

import math
from dataclasses import replace
from typing import Any

from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP

from compdbg.compilers.pytorch.facts.blame.failures import blame_guard
from compdbg.compilers.pytorch.facts.decisions import origin_of
from compdbg.compilers.pytorch.facts.error_chains import Chain
from compdbg.compilers.pytorch.internals.dynamo import guards as dynamo_guards
from compdbg.compilers.pytorch.internals.leaves import attributes
from compdbg.compilers.pytorch.record.compiles.compile_log import CompileLog
from compdbg.compilers.pytorch.record.compiles.guards import raw_guards
from compdbg.model import Failure, Guard
from compdbg.model.kinds import FailureCause
from compdbg.shapes import show
from compdbg.shapes.parsing import parse


def with_failing_guard(failure: Failure, chain: Chain, log: CompileLog) -> Failure:
    """torch's message does not say which guard raised, so run each alone, as torch did, on the frame that made it."""
    checker, compiling = (
        chain.frame("_dynamo/guards.py", "__init__"),
        chain.frame("_dynamo/convert_frame.py", "_compile"),
    )
    manager = attributes(checker.f_locals.get("self")).get("guard_manager") if checker else None
    if manager is None or compiling is None:
        return failure
    helpers: dict[str, Any] = {"math": math, **SYMPY_INTERP, **dynamo_guards._get_closure_vars()}
    scope = {**helpers, "L": compiling.f_locals["locals"], "G": compiling.f_locals["globals"]}
    for raw in raw_guards(manager, log.naming):
        for code in (part.partition("  # ")[0] for part in raw.parts if raw.check == "SHAPE"):
            try:
                # The text is torch's own, from this process.
                cause: FailureCause | None = None if eval(code, scope) else "guard_false"
            except Exception:
                cause = "guard_raised"
            if cause:
                expr = parse(code, log.naming.of_syntax)
                guard = origin_of(expr, log.origins, log.symbols) or Guard(show(expr), expr=expr)
                return blame_guard(replace(failure, cause=cause), guard)
    return failure
