"""Decides whether compiled results differ from eager ones by more than rounding explains.

No fixed tolerance can: it depends on the depth of the model, on cancellation, and on steps such as `argmax` and the
derivative of `relu`. So each element gets its own, from eager mode's error against float64 and from how far the
element moves when the last bits of every intermediate result change. Those runs are made only while doubt remains.

A run that raises, or gives another shape, excuses no value. Where too few runs are left to judge by, the result is
neither right nor wrong, and the caller is told so.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from compdbg.compilers.pytorch.check.arithmetic import Arithmetic, Noisy, Wide, noise_level
from compdbg.compilers.pytorch.check.copies import Uncomparable

NOISY_RUNS = 8
_SINGLE = torch.finfo(torch.float32).eps
_ABSOLUTE = 4 * _SINGLE
"""Vectorized `erf` and `tanh` are accurate to this, however small their result."""
_GROSS = 1000
"""An error of this many times what noise explains is a fault, whatever a run in float64 would have given."""

Results = Mapping[str, Any]
"""Tensors and numbers, each under a phrase that names it for the user."""
GRADIENT = "the gradient of "
_EAGER = "in eager mode"


@dataclass(frozen=True)
class Difference:
    subject: str
    text: str

    @property
    def backward(self) -> bool:
        return self.subject.startswith(GRADIENT)


class Undecided(Uncomparable):
    """A result differs, and the runs that could be made do not show whether rounding explains that."""


@dataclass
class _Doubt:
    """What is known about one result that is not plainly right."""

    subject: str
    compiled: Any
    eager: Any
    reference: str = _EAGER
    exact: Any = None
    spread: Any = None
    """For each element, the furthest that noise has moved it from one finite value to another."""
    singular: Any = None
    """The elements that are finite in some runs and not in others."""
    least: Any = None
    most: Any = None
    """The bounds of each element's finite values."""
    steady_runs: int = 0
    """The noisy runs that gave eager mode's shape."""
    other_shapes: list[Any] = field(default_factory=list)
    """What the remaining noisy runs gave, with None where they lacked the result."""
    matched: bool = False
    """A run that gave another shape than eager mode agrees with the compiled result."""

    def learn(self, other: Any, exact: bool) -> None:
        if _shape(other) != _shape(self.eager):
            if not exact:
                self.other_shapes.append(_shape(other))
            if _shape(other) == _shape(self.compiled):
                self.matched |= other is None or _Doubt(self.subject, self.compiled, other).is_close_to_noisy()
        elif exact:
            self.exact = other
        else:
            self.steady_runs += 1
            if other is not None:
                self._widen(other)

    def _widen(self, other: Any) -> None:
        moved = _distance(other, self.eager)
        if self.spread is None:
            self.spread, self.singular = torch.zeros_like(moved), torch.zeros_like(moved, dtype=torch.bool)
            self.least = self.most = _finite(self.eager)
        self.singular = self.singular | moved.isinf()
        self.spread = torch.maximum(self.spread, moved.nan_to_num(posinf=0))
        self.least, self.most = self.least.fmin(_finite(other)), self.most.fmax(_finite(other))

    def is_close_to_noisy(self) -> bool:
        """For a doubt whose `eager` comes from a run in another arithmetic, and so is a little off itself."""
        if not self.eager.is_floating_point():
            return bool((self.compiled == self.eager).all())
        self.eager = self.eager.to(self.compiled.dtype)
        self.spread = noise_level(self.eager.dtype) * self.eager.double().abs().nan_to_num(0, 0, 0)
        return not self._wrong().any()

    def difference(self) -> str | None:
        """How the result differs beyond what the runs so far explain."""
        compiled, eager = self.compiled, self.eager
        if compiled is not None and eager is not None and compiled.dtype != eager.dtype:
            return f"is {compiled.dtype}, but {eager.dtype} {self.reference}"
        if self.matched:
            return None
        if compiled is None or eager is None:
            return "is missing" if compiled is None else f"is not there {self.reference}"
        if compiled.shape != eager.shape:
            return f"has shape {tuple(compiled.shape)}, but {tuple(eager.shape)} {self.reference}"
        wrong = self._wrong()
        judged = wrong & ~self._unjudgeable()
        return _described(judged if judged.any() else wrong, compiled, eager, self.reference) if wrong.any() else None

    def reservation(self, no_exact: str | None, no_noisy: str | None) -> str | None:
        """Why its difference may not be a fault. The arguments say what those runs raised, if anything."""
        compiled, eager = self.compiled, self.eager
        if compiled is not None and eager is not None and compiled.dtype != eager.dtype:
            return None
        if _shape(compiled) != _shape(eager):
            return "rounding changes its shape too" if self._shape_is_within_noise() else None
        # Where two elements can come or go, one may do each, which keeps the shape and moves all between them.
        if len(set(self.other_shapes)) > 1 or (self.other_shapes and not self.steady_runs):
            return "rounding changes its shape"
        if not (self._wrong() & ~self._unjudgeable()).any():
            return "eager mode is not finite there, or only just"
        if not self.steady_runs:
            return f"no run that measures rounding could be made ({no_noisy})"
        if self.exact is None and not (self._wrong(_GROSS) & ~self._unjudgeable() & eager.isfinite()).any():
            return f"the run in float64 failed ({no_exact or 'it gave another shape'})"
        return None

    def _shape_is_within_noise(self) -> bool:
        """A few runs do not reach every size that rounding could, as of a selection by a threshold."""
        got, expected = _shape(self.compiled), _shape(self.eager)
        if got is None or expected is None or len(got) != len(expected):
            return got in self.other_shapes
        alike = [shape for shape in self.other_shapes if shape is not None and len(shape) == len(expected)]
        moves = [max((abs(shape[dim] - size) for shape in alike), default=0) for dim, size in enumerate(expected)]
        return all(abs(size - right) <= 8 * move for size, right, move in zip(got, expected, moves, strict=True))

    def _unjudgeable(self) -> Any:
        """The elements for which no tolerance can be measured."""
        found = torch.zeros_like(self.eager, dtype=torch.bool) if self.singular is None else self.singular
        # A made-up cotangent reaches places, such as masked rows, that a real loss does not.
        return found | ~self.eager.isfinite() if self.subject.startswith(GRADIENT) else found

    def _wrong(self, leniency: int = 1) -> Any:
        return self._wrong_floats(leniency) if self.eager.is_floating_point() else self._wrong_integers()

    def _wrong_integers(self) -> Any:
        wrong = self.compiled != self.eager
        if self.exact is not None:
            wrong &= self.compiled != self.exact
        if self.spread is None:
            return wrong
        wrong &= self.spread == 0
        # Where noise decides many elements, a few runs of it do not flip every one that could flip.
        return wrong & (4 * wrong.sum() > (self.spread > 0).sum())

    def _wrong_floats(self, leniency: int) -> Any:
        eager, dtype = self.eager.double(), self.eager.dtype
        size = eager.abs().nan_to_num(0, 0, 0)
        step = max(torch.finfo(dtype).eps, _SINGLE)
        typical = size[size > 0].median().nan_to_num(0)
        allowed = (32 if step == _SINGLE else 2) * step * (size + typical) + _ABSOLUTE
        error = _distance(self.compiled, eager)
        if self.exact is not None:
            error = torch.minimum(error, _distance(self.compiled, self.exact))
            allowed += 8 * _rms(_distance(eager, self.exact) - 2 * step * size)
        if self.spread is not None:
            usual = self.spread if self.singular is None else self.spread.masked_fill(self.singular, 0)
            allowed += 3 * self.spread + 4 * _rms(usual - 4 * noise_level(dtype) * size)
        wrong = error > leniency * allowed
        if self.singular is None:
            return wrong
        # Such an element may be NaN or infinite, or about as large as it was where it was finite.
        compiled, margin = self.compiled.double(), 3 * (self.most - self.least) + allowed
        among = ~compiled.isfinite() | ((compiled >= self.least - margin) & (compiled <= self.most + margin))
        return wrong & ~(self.singular & among)


