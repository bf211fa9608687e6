"""Chooses the points of a region at which to compile, and those at which to run."""

import itertools
import random
from collections.abc import Hashable, Mapping, Sequence

from compdbg.search import boxes
from compdbg.search.axes import Axes
from compdbg.search.boxes import Box, Spot

ALL_POINTS = 256
"""A region of no more points is run at every one."""
SAMPLE = 24
MAX_CHANGES = 2
"""Along one size, outcomes that change no more often than this are taken to have thresholds."""


def typical(axes: Axes, points: Sequence[Box]) -> Spot | None:
    """A cheap point whose compile should serve many others: its sizes are not 0 or 1, and equal no other size."""
    for box in sorted(points, key=lambda box: -boxes.count([box]))[:SAMPLE]:
        taken = {0, 1, *(size for each in axes.base.inputs for size in each.shape or ())}
        taken.update(value for name in axes.names if isinstance(value := axes.base.values.get(name), int))
        spot = []
        for name, side in zip(axes.names, box, strict=True):
            spot.append(next((at for at in side[: len(taken) + 1] if axes.value(name, at) not in taken), side[-1]))
            taken.add(axes.value(name, spot[-1]))
        for choice in (tuple(spot), tuple(side[0] for side in box)):
            if axes.is_affordable(choice):
                return choice
    return None


def lowest(axes: Axes, points: Sequence[Box], most: int) -> list[Spot]:
    return list(filter(axes.is_affordable, itertools.islice(boxes.spots(points), most)))


def sample(axes: Axes, points: Sequence[Box]) -> list[Spot]:
    """The edges first, then all other points or a seeded choice of them, in which small sizes are likelier."""
    large = sorted(points, key=lambda box: -boxes.count([box]))
    edges = [
        spot
        for box in (*points[:1], *points[-1:], *large[:2])
        for spot in itertools.islice(itertools.product(*((side[0], side[-1]) for side in box)), SAMPLE // 4)
    ]
    if boxes.count(points) <= ALL_POINTS:
        return list(filter(axes.is_affordable, dict.fromkeys([*edges, *boxes.spots(points)])))
    chance = random.Random(boxes.count(points))
    drawn = [
        tuple(
            side[int(len(side) ** chance.random()) if turn % 2 and side[1:] else chance.randrange(len(side))]
            for side in box
        )
        for turn, box in enumerate(chance.choices(points, [boxes.count([box]) for box in points], k=8 * SAMPLE))
    ]
    chosen = dict.fromkeys([*edges, *itertools.islice(boxes.spots(points), 4), *drawn])
    return list(filter(axes.is_affordable, chosen))[:SAMPLE]


def changes(results: Mapping[Spot, Hashable]) -> list[tuple[int, int]] | None:
    """The neighbours with different outcomes among the points that were run, if those look like thresholds."""
    if any(len(spot) > 1 for spot in results):
        return None
    found = [(a[0], b[0]) for a, b in itertools.pairwise(sorted(results)) if results[a] != results[b]]
    return found if len(found) <= MAX_CHANGES else None


def between(axes: Axes, points: Sequence[Box], results: Mapping[Spot, Hashable]) -> Spot | None:
    """The next point of a search for the thresholds."""
    for low, high in changes(results) or ():
        inside = within(axes, points, low + 1, high - 1)
        if inside:
            side = max(inside, key=lambda box: len(box[0]))[0]
            return (side[len(side) // 2],)
    return None


def within(axes: Axes, points: Sequence[Box], low: int, high: int) -> list[Box]:
    return boxes.split(axes.names, points, [("ge", axes.names[0], low), ("le", axes.names[0], high)])[0]
