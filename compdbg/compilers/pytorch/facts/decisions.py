"""Finds the moment at which torch added a guard on sizes. It needs no torch, so it serves logs too.

torch rewrites what it decided before it prints its guards. It puts equal sizes in each other's place, and solves for
a bound where it can: after `y.size(0) == x.size(0)`, the decision `8*y.size(0) < 800` is printed as `x.size(0) <= 99`.
A guard comes from a decision only if the two say the same. One that merely fails beside it is another guard.
"""

import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from compdbg.model import Guard, Symbol
from compdbg.shapes import Expr, conjuncts, substitute, truth, value_or_none, variables, walk
from compdbg.shapes.expr import operands

_ORDERINGS = ("lt", "le", "gt", "ge")
_POINTS = 24
"""The number of arbitrary points at which two expressions have to agree to be taken for one."""


class _Said(NamedTuple):
    condition: Expr
    decision: Guard


def with_origin(guard: Guard, decisions: Sequence[Guard], symbols: Sequence[Symbol] = ()) -> Guard:
    """A guard that some decision made, with that decision's stage, lines and op if it is among `decisions`."""
    origin = None if guard.expr is None else origin_of(guard.expr, decisions, symbols)
    if origin is None:
        return replace(guard, cause="decision") if guard.cause == "static" else guard
    return replace(origin, text=guard.text, kind=guard.kind, expr=guard.expr, fatal=guard.fatal)


def origin_of(expr: Expr, decisions: Sequence[Guard], symbols: Sequence[Symbol] = ()) -> Guard | None:
    """The first decision that says the same as a guard; for an equality, the one that completed it."""
    # A decision names a symbol by its first source, and a guard by any of them.
    expr = substitute(expr, {source: symbol.sources[0] for symbol in symbols for source in symbol.sources})
    said = [_Said(part, decision) for decision in decisions if decision.expr for part in conjuncts(decision.expr)]
    equal: dict[str, Expr] = {}
    for condition, decision in said:
        if solved := _solved(substitute(condition, equal)):
            equal = {name: substitute(value, solved) for name, value in equal.items()} | solved
            if _is_identity(substitute(expr, equal)):
                return decision
    expr = substitute(expr, equal)
    own = set(variables(expr))
    rewritten = (_Said(substitute(condition, equal), decision) for condition, decision in said)
    related = [candidate for candidate in rewritten if own and set(variables(candidate.condition)) == own]
    position = _position(expr, [condition for condition, _ in related])
    if position is None:
        position = _position(_unclamped(expr), [_unclamped(condition) for condition, _ in related])
    return None if position is None else related[position].decision


def _position(guard: Expr, conditions: Sequence[Expr]) -> int | None:
    found = next((position for position, condition in enumerate(conditions) if _same(guard, condition)), None)
    match guard:
        case ("eq", str(name), int(value)) if found is None:
            # Two bounds that meet pin a size.
            low, high = (_position((ordering, name, value), conditions) for ordering in ("ge", "le"))
            return None if low is None or high is None else max(low, high)
    return found


def _unclamped(expr: Expr) -> Expr:
    """torch drops the `max(1, size)` of a stride from an earlier decision, once it knows the size to be positive."""
    match expr:
        case ("max", 0 | 1, size) | ("max", size, 0 | 1):
            return _unclamped(size)
        case (head, *parts) if operands(expr):
            return (head, *map(_unclamped, parts))
    return expr


def _solved(condition: Expr) -> dict[str, Expr]:
    """What an equality lets us put in the place of a variable."""
    match condition:
        case ("eq", str(name), value) if name not in variables(value):
            return {name: value}
        case ("eq", value, str(name)) if name not in variables(value):
            return {name: value}
    return {}


def _is_identity(expr: Expr) -> bool:
    match expr:
        case ("eq", left, right):
            return left == right or all(gap == 0 for gap in _values(("sub", left, right)))
    return False


def _same(guard: Expr, condition: Expr) -> bool:
    """Whether two conditions on the same variables say the same."""
    match guard:
        case (str(relation), str(name), int(limit)) | (str(relation), int(limit), str(name)) if relation in (
            *_ORDERINGS,
            "eq",
        ):
            return all(truth(guard, point) == truth(condition, point) for point in _around(name, limit, condition))
    return _signature(guard) == _signature(condition)


def _around(name: str, limit: int, condition: Expr) -> Iterator[dict[str, int]]:
    """The values at which a condition would part from a bound or a pin, as one on a remainder or on one value does."""
    steps = {1, 2, 3, limit, 1000 * limit, *(part for part in walk(condition) if type(part) is int)}
    values = {limit, *(limit + step for step in steps), *(limit - step for step in steps)}
    is_size = ".size(" in name
    return ({name: value} for value in values if not is_size or value >= min(2, limit))


@lru_cache(maxsize=4096)
def _signature(condition: Expr) -> object:
    """What all the ways to write a condition have in common, whichever side its terms are on and however scaled."""
    match condition:
        case ("and" | "or" | "not" as head, *parts):
            return head, frozenset(map(_signature, parts))
        case ("gt" | "ge" as relation, left, right):
            return _signature(("lt" if relation == "gt" else "le", right, left))
        case ("lt" | "le" | "eq" | "ne" as relation, left, right):
            gaps = [gap for gap in _values(("sub", left, right)) if gap is not None]
            # Gaps that never vary, as those of a test for a dense layout, would make any two conditions alike.
            if len(set(gaps)) > 1:
                if relation == "lt" and all(gap.denominator == 1 for gap in gaps):
                    relation, gaps = "le", [gap + 1 for gap in gaps]
                unit = next(filter(None, gaps))
                return relation, tuple(gap / (abs(unit) if relation in _ORDERINGS else unit) for gap in gaps)
    return _likeness(condition)


def _likeness(expr: Expr) -> object:
    """An expression's form, down to the parts that their values tell apart, however those are grouped or ordered."""
    values = tuple(_values(expr))
    if isinstance(expr, tuple) and operands(expr) and len(set(values)) <= 2:
        return expr[0], tuple(map(_likeness, operands(expr)))
    return values if len(set(values)) > 2 else expr


def _values(expr: Expr) -> Iterator[Fraction | None]:
    """An expression's value at each of the arbitrary points; None where it has none."""
    numbers = {name: _arbitrary(name) for name in variables(expr)}
    for index in range(_POINTS):
        value = value_or_none(expr, {name: own[index] for name, own in numbers.items()})
        yield Fraction(value) if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)) else None


@lru_cache(maxsize=1024)
def _arbitrary(name: str) -> tuple[int, ...]:
    """The values of one variable, from small to large, so that both sides of a `min` or a `max` get their turn."""
    generator = random.Random(name)
    return tuple(generator.randint(2, 2 ** (index + 3)) for index in range(_POINTS))
