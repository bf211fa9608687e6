"""Maps ranges of sizes by compiling at some points, and splitting the ranges wherever two neighbours differ.

IREE has no guards that say which sizes behave alike, so a region is only as sure as the points that were tried in it.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, product

from compdbg.compilers import Progress
from compdbg.compilers.children import CancelledError
from compdbg.compilers.iree.sizes import Place
from compdbg.compilers.iree.trials import Subject
from compdbg.model.sizemap import Region, SizeMap
from compdbg.shapes import Expr, literal

MAX_POINTS = 64

Point = tuple[int, ...]
Box = tuple[range, ...]

_EXHAUSTIVE = 8


class _SpentError(Exception):
    """No more points may be tried."""


def explore(
    subject: Subject, axes: Mapping[str, tuple[Sequence[Place], range]], function: str, progress: Progress
) -> SizeMap:
    whole: Box = tuple(span for _, span in axes.values())
    known: dict[Point, tuple[str, str | None]] = {}
    compiles = 0

    def result_at(point: Point) -> tuple[str, str | None]:
        nonlocal compiles
        if point not in known:
            if len(known) >= MAX_POINTS:
                raise _SpentError
            trial = subject.try_at(
                {p: size for (places, _), size in zip(axes.values(), point, strict=True) for p in places}
            )
            known[point] = trial.outcome, trial.attempt.stage if trial.attempt else None
            compiles += trial.attempt is not None
        return known[point]

    def inside(box: Box) -> list[Point]:
        return [point for point in known if all(size in span for size, span in zip(point, box, strict=True))]

    def current() -> SizeMap:
        regions = [_region(list(axes), whole, box, inside(box), known[inside(box)[0]][0]) for box in settled]
        regions += [_region(list(axes), whole, box, inside(box), "unknown") for box in pending]
        bounds = {name: (span.start, span.stop, span.step) for name, span in zip(axes, whole, strict=True)}
        ordered = sorted(regions, key=lambda region: [int(size or 0) for size in region.example.values()])
        return SizeMap(ranges=bounds, regions=tuple(ordered), probes=compiles, function=function, complete=not pending)

    def border(box: Box, one: Point, other: Point) -> tuple[int, int]:
        """An axis, and the position on it at which the result changes."""
        for axis, span in enumerate(box):
            moved = (*one[:axis], other[axis], *one[axis + 1 :])
            if result_at(moved) != result_at(one):
                low, high = sorted((span.index(one[axis]), span.index(other[axis])))
                start = result_at((*one[:axis], span[low], *one[axis + 1 :]))
                while high - low > 1:
                    middle = (low + high) // 2
                    same = result_at((*one[:axis], span[middle], *one[axis + 1 :])) == start
                    low, high = (middle, high) if same else (low, middle)
                return axis, high
            one = moved
        raise AssertionError("the two points have the same result")

    def differing(box: Box) -> tuple[Point, Point] | None:
        for sample in (*inside(box), *_samples(box)):
            first = next(iter(inside(box)), sample)
            if result_at(sample) != result_at(first):
                return first, sample
        return None

    settled: list[Box] = []
    pending = [whole]
    try:
        while pending:
            box = pending[0]
            if pair := differing(box):
                axis, cut = border(box, *pair)
                pending[:1] = [(*box[:axis], part, *box[axis + 1 :]) for part in (box[axis][:cut], box[axis][cut:])]
            else:
                settled.append(pending.pop(0))
            if progress:
                progress(current())
    except (_SpentError, CancelledError):
        pass
    return current()


def _samples(box: Box) -> Iterator[Point]:
    """Every point of a small box. Else the corners and two neighbours in the middle, of which one is odd."""
    if math.prod(map(len, box)) <= _EXHAUSTIVE:
        yield from product(*box)
        return
    yield tuple(span[-1] for span in box)
    yield from islice(product(*((span[0], span[-1]) for span in box)), 2 * _EXHAUSTIVE)
    for shift in (0, 1):
        yield tuple(span[max(len(span) // 2 - shift, 0)] for span in box)


def _region(names: Sequence[str], whole: Box, box: Box, tried: Sequence[Point], outcome: str) -> Region:
    texts: list[str] = []
    exprs: list[Expr] = []
    for name, span, full in zip(names, box, whole, strict=True):
        if span != full or box == whole:
            texts.append(f"{name} == {span[0]}" if len(span) == 1 else f"{span[0]} <= {name} <= {span[-1]}")
            exprs += [("le", literal(span[0]), name), ("le", name, literal(span[-1]))]
    example = min(tried, default=tuple(span[0] for span in box))
    return Region(
        condition=" and ".join(texts),
        expr=("and", *exprs),
        count=math.prod(map(len, box)),
        example=dict(zip(names, example, strict=True)),
        outcome=outcome,
        tried=len(tried),
    )
