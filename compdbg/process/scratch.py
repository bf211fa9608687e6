"""Private temporary folders that do not outlast their process, even if that is killed. They hold real values.

A janitor in a session of its own waits for each. Where that dies too, as when a scheduler ends a whole job or the
power fails, the next compdbg to start removes the folder.
"""

import contextlib
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import BinaryIO

import platformdirs

from compdbg.process import janitor

_LOCKS = f"compdbg-{'[0-9a-f]' * 16}.lock"


class Scratch:
    def __init__(self, place: Path | None = None, spare_place: Path | None = None, is_nested: bool = False) -> None:
        """Makes `folder`. `spare` is the name for a second one, which whoever needs it may make.

        One that `is_nested` in another scratch folder goes with that, and needs no janitor.
        """
        place, name = (place or Path(tempfile.gettempdir())).absolute(), f"compdbg-{secrets.token_hex(8)}"
        self.folder, self.spare = place / name, (spare_place or place).absolute() / f"{name}-spare"
        self._lock: BinaryIO | None = None
        self.folder.mkdir(0o700, parents=True)
        if not is_nested and os.name == "posix":
            sweep(place)
            # Some file systems have no locks. The folder is then removed only in the ordinary way.
            with contextlib.suppress(OSError):
                self._leave_to_a_janitor()

    def __enter__(self) -> Path:
        return self.folder

    def __exit__(self, *error: object) -> None:
        self.remove()

    def remove(self) -> None:
        for folder in (self.folder, self.spare):
            shutil.rmtree(folder, ignore_errors=True)
        lock, self._lock = self._lock, None
        if lock is not None:
            with contextlib.suppress(OSError), lock:
                # If a straggler has kept a folder from going, the janitor tries again.
                if not (self.folder.exists() or self.spare.exists()):
                    self.folder.with_suffix(".lock").unlink()

    def _leave_to_a_janitor(self) -> None:
        import fcntl

        path = self.folder.with_suffix(".lock")
        self._lock = os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600), "wb", buffering=0)
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        self._lock.write(os.fsencode("\n".join([" ".join(_machine()), str(self.folder), str(self.spare)])))
        # The shell leaves at once, so the janitor is no child for the program to wait for, or to kill with its tree.
        command = ["/bin/sh", "-c", '"$@" &', "sh", sys.executable, "-I", "-S", janitor.__file__, str(path)]
        nowhere = subprocess.DEVNULL
        subprocess.call(command, stdin=nowhere, stdout=nowhere, stderr=nowhere, cwd="/", start_new_session=True)


def usual_places() -> list[Path]:
    """The temporary folder, if there is one, and the user's own."""
    places = [platformdirs.user_state_path("compdbg")]
    with contextlib.suppress(OSError):
        places.insert(0, Path(tempfile.gettempdir()))
    return places


def sweep(*places: Path) -> None:
    """Removes the scratch folders whose processes have all ended; by default, wherever one may be."""
    for place in (places or (*usual_places(), Path())) if os.name == "posix" else ():
        with contextlib.suppress(OSError):
            for lock in place.glob(_LOCKS):
                janitor.clear(str(lock), _machine())


def _machine() -> set[str]:
    """The host's name outlasts a reboot, and the id of the boot is the same in all its containers."""
    names = {socket.gethostname()}
    with contextlib.suppress(OSError):
        names.add(Path("/proc/sys/kernel/random/boot_id").read_text().strip())
    return names
