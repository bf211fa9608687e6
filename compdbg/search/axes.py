"""The sizes that a sweep varies, and what a call's guards come to in terms of them."""

import itertools
import math
import numbers
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from compdbg.analysis.matching import reads_of
from compdbg.analysis.sizes import Point, last_call, named_sizes, point_at, variables_named
from compdbg.analysis.ties import followed, ties_at
from compdbg.errors import CompdbgError
from compdbg.model import Call, Run, Visit
from compdbg.search.boxes import Box, Spot
from compdbg.shapes import Expr, Scalar, UndefinedError, UnknownError, evaluate, literal, names, substitute, variables
from compdbg.shapes.expr import operands

MAX_ELEMENTS = 1 << 24
"""No point with more input elements is tried, unless the recorded call had nearly as many."""


@dataclass(frozen=True)
class Axes:
    names: tuple[str, ...]
    box: Box
    tied: dict[str, tuple[str, ...]]
    """The other sizes that move with one, because the user named their symbol."""
    base: Call
    fixed: dict[str, Scalar]
    follows: dict[str, Expr] = field(default_factory=dict)
    """The sizes that move along, in terms of the axes' values."""
    listed: dict[str, tuple[Scalar, ...]] = field(default_factory=dict)
    """The values of an axis that no range can give. Its side of the box counts their positions."""

    def value(self, name: str, position: int) -> Any:
        return self.listed[name][position] if name in self.listed else position

    def settings(self, spot: Spot) -> dict[str, Scalar]:
        pairs = zip(self.names, spot, strict=True)
        return {each: self.value(name, at) for name, at in pairs for each in (name, *self.tied.get(name, ()))}

    def point(self, spot: Spot) -> Point:
        return point_at(self.base, self._all_settings(spot))

    def is_affordable(self, spot: Spot) -> bool:
        return self._elements(self._all_settings(spot)) <= max(MAX_ELEMENTS, 16 * self._elements({}))

    def _all_settings(self, spot: Spot) -> dict[str, Scalar]:
        own = self.settings(spot)
        return self.fixed | own | {name: evaluate(each, own) for name, each in self.follows.items()}

    def _elements(self, settings: Mapping[str, Scalar]) -> int:
        return sum(
            math.prod(int(settings.get(names.size(each.name, dim), size) or 0) for dim, size in enumerate(each.shape))
            for each in self.base.inputs
            if each.shape is not None
        )

    def formulas(self) -> dict[str, Expr]:
        """Each variable of the call, in terms of the axes."""
        own = {name: _choice(name, self.listed[name]) if name in self.listed else name for name in self.names}
        moved = {each: own[name] for name in self.names for each in (name, *self.tied.get(name, ()))}
        moved |= {name: substitute(each, own) for name, each in self.follows.items()}
        formulas = {name: literal(value) for name, value in (self.base.values | self.fixed).items()} | moved
        # A stride follows `max(size, 1)`, which reads better as the size where that cannot be 0.
        least = self._all_settings(tuple(side[0] for side in self.box))
        plain: dict[Expr, Expr] = {("max", name, 1): each for name, each in moved.items() if int(least[name] or 0) > 0}
        for name, formula in self.base.follows.items():
            if name not in moved and name not in self.fixed:
                formulas[name] = _folded(substitute(formula, {**plain, **formulas}))
        return formulas


def axes_of(run: Run, ranges: Mapping[str, object], function: str | None) -> Axes:
    """A range or a list for a size is an axis. Any other value is set as in `whatif`."""
    if not isinstance(ranges, Mapping):
        raise CompdbgError(
            f"ranges must be a dict such as {{'x.size(0)': range(1, 65)}}, not a {type(ranges).__name__}"
        )
    given = {name: value for name, value in ranges.items() if isinstance(value, range | list)}
    if not given:
        raise CompdbgError("explore needs a range for at least one size, such as {'x.size(0)': range(1, 65)}")
    base = last_call(run, function)
    fixed = named_sizes(run, base, {name: value for name, value in ranges.items() if name not in given})
    moving: dict[str, Expr] = {}
    tied: dict[str, tuple[str, ...]] = {}
    sides, listed = {}, {}
    for name, values in given.items():
        first, *others = variables_named(run, base, str(name)) or (name,)
        if twice := {first, *others}.intersection([*fixed, *moving]):
            raise CompdbgError(f"{min(twice)} is given twice")
        side = side_of(name, values) if isinstance(values, range) or not values else values
        ends = (side[0], side[-1]) if isinstance(side, range) else side
        checked: list[Any] = sorted({named_sizes(run, base, {name: each})[first] for each in ends})
        if not all(isinstance(each, int | float) and math.isfinite(each) for each in checked):
            raise CompdbgError(f"{name} is no number or flag, so it cannot take several values")
        steps = {b - a for a, b in itertools.pairwise(checked)}
        if not isinstance(side, range) and (len(steps) > 1 or any(type(each) is not int for each in checked)):
            listed[first], side = tuple(checked), range(len(checked))
        sides[first] = side_of(name, side)
        moving |= dict.fromkeys((first, *others), first)
        tied |= {first: tuple(others)} if others else {}
    along = followed(ties_at(run, base), base.values, {name: literal(each) for name, each in fixed.items()} | moving)
    fixed |= {name: evaluate(each, {}) for name, each in along.items() if not variables(each)}
    follows = {name: _folded(each) for name, each in along.items() if name not in fixed}
    return Axes(tuple(sides), tuple(sides.values()), tied, base, fixed, follows, listed)


