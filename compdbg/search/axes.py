"""The sizes that a sweep varies, and what a call's guards come to in terms of them."""

import math
import numbers
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from compdbg.analysis.matching import reads_of
from compdbg.analysis.sizes import Point, point_at, resolve, variables_named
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

    def settings(self, spot: Spot) -> dict[str, Scalar]:
        pairs = zip(self.names, spot, strict=True)
        return {each: value for name, value in pairs for each in (name, *self.tied.get(name, ()))}

    def point(self, spot: Spot) -> Point:
        return point_at(self.base, self.fixed | self.settings(spot))

    def is_affordable(self, spot: Spot) -> bool:
        return self._elements(self.fixed | self.settings(spot)) <= max(MAX_ELEMENTS, 16 * self._elements({}))

    def _elements(self, settings: Mapping[str, Scalar]) -> int:
        return sum(
            math.prod(int(settings.get(names.size(each.name, dim), size) or 0) for dim, size in enumerate(each.shape))
            for each in self.base.inputs
            if each.shape is not None
        )

    def formulas(self) -> dict[str, Expr]:
        """Each variable of the call, in terms of the axes."""
        moved: dict[str, Expr] = {each: name for name in self.names for each in (name, *self.tied.get(name, ()))}
        formulas = {name: literal(value) for name, value in (self.base.values | self.fixed).items()} | moved
        # A stride follows `max(size, 1)`, which reads better as the size where that cannot be 0.
        filled = {name for name, side in zip(self.names, self.box, strict=True) if side[0] > 0}
        plain: dict[Expr, Expr] = {("max", each, 1): name for each, name in moved.items() if name in filled}
        for name, formula in self.base.follows.items():
            if name not in moved and name not in self.fixed:
                formulas[name] = _folded(substitute(formula, {**plain, **formulas}))
        return formulas


def axes_of(run: Run, ranges: Mapping[str, object], function: str | None) -> Axes:
    """A range, or a list of evenly spaced numbers, for a size is an axis. Any other value is set as in `whatif`."""
    if not isinstance(ranges, Mapping):
        raise CompdbgError(
            f"ranges must be a dict such as {{'x.size(0)': range(1, 65)}}, not a {type(ranges).__name__}"
        )
    sides = {name: side_of(name, value) for name, value in ranges.items() if isinstance(value, range | list)}
    if not sides:
        raise CompdbgError("explore needs a range for at least one size, such as {'x.size(0)': range(1, 65)}")
    fixed = resolve(run, {name: value for name, value in ranges.items() if name not in sides}, function)
    groups: list[tuple[str, ...]] = []
    for name, side in sides.items():
        for end in (side[0], side[-1]):
            resolve(run, {name: end}, function)
        group = variables_named(run, fixed.base, str(name))
        if twice := set(group).intersection([*fixed.settings, *(each for other in groups for each in other)]):
            raise CompdbgError(f"{min(twice)} is given twice")
        if any(type(fixed.base.values[each]) is not int for each in group):
            raise CompdbgError(f"{name} is not a whole number, so it cannot take a range")
        groups.append(group)
    tied = {group[0]: group[1:] for group in groups if group[1:]}
    return Axes(tuple(group[0] for group in groups), tuple(sides.values()), tied, fixed.base, fixed.settings)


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
    if compile.skipped:
        # A frame that runs eagerly has no guards, so it may call other frames whenever it can tell the sizes apart.
        plain = {each.name for each in call.inputs if each.kind != "tensor"}
        yield visit is call.visits[-1] or not (compile.reads_sizes or plain.intersection(axes.names))
        return
    yield compile.guards_known
    frame = {name: literal(value) for name, value in compile.state.items()} | (dict(formulas) if visit.direct else {})
    frame |= {name: substitute(formula, formulas) for name, formula in visit.bindings.items()}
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
