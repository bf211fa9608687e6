"""Brings values from a GPU to the host without making the program wait, and knows whether they came.

After a kernel's assertion the GPU does no more work, and every question to it raises. So a last byte, which is copied
behind the values, tells whether they are whole.
"""

import ctypes
import weakref
from collections import defaultdict, deque
from contextlib import suppress
from typing import Any

import torch

_spare: defaultdict[int, deque[Any]] = defaultdict(deque)
"""Buffers that have been used, by their size."""


class Transfer:
    def __init__(self, part: Any) -> None:
        """The copy is queued behind the work that the GPU already has."""
        self._size, self._stream = part.nbytes, torch.cuda.current_stream(part.device) if part.is_cuda else None
        self._buffer = buffer = _buffer_of(1 << self._size.bit_length(), part.is_cuda)
        buffer[: self._size].view(part.dtype).view(part.shape).copy_(part, non_blocking=True)
        buffer[-1:].copy_(torch.ones(1, dtype=torch.uint8, device=part.device), non_blocking=True)
        weakref.finalize(self, _put_back, buffer).atexit = False

    def fetch(self, wait: bool) -> bytes | None:
        """None if the values have not come. After waiting, that means that they never will."""
        if wait and self._stream is not None and not _last_byte(self._buffer).value:
            with suppress(RuntimeError):
                self._stream.synchronize()
        return ctypes.string_at(self._buffer.data_ptr(), self._size) if _last_byte(self._buffer).value else None


def _buffer_of(size: int, pinned: bool) -> Any:
    try:
        buffer = _spare[size].pop()
    except IndexError:
        with torch.inference_mode(False):
            buffer = torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=pinned)
        # To free pinned memory torch asks the GPU, and after an assertion that aborts the process, even as it exits.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(buffer))
    _last_byte(buffer).value = 0
    return buffer


def _put_back(buffer: Any) -> None:
    if _last_byte(buffer).value:
        _spare[buffer.nbytes].append(buffer)


def _last_byte(buffer: Any) -> ctypes.c_uint8:
    return ctypes.c_uint8.from_address(buffer.data_ptr() + buffer.nbytes - 1)
