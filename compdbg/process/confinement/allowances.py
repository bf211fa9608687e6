"""Other means for two things that Landlock refuses even within our own folders. They hold for Python code alone."""

import ctypes
import errno
import functools
import mmap
import os
import shutil
import uuid
from collections.abc import Callable
from typing import Any

from compdbg.process.confinement.libc import call

_semaphores: list[mmap.mmap] = []
"""A lock only points at its memory."""


def move_by_copying() -> None:
    """Landlock's first version lets no file change its folder, which Triton does for all that it puts in its cache."""
    for name in ("rename", "replace"):
        setattr(os, name, _moving(getattr(os, name)))


def _moving(rename: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(rename)
    def move(src: Any, dst: Any, **folders: Any) -> None:
        try:
            rename(src, dst, **folders)
        except OSError as error:
            if error.errno != errno.EXDEV or folders:
                raise
            _copy_and_rename(os.fsdecode(src), os.fsdecode(dst), rename)

    return move


def _copy_and_rename(source: str, target: str, rename: Callable[..., None]) -> None:
    """The target still appears at once, and whole."""
    beside = os.path.join(os.path.dirname(target.rstrip(os.sep)), f".{uuid.uuid4().hex}")
    is_folder = os.path.isdir(source) and not os.path.islink(source)
    if is_folder:
        shutil.copytree(source, beside, symlinks=True, copy_function=_copy_file)
    else:
        _copy_file(source, beside)
    remove: Callable[[str], None] = shutil.rmtree if is_folder else os.unlink
    try:
        rename(beside, target)
    except OSError:
        remove(beside)
        raise
    remove(source)


def _copy_file(source: str, target: str) -> None:
    """A confined process cannot change a file's mode afterwards."""
    if not os.path.islink(source):
        os.close(os.open(target, os.O_WRONLY | os.O_CREAT, os.stat(source).st_mode | 0o200))
    shutil.copyfile(source, target, follow_symlinks=False)


def lock_without_files() -> None:
    """`multiprocessing` makes its locks in /dev/shm, where people also keep data. Those for forks need no file."""
    import _multiprocessing
    import multiprocessing.heap

    named: Any = _multiprocessing.SemLock

    class Nameless:
        SEM_VALUE_MAX, _rebuild = named.SEM_VALUE_MAX, named._rebuild

        def __new__(cls, kind: int, value: int, maximum: int, name: str, unlink: bool) -> Any:
            if not unlink:
                return named(kind, value, maximum, name, unlink)
            _semaphores.append(memory := mmap.mmap(-1, mmap.PAGESIZE))
            address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
            call("sem_init", address, 1, value)
            return named._rebuild(address, kind, maximum, None)

    vars(_multiprocessing)["SemLock"] = Nameless
    multiprocessing.heap.Arena._dir_candidates = []  # type: ignore[attr-defined]
