"""Writes the user's files whole or not at all. Each keeps its links, owner, mode and extended attributes."""

import contextlib
import itertools
import os
import secrets
import shutil
import signal
import stat
import tempfile
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path

from compdbg.errors import CompdbgError

_STOPPING = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT") if hasattr(signal, name)]


def check_writable(path: Path) -> None:
    """Refuses a file that exists and is not to be written. Root may write a read-only one, but is not meant to."""
    with _reported(path), contextlib.suppress(FileNotFoundError):
        mode = path.stat().st_mode
        if not stat.S_ISREG(mode):
            raise CompdbgError(f"cannot write {path}: it is {'a folder' if stat.S_ISDIR(mode) else 'no plain file'}")
        if not mode & (stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH):
            raise CompdbgError(f"cannot write {path}: it is read-only")
        path.open("r+b").close()


def write_atomically(path: Path, content: bytes) -> None:
    """Makes a file, or gives one new content."""
    check_writable(path)
    with _reported(path):
        if _swapped(Path(os.path.realpath(path)), content):
            return
    overwrite_together({path: content})


def overwrite_together(contents: Mapping[Path, bytes]) -> None:
    """Writes into files that exist, so that they stay the same files. If one fails, all get their old content back.

    Nothing can put it back after SIGKILL or a power cut, so meanwhile each has a copy named `NAME.*.orig`.
    """
    with _signals_put_off(), contextlib.ExitStack() as undo:
        for path in contents:
            check_writable(path)
        for first, second in itertools.combinations(contents, 2):
            if contents[first] != contents[second] and first.samefile(second):
                raise CompdbgError(f"cannot write both {first} and {second}: they are one file")
        for path in contents:
            undo.enter_context(_restored_on_failure(path))
        for path, content in contents.items():
            with _reported(path):
                _overwrite(path, content)


def _swapped(target: Path, content: bytes) -> bool:
    """Renames a new file over the target, which even SIGKILL cannot leave half done, unless the two would differ."""
    scratch = target.with_name(f".{target.name[:50]}.{secrets.token_hex(4)}.tmp")
    exists = target.exists()
    try:
        scratch.touch(exist_ok=False)
        if exists:
            shutil.copymode(target, scratch)
            if not hasattr(os, "listxattr") or _identity(scratch) != _identity(target):
                return False
        _overwrite(scratch, content)
        scratch.replace(target)
    except OSError:
        # A file can be writable in a folder that is not, and one that is mounted by itself cannot be replaced.
        if exists:
            return False
        raise
    finally:
        with contextlib.suppress(OSError):
            scratch.unlink()
    return True


def _identity(path: Path) -> tuple[object, ...]:
    """Access control lists are among the extended attributes."""
    status = path.stat()
    attributes = {name: os.getxattr(path, name) for name in os.listxattr(path)}
    return status.st_nlink, status.st_uid, status.st_gid, status.st_mode, attributes


def _overwrite(path: Path, content: bytes) -> None:
    """The file is not emptied first, so that it keeps the room for its old content on a disk that fills up."""
    with path.open("r+b") as file:
        file.write(content)
        file.truncate()
        file.flush()
        os.fsync(file.fileno())


@contextlib.contextmanager
def _restored_on_failure(path: Path) -> Iterator[None]:
    with _reported(path):
        old, status = path.read_bytes(), path.stat()
        copy = _copy_of(path, old)
    try:
        yield
    except BaseException as failure:
        try:
            if path.read_bytes() != old:
                _overwrite(path, old)
        except OSError:
            raise CompdbgError(f"{failure}; {path} could not be put back, and its old content is in {copy}") from None
        # Only its owner may set a file's times.
        with contextlib.suppress(OSError):
            os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
        copy.unlink()
        raise
    copy.unlink()


def _copy_of(path: Path, content: bytes) -> Path:
    """Beside the file, or else in the temporary folder, and for its owner alone."""
    folder = path.parent if os.access(path.parent, os.W_OK) else None
    descriptor, name = tempfile.mkstemp(".orig", f"{path.name[:50]}.", folder)
    os.close(descriptor)
    try:
        _overwrite(Path(name), content)
    except BaseException:
        os.unlink(name)
        raise
    return Path(name)


@contextlib.contextmanager
def _signals_put_off() -> Iterator[None]:
    """A signal that asks the process to stop takes effect after the block. Only the main thread can arrange that."""
    with contextlib.ExitStack() as delivery, contextlib.ExitStack() as handlers:
        for number in _STOPPING if threading.current_thread() is threading.main_thread() else ():
            if (handler := signal.getsignal(number)) is not None:
                handlers.callback(signal.signal, number, handler)
                signal.signal(number, lambda arrived, frame: delivery.callback(signal.raise_signal, arrived))
        yield


@contextlib.contextmanager
def _reported(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CompdbgError(f"cannot write {path}: {error.strerror or error}") from None
