"""Keeps numerical libraries from waiting, in a child process, for threads that stayed behind in its parent."""

import contextlib
import ctypes
import functools
import os
import re
from pathlib import Path

_PAUSE_HARD = 2
_OPENBLAS_SETTERS = [f"{prefix}openblas_set_num_threads{suffix}" for prefix in ("", "scipy_") for suffix in ("", "64_")]


def end_own_openmp_threads() -> None:
    """Before a fork. GNU OpenMP has a pool for each thread that uses it, and starts another when one is needed."""
    for library in _loaded("libgomp"):
        with contextlib.suppress(AttributeError):
            library.omp_pause_resource_all(_PAUSE_HARD)


def do_without_lost_threads() -> None:
    """In a child whose libraries were not told of the fork."""
    for pattern, setters in (("openblas", _OPENBLAS_SETTERS), ("libi?omp", ["omp_set_num_threads"])):
        for library in _loaded(pattern):
            for setter in setters:
                with contextlib.suppress(AttributeError):
                    library[setter](1)


def _loaded(pattern: str) -> list[ctypes.CDLL]:
    maps = os.fsdecode(Path("/proc/self/maps").read_bytes())
    paths = {line.split(maxsplit=5)[-1] for line in filter(re.compile(pattern).search, maps.splitlines())}
    return [library for library in map(_library, paths) if library is not None]


@functools.cache
def _library(path: str) -> ctypes.CDLL | None:
    """Through an overlay the loader would take the file for another one, and load it a second time."""
    with contextlib.suppress(OSError):
        return ctypes.CDLL(path, os.RTLD_NOLOAD)
    return None
