"""The folder in which the processes of one program keep their journals, and the one recording that those make."""

import contextlib
import shutil
import signal
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from compdbg.analysis.diagnose.processes import ProcessRun, combined, worst_first
from compdbg.compilers.pytorch.runner.command.startup.compdbg_watch import HEARD, SENT, UNRECORDED, stop_signals
from compdbg.compilers.pytorch.runner.copy.program import Program
from compdbg.compilers.pytorch.runner.journal import crashes
from compdbg.compilers.pytorch.runner.launch import name_of
from compdbg.errors import CompdbgError
from compdbg.model import Run
from compdbg.process.endings import signal_name
from compdbg.process.scratch import Scratch, usual_places
from compdbg.process.workers import is_running

_ENOUGH_ROOM, _LEAST_ROOM = 256 << 20, 32 << 20


@dataclass(frozen=True)
class Journalled:
    run: Run
    """With its findings."""
    program: Program | None
    """That of the process with the worst finding."""
    is_mains: bool
    """The program is that of the main process."""
    unrecorded: tuple[str, ...]
    """Why compiles may be missing."""


class Journals:
    def __init__(self, within: Path | None = None) -> None:
        """They go in the temporary folder, unless it has little room and the user's own has more.

        The program may list the current folder, so that is taken only where both are all but full.
        `within` is a scratch folder to use in the place of the temporary one.
        """
        places = usual_places() if within is None else [within, usual_places()[-1]]
        if max(map(_room, places)) < _LEAST_ROOM:
            with contextlib.suppress(OSError):
                places.append(Path.cwd())
        places.sort(key=lambda place: -min(_room(place), _ENOUGH_ROOM))
        for place in places:
            with contextlib.suppress(OSError):
                spare_place = next((other for other in places if other != place), place)
                self._scratch = Scratch(place, spare_place, is_nested=place == within)
                self.folder, self.spare = self._scratch.folder, self._scratch.spare
                return
        raise CompdbgError(f"cannot record: neither {' nor '.join(map(str, places))} can be written")

    def remove(self) -> None:
        self._scratch.remove()

    def clear(self) -> None:
        for path in self._entries():
            shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink(missing_ok=True)

    def of_ended(self, pid: int, status: int | None) -> Journalled:
        """The recording of a program whose main process has ended."""
        return self._read(pid, status, None)

    def with_own(self, run: Run, program: Program | None) -> Journalled:
        """The recording of this process, together with those of its children."""
        return self._read(None, None, (ProcessRun(run, is_main=True), program))

    def stops(self, pid: int, heard: Iterable[int]) -> list[str]:
        """Why a program that has ended may have been cut short, whatever its status. Its launcher has `heard` signals.

        A program may well stop its own children, as a pool does its workers.
        """
        entries = list(self._entries())
        sent = {path.stem for path in entries if path.suffix == SENT}
        got = [(str(pid), number) for number in heard if number in stop_signals()]
        got += [(path.stem, int(path.read_text() or signal.SIGTERM)) for path in entries if path.suffix == HEARD]
        reasons = [
            f"{'The script' if who == str(pid) else 'A child process'} got {signal_name(-number)}, so it may have "
            "stopped before its work was done."
            for who, number in got
            if who == str(pid) or who not in sent
        ]
        for name, folder in {path.name: path for path in entries if path.is_dir()}.items():
            who, author = name.rpartition("-")[2], crashes.author_of(folder)
            if who not in (str(pid), *sent) and not author.finished and not is_running(int(who)):
                reasons.append(f"{author.name} was killed before its work was done.")
        return list(dict.fromkeys(reasons))

    def _entries(self) -> Iterator[Path]:
        for folder in (self.folder, self.spare):
            with contextlib.suppress(OSError):
                yield from sorted(folder.iterdir())

    def _read(self, pid: int | None, status: int | None, own: tuple[ProcessRun, Program | None] | None) -> Journalled:
        entries = list(self._entries())
        unrecorded = [
            path.read_text(errors="replace") or "A process was not recorded."
            for path in entries
            if path.suffix == UNRECORDED
        ]
        folders = {path.name: path for path in entries if path.is_dir()}
        # A process that replaces its program keeps its id, and starts another journal.
        mains = [name for name in sorted(folders) if name.endswith(f"-{pid}")]
        found: list[tuple[ProcessRun, Path | None]] = [(own[0], None)] if own else []
        for name, folder in sorted(folders.items()):
            author = crashes.author_of(folder)
            run = crashes.recover(folder, status) if name in mains[-1:] else crashes.recover_child(folder)
            found.append((ProcessRun(run, author.name, author.rank, name in mains), folder))
            if crashes.is_out_of_date(folder):
                unrecorded.append(crashes.OUT_OF_DATE)
            elif not (own or author.finished or name in mains) and is_running(int(name.rpartition("-")[2])):
                unrecorded.append(f"{author.name} outlived the script, so its later calls were not recorded.")
        if not own and not mains and signal_name(status):
            found.append((ProcessRun(crashes.recover_nothing(status), is_main=True), None))
        return _recorded(found, own[1] if own else None, list(dict.fromkeys(unrecorded)))


def _recorded(found: Sequence[tuple[ProcessRun, Path | None]], own: Program | None, lacks: Sequence[str]) -> Journalled:
    ordered = worst_first([process for process, _ in found])
    folder = next((folder for process, folder in found if process is ordered[0]), None) if found else None
    parts = crashes.recover_parts(folder) if folder else {}
    program = Program.from_parts(parts) if parts else None if folder else own
    run = combined(ordered).with_notes(lacks)
    if program is not None:
        program.process = name_of(ordered[0])
        first = {call.function for call in ordered[0].run.calls}
        program.elsewhere = {call.function for call in run.calls} - first
        for function in program.elsewhere:
            program.note_problem(function, "only the code of the process with the worst finding is kept")
    return Journalled(run, program, bool(ordered) and ordered[0].is_main, tuple(lacks))


def _room(place: Path) -> int:
    for folder in (place, *place.parents):
        with contextlib.suppress(OSError):
            return shutil.disk_usage(folder).free
    return 0
