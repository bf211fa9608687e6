"""What to do next about a finding. Nothing here has been tried on the program; `advise` does that."""

import re
from collections.abc import Sequence

from compdbg.analysis.diagnose.symbolic import symbols_behind
from compdbg.model import Compile, Failure, Guard
from compdbg.model.text import listed
from compdbg.shapes import Expr, show, variables

_BY_CAUSE = {
    "static": "Sizes that will vary can start out symbolic, with `torch._dynamo.mark_dynamic` or `dynamic=True`.",
    "zero_one": "`torch._dynamo.decorators.mark_unbacked` makes one compile serve 0 and 1 too.",
    "duck": "Set `torch.fx.experimental._config.use_duck_shape = False`, or start with unequal sizes.",
    "layout": "Pass the tensor through `.contiguous()` before the call.",
}
_BY_KIND = {
    "global": "Make every call in the same mode. Each mode, such as with and without gradients, needs its own compile.",
    "tensor": "Give the tensor the same dtype, device, rank and `requires_grad` in every call.",
    "type": "Give it the same type in every call.",
    "structure": "Keep the same length and keys in every call. Add to a growing list outside the compiled function.",
    "identity": "Pass the same object in every call: make it once, outside the loop.",
}


def for_failure(failure: Failure, compile: Compile | None, sizes: Sequence[str]) -> tuple[str, ...]:
    behind = symbols_behind(compile, sizes) if compile else []
    from_data = failure.cause == "data_dependent" or any(symbol.reason == "data" for symbol in behind)
    if failure.cause == "constraint":
        return (_for_constraint(failure.expressions.get("guard")),)
    if failure.cause == "assertion":
        return ("If such values are valid, rewrite the line so that it does not need this, or run it eagerly.",)
    if from_data and "branching" in failure.message:
        return ("Choose with `torch.cond` or `torch.where` instead of a branch, or allow a graph break here.",)
    if from_data and "extract specialized integer" in failure.message:
        return ("This needs the exact value. Use a mask or a tensor op instead, or allow a graph break here.",)
    if from_data and failure.stage != "runtime":
        return ("State what you know about the value with `torch._check`, or allow a graph break here.",)
    if behind and not from_data:
        return (f"Keep {listed(sizes)} static. `advise` tries that and other fixes.",)
    if failure.source is not None and failure.stage not in (None, "trace"):
        return ("Run this line eagerly, under `torch.compiler.disable`. `advise` tries that and other fixes.",)
    return ()


def _for_constraint(guard: Expr | None) -> str:
    weak = "`torch._dynamo.maybe_mark_dynamic`, which recompiles instead"
    match guard:
        case ("eq", str(), int()):
            return f"Rewrite this line so that it needs no plain integer, mark the sizes it must equal, or use {weak}."
        case ("eq", _, _) if len(variables(guard)) > 1:
            return f"Mark all of these sizes alike, or use {weak}."
        case ("lt" | "le" | "gt" | "ge", _, _):
            return f"Give the mark a `min` and a `max` within which `{show(guard)}`, or use {weak}."
    return f"Use {weak}."


def for_recompile(guard: Guard | None, subjects: Sequence[str]) -> tuple[str, ...]:
    """`subjects` are the sizes and values that the guard reads."""
    if guard is None:
        return ()
    if guard.cause in _BY_CAUSE:
        return (_BY_CAUSE[guard.cause],)
    if guard.kind in _BY_KIND:
        return (_BY_KIND[guard.kind],)
    if guard.kind == "value":
        return (_for_value(guard),)
    match guard.expr:
        case ("eq", str(), int() | ("float", _)) if guard.kind == "shape":
            return for_pin(subjects)
        case tuple() if guard.kind == "shape" and guard.cause in ("decision", "required"):
            return (
                "Each side of this guard compiles once. Warm both up, or keep all calls on one side, as by padding.",
            )
    return ()


def _for_value(guard: Guard) -> str:
    if "dict.keys(" in guard.text:
        return "Give the dict the same keys in the same order in every call, or read it by key instead of in a loop."
    if re.search(r"""(?:['"]|\bNone|\bTrue|\bFalse)$""", guard.text):
        return "Each value of it compiles once. Warm them all up, or choose between them outside the compiled function."
    return "Keep a number that changes in a tensor, or use it only outside the compiled function."


def for_pin(sizes: Sequence[str]) -> tuple[str, ...]:
    return (
        f"Rewrite this line so that it needs no plain integer for {listed(sizes) or 'the size'}, move it out of the "
        "compiled function, or pad to a few sizes.",
    )
