"""Which GPUs a process uses, and what it may take of one that it shares with the user's."""

import contextlib
import functools
from collections.abc import Mapping
from typing import Any

import torch

CONTEXT_BYTES = 1 << 30
"""What a process needs on a GPU before its first tensor, with room for the libraries' kernels."""


def in_use() -> list[int]:
    """The GPUs on which this process has a context. Any question to another one would make a context there."""
    if not torch.cuda.is_initialized():
        return []
    return [at for at in range(torch.cuda.device_count()) if torch._C._cuda_hasPrimaryContext(at)]


def synchronize() -> None:
    """Waits for every device that is in use, where torch's own timer waits only for the current one."""
    for at in in_use():
        torch.cuda.synchronize(at)
    if _is_another_kind():
        torch.accelerator.synchronize()


@functools.cache
def _is_another_kind() -> bool:
    return bool(torch.accelerator.is_available() and not torch.cuda.is_available())


def halves_of_free_memory() -> dict[int, float]:
    """For each GPU in use: half of what is free, less a worker's context, as a share of all its memory."""
    shares = {}
    for at in in_use():
        # After a device's assertion every question raises.
        with contextlib.suppress(RuntimeError):
            free, total = torch.cuda.mem_get_info(at)
            shares[at] = max(free // 2 - CONTEXT_BYTES, 0) / total
    return shares


def take_at_most(shares: Mapping[int, float]) -> None:
    """A job. It waits until CUDA is first used, so that the process can still be forked."""

    def limit() -> None:
        for at, share in shares.items():
            torch.cuda.set_per_process_memory_fraction(share, at)

    torch.cuda._lazy_call(limit)


def free_bytes(device: Any) -> int:
    """For this process, whose allocator can also hand out what it holds and does not use."""
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    free, total = torch.cuda.mem_get_info(device)
    allowed = torch.cuda.get_per_process_memory_fraction(device) * total - torch.cuda.memory_allocated(device)
    return int(min(free + cached, allowed))


def room_for_others() -> int | None:
    """How many more processes like this one fit on its GPUs, with half of what is free left to the user."""
    used = [at for at in in_use() if torch.cuda.max_memory_reserved(at)]
    fitting = (
        torch.cuda.mem_get_info(at)[0] // 2 // (torch.cuda.max_memory_reserved(at) + CONTEXT_BYTES) for at in used
    )
    return min(fitting, default=None)


def disown_cuda() -> None:
    """In a clone of the process, of which torch hears nothing. It would go on using the parent's driver."""
    if torch.cuda.is_available():
        torch.cuda.is_available = lambda: False
        torch.cuda._is_in_bad_fork = lambda: True
