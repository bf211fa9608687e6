"""Refuses writes outside our own folders, and all connections. It needs no privilege, so it works in a container."""

import contextlib
import ctypes
import errno
import functools
import os
import platform
import socket
import struct
from collections.abc import Sequence
from typing import NamedTuple

from compdbg.process.confinement import allowances
from compdbg.process.confinement.libc import call

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_WRITE_FILE, _REMOVE_AND_MAKE, _REFER, _TRUNCATE = 0x2, 0x1FF0, 0x2000, 0x4000
_SCOPE_SIGNAL = 0x2
_NO_NEW_PRIVILEGES, _SET_SECCOMP, _FILTER = 38, 22, 2
_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_ALLOW, _FAIL_WITH = 0x7FFF0000, 0x50000


class _Calls(NamedTuple):
    """The numbers of the system calls that Landlock does not govern, or not in every version."""

    socket: int
    connect: int
    truncate: int
    metadata: tuple[int, ...]
    """Those that set a file's mode, owner, times or attributes."""


_NEWER_METADATA = (452, 463, 466)
_CALLS = {
    "x86_64": _Calls(41, 42, 76, (90, 91, 92, 93, 94, 132, 188, 189, 190, 197, 198, 199, 235, 260, 261, 268, 280)),
    "aarch64": _Calls(198, 203, 45, (5, 6, 7, 14, 15, 16, 52, 53, 54, 55, 88)),
}


def enter(ours: Sequence[str]) -> None:
    version, calls = _version(), _CALLS.get(platform.machine())
    if calls is None:
        raise OSError(errno.ENOTSUP, f"it is not supported on {platform.machine()}")
    writes = _WRITE_FILE | _REMOVE_AND_MAKE | (_REFER if version >= 2 else 0) | (_TRUNCATE if version >= 3 else 0)
    # A GPU's driver opens its devices for writing, and names its threads through /proc.
    devices = [each.path for each in os.scandir("/dev") if each.name not in ("shm", "pts") and not each.is_symlink()]
    allowed = dict.fromkeys([*devices, "/proc"], _WRITE_FILE) | dict.fromkeys(ours, writes)
    _restrict(writes, _SCOPE_SIGNAL if version >= 6 else 0, allowed)
    _filter(calls)
    make_allowances()


@functools.cache
def make_allowances() -> None:
    """In each Python that runs under Landlock."""
    allowances.lock_without_files()
    if _version() < 2:
        allowances.move_by_copying()


def keep_signals_in() -> None:
    """Where the kernel can, it stops signals to processes that this one did not start."""
    with contextlib.suppress(OSError):
        if _version() >= 6:
            _restrict(0, _SCOPE_SIGNAL, {})


def _version() -> int:
    return call("syscall", _CREATE_RULESET, None, 0, 1)


def _restrict(handled: int, scoped: int, allowed: dict[str, int]) -> None:
    attributes = struct.pack("QQQ", handled, 0, scoped)
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, ruleset := call("syscall", _CREATE_RULESET, attributes, len(attributes), 0))
        for path, access in allowed.items():
            stack.callback(os.close, descriptor := os.open(path, os.O_PATH))
            call("syscall", _ADD_RULE, ruleset, 1, struct.pack("=Qi", access, descriptor), 0)
        call("prctl", _NO_NEW_PRIVILEGES, 1, 0, 0, 0)
        call("syscall", _RESTRICT_SELF, ruleset, 0)


def _filter(calls: _Calls) -> None:
    """A filter cannot see paths. So changes of metadata succeed without effect, since linkers and copies make them."""
    refuse = _FAIL_WITH | errno.EACCES
    answers = dict.fromkeys((*calls.metadata, *_NEWER_METADATA), _FAIL_WITH) | {
        calls.connect: refuse,
        calls.truncate: refuse,
    }
    steps = [(_LOAD, 0, 0, 0)]
    for number, answer in answers.items():
        steps += [(_JUMP_IF_EQUAL, 0, 1, number), (_RETURN, 0, 0, answer)]
    steps += [(_JUMP_IF_EQUAL, 0, 3, calls.socket), (_LOAD, 0, 0, 16), (_JUMP_IF_EQUAL, 1, 0, socket.AF_UNIX)]
    steps += [(_RETURN, 0, 0, refuse), (_RETURN, 0, 0, _ALLOW)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    call("prctl", _SET_SECCOMP, _FILTER, struct.pack("HP", len(steps), ctypes.addressof(code)), 0, 0)
