"""Learns from guards and calls which sizes move together, and moves them.

No name decides a tie. The viewer repeats `followed` and `undecided`.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from compdbg.model import Call, Run
from compdbg.model.kinds import TieEvidence
from compdbg.model.tie import Tie
from compdbg.shapes import Expr, Scalar, literal, names

_Series = tuple[int, ...]
"""The values of one size, call by call."""


def size_names(call: Call) -> list[str]:
    """The sizes and numeric arguments of a call."""
    found: list[str] = []
    for each in call.inputs:
        if each.shape is not None:
            found += [names.size(each.name, dim) for dim in range(len(each.shape))]
        elif each.kind in ("int", "float"):
            found.append(each.name)
    return found


def free_sizes(call: Call, ties: Sequence[Tie]) -> dict[str, int]:
    """The whole numbers among them that follow no other, with their values."""
    bound = {each.size for each in ties}
    values = {name: call.values.get(name) for name in size_names(call) if name not in bound}
    return {name: value for name, value in values.items() if type(value) is int}


def ties_at(run: Run, call: Call) -> list[Tie]:
    return [each for each in run.ties if each.function == call.function and holds(each, call.values)]


def holds(tie: Tie, values: Mapping[str, Any]) -> bool | None:
    """None for a call that lacks one of its sizes."""
    size, leader, plus = values.get(tie.size), values.get(tie.leader), values.get(tie.plus) if tie.plus else 0
    if not (isinstance(size, int) and isinstance(leader, int) and isinstance(plus, int)):
        return None
    return size == tie.scale * leader + plus + tie.offset


def followed(ties: Sequence[Tie], recorded: Mapping[str, Scalar], named: Mapping[str, Expr]) -> dict[str, Expr]:
    """The sizes that move along with the named ones. One that is named stays as it is, which undoes its tie."""
    moved = {name: each for name, each in named.items() if each != literal(recorded.get(name))}

    def now(name: str) -> Expr:
        return moved[name] if name in moved else literal(recorded[name])

    def step(tie: Tie) -> tuple[str, Expr] | None:
        added = [*([now(tie.plus)] if tie.plus else []), *([tie.offset] if tie.offset else [])]
        if tie.size in moved and tie.leader not in moved and tie.leader not in named:
            rest: Expr = ("max", ("sub", moved[tie.size], ("add", 0, *added)), 0) if added else moved[tie.size]
            return tie.leader, rest if tie.scale == 1 else ("floordiv", rest, tie.scale)
        if tie.size not in moved and tie.size not in named and (tie.leader in moved or tie.plus in moved):
            scaled = now(tie.leader) if tie.scale == 1 else ("mul", tie.scale, now(tie.leader))
            return tie.size, ("add", scaled, *added) if added else scaled
        return None

    # A sum waits for both of its parts, which other ties may still move.
    ordered = sorted(ties, key=lambda each: each.plus is not None)
    while found := next(filter(None, map(step, ordered)), None):
        moved[found[0]] = found[1]
    return {name: each for name, each in moved.items() if name not in named}


def undecided(run: Run, base: Call, settings: Mapping[str, Scalar]) -> dict[str, str]:
    """The sizes that stay behind, although each has equalled one that moves in every call; with that one.

    Sizes of 0 and 1 are equal by chance too often to mention.
    """
    calls = [call.values for call in run.calls if call.function == base.function]
    sizes = [name for name in size_names(base) if names.split(name) and base.values.get(name) not in (0, 1, None)]
    moved = [name for name in sizes if name in settings and settings[name] != base.values[name]]
    found: dict[str, str] = {}
    for name, mover in itertools.product((name for name in sizes if name not in settings), moved):
        if _owner(name) != _owner(mover) and all(values.get(name) == values.get(mover) for values in calls):
            found.setdefault(name, mover)
    return found


def possible_ties(base: Call, size: str, free: Mapping[str, int]) -> list[Tie]:
    """The ties that a size may have a part in, going by the values of one call. Equal sizes come first."""
    pairs = (pair for pair in itertools.combinations(free, 2) if size in pair or _gap(pair, free) == free[size])
    ties = filter(None, (tie_between(base, *pair, free) for pair in pairs))
    own = [tie for tie in ties if size in (tie.size, tie.leader, tie.plus) and _owner(tie.size) != _owner(tie.leader)]
    return sorted(own, key=lambda tie: free[tie.size] != free[tie.leader])


def _gap(pair: tuple[str, str], free: Mapping[str, int]) -> int:
    return abs(free[pair[0]] - free[pair[1]])


def tie_between(base: Call, one: str, other: str, free: Mapping[str, int]) -> Tie | None:
    """For two sizes that are equal, or that differ by one or by a third size."""
    leader, size = sorted((one, other), key=free.__getitem__)
    gap = free[size] - free[leader]
    plus = next((name for name in addends(size, leader, list(free)) if gap and free[name] == gap), None)
    return Tie(base.function, size, leader, "eager", 1, 0 if plus else gap, plus) if plus or gap <= 1 else None


def learned_ties(run: Run) -> tuple[Tie, ...]:
    by_function: dict[str, list[Call]] = {}
    for call in sorted(run.calls, key=lambda each: each.last or each.number):
        by_function.setdefault(call.function, []).append(call)
    return tuple(tie for calls in by_function.values() for tie in _of_function(run, calls))


def _of_function(run: Run, calls: Sequence[Call]) -> list[Tie]:
    base, ties = calls[-1], list[Tie]()
    sizes = free_sizes(base, ())
    alike = [each.values for each in calls if all(type(each.values.get(name)) is int for name in sizes)]
    series: dict[str, Any] = {name: tuple(values[name] for values in alike) for name in sizes}
    leaders = {name: name for name in sizes}
    for pair, because in (*_required(run, base), *_equal(series)):
        if set(pair) <= leaders.keys() and series[pair[0]] == series[pair[1]]:
            leader, size = sorted((leaders[each] for each in pair), key=list(sizes).index)
            if leader != size:
                ties.append(Tie(base.function, size, leader, because))
                leaders = {name: leader if own == size else own for name, own in leaders.items()}
    free = {name: series[name] for name in free_sizes(base, ties)}
    # The smaller one leads, so that none can fall below zero.
    varying = sorted((name for name in free if len(set(free[name])) > 1), key=sizes.__getitem__)
    for at, size in enumerate(varying):
        bound = {each.size for each in ties}
        known = {name: each for name, each in free.items() if name not in bound}
        lines = (_line(base, size, leader, known) for leader in varying[:at] if leader not in bound)
        ties += [each for each in [next(filter(None, lines), None)] if each]
    return ties


def _required(run: Run, call: Call) -> Iterator[tuple[tuple[str, str], TieEvidence]]:
    """The sizes that an op of the call's first frame needs to be equal."""
    frames = {visit.frame for visit in call.visits[:1] if visit.direct}
    for guard in (guard for compile in run.compiles if compile.frame in frames for guard in compile.guards):
        match guard.expr:
            case ("eq", str(one), str(other)) if guard.cause == "required":
                yield (one, other), "guards"


