"""Runs the user's command or cells again, below a confined worker, and gathers what each of its processes gave."""

import ast
import contextlib
import marshal
import os
import pickle
import sys
import time
import traceback
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NoReturn

from compdbg.analysis.diagnose.processes import combined, suffixes_of
from compdbg.compilers.pytorch.runner.command import participant
from compdbg.compilers.pytorch.runner.command.cells import run_cells
from compdbg.compilers.pytorch.runner.command.command import WITHIN, Command
from compdbg.compilers.pytorch.runner.command.participant import (
    ANSWERED,
    BUSY,
    NOTES,
    ORDERS,
    PART,
    PRINTED,
    Orders,
    Role,
    Share,
)
from compdbg.compilers.pytorch.runner.command.script_job import run_as_main
from compdbg.compilers.pytorch.runner.command.startup.compdbg_served import SERVED, USED, Served
from compdbg.compilers.pytorch.runner.command.startup.compdbg_watch import Watch
from compdbg.compilers.pytorch.runner.command.stop_words import has_stopped
from compdbg.compilers.pytorch.runner.copy.local_code import show_as
from compdbg.compilers.pytorch.runner.launch import Launch, name_of
from compdbg.compilers.pytorch.runner.worker import isolation
from compdbg.model import Run
from compdbg.process import confinement, serving
from compdbg.process.confinement.mirror import mirrored
from compdbg.process.threads import wait_for_threads

_POLL_SECONDS = 0.02
_WITHOUT_A_NETWORK = {
    "HF_HUB_OFFLINE": "1",
    "HF_DATASETS_OFFLINE": "1",
    "WANDB_MODE": "offline",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
}
"""What was downloaded for the first run is taken from the disk at once, and ranks meet on the loopback."""

Code = Mapping[str, ast.Module | str]


@dataclass(frozen=True)
class Gathered:
    parts: tuple[Share, ...]
    """Those of the processes that compiled, with the lead's first. Then that of a launcher."""
    status: int
    used: frozenset[str]
    """The files of the program's that it read."""

    @property
    def busy(self) -> Sequence[Share]:
        return [part for part in self.parts if _is_busy(part)] or self.parts[:1]

    @property
    def error(self) -> str | None:
        return next(filter(None, (part.error for part in self.parts)), None)

    @property
    def suffixes(self) -> Sequence[str]:
        """For each of `busy`, what follows the names of its functions."""
        return suffixes_of([part.process for part in self.busy])

    def run(self) -> Run:
        """With its findings."""
        return combined([part.process for part in self.busy])


def run_again(
    command: Command, role: Role, texts: Mapping[str, str], code: Code, data: Collection[str] = ()
) -> Gathered:
    """A part of a job. Files have these `texts`, and run this `code`. It notes which of `data` are read."""
    (folder := serving.folder() / "rerun").mkdir()
    (folder / NOTES).write_bytes(b"")
    command, mirror = _placed(command)
    files = {os.path.realpath(name): name for name in code if name not in command.cells}
    served = {
        path: (name, texts[name], compile(code[name], name, "exec", dont_inherit=True)) for path, name in files.items()
    }
    (folder / SERVED).write_bytes(marshal.dumps(sys.version) + marshal.dumps((served, set(data), mirror)))
    os.environ[WITHIN] = str(command.recording)
    if confinement.way() != "none":
        os.environ.update(_WITHOUT_A_NETWORK)
        confinement.be_localhost()
    serving.adopt_orphans()
    with isolation.forking():
        pid = os.fork()
    if pid == 0:
        _be_program(command, role, folder, texts, code)
    return _gathered(command, folder, _awaited(pid, folder))


