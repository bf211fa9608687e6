"""Learns from eager mode which sizes have to move together.

There are two kinds of evidence. Eager mode rejects a change of one size, and accepts it together with another. Or it
accepts any length for an input, but reads just as much of it as another is long: libraries cut or pad a mask so.
"""

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any
from unittest import mock

import torch

from compdbg.analysis.sizes import tied_point
from compdbg.analysis.ties import followed, free_sizes, possible_ties, tie_between
from compdbg.compilers.pytorch.internals.leaves import tensors_in
from compdbg.compilers.pytorch.runner.tasks.history import Step
from compdbg.compilers.pytorch.runner.worker.session import Session
from compdbg.model import Call
from compdbg.model.tie import Tie
from compdbg.process import serving
from compdbg.shapes import names

MAX_TRIES = 40
"""Sets of other sizes, for one size and one kind of evidence."""


def learn(session: Session, step: Step, base: Call, known: Sequence[Tie], sizes: Collection[str]) -> list[Tie]:
    """The ties that these sizes have beyond the known ones."""
    # Eager code has shortcuts that compiled code lacks, such as to drop a mask that is all ones, whatever its size.
    with mock.patch.object(torch.compiler, "_is_compiling_flag", True, create=True):
        if session.rejection(step) is None:
            return _Learner(session, step, base, known).learn(sizes)
    return _Learner(session, step, base, known).learn(sizes) if session.rejection(step) is None else []


class _Learner:
    def __init__(self, session: Session, step: Step, base: Call, known: Sequence[Tie]) -> None:
        self._session, self._step, self._base, self._ties = session, step, base, list(known)
        self._recorded = free_sizes(base, ())
        self._tried_alone: set[str] = set()

    def learn(self, sizes: Collection[str]) -> list[Tie]:
        known = len(self._ties)
        for size in sizes:
            self._from_rejections(size)
            self._from_results(size)
        return self._ties[known:]

    def _free_one(self, size: str) -> str | None:
        """The size itself, or the one that it follows."""
        free, along = free_sizes(self._base, self._ties), followed(self._ties, self._base.values, {size: size})
        return next((name for name in (size, *along) if name in free), None)

    def _step_at(self, named: Mapping[str, int], more: Sequence[Tie] = ()) -> Step:
        serving.tell("Looking for sizes that move together")
        return replace(self._step, values=tied_point([*self._ties, *more], self._base, named).values)

    def _accepts(self, named: Mapping[str, int], more: Sequence[Tie] = ()) -> bool:
        return self._session.rejection(self._step_at(named, more)) is None

    def _from_rejections(self, named: str) -> None:
        """Where eager mode rejects a change of one size alone, finds the fewest others whose like change it accepts."""
        size, free = self._free_one(named), free_sizes(self._base, self._ties)
        if size is None or size in self._tried_alone:
            return
        self._tried_alone.add(size)
        if rejected := [value for value in _other_values(free[size]) if not self._accepts({size: value})]:
            tries = itertools.islice(_sets_of_ties(self._base, size, free), MAX_TRIES)
            accepted = (more for more in tries if any(self._accepts({size: value}, more) for value in rejected))
            self._ties += next(accepted, [])

    def _from_results(self, named: str) -> None:
        tried: set[Tie] = set()
        while len(tried) < MAX_TRIES and (size := self._free_one(named)):
            possible = possible_ties(self._base, size, free_sizes(self._base, self._ties))
            tie = next((tie for tie in possible if tie not in tried), None)
            if tie is None:
                return
            tried.add(tie)
            if self._is_shown(tie):
                self._ties.append(tie)

    def _is_shown(self, tie: Tie) -> bool:
        if tie.plus is None:
            return self._reads_along(tie.leader, tie.size) or self._reads_along(tie.size, tie.leader)
        # All the layers of a cache have to move before its mask can be seen to.
        parts = (tie.leader, tie.plus)
        for part in parts:
            self._from_rejections(part)
        are_free = free_sizes(self._base, self._ties).keys() >= {tie.size, *parts}
        return are_free and all(self._reads_along(part, tie.size) for part in parts)

    def _reads_along(self, driver: str, follower: str) -> bool:
        """Whether a longer end of `follower` changes no result, until `driver` has grown by as much."""
        recorded = self._recorded[driver]
        gap = self._recorded[follower] - recorded

        def results(length: int, covered: int) -> list[Any] | None:
            return self._results({driver: length, follower: max(covered + gap, 0)})

        # A number that bounds a slice reads as much of a tensor too, but is no more tied to it than a `k` to `topk`.
        if not (names.split(driver) and names.split(follower)):
            return False
        for short, long in (sorted((recorded, value)) for value in _other_values(recorded)):
            if _are_same(results(short, short), results(short, long)):
                whole = results(long, long)
                if whole is not None and not _are_same(whole, results(long, short)):
                    return True
        return False

    def _results(self, named: Mapping[str, int]) -> list[Any] | None:
        """The tensors that eager mode returns; None if it rejects the call."""
        call = self._session.prepare(self._step_at(named))
        try:
            return [tensor.detach() for tensor in tensors_in(self._session.invoke(call, eager=True))]
        except Exception:
            return None


def _other_values(size: int) -> list[int]:
    """Doubling and halving keep what a size is divisible by. A size of 1 would broadcast."""
    return [value for value in (2 * max(size, 1), size // 2) if value > 1]


def _are_same(ours: Sequence[Any] | None, theirs: Sequence[Any] | None) -> bool:
    if not ours or not theirs:
        return False
    try:
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0, equal_nan=True)
    except (AssertionError, RuntimeError):
        return False
    return True


def _sets_of_ties(base: Call, size: str, free: Mapping[str, int]) -> Iterator[list[Tie]]:
    """The smallest first. Tensors of one shape, such as the keys and values of all layers, are first tried as one."""
    shapes = {each.name: each.shape for each in base.inputs}
    near = [name for name in free if name != size and tie_between(base, size, name, free)]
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
        found = [tie_between(base, leader, name, free) for name in members if name != leader]
        if all(found):
            yield [each for each in found if each]
