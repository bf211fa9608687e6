"""Chooses the sizes to pad to, so that few static compiles serve some traffic with the least padding."""

import bisect
import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from compdbg.model.results.forecast import Buckets

_Ends = tuple[int, ...]


def buckets_for(calls: Sequence[Mapping[str, int]], counts: Sequence[int], most: int) -> list[Buckets]:
    """For each number of compiles up to `most` that wastes less than a smaller one. Work is the sizes' product."""
    varying = [name for name in calls[0] if len({each[name] for each in calls}) > 1]
    if not varying or not most:
        return []
    rows = [(tuple(each[name] for name in varying), count) for each, count in zip(calls, counts, strict=True)]
    options = []
    for side in range(len(varying)):
        weights: Counter[int] = Counter()
        for sizes, count in rows:
            weights[sizes[side]] += count * math.prod(sizes[:side] + sizes[side + 1 :])
        options.append(list(_best_ends(weights, most)))

    def padded(ends: Sequence[_Ends]) -> int:
        return sum(
            count * math.prod(own[bisect.bisect_left(own, size)] for own, size in zip(ends, sizes, strict=True))
            for sizes, count in rows
        )

    work, found = sum(count * math.prod(sizes) for sizes, count in rows), list[Buckets]()
    for compiles, total, ends in sorted(
        (math.prod(map(len, each)), padded(each), each) for each in _grids(options, most)
    ):
        wasted = round(1 - work / total, 4) if total else 0.0
        if not found or wasted < found[-1].wasted:
            found.append(Buckets(compiles, dict(zip(varying, ends, strict=True)), wasted))
    return found


def _grids(options: Sequence[Sequence[_Ends]], most: int) -> Iterator[tuple[_Ends, ...]]:
    for ends in options[0][:most]:
        yield from ((ends, *rest) for rest in (_grids(options[1:], most // len(ends)) if options[1:] else [()]))


def _best_ends(weights: Mapping[int, int], most: int) -> Iterator[_Ends]:
    """The best single bucket for one size, the best two, and so on."""
    sizes = sorted(weights)
    below = [0, *itertools.accumulate(weights[each] for each in sizes)]
    best: list[tuple[int, _Ends]] = [(below[at + 1] * size, (size,)) for at, size in enumerate(sizes)]
    yield best[-1][1]
    for count in range(1, min(most, len(sizes))):
        fewer, best = best, list(best)
        # Where the last bucket starts never moves back as its end grows, so each half needs only half the starts.
        pending = [(count, len(sizes) - 1, count - 1, len(sizes) - 2)]
        while pending:
            low, high, first, last = pending.pop()
            if low <= high:
                end = (low + high) // 2
                starts = range(first, min(last, end - 1) + 1)
                cost, at = min((fewer[at][0] + (below[end + 1] - below[at + 1]) * sizes[end], at) for at in starts)
                best[end] = (cost, (*fewer[at][1], sizes[end]))
                pending += [(low, end - 1, first, at), (end + 1, high, at, last)]
        yield best[-1][1]
