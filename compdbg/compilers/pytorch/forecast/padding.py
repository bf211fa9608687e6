"""Keeps the buckets of a forecast to sizes that run."""

import itertools
from collections.abc import Callable, Collection, Iterator, Sequence

from compdbg.analysis.sizes import Point, tied_point
from compdbg.analysis.ties import free_sizes
from compdbg.model.results.forecast import Buckets
from compdbg.model.tie import Tie
from compdbg.search.buckets import buckets_for
from compdbg.shapes import names

MAX_ROUNDS = 4
"""How often buckets are chosen anew, without the rows whose sizes eager mode has rejected."""

_Cell = tuple[int, ...]
"""A value for each size that follows no other."""


class Padding:
    def __init__(
        self,
        ties: Sequence[Tie],
        points: Sequence[Point],
        counts: Sequence[int],
        rejections: Callable[[Sequence[Point]], list[bool]],
    ) -> None:
        """`rejections` says for as many calls as it can whether eager mode rejects them."""
        self._ties, self._points, self._counts, self._rejections = ties, points, counts, rejections
        self._sizes = [name for name in free_sizes(points[0].base, ties) if names.split(name)]
        self._cells = [tuple(int(point.values[name] or 0) for name in self._sizes) for point in points]
        self._rejected: dict[_Cell, bool] = {}

    def buckets(self, failing: Collection[int], most: int) -> tuple[tuple[Buckets, ...], str]:
        """Those for the points that do not fail; and if eager mode runs none of them, why there are none."""
        usable = [at for at in range(len(self._points)) if at not in failing]
        options: list[tuple[Buckets, list[_Cell]]] = []
        for _ in range(MAX_ROUNDS):
            options = list(self._options(usable, most))
            self._try({cell for _, cells in options for cell in cells}, usable)
            # The guards may have let a row through that was never run.
            left = [at for at in usable if not self._rejected.get(self._cells[at])]
            if left == usable:
                break
            usable = left
        running = [option for option, cells in options if all(self._rejected.get(cell) is False for cell in cells)]
        return tuple(running), self._why_none(options[0][1][0]) if options and not running else ""

    def _options(self, usable: Sequence[int], most: int) -> Iterator[tuple[Buckets, list[_Cell]]]:
        """Each choice of buckets, with every combination of its sizes. Sizes that were always equal stay so."""
        if not usable:
            return
        columns = list(zip(*(self._cells[at] for at in usable), strict=True))
        leaders = [self._sizes[columns.index(column)] for column in columns]
        calls = [dict(zip(leaders, self._cells[at], strict=True)) for at in usable]
        for option in buckets_for(calls, [self._counts[at] for at in usable], most):
            grid = (dict(zip(option.sizes, ends, strict=True)) for ends in itertools.product(*option.sizes.values()))
            yield option, [tuple((calls[0] | padded)[name] for name in leaders) for padded in grid]

    def _try(self, cells: Collection[_Cell], usable: Sequence[int]) -> None:
        # The largest go last, since a call that ends the worker leaves the rest untried.
        new = sorted(cell for cell in cells if cell not in self._rejected)
        if new:
            self._rejected |= zip(new, self._rejections([self._point(cell, usable) for cell in new]), strict=False)

    def _point(self, cell: _Cell, usable: Sequence[int]) -> Point:
        """A padded call. Its numbers and flags are those of a row that would be padded to it."""
        fitting = (at for at in usable if all(map(int.__le__, self._cells[at], cell)))
        row = self._points[max(fitting, key=self._cells.__getitem__, default=usable[0])]
        following = {tie.size for tie in self._ties}
        others = {name: value for name, value in row.settings.items() if not (names.split(name) or name in following)}
        return tied_point(self._ties, row.base, others | dict(zip(self._sizes, cell, strict=True)))

    def _why_none(self, largest: _Cell) -> str:
        varying = (side for side in range(len(largest)) if len({cell[side] for cell in self._cells}) > 1)
        sizes = ", ".join(f"{self._sizes[side]} = {largest[side]}" for side in varying)
        if self._rejected.get(largest):
            return f"There are no buckets: the largest would have {sizes}, which eager mode rejects."
        return f"There are no buckets: the largest would have {sizes}, which could not be tried."
