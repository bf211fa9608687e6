"""Writes the calls that warm a compiled function up as code."""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from compdbg.analysis.sizes import Point
from compdbg.compilers.pytorch.facts.invocations import invocation
from compdbg.compilers.pytorch.facts.spelling import UnwritableError


def warmup_code(points: Sequence[Point], given: Sequence[str], positional: int, contexts: Sequence[str]) -> str | None:
    """`given` are the arguments that the program passes. None if they are more than tensors in lists and dicts."""
    lines: list[str] = []
    for point in points:
        inputs = [each for each in point.base.inputs if _root(each.name) in given or each.name in given]
        if point.state or any("." in re.sub(r"\[.*?\]", "", each.name) for each in inputs):
            return None
        values: Any = point.values
        own = tuple(each if each.kind == "tensor" else replace(each, value=values[each.name]) for each in inputs)
        try:
            made = invocation(replace(point.base, inputs=own, values=values), given[:positional], frozenset())
        except UnwritableError:
            return None
        lines += [*made.setup, f"compiled({made.arguments})"]
    body = "\n".join(lines)
    if contexts:
        body = f"with {', '.join(contexts)}:\n{textwrap.indent(body, '    ')}"
    return f"import torch\n\n\ndef warm_up(compiled):\n{textwrap.indent(body, '    ')}\n"


def _root(name: str) -> str:
    return re.split(r"[.\[]", name)[0]
