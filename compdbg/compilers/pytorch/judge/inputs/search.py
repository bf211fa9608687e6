"""The search for an input that tells the two sides of a patch apart.

The sides may be two processes, so it has three rounds, and what one round learns travels to the next:

1. `explore` runs the unpatched side on every variation. Where two scales of an input take different branches, it
   closes in on the edge between them, and changes that each turn a branch are tried together. A call that counts
   is made many times. Where no input takes a side of a changed branch, it decides the test itself. Last, it moves the
   defaults and attributes that could hide a mistake.
2. `contrast` runs the patched side on the same, and keeps those that do not plainly agree.
3. `settle` runs the unpatched side on those in other arithmetics, which tells rounding from error.
"""

import ast
import contextlib
import itertools
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch

from compdbg.compilers.pytorch.check.arithmetic import Arithmetic, Wide
from compdbg.compilers.pytorch.check.tolerance import Undecided
from compdbg.compilers.pytorch.internals.tensors import printed_briefly
from compdbg.compilers.pytorch.judge.evidence import OtherInputs
from compdbg.compilers.pytorch.judge.inputs import taps
from compdbg.compilers.pytorch.judge.inputs.constants import Comparisons, constants_for
from compdbg.compilers.pytorch.judge.inputs.differences import OtherDraws, Pair
from compdbg.compilers.pytorch.judge.inputs.doubts import costs_in, doubts_in, reservation_about
from compdbg.compilers.pytorch.judge.inputs.side import Side, checks_in
from compdbg.compilers.pytorch.judge.inputs.specimens import Observation, UnfinishedError
from compdbg.compilers.pytorch.judge.inputs.variations import Alteration, Variation, between, variations
from compdbg.compilers.pytorch.judge.patch import not_run
from compdbg.compilers.pytorch.judge.results import UNPATCHED
from compdbg.model.results.fix import Counterexample

SECONDS = 8
"""Of the processor's time, for each round. However slow a call is, the first `AT_LEAST` variations are tried."""
AT_LEAST = 24
MAX_EDGES = 6
HALVINGS = 14
MAX_CROSSED = 30
MAX_DECIDED = 16
MAX_WITH_A_SETTING = 16
MAX_COMPILED = 2
EARLIER_CALLS = (70, 1100)
"""They take a counter past the usual sizes of a ring buffer, an interval or a warm-up."""


@dataclass
class Explored:
    seen: dict[Variation, Observation]
    """The first for each path through the branches come first."""
    initial: dict[str, Mapping[str, Any]]
    lines: set[tuple[str, int]]


@dataclass
class Contrasted:
    found: OtherInputs
    doubtful: dict[Variation, tuple[Pair, Observation | None]]
    """Each with the patched side's run in float64."""


def explore(side: Side, in_range: bool = False) -> Explored:
    seen: dict[Variation, Observation] = {}
    ranked: dict[Variation, float] = {}
    for at, (call, specimen) in enumerate(side.specimens.items()):
        is_first = all(other.function != specimen.function for other in list(side.specimens.values())[:at])
        inputs = {name: values for name, values in specimen.inputs().items() if name not in specimen.followers}
        with Comparisons() as comparisons, contextlib.suppress(UnfinishedError):
            side.run(Variation(call))
        planned = variations(call, inputs, constants_for(side.patch, comparisons.numbers), specimen.backward, in_range)
        ranked |= {variation: rank if is_first else 4 * rank for rank, variation in enumerate(planned)}

    def run(variation: Variation) -> Observation | None:
        recorded = seen.get(Variation(variation.call))
        with contextlib.suppress(UnfinishedError):
            seconds = SECONDS / 2 if variation.earlier_calls else 0.5
            return side.run(variation, max(seconds, 20 * recorded.seconds) if recorded else 0)
        return None

    def fits(call: str, size: Alteration) -> bool:
        keep(alone := Variation(call, (size,)))
        return alone in seen and not seen[alone].error

    def keep(variation: Variation) -> None:
        # A size that the program rejects is no input of its, even if odd values lead past the line that rejects it.
        sizes = [step for step in variation.steps if step.way == "size"] if len(variation.steps) > 1 else []
        if (
            variation not in seen
            and all(fits(variation.call, size) for size in sizes)
            and (observation := run(variation))
        ):
            seen[variation] = observation
            side.lines.update(_lines_shown(side, observation, observation))

    for variation in _in_time(sorted(ranked, key=ranked.__getitem__)):
        keep(variation)
    telling = set()
    for low, high in itertools.islice(_edges(seen), MAX_EDGES):
        ends = [low, high]
        for _ in _in_time(range(HALVINGS), SECONDS / MAX_EDGES, 3):
            if observation := run(middle := between(*ends)):
                ends[_path(observation) != _path(seen[low])] = middle
        telling.update(ends)
        for end in ends:
            keep(end)
    for variation in _in_time(list(itertools.islice(_crossed(seen), MAX_CROSSED)), SECONDS / 4, 4):
        keep(variation)
        telling.add(variation)
    for variation in _in_time(list(_repeated(side, seen)), SECONDS / 4, 2):
        keep(variation)
        telling.add(variation)
    tried: set[tuple[str, bool]] = set()
    while len(tried) < MAX_DECIDED and (variation := next(_decided(side, seen, tried), None)):
        tried.add(variation.forced[-1])
        keep(variation)
    for variation in _in_time(list(_other_settings(seen)), SECONDS / 4, 6):
        if (observation := run(variation)) and not observation.error:
            seen[variation] = observation
            telling.add(variation)
    telling.update({(it.call, _path(seen[it])): it for it in reversed(seen)}.values())
    ordered = {variation: seen[variation] for variation in sorted(seen, key=lambda it: it not in telling)}
    return Explored(ordered, {call: specimen.initial for call, specimen in side.specimens.items()}, side.lines)


