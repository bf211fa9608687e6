"""Small pieces of the sentences that findings are made of."""

import re
from collections.abc import Mapping
from dataclasses import replace

from compdbg.analysis.diagnose.rules import Rule
from compdbg.model import Compile, Finding, Source
from compdbg.model.text import listed
from compdbg.shapes import Scalar

OUTDATED_OP = (
    "AOTAutograd's disk cache served this compile, and the key there leaves out a custom op's fake kernel and "
    "its backward. So a correction of those has no effect while the cache keeps the code that was made before."
)
CLEAR_CACHE = "Set `TORCHINDUCTOR_CACHE_DIR` to a new folder, or delete the present one."
CAUSAL_PROBE = Rule(
    "a transformer that is not told what its mask is",
    lambda it: it.cause == "causal_probe",
    "a transformer reads its mask",
    "torch's transformer compares the values of its mask with a causal one, unless it is told which it is.",
    "Pass `is_causal=True` for a causal mask, and `False` for another. A decoder calls that `tgt_is_causal`.",
)
"""For a graph break, and for the error that it is under `fullgraph=True`."""


def with_values(values: Mapping[str, Scalar]) -> str:
    return listed((f"{name} = {value}" for name, value in values.items()), most=2)


def sentences(*parts: str | None) -> str:
    return " ".join(filter(None, parts))


def function_title(compile: Compile) -> str:
    return (compile.source.function if compile.source else None) or compile.function


def heading(kind: str, stage: str | None, subject: str | None, function: str | None, backward: bool = False) -> str:
    """Such as `error in lowering: aten.cumsum.default, in Net.forward`."""
    title = kind + (f" in {stage}" if stage else "") + (" (backward)" if backward else "")
    title += f": {subject}" if subject else ""
    return title + (f", in {function}" if function else "")


_INTERNAL = (
    (r"\bfn\.__self__\b", "self"),
    (r"list\(dict\.keys\(([^()]*)\)\)", r"list(\1)"),
    (r"dict\.__getitem__\(([^(),]*), ((?:[^()]|\([^()]*\))*)\)", r"\1[\2]"),
    (r"\._(?:modules|parameters|buffers)\['([^\W\d]\w*)'\]", r".\1"),
    (r"\._(?:modules|parameters|buffers)\['(\d+)'\]", r"[\1]"),
    (r"\.__closure__\[(\d+)\]\.cell_contents", r".<captured \1>"),
    (r"\b__builtins__\['(\w+)'\]", r"\1"),
    (r"___stack\d+", "<a value from before the graph break>"),
    (r"\b___(?=[a-z])", ""),
)
"""How Dynamo spells its way to an object, and how the user would."""


def plain_words(text: str, compile: Compile) -> str:
    """A text about a compile, without the names that only Dynamo has."""
    for name, alias in compile.aliases.items():
        text = text.replace(name, alias)
    for pattern, replacement in _INTERNAL:
        text = re.sub(pattern, replacement, text)
    return text


def in_users_terms(finding: Finding, compile: Compile) -> Finding:
    return replace(
        finding,
        title=plain_words(finding.title, compile),
        explanation=plain_words(finding.explanation, compile),
        hints=tuple(plain_words(hint, compile) for hint in finding.hints),
    )


def calling_line(compile: Compile) -> Source | None:
    """For a frame of torch's own, such as an optimizer's step, the line of the program that called it."""
    lines = (each for each in reversed(compile.stack) if each.package != "torch")
    return next(lines, None) if compile.source and compile.source.package == "torch" else None
