"""Copies of tensors that keep their layouts and their aliasing, and can be handed out afresh many times."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import psutil
import torch

from compdbg.compilers.pytorch.facts.forms import Form
from compdbg.compilers.pytorch.record.access import devices
from compdbg.compilers.pytorch.record.access.tensors import form_of, is_plain, storage_id, with_history

WHOLE_STORAGE_BYTES = 1 << 26
"""Of a larger storage, such as a data set that a batch is a view of, only the part in use is copied."""
COPIES_NEEDED = 8
"""Room for a comparison, as a multiple of its inputs: working copies, float64 and gradients."""

Convert = Callable[[Any], Any]


class Uncomparable(Exception):  # noqa: N818 (it is an answer, not a fault)
    """Its text completes "... because"."""


@dataclass(frozen=True)
class Thawed:
    tensor: Any
    leaf: Any
    """What to differentiate by, to get the gradient of `tensor` as it was before any mutation."""


class Frozen:
    """The values that some tensors had at one moment. It keeps none of them alive."""

    def __init__(self, tensors: Iterable[Any]) -> None:
        distinct = {id(tensor): tensor for tensor in tensors}
        if not all(map(is_copyable, distinct.values())):
            raise Uncomparable("it uses a tensor subclass, or a sparse, nested or quantized tensor")
        self._forms = {
            key: ((storage_id(each), each.dtype), form_of(each), type(each)) for key, each in distinct.items()
        }
        groups: dict[tuple[int, Any], list[Any]] = {}
        for key, tensor in distinct.items():
            groups.setdefault(self._forms[key][0], []).append(tensor)
        spans = {storage: _span(group) for storage, group in groups.items()}
        _check_room([(group[0], spans[storage]) for storage, group in groups.items()])
        self._parts = {storage: (spans[storage][0], _flat(group[0])[slice(*spans[storage])].clone())
                       for storage, group in groups.items()}  # fmt: skip
        self.aliased = len({storage[0] for storage in groups}) < len(distinct)

    def thaw(self, convert: Convert = torch.clone) -> dict[int, Thawed]:
        """New tensors, by the `id` of their originals. `convert` must copy."""
        flats = {storage: _placed(start, convert(part)) for storage, (start, part) in self._parts.items()}
        return {key: _rebuild(form, kind, flats[storage]) for key, (storage, form, kind) in self._forms.items()}

    def write_back(self, originals: Mapping[int, Any]) -> None:
        """Gives the tensors that were frozen, by their `id`, their old values. Only for a process that is ours."""
        for key, (storage, form, kind) in self._forms.items():
            tensor, (start, part) = originals[key], self._parts[storage]
            if (storage_id(tensor), form_of(tensor)[:4]) != (storage[0], form[:4]):
                tensor.data = _rebuild(form, kind, _placed(start, part.clone())).tensor.data
                continue
            now = _flat(tensor)[start : start + len(part)]
            # Memory that has not changed may be a file that is mapped for reading.
            if not torch.equal(now.view(torch.uint8), part.view(torch.uint8)):
                now.copy_(part)


def is_copyable(tensor: Any) -> bool:
    """Whether the tensor is all in its storage, so that a copy of that is a copy of the tensor."""
    return (
        type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and is_plain(tensor)
        and not (tensor.is_meta or tensor.is_conj() or tensor.is_neg())
        and torch._C._has_storage(tensor)
        and not torch._C._functorch.is_functorch_wrapped_tensor(tensor)
    )


def _flat(tensor: Any) -> Any:
    return torch.empty(0, dtype=tensor.dtype, device=tensor.device).set_(tensor.untyped_storage())


def _span(group: list[Any]) -> tuple[int, int]:
    size = group[0].untyped_storage().nbytes()
    if size <= WHOLE_STORAGE_BYTES:
        return 0, size // group[0].element_size()
    return min(each.storage_offset() for each in group), max(form_of(each).extent for each in group)


def _check_room(parts: list[tuple[Any, tuple[int, int]]]) -> None:
    needed: dict[Any, int] = {}
    for tensor, (start, end) in parts:
        needed[tensor.device] = needed.get(tensor.device, 0) + (end - start) * tensor.element_size() * COPIES_NEEDED
    for device, size in needed.items():
        if size > WHOLE_STORAGE_BYTES and size > _free_bytes(device):
            raise Uncomparable(f"copies of its tensors would not fit in the free memory of {device}")


def _free_bytes(device: Any) -> int:
    return devices.free_bytes(device) if device.type == "cuda" else psutil.virtual_memory().available


def _placed(start: int, part: Any) -> Any:
    """Generated code may rely on an input's offset, so a part goes back to where it was."""
    if start == 0:
        return part
    flat = part.new_empty(start + part.numel())
    flat[start:] = part
    return flat


def _rebuild(form: Form, kind: type, flat: Any) -> Thawed:
    tensor = flat.new_empty(0).set_(flat.untyped_storage(), form.offset, form.shape, form.stride)
    if kind is torch.nn.Parameter:
        tensor = torch.nn.Parameter(tensor, form.requires_grad)
    return Thawed(tensor.requires_grad_(form.requires_grad), tensor) if form.is_leaf else Thawed(*with_history(tensor))
