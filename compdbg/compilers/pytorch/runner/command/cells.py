"""Runs a notebook's cells again, without a kernel."""

import ast
import asyncio
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from compdbg.compilers.pytorch.runner.command.command import Command
from compdbg.process import serving


def run_cells(
    command: Command, code: Mapping[str, ast.Module | str], record: Callable[[], None]
) -> Iterator[BaseException]:
    """As in the notebook, a cell that fails does not stop the next. Gives the error of the last one."""
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config

    main = sys.modules["__main__"]
    shell: Any = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}), user_module=main)
    shell.extension_manager.loaded.add("compdbg")
    shell.register_magic_function(lambda line: None, "line", "compdbg")
    for label in command.cells:
        serving.tell(None)
        if label == command.recorded_from:
            record()
        try:
            cell = compile(code[label], label, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
            if inspect.iscoroutine(started := eval(cell, vars(main))):  # The user's own cell.
                asyncio.run(started)
        except SystemExit:
            continue
        except Exception as error:
            yield from [error] if label == command.cells[-1] else []
