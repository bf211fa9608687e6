"""The system calls that Python 3.10 does not wrap."""

import ctypes
import os

MAP_FIXED, MAP_NORESERVE = 0x10, 0x4000
"""Linux's flags, which Python's `mmap` lacks."""


def call(name: str, *arguments: object) -> int:
    """Raises `OSError` if the function fails. Numbers are passed at full width, since some functions are variadic."""
    function = getattr(ctypes.CDLL(None, use_errno=True), name)
    function.restype = ctypes.c_long if name in ("syscall", "mmap", "mremap") else ctypes.c_int
    result: int = function(*map(_in_c, arguments))
    if result == -1:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return result


def _in_c(argument: object) -> object:
    if isinstance(argument, int):
        return ctypes.c_long(argument)
    return os.fsencode(argument) if isinstance(argument, str) else argument
