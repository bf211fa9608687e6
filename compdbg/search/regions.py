"""Turns what a sweep has found so far into the regions of a map."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from compdbg.model.kinds import ProbeOutcome, Verdict
from compdbg.model.results.sizemap import Region
from compdbg.search import boxes, sampling
from compdbg.search.axes import Axes
from compdbg.search.boxes import Box, Spot
from compdbg.search.conditions import describe, negated
from compdbg.shapes import Expr

_FEW_SINGLES = 4
_MIN_EVIDENCE = 4


class Tried(NamedTuple):
    """What happened at one point."""

    outcome: ProbeOutcome
    cause: str = ""
    """Equal for the same fault at other sizes."""
    verdict: Verdict = "unknown"
    compile: str | None = None


@dataclass(eq=False)
class Area:
    """The points that go through the same compiles."""

    points: list[Box]
    truths: list[Expr] = field(default_factory=list)
    expected: Tried = field(default_factory=lambda: Tried("unknown"))
    compiles: int = 0
    results: dict[Spot, Tried] = field(default_factory=dict)


class _Part(NamedTuple):
    points: list[Box]
    found: Tried
    tried: tuple[Spot, ...]
    area: Area


def regions_of(axes: Axes, areas: Sequence[Area], unexplored: list[Box]) -> tuple[Region, ...]:
    parts = [part for area in areas for part in _parts(axes, area) if part.points]
    singles = [part for part in parts if part.found.verdict == "recompile" and boxes.count(part.area.points) == 1]
    groups: dict[Hashable, list[_Part]] = defaultdict(list)
    for part in parts:
        # Each new compile that works is a region, unless there is one for every size.
        apart = part.found[::2] == ("ok", "recompile") and not (len(singles) > _FEW_SINGLES and part in singles)
        groups[part.found, part.area if apart else None].append(part)
    regions: list[Region] = []
    for group in groups.values():
        regions.append(_region(axes, group, regions))
    if unexplored:
        rest = _Part(unexplored, Tried("unknown", "Not explored."), (), Area(unexplored))
        regions.append(_region(axes, [rest], regions))
    return tuple(sorted(regions, key=lambda region: [region.example[name] for name in axes.names]))


def _region(axes: Axes, group: Sequence[_Part], earlier: Sequence[Region]) -> Region:
    points, found = boxes.merged(box for part in group for box in part.points), group[0].found
    truths = [*(group[0].area.truths if len(group) == 1 else ()), *(negated(region.expr) for region in earlier)]
    tried = sorted(spot for part in group for spot in part.tried)
    example = axes.settings(tried[0] if tried else next(boxes.spots(points)))
    region = Region(*describe(axes, points, truths), boxes.count(points), example, found.compile, found.outcome)
    compiles = sum(area.compiles for area in {part.area for part in group})
    return replace(region, tried=len(tried), verdict=found.verdict, compiles=compiles, message=found.cause)


def _parts(axes: Axes, area: Area) -> Iterator[_Part]:
    results = area.results
    kinds = list(dict.fromkeys(results.values()))
    if len(kinds) <= 1:
        yield _Part(area.points, kinds[0] if kinds else area.expected, tuple(results), area)
        return
    tried = {kind: tuple(spot for spot in sorted(results) if results[spot] == kind) for kind in kinds}
    changes = sampling.changes(results)
    if changes and len(changes) == len(kinds) - 1 and min(map(len, tried.values())) >= _MIN_EVIDENCE:
        # Each outcome has one stretch, so it is as well founded as that of a region with no other.
        spans = {kind: (spots[0][0], spots[-1][0]) for kind, spots in tried.items()}
        yield from (_Part(sampling.within(axes, area.points, *spans[kind]), kind, tried[kind], area) for kind in kinds)
        name = axes.names[0]
        stretches = ("or", *(("and", ("ge", name, low), ("le", name, high)) for low, high in spans.values()))
        rest = boxes.split(axes.names, area.points, [stretches])[1]
    else:
        yield from (_Part(boxes.merged(map(boxes.single, tried[kind])), kind, tried[kind], area) for kind in kinds)
        rest = boxes.without(area.points, sorted(results))
    doubt = area.expected._replace(outcome="unknown", cause="Not tried, and points with the same guards disagree.")
    yield _Part(rest, doubt, (), area)
