"""Decides whether compiled results differ from eager ones by more than rounding explains.

No fixed tolerance can: it depends on the depth of the model, on cancellation, and on steps such as `argmax` and the
derivative of `relu`. So each element gets its own, from eager mode's error against float64 and from how far the
element moves when the last bits of every intermediate result change. Those runs are made only while doubt remains.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from compdbg.compilers.pytorch.check.arithmetic import Arithmetic, Noisy, Wide, noise_level

NOISY_RUNS = 8
_SINGLE = torch.finfo(torch.float32).eps
_ABSOLUTE = 4 * _SINGLE
"""Vectorized `erf` and `tanh` are accurate to this, however small their result."""

Results = Mapping[str, Any]
"""Tensors and numbers, each under a phrase that names it for the user."""
GRADIENT = "the gradient of "


@dataclass(frozen=True)
class Difference:
    subject: str
    text: str

    @property
    def backward(self) -> bool:
        return self.subject.startswith(GRADIENT)


@dataclass
class _Doubt:
    """What is known about one result that is not plainly right."""

    subject: str
    compiled: Any
    eager: Any
    exact: Any = None
    spread: Any = None
    """For each element, the furthest that noise has moved it."""
    unsteady_shape: bool = field(default=False)

    def learn(self, other: Any, exact: bool) -> None:
        if other is None or self.eager is None or other.shape != self.eager.shape:
            self.unsteady_shape |= (other is None) != (self.eager is None) or other is not None
        elif exact:
            self.exact = other
        else:
            moved = _distance(other, self.eager)
            self.spread = moved if self.spread is None else torch.maximum(self.spread, moved)

    def verdict(self) -> str | None:
        compiled, eager = self.compiled, self.eager
        if self.unsteady_shape:
            return None
        if compiled is None or eager is None:
            return "is missing" if compiled is None else "is not there in eager mode"
        if compiled.shape != eager.shape:
            return f"has shape {tuple(compiled.shape)}, but {tuple(eager.shape)} in eager mode"
        if compiled.dtype != eager.dtype:
            return f"is {compiled.dtype}, but {eager.dtype} in eager mode"
        wrong = self._wrong_floats() if eager.is_floating_point() else self._wrong_integers()
        return _described(wrong, compiled, eager) if wrong.any() else None

    def _wrong_integers(self) -> Any:
        wrong = self.compiled != self.eager
        if self.exact is not None:
            wrong &= self.compiled != self.exact
        if self.spread is None:
            return wrong
        wrong &= self.spread == 0
        # Where noise decides many elements, a few runs of it do not flip every one that could flip.
        return wrong & (4 * wrong.sum() > (self.spread > 0).sum())

    def _wrong_floats(self) -> Any:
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
            allowed += 3 * self.spread + 4 * _rms(self.spread - 4 * noise_level(dtype) * size)
        wrong = error > allowed
        # A made-up cotangent reaches places, such as masked rows, that a real loss does not.
        return wrong & eager.isfinite() if self.subject.startswith(GRADIENT) else wrong


def in_doubt(compiled: Results, eager: Results) -> list[str]:
    """The results that are not equal to within a few rounding errors."""
    return [doubt.subject for doubt in _doubts(compiled, eager, [*{**eager, **compiled}])]


def differences(
    compiled: Results, eager: Results, subjects: Collection[str], rerun: Callable[[Arithmetic], Results]
) -> list[Difference]:
    """The real differences among `subjects`. `rerun` computes the eager results again, in another arithmetic."""
    doubts = _doubts(compiled, eager, subjects)
    for arithmetic in (Wide(), *map(Noisy, range(NOISY_RUNS))):
        if not doubts:
            break
        try:
            others = rerun(arithmetic)
        except Exception:
            # Not every op has a float64 kernel, and noise can break an assertion of the user's.
            continue
        for doubt in doubts:
            doubt.learn(_tensor(others.get(doubt.subject)), isinstance(arithmetic, Wide))
        doubts = [doubt for doubt in doubts if doubt.verdict()]
    return [Difference(doubt.subject, f"{doubt.subject} {doubt.verdict()}") for doubt in doubts]


def _doubts(compiled: Results, eager: Results, subjects: Collection[str]) -> list[_Doubt]:
    doubts = (_Doubt(subject, _tensor(compiled.get(subject)), _tensor(eager.get(subject))) for subject in subjects)
    return [doubt for doubt in doubts if not _identical(doubt.compiled, doubt.eager) and doubt.verdict()]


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


def _described(wrong: Any, compiled: Any, eager: Any) -> str:
    worst = torch.where(wrong, _distance(compiled, eager), -1).argmax()
    index = tuple(int(each) for each in torch.unravel_index(worst, wrong.shape)) if wrong.dim() else ()
    got, expected = (f"{v:.7g}" if isinstance(v := each[index].item(), float) else v for each in (compiled, eager))
    values = f"is {got}, but {expected} in eager mode"
    if wrong.numel() == 1:
        return values
    return f"differs in {int(wrong.sum())} of {wrong.numel()} elements; at {list(index)} it {values}"
