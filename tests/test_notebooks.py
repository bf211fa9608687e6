"""Runs the notebooks that no other test drives."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from tests.support import only_on

NOTEBOOKS = Path(__file__).parents[1] / "notebooks"


@pytest.mark.parametrize("path", sorted(NOTEBOOKS.glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_is_saved_without_outputs(path):
    assert not [cell for cell in nbformat.read(path, 4).cells if cell.get("outputs")]


@only_on("2.13", because="they show its faults")
@pytest.mark.parametrize(
    ("name", "shown"),
    [
        pytest.param(
            "lowering_error",
            ["error in lowering: aten.upsample_nearest2d_backward", "no longer holds", "verified"],
            marks=pytest.mark.slow,
        ),
        pytest.param(
            "guard_error",
            ["grid = F.adaptive_max_pool2d", "('features.size(2) == 14', 'lowering'", "verified fix"],
            marks=pytest.mark.slow,
        ),
        pytest.param("serving", ["(verified)", "def warm_up", "nothing compiled"], marks=pytest.mark.slow),
        pytest.param("speed", ["slowest lines:", "modeling_bert.py", "384 "], marks=pytest.mark.slow),
    ],
)
def test_a_notebook_runs_and_shows_what_its_text_says(name, shown, tmp_path):
    notebook = nbformat.read(NOTEBOOKS / f"{name}.ipynb", 4)
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": str(tmp_path)}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    text = "\n".join(output.get("text") or output.get("data", {}).get("text/plain", "") for output in outputs)

    assert [phrase for phrase in shown if phrase not in text] == []
    assert [output.output_type for output in outputs].count("error") == name.endswith("_error")
