"""Converts torch's sympy expressions into ours."""

from collections.abc import Callable
from typing import Any

import sympy
import torch

from compdbg.shapes import Expr, Scalar, literal, unknown, variables
from compdbg.shapes.parsing import operation

SYMBOLIC_TYPES = (torch.SymInt, torch.SymFloat, torch.SymBool)


def from_sympy(expr: Any, name: Callable[[Any], str] = str) -> Expr:
    """`name` gives the variable for a symbol. A function that we do not know becomes `unknown`."""
    if not isinstance(expr, sympy.Basic):
        return literal(expr) if isinstance(expr, bool | int | float) else unknown(type(expr).__name__)
    if expr.is_Symbol:
        return name(expr)
    if expr.is_Rational and not expr.is_Integer:
        return ("truediv", literal(int(expr.p)), literal(int(expr.q)))
    if (constant := number(expr)) is not None:
        return literal(constant)

    def convert(part: Any) -> Expr:
        return from_sympy(part, name)

    if expr.is_Add:
        first, *rest = expr.as_ordered_terms()
        total = convert(first)
        for term in rest:
            negative = term.could_extract_minus_sign()
            total = ("sub", total, convert(-term)) if negative else ("add", total, convert(term))
        return total
    if expr.is_Mul and expr.args[0] == -1:
        return ("neg", convert(-expr))
    if expr.is_Mul and expr.is_integer:
        return ("mul", *sorted(map(convert, expr.args), key=variables))
    if expr.is_Mul and expr.args[0].is_Float and type(expr.args[1]).__name__ == "ToFloat":
        return ("mul", convert(expr.args[0]), convert(expr.args[1].args[0]), *map(convert, expr.args[2:]))
    if isinstance(expr, sympy.Piecewise):
        *branches, (result, always) = expr.args
        choice = convert(result) if always is sympy.true else ("if", convert(always), convert(result), unknown("nan"))
        for value, condition in reversed(branches):
            choice = ("if", convert(condition), convert(value), choice)
        return choice
    converted = operation(type(expr).__name__, [convert(argument) for argument in expr.args])
    return unknown(str(expr)) if converted is None else converted


def number(expr: Any) -> Scalar:
    """The Python value of a constant; None for anything else."""
    if isinstance(expr, bool | int | float):
        return expr
    if isinstance(expr, sympy.logic.boolalg.BooleanAtom):
        return bool(expr)
    if isinstance(expr, sympy.Integer):
        return int(expr)
    return float(expr) if isinstance(expr, sympy.Number) else None


def unwrap(value: Any) -> Any:
    """The sympy expression within a SymInt, read so that no guard is added and nothing is simplified."""
    if not isinstance(value, SYMBOLIC_TYPES):
        return value
    return getattr(value.node, "_expr", None)


def is_symbolic(value: Any) -> bool:
    return isinstance(value, sympy.Basic) and bool(value.free_symbols)
