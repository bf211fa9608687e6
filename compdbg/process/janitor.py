"""Removes a scratch folder once nothing holds its lock. It is run by its path, and imports no compdbg.

A lock is a file beside its folder. The kernel releases it however its holders end, and unlike a process id it means
the same in every container. Its first line names the machine, and the others name the folders that go with it.
"""

import contextlib
import os
import shutil
import sys
import time

_ATTEMPTS, _PAUSE_SECONDS = 20, 0.05


def clear(lock: str, machine: set[str] | None = None) -> None:
    """Waits for the lock. With `machine`, it leaves one that is held, or that another machine took."""
    import fcntl

    with contextlib.suppress(OSError), open(os.open(lock, os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        facts = os.fstat(file.fileno())
        # Anyone can put a file beside ours.
        if facts.st_uid != os.getuid() or facts.st_mode & 0o077:
            return
        fcntl.flock(file, fcntl.LOCK_EX if machine is None else fcntl.LOCK_EX | fcntl.LOCK_NB)
        taken_on, *folders = os.fsdecode(file.read()).split("\n")
        # On a shared disk, a lock may hold only on the machine that took it.
        if machine is not None and machine.isdisjoint(taken_on.split()):
            return
        name = os.path.splitext(os.path.basename(lock))[0]
        own = [folder for folder in folders if os.path.basename(folder).startswith(name)]
        if all(map(_removed, own)):
            os.unlink(lock)


def _removed(folder: str) -> bool:
    """A process that is about to be killed may still be writing there."""
    for _ in range(_ATTEMPTS):
        shutil.rmtree(folder, ignore_errors=True)
        if not os.path.lexists(folder):
            return True
        time.sleep(_PAUSE_SECONDS)
    return False


if __name__ == "__main__":
    clear(sys.argv[1])
