"""Writes the statements that make a call's tensors. A recording has their layouts but not their values."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from compdbg.compilers.pytorch.facts.guard_text import mark_bit
from compdbg.compilers.pytorch.reproduce.spelling import UnwritableError, is_device, is_dtype
from compdbg.shapes import Scalar, names

_MARKERS = {
    "dynamic": "mark_dynamic",
    "weak_dynamic": "maybe_mark_dynamic",
    "unbacked": "decorators.mark_unbacked",
    "static": "mark_static",
}


class Spec(NamedTuple):
    shape: tuple[Scalar, ...]
    stride: tuple[Scalar, ...] | None
    dtype: Scalar
    device: Scalar = None
    requires_grad: bool = False
    marks: int = 0
    parameter: bool = False


def spec_of(name: str, values: Mapping[str, Scalar]) -> Spec | None:
    """The tensor that a call's or a frame's variables describe; None if they do not."""
    rank, marks = values.get(f"{name}.dim()"), values.get(f"{name}._marks")
    if type(rank) is not int or not 0 <= rank <= 64:
        return None
    shape, stride = (tuple(values.get(spell(name, dim)) for dim in range(rank)) for spell in (names.size, names.stride))
    needs_grad = values.get(f"{name}.requires_grad") is True
    dtype, device = values.get(f"{name}.dtype"), values.get(f"{name}.device")
    return Spec(shape, stride, dtype, device, needs_grad, marks if isinstance(marks, int) else 0)


def make_tensor(variable: str, spec: Spec) -> list[str]:
    """Floats are random. Integers are 1, which is a valid index and divisor, and truth values alternate."""
    shape = [size for size in spec.shape if type(size) is int and size >= 0]
    if len(shape) != len(spec.shape) or not is_dtype(spec.dtype) or not (spec.device is None or is_device(spec.device)):
        raise UnwritableError(f"the recording lacks the sizes or the dtype of {variable}")
    stride = [step for step in spec.stride or () if type(step) is int and step >= 0]
    plain = len(stride) != len(shape) or _is_contiguous(shape, stride) or 0 in shape
    extent = shape if plain else [1 + sum((size - 1) * step for size, step in zip(shape, stride, strict=True))]
    code = _filled(extent, str(spec.dtype), "" if spec.device in (None, "cpu") else f', device="{spec.device}"')
    code += "" if plain else f".as_strided({tuple(shape)}, {tuple(stride)})"
    needs_grad = spec.requires_grad and "int" not in str(spec.dtype) and spec.dtype != "torch.bool"
    if spec.parameter:
        code = f"torch.nn.Parameter({code}{'' if needs_grad else ', requires_grad=False'})"
    elif needs_grad:
        code += ".requires_grad_()"
    marks = (
        f"torch._dynamo.{marker}({variable}, {dim})"
        for kind, marker in _MARKERS.items()
        for dim in range(len(shape))
        if spec.marks & mark_bit(kind, dim)
    )
    return [f"{variable} = {code}", *marks]


def _filled(shape: list[int], dtype: str, device: str) -> str:
    sizes = ", ".join(map(str, shape)) or "()"
    if dtype == "torch.bool":
        return f"(torch.arange({math.prod(shape)}{device}) % 2 == 0).reshape({sizes}).clone()"
    if "int" in dtype:
        return f"torch.ones({sizes}, dtype={dtype}{device})"
    if "_" in dtype:
        return f"torch.randn({sizes}{device}).to({dtype})"
    return f"torch.randn({sizes}{'' if dtype == 'torch.float32' else f', dtype={dtype}'}{device})"


def _is_contiguous(shape: list[int], stride: list[int]) -> bool:
    return all(
        size == 1 or step == math.prod(shape[dim + 1 :])
        for dim, (size, step) in enumerate(zip(shape, stride, strict=True))
    )
