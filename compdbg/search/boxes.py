"""Sets of points, as lists of boxes that do not overlap. A box has a `range` for each size, so it may be periodic."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from compdbg.search.bounds import BoxEvaluator
from compdbg.shapes import Expr, conjuncts, variables

Box = tuple[range, ...]
Spot = tuple[int, ...]

MAX_CUTS = 200_000
_SHORT_PERIOD = 128


class TooIntricateError(Exception):
    """The edge of a condition runs past too many points."""


def count(boxes: Iterable[Box]) -> int:
    return sum(math.prod(map(len, box)) for box in boxes)


def spots(boxes: Iterable[Box]) -> Iterator[Spot]:
    """Unlike `itertools.product`, it never lists a side, which may be very long."""
    for box in boxes:
        if len(box) == 1:
            yield from zip(box[0])
        else:
            yield from ((first, *rest) for first in box[0] for rest in spots([box[1:]]))


def single(spot: Spot) -> Box:
    return tuple(range(value, value + 1) for value in spot)


def holds(boxes: Iterable[Box], spot: Spot) -> bool:
    return any(all(map(range.__contains__, box, spot)) for box in boxes)


def split(names: Sequence[str], boxes: Iterable[Box], conditions: Iterable[Expr]) -> tuple[list[Box], list[Box]]:
    """The points at which all the conditions hold, and the others."""
    inside, cuts = list(boxes), 0
    outside: list[Box] = []
    for condition in (part for each in conditions for part in conjuncts(each)):
        sides = [names.index(name) for name in variables(condition) if name in names]
        pending, inside = inside, []
        while pending:
            box = pending.pop()
            judge = BoxEvaluator(names, box)
            verdict = judge.truth(condition)
            if verdict is not None:
                (inside if verdict else outside).append(box)
            elif (cuts := cuts + 1) > MAX_CUTS:
                raise TooIntricateError
            else:
                pending += _cut(names, box, sides, judge.periods, condition)
        inside = merged(inside)
    return inside, merged(outside)


def _cut(names: Sequence[str], box: Box, sides: Sequence[int], periods: dict[int, int], condition: Expr) -> list[Box]:
    for side, period in periods.items():
        if 2 * period <= len(box[side]) and (period <= _SHORT_PERIOD or period * period <= len(box[side])):
            classes = [_with(box, side, box[side][start::period]) for start in range(period)]
            # A quotient has a period too, but `n // 8 >= 2` is better cut in halves.
            if "'mod'" in repr(condition) or BoxEvaluator(names, classes[-1]).truth(condition) is not None:
                return classes
    side = max(sides, key=lambda each: len(box[each]))
    middle = len(box[side]) // 2
    return [_with(box, side, box[side][:middle]), _with(box, side, box[side][middle:])]


def _with(box: Box, side: int, values: range) -> Box:
    return (*box[:side], values, *box[side + 1 :])


def without(boxes: Iterable[Box], removed: Iterable[Spot]) -> list[Box]:
    result = list(boxes)
    for spot in removed:
        found = next((index for index in reversed(range(len(result))) if holds([result[index]], spot)), None)
        if found is not None:
            box = result.pop(found)
            for side, value in enumerate(spot):
                at = box[side].index(value)
                result += [_with(box, side, part) for part in (box[side][at + 1 :], box[side][:at]) if part]
                box = _with(box, side, box[side][at : at + 1])
    return merged(result)


def hull(boxes: Sequence[Box]) -> Box:
    """The smallest box that holds them all."""
    return tuple(map(_hull, zip(*boxes, strict=True)))


def _hull(sides: Sequence[range]) -> range:
    first, last = min(side[0] for side in sides), max(side[-1] for side in sides)
    step = math.gcd(*(side[0] - first for side in sides), *(side.step for side in sides if len(side) > 1))
    return range(first, last + 1, step or 1)


def merged(boxes: Iterable[Box]) -> list[Box]:
    """The same points in fewer boxes, in order."""
    result, before = list(boxes), -1
    while len(result) > 1 and len(result) != before:
        before = len(result)
        for side in reversed(range(len(result[0]))):
            rows = defaultdict(list)
            for box in result:
                rows[_with(box, side, range(0))].append(box[side])
            result = [_with(row, side, each) for row, parts in rows.items() for each in _joined(parts)]
    return sorted(result, key=lambda box: [side[0] for side in box])


def _joined(parts: list[range]) -> Iterator[range]:
    if len(parts) > 2 and len(whole := _hull(parts)) == sum(map(len, parts)):
        yield whole
        return
    runs: dict[int, range] = {}
    for part in sorted(parts, key=lambda part: part[0]):
        for last in _tails(runs, part):
            whole = _hull([runs[last], part])
            steps = {each.step for each in (runs[last], part) if len(each) > 1}
            if len(whole) == len(runs[last]) + len(part) and (whole.step == 1 or steps):
                part = whole  # noqa: PLW2901
                del runs[last]
                break
        runs[part[-1]] = part
    yield from runs.values()


def _tails(runs: dict[int, range], part: range) -> list[int]:
    """The runs that a part may go on from: the one that ends a step before it, and the latest."""
    ends = (part[0] - part.step, part[0] - 1, *itertools.islice(reversed(runs), 2))
    return [end for end in ends if end in runs]
