"""Keeps what a program is given on its standard input, so that it can be given the same when it runs again."""

import atexit
import contextlib
import os
import select
import stat
import threading
from collections.abc import Iterator

from compdbg.process.scratch import Scratch

MAX_BYTES = 1 << 30
"""Of an endless stream, a later run gets only so much."""
_SILENCE_SECONDS = 1


@contextlib.contextmanager
def kept() -> Iterator[str | None]:
    """Gives the file that has it. A process that is started within the block reads it as it is being copied there."""
    if not _is_stream():
        yield _own_file()
        return
    given, (reading, writing), path = os.dup(0), os.pipe(), _new_file()
    threading.Thread(target=_pass_on, args=(os.dup(given), writing, path), daemon=True).start()
    os.dup2(reading, 0)
    try:
        yield path
    finally:
        os.dup2(given, 0)
        os.close(given)
        os.close(reading)


def read_ahead() -> str | None:
    """The same where there is no first run. A pipe that stays open and silent is not waited for."""
    if not _is_stream():
        return _own_file()
    with open(path := _new_file(), "wb") as file:
        while file.tell() < MAX_BYTES and select.select([0], [], [], _SILENCE_SECONDS)[0]:
            if not file.write(os.read(0, 1 << 16)):
                break
    return path


def _mode() -> int:
    try:
        return os.fstat(0).st_mode
    except OSError:
        return 0


def _own_file() -> str | None:
    return os.path.realpath("/dev/stdin") if stat.S_ISREG(_mode()) else None


def _is_stream() -> bool:
    """A shell's here-document may be a file that no path leads to."""
    own = _own_file()
    return stat.S_ISFIFO(_mode()) or stat.S_ISSOCK(_mode()) or bool(own and not os.path.isfile(own))


def _new_file() -> str:
    atexit.register((scratch := Scratch()).remove)
    (path := scratch.folder / "stdin").touch()
    return str(path)


def _pass_on(source: int, sink: int, path: str) -> None:
    with (
        contextlib.suppress(OSError),
        open(source, "rb", buffering=0) as given,
        open(sink, "wb") as program,
        open(path, "wb", buffering=0) as copy,
    ):
        while chunk := given.read(1 << 16):
            if copy.tell() < MAX_BYTES:
                copy.write(chunk)
            program.write(chunk)
            program.flush()
