"""Converts expressions into sympy's, for people who want to solve or simplify them."""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import sympy

from compdbg.errors import CompdbgError
from compdbg.shapes.evaluate import MATH_FUNCTIONS, evaluate
from compdbg.shapes.expr import LEAVES, Expr
from compdbg.shapes.names import split


def _truncate(value: Any) -> Any:
    return sympy.floor(value) if value.is_nonnegative else sympy.sign(value) * sympy.floor(sympy.Abs(value))


_NUMERIC: dict[str, Callable[..., Any]] = {
    **{name: getattr(sympy, name) for name in MATH_FUNCTIONS if hasattr(sympy, name)},
    **{name: getattr(operator, name) for name in ("sub", "neg", "truediv", "pow")},
    "eq": sympy.Eq,
    "ne": sympy.Ne,
    "lt": sympy.Lt,
    "le": sympy.Le,
    "gt": sympy.Gt,
    "ge": sympy.Ge,
    "min": sympy.Min,
    "max": sympy.Max,
    "abs": sympy.Abs,
    "mod": sympy.Mod,
    "ceil": sympy.ceiling,
    "add": lambda *terms: reduce(operator.add, terms),
    "mul": lambda *factors: reduce(operator.mul, factors),
    "floordiv": lambda a, b: sympy.floor(a / b),
    "lshift": lambda a, b: a * 2**b,
    "rshift": lambda a, b: sympy.floor(a / 2**b),
    "log2": lambda a: sympy.log(a, 2),
    "tofloat": lambda a: a,
    "trunc": _truncate,
}
_LOGICAL = {"and": sympy.And, "or": sympy.Or, "not": sympy.Not}


def to_sympy(expr: Expr) -> Any:
    """Symbols have the user's names. An operation that sympy lacks becomes an undefined function."""
    if isinstance(expr, str):
        return sympy.Symbol(expr, integer=True, nonnegative=True) if split(expr) else sympy.Symbol(expr)
    if not isinstance(expr, tuple):
        return sympy.true if expr is True else sympy.false if expr is False else sympy.Integer(expr)
    head = expr[0]
    if head == "unknown":
        raise CompdbgError(f"this expression has a part that could not be read: {expr[1]}")
    if head in LEAVES:
        value = evaluate(expr, {})
        return (
            sympy.Integer(value)
            if head == "int"
            else sympy.Float(value)
            if head == "float"
            else sympy.Symbol(str(value))
        )
    parts = [to_sympy(operand) for operand in expr[1:]]
    if head == "if":
        return sympy.Piecewise((_number(parts[1]), _truth(parts[0])), (_number(parts[2]), True))
    if head in _LOGICAL:
        return _LOGICAL[head](*map(_truth, parts))
    return _NUMERIC.get(head, sympy.Function(head))(*map(_number, parts))


def _number(value: Any) -> Any:
    return value if isinstance(value, sympy.Expr) else sympy.Piecewise((1, value), (0, True))


def _truth(value: Any) -> Any:
    return sympy.Ne(value, 0) if isinstance(value, sympy.Expr) else value
