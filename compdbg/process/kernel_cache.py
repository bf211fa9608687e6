"""The folder in which workers share built kernels between runs, since the first C++ build in a new one is slow.

A kernel's files refer to each other, and a worker may load one at any time, so no single file is ever removed. The
cache is a row of numbered generations. Workers use the newest and hold a lock on it; one that is full is followed by an
empty one, and goes as a whole when no worker holds it any more.
"""

import contextlib
import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

import platformdirs

from compdbg.errors import CompdbgError
from compdbg.process import serving

DEFAULT_MEGABYTES = 2048
MEASURE_SECONDS = 20
"""A generation is measured at most this often, since that walks all its files."""
_IN_USE, _MEASURED = "compdbg-in-use", "compdbg-measured"
_root: Path | None = None
_held: set[Path] = set()


def root() -> Path:
    """A folder of our own within the one that the user named. If that cannot be written, one that does not last."""
    global _root  # noqa: PLW0603 (the forks of a confined worker can write to no other)
    if _root is None:
        chosen = os.environ.get("COMPDBG_CACHE_DIR") or platformdirs.user_cache_dir("compdbg")
        _root = Path(chosen).expanduser().absolute() / f"compdbg-kernels-{os.getuid()}"
        with contextlib.suppress(OSError):
            _root.mkdir(0o700, parents=True, exist_ok=True)
        if not os.access(_root, os.W_OK):
            (_root := serving.folder() / "kernels").mkdir(exist_ok=True)
    _root.mkdir(0o700, parents=True, exist_ok=True)
    return _root


def limit() -> int:
    """In bytes."""
    text = os.environ.get("COMPDBG_CACHE_MB") or str(DEFAULT_MEGABYTES)
    if not text.isdecimal() or int(text) == 0:
        raise CompdbgError(f"COMPDBG_CACHE_MB is a positive whole number of megabytes, not {text!r}")
    return int(text) << 20


def claim() -> Path:
    """The generation to use. It stays for as long as this process or a fork of it lives."""
    import fcntl

    with _locked(root() / "lock", fcntl.LOCK_EX):
        numbers = [int(each.parent.name) for each in root().glob(f"*/{_IN_USE}") if each.parent.name.isdecimal()]
        number = max(numbers, default=0)
        if not numbers or _is_full(root() / str(number)):
            number += 1
            while (root() / str(number)).exists():
                number += 1
        (current := root() / str(number)).mkdir(exist_ok=True)
        if current not in _held or not (current / _IN_USE).exists():
            _held.add(current)
            fcntl.flock(os.open(current / _IN_USE, os.O_RDWR | os.O_CREAT, 0o600), fcntl.LOCK_SH)
        for old in (root() / str(each) for each in numbers if each != number):
            with contextlib.suppress(OSError), _locked(old / _IN_USE, fcntl.LOCK_EX | fcntl.LOCK_NB):
                _remove(old)
    return current


@contextlib.contextmanager
def _locked(path: Path, how: int) -> Iterator[None]:
    import fcntl

    with path.open("a") as file:
        fcntl.flock(file, how)
        yield


def _is_full(generation: Path) -> bool:
    stamp = generation / _MEASURED
    with contextlib.suppress(OSError):
        if 0 <= time.time() - stamp.stat().st_mtime < MEASURE_SECONDS:
            return False
    stamp.write_text("\n")
    size = 0
    for folder, _, names in os.walk(generation):
        for name in names:
            with contextlib.suppress(OSError):
                size += os.lstat(os.path.join(folder, name)).st_size
    return size > limit()


def _remove(generation: Path) -> None:
    """Its mark goes last, so that a removal that is cut short is taken up again."""
    for each in generation.iterdir():
        if each.is_dir():
            shutil.rmtree(each, ignore_errors=True)
    shutil.rmtree(generation, ignore_errors=True)
