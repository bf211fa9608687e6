"""Runs a script or a module as `python` would."""

import os
import runpy
import sys
import traceback
from collections.abc import Callable, Sequence


def run_as_main(target: str, arguments: Sequence[str], is_module: bool, failed: Callable[[BaseException], None]) -> int:
    """Returns the exit status. `failed` is told of an error that ends the program, after which it is printed."""
    saved = sys.argv, list(sys.path)
    sys.argv = [target, *arguments]
    sys.path.insert(0, os.getcwd() if is_module else os.path.dirname(os.path.realpath(target)))
    try:
        if is_module:
            runpy.run_module(target, run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(target, run_name="__main__")
    except SystemExit as stop:
        if stop.code is None or isinstance(stop.code, int):
            return stop.code or 0
        print(stop.code, file=sys.stderr)
        return 1
    except BaseException as error:
        failed(error)
        entry = error.__traceback__
        while entry is not None and entry.tb_frame.f_globals.get("__name__") in (__name__, "runpy", "pkgutil"):
            entry = entry.tb_next
        traceback.print_exception(type(error), error, entry)
        return 130 if isinstance(error, KeyboardInterrupt) else 1
    finally:
        sys.argv, sys.path[:] = saved
    return 0
