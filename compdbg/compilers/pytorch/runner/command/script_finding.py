"""Finds what Python would run for a name, and refuses at once what it could not."""

import importlib.util
import os
import shutil
import sys
import warnings
import zipfile
from contextlib import suppress
from dataclasses import replace

from compdbg.compilers.pytorch.runner.copy.program import Launch
from compdbg.errors import CompdbgError


def checked(script: Launch) -> Launch:
    target = script.target if script.is_module else _on_path(script.target)
    _check_program(target, script.is_module)
    return replace(script, target=target)


def _on_path(target: str) -> str:
    """A command that is a Python script, such as `torchrun`, stands for its file."""
    path = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
    if not os.path.exists(target) and (found := shutil.which(target, path=path)):
        with suppress(OSError), open(found, "rb") as file:
            if (start := file.read(500)).startswith(b"#!") and b"python" in start:
                return found
    return target


def _check_program(target: str, is_module: bool) -> None:
    if is_module:
        top = target.partition(".")[0]
        if not (
            top.isidentifier() and (os.path.exists(top) or os.path.exists(f"{top}.py") or importlib.util.find_spec(top))
        ):
            raise CompdbgError(f"there is no module named {target!r}")
        return
    # Python also runs a folder, an archive and bytecode. A pipe can be read only once.
    is_source = os.path.isfile(target) and not target.endswith(".pyc") and not zipfile.is_zipfile(target)
    if target == "-" or (os.path.exists(target) and not is_source):
        return
    try:
        with open(target, "rb") as file, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            compile(file.read(), target, "exec", dont_inherit=True)
    except OSError as error:
        raise CompdbgError(f"cannot read {target}: {error.strerror or error}") from None
    except (SyntaxError, ValueError) as error:
        raise CompdbgError(f"{target} is not valid Python: {error}") from None
