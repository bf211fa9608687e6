"""A patched cell has to run as a cell."""

import sys

import pytest
import torch
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from tests.compilers.pytorch.fix.support import apply
from tests.support import only_on

pytestmark = only_on("2.13", because="the cells show its faults")

SETUP = "import torch\n%load_ext compdbg\nstep = torch.compile(lambda x: x + 1, backend='eager')"
CELLS = {
    "a helper for its first line": "%%compdbg rec\nfor size in (2, 3):\n    step(torch.ones(size))",
    "an import, among magics": """%%compdbg rec

# Normalizes.
where = %pwd
%xmode \\
    Context
def normalize(x):
    return x / x.max().item()
torch.compile(normalize, backend="eager")(torch.rand(4))

""",
}


@pytest.fixture
def shell(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    with torch._dynamo.config.patch(capture_scalar_outputs=False):
        yield InteractiveShell.instance(config=Config(HistoryManager={"hist_file": ":memory:"}))
    InteractiveShell.clear_instance()


@pytest.mark.parametrize("name", CELLS)
def test_a_patched_cell_keeps_its_magics_and_is_cured(name, shell, tmp_path):
    def run(cell):
        torch._dynamo.reset()
        shell.run_cell(cell, store_history=True).raise_error()
        return shell.user_ns.get("rec")

    run(SETUP)
    fix = run(CELLS[name]).advise(finding=0)[0]
    assert fix.verified
    cell = tmp_path / "In[2]"
    cell.write_text(CELLS[name].rstrip("\n") + "\n")
    apply(fix.patch, tmp_path)
    patched = cell.read_text()
    assert patched.startswith("%%compdbg rec\n")
    assert [line for line in patched.split("\n") if "%" in line] == [x for x in CELLS[name].split("\n") if "%" in x]
    recording = run(patched)
    assert recording.calls
    assert recording.findings == ()