def _choice(name: str, values: Sequence[Scalar], start: int = 0) -> Expr:
    """The value at the position that the variable `name` holds."""
    half = len(values) // 2
    if not half:
        return literal(values[0])
    return (
        "if",
        ("lt", name, start + half),
        _choice(name, values[:half], start),
        _choice(name, values[half:], start + half),
    )


def side_of(name: str, values: Sequence[object]) -> range:
    if not isinstance(values, range):
        if not all(isinstance(each, numbers.Integral) for each in values):
            raise CompdbgError(f"the values of {name} must be whole numbers")
        listed = sorted({int(each) for each in values})  # type: ignore[call-overload]
        values = range(listed[0], listed[-1] + 1, listed[1] - listed[0] if listed[1:] else 1) if listed else range(0)
        if len(values) != len(listed) or list(values) != listed:
            raise CompdbgError(f"the values of {name} must be evenly spaced, as in a range")
    if not values:
        raise CompdbgError(f"the range of {name} is empty")
    if abs(values[-1] - values[0]) >= 2**62:
        raise CompdbgError(f"the range of {name} is wider than 2**62")
    return values if values.step > 0 else values[::-1]


def conditions_of(run: Run, call: Call, axes: Axes) -> list[Expr]:
    """Where a call goes through the same compiles as this one did. A condition that cannot be known holds nowhere."""
    formulas = axes.formulas()
    found = [each for visit in call.visits for each in _conditions(run, call, visit, axes, formulas)]
    if not call.visits and call.outcome != "eager":
        return [False]
    return [each for each in dict.fromkeys(found) if each is not True]


def _conditions(run: Run, call: Call, visit: Visit, axes: Axes, formulas: Mapping[str, Expr]) -> Iterator[Expr]:
    compile = run.compile_by_id.get(visit.compile or "")
    if compile is None:
        return
    state = axes.point(tuple(side[0] for side in axes.box)).state
    if (state and visit is not call.visits[0]) or visit.fed_by or visit.followed_by or visit.gap:
        yield False
    if compile.skipped:
        # A frame that runs eagerly has no guards, so it may call other frames whenever it can tell the sizes apart.
        plain = {each.name for each in call.inputs if each.kind != "tensor"}
        yield visit is call.visits[-1] or not (compile.reads_sizes or plain.intersection(axes.names))
        return
    yield compile.guards_known
    frame = {name: literal(value) for name, value in compile.state.items()} | (dict(formulas) if visit.direct else {})
    frame |= {name: substitute(formula, formulas) for name, formula in visit.bindings.items()}
    frame |= {name: formulas[name] for name in state}
    moved = reads_of({name for name, formula in frame.items() if variables(formula)} | set(visit.observed))
    for guard in compile.guards:
        if guard.expr is None:
            # An axis keeps the type of what it sets.
            yield moved.isdisjoint(guard.reads) or (guard.type is not None and guard.reads[0] in frame)
        else:
            known = all(name in frame for name in variables(guard.expr))
            yield _folded(substitute(guard.expr, frame)) if known else False


def _folded(expr: Expr) -> Expr:
    """With the parts that no axis changes worked out."""
    if not (isinstance(expr, tuple) and operands(expr)):
        return expr
    head, *parts = expr[0], *map(_folded, expr[1:])
    if head == "mul" and 1 in parts and len(parts) == 2:
        return parts[1 - parts.index(1)]
    try:
        return literal(evaluate((head, *parts), {}))
    except (UnknownError, UndefinedError):
        return (head, *parts)
