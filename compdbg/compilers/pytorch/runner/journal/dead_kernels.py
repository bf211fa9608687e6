"""The journals that notebook kernels leave when they die, for the next kernel in the same folder to find."""

import contextlib
import hashlib
import os
import secrets
import shutil
import socket
import stat
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from compdbg.analysis.diagnose import diagnose
from compdbg.compilers.pytorch.runner.journal import crashes
from compdbg.formats.archive import Bundle
from compdbg.process.endings import signal_name
from compdbg.process.scratch import sweep
from compdbg.process.workers import is_running

_KEPT_SECONDS = 7 * 24 * 3600
_PREFIX = "compdbg-kernel"


@dataclass(frozen=True)
class DeadKernel:
    journal: Path
    ended: float

    def __str__(self) -> str:
        status = crashes.fatal_status(self.journal)
        how = f"died of {signal_name(status)}" if status else "was killed"
        return (
            f"a kernel {how} while it was recording, on {time.strftime('%d %b at %H:%M', time.localtime(self.ended))}"
        )

    def bundle(self) -> Bundle:
        return Bundle(diagnose(crashes.recover_child(self.journal)), crashes.recover_parts(self.journal))

    def remove(self) -> None:
        shutil.rmtree(self.journal, ignore_errors=True)


def journal_folder(notebook_folder: str) -> Path:
    """A new name, which says whose journal it is."""
    words = (_PREFIX, _digest(notebook_folder), _digest(socket.gethostname()), os.getpid(), secrets.token_hex(8))
    return Path(tempfile.gettempdir(), "-".join(map(str, words)))


def dead_kernels(notebook_folder: str) -> list[DeadKernel]:
    """The latest last. It removes the journals that are old, and those of kernels that ended outside any call.

    The folders of a dead kernel's workers go too.
    """
    sweep()
    found = []
    with contextlib.suppress(OSError):
        for journal in Path(tempfile.gettempdir()).glob(f"{_PREFIX}-*") if os.name == "posix" else ():
            with contextlib.suppress(OSError, ValueError):
                folder, host, pid, _ = journal.name.removeprefix(f"{_PREFIX}-").split("-")
                if not _is_private(journal):
                    continue
                crashed = crashes.fatal_status(journal) is not None
                if not crashed and (host != _digest(socket.gethostname()) or is_running(int(pid))):
                    continue
                kernel = DeadKernel(journal, max(each.stat().st_mtime for each in (journal, *journal.iterdir())))
                if time.time() - kernel.ended > _KEPT_SECONDS or not (crashed or crashes.unfinished_call(journal)):
                    kernel.remove()
                elif folder == _digest(notebook_folder):
                    found.append(kernel)
    return sorted(found, key=lambda kernel: kernel.ended)


def _is_private(journal: Path) -> bool:
    """A journal holds pickles, and anyone can make a folder beside ours."""
    facts = journal.lstat()
    return stat.S_ISDIR(facts.st_mode) and facts.st_uid == os.getuid() and not facts.st_mode & 0o077


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:12]
