"""Copies of tensors that keep their layouts and their aliasing, and can be handed out afresh many times."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from compdbg.compilers.pytorch.check import images
from compdbg.compilers.pytorch.check.arithmetic import Arithmetic
from compdbg.compilers.pytorch.check.loans import COPIES_IF_WRITTEN, Lender, Loan
from compdbg.compilers.pytorch.check.room import TRIFLE_BYTES, require_room
from compdbg.compilers.pytorch.check.room import Uncomparable as Uncomparable
from compdbg.compilers.pytorch.facts.forms import Form
from compdbg.compilers.pytorch.internals.tensors import (
    form_of,
    has_own_storage,
    is_copied_on_write,
    is_plain,
    storage_id,
    with_history,
)

WHOLE_STORAGE_BYTES = 1 << 26
"""Of a larger storage, such as a data set that a batch is a view of, only the part in use is copied."""
COPIES_NEEDED = 8
"""Room for a comparison, as a multiple of the inputs that each run copies: working copies, float64 and gradients."""

_Storage = tuple[int, Any]
"""Its id, and the type that it is read as."""


@dataclass(frozen=True)
class Thawed:
    tensor: Any
    leaf: Any
    """What to differentiate by, to get the gradient of `tensor` as it was before any mutation."""


@dataclass(frozen=True)
class _Clone:
    flat: Any

    def tensor(self, dtype: Any) -> Any:
        return self.flat.clone()


_Part = _Clone | images.Image | Loan


class Frozen:
    """The values that some tensors had at one moment. It keeps none of them alive, only the memory that it was lent."""

    def __init__(self, tensors: Iterable[Any], lender: Lender | None = None, lasting: bool = False) -> None:
        """A `lender` may spare the copies of weights, and of other tensors too if they are `lasting` ones."""
        distinct = {id(tensor): tensor for tensor in tensors}
        if not all(map(is_copyable, distinct.values())):
            raise Uncomparable("it uses a tensor subclass, or a sparse, nested or quantized tensor")
        self._forms = {
            key: ((storage_id(each), each.dtype), form_of(each), type(each)) for key, each in distinct.items()
        }
        groups: dict[_Storage, list[Any]] = {}
        for key, tensor in distinct.items():
            groups.setdefault(self._forms[key][0], []).append(tensor)
        spans = {storage: _span(group) for storage, group in groups.items()}
        flats = {storage: _flat(group[0])[slice(*spans[storage])] for storage, group in groups.items()}
        weights = {storage for storage, _, kind in self._forms.values() if kind is torch.nn.Parameter}
        self._starts = {storage: start for storage, (start, _) in spans.items()}
        self._parts = _kept(flats, weights, lender, lasting)
        self._large = {key: flats[key].nbytes for key, part in self._parts.items() if not isinstance(part, _Clone)}
        self.aliased = len({storage[0] for storage in groups}) < len(distinct)

    def thaw(self, arithmetic: Arithmetic | None = None, gradients: bool = True) -> dict[int, Thawed]:
        """New tensors, by the `id` of their originals. Without `gradients`, no backward pass may follow."""
        flats = {storage: part.tensor(storage[1]) for storage, part in self._parts.items()}
        if arithmetic is not None:
            deferred = self._deferred(gradients) if arithmetic.may_defer else set()
            converted = sum(size for storage, size in self._large.items() if storage not in deferred)
            require_room("its tensors in another arithmetic", 2 * converted)
            for storage, flat in flats.items():
                flats[storage] = arithmetic.defer(flat) if storage in deferred else arithmetic.convert(flat)
        flats = {storage: _placed(self._starts[storage], flat) for storage, flat in flats.items()}
        return {key: _rebuild(form, kind, flats[storage]) for key, (storage, form, kind) in self._forms.items()}

    def _deferred(self, gradients: bool) -> set[_Storage]:
        """Those that an arithmetic should convert only as each is read. A gradient needs its tensor converted."""
        trained = {storage for storage, form, _ in self._forms.values() if gradients and form.requires_grad}
        found = {storage for storage in self._large.keys() - trained if not self._starts[storage]}
        return found if sum(self._large[storage] for storage in found) > TRIFLE_BYTES else set()

    def write_back(self, originals: Mapping[int, Any]) -> None:
        """Gives the tensors that were frozen, by their `id`, their old values. Only for a process that is ours."""
        flats = {storage: part.tensor(storage[1]) for storage, part in self._parts.items()}
        for key, (storage, form, kind) in self._forms.items():
            tensor, start, part = originals[key], self._starts[storage], flats[storage]
            if (storage_id(tensor), form_of(tensor)[:4]) != (storage[0], form[:4]):
                tensor.data = _rebuild(form, kind, _placed(start, part.clone())).tensor.data
                continue
            now = _flat(tensor)[start : start + len(part)]
            # Memory that has not changed may be a file that is mapped for reading.
            if not torch.equal(now.view(torch.uint8), part.view(torch.uint8)):
                now.copy_(part)


def _kept(
    flats: Mapping[_Storage, Any], weights: set[_Storage], lender: Lender | None, lasting: bool
) -> dict[_Storage, _Part]:
    """Each in the cheapest way. What few copies a lender allows go to the tensors that are likeliest to change."""
    parts: dict[_Storage, _Part] = {}
    large = [storage for storage, flat in flats.items() if _is_large(flat)]
    planned = 0
    for storage in sorted(large, key=lambda storage: (storage in weights, flats[storage].nbytes)):
        flat = flats[storage]
        if part := images.image_of(flat) or (lender and lender.lend(flat, lasting or storage in weights, planned)):
            parts[storage] = part
        else:
            planned += flat.nbytes
    needed: Counter[Any] = Counter()
    for storage in flats.keys() - parts.keys():
        copies = COPIES_IF_WRITTEN if storage in large else COPIES_NEEDED
        needed[flats[storage].device] += copies * flats[storage].nbytes
    for device, size in needed.items():
        require_room("copies of its tensors", size, device)
    with contextlib.suppress(OSError), images.Shelf() as shelf:
        for storage in (storage for storage in large if storage not in parts):
            image = parts[storage] = shelf.copy(flats[storage])
            if lender is not None:
                lender.note_copy(image)
    return {storage: parts.get(storage) or _Clone(flat.clone()) for storage, flat in flats.items()}


def _is_large(tensor: Any) -> bool:
    """To ask for the address of a lazy clone would give it another."""
    return images.is_worthwhile(tensor.device, tensor.nbytes) and not is_copied_on_write(tensor)


def copy_of(tensor: Any) -> Any:
    """A tensor with the same values and no history. Where an image has them already, it takes no memory."""
    is_large = is_copyable(tensor) and _is_large(tensor)
    if is_large and (image := images.image_of(_flat(tensor))):
        return image.tensor(tensor.dtype).as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
    return tensor.detach().clone()


def is_copyable(tensor: Any) -> bool:
    """Whether the tensor is all in its storage, so that a copy of that is a copy of the tensor."""
    return (
        type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and is_plain(tensor)
        and not (tensor.is_meta or tensor.is_conj() or tensor.is_neg())
        and has_own_storage(tensor)
    )


def _flat(tensor: Any) -> Any:
    return torch.empty(0, dtype=tensor.dtype, device=tensor.device).set_(tensor.untyped_storage())


def _span(group: list[Any]) -> tuple[int, int]:
    size = group[0].untyped_storage().nbytes()
    if size <= WHOLE_STORAGE_BYTES:
        return 0, size // group[0].element_size()
    return min(each.storage_offset() for each in group), max(form_of(each).extent for each in group)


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