def _placed(command: Command) -> tuple[Command, tuple[str, str] | None]:
    """Where every write to the user's folder would fail, the program runs in a mirror of it."""
    if confinement.way() != "landlock":
        return command, None
    script, real = command.script, os.path.realpath(command.folder)
    mirror = str(mirrored(Path(real), serving.folder().resolve() / "mirror", script.began if script else None))

    def moved(word: str) -> str:
        return word.replace(real + os.sep, mirror + os.sep) if real != os.sep else word

    if script is not None:
        target = script.target if script.kind == "executable" or _is_installed(script) else moved(script.target)
        script = replace(script, target=target, arguments=tuple(map(moved, script.arguments)))
    return replace(command, folder=mirror, script=script), (mirror, real)


def _is_installed(script: Launch) -> bool:
    return os.path.dirname(script.target) == os.path.dirname(sys.executable)


def _be_program(command: Command, role: Role, folder: Path, texts: Mapping[str, str], code: Code) -> NoReturn:
    status, own = 1, os.getpid()
    try:
        serving.die_with_parent()
        (folder / ORDERS).write_bytes(pickle.dumps(Orders(command, role, own, confinement.way())))
        os.chdir(command.folder)
        _connect_streams(folder, command.script.stdin if command.script else None)
        watch = Watch(str(folder), str(folder))
        if command.script is not None and command.script.kind == "executable":
            os.execve(command.script.target, command.script.words, watch.environment(os.environ))
        watch.set(served=Served(str(folder)))
        assert participant.current is not None
        if command.script is not None:
            status = run_as_main(command.script, is_served=True)
        else:
            for label in command.cells:
                show_as(label, texts[label])
            participant.current.errors += run_cells(command, code, participant.current.record)
            status = 0
        if os.getpid() == own and not command.cells:
            wait_for_threads()
        watch.end()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def _connect_streams(folder: Path, stdin: str | None) -> None:
    os.dup2(os.open(stdin or os.devnull, os.O_RDONLY), 0)
    os.dup2(os.open(folder / PRINTED, os.O_WRONLY | os.O_CREAT | os.O_APPEND), 1)
    sys.stdin = sys.__stdin__ = os.fdopen(0, closefd=False)  # type: ignore[misc]
    sys.stdout = sys.__stdout__ = os.fdopen(1, "w", buffering=1, errors="replace", closefd=False)  # type: ignore[misc]


def _awaited(pid: int, folder: Path) -> int:
    """Passes on what the program's processes tell, and returns its status."""
    with (folder / NOTES).open("rb") as notes:
        while True:
            is_done = (folder / ANSWERED).exists() or has_stopped(folder)
            ended, status = os.waitpid(pid, os.WNOHANG)
            serving.pass_on(notes)
            if ended or is_done:
                return os.waitstatus_to_exitcode(status) if ended else 0
            time.sleep(_POLL_SECONDS)


def _gathered(command: Command, folder: Path, status: int) -> Gathered:
    parts: list[Share] = [pickle.loads(path.read_bytes()) for path in folder.glob(f"*{PART}")]
    is_lost = any(not path.with_suffix(PART).exists() for path in folder.glob(f"*{BUSY}"))
    if status < 0 or (status and is_lost and not any(part.error for part in parts if _is_busy(part))):
        raise serving.DiedError(status if status < 0 else None)
    if failure := next(filter(None, (part.failure for part in parts)), None):
        raise RuntimeError(failure)
    if not parts:
        output = (serving.folder() / serving.OUTPUT).read_text(errors="replace").strip()
        raise RuntimeError(f"no Python with torch ran to its end: {output.rpartition(os.linesep)[2] or status}")

    def place(part: Share) -> tuple[object, ...]:
        name = name_of(part.process)
        return not _is_busy(part), name != command.lead, not name.is_main, name.rank is None, name[1:], part.began

    used = {*command.cells}
    with contextlib.suppress(OSError):
        used.update(os.fsdecode((folder / USED).read_bytes()).split("\0"))
    return Gathered(tuple(sorted(parts, key=place)), status, frozenset(used))


def _is_busy(part: Share) -> bool:
    return bool(part.process.run.calls or part.process.run.compiles)
