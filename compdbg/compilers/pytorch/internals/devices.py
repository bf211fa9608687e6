"""What a process may take of a GPU that it shares with the user's."""

from typing import Any

import torch

CONTEXT_BYTES = 1 << 30
"""What a process needs on a GPU before its first tensor, with room for the libraries' kernels."""


def free_bytes(device: Any) -> int:
    """For this process, whose allocator can also hand out what it holds and does not use."""
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return int(torch.cuda.mem_get_info(device)[0] + cached)


def room_for_others() -> int | None:
    """How many more processes like this one fit on its GPUs, with half of what is free left to the user."""
    used = (
        [at for at in range(torch.cuda.device_count()) if torch.cuda.max_memory_reserved(at)]
        if torch.cuda.is_initialized()
        else []
    )
    fitting = (
        torch.cuda.mem_get_info(at)[0] // 2 // (torch.cuda.max_memory_reserved(at) + CONTEXT_BYTES) for at in used
    )
    return min(fitting, default=None)


def disown_cuda() -> None:
    """In a clone of the process, of which torch hears nothing. It would go on using the parent's driver."""
    if torch.cuda.is_available():
        torch.cuda.is_available = lambda: False
        torch.cuda._is_in_bad_fork = lambda: True
