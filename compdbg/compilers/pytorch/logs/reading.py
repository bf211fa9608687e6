"""Reads one log, or a folder of traces, into a diagnosed run."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

from compdbg.analysis.alarms import Alarm, alarm_in, unexplained, with_alarms
from compdbg.compilers.pytorch.logs import paths
from compdbg.compilers.pytorch.logs.assembly import Assembly
from compdbg.compilers.pytorch.logs.records import starts_record
from compdbg.compilers.pytorch.logs.trace import TraceReader
from compdbg.errors import CompdbgError
from compdbg.formats.prefixes import clean
from compdbg.formats.streams import Stream
from compdbg.model import Run
from compdbg.model.text import counted

MAX_TEXT_CHARACTERS = 2**28
"""For text that is no trace, which is held in memory whole."""
MAX_FOLDER_DEPTH = 3
MAX_FOLDER_FILES = 100_000
_MAX_TITLE_LINES = 200
_RANK = re.compile(r"rank[_-]?(\d{1,7})")
_NOTE = (
    "A trace shows only the calls that compiled, and neither their errors at run time nor what a graph break hands on."
)


class Traces:
    """Collects the traces of one job."""

    def __init__(self) -> None:
        self._assembly = Assembly("trace")
        self._skipped = self._altered = 0
        self._notes: list[str] = []
        self._unread: list[Alarm] = []
        self._strays: list[str] = []

    def add(self, lines: Iterator[str], stream: Stream) -> None:
        ranks = _RANK.findall("/".join(Path(stream.label).parts[-2:]))
        reader = TraceReader(int(ranks[-1]) if ranks else None)
        reader.read(map(self.overheard, lines), stream.label)
        self._unread += reader.unread
        self._skipped += reader.skipped
        self._altered += reader.altered
        self._notes += cut_short(stream)
        for process in reader.processes:
            self._assembly.add(process)

    def overheard(self, line: str) -> str:
        """Notes an error or a warning that was printed among the records."""
        if "\t" not in line[:1000] and '] {"' not in line and alarm_in(text := clean(line)[0]):
            self._strays.append(text)
        return line

    def run(self, label: str, notes: Sequence[str] = ()) -> Run:
        if not self._assembly:
            damage = f"; {counted(self._skipped, 'corrupt record')} skipped" if self._skipped else ""
            raise CompdbgError(f"{label} is a TORCH_TRACE log, but no compile is in it{damage}")
        skipped = [f"Skipped {counted(self._skipped, 'corrupt or cut-off record')}."] * bool(self._skipped)
        altered = f"Read {counted(self._altered, 'record')} that had been cut off or edited, as the checksum shows."
        run = self._assembly.run([*notes, *self._notes, *skipped, *[altered] * bool(self._altered), _NOTE])
        # Beside a finding, the notes say enough of what was lost.
        lost = [] if run.findings else [Alarm(False, note.removesuffix(".")) for note in (*skipped, *self._notes)]
        return with_alarms(run, [*self._unread, *unexplained(run, self._strays), *lost])


@paths.one_log()
def read_trace_or_text(stream: Stream) -> Run | list[str]:
    """The run, if the stream holds a trace; else its lines."""
    before: list[str] = []
    lines, size = stream.lines(), 0
    for line in lines:
        if starts_record(line):
            traces = Traces()
            for earlier in before:
                traces.overheard(earlier)
            traces.add(chain([line], lines), stream)
            return traces.run(stream.label)
        before.append(line)
        size += len(line) + 1
        if size > MAX_TEXT_CHARACTERS:
            limit = MAX_TEXT_CHARACTERS >> 20
            raise CompdbgError(f"{stream.label} is no trace, and longer than the limit of {limit} million characters")
    return before


@paths.one_log()
def read_folder(folder: Path, label: str) -> Run:
    traces, found, others = Traces(), 0, []
    for path in _files(folder, label):
        try:
            with path.open("rb") as file:
                stream = Stream(file, str(path))
                lines = stream.lines() if stream.is_text else iter(())
                first = next(filter(starts_record, islice(lines, _MAX_TITLE_LINES)), None)
                if first is not None:
                    traces.add(chain([first], lines), stream)
                    found += 1
                else:
                    others.append(path.name)
        except OSError as error:
            others.append(f"{path.name} ({error.strerror})")
    if not found:
        what = f"none of its {counted(len(others), 'file')} is a TORCH_TRACE log" if others else "it is empty"
        raise CompdbgError(f"cannot open the folder {label}: {what}")
    named = ", ".join(others[:5]) + (" and others" if len(others) > 5 else "")
    return traces.run(label, [f"Left out {counted(len(others), 'file')} with no trace: {named}."] * bool(others))


def cut_short(stream: Stream) -> list[str]:
    return [f"{Path(stream.label).name} is cut short or damaged, and was unpacked only that far."] * stream.cut_short


def _files(folder: Path, label: str) -> list[Path]:
    """In an order that does not depend on the file system, with `rank_10` after `rank_9`."""
    found: list[Path] = []
    for parent, folders, names in os.walk(folder):
        deep = len(Path(parent).relative_to(folder).parts) >= MAX_FOLDER_DEPTH
        folders[:] = [] if deep else [name for name in folders if not name.startswith(".")]
        found += [path for name in names if not name.startswith(".") and (path := Path(parent, name)).is_file()]
        if len(found) > MAX_FOLDER_FILES:
            raise CompdbgError(f"{label} has more than the limit of {MAX_FOLDER_FILES} files")
    return sorted(found, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path)))
