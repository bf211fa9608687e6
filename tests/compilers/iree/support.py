"""Records the programs in tests/compilers/iree/programs, each once."""

import importlib.util
from functools import cache
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from compdbg.api.opening import record_program
from compdbg.compilers.iree import program, sizes

PROGRAMS = Path(__file__).parent / "programs"

needs_iree = pytest.mark.skipif(importlib.util.find_spec("iree") is None, reason="needs the extra compdbg[iree]")


def record(path, *flags):
    return record_program(str(path), flags).recording


@cache
def recorded(name):
    return record(PROGRAMS / f"{name}.mlir")


@cache
def studied(name):
    """The program and its sizes, without a compile."""
    read = program.read(name, (PROGRAMS / f"{name}.mlir").read_text())
    return read, sizes.find(read)


def notebook_text(name, folder):
    """Runs one of the project's notebooks, and gives all that it shows as text."""
    notebook = nbformat.read(Path(__file__).parents[3] / "notebooks" / f"{name}.ipynb", 4)
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": str(folder)}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    return "\n".join(output.get("text") or output.get("data", {}).get("text/plain", "") for output in outputs)
