"""Shows the condition of a failed `assert` that has no message, and the values in it."""

import ast
import linecache
from types import FrameType

import sympy
import torch

from compdbg.compilers.pytorch.facts.stacks import Place
from compdbg.compilers.pytorch.record.compiles.expressions import unwrap
from compdbg.model.text import listed

_MAX_ITEMS = 8


def failed_assertion(frame: FrameType, place: Place) -> str | None:
    """Such as "`0 <= dim < ndim`, with dim = -2 and ndim = 1". It only reads variables, and evaluates nothing."""
    if (test := _condition(place)) is None:
        return None
    names = dict.fromkeys(node.id for node in ast.walk(test) if isinstance(node, ast.Name))
    values = [f"{name} = {text}" for name in names if name in frame.f_locals and (text := _shown(frame.f_locals[name]))]
    return f"`{ast.unparse(test)}`" + (f", with {listed(values, quoted=False)}" if values else "")


def _condition(place: Place) -> ast.expr | None:
    try:
        tree = ast.parse("".join(linecache.getlines(place.file)))
    except (SyntaxError, ValueError):
        return None
    for node in ast.walk(tree):
        match node:
            case ast.Assert(test) if node.lineno <= place.line <= (node.end_lineno or 0):
                return test
            case ast.If(test, [ast.Raise(lineno=line)]) if line == place.line:
                is_negated = isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not)
                return test.operand if is_negated else ast.UnaryOp(ast.Not(), test)  # type: ignore[attr-defined]
    return None


def _shown(value: object) -> str | None:
    value = unwrap(value)
    if type(value) in (list, tuple, torch.Size) or type(value).__name__ == "immutable_list":
        items = [_shown(each) for each in value[: _MAX_ITEMS + 1]]
        return f"[{', '.join(filter(None, items))}]" if all(items) and len(items) <= _MAX_ITEMS else None
    return str(value) if type(value) in (bool, int, type(None), torch.dtype) or isinstance(value, sympy.Basic) else None
