"""A stand-in for a folder, in which a program can write where it may not write to the real one."""

import contextlib
import os
import shutil
from collections import deque
from pathlib import Path

MAX_ENTRIES = 10_000
SMALL_BYTES, ALL_SMALL_BYTES = 1 << 20, 128 << 20


def mirrored(folder: Path, mirror: Path, changed_since: float | None) -> Path:
    """Small files are copied, and so are those that have changed since a time, which the program may write again.

    Any other is a link, which can be read, replaced or removed. So is a folder that is too far down or too full.
    """
    entries, room = MAX_ENTRIES, ALL_SMALL_BYTES
    waiting = deque([(folder, mirror)])
    while waiting:
        real, own = waiting.popleft()
        found = _entries(real)
        if own != mirror and (found is None or len(found) > entries or _is_no_output(real, mirror)):
            own.symlink_to(real)
            continue
        own.mkdir()
        entries -= len(found or ())
        for entry in found or ():
            if entry.is_dir(follow_symlinks=False):
                waiting.append((Path(entry), own / entry.name))
                continue
            with contextlib.suppress(OSError):
                about = entry.stat(follow_symlinks=False)
                is_new = changed_since is not None and about.st_mtime >= changed_since
                if entry.is_file(follow_symlinks=False) and (is_new or about.st_size <= min(SMALL_BYTES, room)):
                    room -= 0 if is_new else about.st_size
                    _copy(entry.path, own / entry.name, about.st_mode)
                else:
                    (own / entry.name).symlink_to(entry.path)
    return mirror


def _entries(folder: Path) -> list[os.DirEntry[str]] | None:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        return list(entries)
    return None


def _is_no_output(folder: Path, mirror: Path) -> bool:
    """A repository's history, a virtual environment, and the folder in which the mirror itself is being made."""
    return folder.name == ".git" or (folder / "pyvenv.cfg").exists() or folder in mirror.parents


def _copy(source: str, destination: Path, mode: int) -> None:
    """A confined process cannot change a file's mode afterwards."""
    with open(source, "rb") as real, open(os.open(destination, os.O_WRONLY | os.O_CREAT, mode), "wb") as own:
        shutil.copyfileobj(real, own)
