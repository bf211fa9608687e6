"""Runs a script or a module as `python` would, in a worker whose `__main__` is still empty."""

import builtins
import contextlib
import contextvars
import importlib.machinery
import os
import runpy
import sys
import threading
import traceback
from collections.abc import Callable

from compdbg.compilers.pytorch.support import require_torch
from compdbg.model import Run
from compdbg.whatif import serving
from compdbg.whatif.program import Program, Script


def record_script(
    script: Script, cold: bool, check: bool, text: str | None = None, dies_with_parent: bool = False
) -> tuple[Run, Program, int, bool]:
    """A job. Returns the run, the program, the exit status, and whether this process can be forked for probes."""
    require_torch()
    if dies_with_parent:
        serving.die_with_parent()
    # Probes set torch's options as each call had them, not as the script left them.
    return contextvars.copy_context().run(_record, script, cold, check, text)


def _record(script: Script, cold: bool, check: bool, text: str | None) -> tuple[Run, Program, int, bool]:
    from compdbg.compilers.pytorch.probing.journal import Journal
    from compdbg.compilers.pytorch.probing.keeper import Keeper, can_fork, checkers
    from compdbg.compilers.pytorch.recorder import Recorder

    keeper = Keeper(check)
    recorder = Recorder(cold, [keeper, Journal(keeper.program), *checkers(check)])
    recorder.start()
    try:
        status = _run_as_main(script, text, recorder.error_escaped)
        for thread in threading.enumerate():
            if _is_waited_for(thread) and serving.is_worker():
                thread.join()
    finally:
        run = recorder.stop()
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(OSError, ValueError, AttributeError):
                stream.flush()
    return run, keeper.program, status, can_fork()


def _is_waited_for(thread: threading.Thread) -> bool:
    """Python waits for these before it exits. It first tells those of an executor to stop, which we cannot."""
    of_executor = getattr(getattr(thread, "_target", thread), "__module__", "").startswith("concurrent.futures")
    return not thread.daemon and not of_executor and thread is not threading.current_thread()


def _run_as_main(script: Script, text: str | None, failed: Callable[[BaseException], None]) -> int:
    """Returns the exit status. `failed` is told of an error that ends the program, after which it is printed."""
    sys.argv = [script.target, *script.arguments]
    sys.path.insert(0, os.getcwd() if script.is_module else os.path.dirname(os.path.realpath(script.target)))
    try:
        if script.is_module:
            runpy._run_module_as_main(script.target)  # type: ignore[attr-defined]
        else:
            _run_file(script.target, text)
    except SystemExit as stop:
        if stop.code is None or isinstance(stop.code, int):
            return stop.code or 0
        print(stop.code, file=sys.stderr)
        return 1
    except BaseException as error:
        failed(error)
        entry = error.__traceback__
        while entry is not None and entry.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
            entry = entry.tb_next
        traceback.print_exception(type(error), error, entry)
        return 130 if isinstance(error, KeyboardInterrupt) else 1
    return 0


def _run_file(path: str, text: str | None) -> None:
    from compdbg.compilers.pytorch.probing.local_code import show_as

    loader = importlib.machinery.SourceFileLoader("__main__", path)
    if text is not None:
        show_as(path, text)
    scope = vars(sys.modules["__main__"])
    scope.update(__file__=os.path.abspath(path), __loader__=loader, __builtins__=builtins, __cached__=None)
    exec(compile(loader.get_data(path) if text is None else text, path, "exec", dont_inherit=True), scope)
