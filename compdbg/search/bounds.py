"""Decides a condition for a whole box of sizes at once, where that can be done without visiting its points.

Intervals alone cannot see that a stride equals the size that it follows, or that every other size is even. So a whole
number is a polynomial in the positions along the box's sides, and in the parts that are only known by their bounds.
"""

import itertools
import math
import operator
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from compdbg.shapes import Expr, UndefinedError, UnknownError, evaluate, literal
from compdbg.shapes.expr import operands

Terms = Mapping[tuple[int, ...], int]
"""Coefficients, by the numbers of the unknowns that they multiply."""

_EXACT_FLOATS = 2**53
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_ROUNDINGS: dict[str, Callable[[float], int]] = {name: getattr(math, name) for name in ("floor", "ceil", "trunc")}
_RISING: dict[str, Callable[[float], float]] = {"sqrt": math.sqrt, "tofloat": float}


class Span(NamedTuple):
    """A number that varies over the box."""

    terms: Terms
    low: Any
    high: Any
    whole: bool = True
    floating: bool = False
    """It is computed in floating point, so it is a polynomial only while it is whole and small."""


class _UndecidedError(Exception):
    pass


class _VariesError(_UndecidedError):
    """It is undecided, but known to have a value at every point."""


class BoxEvaluator:
    def __init__(self, names: Sequence[str], box: Sequence[range]) -> None:
        self.periods: dict[int, int] = {}
        """For a side: every so many of its points agree about a remainder that the condition takes."""
        self._sides = len(box)
        self._bounds: list[tuple[Any, Any]] = [(0, len(side) - 1) for side in box]
        self._known: dict[Hashable, int] = {}
        self._values = {
            name: self._polynomial({(): side.start, (index,): side.step} if len(side) > 1 else {(): side.start})
            for index, (name, side) in enumerate(zip(names, box, strict=True))
        }

    def truth(self, expr: Expr) -> bool | None:
        """None unless it is the same at all points. As for a guard, what has no value counts as false."""
        try:
            return self._truth(expr)
        except _UndecidedError:
            return None
        except (UnknownError, UndefinedError):
            return False

    def _truth(self, expr: Expr) -> bool:
        value = self._value(expr)
        return self._compare("ne", value, 0) if isinstance(value, Span) else bool(value)

    def _value(self, expr: Expr) -> Any:
        if isinstance(expr, str) and expr in self._values:
            return self._values[expr]
        if not (isinstance(expr, tuple) and operands(expr)):
            return evaluate(expr, {})
        head, *parts = expr
        if head in ("and", "or"):
            return self._connect(parts, decisive=head == "or")
        if head == "not":
            return not self._truth(parts[0])
        try:
            if head == "if":
                return self._value(parts[1] if self._truth(parts[0]) else parts[2])
            values = [self._value(part) for part in parts]
        except _VariesError:
            raise _UndecidedError from None
        if not any(isinstance(value, Span) for value in values):
            return evaluate((head, *map(literal, values)), {})
        if not all(isinstance(value, Span | int | float) for value in values):
            raise _UndecidedError
        try:
            return self._apply(head, values)
        except (ArithmeticError, ValueError):
            raise _UndecidedError from None

    def _connect(self, parts: Sequence[Expr], decisive: bool) -> bool:
        """A decisive part settles it only if no part before it can raise, as a division by zero would."""
        varies = False
        for part in parts:
            try:
                if self._truth(part) is decisive:
                    return decisive
            except _VariesError:
                varies = True
            except (UnknownError, UndefinedError):
                if varies:
                    raise _UndecidedError from None
                raise
        if varies:
            raise _VariesError
        return not decisive

    def _apply(self, head: str, values: list[Any]) -> Any:
        if head in ("add", "mul", "min", "max") and len(values) != 2:
            return values[0] if len(values) == 1 else self._apply(head, [self._apply(head, values[:-1]), values[-1]])
        first, last = _span(values[0]), _span(values[-1])
        if head in _COMPARISONS:
            return self._compare(head, first, last)
        if head == "neg":
            return self._apply("mul", [-1, first])
        if head == "pow" and type(values[1]) is int and 0 < values[1] <= 4 and not first.floating:
            return self._apply("mul", [first] * values[1])
        if head in ("add", "sub", "mul") and first.whole and last.whole:
            return self._exactly(_arithmetic(head, first.terms, last.terms), first.floating or last.floating)
        if head in ("min", "max"):
            for chosen, test in ((values[0], "le"), (values[1], "ge")):
                if self._holds(test, *((first, last) if head == "min" else (last, first))):
                    return chosen
            return self._opaque(head, values, min if head == "min" else max, first.whole and last.whole)
        if head in ("floordiv", "mod") and first.whole and last.whole and last.low > 0:
            return self._divide(head, first, last)
        if head in ("add", "sub", "mul") or (head == "truediv" and (last.low > 0 or last.high < 0)):
            return self._opaque(head, values, getattr(operator, head), whole=False)
        if head in _ROUNDINGS:
            return first._replace(floating=False) if first.whole else self._opaque(head, values, _ROUNDINGS[head], True)
        if head == "tofloat" and first.whole:
            return self._exactly(first.terms, floating=True)
        if head in _RISING:
            return self._opaque(head, values, _RISING[head], whole=False)
        raise _UndecidedError

    def _divide(self, head: str, number: Span, divisor: Span) -> Any:
        if divisor.low == divisor.high:
            steady = divisor.low
            if all(factor % steady == 0 for term, factor in number.terms.items() if term):
                quotient = {term: factor // steady for term, factor in number.terms.items()}
                return self._polynomial(quotient) if head == "floordiv" else number.terms.get((), 0) % steady
            for term, factor in number.terms.items():
                if term and term[0] < self._sides and factor % steady:
                    self.periods.setdefault(term[0], steady // math.gcd(factor, steady))
        if number.terms == divisor.terms:
            return int(head == "floordiv")
        whole_part = self._opaque("floordiv", [number, divisor], operator.floordiv, True)
        if head == "floordiv":
            return whole_part
        if not isinstance(whole_part, Span):
            return self._polynomial(
                _arithmetic("sub", number.terms, _arithmetic("mul", {(): whole_part}, divisor.terms))
            )
        return self._unknown(("mod", _key(number), _key(divisor)), 0, divisor.high - 1, True, number.floating)

    def _compare(self, head: str, first: Any, last: Any) -> bool:
        opposite = {"eq": "ne", "ne": "eq", "lt": "ge", "le": "gt", "gt": "le", "ge": "lt"}[head]
        if self._holds(head, _span(first), _span(last)):
            return True
        if self._holds(opposite, _span(first), _span(last)):
            return False
        raise _VariesError

    def _holds(self, head: str, first: Span, last: Span) -> bool:
        if head in ("gt", "ge"):
            return self._holds("lt" if head == "gt" else "le", last, first)
        if first.terms and first.terms == last.terms:
            return head in ("eq", "le")
        if first.whole and last.whole:
            difference = _span(self._polynomial(_arithmetic("sub", first.terms, last.terms)))
            step = math.gcd(*(factor for term, factor in difference.terms.items() if term))
            if head == "ne" and step and difference.terms.get((), 0) % step:
                return True
            first, last = difference, _span(0)
        if head == "eq":
            return bool(first.low == first.high == last.low == last.high)
        if head == "ne":
            return bool(first.high < last.low or last.high < first.low)
        return bool(first.high < last.low or (head == "le" and first.high == last.low))

    def _polynomial(self, terms: Terms) -> Any:
        terms = {term: factor for term, factor in terms.items() if factor}
        low = high = 0
        for term, factor in terms.items():
            ends = [factor * math.prod(corner) for corner in itertools.product(*(self._bounds[each] for each in term))]
            low, high = low + min(ends), high + max(ends)
        return low if low == high else Span(terms, low, high)

    def _exactly(self, terms: Terms, floating: bool) -> Any:
        value = _span(self._polynomial(terms))
        if floating and max(-value.low, value.high) >= _EXACT_FLOATS:
            raise _UndecidedError
        return value._replace(floating=floating) if value.low != value.high else (float if floating else int)(value.low)

    def _opaque(self, head: str, values: list[Any], function: Callable[..., Any], whole: bool) -> Any:
        """For a function that has its extremes at the corners. Rounding to a float never reverses an order."""
        spans = [_span(value) for value in values]
        floating = not whole or (head not in _ROUNDINGS and any(span.floating for span in spans))
        ends = [function(*corner) for corner in itertools.product(*((span.low, span.high) for span in spans))]
        ends = ends if whole else [float(end) for end in ends]
        if not all(map(math.isfinite, ends)):
            raise _UndecidedError
        return self._unknown((head, *map(_key, spans)), min(ends), max(ends), whole, floating)

    def _unknown(self, key: Hashable, low: Any, high: Any, whole: bool, floating: bool) -> Any:
        if low == high:
            return float(low) if floating else low
        if key not in self._known:
            self._known[key] = len(self._bounds)
            self._bounds.append((low, high))
        return Span({(self._known[key],): 1}, low, high, whole, floating)


def _span(value: Any) -> Span:
    if isinstance(value, Span):
        return value
    if isinstance(value, float) and not (value.is_integer() and abs(value) < _EXACT_FLOATS):
        return Span({}, value, value, whole=False, floating=True)
    return Span({(): int(value)}, int(value), int(value), floating=isinstance(value, float))


def _key(span: Span) -> Hashable:
    return frozenset(span.terms.items()), span.low, span.high


def _arithmetic(head: str, first: Terms, last: Terms) -> Terms:
    result: Counter[tuple[int, ...]] = Counter()
    if head == "mul":
        for (a, x), (b, y) in itertools.product(first.items(), last.items()):
            result[tuple(sorted(a + b))] += x * y
    else:
        result.update(first)
        (result.update if head == "add" else result.subtract)(last)
    return result
