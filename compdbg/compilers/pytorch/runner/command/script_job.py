"""Runs a script within a worker whose `__main__` is still empty, so that the process can serve probes afterwards.

A Python that is shutting down may neither fork nor start a thread, so the script cannot be its main program here.
"""

import builtins
import contextlib
import contextvars
import importlib.machinery
import os
import runpy
import sys

from compdbg.compilers.pytorch.runner.command.startup.compdbg_watch import Watch
from compdbg.compilers.pytorch.runner.launch import Launch
from compdbg.process import serving
from compdbg.process.threads import wait_for_threads


def run_script(script: Launch, *settings: str | bool) -> tuple[int, bool]:
    """A job. Returns the exit status, and whether this process can be forked for probes. `settings` are a watch's."""
    watch = Watch(*settings)  # type: ignore[arg-type]
    watch.set()
    try:
        # Probes set torch's options as each call had them, not as the script left them.
        status = contextvars.copy_context().run(_run_to_end, script, watch)
    finally:
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(OSError, ValueError, AttributeError):
                stream.flush()
    keeper = sys.modules.get("compdbg.compilers.pytorch.runner.copy.keeper")
    return status, keeper is not None and keeper.can_fork()


def _run_to_end(script: Launch, watch: Watch) -> int:
    try:
        status = run_as_main(script)
        if serving.is_worker():
            wait_for_threads()
    finally:
        watch.end()
    return status


def run_as_main(script: Launch, is_served: bool = False) -> int:
    """Returns the exit status. The code of a script that `is_served` comes from its loader, as a module's does."""
    sys.argv = [script.target, *script.arguments]
    try:
        if script.kind == "module":
            sys.path.insert(0, os.getcwd())
            runpy._run_module_as_main(script.target)  # type: ignore[attr-defined]
        else:
            sys.path.insert(0, os.path.dirname(os.path.realpath(script.target)))
            _run_file(os.path.join(os.getcwd(), script.target), is_served)
    except SystemExit as stop:
        if stop.code is None or isinstance(stop.code, int):
            return stop.code or 0
        print(stop.code, file=sys.stderr)
        return 1
    except BaseException as error:
        while error.__traceback__ is not None and error.__traceback__.tb_frame.f_globals is globals():
            error.__traceback__ = error.__traceback__.tb_next
        sys.last_value = error
        sys.excepthook(type(error), error, error.__traceback__)
        return 130 if isinstance(error, KeyboardInterrupt) else 1
    return 0


def _run_file(path: str, is_served: bool) -> None:
    loader = importlib.machinery.SourceFileLoader("__main__", path)
    scope = vars(sys.modules["__main__"])
    scope.update(__file__=path, __loader__=loader, __builtins__=builtins, __cached__=None)
    code = loader.get_code("__main__") if is_served else None
    exec(code or compile(loader.get_data(path), path, "exec", dont_inherit=True), scope)
