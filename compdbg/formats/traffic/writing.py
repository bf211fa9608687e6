"""Saves the sizes of a program's calls as the file that a forecast reads."""

import contextlib
import csv
import io
import json
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from compdbg.errors import CompdbgError
from compdbg.formats.atomic import check_writable, write_atomically
from compdbg.formats.traffic.columns import FUNCTION, PROCESS, STRUCTURE, WITHHELD
from compdbg.formats.traffic.disclosure import Disclosure
from compdbg.formats.traffic.spool import Spool
from compdbg.model import Run
from compdbg.model.holdings import Holdings
from compdbg.model.text import counted
from compdbg.shapes import Scalar

_NO_TRAFFIC = (".py", ".ipynb", ".compdbg")


def check_traffic_destination(path: Path, others: Mapping[str, str | None]) -> None:
    """Refuses at once what would fail only after a long run. `others` are the files to spare, by what they are."""
    for what, other in others.items():
        if other is not None and _is_same(path, Path(other).expanduser()):
            raise CompdbgError(f"{path.name} is {what}; choose another file for the traffic")
    if path.suffix.lower() in _NO_TRAFFIC:
        raise CompdbgError(f"cannot write the traffic to {path.name}; choose a name that ends in .csv, .json or .jsonl")
    check_writable(path)
    try:
        if not path.exists():
            tempfile.TemporaryFile(dir=os.path.dirname(os.path.realpath(path))).close()
    except OSError as error:
        raise CompdbgError(f"cannot write {path}: {error.strerror}") from None


def save_traffic(spool: Path, destination: Path, run: Run, holdings: Callable[[], Holdings]) -> list[str]:
    """Returns notes for the recording, on whatever went wrong."""
    calls = Spool(spool)
    if not spool.exists() or not (pids := {call.pid for call in calls.calls()}):
        return [f"No compiled function was called, so {destination.name} was not written."]
    disclosure = Disclosure(run, holdings)
    content = _text(lambda: _rows(calls, disclosure, len(pids) > 1), destination.suffix.lower()).encode()
    notes = [f"{destination.name} lacks {counted(calls.damaged, 'call')}, for want of room."] if calls.damaged else []
    try:
        write_atomically(destination, content)
    except CompdbgError as error:
        notes.append(f"The traffic was not saved: {error}.{_spare(destination, content)}")
    return notes


def _is_same(path: Path, other: Path) -> bool:
    with contextlib.suppress(OSError):
        return path.samefile(other)
    return os.path.realpath(path) == os.path.realpath(other)


def _rows(spool: Spool, disclosure: Disclosure, names_process: bool) -> Iterator[dict[str, Scalar]]:
    processes, kinds = dict[int, int](), dict[int, int]()
    for call in spool.calls():
        cells, withheld = disclosure.of(call)
        row: dict[str, Scalar] = {FUNCTION: call.function, STRUCTURE: call.structure}
        if names_process:
            row[PROCESS] = processes.setdefault(call.pid, len(processes) + 1)
        if withheld:
            row[WITHHELD] = kinds.setdefault(hash(repr(withheld)), len(kinds) + 1)
        yield row | cells


def _text(rows: Callable[[], Iterable[dict[str, Scalar]]], suffix: str) -> str:
    if suffix == ".jsonl":
        return "".join(f"{json.dumps(row)}\n" for row in rows())
    if suffix == ".json":
        return "[\n" + ",\n".join(map(json.dumps, rows())) + "\n]\n"
    columns = dict.fromkeys(name for row in rows() for name in row)
    # A call that came since, from a thread that still runs, is no reason to lose the others.
    writer = csv.DictWriter(text := io.StringIO(), columns, extrasaction="ignore", lineterminator="\n")
    writer.writeheader()
    for row in rows():
        # A string keeps its quotes, so that neither "" nor "1" is read as something else.
        strings = (name for name, cell in row.items() if isinstance(cell, str) and name not in (FUNCTION, STRUCTURE))
        writer.writerow(row | {name: repr(row[name]) for name in strings})
    return text.getvalue()


def _spare(destination: Path, content: bytes) -> str:
    """Writes to the temporary folder, for the file's owner alone, and says so."""
    try:
        with tempfile.NamedTemporaryFile(prefix="traffic-", suffix=destination.suffix, delete=False) as file:
            file.write(content)
    except OSError:
        return ""
    return f" It is in {file.name} instead."
