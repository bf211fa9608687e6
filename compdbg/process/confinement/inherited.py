"""Cuts a fork off from what it shares with its parent: open files and shared memory, which no rule on paths governs."""

import contextlib
import ctypes
import mmap
import os
import shutil
import stat
import tempfile
from collections.abc import Sequence
from pathlib import Path

from compdbg.process.confinement.libc import MAP_FIXED, MAP_NORESERVE, call

MAX_COPIED = 64 << 20
"""A larger file that is open for writing is not copied. Writes to it are dropped, or fail if it is read as well."""
_MOVE_TO = 0x3


def unshare_memory() -> None:
    """Makes each writable shared mapping private, at the same address and with the same content."""
    files = {(found.st_ino, path): f"/proc/self/fd/{descriptor}" for descriptor, path, found in _open_files()}
    for line in os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines():
        span, access, offset, _, inode, path = [*line.split(maxsplit=5), ""][:6]
        is_device = path.startswith(("/dev/", "anon_inode:")) and not path.startswith(("/dev/shm/", "/dev/zero"))
        if access[1] == "w" and access[3] == "s" and not is_device:
            start, end = (int(each, 16) for each in span.split("-"))
            try:
                _map_privately(start, end - start, files.get((int(inode), path), path), int(offset, 16))
            except OSError:
                _copy_in_place(start, end - start)


def _map_privately(start: int, size: int, path: str, offset: int) -> None:
    """This copies only the pages that are written."""
    with open(path, "rb") as file:
        flags = mmap.MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE
        call("mmap", start, size, mmap.PROT_READ | mmap.PROT_WRITE, flags, file.fileno(), offset)


def _copy_in_place(start: int, size: int) -> None:
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | MAP_NORESERVE
    copy = call("mmap", None, size, mmap.PROT_READ | mmap.PROT_WRITE, flags, -1, 0)
    ctypes.memmove(copy, start, size)
    call("mremap", copy, size, size, _MOVE_TO, start)


def reopen_files(ours: Sequence[str], by_path: bool, streams: bool) -> None:
    """Gives each descriptor a file and a position of its own.

    `by_path` says that paths lead to private copies. With `streams`, pipes and terminals lead nowhere any more.
    """
    import fcntl

    for descriptor, path, found in _open_files():
        is_stream = streams and (stat.S_ISFIFO(found.st_mode) or os.isatty(descriptor))
        is_file = stat.S_ISREG(found.st_mode) or stat.S_ISDIR(found.st_mode)
        if not (is_stream or is_file) or any(map(Path(path).is_relative_to, ours)):
            continue
        flags, other = fcntl.fcntl(descriptor, fcntl.F_GETFL), None
        with contextlib.suppress(OSError):
            if is_file:
                other = _reopened(descriptor, path if by_path else None, flags, found)
                os.lseek(other, os.lseek(descriptor, 0, os.SEEK_CUR), os.SEEK_SET)
        other = os.open(os.devnull, os.O_RDWR) if other is None else other
        os.dup2(other, descriptor, inheritable=os.get_inheritable(descriptor))
        os.close(other)


def _reopened(descriptor: int, path: str | None, flags: int, found: os.stat_result) -> int:
    import fcntl

    same, access = f"/proc/self/fd/{descriptor}", flags & os.O_ACCMODE
    if access == os.O_RDONLY and stat.S_ISREG(found.st_mode):
        return os.open(same, os.O_RDONLY)
    if stat.S_ISDIR(found.st_mode):
        return os.open(path or same, os.O_RDONLY)
    if found.st_size > MAX_COPIED:
        return os.open(same if access == os.O_RDWR else os.devnull, os.O_RDONLY if access == os.O_RDWR else access)
    with contextlib.suppress(OSError):
        if path is not None:
            return os.open(path, flags & (os.O_ACCMODE | os.O_APPEND))
    with open(same, "rb") as original, tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(original, copy)
        copy.flush()
        fcntl.fcntl(copy, fcntl.F_SETFL, flags & os.O_APPEND)
        return os.dup(copy.fileno())


def _open_files() -> list[tuple[int, str, os.stat_result]]:
    found = []
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        # One of them was the listing's own.
        with contextlib.suppress(OSError):
            found.append((descriptor, os.readlink(f"/proc/self/fd/{descriptor}"), os.fstat(descriptor)))
    return found
