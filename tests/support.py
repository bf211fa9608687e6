"""Runs the programs in tests/programs."""

import contextlib
import json
import runpy
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest

import compdbg

PROGRAMS = Path(__file__).parent / "programs"
EXPECTED = json.loads((PROGRAMS / "expected.json").read_text())
"""Model-labelled, from runs on torch 2.13.0 with a cold cache."""


def torch_is(*versions):
    return metadata.version("torch").startswith(tuple(f"{version}." for version in versions))


def only_on(*versions, because):
    return pytest.mark.skipif(not torch_is(*versions), reason=f"needs torch {' or '.join(versions)}: {because}")


needs_all_hooks = only_on("2.13", "2.14", because="older ones lack a hook or a detail that it checks")


@contextlib.contextmanager
def program(name):
    """The program's function. The options that its file sets are undone afterwards."""
    import torch._dynamo

    if name != "recompiles" and not torch_is("2.13"):
        pytest.skip("the program shows a fault of torch 2.13")
    options = ("capture_scalar_outputs", "capture_dynamic_output_shape_ops", "enable_cpp_symbolic_shape_guards")
    with torch._dynamo.config.patch(dict.fromkeys(options, False)):
        yield runpy.run_path(str(PROGRAMS / f"{name}.py"))["program"]


def record_program(name, **options):
    """The recording, and the error that the program raised, if any."""
    with program(name) as run:
        try:
            with compdbg.record(**options) as recording:
                run()
        except Exception as error:
            return recording, error
    return recording, None


def cli(*arguments, **options):
    command = [sys.executable, "-m", "compdbg", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


def some_in_ci(names, every):
    """Parameters of which only the first of every so many is run outside `make test-slow`."""
    return [pytest.param(name, marks=[pytest.mark.slow] if at % every else []) for at, name in enumerate(names)]
