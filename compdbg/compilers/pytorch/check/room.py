"""Whether some work fits in the free memory, which is asked before it starts."""

from typing import Any

import psutil

from compdbg.compilers.pytorch.internals import devices

TRIFLE_BYTES = 1 << 26
"""So much is taken to fit, and to be worth no saving."""


class Uncomparable(Exception):  # noqa: N818 (it is an answer, not a fault)
    """Its text completes "... because"."""


def require_room(what: str, size: int, device: Any = "cpu") -> None:
    if lack := shortage(size, device):
        raise Uncomparable(f"{what} {lack}")


def shortage(size: int, device: Any = "cpu") -> str | None:
    """If so many bytes do not fit, words that say so. They follow the name of what needs the memory."""
    if size <= TRIFLE_BYTES or size <= free_bytes(device):
        return None
    return f"would take {size / 2**30:.1f} GiB, which would not fit in the free memory of {device}"


def free_bytes(device: Any) -> int:
    return devices.free_bytes(device) if str(device).startswith("cuda") else psutil.virtual_memory().available
