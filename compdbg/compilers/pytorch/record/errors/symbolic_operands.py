"""Finds the symbolic expression that a line of the compiler could not handle, under that line's own names."""

import ast
import linecache
import re
from collections.abc import Iterator, Sequence
from types import FrameType
from typing import Any

import torch

from compdbg.compilers.pytorch.record.compiles.expressions import is_symbolic, unwrap
from compdbg.compilers.pytorch.record.compiles.graphs import value_of
from compdbg.shapes.syntax import nodes_on


def offending_expressions(
    frame: FrameType, file: str, line: int, callees: Sequence[FrameType], message: str
) -> dict[str, Any]:
    """`callees` are the frames below the compiler's line, which only evaluated sizes for it."""
    text = linecache.getline(file, line).strip()
    found = list(_named_on_line(frame, text))
    named = {name: expr for name, expr, _ in found}
    passed = next((value for callee in callees for value in _arguments(callee)), None)
    if passed is None:
        # An error about a value of the wrong type names that type, and so tells which of the line's values it was.
        typed = {name: expr for name, expr, kind in found if re.search(rf"\b{kind}\b", message)}
        return typed or named
    sides = passed.args if passed.is_Relational else ()
    if exact := {name: value for name, value in named.items() if value == passed or value in sides}:
        return exact
    return {_argument_text(text, named) or ("condition" if passed.is_Boolean or sides else "size"): passed}


def expressions_at_hand(frames: Sequence[FrameType]) -> Iterator[Any]:
    """The expressions that the frames were given, innermost first."""
    for frame in reversed(frames):
        yield from _arguments(frame)


def _named_on_line(frame: FrameType, text: str) -> Iterator[tuple[str, Any, str]]:
    """The symbolic values that a line names: each name, its expression, and the name of its class."""
    for name in dict.fromkeys(re.findall(r"(?<![\w.])[^\W\d]\w*", text.partition("#")[0])):
        value: Any = frame.f_locals.get(name)
        items = enumerate(value[:8]) if type(value) in (list, tuple) or type(value).__name__ == "immutable_list" else ()
        for label, item in [(name, value), *((f"{name}[{index}]", item) for index, item in items)]:
            expr = unwrap(value_of(item) if type(item) is torch.fx.Node else item)
            if is_symbolic(expr) and name != "self":
                yield label, expr, type(item).__name__


def _arguments(frame: FrameType) -> Iterator[Any]:
    code = frame.f_code
    for name in code.co_varnames[: code.co_argcount]:
        value = frame.f_locals.get(name)
        value = getattr(value, "_expr", None) if type(value).__name__ == "SymNode" else unwrap(value)
        if is_symbolic(value):
            yield value


def _argument_text(text: str, named: dict[str, Any]) -> str | None:
    """The source of the one argument or test on a line that is made of symbolic names, such as `width + left`."""
    nodes = nodes_on(text)
    found = [node.test for node in nodes if isinstance(node, ast.If | ast.Assert)]
    found += [argument for node in nodes if isinstance(node, ast.Call) for argument in node.args]
    texts = [ast.unparse(node) for node in found if any(getattr(part, "id", None) in named for part in ast.walk(node))]
    return texts[0] if len(texts) == 1 else None
