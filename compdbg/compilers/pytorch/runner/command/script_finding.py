"""Finds what a command line would run, and refuses at once what could not be run."""

import importlib.util
import os
import shutil
import sys
import warnings
import zipfile
from collections.abc import Sequence
from contextlib import suppress

from compdbg.compilers.pytorch.runner.launch import Launch
from compdbg.errors import CompdbgError


def launch_of(words: Sequence[str]) -> Launch:
    """`words` are what follows `python`, or a whole command."""
    target, *rest = words
    if target == "-m":
        _check_module(rest[0] if rest else "")
        return Launch(rest[0], tuple(rest[1:]), "module")
    if "=" in target and target.partition("=")[0].isidentifier() and not os.path.exists(target):
        raise CompdbgError(f"to set a variable, write {target} before `compdbg`")
    path = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
    found = None if os.path.exists(target) and os.sep not in target else shutil.which(target, path=path)
    if found is None and not os.path.exists(target) and not os.path.splitext(target)[1] and os.sep not in target:
        raise CompdbgError(f"there is no command or file named {target}")
    if found is None or target.endswith((".py", ".pyc", ".pyz")):
        _check_script(found or target)
        return Launch(found or target, tuple(rest))
    if _is_our_python(found) and rest and (rest[0] == "-m" or os.path.exists(rest[0])):
        return launch_of(rest)
    # A command that is a Python script, such as `torchrun`, stands for its file.
    return Launch(found, tuple(rest), "script" if _is_python_script(found) else "executable")


def _is_our_python(path: str) -> bool:
    """The Pythons of two virtual environments may be one file."""
    return os.path.samefile(path, sys.executable) and os.path.samefile(*map(os.path.dirname, (path, sys.executable)))


def _is_python_script(path: str) -> bool:
    with suppress(OSError), open(path, "rb") as file:
        first, second = file.readline(500), file.readline(500)
        # Where the path of Python is long, pip starts a script with a line for the shell that runs Python on it.
        return first.startswith(b"#!") and (b"python" in first or second.startswith(b"'''exec'"))
    return False


def _check_module(name: str) -> None:
    top = name.partition(".")[0]
    if not (
        top.isidentifier() and (os.path.exists(top) or os.path.exists(f"{top}.py") or importlib.util.find_spec(top))
    ):
        raise CompdbgError(f"there is no module named {name!r}")


def _check_script(target: str) -> None:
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
