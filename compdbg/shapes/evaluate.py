"""Evaluates expressions with Python's semantics, which are those of Dynamo's guards."""

import math
import operator
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

from compdbg.shapes.expr import Expr, Scalar

MAX_BITS = 8192
"""Integers wider than this have no known value, so that `2**k` cannot exhaust memory."""


class UnknownError(Exception):
    """The value depends on something that is not known."""


class UndefinedError(Exception):
    """Python would raise here: a division by zero, a root of a negative number, an overflow."""


def _check_width(bits: int) -> None:
    if bits > MAX_BITS:
        raise UnknownError(f"an integer of more than {MAX_BITS} bits")


def _power(base: Any, exponent: Any) -> Any:
    if isinstance(base, int) and isinstance(exponent, int) and abs(base) > 1:
        _check_width((abs(base).bit_length() - 1) * exponent)
    result = base**exponent
    if isinstance(result, complex):
        raise ValueError("a fractional power of a negative number")
    return result


def _shift_left(value: int, count: int) -> int:
    if value:
        _check_width(count)
    return value << count


def _round(value: Any, digits: int | None = None) -> Any:
    _check_width(abs(digits or 0))
    return round(value, digits)


def _is_dense(*layout: int) -> int:
    """1 if the sizes, then the strides, describe memory with no gap and no overlap."""
    rank = len(layout) // 2
    expected = 1
    for stride, size in sorted(zip(layout[rank:], layout[:rank], strict=True), key=operator.itemgetter(0)):
        if size == 1 or (rank == 1 and size < 2):
            continue
        if stride != expected:
            return 0
        expected *= size
    return 1


def _fold(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda *values: reduce(function, values)


MATH_FUNCTIONS = (
    *("floor", "ceil", "trunc", "isnan", "sqrt", "exp", "log", "log2"),
    *("sin", "cos", "tan", "sinh", "cosh", "tanh", "asin", "acos", "atan", "asinh"),
)

OPERATIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(math, name) for name in MATH_FUNCTIONS},
    **{name: getattr(operator, name) for name in ("sub", "neg", "truediv", "floordiv", "mod", "rshift")},
    **{name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    "add": _fold(operator.add),
    "mul": _fold(operator.mul),
    "min": _fold(min),
    "max": _fold(max),
    "pow": _power,
    "lshift": _shift_left,
    "bitand": operator.and_,
    "bitor": operator.or_,
    "bitxor": operator.xor,
    "not": operator.not_,
    "abs": abs,
    "round": _round,
    "tofloat": float,
    "dense": _is_dense,
    "distinct": lambda *values: len(set(values)) == len(values),
}
"""The operations that evaluate all their operands. `and`, `or` and `if` evaluate only what they need."""

_TEXT_OPERATIONS = frozenset({"eq", "ne", "not", "distinct"})


def evaluate(expr: Expr, values: Mapping[str, Scalar]) -> Scalar:
    """The value of an expression. Raises `UnknownError` or `UndefinedError` where it has none."""
    if isinstance(expr, str):
        if expr not in values:
            raise UnknownError(expr)
        return values[expr]
    if not isinstance(expr, tuple):
        return expr
    head = expr[0]
    if head in OPERATIONS:
        return _apply(head, [evaluate(operand, values) for operand in expr[1:]])
    if head in ("and", "or"):
        return _connect(expr[1:], values, decisive=head == "or")
    if head == "if":
        return evaluate(expr[2] if evaluate(expr[1], values) else expr[3], values)
    if head == "none":
        return None
    if head in ("int", "float", "str"):
        return int(expr[1]) if head == "int" else float(expr[1]) if head == "float" else str(expr[1])
    raise UnknownError(str(expr[1]) if head == "unknown" else head)


def _apply(name: str, operands: list[Scalar]) -> Scalar:
    if name not in _TEXT_OPERATIONS and any(value is None or isinstance(value, str) for value in operands):
        raise UndefinedError(f"{name} of something that is not a number")
    try:
        result: Scalar = OPERATIONS[name](*operands)
    except ZeroDivisionError:
        raise UndefinedError("division by zero") from None
    except (ArithmeticError, ValueError, TypeError) as error:
        raise UndefinedError(str(error)) from None
    if isinstance(result, int):
        _check_width(result.bit_length())
    return result


def _connect(operands: tuple[Expr, ...], values: Mapping[str, Scalar], decisive: bool) -> bool:
    """`and` or `or`, where one decisive operand settles it even beside an unknown one."""
    missing = None
    for operand in operands:
        try:
            if bool(evaluate(operand, values)) is decisive:
                return decisive
        except UnknownError as error:
            missing = missing or error
        except UndefinedError:
            if missing is None:
                raise
    if missing is not None:
        raise missing
    return not decisive


def value_or_none(expr: Expr, values: Mapping[str, Scalar]) -> Scalar:
    try:
        return evaluate(expr, values)
    except (UnknownError, UndefinedError):
        return None


def truth(expr: Expr, values: Mapping[str, Scalar]) -> bool | None:
    """Whether a guard passes, or None if that is not known. Dynamo takes a guard that raises as failed."""
    try:
        return bool(evaluate(expr, values))
    except UnknownError:
        return None
    except UndefinedError:
        return False