def in_doubt(compiled: Results, eager: Results) -> list[str]:
    """The results that are not equal to within a few rounding errors."""
    return [doubt.subject for doubt in _doubts(compiled, eager, [*{**eager, **compiled}])]


def differences(
    compiled: Results,
    eager: Results,
    subjects: Collection[str],
    rerun: Callable[[Arithmetic], Results],
    reference: str = _EAGER,
) -> list[Difference]:
    """The real differences among `subjects`. `rerun` computes the eager results again, in another arithmetic.

    An empty list means that all agree. Where that is not known and none is surely wrong, this raises `Undecided`.
    `reference` says where the eager results come from.
    """
    doubts = [replace(doubt, reference=reference) for doubt in _doubts(compiled, eager, subjects)]
    raised: dict[type, str] = {}
    for arithmetic in (Wide(), *map(Noisy, range(NOISY_RUNS))):
        if not doubts:
            break
        try:
            others = _results_in(arithmetic, rerun)
        except Exception as error:
            # Not every op has a float64 kernel, and noise can break an assertion of the user's.
            raised.setdefault(type(arithmetic), type(error).__name__)
            continue
        for doubt in doubts:
            doubt.learn(_tensor(others.get(doubt.subject)), isinstance(arithmetic, Wide))
        doubts = [doubt for doubt in doubts if doubt.difference()]
    found = {
        Difference(doubt.subject, f"{doubt.subject} {doubt.difference()}"): doubt.reservation(
            raised.get(Wide), raised.get(Noisy)
        )
        for doubt in doubts
    }
    sure = [difference for difference, reservation in found.items() if reservation is None]
    if found and not sure:
        difference, reservation = next(iter(found.items()))
        # The text becomes a note, which is saved, so it holds none of the values.
        raise Undecided(f"{difference.subject} differs, but {reservation}, so it is not known whether that is a fault")
    return sure


