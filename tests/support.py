"""Runs the programs in tests/programs."""

import contextlib
import json
import runpy
import subprocess
import sys
from pathlib import Path

import compdbg

PROGRAMS = Path(__file__).parent / "programs"
EXPECTED = json.loads((PROGRAMS / "expected.json").read_text())
"""Model-labelled, from runs on torch 2.13.0 with a cold cache."""


@contextlib.contextmanager
def program(name):
    """The program's function. The options that its file sets are undone afterwards."""
    import torch._dynamo

    options = ("capture_scalar_outputs", "capture_dynamic_output_shape_ops", "enable_cpp_symbolic_shape_guards")
    with torch._dynamo.config.patch(dict.fromkeys(options, False)):
        yield runpy.run_path(str(PROGRAMS / f"{name}.py"))["program"]


def record_program(name):
    """The recording, and the error that the program raised, if any."""
    with program(name) as run:
        try:
            with compdbg.record() as recording:
                run()
        except Exception as error:
            return recording, error
    return recording, None


def cli(*arguments, **options):
    command = [sys.executable, "-m", "compdbg", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)
