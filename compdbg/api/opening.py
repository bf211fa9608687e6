"""The ways to get a recording: watch a block, run a program, explain an error, read a cache, or load a file."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from compdbg.analysis.diagnose import diagnose
from compdbg.analysis.failing import for_this_rank
from compdbg.api.cells import note_identities
from compdbg.api.compilers import compiler_for, compiler_of
from compdbg.api.loading import read
from compdbg.api.recording import Recording
from compdbg.compilers.pytorch.compiler import KeptPython
from compdbg.compilers.pytorch.record.support import require_torch
from compdbg.errors import CompdbgError
from compdbg.formats.archive import Bundle
from compdbg.formats.traffic.writing import check_traffic_destination
from compdbg.model import Run
from compdbg.model.options import RecordOptions

if TYPE_CHECKING:
    from compdbg.compilers.pytorch.record.recorder import Watcher


class Ran(NamedTuple):
    recording: Recording
    status: int
    unrecorded: tuple[str, ...]
    """Why compiles may be missing from the recording."""


def traffic_path(name: str | os.PathLike[str], others: Mapping[str, str | None]) -> Path:
    """Where this process writes its traffic, if it can. `others` are the files to spare, by what they are."""
    if not isinstance(name, str | os.PathLike) or not Path(name).name:
        raise CompdbgError(f"the traffic needs the name of a file, not {name!r}")
    path = Path(for_this_rank(os.fspath(name))).expanduser().absolute()
    check_traffic_destination(path, others)
    return path


def start_recording(
    cold: bool = False, check: bool = False, watchers: Sequence[Watcher] = (), traffic: Path | None = None
) -> Recording:
    """A recording that goes on until its `stop` is called."""
    require_torch()
    from compdbg.compilers.pytorch.record.recorder import Recorder
    from compdbg.compilers.pytorch.record.traffic import TrafficFile
    from compdbg.compilers.pytorch.runner.copy.keeper import Keeper, checkers, onlookers
    from compdbg.compilers.pytorch.runner.journal.kernel_journal import kernel_journals

    note_identities()
    keeper = Keeper(check)
    if traffic is not None:
        watchers = [*watchers, TrafficFile(traffic, keeper.program.holdings)]
    recorder = Recorder(
        cold, [keeper, *kernel_journals(keeper.program), *watchers, *checkers(check), *onlookers(check)]
    )
    recorder.start()
    return Recording(Run("recording"), KeptPython(keeper.program), recorder)


@contextmanager
def record(
    *, check: bool = False, cold: bool = False, traffic: str | os.PathLike[str] | None = None
) -> Iterator[Recording]:
    """Records the compiled functions that run within the `with` block. Exceptions pass through.

    `check` also runs each call eagerly, on copies, and reports results and gradients that differ.
    `cold` empties Dynamo's cache and bypasses the disk caches, so that every stage runs again.
    `traffic` is a file for the sizes of every call, which `forecast` reads. It is written as the block ends.
    """
    script = {"the script itself": getattr(sys.modules.get("__main__"), "__file__", None)}
    recording = start_recording(cold, check, traffic=None if traffic is None else traffic_path(traffic, script))
    try:
        yield recording
    except BaseException as error:
        recording.error_escaped(error)
        raise
    finally:
        recording.stop()


def record_program(target: str, arguments: Sequence[str] = (), options: RecordOptions | None = None) -> Ran:
    """Runs a script or a command, or compiles a file, in a child process. A module is the argument of `-m`."""
    options = options or RecordOptions()
    recorded = compiler_for(target).record(target, arguments, options)
    recording = Recording(recorded.run.with_status(recorded.status), recorded.program)
    return Ran(recording, recorded.status, recorded.unrecorded)


def postmortem(error: BaseException | None = None) -> Recording:
    """Explains an error from its traceback, without running anything again. The default is the last error."""
    error = error if error is not None else sys.exc_info()[1] or getattr(sys, "last_value", None)
    if not isinstance(error, BaseException):
        raise CompdbgError("there is no error to explain" if error is None else "postmortem takes an exception")
    require_torch()
    from compdbg.compilers.pytorch.record.postmortem import explain
    from compdbg.compilers.pytorch.runner.copy.keeper import Keeper

    keeper = Keeper(after_the_fact=True)
    return Recording(diagnose(explain(error, [keeper])), KeptPython(keeper.program))


def inspect(compiled: object) -> Recording:
    """Reads what Dynamo's cache holds for a function or module that is already compiled."""
    require_torch()
    from compdbg.compilers.pytorch.record.postmortem import inspect_cache
    from compdbg.compilers.pytorch.runner.copy.keeper import Keeper

    keeper = Keeper(after_the_fact=True)
    return Recording(diagnose(inspect_cache(compiled, [keeper])), KeptPython(keeper.program))


def load(path: str | os.PathLike[str], trust: bool = False) -> Recording:
    """Opens a saved recording. Code that it holds runs only in probes, and only with `trust`."""
    return opened(read(path), trust is True)


def opened(bundle: Bundle, trust: bool) -> Recording:
    return Recording(bundle.run, compiler_of(bundle.run).open(bundle.run, bundle.attachments), is_trusted=trust)
