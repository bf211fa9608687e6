"""Finds the lines behind generated code that does not compile. It needs no torch, so it serves logs too."""

import re
from collections.abc import Sequence
from dataclasses import replace

from compdbg.compilers.pytorch.facts.messages import triton_error
from compdbg.model import Failure, Node, Stage
from compdbg.shapes import Expr, value_or_none, walk

_QUOTED = re.compile(r"^\s*\d+ \| (.*\S)", re.MULTILINE)
_NUMBER = re.compile(r"(?<![\w.])\d+\.?\d*(?:e[+-]?\d+)?")
_SIGNS = {"mod": "%", "lshift": "<<", "rshift": ">>", "bitand": "&", "bitor": "|", "bitxor": "^"}
"""The operators that C++ refuses for some types. The others are on too many lines to tell anything."""


def arithmetic_in(code: str, complaint: str, scalars: Sequence[Node]) -> list[Node]:
    """The nodes whose arithmetic a line of code spells out, the likeliest first."""
    called = set(re.findall(r"(\w+)\(", code))
    unknown = set(re.findall(r"\w\.(\w+)\(", code))  # Such as `math.sin(`, which is Python.
    numbers = {float(each) for each in _NUMBER.findall(code)}

    def evidence(node: Node) -> tuple[bool, int]:
        expr = node.values[0].expr
        assert isinstance(expr, tuple)
        sign, constants = _SIGNS.get(expr[0]), _constants(expr)
        named = expr[0] in unknown or (expr[0] in called and expr[0] in re.findall(r"\w+", complaint))
        refused = sign is not None and sign in code and sign in complaint
        return named or (refused and constants <= numbers), len(constants) if constants <= numbers else 0

    return sorted((node for node in scalars if any(evidence(node))), key=evidence, reverse=True)


def _constants(expr: Expr) -> set[float]:
    """Those that are rare enough to tell a line by."""
    values = (value_or_none(part, {}) for part in walk(expr) if isinstance(part, int) or part[0] in ("float", "int"))
    return {float(abs(each)) for each in values if isinstance(each, int | float) and (each % 1 or abs(each) > 2)}


def blame_kernel(failure: Failure, stages: Sequence[Stage], output: str) -> Failure:
    """Blames the nodes of the kernel that holds a line which the compiler's `output` quotes."""
    own = [stage for stage in stages if stage.backward == failure.backward and not stage.is_pass]
    graph = next((stage.graph for stage in reversed(own) if stage.graph), None)
    listing = next((stage.listing for stage in reversed(own) if stage.listing and stage.listing.kernels), None)
    if graph is None or listing is None:
        return failure
    lines = [line.strip() for line in listing.text.split("\n")]
    generated = [kernel for kernel in listing.kernels if kernel.kind in ("cpp", "triton") and kernel.lines]
    generated = [kernel for kernel in generated if kernel.name == failure.kernel] or generated
    refused = triton_error(output)
    quoted = [
        code for each in ([refused.code] if refused else _QUOTED.findall(output)) if (code := each.strip()) in lines
    ][:1]
    kernels = [k for k in generated if all(code in lines[k.lines[0][0] : k.lines[0][1]] for code in quoted)]
    names = {name for kernel in kernels for name in kernel.nodes}
    nodes = [node for node in graph.nodes if node.name in names and node.source]
    if not nodes:
        return failure
    words = re.findall(r"[A-Za-z]\w*", " ".join([*quoted, failure.message]))
    named = [node for node in nodes if is_named_by(node.op, words)]
    # With several kernels and no quoted line, anything but a name would be a guess.
    if not named and len(kernels) > 1:
        return failure
    node = (named or nodes[-1:])[0]
    others = dict.fromkeys(each.source for each in (*named, *nodes) if each.source and each.source != node.source)
    op = node.op if named or len(nodes) == 1 else None
    return replace(failure, source=node.source, op=op, node=node.name, likely=bool(others), related=tuple(others)[:4])


def is_named_by(op: str, words: Sequence[str]) -> bool:
    """Whether one of Inductor's words, such as `truncdiv`, stands for an op, such as `aten.div.Tensor_mode`."""
    parts = op.split(".")
    name = parts[1] if parts[0] in ("aten", "prims") and len(parts) > 1 else parts[-1]
    return len(name) > 2 and any(
        word == name or word in (f"trunc{name}", f"floor{name}", f"true{name}") for word in words
    )
