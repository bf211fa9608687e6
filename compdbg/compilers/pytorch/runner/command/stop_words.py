"""How the processes that `--stop-after` ends tell each other, and compdbg, how far they are. It needs no torch.

None of them exits by itself: a script that started it would take that for success, and go on to its next step.
"""

import contextlib
import threading
from collections.abc import Iterator
from pathlib import Path

from compdbg.process.workers import is_running, kill_tree

GOING, STOPPED, SAVED = ".going", ".stopped", ".saved"
"""After a process's id: it has calls left to make, it makes no more, and its recording is safe."""
POLL_SECONDS = 0.1


def words_of_running(folder: Path, suffix: str) -> list[Path]:
    return [path for path in folder.glob(f"*{suffix}") if is_running(int(path.stem))]


def has_stopped(folder: Path) -> bool:
    """Whether the program only waits to be killed."""
    begun = (*words_of_running(folder, GOING), *words_of_running(folder, STOPPED))
    return any(folder.glob(f"*{SAVED}")) and all(path.with_suffix(SAVED).exists() for path in begun)


@contextlib.contextmanager
def killed_once_stopped(folder: Path, pid: int) -> Iterator[None]:
    """The whole program goes, from its first process `pid` down."""
    is_over = threading.Event()

    def watch() -> None:
        while not is_over.wait(POLL_SECONDS):
            # A pipe such as `| tee` gets one more pause, to pass on the last lines.
            if has_stopped(folder) and not is_over.wait(POLL_SECONDS):
                kill_tree(pid)
                return

    (thread := threading.Thread(target=watch, daemon=True)).start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()
