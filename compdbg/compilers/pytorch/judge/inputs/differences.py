"""Says how two runs of one input differ, if they do."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from compdbg.compilers.pytorch.check.arithmetic import Arithmetic, Noisy, Wide
from compdbg.compilers.pytorch.check.tolerance import GRADIENT, Undecided, differences, in_doubt
from compdbg.compilers.pytorch.judge.inputs.specimens import Observation, is_same
from compdbg.compilers.pytorch.judge.printed import OTHER_NUMBERS, changed_line, quoted
from compdbg.compilers.pytorch.judge.results import UNPATCHED, alike

Values = dict[str, Any]


@dataclass(frozen=True)
class Pair:
    """The two sides of a patch on one input."""

    before: Observation
    after: Observation
    initial: tuple[Mapping[str, Any], Mapping[str, Any]]
    """The state from which each started."""
    is_finite: bool
    """Otherwise the input has a NaN or an infinity, and it does not matter which of those comes of it."""

    def values(self, before: Observation | None = None, after: Observation | None = None) -> tuple[Values, Values]:
        """Under the names that the user reads, with the patch and without it. Other runs can stand in for the two."""
        sides = before or self.before, after or self.after
        expected, got = (self._named(side, start) for side, start in zip(sides, self.initial, strict=True))
        got, expected = alike(got, expected)
        for name in got.keys() & expected.keys():
            got[name] = self._excused(name, got[name], expected[name])
        return got, expected

    def _named(self, seen: Observation, initial: Mapping[str, Any]) -> Values:
        named = {f"the result{f' at `{path}`' if path else ''}": value for path, value in seen.result.items()}
        for path in filter(self._is_shared, {**self.before.state, **self.after.state}):
            # What only the patched program adds to its state, such as a cache, shows in the results if it matters.
            if (path in self.before.state or path in initial) and (path in seen.state or path in initial):
                named[f"`{path}` afterwards"] = seen.state.get(path, initial.get(path))
        idle = self.idle_gradients()
        return named | {
            f"{GRADIENT}`{path}`": value
            for path, value in seen.gradients.items()
            if self._starts_alike(path) and path not in idle
        }

    def _is_shared(self, path: str) -> bool:
        return (path in self.initial[0]) == (path in self.initial[1])

    def _starts_alike(self, path: str) -> bool:
        """A gradient that the two sides found otherwise may be one that they are yet to clear. The later steps tell."""
        return self._is_shared(path) and is_same(*(start.get(GRADIENT + path) for start in self.initial))

    def _excused(self, name: str, got: Any, expected: Any) -> Any:
        both = all(isinstance(it, torch.Tensor) and it.is_floating_point() for it in (got, expected))
        if not both or (got.shape, got.dtype) != (expected.shape, expected.dtype):
            return got
        lost = ~expected.isfinite() if name.startswith(GRADIENT) else ~expected.isfinite() & ~got.isfinite()
        return torch.where(lost & (expected.isnan() | (not self.is_finite)), expected, got)

    def idle_gradients(self) -> list[str]:
        """The tensors that have a gradient of zeros on one side, and none on the other."""
        gradients = self.before.gradients | self.after.gradients
        lone = self.before.gradients.keys() ^ self.after.gradients.keys()
        return sorted(path for path in lone if self._starts_alike(path) and not gradients[path].any())

    def plainly_agree(self) -> bool:
        if self.before.error or self.after.error:
            return bool(self.before.error and self.after.error)
        is_printed_alike = changed_line([self.before.printed], self.after.printed) is None
        return self.before.words == self.after.words and is_printed_alike and not in_doubt(*self.values())

    def difference(self, again: Callable[[Arithmetic | None], Observation], wide: Observation | None) -> str | None:
        """`again` runs the unpatched side anew, and `wide` is the patched side in float64.

        Raises `Undecided` where a difference may come from rounding or from chance.
        """
        if not Pair(self.before, again(None), (self.initial[0],) * 2, self.is_finite).plainly_agree():
            raise Undecided("the unpatched program does not do the same twice")
        found = self.in_outcome() or next(self._in_values(again, wide), None)
        if found and None not in (drawn := {self.before.generators, self.after.generators}) and len(drawn) > 1:
            raise OtherDraws(f"it draws other random numbers, and {found}")
        return found

    def in_outcome(self) -> str | None:
        before, after = self.before, self.after
        if before.error:
            return f"it returns a value, but {UNPATCHED} the program raises `{before.error_types[0]}`"
        if after.error:
            return f"it raises `{after.error_types[0]}`, but {UNPATCHED} the program returns a value"
        for path, end in (*before.words, *after.words):
            if ((path, end) in before.words) != ((path, end) in after.words):
                return f"the result{f' at `{path}`' if path else ''} is another string, or `None` on one side only"
        return None

    def _in_values(self, again: Callable[[Arithmetic | None], Observation], wide: Observation | None) -> Iterator[str]:
        def rerun(arithmetic: Arithmetic) -> Values:
            if (seen := again(arithmetic)).error:
                raise RuntimeError(seen.error)
            return self.values(before=seen)[1]

        got, expected = self.values()
        doubtful = in_doubt(got, expected)
        # Noise excuses all that happens at the very edge of a branch, but rounding would not survive float64.
        if doubtful and wide and not wide.error and not (exact := again(Wide())).error:
            wide_got, wide_expected = self.values(exact, wide)
            for name in doubtful:
                if _survives(*(it.get(name) for it in (got, expected, wide_got, wide_expected))):
                    yield from (it.text for it in differences(got, expected, [name], lambda _: expected, UNPATCHED))
        yield from (found.text for found in differences(got, expected, doubtful, rerun, UNPATCHED))
        if changed_line([self.before.printed], self.after.printed):
            runs = [self.before, *map(again, (None, Noisy(0), Noisy(1)))]
            if changed_line([run.printed for run in runs], self.after.printed):
                yield OTHER_NUMBERS

    def quotations(self) -> dict[str, str]:
        """What the two sides said, where it differs. It may hold the user's data, so no sentence of ours quotes it."""
        said = {"raised": (self.before.error, self.after.error)}
        if self.before.words != self.after.words and not (self.before.error or self.after.error):
            said["returned"] = str(dict(self.before.words)), str(dict(self.after.words))
        said["printed"] = changed_line([self.before.printed], self.after.printed) or (None, None)
        return quoted(said)


class OtherDraws(Undecided):
    """The two sides use the random generators differently, so their results cannot be compared."""


def _survives(*values: Any) -> bool:
    """Whether the two sides differ in float64 by just as much as they do in their own types."""
    if not all(isinstance(it, torch.Tensor) and it.shape == values[0].shape and not it.is_complex() for it in values):
        return False
    got, expected, wide_got, wide_expected = (it.double() for it in values)
    gap, moves = (got - expected).abs(), (got - wide_got).abs() + (expected - wide_expected).abs()
    is_clear = gap > 1e-4 * expected.abs().nan_to_num(0, 0, 0).max() + 1e-6
    return bool((is_clear & (moves < gap / 100)).any())
