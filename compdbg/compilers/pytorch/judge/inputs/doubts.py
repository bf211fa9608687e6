"""What speaks against a patch though no input gives other results, and what makes a difference less than certain."""

from collections.abc import Iterator, Mapping

from compdbg.compilers.pytorch.judge.inputs.differences import Pair
from compdbg.compilers.pytorch.judge.inputs.side import Side
from compdbg.compilers.pytorch.judge.inputs.variations import Variation
from compdbg.compilers.pytorch.judge.printed import PRINTS_LESS, other_words, prints_less
from compdbg.compilers.pytorch.judge.reach import edits_output
from compdbg.compilers.pytorch.judge.results import UNPATCHED
from compdbg.compilers.pytorch.judge.surroundings import caught_in


def doubts_in(side: Side, pairs: Mapping[Variation, Pair]) -> Iterator[str]:
    yield from _unfit(pairs)
    for rule in (_uncaught, _shared_otherwise, _idle_weights, _reworded):
        yield from rule(side, pairs)


def _unfit(pairs: Mapping[Variation, Pair]) -> Iterator[str]:
    """Where even the recorded input fails when it is made again, the two sides agree on nothing worth knowing."""
    for variation in pairs:
        if variation.is_recorded and all(
            other.before.error for it, other in pairs.items() if it.call == variation.call
        ):
            raised = pairs[variation].before.error_types[0]
            yield f"no other input could be tried, since {variation} raises `{raised}` when it is made again by itself"


def _shared_otherwise(side: Side, pairs: Mapping[Variation, Pair]) -> Iterator[str]:
    """A copy and a view have the same values, until something writes to one of them."""
    for variation, pair in pairs.items() if side.around.overwrites else ():
        before, after = pair.before, pair.after
        for sharing in sorted(before.sharing ^ after.sharing) if not (before.error or after.error) else ():
            when = UNPATCHED if sharing in before.sharing else "with the change"
            yield f"in {variation}, {sharing} only {when}, and {side.around.overwrites} writes in place"


def _idle_weights(side: Side, pairs: Mapping[Variation, Pair]) -> Iterator[str]:
    for variation, pair in pairs.items():
        for path in pair.idle_gradients() if not (pair.before.error or pair.after.error) else ():
            if path in side.specimens[variation.call].weights:
                has, had = ("zeros", "none") if path in pair.after.gradients else ("none", "zeros")
                yield (
                    f"in {variation}, the gradient of `{path}` is {has}, but {had} {UNPATCHED}. "
                    "An optimizer with momentum or weight decay passes over a weight only if it has none"
                )


def _reworded(side: Side, pairs: Mapping[Variation, Pair]) -> Iterator[str]:
    for variation, pair in pairs.items():
        before, after = pair.before, pair.after
        is_changed = before.printed != after.printed and not (before.error or after.error)
        if is_changed and (other := other_words([before.printed], after.printed, edits_output(side.patch))):
            yield f"in {variation}, it prints {other}"


def costs_in(side: Side, pairs: Mapping[Variation, Pair]) -> Iterator[str]:
    for pair in pairs.values():
        before, after = pair.before, pair.after
        if before.error and after.error:
            if before.error_types[0] != after.error_types[0] and side.ends_in_check(before):
                yield f"where the program raised `{before.error_types[0]}`, it raises `{after.error_types[0]}`"
        elif prints_less(before.printed, after.printed):
            yield PRINTS_LESS


def _uncaught(side: Side, pairs: Mapping[Variation, Pair]) -> Iterator[str]:
    """An error of another type passes by the `except` that waits for the old one."""
    for variation, pair in pairs.items():
        before, after = pair.before.error_types, pair.after.error_types
        for name in before if after and side.ends_in_check(pair.before) else ():
            if name in side.around.catches and name not in after:
                raised = f"it raises `{after[0]}` in place of `{before[0]}`"
                yield f"in {variation}, {raised}, and the `except` at {side.around.catches[name]} may wait for that"


def reservation_about(side: Side, variation: Variation, pair: Pair) -> str | None:
    """Why a difference may not be one of the whole program. It leads into the words for that difference."""
    if variation.forced:
        return "no input was found for one side of a branch, and"
    if variation.settings:
        return "it may hold only for the values that the program has now:"
    old, new = (
        {name for file in side.patch for it in file.alignment.changed[at] for name, _ in caught_in(it)} for at in (0, 1)
    )
    if not pair.after.error and side.ends_in_check(pair.before) and (old - new).intersection(pair.before.error_types):
        return "it takes out both a `raise` and its `except`, and what stands for them cannot be compared:"
    return None
