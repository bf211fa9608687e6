"""Copies of tensors that keep their layouts and their aliasing, and can be handed out afresh many times."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import psutil
import torch

from compdbg.compilers.pytorch.record.access.leaves import storage_id

WHOLE_STORAGE_BYTES = 1 << 26
"""Of a larger storage, such as a data set that a batch is a view of, only the part in use is copied."""
COPIES_NEEDED = 8
"""Room for a comparison, as a multiple of its inputs: working copies, float64 and gradients."""

Convert = Callable[[Any], Any]


class Uncomparable(Exception):  # noqa: N818 (it is an answer, not a fault)
    """Its text completes "... because"."""


@dataclass(frozen=True)
class _View:
    storage: tuple[int, Any]
    offset: int
    shape: tuple[int, ...]
    stride: tuple[int, ...]
    requires_grad: bool
    is_leaf: bool
    is_parameter: bool


@dataclass(frozen=True)
class Thawed:
    tensor: Any
    leaf: Any
    """What to differentiate by, to get the gradient of `tensor` as it was before any mutation."""


class Frozen:
    """The values that some tensors had at one moment. It keeps none of them alive."""

    def __init__(self, tensors: Iterable[Any]) -> None:
        distinct = {id(tensor): tensor for tensor in tensors}
        self._views = {key: _view_of(tensor) for key, tensor in distinct.items()}
        groups: dict[tuple[int, Any], list[Any]] = {}
        for key, tensor in distinct.items():
            groups.setdefault(self._views[key].storage, []).append(tensor)
        spans = {storage: _span(group) for storage, group in groups.items()}
        _check_room([(group[0], spans[storage]) for storage, group in groups.items()])
        self._parts = {storage: (spans[storage][0], _flat(group[0])[slice(*spans[storage])].clone())
                       for storage, group in groups.items()}  # fmt: skip
        self.aliased = len({storage[0] for storage in groups}) < len(distinct)

    def thaw(self, convert: Convert = torch.clone) -> dict[int, Thawed]:
        """New tensors, by the `id` of their originals. `convert` must copy."""
        flats = {storage: _placed(start, convert(part)) for storage, (start, part) in self._parts.items()}
        return {key: _rebuild(view, flats[view.storage]) for key, view in self._views.items()}


def is_plain(tensor: Any) -> bool:
    """Whether the tensor is all in its storage, so that a copy of that is a copy of the tensor."""
    return (
        type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and tensor.layout is torch.strided
        and not (tensor.is_nested or tensor.is_quantized or tensor.is_meta or tensor.is_conj() or tensor.is_neg())
        and torch._C._has_storage(tensor)
        and not torch._C._functorch.is_functorch_wrapped_tensor(tensor)
    )


def _view_of(tensor: Any) -> _View:
    if not is_plain(tensor):
        raise Uncomparable("it uses a tensor subclass, or a sparse, nested or quantized tensor")
    layout = tensor.storage_offset(), tuple(tensor.shape), tensor.stride()
    is_parameter = type(tensor) is torch.nn.Parameter
    return _View((storage_id(tensor), tensor.dtype), *layout, tensor.requires_grad, tensor.is_leaf, is_parameter)


def _flat(tensor: Any) -> Any:
    return torch.empty(0, dtype=tensor.dtype, device=tensor.device).set_(tensor.untyped_storage())


def _span(group: list[Any]) -> tuple[int, int]:
    size = group[0].untyped_storage().nbytes()
    if size <= WHOLE_STORAGE_BYTES:
        return 0, size // group[0].element_size()
    ends = [
        each.storage_offset() + 1 + sum(max(n - 1, 0) * step for n, step in zip(each.shape, each.stride(), strict=True))
        for each in group
    ]
    return min(each.storage_offset() for each in group), max(ends)


def _check_room(parts: list[tuple[Any, tuple[int, int]]]) -> None:
    needed: dict[Any, int] = {}
    for tensor, (start, end) in parts:
        needed[tensor.device] = needed.get(tensor.device, 0) + (end - start) * tensor.element_size() * COPIES_NEEDED
    for device, size in needed.items():
        if size > WHOLE_STORAGE_BYTES and size > _free_bytes(device):
            raise Uncomparable(f"copies of its tensors would not fit in the free memory of {device}")


def _free_bytes(device: Any) -> int:
    return int(torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else psutil.virtual_memory().available)


def _placed(start: int, part: Any) -> Any:
    """Generated code may rely on an input's offset, so a part goes back to where it was."""
    if start == 0:
        return part
    flat = part.new_empty(start + part.numel())
    flat[start:] = part
    return flat


def _rebuild(view: _View, flat: Any) -> Thawed:
    tensor = flat.new_empty(0).set_(flat.untyped_storage(), view.offset, view.shape, view.stride)
    if view.is_parameter:
        tensor = torch.nn.Parameter(tensor, view.requires_grad)
    if view.is_leaf:
        return Thawed(tensor.requires_grad_(view.requires_grad), tensor)
    leaf = flat.new_zeros(()).expand(view.shape).requires_grad_()
    with torch.enable_grad():
        return Thawed(_Computed.apply(tensor, leaf), leaf)


class _Computed(torch.autograd.Function):  # type: ignore[misc]
    """Gives a tensor a history without moving it. Unlike a leaf, it may then be changed in place."""

    @staticmethod
    def forward(context: Any, tensor: Any, leaf: Any) -> Any:
        context.mark_dirty(tensor)
        return tensor

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        return None, gradient
