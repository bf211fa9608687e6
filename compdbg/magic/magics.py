"""The magics, and what `%compdbg` shows."""

import atexit
import os
import re
import sys
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import Magics, line_cell_magic, magics_class

from compdbg.api.cells import note_identities
from compdbg.api.compilers import is_source_file
from compdbg.api.opening import inspect, load, opened, postmortem, record_program
from compdbg.api.recording import Recording
from compdbg.compilers.pytorch.record.support import require_torch
from compdbg.compilers.pytorch.runner.journal.dead_kernels import dead_kernels
from compdbg.errors import CompdbgError
from compdbg.magic.cells import RecordedCells, words
from compdbg.magic.last_error import LastError
from compdbg.magic.notices import Continuous


@magics_class
class CompdbgMagics(Magics):
    shell: Any

    def __init__(self, shell: Any) -> None:
        super().__init__(shell)
        self._latest: Recording | None = None
        self._continuous: Continuous | None = None
        """It stays after `%compdbg off`, for its notices."""
        self._is_on = False
        note_identities()
        self._last = LastError(shell)
        self._cells = RecordedCells(shell, self._recorded)
        if dead := dead_kernels(shell.starting_dir):
            print(f"compdbg: {dead[-1]}. %compdbg --crash shows the recording.")

    @line_cell_magic
    def compdbg(self, line: str, cell: str | None = None) -> Recording | None:
        """Debug torch.compile.

        %compdbg            explain the cell that failed; otherwise show the latest recording
        %compdbg --debug    open the debugger in the compiler's frame that failed
        %compdbg --crash    show what the last kernel in this folder was recording when it died
        %compdbg MODEL      show what the cache holds for a compiled function or module
        %compdbg FILE       open a bundle, a trace or a log, or compile a .mlir, .onnx or .jl program
        %compdbg on         record every later cell, until `%compdbg off`
        %compdbg --cell N   show the finding of the notice under cell N

        %%compdbg [NAME] [--check] [--cold] [--break OP] [--traffic FILE]
                            record this cell, show the panel, and bind the recording to NAME,
                            which must be free or hold an earlier recording
            --check         compare results and gradients with eager mode
            --cold          compile again what a cache would have served
            --break OP      stop in the debugger before Inductor lowers that op
            --traffic FILE  write the sizes of every call there, for `forecast`

        The line forms return the recording, so `rec = %compdbg` keeps it, and `rec` then shows it.
        """
        if cell is not None:
            self._cells.run_within(line, cell)
            return None
        text = line.partition(" #")[0].strip() if not line.lstrip().startswith("#") else ""
        try:
            if text in ("on", "off"):
                self._switch(text == "on")
                return None
            if text == "--debug":
                self._debug()
                return None
            self._recorded(self._open(text) if text else self._explain_or_latest())
        except CompdbgError as error:
            raise UsageError(str(error)) from None
        return self._latest

    def close(self) -> None:
        if self._continuous is not None and self._is_on:
            self._continuous.stop()
        self._cells.close()
        self._last.close()

    def _recorded(self, recording: Recording) -> None:
        self._latest, self._last.is_fresh = recording, False

    def _explain_or_latest(self) -> Recording:
        error = self._last.error
        # While every cell is recorded, only an error from before that needs a post-mortem.
        is_recorded = self._is_on and self._continuous is not None and self._continuous.recording.run.call_count
        fresh = error is not None and self._last.is_fresh and not is_recorded
        if error is not None and fresh and _is_compile_error(error):
            return postmortem(error)
        latest = self._latest
        if self._continuous is not None and (self._is_on or latest is self._continuous.recording):
            self._continuous.lead_with(None)
            latest = self._continuous.recording
        if latest is None and dead_kernels(self.shell.starting_dir):
            return self._crash()
        if latest is None:
            what = (
                f"the last error, a {type(error).__name__}, did not come from torch.compile"
                if fresh
                else "no cell has failed"
            )
            raise CompdbgError(f"nothing to show: {what}, and nothing is recorded; start a cell with %%compdbg")
        if fresh:
            name = type(error).__name__
            print(f"compdbg: the last error, a {name}, did not come from torch.compile. This is the latest recording.")
        return latest

    def _crash(self) -> Recording:
        dead = dead_kernels(self.shell.starting_dir)
        if not dead:
            raise CompdbgError("no kernel in this folder has died while it was recording")
        print(f"compdbg: {dead[-1]}. To keep this recording, run `rec = %compdbg` and `rec.save(...)`.")
        atexit.register(dead[-1].remove)
        return opened(dead[-1].bundle(), trust=True)

    def _debug(self) -> None:
        error = self._last.error
        if error is None or not _is_compile_error(error):
            raise UsageError("there is nothing to debug: the last error, if any, did not come from torch.compile")
        from compdbg.compilers.pytorch.record.debugging import compilers_traceback

        debugger = self.shell.InteractiveTB.debugger_cls()
        debugger.reset()
        debugger.interaction(None, compilers_traceback(error))

    def _open(self, text: str) -> Recording:
        path = os.path.expanduser(text[1:-1] if text[0] == text[-1] and text[0] in "'\"" else text)
        root = text.partition(".")[0].partition("[")[0]
        if text == "--crash":
            return self._crash()
        if text.partition(" ")[0].partition("=")[0] == "--cell":
            return self._noticed(text)
        if text.startswith("-"):
            raise CompdbgError(f"%compdbg has no option {text.split()[0]}; see %compdbg?")
        program, _, flags = (path, "", "") if os.path.isfile(path) else text.partition(" ")
        if is_source_file(program) and (os.path.isfile(os.path.expanduser(program)) or root not in self.shell.user_ns):
            return record_program(program, words(flags)).recording
        if os.path.isfile(path) or root not in self.shell.user_ns:
            if root == text and text.isidentifier() and not os.path.exists(path):
                raise CompdbgError(f"there is no variable and no file named {text!r}")
            return load(path)
        try:
            value = self.shell.ev(text)
        except (AttributeError, LookupError, SyntaxError) as error:
            raise CompdbgError(f"{text!r} is not a file, and not a value: {error}") from None
        return value if isinstance(value, Recording) else inspect(value)

    def _noticed(self, text: str) -> Recording:
        if (number := re.fullmatch(r"--cell[ =]+(\d{1,9})", text)) is None:
            raise CompdbgError("--cell takes the number that a notice gave, as in `%compdbg --cell 7`")
        if self._continuous is None:
            raise CompdbgError("no cell has got a notice in this kernel; `%compdbg on` starts them")
        self._continuous.lead_with(int(number[1]))
        return self._continuous.recording

    def _switch(self, on: bool) -> None:
        if on and not self._is_on:
            self._continuous = Continuous(self.shell)
        elif not on and self._is_on and self._continuous is not None:
            self._continuous.stop()
            self._recorded(self._continuous.recording)
        self._is_on = on
        print("compdbg is recording; %compdbg shows what it has found." if on else "compdbg is not recording.")


def _is_compile_error(error: BaseException) -> bool:
    if "torch._dynamo" not in sys.modules:
        return False
    require_torch()
    from compdbg.compilers.pytorch.record.postmortem import is_compile_error

    return is_compile_error(error)
