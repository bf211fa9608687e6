"""What both ways of trying a patch do within a worker, besides making the calls."""

import contextlib
import pickle
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from compdbg.compilers.pytorch.check.sandbox import Sandbox
from compdbg.compilers.pytorch.internals.dynamo import CompileContext
from compdbg.compilers.pytorch.judge.evidence import Evidence
from compdbg.compilers.pytorch.judge.inputs import search
from compdbg.compilers.pytorch.judge.inputs.side import Side
from compdbg.compilers.pytorch.judge.trials.trials import WITH_CARE, Played
from compdbg.compilers.pytorch.runner.worker import timing

_SECONDS = 0.1
"""For timing a call."""


def play(name: str, side: Side, earlier: Played | None) -> Played:
    """One round of the search for an input, which rolls the worker's objects back again and again."""
    return Sandbox(disposable=True).run(lambda: _round(name, side, earlier), name, 0)


def _round(name: str, side: Side, earlier: Played | None) -> Played:
    calls = tuple(side.specimens)
    given: Any = pickle.loads(earlier.handed_on) if earlier and earlier.handed_on else None
    if name in ("explore", WITH_CARE):
        return Played(None, pickle.dumps(search.explore(side, in_range=name == WITH_CARE)), calls)
    if name == "settle":
        return Played(search.settle(side, given), None, calls)
    contrasted = search.contrast(side, given)
    return Played(contrasted.found, pickle.dumps(contrasted) if contrasted.doubtful else None, calls)


@contextlib.contextmanager
def eager_warnings() -> Iterator[list[str]]:
    """The first lines of what torch warns of outside its compiles, as when an op is not meant to run eagerly."""
    found: list[str] = []

    def note(message: Any, category: type, *_: Any) -> None:
        if category is UserWarning and CompileContext.try_get() is None:
            found.append(str(message).strip().partition("\n")[0][:240])

    with warnings.catch_warnings():
        warnings.showwarning = note  # type: ignore[assignment]
        yield found


def timed(seen: Evidence, runners: Iterator[Any]) -> Evidence:
    """With the time of one call of each function, added up. There is none if any of them cannot be repeated.

    `runners` makes a `timing.Runner`, or its like, for each.
    """
    with contextlib.suppress(Exception):
        rounds = zip(*timing.interleaved(list(runners), _SECONDS), strict=True)
        seconds, spread = timing.median_and_spread([sum(times) for times in rounds])
        return replace(seen, totals=seen.totals and replace(seen.totals, call_seconds=seconds, call_spread=spread))
    return seen
