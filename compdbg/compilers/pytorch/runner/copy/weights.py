"""Builds a worker's large weights so that the corner which each repeats takes memory only a few times.

All copies of the program in a worker and its forks share those pages, until one of them writes.
"""

from __future__ import annotations

import math
import mmap
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from compdbg.compilers.pytorch.check import images
from compdbg.compilers.pytorch.check.room import shortage
from compdbg.compilers.pytorch.facts.forms import Form
from compdbg.compilers.pytorch.runner.copy import samples
from compdbg.errors import CompdbgError

MAX_REPEATS = 32
LEAST_BLOCK_BYTES = 1 << 17
"""Each repeat is a mapping, of which a process can have only so many."""

_built: weakref.WeakValueDictionary[object, images.Image] = weakref.WeakValueDictionary()


def fill(storage: Any, form: Form, values: Any, shelf: images.Shelf) -> bool:
    """Gives an empty storage a tensor's values, by repeating them. False if the tensor has to be built as any other."""
    order = sorted(range(len(form.shape)), key=lambda dim: -form.stride[dim])
    stored = Form(tuple(form.shape[dim] for dim in order), tuple(form.stride[dim] for dim in order))
    is_whole = stored.is_contiguous and not form.offset and not storage.nbytes()
    size = form.extent * form.dtype.itemsize
    if not (is_whole and images.is_worthwhile(form.device, size) and hasattr(storage, "_swap_data_ptr_")):
        return False
    if not 0 < values.numel() < form.extent:
        return False
    corner = values.permute(order).contiguous()
    key = (stored.shape, corner.shape, corner.dtype, bytes(images.bytes_of(corner)))
    try:
        image = _built[key] = _built.get(key) or shelf.repeat(_blocks(corner, stored.shape))
        storage._swap_data_ptr_(image.tensor(torch.uint8).untyped_storage())
    except OSError:
        return False
    return True


def _blocks(corner: Any, shape: Sequence[int]) -> Iterator[tuple[Any, int]]:
    """Tensors that give the whole, one after another, if each is repeated to fill so many bytes."""
    row = math.prod(shape[1:]) * corner.element_size()
    size, aligned = row * shape[0], mmap.PAGESIZE // math.gcd(row, mmap.PAGESIZE)
    if len(corner) < shape[0] and 8 * math.lcm(len(corner), aligned) > shape[0]:
        # A power of two rows comes back to the start of a page soonest.
        corner = corner[: 1 << len(corner).bit_length() - 1]
    period = math.lcm(len(corner), aligned)
    if 4 * period > shape[0] and aligned == 1 and row >= images.LEAST_BYTES:
        for index in range(shape[0]):
            yield from _blocks(corner[index % len(corner)], shape[1:])
        return
    rows = min(shape[0], period * math.ceil(max(size / MAX_REPEATS, LEAST_BLOCK_BYTES) / (period * row)))
    require_room("the weights", rows * row)
    yield samples.tiled(corner, (rows, *shape[1:])).contiguous(), size


def require_room(what: str, size: int) -> None:
    if lack := shortage(size):
        raise CompdbgError(f"the model is too large to run here: in a worker, {what} {lack}")
