"""Chooses what to try for a finding, and in which order."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from compdbg.compilers.pytorch.fix.case import Case
from compdbg.compilers.pytorch.fix.change import Change, Loss, Works
from compdbg.compilers.pytorch.fix.cures import (
    assertions,
    branches,
    effects,
    inputs,
    lines,
    loops,
    rewrites,
    settings,
    sizes,
    structure,
)
from compdbg.search.minimizing import least

MAX_SHRINKING_TRIALS = 12


@dataclass(frozen=True)
class Candidate:
    loss: Loss
    search: Callable[[Works], Change | None]
    """Gives a change that worked."""
    change: Change | None = None
    """What it tries, if that is one change, known beforehand."""
    in_library: bool = False


def candidates(case: Case) -> list[Candidate]:
    """Those that give up least come first, and all that change the user's own files before any in a library."""
    if case.finding.kind in ("slow_compile", "cudagraphs_skipped", "cudagraphs_per_size"):
        return []
    own = _candidates(case)
    if not any(each and each.package for each in (case.finding.source, *case.finding.related)):
        return own
    wider = _candidates(replace(case, original=case.original or case, with_libraries=True))
    known = {(each.loss, each.change) for each in own}
    theirs = (each for each in wider if (each.change.in_library if each.change else (each.loss, None) not in known))
    return [*own, *(replace(each, in_library=True) for each in theirs)]


def _candidates(case: Case) -> list[Candidate]:
    changes = [each for each in _changes(case) if each.whole]
    found = [Candidate(change.loss, functools.partial(_as_it_is, change), change) for change in changes]
    if assertions.applies(case):
        found.insert(0, Candidate(Loss.SOME_VALUES, functools.partial(assertions.search, case)))
    constrained = case.failure is not None and case.failure.cause in ("constraint", "data_dependent")
    if case.is_fault and not constrained and sizes.symbolic_sizes(case):
        found.append(Candidate(Loss.SOME_SIZES, lambda works: _fewest_pins(case, works)))
    return sorted(found, key=lambda each: each.loss)


def _as_it_is(change: Change, works: Works) -> Change | None:
    return change if works(change) else None


def _changes(case: Case) -> Iterator[Change]:
    yield from settings.options(case)
    yield from effects.within_branches(case)
    yield from branches.branchless(case)
    yield from loops.without_exit(case)
    yield from effects.logging(case)
    yield from effects.moved_out(case)
    yield from rewrites.plain_division(case)
    yield from rewrites.distinct_inputs(case)
    yield from structure.blocks(case)
    if case.finding.kind == "graph_break":
        return
    yield from structure.same_mode(case)
    marks = list(sizes.marks(case))
    for change in settings.dynamic_attributes(case):
        # A size may have changed in the same call as the attribute. If that is a finding too, curing both is best.
        both = [change + mark for mark in marks[:1]]
        yield from (*both, change) if any(each.expected for each in case.run.findings) else (change, *both)
    yield from marks
    yield from lines.contiguous(case)
    if case.finding.stage != "trace" or not case.is_fault:
        yield from inputs.contiguous(case)
    yield from inputs.requiring_grad(case)
    yield from inputs.as_tensors(case)
    yield from rewrites.out_of_place(case)
    yield from lines.fallbacks(case)
    if case.is_fault and case.finding.stage == "trace" and (breaks := settings.breaks_allowed(case)).edits:
        yield breaks
    yield from lines.eager_lines(case)
    yield from lines.eager_functions(case)
    if not case.is_fault:
        yield from sizes.padded(case)
        return
    yield from sizes.all_static(case)
    yield from structure.without_autograd(case)


def _fewest_pins(case: Case, works: Works) -> Change | None:
    """Starts from the sizes that the finding names, and then frees each size that can be freed."""
    everything = sizes.symbolic_sizes(case)
    named = [name for name in everything if name in case.finding.sizes]
    starts = [(named, False), (everything, False), *([(named, True)] * (case.frame is None)), (everything, True)]
    for pins, outside in dict.fromkeys((tuple(pins), outside) for pins, outside in starts if pins):
        if (best := sizes.pinned(case, pins, outside)) and works(best):
            # Sizes that the finding does not name are the likeliest to be innocent, and the last are dropped first.
            ordered, trials = sorted(pins, key=lambda name: name not in named), itertools.count()

            def suffice(fewer: Sequence[str], outside: bool = outside, trials: Iterator[int] = trials) -> bool:
                change = sizes.pinned(case, sorted(fewer), outside) if fewer else None
                return bool(change and next(trials) < MAX_SHRINKING_TRIALS and works(change))

            return sizes.pinned(case, sorted(least(ordered, suffice)), outside)
    return None
