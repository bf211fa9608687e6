"""Maps ranges of sizes by compiling at some points, and splitting the ranges wherever two neighbours differ.

IREE has no guards that say which sizes behave alike, so a region is only as sure as the points that were tried in it.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice, product
from typing import NamedTuple

from compdbg.compilers.iree.sizes import ValueDim
from compdbg.compilers.iree.syntax import Pins
from compdbg.compilers.iree.trials import PinnedCompile, Prober
from compdbg.model.options import Progress
from compdbg.model.results.sizemap import Region, SizeMap
from compdbg.process.children import CancelledError
from compdbg.search import boxes
from compdbg.search.boxes import Box, Spot
from compdbg.search.minimizing import bisect
from compdbg.shapes import Expr, literal

_EXHAUSTIVE = 8


class Axis(NamedTuple):
    name: str
    places: tuple[ValueDim, ...]
    span: range


class _SpentError(Exception):
    """No more points may be tried."""


def explore(
    prober: Prober, axes: Sequence[Axis], fixed: Pins, function: str, limit: int, progress: Progress
) -> SizeMap:
    def try_at(point: Spot) -> PinnedCompile:
        return prober.try_at(
            {**fixed, **{place: size for axis, size in zip(axes, point, strict=True) for place in axis.places}}
        )

    sweep = Sweep(try_at, tuple(axis.span for axis in axes), limit)
    empty = SizeMap(
        ranges={name: (span.start, span.stop, span.step) for name, _, span in axes},
        function=function,
        fixed={prober.name_of(place): size for place, size in fixed.items()},
        tied={name: tuple(map(prober.name_of, places[1:])) for name, places, _ in axes if places[1:]},
    )

    def current(message: str = "") -> SizeMap:
        regions = sweep.regions([axis.name for axis in axes])
        compiles = sum(region.compiles for region in regions)
        return replace(empty, regions=regions, probes=compiles, complete=not sweep.pending, message=message)

    try:
        empty = replace(empty, verified=prober.reproduces)
        while sweep.pending:
            sweep.step()
            if progress:
                progress(current())
    except _SpentError:
        return current(f"It stopped at the limit of {limit} points.")
    except (CancelledError, KeyboardInterrupt):
        return current("It was stopped early.")
    return current("" if empty.verified else "As written, the program does not end here as it did in the recording.")


class Sweep:
    def __init__(self, try_at: Callable[[Spot], PinnedCompile], whole: Box, limit: int) -> None:
        self.pending = [whole]
        self._try_at, self._whole, self._limit = try_at, whole, limit
        self._settled: list[Box] = []
        self._trials: dict[Spot, PinnedCompile] = {}

    def step(self) -> None:
        """Settles the first box that is left, or cuts it in two."""
        box = self.pending[0]
        if pair := self._differing(box):
            axis, cut = self._border(box, *pair)
            self.pending[:1] = [(*box[:axis], part, *box[axis + 1 :]) for part in (box[axis][:cut], box[axis][cut:])]
        else:
            self._settled.append(self.pending.pop(0))

    def regions(self, names: Sequence[str]) -> tuple[Region, ...]:
        found = sorted((*self._settled, *self.pending), key=lambda box: [span[0] for span in box])
        return tuple(self._region(names, box) for box in found)

    def _result(self, point: Spot) -> tuple[str, str | None]:
        if point not in self._trials:
            if len(self._trials) >= self._limit:
                raise _SpentError
            # Without the program, which can be large.
            self._trials[point] = replace(self._try_at(point), program=None)
        return self._trials[point].outcome, self._trials[point].stage

    def _inside(self, box: Box) -> list[Spot]:
        return [point for point in self._trials if boxes.holds([box], point)]

    def _differing(self, box: Box) -> tuple[Spot, Spot] | None:
        first, *others = *self._inside(box), *_samples(box)
        return next(((first, other) for other in (first, *others) if self._result(other) != self._result(first)), None)

    def _border(self, box: Box, one: Spot, other: Spot) -> tuple[int, int]:
        """An axis, and the position on it at which the result changes."""
        steps = [(*other[:count], *one[count:]) for count in range(len(box) + 1)]
        axis = next(axis for axis in range(len(box)) if self._result(steps[axis]) != self._result(steps[axis + 1]))

        def result_at(position: int) -> tuple[str, str | None]:
            return self._result((*other[:axis], box[axis][position], *one[axis + 1 :]))

        low, high = sorted((box[axis].index(one[axis]), box[axis].index(other[axis])))
        return axis, bisect(low, high, lambda position: result_at(position) != result_at(low))[1]

    def _region(self, names: Sequence[str], box: Box) -> Region:
        texts: list[str] = []
        exprs: list[Expr] = []
        for name, span, full in zip(names, box, self._whole, strict=True):
            if span != full or box == self._whole:
                texts.append(f"{name} == {span[0]}" if len(span) == 1 else f"{span[0]} <= {name} <= {span[-1]}")
                exprs += [("le", literal(span[0]), name), ("le", name, literal(span[-1]))]
        tried = self._inside(box)
        example = min(tried, default=tuple(span[0] for span in box))
        trial = self._trials[example] if box in self._settled else PinnedCompile("unknown")
        return Region(
            condition=" and ".join(texts),
            expr=("and", *exprs),
            count=boxes.count([box]),
            example=dict(zip(names, example, strict=True)),
            outcome=trial.outcome,
            tried=len(tried),
            compiles=sum(self._trials[point].compilation is not None for point in tried),
            message=trial.summary,
        )


def _samples(box: Box) -> Iterator[Spot]:
    """Every point of a small box. Else the corners and two neighbours in the middle, of which one is odd."""
    if boxes.count([box]) <= _EXHAUSTIVE:
        yield from product(*box)
        return
    yield tuple(span[-1] for span in box)
    yield from islice(product(*((span[0], span[-1]) for span in box)), 2 * _EXHAUSTIVE)
    for shift in (0, 1):
        yield tuple(span[max(len(span) // 2 - shift, 0)] for span in box)