def _in_time(items: Any, seconds: float = SECONDS, at_least: int = AT_LEAST) -> Iterator[Any]:
    deadline = time.process_time() + seconds
    for count, item in enumerate(items):
        if count >= at_least and time.process_time() > deadline:
            return
        yield item


def _path(seen: Observation) -> object:
    return seen.tests, seen.error_types


def _edges(seen: Mapping[Variation, Observation]) -> Iterator[tuple[Variation, Variation]]:
    """Neighbours among the scales of an input that take different branches, one pair for each such difference."""
    scales: dict[object, list[Variation]] = {}
    for variation in seen:
        if [step.way for step in variation.steps] == ["scale"] and type(variation.steps[0].amount) is float:
            scales.setdefault((variation.call, variation.steps[0].names), []).append(variation)
    known = set()
    for line in scales.values():
        for low, high in itertools.pairwise(sorted(line, key=lambda variation: variation.steps[0].amount)):
            if (flipped := seen[low].tests ^ seen[high].tests) and flipped not in known:
                known.add(flipped)
                yield low, high


def _crossed(seen: Mapping[Variation, Observation]) -> Iterator[Variation]:
    """Two changes together, each of which takes other branches than the recorded input."""
    turning: dict[object, list[Variation]] = {}
    for variation, observation in seen.items():
        recorded = seen.get(Variation(variation.call), observation)
        if len(variation.steps) < 2 and observation.tests != recorded.tests:
            turning.setdefault((variation.call, _path(observation)), []).append(variation)
    for rank in range(3):
        for ones, others in itertools.permutations(turning.values(), 2):
            one, other = ones[rank % len(ones)], others[-1 - rank % len(others)]
            if one.call == other.call:
                yield replace(one, steps=(*one.steps, *other.steps))
    for variation, *_ in turning.values():
        yield from (replace(variation, flips_training=True), replace(variation, is_compiling=False))


def _repeated(side: Side, seen: Mapping[Variation, Observation]) -> Iterator[Variation]:
    """For a call that counts something. Not for one that trains, since many steps magnify mere rounding."""
    for variation, observation in seen.items():
        changed = observation.state
        counts = any(
            type(it) is int or getattr(it, "dtype", None) in (torch.int32, torch.int64) for it in changed.values()
        )
        if variation.is_recorded and counts and side.specimens[variation.call].weights.isdisjoint(changed):
            affordable = (count for count in EARLIER_CALLS if count * observation.seconds < SECONDS / 2)
            yield from (replace(variation, earlier_calls=count) for count in affordable)


def _decided(side: Side, seen: Mapping[Variation, Observation], tried: set[tuple[str, bool]]) -> Iterator[Variation]:
    """For a test that has always had one answer: an input that reaches it, with the other answer forced."""
    taken, wanted = {test for it in seen.values() for test in it.tests}, taps.worth_deciding(side.patch, side.lines)
    for variation, observation in seen.items():
        for text, truth in sorted(observation.tests):
            if text in wanted and (text, not truth) not in taken | tried:
                yield replace(variation, forced=(*variation.forced, (text, not truth)))


def _other_settings(seen: Mapping[Variation, Observation]) -> Iterator[Variation]:
    """Each at all its values with the recorded input, and then at one of them with each of the next inputs."""
    ladders: dict[str, list[Variation]] = {}
    for variation, observation in seen.items():
        is_plain = variation == Variation(variation.call, variation.steps) and variation.is_finite
        for name, values in observation.settings.items() if is_plain and not observation.error else ():
            ladder = ladders.setdefault(name, [])
            chosen = values if variation.is_recorded else [values[len(ladder) % len(values)]]
            ladder += [replace(variation, settings=((name, value),)) for value in chosen]
    rungs = itertools.islice(itertools.zip_longest(*ladders.values()), MAX_WITH_A_SETTING)
    return (variation for rung in rungs for variation in rung if variation)


def _lines_shown(side: Side, before: Observation, own: Observation) -> tuple[Any, ...]:
    """A run that stumbles, as most do at a size that does not fit, has not shown what its lines compute."""
    return own.lines if not before.error or side.ends_in_check(before) else ()


