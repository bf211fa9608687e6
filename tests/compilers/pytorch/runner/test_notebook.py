from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from tests.support import needs_all_hooks

NOTEBOOK = Path(__file__).parents[4] / "notebooks" / "recompiles.ipynb"

MODEL_IN_A_CELL = """
import compdbg
class Gate(torch.nn.Module):
    def forward(self, x):
        return score(x)[x.size(0) - 3]
with compdbg.record() as gated:
    torch.compile(torch.nn.Sequential(torch.nn.Linear(4, 4), Gate()), backend="eager")(torch.ones(5, 4))
del Gate
outcome = gated.probe({"input.size(0)": 6})
print(outcome.outcome, outcome.verified, outcome.findings[0].kind)
"""


@pytest.mark.slow
@needs_all_hooks
def test_the_notebook_goes_from_a_storm_to_a_map_to_a_fix(tmp_path):
    notebook = nbformat.read(NOTEBOOK, 4)
    notebook.cells.append(nbformat.v4.new_code_cell(MODEL_IN_A_CELL))
    NotebookClient(notebook, timeout=900, resources={"metadata": {"path": tmp_path}}).execute()
    shown = [
        "".join(each.get("text") or each.get("data", {}).get("text/plain", "") for each in cell.get("outputs", ()))
        for cell in notebook.cells
    ]
    assert "recompile" in shown[3]
    assert "verified)" in shown[5]
    assert "42 <= tokens.size(0) <= 48" in shown[6]
    assert "\nverified fix" not in shown[8]
    assert shown[12] == "(1, ())"
    assert shown[13] == "ok True recompile\n"
