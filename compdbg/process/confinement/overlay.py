"""Gives a process a copy-on-write view of the files, and a network with nobody else on it, by Linux's namespaces.

Every mount becomes read-only, which is the protection. Overlays on top let writes succeed, into memory that goes when
the process does. A folder that cannot have one stays read-only.
"""

import contextlib
import errno
import os
import socket
import struct
import tempfile
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import psutil

from compdbg.process.confinement.libc import call

_NEW_MOUNTS, _NEW_HOST_NAME, _NEW_USER, _NEW_NETWORK = 0x20000, 0x4000000, 0x10000000, 0x40000000
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _PRIVATE = 0x1, 0x20, 0x1000, 0x4000, 0x40000
_LOCKED = {"nosuid": os.ST_NOSUID, "nodev": 0x4, "noexec": 0x8} if os.name == "posix" else {}
"""A remount has to repeat these flags."""
_UNREACHABLE = (errno.ENOENT, errno.EACCES, errno.EINVAL, errno.ENOTDIR, errno.ESTALE, errno.ENOTCONN)
_SET_INTERFACE_FLAGS, _UP = 0x8914, 0x1
_MAX_SUBFOLDERS = 64
_covered: list[Path] = []


def enter(ours: Sequence[str]) -> None:
    """Only the folders in `ours`, the first of which is this process's own, are still written for real."""
    # A system may grant the namespaces and then forbid their use, and there is no way back out of them.
    if (child := os.fork()) == 0:
        status = errno.EPERM
        try:
            _make_read_only()
            status = 0
        except OSError as error:
            status = error.errno or status
        finally:
            os._exit(status)
    if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
        raise OSError(status, os.strerror(status))
    usual = _usual_folders()
    mounts = _make_read_only()
    writable = [path for path, options in mounts.items() if "rw" in options and _holds_files(path)]
    _covered[:] = [folder for path in writable for folder in _without_mounts_below(path, mounts, usual)]
    _cover(ours, usual)


def add_layer(ours: Sequence[str]) -> None:
    """Where the kernel stacks no more overlays, forks share the layer of their parent."""
    with contextlib.suppress(OSError):
        call("unshare", _NEW_MOUNTS)
        _cover(ours, _usual_folders())


def rename_host(name: str) -> None:
    """For this process and its children alone."""
    with contextlib.suppress(OSError):
        call("unshare", _NEW_HOST_NAME)
        socket.sethostname(name)


def _make_read_only() -> dict[Path, list[str]]:
    """Returns the mounts, with the options that they had."""
    user, group = os.geteuid(), os.getegid()
    try:
        call("unshare", _NEW_MOUNTS | _NEW_NETWORK)
    except PermissionError:
        call("unshare", _NEW_USER | _NEW_MOUNTS | _NEW_NETWORK)
        for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
            Path("/proc/self", name).write_text(text)
    # Or the mounts below would appear in the namespace that this one was copied from.
    call("mount", None, "/", None, _RECURSIVE | _PRIVATE, None)
    table = psutil.disk_partitions(all=True)
    mounts = {Path(each.mountpoint): [] if each.fstype == "autofs" else each.opts.split(",") for each in table}
    if Path("/") not in mounts:
        raise OSError(errno.ENOTSUP, "the root folder is not a mount")
    for path, options in mounts.items():
        if "rw" in options and not path.is_relative_to("/proc"):
            try:
                _remount(path, _READ_ONLY, options)
            except OSError as error:
                if error.errno not in _UNREACHABLE or path == Path("/"):
                    raise
    _start_loopback()
    return mounts


def _remount(path: Path | str, flags: int, options: Collection[str]) -> None:
    locked = sum(flag for name, flag in _LOCKED.items() if name in options)
    call("mount", None, str(path), None, _REMOUNT | _BIND | flags | locked, None)


def _start_loopback() -> None:
    """A program may talk to itself, as a process group of one rank does."""
    import fcntl

    with contextlib.suppress(OSError), socket.socket() as handle:
        fcntl.ioctl(handle, _SET_INTERFACE_FLAGS, struct.pack("16sh22x", b"lo", _UP))


def _usual_folders() -> list[Path]:
    """Where programs mostly write. The first is the working folder, unless that has been removed."""
    found = []
    for find in (os.getcwd, Path.home, tempfile.gettempdir):
        with contextlib.suppress(OSError, RuntimeError):
            found.append(Path(find()).resolve())
    return found


def _holds_files(path: Path) -> bool:
    return path == Path("/dev/shm") or not any(map(path.is_relative_to, ("/proc", "/sys", "/dev")))


def _without_mounts_below(folder: Path, mounts: Collection[Path], usual: Sequence[Path]) -> Iterator[Path]:
    """An overlay would hide the mounts below its folder, so a folder with any is covered part by part."""
    if not any(folder in each.parents for each in mounts):
        yield folder
        return
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        parts = [Path(each) for each in entries if Path(each) not in mounts and each.is_dir(follow_symlinks=False)]
        for part in parts:
            if _holds_files(part) and (len(parts) <= _MAX_SUBFOLDERS or any(x.is_relative_to(part) for x in usual)):
                yield from _without_mounts_below(part, mounts, usual)


def _cover(ours: Sequence[str], usual: Sequence[Path]) -> None:
    with contextlib.ExitStack() as stack:

        def held(folder: Path | str) -> str:
            """A name that still leads there once the folder is covered, and that needs no quoting among options."""
            stack.callback(os.close, descriptor := os.open(folder, os.O_PATH | os.O_DIRECTORY))
            return f"/proc/self/fd/{descriptor}"

        real = {folder: held(folder) for folder in ours}
        with contextlib.suppress(OSError):
            call("mount", "scratch", ours[0], "tmpfs", 0, f"size={psutil.virtual_memory().available // 4}")
            layers = Path(held(ours[0]))
            for number, folder in enumerate(_covered):
                with contextlib.suppress(OSError):
                    _overlay(folder, held(folder), layers / str(number), usual)
        for own, source in real.items():
            call("mount", source, own, None, _BIND, None)
            flags = os.statvfs(own).f_flag
            _remount(own, 0, [name for name, flag in _LOCKED.items() if flags & flag])
    with contextlib.suppress(OSError):
        os.chdir(os.getcwd())


def _overlay(folder: Path, lower: str, layer: Path, usual: Sequence[Path]) -> None:
    (layer / "work").mkdir(parents=True)
    (layer / "upper").mkdir()
    (layer / "upper").chmod(os.stat(lower).st_mode)
    # Within a user namespace the kernel cannot copy up another user's folder on the way to one of our own.
    for each in usual:
        if each.is_relative_to(folder):
            (layer / "upper" / each.relative_to(folder)).mkdir(parents=True, exist_ok=True)
    options = f"lowerdir={lower},upperdir={layer}/upper,workdir={layer}/work,userxattr"
    call("mount", "overlay", str(folder), "overlay", 0, options)
