"""Turns what a sweep has found so far into the regions of a map."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from compdbg.model.sizemap import Region
from compdbg.search import boxes, sampling
from compdbg.search.axes import Axes
from compdbg.search.boxes import Box, Place
from compdbg.search.conditions import describe, negated
from compdbg.shapes import Expr

_FEW_SINGLES = 4
_MIN_EVIDENCE = 4


class Tried(NamedTuple):
    """What happened at one point."""

    outcome: str
    cause: str = ""
    """Equal for the same fault at other sizes."""
    verdict: str = "unknown"
    compile: str | None = None


@dataclass(eq=False)
class Patch:
    """The points that go through the same compiles."""

    points: list[Box]
    truths: list[Expr] = field(default_factory=list)
    expected: Tried = field(default_factory=lambda: Tried("unknown"))
    compiles: int = 0
    results: dict[Place, Tried] = field(default_factory=dict)


class _Part(NamedTuple):
    points: list[Box]
    found: Tried
    tried: tuple[Place, ...]
    patch: Patch


def regions_of(axes: Axes, patches: Sequence[Patch], unexplored: list[Box]) -> tuple[Region, ...]:
    parts = [part for patch in patches for part in _parts(axes, patch) if part.points]
    singles = [part for part in parts if part.found.verdict == "recompile" and boxes.count(part.patch.points) == 1]
    groups: dict[Hashable, list[_Part]] = defaultdict(list)
    for part in parts:
        # Each new compile that works is a region, unless there is one for every size.
        apart = part.found[::2] == ("ok", "recompile") and not (len(singles) > _FEW_SINGLES and part in singles)
        groups[part.found, part.patch if apart else None].append(part)
    regions: list[Region] = []
    for group in groups.values():
        regions.append(_region(axes, group, regions))
    if unexplored:
        rest = _Part(unexplored, Tried("unknown", "Not explored."), (), Patch(unexplored))
        regions.append(_region(axes, [rest], regions))
    return tuple(sorted(regions, key=lambda region: [region.example[name] for name in axes.names]))


def _region(axes: Axes, group: Sequence[_Part], earlier: Sequence[Region]) -> Region:
    points, found = boxes.merged(box for part in group for box in part.points), group[0].found
    truths = [*(group[0].patch.truths if len(group) == 1 else ()), *(negated(region.expr) for region in earlier)]
    tried = sorted(place for part in group for place in part.tried)
    example = axes.settings(tried[0] if tried else next(boxes.places(points)))
    region = Region(*describe(axes, points, truths), boxes.count(points), example, found.compile, found.outcome)
    compiles = sum(patch.compiles for patch in {part.patch for part in group})
    return replace(region, tried=len(tried), verdict=found.verdict, compiles=compiles, message=found.cause)


def _parts(axes: Axes, patch: Patch) -> Iterator[_Part]:
    results = patch.results
    kinds = list(dict.fromkeys(results.values()))
    if len(kinds) <= 1:
        yield _Part(patch.points, kinds[0] if kinds else patch.expected, tuple(results), patch)
        return
    tried = {kind: tuple(place for place in sorted(results) if results[place] == kind) for kind in kinds}
    changes = sampling.changes(results)
    if changes and len(changes) == len(kinds) - 1 and min(map(len, tried.values())) >= _MIN_EVIDENCE:
        # Each outcome has one stretch, so it is as well founded as that of a region with no other.
        spans = {kind: (places[0][0], places[-1][0]) for kind, places in tried.items()}
        yield from (
            _Part(sampling.within(axes, patch.points, *spans[kind]), kind, tried[kind], patch) for kind in kinds
        )
        name = axes.names[0]
        stretches = ("or", *(("and", ("ge", name, low), ("le", name, high)) for low, high in spans.values()))
        rest = boxes.split(axes.names, patch.points, [stretches])[1]
    else:
        yield from (_Part(boxes.merged(map(boxes.single, tried[kind])), kind, tried[kind], patch) for kind in kinds)
        rest = boxes.without(patch.points, sorted(results))
    doubt = patch.expected._replace(outcome="unknown", cause="Not tried, and points with the same guards disagree.")
    yield _Part(rest, doubt, (), patch)
