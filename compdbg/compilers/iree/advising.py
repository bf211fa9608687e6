"""Finds the fewest sizes to make concrete, so that the program compiles."""

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations, islice
from pathlib import Path

from compdbg.compilers.iree import syntax
from compdbg.compilers.iree.pinning import NEW_LINE
from compdbg.compilers.iree.program import clipped
from compdbg.compilers.iree.recorder import example_for
from compdbg.compilers.iree.sizes import Size, ValueDim
from compdbg.compilers.iree.syntax import Pins
from compdbg.compilers.iree.trials import PinnedCompile, Prober
from compdbg.formats.patches import lines_of, unified
from compdbg.model import Failure
from compdbg.model.options import Progress
from compdbg.model.results.fix import Fix, Fixes, Rejected
from compdbg.model.text import listed
from compdbg.process.children import CancelledError
from compdbg.search.minimizing import least

_NUMBERS = (8, 64, 224, 1)
_MAX_EXHAUSTIVE = 4
_MAX_FIXES = 3
_MAX_CODE_LINES = 12


def advise(prober: Prober, failure: Failure | None, progress: Progress) -> Fixes:
    if failure is None:
        return Fixes(message="The program compiles, so there is nothing to fix.")
    trials: dict[str, PinnedCompile] = {}

    def compiled(pins: Pins) -> PinnedCompile:
        if (settings := _settings(prober, pins)) not in trials:
            if progress:
                progress(f"Compiling with {settings}")
            trials[settings] = prober.try_at(pins)
        return trials[settings]

    try:
        if not prober.reproduces:
            return Fixes(
                message="The program does not fail here as it did in the recording, so no fix can be verified."
            )
        fixes = _search(prober, failure, compiled)
    except CancelledError:
        return Fixes(message="Cancelled.")
    rejected = [Rejected(settings, trial.summary) for settings, trial in trials.items() if trial.outcome != "ok"]
    why_none = (
        "No concrete sizes that were tried make it compile." if trials else "It has no size that can be made concrete."
    )
    return Fixes(fixes, "" if fixes else why_none, rejected)


def _search(prober: Prober, failure: Failure, compiled: Callable[[Pins], PinnedCompile]) -> list[Fix]:
    # The sizes at the op are the likeliest, but other ops may fail once that one compiles.
    nearest = [size for size in prober.sizes.free if size.name in (failure.sizes or ())]
    for sizes in filter(None, (nearest, prober.sizes.free)):
        for pins in islice(valid_pins(prober, sizes, {}), 3):
            if pins and compiled(pins).outcome == "ok":
                smallest = _smallest([size for size in sizes if size.places[0] in pins], pins, compiled)
                return [_fix(prober, some, pins, compiled(_only(pins, some))) for some in smallest]
    return []


def valid_pins(prober: Prober, sizes: Sequence[Size], given: Pins) -> Iterator[dict[ValueDim, int]]:
    """Ways to give these sizes numbers that the program accepts.

    A size that no shape function gives is left alone: any number that is made up for it may be wrong.
    """
    open_sizes = [size for size in sizes if size.kind != "unknown" and size.places[0] not in given]
    shapes = (syntax.shape_of(value.type) or () for value in prober.program.values.values())
    written = list(dict.fromkeys(size for shape in shapes for size in shape if size))[:12]
    seen = []
    for number in _NUMBERS:
        wanted = {size: example_for(size, number) for size in open_sizes}
        pins = {**given, **{place: wanted[size] for size in open_sizes for place in size.places}}
        if prober.check(pins).problem is not None:
            # Some size has to match another, or a weight.
            pins = dict(given)
            for size in open_sizes:
                choices = dict.fromkeys((wanted[size], *pins.values(), *written, *_NUMBERS))
                tries = ({**pins, **dict.fromkeys(size.places, each)} for each in choices)
                pins = next((each for each in tries if prober.check(each).problem is None), pins)
        if pins not in seen:
            seen.append(pins)
            yield pins


def _only(pins: Pins, sizes: Sequence[Size]) -> Pins:
    return {place: pins[place] for size in sizes for place in size.places}


def _smallest(sizes: Sequence[Size], pins: Pins, compiled: Callable[[Pins], PinnedCompile]) -> list[Sequence[Size]]:
    """All of `sizes` work. Past a few, each is dropped in turn, which leaves a set of which none can go."""

    def works(some: Sequence[Size]) -> bool:
        return compiled(_only(pins, some)).outcome == "ok"

    kept = list(sizes)
    if len(kept) > _MAX_EXHAUSTIVE:
        return [least(kept, lambda some: bool(some) and works(some))]
    for count in range(1, len(kept)):
        if found := list(islice(filter(works, combinations(kept, count)), _MAX_FIXES)):
            return [*found]
    return [kept]


def _settings(prober: Prober, pins: Pins) -> str:
    return ", ".join(f"{size.name} = {pins[size.places[0]]}" for size in prober.sizes.free if size.places[0] in pins)


def _fix(prober: Prober, sizes: Sequence[Size], pins: Pins, trial: PinnedCompile) -> Fix:
    assert trial.program is not None
    names = listed((size.name for size in sizes), quoted=False)
    others = [size.name for size in prober.sizes.free if size not in sizes and size.kind != "unknown"]
    from_data = listed((size.name for size in sizes if size.kind == "data"), quoted=False)
    old, new = lines_of(prober.program.text), lines_of(trial.program.text.replace(NEW_LINE, "\n"))
    patches = [unified(Path(prober.program.file).name, old, new, context) for context in (3, 2, 1, 0)]
    # A patch may not quote a weight, not even as context.
    private = {line.rstrip("\n") for line in set(old) - set(lines_of(prober.program.hidden))}
    clean = (each for each in patches if private.isdisjoint(line[1:] for line in each.split("\n")))
    changed = [clipped(line[1:].strip(), 400) for line in lines_of(patches[-1])[2:] if line.startswith("+")]
    more = [f"// and {len(changed) - _MAX_CODE_LINES} more lines"] * (len(changed) > _MAX_CODE_LINES)
    return Fix(
        summary=f"make {names} static" + (f"; {listed(others, quoted=False)} may stay dynamic" if others else ""),
        code="\n".join([*changed[:_MAX_CODE_LINES], *more]),
        cost=f"one module for each value; it compiles with {_settings(prober, _only(pins, sizes))}, and was not run"
        + (f"; the data must then always give that value for {from_data}" if from_data else ""),
        verified=True,
        patch=next(clean, None) if prober.setup.is_users_text else None,
    )
