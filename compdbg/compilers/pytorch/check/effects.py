"""Stops a second run of the user's code before it writes, starts a process or talks to a server.

Most such code breaks the graph, and a call with such a break is not run again. But Dynamo does not see into a custom
op, nor into a branch that only eager mode takes.
"""

import contextlib
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

from compdbg.compilers.pytorch.check.copies import Uncomparable
from compdbg.compilers.pytorch.facts import stacks
from compdbg.compilers.pytorch.internals.uncompiled import never_compiled
from compdbg.process import confinement

_DOORS = frozenset(
    {"io", "_io", "posix", "nt", "_posixsubprocess", "_socket", "_ssl", "_sqlite3", "sqlite3", "mmap", "_csv", "_dbm"}
)
"""The modules in C through which Python reaches the world outside the process."""
_ONLY_LOOK = (
    *("get", "stat", "lstat", "fstat", "fspath", "listdir", "scandir", "access", "readlink", "urandom", "_path"),
    *("cpu_count", "sched_get", "uname", "isatty", "fileno", "flush", "StringIO.", "BytesIO."),
)
_WRITERS = frozenset({"tofile", "dump", "serialize_file"})
_LOADERS = ("importlib", "_frozen_importlib", "linecache")
_GAUGES = (f"{__package__}.room",)
"""It reads how much memory is free."""
_BUILDERS = ("torch._inductor", "torch.utils._filelock", "triton")
"""These write to their own caches, also through other packages."""


class _Stopped(BaseException):
    """No `except Exception` of the user's catches it."""


@contextlib.contextmanager
def no_effects() -> Iterator[None]:
    """Raises `Uncomparable` in place of the block's first effect. A worker needs none of this, since it is confined."""
    if confinement.way() is not None:
        yield
        return
    previous = sys.getprofile()
    try:
        sys.setprofile(_watch)
        yield
    except _Stopped as stopped:
        raise Uncomparable(f"a second run would call {stopped}, which may not be safe to do twice") from None
    finally:
        sys.setprofile(previous)


@contextlib.contextmanager
def unwatched() -> Iterator[None]:
    """For torch's own compilers, which may write their caches, and are several times slower when watched."""
    previous = sys.getprofile()
    try:
        sys.setprofile(None)
        yield
    finally:
        sys.setprofile(previous)


@never_compiled
def _watch(frame: FrameType, event: str, function: Any) -> None:
    if event == "c_call":
        if _is_door(function, frame) and (caller := _users_caller(frame)):
            raise _Stopped(f"`{function.__name__}` {caller}")
    # It opens its file by calling a class, of which a profile function is not told.
    elif event == "call" and frame.f_code.co_name == "save" and frame.f_globals["__name__"] == "torch.serialization":
        raise _Stopped(f"`torch.save` {_users_caller(frame.f_back)}".strip())


def _is_door(function: Any, frame: FrameType) -> bool:
    name = function.__name__
    if name == "print":
        return any(type(each) is tuple and "file" in each for each in frame.f_code.co_consts)
    if function.__module__ is not None:
        return name in _WRITERS or (function.__module__ in _DOORS and not name.startswith(_ONLY_LOOK))
    owner = next((each for each in type(function.__self__).__mro__ if name in vars(each)), object)
    harmless = name.startswith(_ONLY_LOOK) or f"{owner.__name__}." in _ONLY_LOOK
    return name in _WRITERS or (owner.__module__ in _DOORS and not harmless)


def _users_caller(frame: FrameType | None) -> str:
    """Where the user's code makes this call; empty if an import or a compiler makes it."""
    place = ""
    while frame is not None:
        module, file = str(frame.f_globals.get("__name__")), frame.f_code.co_filename
        if module.startswith(_LOADERS + _GAUGES + _BUILDERS):
            return ""
        if stacks.is_users(file):
            place = f"at {file}:{frame.f_lineno}"
        elif module.partition(".")[0] not in sys.stdlib_module_names:
            break
        frame = frame.f_back
    return place
