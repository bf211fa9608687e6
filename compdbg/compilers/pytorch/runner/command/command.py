"""The program as its user ran it: a command line, or the cells of a notebook."""

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass

from compdbg.compilers.pytorch.facts import stacks
from compdbg.compilers.pytorch.facts.sources import running_shell
from compdbg.compilers.pytorch.runner.copy.program import Program
from compdbg.compilers.pytorch.runner.launch import Launch, ProcessName, own_launch
from compdbg.errors import CompdbgError

WITHIN = "COMPDBG_RERUN"
"""Set while a program runs again, to the number of the recording that this is for."""


@dataclass(frozen=True)
class Command:
    folder: str
    texts: Mapping[str, str]
    """What its files and cells held then."""
    script: Launch | None = None
    cells: tuple[str, ...] = ()
    """Their labels, in order."""
    recorded_from: str | None = None
    """The first cell that the recording covers."""
    recording: int = 0
    """For a script that records itself: which of its recordings it is about, counted from 1."""
    lead: ProcessName | None = None
    """The process whose calls the questions are about; by default the first that makes any."""


def command_of(program: Program, texts: Mapping[str, str]) -> Command:
    """The script or the cells that a recording was made of."""
    own = {name: text for name, text in texts.items() if not stacks.is_installed(name)}
    if program.script is not None:
        return Command(program.folder, own, program.script, lead=program.process)
    if program.home != os.getpid():
        raise CompdbgError("a rerun needs the script or the notebook itself, which a saved recording does not hold")
    if program.cells and (shell := running_shell()):
        typed = shell.history_manager.input_hist_parsed[: max(program.cells) + 1]
        cells = {f"In[{number}]": text for number, text in enumerate(typed) if text.strip()}
        return Command(os.getcwd(), cells | own, None, tuple(cells), f"In[{min(program.cells)}]")
    if (script := own_launch()) is None:
        raise CompdbgError("a rerun needs a script or a notebook of yours, and this process was started by neither")
    return Command(os.getcwd(), own, script, recording=program.position)


def is_what_reruns(program: Program) -> bool:
    """Whether this process is a rerun, and has come past the recording that it is for."""
    return WITHIN in os.environ and (program.position or sys.maxsize) >= int(os.environ[WITHIN])
