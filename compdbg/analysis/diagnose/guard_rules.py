"""Why a failed guard exists, and what to try. No hint here has been tried on the program; `advise` does that."""

from collections.abc import Sequence

from compdbg.analysis.diagnose.rules import Rule
from compdbg.model import Compile, Guard
from compdbg.model.text import listed
from compdbg.shapes import value_or_none

PINNED = (
    "Rewrite this line so that it needs no plain integer for {}, move it out of the compiled function, "
    "or pad to a few sizes."
)
_WHO = {
    "trace": "Tracing",
    "aot": "AOTAutograd",
    "lowering": "Inductor's lowering",
    "codegen": "Inductor's code generator",
}


class FailedGuard:
    """What the rules ask about, and the phrases that they use. `sizes` are what the guard reads."""

    def __init__(self, guard: Guard, sizes: Sequence[str], new: Compile) -> None:
        self.guard, self.kind, self.cause = guard, guard.kind, guard.cause
        free = {source for each in new.symbols for source in each.sources if not isinstance(each.replacement, int)}
        self.now_symbolic, self.sizes = free.issuperset(sizes), listed(sizes) or "the size"
        self.who = _WHO.get(guard.stage or "", "The compiler")
        self.where = (f" for {guard.op}" if guard.op else "") + (" in the backward graph" if guard.backward else "")
        self.where += f" ({guard.compiler_source})" if guard.compiler_source else ""
        match guard.expr:
            case ("eq", str(), constant):
                self.needs_number = type(value_or_none(constant, {})) in (int, float)
            case _:
                self.needs_number = False


RULES = (
    Rule(
        "a size that turns symbolic",
        lambda it: it.cause == "static" and it.now_symbolic,
        says="Sizes and numbers start out static; the new compile leaves it symbolic.",
    ),
    Rule(
        "a static size",
        lambda it: it.cause == "static",
        says="Sizes and numbers start out static, and each new value compiles again.",
        hint="Sizes that will vary can start out symbolic, with `torch._dynamo.mark_dynamic` or `dynamic=True`.",
    ),
    Rule(
        "0/1 specialization",
        lambda it: it.cause == "zero_one",
        says="Sizes of 0 and 1 always get a compile of their own.",
        hint="`torch._dynamo.decorators.mark_unbacked` makes one compile serve 0 and 1 too.",
    ),
    Rule(
        "duck sizing",
        lambda it: it.cause == "duck",
        says="The two were equal in the call that made that compile, so they share one symbol.",
        hint="Set `torch.fx.experimental._config.use_duck_shape = False`, or start with unequal sizes.",
    ),
    Rule(
        "other strides",
        lambda it: it.cause == "layout",
        says="The tensor is laid out differently in memory.",
        hint="Pass the tensor through `.contiguous()` before the call.",
    ),
    Rule(
        "a guard from a disk cache",
        lambda it: it.cause == "cache",
        says="A disk cache brought this guard back without its origin, which a recording with `--cold` shows.",
    ),
    Rule(
        "a question about a size",
        lambda it: it.cause in ("decision", "required"),
        says="{it.who} added this guard{it.where}.",
    ),
    Rule("a pinned size", lambda it: it.kind == "shape" and it.needs_number, hint=PINNED.format("{it.sizes}")),
    Rule(
        "a branch on a size",
        lambda it: it.kind == "shape" and it.cause in ("decision", "required") and isinstance(it.guard.expr, tuple),
        hint="Each side of this guard compiles once. Warm both up, or keep all calls on one side, as by padding.",
    ),
    Rule(
        "another mode",
        lambda it: it.kind == "global",
        hint="Make every call in the same mode. Each mode, such as with and without gradients, needs its own compile.",
    ),
    Rule(
        "another sort of tensor",
        lambda it: it.kind == "tensor",
        hint="Give the tensor the same dtype, device, rank and `requires_grad` in every call.",
    ),
    Rule("another type", lambda it: it.kind == "type", hint="Give it the same type in every call."),
    Rule(
        "another length or other keys",
        lambda it: it.kind == "structure",
        hint="Keep the same length and keys in every call. Add to a growing list outside the compiled function.",
    ),
    Rule(
        "another object",
        lambda it: it.kind == "identity",
        hint="Pass the same object in every call: make it once, outside the loop.",
    ),
    Rule(
        "keys in another order",
        lambda it: it.kind == "value" and "dict.keys(" in it.guard.text,
        hint="Give the dict the same keys in the same order in every call, or read it by key instead of in a loop.",
    ),
    Rule(
        "another string or flag",
        lambda it: it.kind == "value" and it.guard.text.endswith(("'", '"', " None", " True", " False")),
        hint="Each value of it compiles once. Warm them all up, or choose between them outside the compiled function.",
    ),
    Rule(
        "another number",
        lambda it: it.kind == "value",
        hint="Keep a number that changes in a tensor, or use it only outside the compiled function.",
    ),
)
