"""The journal of a notebook's recording. Nobody asked for a file, so it holds only what a default bundle would, and
is removed when the recording stops."""

import atexit
import os
import shutil
import sys
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

from compdbg.compilers.pytorch.record.calls.call_log import KeptCall
from compdbg.compilers.pytorch.record.calls.observer import LiveCall
from compdbg.compilers.pytorch.record.recorder import Recorder
from compdbg.compilers.pytorch.runner.copy.program import Program
from compdbg.compilers.pytorch.runner.journal.crashes import Author
from compdbg.compilers.pytorch.runner.journal.dead_kernels import journal_folder
from compdbg.compilers.pytorch.runner.journal.writing import Journal
from compdbg.formats.archive import VALUES
from compdbg.formats.privacy.crossings import is_property
from compdbg.formats.privacy.redaction import Redaction
from compdbg.formats.privacy.sharing import shareable
from compdbg.model import Call, Run
from compdbg.shapes import Scalar, variables

_FREE_SECONDS, _SHARE = 1.0, 0.1
"""Taking the user's data out of a run is slow, so beyond these seconds it gets only this share of the time."""


class KernelJournal(Journal):
    current: ClassVar["KernelJournal | None"] = None
    """One is enough, since the first recording to start sees all that the others do."""

    def __init__(self, shell: Any, program: Program) -> None:
        self._shell, self._kept = shell, program
        self._own = journal_folder(shell.starting_dir)
        super().__init__(self._own, program)
        self._began, self._spent = time.perf_counter(), 0.0
        self._parts: dict[str, bytes] = {}
        self._shown: dict[str, set[Scalar]] = {}
        self._guarded: set[str] = set()
        self._functions: set[str] = set()

    def started(self, recorder: Recorder) -> None:
        super().started(recorder)
        KernelJournal.current = self
        atexit.register(self.stopped)

    def stopped(self) -> None:
        atexit.unregister(self.stopped)
        KernelJournal.current = None
        if self.is_begun:
            self.disown()
            shutil.rmtree(self._own, ignore_errors=True)

    def call_kept(self, kept: KeptCall, call: LiveCall) -> None:
        if kept.function not in self._functions:
            self.save()

    def save(self, function: str | None = None) -> None:
        """Always the whole run, since stand-ins have to agree across it."""
        started = time.perf_counter()
        if self._spent > _FREE_SECONDS + _SHARE * (started - self._began):
            self._compiled = True
        else:
            super().save()
            self._spent += time.perf_counter() - started

    def _admitted(self, run: Run) -> Run:
        redaction = Redaction(run, self._kept.holdings())
        run = shareable(redaction.run())
        attachments = self._kept.attachments(redaction) or {}
        self._parts = {name: content for name, content in attachments.items() if not name.endswith(VALUES)}
        self._functions = {call.function for call in run.calls}
        guards = (guard for compile in run.compiles for guard in compile.guards)
        self._guarded = {name for guard in guards if guard.expr is not None for name in variables(guard.expr)}
        for call in run.calls:
            for name, value in call.values.items():
                self._shown.setdefault(name, set()).add(value)
        self._described.clear()
        return run

    def _admitted_call(self, call: Call) -> Call:
        """Under the names that the saved run shows: sizes, whole numbers that a guard reads, and the values it has."""

        def is_admitted(name: str, value: Scalar) -> bool:
            is_guarded = isinstance(value, int) and name in self._guarded
            return name in self._shown and (is_property(name, value) or is_guarded or value in self._shown[name])

        values = {name: value for name, value in call.values.items() if is_admitted(name, value)}
        return replace(
            call,
            inputs=tuple(each for each in call.inputs if each.name in values or f"{each.name}.dim()" in values),
            values=values,
            follows={name: expr for name, expr in call.follows.items() if values.keys() >= {name, *variables(expr)}},
        )

    def _admitted_parts(self, program: Program) -> Mapping[str, bytes]:
        return self._parts

    def _author(self, finished: bool) -> Author:
        counts = getattr(self._shell.compile, "_filename_map", {})
        return Author(cells={os.path.basename(file): f"In[{count}]" for file, count in counts.items()})


def kernel_journals(program: Program) -> list[Journal]:
    """The watcher for a new recording, if that is in a notebook or in an IPython that has our magics."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if shell is None or os.name != "posix" or KernelJournal.current is not None:
        return []
    is_ours = hasattr(shell, "kernel") or shell.find_cell_magic("compdbg") is not None
    return [KernelJournal(shell, program)] if is_ours else []
