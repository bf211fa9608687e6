"""Chooses what to try for a finding, and in which order."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from compdbg.compilers.pytorch.fix.case import Case
from compdbg.compilers.pytorch.fix.change import Change, Loss, Works
from compdbg.compilers.pytorch.fix.cures import (
    arguments,
    assertions,
    bookkeeping,
    branches,
    checks,
    effects,
    first_call,
    guarded,
    inputs,
    lines,
    narrowing,
    outlining,
    rewrites,
    settings,
    sizes,
    structure,
    totals,
)
from compdbg.compilers.pytorch.fix.cures.loops.cures import mapped, scanned
from compdbg.compilers.pytorch.fix.ops import declarations, kernels
from compdbg.model.kinds import FROM_DATA, Cause, Kind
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

    @classmethod
    def of(cls, change: Change) -> "Candidate":
        return cls(change.loss, lambda works: change if works(change) else None, change)


Cure = Callable[[Case], Iterable[Change | Candidate]]
"""Gives what is worth trying, if anything. A cure that needs several trials to find its change gives a candidate."""


def candidates(case: Case) -> list[Candidate]:
    """Real cures come before workarounds. Of each, those in the user's own files come first, the least loss first."""
    found = _candidates(case)
    if any(source and source.package for source in (case.finding.source, *case.finding.related)):
        known = {(candidate.loss, candidate.change) for candidate in found}
        for candidate in _candidates(replace(case, original=case.original or case, with_libraries=True)):
            if candidate.change.in_library if candidate.change else (candidate.loss, None) not in known:
                found.append(replace(candidate, in_library=True))
    return sorted(found, key=lambda candidate: (candidate.loss.is_workaround, candidate.in_library, candidate.loss))


def _candidates(case: Case) -> list[Candidate]:
    found: list[Candidate] = []
    for cure in (*(BY_CAUSE.get(case.cause, ()) if case.cause else ()), *BY_KIND.get(case.finding.kind, ())):
        for offer in cure(case):
            if isinstance(offer, Candidate):
                found.append(offer)
            elif offer.whole and not any(known.change and known.change.edits == offer.edits for known in found):
                found.append(Candidate.of(offer))
    return found


def stated_conditions(case: Case) -> Iterator[Candidate]:
    if assertions.applies(case):
        yield Candidate(Loss.SOME_VALUES, functools.partial(assertions.search, case))


def pins(case: Case) -> Iterator[Candidate]:
    if case.cause not in ("constraint", *FROM_DATA) and sizes.symbolic_sizes(case):
        yield Candidate(Loss.SOME_SIZES, functools.partial(_fewest_pins, case))


def inner_models(case: Case) -> Iterator[Candidate]:
    models, statements = list(narrowing.inner_models(case)), list(outlining.inner_statements(case))
    if changes := models + statements:
        yield Candidate(Loss.ALL_BUT_THE_MODEL, functools.partial(_cleanest, models, statements), changes[0])


def _cleanest(models: Sequence[Change], statements: Sequence[Change], works: Works) -> Change | None:
    """A model that is compiled itself is so for all its callers, which may cost recompiles that statements do not."""
    left: dict[Change, tuple[int, int]] = {}
    for change in (*models, *statements):
        best = min(left.values(), default=None)
        is_needed = best is None or best[0] or (best[1] and change in statements)
        if is_needed and (result := works(change)):
            breaks = sum(it.is_unexpected_break for it in result.findings)
            left[change] = breaks, sum(len(it.compiles) for it in result.findings if it.kind == "recompile")
    return min(left, key=left.__getitem__, default=None)


def dynamic_sources(case: Case) -> Iterator[Change]:
    """A size may have changed in the same call as the attribute. If that is a finding too, curing both is best."""
    for change in settings.dynamic_sources(case):
        both = [change + mark for mark in itertools.islice(sizes.marks(case), 1)]
        yield from (*both, change) if any(finding.expected for finding in case.run.findings) else (change, *both)


def contiguous_inputs(case: Case) -> Iterator[Change]:
    if case.finding.stage != "trace" or not case.is_fault:
        yield from inputs.contiguous(case)


