"""The form of an expression, which is the same in Python and, with lists for tuples, in JSON.

    3, True                    a small integer, a truth value
    "x.size(0)"                a variable, in the user's names
    ("int", "18446744073709551616"), ("float", "2.0"), ("str", "torch.float32"), ("none",)
    ("unknown", "f(x)")        text that could not be read; it has no value
    ("floordiv", a, b)         an operation on expressions; `evaluate.OPERATIONS` lists them

Floats and wide integers are text, because a browser reads every JSON number as a double.
"""

from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

Expr: TypeAlias = bool | int | str | tuple[Any, ...]
Scalar: TypeAlias = bool | int | float | str | None

LEAVES = frozenset({"int", "float", "str", "none", "unknown"})
SAFE_INTEGER = 2**53 - 1


def literal(value: Scalar) -> Expr:
    """The expression that always has this value."""
    if value is None:
        return ("none",)
    if isinstance(value, str):
        return ("str", value)
    if isinstance(value, float):
        return ("float", repr(value))
    return value if abs(value) <= SAFE_INTEGER else ("int", str(value))


def unknown(text: str) -> Expr:
    return ("unknown", text)


def operands(expr: Expr) -> tuple[Expr, ...]:
    """What an operation works on; nothing for a variable or a literal."""
    return expr[1:] if isinstance(expr, tuple) and expr[0] not in LEAVES else ()


def walk(expr: Expr) -> Iterator[Expr]:
    """The expression and all its parts, outermost first."""
    yield expr
    for operand in operands(expr):
        yield from walk(operand)


def variables(expr: Expr) -> tuple[str, ...]:
    """The variables of an expression, each once, from left to right."""
    found: dict[str, None] = {}
    pending = [expr]
    while pending:
        part = pending.pop()
        if isinstance(part, str):
            found[part] = None
        elif isinstance(part, tuple) and part[0] not in LEAVES:
            pending += part[:0:-1]
    return tuple(found)


def substitute(expr: Expr, replacements: Mapping[Any, Expr]) -> Expr:
    """Replaces variables, or whole parts, with other expressions."""
    if not isinstance(expr, str | tuple):
        return expr
    if expr in replacements:
        return replacements[expr]
    if isinstance(expr, str) or expr[0] in LEAVES:
        return expr
    return (expr[0], *(substitute(operand, replacements) for operand in expr[1:]))


def conjuncts(expr: Expr) -> tuple[Expr, ...]:
    """The conditions that must all hold for this one to hold."""
    if isinstance(expr, tuple) and expr[0] == "and":
        return tuple(part for operand in expr[1:] for part in conjuncts(operand))
    return (expr,)
