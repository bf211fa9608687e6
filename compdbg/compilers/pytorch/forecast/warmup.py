"""Writes the calls that warm a compiled function up as code."""

import itertools
import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from compdbg.analysis.sizes import Point
from compdbg.compilers.pytorch.facts.invocations import invocation
from compdbg.compilers.pytorch.facts.spelling import UnwritableError
from compdbg.compilers.pytorch.forecast.orders import Manner

_Line = tuple[tuple[str, ...], str]
"""A statement, after the contexts that it runs in."""
FOR_THREADS = """\
    # torch moves the compile that it last used to the front. A thread that searches meanwhile can miss its own.
    if hasattr(torch._C._dynamo.eval_frame, "_set_lru_cache"):
        torch._C._dynamo.eval_frame._set_lru_cache(False)
"""
"""The end of a warm-up. It changes only the order in which compiles are tried, and so not which calls compile."""


def warmup_code(points: Sequence[Point], manners: Sequence[Manner], switches_training: bool) -> str | None:
    """None if the arguments are more than tensors and plain values, in lists and dicts."""
    lines: list[_Line] = []
    training = None
    for point, manner in zip(points, manners, strict=True):
        if switches_training and training != point.values["training"]:
            training = point.values["training"]
            lines.append(((), f"compiled.train({training})"))
        try:
            lines += _call(point, manner)
        except UnwritableError:
            return None
    if switches_training:
        lines = [((), "was_training = compiled.training"), *lines, ((), "compiled.train(was_training)")]
    blocks = []
    for contexts, group in itertools.groupby(lines, key=lambda line: line[0]):
        block = "\n".join(statement for _, statement in group)
        blocks.append(f"with {', '.join(contexts)}:\n{_indented(block)}" if contexts else block)
    body = _indented("\n".join(blocks))
    return f"import torch\n\n\ndef warm_up(compiled):\n{body}\n"


def _call(point: Point, manner: Manner) -> Iterator[_Line]:
    inputs = [each for each in point.base.inputs if _root(each.name) in manner.given or each.name in manner.given]
    if point.state or any("." in re.sub(r"\[.*?\]", "", each.name) for each in inputs):
        raise UnwritableError("the call needs an object of the program's")
    values: Any = point.values
    own = tuple(each if each.kind == "tensor" else replace(each, value=values[each.name]) for each in inputs)
    made = invocation(replace(point.base, inputs=own, values=values), manner.given[: manner.positional], frozenset())
    yield from ((manner.making, statement) for statement in made.setup)
    yield manner.calling, f"compiled({made.arguments})"


def _indented(code: str) -> str:
    return textwrap.indent(code, "    ")


def _root(name: str) -> str:
    return re.split(r"[.\[]", name)[0]