def _fewest_pins(case: Case, works: Works) -> Change | None:
    """Starts from the sizes that the finding names, and then frees each size that can be freed."""
    everything = sizes.symbolic_sizes(case)
    named = [name for name in everything if name in case.finding.sizes]
    starts = [(named, False), (everything, False), *([(named, True)] * (case.frame is None)), (everything, True)]
    for kept, outside in dict.fromkeys((tuple(kept), outside) for kept, outside in starts if kept):
        if (best := sizes.pinned(case, kept, outside)) and works(best):
            # Sizes that the finding does not name are the likeliest to be innocent, and the last are dropped first.
            ordered, trials = sorted(kept, key=lambda name: name not in named), itertools.count()

            def suffice(fewer: Sequence[str], outside: bool = outside, trials: Iterator[int] = trials) -> bool:
                change = sizes.pinned(case, sorted(fewer), outside) if fewer else None
                return bool(change and next(trials) < MAX_SHRINKING_TRIALS and works(change))

            return sizes.pinned(case, sorted(least(ordered, suffice)), outside)
    return None


FOR_BRANCHES = (
    checks.split_assert,
    checks.in_graph,
    effects.without_test,
    branches.with_where,
    guarded.without_guard,
    branches.with_cond,
)
BY_CAUSE: Mapping[Cause, tuple[Cure, ...]] = {
    "branch_on_tensor": FOR_BRANCHES,
    "number_from_tensor": (totals.as_tensor_total, bookkeeping.put_off, *FOR_BRANCHES),
    "print_call": (effects.logging,),
    "warning_call": (effects.logging,),
    "logger_call": (effects.logging,),
    "duplicate_input": (rewrites.distinct_inputs,),
    "data_dependent": (arguments.stated_sizes, stated_conditions, *FOR_BRANCHES, mapped),
    "size_from_data": (arguments.stated_sizes, mapped),
    "causal_probe": (arguments.causal_hints,),
    "unused_result": (arguments.detached_result,),
    "undeclared_write": (declarations.declared_writes,),
    "undeclared_alias": (kernels.copied_results,),
    "wrong_strides": (kernels.plain_layout,),
    "wrong_fake_kernel": (kernels.real_dtype, kernels.plain_layout),
    "constraint": (sizes.other_marks,),
    "double_backward": (structure.without_autograd,),
    "donated_buffer": (settings.kept_buffers,),
    "dropped_casts": (settings.kept_casts,),
    "unguarded_hook": (settings.guarded_hooks,),
    "static": (sizes.automatic,),
    "duck": (settings.separate_symbols,),
    "parameter_size": (settings.dynamic_parameters,),
    "mode": (structure.same_mode,),
}
"""The cures for one cause. They are tried before those of `BY_KIND` that give up as much."""

_EAGER: tuple[Cure, ...] = (lines.eager_lines, lines.eager_functions)
_FOR_FAULTS: tuple[Cure, ...] = (
    arguments.unasked_results,
    first_call.eager_first_call,
    settings.named_by_torch,
    settings.without_disk_cache,
    settings.without_splitting,
    settings.undone,
    settings.without_inductor_part,
    lines.contiguous,
    contiguous_inputs,
    rewrites.out_of_place,
    pins,
    sizes.all_static,
    lines.fallbacks,
    inner_models,
    settings.without_fullgraph,
    *_EAGER,
)
_FOR_RECOMPILES: tuple[Cure, ...] = (
    settings.named_by_torch,
    settings.dynamic_integers,
    effects.without_test,
    effects.moved_out,
    bookkeeping.put_off,
    mapped,
    scanned,
    dynamic_sources,
    sizes.marks,
    contiguous_inputs,
    inputs.requiring_grad,
    inputs.as_tensors,
    inputs.tensor_rate,
    first_call.eager_first_call,
    inner_models,
    *_EAGER,
)
BY_KIND: Mapping[Kind, tuple[Cure, ...]] = {
    "error": _FOR_FAULTS,
    "crash": _FOR_FAULTS,
    "wrong_result": (settings.backward_without_autocast, settings.casts_in_low_precision, *_FOR_FAULTS),
    "recompile": _FOR_RECOMPILES,
    "recompile_limit": (*_FOR_RECOMPILES, settings.higher_limit),
    "specialized": (inputs.as_tensors, mapped, scanned, *_EAGER),
    "graph_break": (settings.named_by_torch, effects.moved_out, first_call.eager_first_call, inner_models),
}
"""The cures for a kind of finding, whatever its cause."""
