"""The one description of a tensor, for recordings, logs, the check, workers and reproducers."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from compdbg.shapes import Scalar, names

MARKERS = {
    "dynamic": "mark_dynamic",
    "weak_dynamic": "maybe_mark_dynamic",
    "unbacked": "decorators.mark_unbacked",
    "strict_unbacked": "decorators.mark_unbacked",
    "static": "mark_static",
}
"""The kinds of mark, which a tensor holds in `_dynamo_{kind}_indices`, and the functions of Dynamo's that make them."""
MARKS = tuple(MARKERS)


class Form(NamedTuple):
    """All that makes a tensor what it is to a guard. Saved programs give these fields by position."""

    shape: tuple[int, ...]
    stride: tuple[int, ...]
    offset: int = 0
    dtype: Any = None
    device: Any = None
    """Both are torch's own objects where a tensor was at hand, and otherwise their names."""
    requires_grad: bool = False
    is_leaf: bool = True
    inference: bool = False
    marks: int = 0
    """The sum of each mark's `mark_bit`."""
    base: Form | None = None
    """The tensor that it is a view of."""

    @property
    def extent(self) -> int:
        """How many elements its storage needs."""
        spans = ((size - 1) * step for size, step in zip(self.shape, self.stride, strict=True))
        return self.offset + (1 + sum(spans) if all(self.shape) else 0)

    @property
    def is_contiguous(self) -> bool:
        return all(
            self.shape[dim] <= 1 or step == math.prod(self.shape[dim + 1 :]) for dim, step in enumerate(self.stride)
        )

    @property
    def marked(self) -> list[tuple[str, int]]:
        """The kind and the dimension of each mark."""
        return [(kind, dim) for kind in MARKS for dim in range(len(self.shape)) if self.marks & mark_bit(kind, dim)]

    def as_variables(self, name: str, identity: int) -> dict[str, Scalar]:
        """What guards can read of it. `identity` is equal for two names of one tensor."""
        return {
            **self._layout(name),
            f"{name}.dim()": len(self.shape),
            f"{name}.dtype": str(self.dtype),
            f"{name}.device": str(self.device),
            f"{name}.requires_grad": self.requires_grad,
            f"{name}._marks": self.marks,
            f"{name}._id": identity,
            f"{name}._is_view": self.base is not None,
            **(self.base._layout(f"{name}._base") if self.base else {}),
        }

    def _layout(self, name: str) -> dict[str, Scalar]:
        return {
            **{names.size(name, dim): size for dim, size in enumerate(self.shape)},
            **{names.stride(name, dim): stride for dim, stride in enumerate(self.stride)},
            f"{name}.storage_offset()": self.offset,
        }


def mark_bit(kind: str, dim: int) -> int:
    return 1 << (dim * len(MARKS) + MARKS.index(kind))


def form_in(values: Mapping[str, Any], name: str, rank: object = None) -> Form | None:
    """The reverse of `Form.as_variables`. None if a size or a stride is missing."""
    rank = rank or values.get(f"{name}.dim()")
    if type(rank) is not int or not 0 <= rank <= 64:
        return None
    shape, stride = (
        tuple(values.get(spell(name, dim), -1) for dim in range(rank)) for spell in (names.size, names.stride)
    )
    offset, marks = values.get(f"{name}.storage_offset()", 0), values.get(f"{name}._marks", 0)
    if not all(type(each) is int and each >= 0 for each in (*shape, *stride, offset, marks)):
        return None
    dtype, device, grad = (values.get(f"{name}.{part}") for part in ("dtype", "device", "requires_grad"))
    base_rank = sum(each.startswith(f"{name}._base.stride(") for each in values)
    base = form_in(values, f"{name}._base", base_rank) if base_rank else None
    return Form(shape, stride, offset, dtype, device, grad is True, marks=marks, base=base)
