"""Bytes that are kept once, and from which any number of tensors can be made that cost only the pages they write.

The bytes lie in a file in memory, and each tensor is a private mapping of it. Its storage cannot be resized.
"""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import os
import sys
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from compdbg.process import serving
from compdbg.process.confinement.libc import MAP_FIXED, MAP_NORESERVE, call

LEAST_BYTES = 1 << 20
"""A smaller tensor is simply copied."""
MAX_MAPPINGS = 30_000
"""Linux allows a process 65,530, and `malloc` needs some."""

_likely: weakref.WeakValueDictionary[int, Image] = weakref.WeakValueDictionary()
"""By an address, the image that the memory there once equalled."""
_mappings: dict[int, int] = {}
"""By an address, of how many mappings the memory there consists."""
_repeating: set[int] = set()
"""The addresses of those mappings which have the same pages in several places."""


def is_worthwhile(device: Any, size: int) -> bool:
    return size >= LEAST_BYTES and str(device) == "cpu" and sys.platform == "linux" and hasattr(os, "memfd_create")


def are_in_use() -> bool:
    return bool(_mappings)


def is_about_resizing(error: BaseException | None) -> bool:
    """Whether torch refused something that it may well allow for the tensor which one of ours stands for."""
    return isinstance(error, RuntimeError) and "storage that is not resizable" in str(error)


def bytes_of(tensor: Any) -> Any:
    """The memory of a contiguous tensor, which has to outlive it. `numpy()` would fix the size of the storage."""
    return (ctypes.c_char * tensor.nbytes).from_address(tensor.data_ptr())


@dataclass(frozen=True, eq=False)
class Image:
    shelf: Shelf
    spans: tuple[tuple[int, int], ...]
    """Its parts in order, each as an offset in the file and a length. All but the last are whole pages."""

    @property
    def size(self) -> int:
        return sum(length for _, length in self.spans)

    @property
    def repeats(self) -> bool:
        return len(dict(self.spans)) < len(self.spans)

    def tensor(self, dtype: Any) -> Any:
        """A new flat one with these bytes."""
        size = self.size
        if sum([*_mappings.values()]) + len(self.spans) > MAX_MAPPINGS:
            return self._read().view(dtype)
        serving.exempt_memory(size)
        memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE | MAP_NORESERVE)
        flat = torch.frombuffer(memory, dtype=dtype)
        start = address = flat.data_ptr()
        _likely[start], _mappings[start] = self, len(self.spans)
        if self.repeats:
            _repeating.add(start)
        weakref.finalize(memory, _unmapped, start, self).atexit = False
        access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE
        for offset, length in self.spans:
            call("mmap", address, length, access, flags, self.shelf.reader, offset)
            address += length
        return flat

    def _read(self) -> Any:
        flat = torch.empty(self.size, dtype=torch.uint8, device="cpu")
        for at, part in self._parts():
            ctypes.memmove(flat.data_ptr() + at, part, len(part))
        return flat

    def equals(self, flat: Any) -> bool:
        if flat.nbytes != self.size:
            return False
        return all(ctypes.string_at(flat.data_ptr() + at, len(part)) == part for at, part in self._parts())

    def _parts(self) -> Iterator[tuple[int, bytes]]:
        """Its bytes in short pieces, each with its position."""
        position, step = 0, 1 << 16
        for offset, length in self.spans:
            for at in range(0, length, step):
                yield position + at, os.pread(self.shelf.reader, min(step, length - at), offset + at)
            position += length


def _unmapped(address: int, image: Image) -> None:
    _likely.pop(address, None)
    _mappings.pop(address, None)
    _repeating.discard(address)
    serving.exempt_memory(-image.size)


def image_of(flat: Any) -> Image | None:
    """One that is already there, and has just the bytes that a flat tensor has now."""
    image = _likely.get(flat.data_ptr())
    return image if image is not None and image.equals(flat) else None


def repeats_pages(tensor: Any) -> bool:
    """Whether its storage has the same pages in several places, and so takes less memory and cache than its size."""
    return tensor.untyped_storage().data_ptr() in _repeating


def give_own_pages(tensor: Any) -> None:
    storage = tensor.untyped_storage()
    torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage)[:: mmap.PAGESIZE].add_(0)
    _repeating.discard(storage.data_ptr())


class Shelf:
    """The file of some images. It is written only within its `with` block, since every fork shares it."""

    def __init__(self) -> None:
        self.reader = self._writer = -1
        self._end = 0

    def __enter__(self) -> Shelf:
        return self

    def __exit__(self, *error: object) -> None:
        if self._writer >= 0:
            os.close(self._writer)
        self._writer = -1

    def copy(self, flat: Any) -> Image:
        """Raises `OSError` where the system gives no such file, as does `repeat`."""
        image = _likely[flat.data_ptr()] = self.repeat([(flat, flat.nbytes)])
        return image

    def repeat(self, blocks: Iterable[tuple[Any, int]]) -> Image:
        """An image in which each contiguous tensor is repeated to fill so many bytes."""
        spans: list[tuple[int, int]] = []
        for block, size in blocks:
            offset = self._append(memoryview(bytes_of(block)))
            spans += [(offset, min(block.nbytes, size - at)) for at in range(0, size, block.nbytes)]
        return Image(self, tuple(spans))

    def _append(self, content: memoryview) -> int:
        if self._writer < 0:
            self._writer = os.memfd_create("compdbg")
        if self.reader < 0:
            # Clones and confined forks keep a file only if it is open for reading alone.
            self.reader = os.open(f"/proc/self/fd/{self._writer}", os.O_RDONLY)
            weakref.finalize(self, _close, self.reader).atexit = False
        offset, done = self._end, 0
        while done < len(content):
            done += os.pwrite(self._writer, content[done:], offset + done)
        self._end += done + -done % mmap.PAGESIZE
        return offset


def _close(descriptor: int) -> None:
    with contextlib.suppress(OSError):
        os.close(descriptor)
