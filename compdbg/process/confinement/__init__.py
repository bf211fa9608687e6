"""Keeps what a worker does, and what its children do, from the user's files and from the network.

Linux enforces it, in the best way that it has. `overlay` lets every write succeed, in a private copy. `landlock`
refuses writes outside our own folders. With neither, no code of the user's is run.
"""

import contextlib
import errno
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence

from compdbg.errors import CompdbgError
from compdbg.process import kernel_cache, serving
from compdbg.process.confinement import inherited, landlock, overlay

SETTING = "COMPDBG_CONFINE"
REFUSED = "compdbg: "
"""How the message of a command from `confined` begins, if the program was not started."""
_WAYS = {"overlay": overlay, "landlock": landlock} if sys.platform == "linux" else {}
_REFUSALS = (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOSPC, errno.ENETUNREACH, errno.ECONNREFUSED)
_way: str | None = None


def wanted() -> tuple[str, ...]:
    """The ways to try, best first."""
    choice = os.environ.get(SETTING)
    if choice and choice not in (*_WAYS, "none"):
        raise CompdbgError(f"{SETTING} is one of {', '.join([*_WAYS, 'none'])}, not {choice!r}")
    return (choice,) if choice else tuple(_WAYS)


def confine(ways: tuple[str, ...]) -> None:
    """A job, and the first of a new fork, which has only one thread. It cannot be undone.

    In a fork of a confined process, it keeps this fork's writes from the next one's.
    """
    global _way  # noqa: PLW0603 (a process is confined in one way)
    ours = [str(folder.resolve()) for folder in (serving.folder(), kernel_cache.root())]
    if sys.platform == "linux":
        inherited.unshare_memory()
    if is_first := _way is None:
        _way = _enter(ways, ours)
    elif _way == "overlay":
        overlay.add_layer(ours)
    if _way == "landlock":
        (scratch := serving.folder() / "tmp").mkdir(exist_ok=True)
        os.environ["TMPDIR"] = tempfile.tempdir = str(scratch)
    if sys.platform == "linux":
        inherited.reopen_files(ours, by_path=_way == "overlay", streams=is_first)


def confined(command: Sequence[str], folder: str) -> list[str]:
    """A command that runs another program confined, or says on standard error why not. Only `folder` is written."""
    path = [os.path.abspath(each) for each in sys.path]
    start = f"import sys; sys.path[:] = {path!r}; from {__name__} import _become; _become(*sys.argv[1:])"
    return [sys.executable, "-c", start, folder, *command]


def _become(folder: str, *command: str) -> None:
    try:
        _enter(wanted(), [os.path.realpath(folder)])
    except CompdbgError as error:
        sys.exit(f"{REFUSED}{error}")
    os.execve(command[0], command, {**os.environ, "TMPDIR": folder})


def refuse_writes(but: Sequence[str]) -> None:
    """Where the system can. The first of the folders that stay writable also takes the temporary files."""
    with contextlib.suppress(OSError):
        landlock.enter(but)
        os.environ["TMPDIR"] = tempfile.tempdir = but[0]


def inherit(way: str | None) -> None:
    """For a process that a confined one has started."""
    global _way  # noqa: PLW0603
    _way = way
    if way == "landlock":
        landlock.make_allowances()


def be_localhost() -> None:
    """Ranks look each other up by the machine's name, whose address a network of our own does not have."""
    if _way == "overlay":
        overlay.rename_host("localhost")


def way() -> str | None:
    """How this process is confined."""
    return _way


def _enter(ways: tuple[str, ...], ours: list[str]) -> str:
    reasons = []
    for name in ways:
        try:
            if name != "none":
                _WAYS[name].enter(ours)
        except OSError as error:
            reasons.append(f"{name}: {error.strerror}")
            continue
        if name == "overlay":
            landlock.keep_signals_in()
        return name
    raise CompdbgError(
        f"this system cannot keep a worker from changing your files ({'; '.join(reasons) or sys.platform}), so none "
        f"is started; if the program may safely run again, set {SETTING}=none"
    )


def obstacle(errors: Sequence[BaseException]) -> str | None:
    """What is to say if an error, given with its causes, comes from the worker's surroundings and not the program."""
    if _way == "none":
        return None
    outside = (OSError, subprocess.SubprocessError, getattr(sys.modules.get("sqlite3"), "Error", OSError))
    for error in reversed(errors):
        # A library in C has no errno to raise, and quotes the system's text for it.
        if isinstance(error, outside) or any(os.strerror(number) in str(error) for number in _REFUSALS):
            first_line = str(error).strip().partition("\n")[0][:200]
            return (
                "a worker is kept from your files and from the network, and there the program met "
                f"{type(error).__name__}: {first_line}"
            )
    return None