def _equal(series: Mapping[str, _Series]) -> Iterator[tuple[tuple[str, str], TieEvidence]]:
    """The sizes that changed, and stayed equal. An image that was always square may still come in other shapes."""
    groups: dict[_Series, dict[str, list[str]]] = {}
    for name, values in series.items():
        if len(set(values)) > 1:
            groups.setdefault(values, {}).setdefault(_owner(name), []).append(name)
    for first, *others in (list(group.values()) for group in groups.values()):
        for own in others:
            leaders = first if len(first) == len(own) else first[-1:] * len(own)
            yield from ((pair, "calls") for pair in zip(leaders, own, strict=True))


def _line(call: Call, size: str, leader: str, series: Mapping[str, _Series]) -> Tie | None:
    """Two points lie on some line whatever they are, so they count only for a sum or for the next position."""
    points = sorted(set(zip(series[leader], series[size], strict=True)))
    if _owner(size) == _owner(leader):
        return None
    gaps = tuple(each - own for each, own in zip(series[size], series[leader], strict=True))
    if plus := next((name for name in addends(size, leader, list(series)) if series[name] == gaps), None):
        return Tie(call.function, size, leader, "calls", plus=plus)
    (x, y), (last_x, last_y) = points[0], points[-1]
    scale = (last_y - y) // (last_x - x)
    offset = y - scale * x
    fits = scale > 0 and offset >= 0 and all(scale * own + offset == each for own, each in points)
    if fits and (len(points) > 2 or (scale, offset) == (1, 1)):
        return Tie(call.function, size, leader, "calls", scale, offset)
    return None


def addends(size: str, leader: str, others: Sequence[str]) -> list[str]:
    """Those that may make up the difference between two sizes, as new tokens do between a cache and its mask."""
    own = names.split(size)
    return [
        name
        for name in others
        if own and (parts := names.split(name)) and parts[2] == own[2] and parts[0] not in (own[0], _owner(leader))
    ]


def _owner(name: str) -> str:
    return (names.split(name) or (name,))[0]
