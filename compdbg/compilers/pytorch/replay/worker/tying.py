"""Learns from eager mode which sizes have to move together."""

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from unittest import mock

import torch

from compdbg.analysis.sizes import tied_point
from compdbg.analysis.ties import addends, followed, free_sizes
from compdbg.compilers.pytorch.replay.tasks.history import Step
from compdbg.compilers.pytorch.replay.worker.session import Session
from compdbg.model import Call
from compdbg.model.tie import Tie
from compdbg.process import serving
from compdbg.shapes import names

MAX_TRIES = 40
"""Sets of other sizes, for one size."""


def learn(session: Session, step: Step, base: Call, known: Sequence[Tie], sizes: Collection[str]) -> list[Tie]:
    """Where eager mode rejects a change of one size alone, finds the fewest others whose like change it accepts."""
    # Eager code has shortcuts that compiled code lacks, such as to drop a mask that is all ones, whatever its size.
    with mock.patch.object(torch.compiler, "_is_compiling_flag", True, create=True):
        if session.rejection(step) is None:
            return _learn(session, step, base, known, sizes)
    return _learn(session, step, base, known, sizes) if session.rejection(step) is None else []


def _learn(session: Session, step: Step, base: Call, known: Sequence[Tie], sizes: Collection[str]) -> list[Tie]:
    ties = list(known)

    def accepts(named: Mapping[str, int], more: Sequence[Tie] = ()) -> bool:
        serving.tell("Looking for sizes that move together")
        return session.rejection(replace(step, values=tied_point([*ties, *more], base, named).values)) is None

    for named in sizes:
        free = free_sizes(base, ties)
        size = next((each for each in (named, *followed(ties, base.values, {named: named})) if each in free), None)
        if size is None:
            continue
        # Doubling and halving keep what a size is divisible by. A size of 1 would broadcast.
        others = [each for each in (2 * max(free[size], 1), free[size] // 2) if each > 1]
        if rejected := [each for each in others if not accepts({size: each})]:
            tries = itertools.islice(_sets_of_ties(base, size, free), MAX_TRIES)
            ties += next((more for more in tries if any(accepts({size: each}, more) for each in rejected)), [])
    return ties[len(known) :]


def _sets_of_ties(base: Call, size: str, free: Mapping[str, int]) -> Iterator[list[Tie]]:
    """The smallest first. Tensors of one shape, such as the keys and values of all layers, are first tried as one."""
    shapes = {each.name: each.shape for each in base.inputs}
    near = [name for name in free if name != size and _tie(base, size, name, free)]
    near.sort(key=lambda name: free[name] != free[size])
    groups: dict[object, list[str]] = {}
    for name in near:
        owner, _, dim = names.split(name) or (name, "", 0)
        is_listed = "[" in owner and shapes.get(owner) is not None
        groups.setdefault((shapes[owner], dim) if is_listed else name, []).append(name)
    everything = [tuple(groups.values())] if len(groups) > 3 else []
    fewer = (each for count in range(len(groups)) for each in itertools.combinations(groups.values(), count + 1))
    for chosen in (*itertools.islice(fewer, MAX_TRIES - 1), *everything):
        members = [size, *(name for group in chosen for name in group)]
        leader = min(members, key=lambda name: (free[name], list(free).index(name)))
        found = [_tie(base, leader, name, free) for name in members if name != leader]
        if all(found):
            yield [each for each in found if each]


def _tie(base: Call, one: str, other: str, free: Mapping[str, int]) -> Tie | None:
    """For two sizes that are equal, or that differ by one or by a third size."""
    leader, size = sorted((one, other), key=free.__getitem__)
    gap = free[size] - free[leader]
    plus = next((name for name in addends(size, leader, list(free)) if gap and free[name] == gap), None)
    return Tie(base.function, size, leader, "eager", 1, 0 if plus else gap, plus) if plus or gap <= 1 else None