def contrast(side: Side, explored: Explored) -> Contrasted:
    doubtful: dict[Variation, tuple[Pair, Observation | None]] = {}
    pairs: dict[Variation, Pair] = {}
    doubts = [f"with it, the program does not make {call}" for call in explored.initial if call not in side.specimens]
    doubts += [f"{call} could not be made again" for call in explored.initial if Variation(call) not in explored.seen]
    for variation in _in_time([it for it in explored.seen if it.call in side.specimens], 2 * SECONDS, 2 * AT_LEAST):
        before, recorded = explored.seen[variation], pairs.get(Variation(variation.call))
        seconds = max(5, 50 * before.seconds, 20 * recorded.after.seconds) if recorded else 0
        try:
            after = side.run(variation, seconds)
        except UnfinishedError:
            doubts.append(f"it does not finish {variation}, as the program does {UNPATCHED}")
            continue
        initial = explored.initial[variation.call], side.specimens[variation.call].initial
        pair = pairs[variation] = Pair(before, after, initial, variation.is_finite)
        side.lines.update(_lines_shown(side, before, after))
        if not pair.plainly_agree():
            doubtful[variation] = pair, None
            with contextlib.suppress(UnfinishedError):
                doubtful[variation] = pair, side.run(variation, 10 * seconds, Wide())
    real = {variation: pair for variation, pair in pairs.items() if variation.is_real}
    counterexample = None
    try:
        counterexample = next(_when_compiled(side, real), None)
    except Undecided as reason:
        doubts.append(str(reason))
    found = OtherInputs(
        sum(not variation.is_recorded and not pair.before.error for variation, pair in real.items()),
        counterexample,
        next(itertools.chain(doubts, doubts_in(side, pairs)), None),
        tuple(dict.fromkeys(costs_in(side, pairs)))[:3],
        not_run(side.patch, explored.lines, side.lines),
    )
    return Contrasted(found, {} if counterexample else doubtful)


def _when_compiled(side: Side, pairs: Mapping[Variation, Pair]) -> Iterator[Counterexample]:
    """A compiler may drop a check, or take it out of its `try`. So inputs that fail a changed check run compiled."""
    checks, failing = checks_in(side.patch, changed=True), dict[object, tuple[Variation, Pair]]()
    raises = {(file.name, it.lineno) for file in side.patch for it in file.alignment.removed if type(it) is ast.Raise}
    for variation, pair in pairs.items():
        ends_there = pair.before.error and not checks.isdisjoint(pair.before.lines[-1:])
        if variation.keeps_guards and pair.plainly_agree() and (ends_there or raises.intersection(pair.before.lines)):
            failing.setdefault(_path(pair.before), (variation, pair))
    for variation, pair in list(failing.values())[:MAX_COMPILED]:
        specimen = side.specimens[variation.call]
        if specimen.run(Variation(variation.call), (), compiled=True).error:
            raise Undecided(f"its check could not be tried compiled, since {variation.call} then fails")
        compiled = replace(pair, after=specimen.run(variation, (), compiled=True))
        if bool(compiled.after.error) != bool(pair.before.error):
            yield _counterexample(side, variation, compiled, f"once compiled, {compiled.in_outcome()}")


def settle(side: Side, contrasted: Contrasted) -> OtherInputs:
    found = contrasted.found
    # An input that was made up for a branch is worth less than any real one, and a plain one is the easiest to read.
    ordered = sorted(contrasted.doubtful, key=lambda it: (not it.is_real, not it.is_finite, len(it.steps)))
    deadline = time.process_time() + SECONDS
    for variation in ordered:
        pair, wide = contrasted.doubtful[variation]

        def again(arithmetic: Arithmetic | None, variation: Variation = variation, pair: Pair = pair) -> Observation:
            return side.run(variation, max(5, 200 * pair.before.seconds), arithmetic)

        try:
            if (
                time.process_time() > deadline
                and wide
                and replace(pair, before=again(Wide()), after=wide).plainly_agree()
            ):
                continue
            difference = pair.difference(again, wide)
        except (Undecided, UnfinishedError) as reason:
            is_telling = (isinstance(reason, OtherDraws) and not variation.settings) or variation.is_recorded
            doubt = f"in {variation}, {reason}" if is_telling else None
            found = replace(found, tried=max(found.tried - 1, 0), doubt=found.doubt or doubt)
            continue
        if difference and (reservation := reservation_about(side, variation, pair)):
            found = replace(found, doubt=found.doubt or f"{reservation} in {variation}, {difference}")
        elif difference:
            difference += "" if variation.is_finite else "; no finite input was found to differ"
            return replace(found, counterexample=_counterexample(side, variation, pair, difference))
    return found


def _counterexample(side: Side, variation: Variation, pair: Pair, difference: str) -> Counterexample:
    specimen, names = side.specimens[variation.call], {name for step in variation.steps for name in step.names}
    with printed_briefly():
        values = {
            name: str(it if it.dim() else it.item()) for name, it in specimen.inputs(variation).items() if name in names
        }
    return Counterexample(
        specimen.function, str(variation), difference, dict(list(values.items())[:4]) | pair.quotations()
    )
