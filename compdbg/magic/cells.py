"""`%%compdbg`. IPython itself runs the cell, so that it behaves as a plain one, and a recording is on meanwhile."""

import functools
import shlex
import unicodedata
from argparse import Namespace
from collections.abc import Callable
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic_arguments import MagicArgumentParser
from IPython.display import display

from compdbg.api.cells import MAGIC, without_magic
from compdbg.api.opening import start_recording, traffic_path
from compdbg.api.recording import Recording
from compdbg.compilers.pytorch.record.support import require_torch
from compdbg.errors import CompdbgError
from compdbg.magic.names import check_name

_parser = MagicArgumentParser(prog=MAGIC)
# Python looks a name up in this form, whichever way it was typed.
_parser.add_argument("name", nargs="?", type=functools.partial(unicodedata.normalize, "NFKC"))
_parser.add_argument("--check", action="store_true")
_parser.add_argument("--cold", action="store_true")
_parser.add_argument("--break", dest="op")
_parser.add_argument("--traffic")


class RecordedCells:
    def __init__(self, shell: Any, ended: Callable[[Recording], None]) -> None:
        self._shell, self._ended = shell, ended
        self._running: list[_RecordedCell | None] = []
        """One for each cell that is running, since a magic such as `%%capture` runs a cell within a cell."""
        shell.input_transformers_cleanup.append(self._without_magic)
        shell.events.register("pre_run_cell", self._before)
        shell.events.register("post_run_cell", self._after)

    def close(self) -> None:
        self._shell.input_transformers_cleanup.remove(self._without_magic)
        self._shell.events.unregister("pre_run_cell", self._before)
        self._shell.events.unregister("post_run_cell", self._after)

    def run_within(self, line: str, body: str) -> None:
        """For a `%%compdbg` that another magic or a script calls."""
        cell = _RecordedCell(self._shell, _options(self._shell, line, body))
        result = None
        try:
            result = self._shell.run_cell(body)
        finally:
            self._ended(cell.finish(result))
        if error := result.error_before_exec or result.error_in_exec:
            error._render_traceback_ = list  # IPython has shown it, and shows what this method returns instead.
            raise error

    def _without_magic(self, lines: list[str]) -> list[str]:
        """A magic with bad options stays, and so gets to say what is wrong with them."""
        if self._running or _options_in(self._shell, "".join(lines)) is None:
            return lines
        return without_magic(lines)

    def _before(self, info: Any) -> None:
        options = None if self._running else _options_in(self._shell, info.raw_cell.lstrip())
        self._running.append(None)
        if options is not None:
            self._running[-1] = _RecordedCell(self._shell, options)

    def _after(self, result: Any) -> None:
        began = result is None or (result.info.raw_cell or "").strip()
        if began and self._running and (cell := self._running.pop()):
            self._ended(cell.finish(result))


class _RecordedCell:
    def __init__(self, shell: Any, options: Namespace) -> None:
        self._op, self._stops = options.op, []
        if options.op:
            from compdbg.compilers.pytorch.record.debugging import Breakpoint

            self._stops.append(Breakpoint(options.op, shell.InteractiveTB.debugger_cls))
        self._recording = start_recording(options.cold, options.check, self._stops, options.traffic)
        if options.name:
            shell.user_ns[options.name] = self._recording

    def finish(self, result: Any) -> Recording:
        recording, error = self._recording, getattr(result, "error_in_exec", None)
        if error is not None:
            recording.error_escaped(error)
        recording.stop()
        for stop in (each for each in self._stops if not each.hits and error is None):
            lowered = f"It lowered {', '.join(stop.seen)}." if stop.seen else "If a cache served the call, add --cold."
            print(f"compdbg: Inductor did not lower {self._op}. {lowered}")
        if getattr(result, "error_before_exec", None) is None:
            display(recording)
        return recording


def words(line: str) -> list[str]:
    try:
        return shlex.split(line, comments=True)
    except ValueError as error:
        raise UsageError(f"cannot read {line!r}: {error}") from None


def _options(shell: Any, line: str, body: str) -> Namespace:
    options: Namespace = _parser.parse_args(words(line))
    if options.name:
        check_name(options.name, shell, body, [flag for flag in ("check", "cold") if not getattr(options, flag)])
    try:
        require_torch()
        options.traffic = None if options.traffic is None else traffic_path(options.traffic, {})
    except CompdbgError as error:
        raise UsageError(str(error)) from None
    return options


def _options_in(shell: Any, cell: str) -> Namespace | None:
    """None unless the cell begins with a `%%compdbg` that can start."""
    first_line, _, body = cell.partition("\n")
    name, _, line = first_line.strip().partition(" ")
    try:
        return _options(shell, line, body) if name == MAGIC else None
    except UsageError:
        return None
