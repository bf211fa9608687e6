"""`%compdbg` and `%%compdbg`."""

import ast
import atexit
import keyword
import os
import shlex
import sys
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import Magics, line_cell_magic, magics_class
from IPython.core.magic_arguments import MagicArgumentParser
from IPython.display import display

from compdbg.api.compilers import is_source_file
from compdbg.api.opening import inspect, load, opened, postmortem, record_program, start_recording
from compdbg.api.recording import Recording
from compdbg.compilers.pytorch.record.support import require_torch
from compdbg.compilers.pytorch.replay.journal.dead_kernels import dead_kernels
from compdbg.errors import CompdbgError

_cell_parser = MagicArgumentParser(prog="%%compdbg")
_cell_parser.add_argument("name", nargs="?")
_cell_parser.add_argument("--check", action="store_true")
_cell_parser.add_argument("--cold", action="store_true")
_cell_parser.add_argument("--break", dest="op")


@magics_class
class CompdbgMagics(Magics):
    shell: Any

    def __init__(self, shell: Any) -> None:
        super().__init__(shell)
        self._latest: Recording | None = None
        self._continuous: Recording | None = None
        self._announced: set[object] = set()
        self._outdated: int | None = None
        """The id of an error that a recording has seen, or that is older than the latest recording."""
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

        %%compdbg [NAME] [--check] [--cold] [--break OP]
                            record this cell, show the panel, and bind the recording to NAME
            --check         compare results and gradients with eager mode
            --cold          compile again what a cache would have served
            --break OP      stop in the debugger before Inductor lowers that op

        The line forms return the recording, so `rec = %compdbg` keeps it, and `rec` then shows it.
        """
        if cell is not None:
            self._record_cell(line, cell)
            return None
        text = line.partition(" #")[0].strip() if not line.lstrip().startswith("#") else ""
        if text in ("on", "off"):
            self._switch(text == "on")
            return None
        if text == "--debug":
            self._debug()
            return None
        try:
            self._latest = self._open(text) if text else self._explain_or_latest()
        except CompdbgError as error:
            raise UsageError(str(error)) from None
        self._outdated = _last_error_id()
        return self._latest

    def _explain_or_latest(self) -> Recording:
        error = getattr(sys, "last_value", None)
        fresh = error is not None and id(error) != self._outdated
        if error is not None and fresh and _is_compile_error(error):
            return postmortem(error)
        latest = self._continuous or self._latest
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
        error = getattr(sys, "last_value", None)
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
        if text.startswith("-"):
            raise CompdbgError(f"%compdbg has no option {text.split()[0]}; see %compdbg?")
        program, _, flags = (path, "", "") if os.path.isfile(path) else text.partition(" ")
        if is_source_file(program) and (os.path.isfile(os.path.expanduser(program)) or root not in self.shell.user_ns):
            return record_program(program, _words(flags)).recording
        if os.path.isfile(path) or root not in self.shell.user_ns:
            if root == text and text.isidentifier() and not os.path.exists(path):
                raise CompdbgError(f"there is no variable and no file named {text!r}")
            return load(path)
        try:
            value = self.shell.ev(text)
        except (AttributeError, LookupError, SyntaxError) as error:
            raise CompdbgError(f"{text!r} is not a file, and not a value: {error}") from None
        return value if isinstance(value, Recording) else inspect(value)

    def _record_cell(self, line: str, cell: str) -> None:
        options = _cell_parser.parse_args(_words(line))
        if options.name and (not options.name.isidentifier() or keyword.iskeyword(options.name)):
            raise UsageError(f"{options.name!r} cannot be the name of a variable")
        statements, last = self._compile_cell(cell)
        stops = []
        if options.op:
            from compdbg.compilers.pytorch.record.debugging import Breakpoint

            stops.append(Breakpoint(options.op, self.shell.InteractiveTB.debugger_cls))
        recording = self._latest = start_recording(options.cold, options.check, stops)
        if options.name:
            self.shell.user_ns[options.name] = recording
        self._outdated = _last_error_id()
        try:
            exec(statements, self.shell.user_global_ns, self.shell.user_ns)  # The user's own cell.
            result = None if last is None else eval(last, self.shell.user_global_ns, self.shell.user_ns)
        except BaseException as error:
            recording.error_escaped(error)
            recording.stop()
            self._outdated = id(error)
            _shorten_traceback(error, recording)
            display(recording)
            raise
        recording.stop()
        for stop in stops:
            if not stop.hits:
                lowered = (
                    f"It lowered {', '.join(stop.seen)}." if stop.seen else "If a cache served the call, add --cold."
                )
                print(f"compdbg: Inductor did not lower {options.op}. {lowered}")
        if result is not None and not cell.rstrip().endswith(";"):
            display(result)
        display(recording)

    def _compile_cell(self, cell: str) -> tuple[Any, Any]:
        """The cell's statements and its last expression, with the line numbers that the notebook shows."""
        # The first line is the magic's own, and IPython drops blank lines at the start.
        code = "\n" * (1 + len(cell) - len(cell.lstrip("\n"))) + self.shell.transform_cell(cell)
        count = len(self.shell.history_manager.input_hist_raw) - 1
        name = self.shell.compile.cache(code, count, raw_code=code)
        tree = self.shell.transform_ast(self.shell.compile.ast_parse(code, name))
        last = ast.Expression(tree.body.pop().value) if tree.body and isinstance(tree.body[-1], ast.Expr) else None
        return self.shell.compile(tree, name, "exec"), last and self.shell.compile(last, name, "eval")

    def _switch(self, on: bool) -> None:
        if on and self._continuous is None:
            self._continuous, self._announced = start_recording(), set()
            self.shell.events.register("post_run_cell", self._after_cell)
        elif not on and self._continuous is not None:
            self.shell.events.unregister("post_run_cell", self._after_cell)
            self._continuous.stop()
            self._latest, self._continuous = self._continuous, None
        self._outdated = _last_error_id()
        print("compdbg is recording; %compdbg shows what it has found." if on else "compdbg is not recording.")

    def _after_cell(self, result: Any) -> None:
        recording, error = self._continuous, getattr(result, "error_in_exec", None)
        if recording is None:
            return
        if error is not None:
            recording.error_escaped(error)
            self._outdated = id(error)
        keys = {(each.kind, each.compiles, each.call): each for each in recording.findings}
        new = [finding for key, finding in keys.items() if key not in self._announced and not finding.expected]
        self._announced.update(keys)
        if new:
            more = f" (and {len(new) - 1} more)" if len(new) > 1 else ""
            print(f"compdbg: {new[0].title}{more}. Run %compdbg to see why.")


def _words(line: str) -> list[str]:
    try:
        return shlex.split(line, comments=True)
    except ValueError as error:
        raise UsageError(f"cannot read {line!r}: {error}") from None


def _is_compile_error(error: BaseException) -> bool:
    if "torch._dynamo" not in sys.modules:
        return False
    require_torch()
    from compdbg.compilers.pytorch.record.postmortem import is_compile_error

    return is_compile_error(error)


def _last_error_id() -> int:
    return id(getattr(sys, "last_value", None))


def _shorten_traceback(error: BaseException, recording: Recording) -> None:
    """IPython prints an error through this method, where it has one. The panel keeps the whole traceback."""
    finding = next((each for each in recording.findings if each.traceback), None)
    if finding is not None and f"{type(error).__name__}" in (finding.traceback or ""):
        lines = [f"{type(error).__name__}: {finding.title}. The panel above has the cause and the traceback."]
        error._render_traceback_ = lambda: lines  # type: ignore[attr-defined]