def _results_in(arithmetic: Arithmetic, rerun: Callable[[Arithmetic], Results]) -> Results:
    """Code that writes to a weight, or asks for its type, needs it converted from the start."""
    try:
        return rerun(arithmetic)
    except Exception:
        if not arithmetic.deferred:
            raise
    arithmetic.may_defer, arithmetic.deferred = False, set()
    return rerun(arithmetic)


def _doubts(compiled: Results, eager: Results, subjects: Collection[str]) -> list[_Doubt]:
    doubts = (_Doubt(subject, _tensor(compiled.get(subject)), _tensor(eager.get(subject))) for subject in subjects)
    return [doubt for doubt in doubts if not _identical(doubt.compiled, doubt.eager) and doubt.difference()]


def _shape(tensor: Any) -> tuple[int, ...] | None:
    return None if tensor is None else tuple(tensor.shape)


def _finite(tensor: Any) -> Any:
    """With NaN for infinities too, which `fmin` and `fmax` pass over."""
    return tensor.double().nan_to_num(torch.nan, torch.nan, torch.nan)


def _identical(a: Any, b: Any) -> bool:
    return a is b or (a is not None and b is not None and a.dtype == b.dtype and torch.equal(a, b))


def _tensor(value: Any) -> Any:
    if value is None:
        return None
    if not isinstance(value, torch.Tensor):
        return torch.tensor(
            value, dtype=torch.int64 if isinstance(value, int) and abs(value) < 2**63 else torch.float64
        )
    value = value.detach()
    value = value if value.layout is torch.strided else value.to_dense()
    return torch.view_as_real(value.resolve_conj()) if value.is_complex() else value


def _distance(a: Any, b: Any) -> Any:
    """Zero between two NaNs or equal infinities, and infinite between either and anything else."""
    if not a.is_floating_point() and not b.is_floating_point():
        return (a != b).double()
    a, b = a.double(), b.double()
    same = (a == b) | (a.isnan() & b.isnan())
    return torch.where(same, 0, (a - b).abs().nan_to_num(float("inf"), float("inf")))


def _rms(excess: Any) -> Any:
    """Of the errors that an element's own size does not explain, so that a few huge values do not excuse the rest."""
    return excess.clamp(min=0).nan_to_num(0, 0, 0).square().mean().sqrt().nan_to_num(0)


def _described(wrong: Any, compiled: Any, eager: Any, reference: str) -> str:
    worst = torch.where(wrong, _distance(compiled, eager), -1).argmax()
    index = tuple(int(each) for each in torch.unravel_index(worst, wrong.shape)) if wrong.dim() else ()
    got, expected = (f"{v:.7g}" if isinstance(v := each[index].item(), float) else v for each in (compiled, eager))
    values = f"is {got}, but {expected} {reference}"
    if wrong.numel() == 1:
        return values
    return f"differs in {int(wrong.sum())} of {wrong.numel()} elements; at {list(index)} it {values}"
