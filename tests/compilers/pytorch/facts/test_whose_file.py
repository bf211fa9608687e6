"""Whose file a frame is in follows from where packages are installed, and not from words in its path."""

import json
import runpy

import pytest
import sympy
import torch

import compdbg
from compdbg.compilers.pytorch.facts import stacks
from compdbg.model import run
from tests.compilers.pytorch.logs.support import load

FOLDERS = ["triton", "sympy", "IPython", "torch/nn", "torch/utils", "compdbg/cli", "lib/python3.11", "Lib"]


@pytest.mark.parametrize("folder", FOLDERS)
def test_a_folder_of_the_users_is_theirs_whatever_its_name(folder, tmp_path):
    (tmp_path / folder).mkdir(parents=True)
    (file := tmp_path / folder / "mine.py").write_text("def step(x):\n    print(end='')\n    return x + 1\n")
    with compdbg.record() as recording:
        torch.compile(runpy.run_path(str(file))["step"], backend="eager")(torch.ones(3))
    [finding] = recording.findings
    assert (finding.source.file, finding.source.line, finding.source.text) == (str(file), 2, "print(end='')")


def test_all_of_compdbg_and_what_runs_a_program_is_not_the_users():
    assert not any(stacks.is_users(each.__file__) for each in (compdbg, run, torch, torch.linalg, sympy, json))
    assert stacks.in_torch(torch.linalg.__file__) == "linalg/__init__.py"
    assert (stacks.is_users(pytest.__file__), stacks.is_installed(pytest.__file__)) == (True, True)
    assert (stacks.is_users(__file__), stacks.is_installed(__file__)) == (True, False)


ERROR = """Traceback (most recent call last):
  File "{root}torch/_dynamo/symbolic_convert.py", line 9, in step
    self.dispatch()
torch._dynamo.exc.Unsupported: call_function print

from user code:
   File "/home/a/train.py", line 3, in main
    model(x)
  File "{mine}", line 5, in forward
    return layer(x)
  File "{root}torch/nn/modules/linear.py", line 7, in forward
    return F.linear(x)
  File "{root}sympy/core/basic.py", line 8, in wrapper
    return f(x)
  File "{standard}contextlib.py", line 79, in inner
    return func(*args)
"""
MACHINES = [
    ("/srv/venv/lib/python3.10/site-packages/", "/usr/lib/python3.10/"),
    ("/data/build/link-tree/", "/opt/conda/lib/python3.12/"),
    ("C:\\Python311\\Lib\\site-packages\\", "C:\\Python311\\Lib\\"),
    (".../", "/usr/lib64/python3.13t/"),
]


@pytest.mark.parametrize(("root", "standard"), MACHINES)
def test_the_roots_of_another_machine_come_from_its_log(root, standard, tmp_path):
    for mine in (*(f"/home/a/{folder}/mine.py" for folder in FOLDERS if folder != "lib/python3.11"), "triton/mine.py"):
        [finding] = load(tmp_path, ERROR.format(root=root, standard=standard, mine=mine)).findings
        assert (finding.source.file, finding.source.line) == (mine, 5)
