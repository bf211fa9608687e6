"""The list of compilers, and which of them a file or a run belongs to."""

import os
from pathlib import Path

from compdbg.compilers.iree.compiler import Iree
from compdbg.compilers.julia.compiler import Julia
from compdbg.compilers.pytorch.compiler import Torch
from compdbg.model import Run
from compdbg.model.compiler import Compiler

DEFAULT = Torch()
COMPILERS: tuple[Compiler, ...] = (DEFAULT, Iree(), Julia())


def compiler_for(path: str | os.PathLike[str]) -> Compiler:
    return next((each for each in COMPILERS if Path(path).suffix.lower() in each.suffixes), DEFAULT)


def compiler_of(run: Run) -> Compiler:
    return next((each for each in reversed(COMPILERS) if each.name in run.versions), DEFAULT)


def is_source_file(path: str | os.PathLike[str]) -> bool:
    """Whether it is a file that a compiler is given, as opposed to a Python program or a log."""
    return compiler_for(path) is not DEFAULT
