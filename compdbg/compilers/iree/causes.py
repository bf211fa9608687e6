"""Says in plain words what MLIR's messages mean."""

import re

from compdbg.model import Failure, Source

SILENT = "The pass gave up without a diagnostic."

_MEANINGS = (
    (
        r"failed to legalize",
        "This pass has to convert every {op}, and none of its patterns accepts this one. A pattern declines without "
        "saying why: often it needs a static size or a constant operand, or the op is not supported at all.",
    ),
    (
        r"exceeded stack allocation limit|unbounded stack allocation",
        "The code generated for {op} keeps a buffer on the stack that is too large. With a dynamic size, the buffer "
        "has to fit the largest value that the size could take.",
    ),
    (r"large vector sizes", "The code generated for {op} uses vectors that are too large for the target."),
    (r"bytes of shared memory", "The code generated for {op} needs more shared memory than the target has."),
)
_NEEDS_STATIC = re.compile(r"hasStaticShape|static shape|isDynamic|dynamic shape", re.IGNORECASE)


def diagnosed(message: str, op: str | None, named: str | None) -> str:
    """`op` is the user's, and `named` the one that the diagnostic is about."""
    subject = f"`{op}`" if op else "op"
    meaning = next((text for pattern, text in _MEANINGS if re.search(pattern, message)), None)
    if meaning and "legalize" in message and op and named not in (None, op, "torch.operator"):
        return f"Earlier passes made `{named}` out of {subject}. {meaning.format(op=f'`{named}`')}"
    if meaning:
        return meaning.format(op=subject if op or "legalize" in message else "this line")
    if op and named not in (None, op, "torch.operator"):
        return f"The compiler rejected `{named}`, which it had made out of {subject}."
    return f"The compiler rejected {subject if op else 'the program'}."


def crashed(failure: Failure, pattern: str | None, asserted: Source | None) -> str:
    how = (
        f"aborted on an assertion ({asserted})" if asserted else "aborted" if failure.exception == "SIGABRT" else "died"
    )
    place = f" ({failure.compiler_source})" if failure.compiler_source not in (None, asserted) else ""
    where = f" while the pattern `{pattern}`{place} was rewriting `{failure.op or 'an op'}`" if pattern else ""
    static = " That code needs a static shape, and was given one with `?` in it." * bool(
        _NEEDS_STATIC.search(failure.message)
    )
    return f"The compiler {how}{where}.{static} A crash is a bug in the compiler, whatever the program."


def hints(message: str) -> tuple[str, ...]:
    """For a log, whose program is not at hand."""
    if _NEEDS_STATIC.search(message) or re.search(r"[\[,<x]\?[\],x]", message):
        return ("Put concrete sizes in place of the `?`; `compdbg advise FILE.mlir` finds the fewest that will do.",)
    return ()
