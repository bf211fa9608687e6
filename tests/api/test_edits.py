"""Which texts `verify` is given, for each way of naming an edit."""

import runpy
import sys
from pathlib import Path

import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

import compdbg
from compdbg import CompdbgError
from compdbg.api.cells import CellText
from compdbg.api.edits import RecordedTexts, edits_of_command
from tests.formats.edits.support import by_name, commit, diff_of, write

SETUP = "%load_ext compdbg\nimport torch\n"
SCALE = "scale = 2\n"
MODEL = "def shift(x):\n    return x + 1\n\ndef step(x):\n    return shift(x) * scale\n"
RECORD = "%%compdbg rec\nwhere = %pwd\ntorch.compile(step, backend='eager')(torch.ones(2))\n"
EDITED = MODEL.replace("x + 1", "1 + x")


@pytest.fixture
def run(root, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(root))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    shell = InteractiveShell.instance(config=Config(HistoryManager={"hist_file": ":memory:"}))

    def run_cell(text, identity=None):
        shell.run_cell(text, store_history=True, cell_id=identity).raise_error()
        return shell.user_ns.get("rec")

    yield run_cell
    InteractiveShell.clear_instance()


def recorded(run, has_ids=True):
    """In[1] to In[4]."""
    cells = {"setup": SETUP, "scale": SCALE, "model": MODEL, "record": RECORD}
    return [run(text, identity if has_ids else None) for identity, text in cells.items()][-1]


def texts_of(recording):
    return RecordedTexts(recording.run, recording.program)


def changes(recording, *shown):
    return {edit.file: (edit.old, edit.new) for edit in texts_of(recording).changes(shown)}


@pytest.mark.parametrize("has_ids", [True, False])
def test_a_cell_counts_as_it_last_ran(run, has_ids):
    recording = recorded(run, has_ids)
    for text in (MODEL.replace("x + 1", "x + 2"), EDITED):
        run(text, "model" if has_ids else None)
    run("scale = 3", "scale" if has_ids else None)
    run("print(scale)", "spare" if has_ids else None)
    assert changes(recording) == {"In[2]": (SCALE, "scale = 3\n"), "In[3]": (MODEL, EDITED)}


def test_a_cell_that_was_changed_back_or_only_ran_again_is_no_edit(run):
    run("print(1)", "spare")
    run("scale = 5", "scale")
    recording = recorded(run)
    for text, identity in ((EDITED, "model"), (MODEL, "model"), (SCALE, "scale"), ("lambda: rec.verify()", "spare")):
        run(text, identity)
    with pytest.raises(CompdbgError, match=r"nothing has changed since the recording.*run each cell"):
        recording.verify()


def test_a_function_that_another_cell_defines_again_brings_what_it_needs(run):
    recording = recorded(run)
    shift = "def shift(x):\n    return x + one\n"
    run(f"import math\nimport os\none = math.exp(0)\n{shift}x = shift(2)\n", "another")
    expected = f"import math\none = math.exp(0)\n{MODEL.replace('x + 1', 'x + one')}"
    assert changes(recording) == {"In[3]": (MODEL, expected)}


def test_an_editors_text_counts_whether_it_ran_or_not(run):
    recording = recorded(run)
    run(MODEL.replace("x + 1", "x + 2"), "model")
    dynamic = RECORD.replace("'eager'", "'eager', dynamic=True")
    shown = CellText(SCALE.strip(), "scale"), CellText(EDITED, "model"), CellText(dynamic, "record")
    code = recording.run.files["In[4]"]
    assert changes(recording, *shown) == {
        "In[3]": (MODEL, EDITED),
        "In[4]": (code, code.replace("'eager'", "'eager', dynamic=True")),
    }


def test_a_diff_of_a_cell_has_its_magics_and_the_edit_has_what_python_runs(run):
    recording = recorded(run)
    [edit] = texts_of(recording).patched(diff_of(RECORD, RECORD.replace("ones(2)", "ones(3)"), "In[4]"))
    code = recording.run.files["In[4]"]
    assert (edit.file, edit.old, edit.new) == ("In[4]", code, code.replace("ones(2)", "ones(3)"))


SCRIPT = f"import torch\n{SCALE}# Not saved by default.\n{MODEL}torch.compile(step, backend='eager')(torch.ones(2))\n"
CHANGED = SCRIPT.replace("x + 1", "1 + x")


@pytest.fixture
def recording(root):
    write({"lab/train.py": SCRIPT})
    with compdbg.record() as made:
        runpy.run_path(str(root / "lab/train.py"))
    return made


def test_a_file_counts_as_it_is_on_disk_and_a_diff_starts_from_the_recording(root, recording):
    write({"lab/train.py": SCRIPT.replace("\n", "\r\n")})
    with pytest.raises(CompdbgError, match="nothing has changed"):
        recording.verify()
    write({"lab/train.py": CHANGED})
    texts, expected = texts_of(recording), {"lab/train.py": (SCRIPT, CHANGED)}
    assert by_name(texts.changes(), root) == by_name(texts.patched(diff_of(SCRIPT, CHANGED)), root) == expected
    with pytest.raises(CompdbgError, match=r"the recorded text of train\.py already has this edit"):
        recording.verify(diff_of(CHANGED, SCRIPT))


def test_a_bundle_needs_trust_and_whole_files_which_may_have_moved(root, recording, monkeypatch):
    recording.save("excerpts.compdbg")
    recording.save("whole.compdbg", values=True)
    with pytest.raises(CompdbgError, match="trust"):
        compdbg.load("whole.compdbg").verify()
    with pytest.raises(CompdbgError, match=r"only excerpts of train\.py"):
        compdbg.load("excerpts.compdbg", trust=True).verify(diff_of(SCRIPT, CHANGED))
    write({"lab/train.py": None, "clone/lab/train.py": CHANGED})
    monkeypatch.chdir("clone")
    assert changes(compdbg.load(root / "whole.compdbg")) == {str(root / "lab/train.py"): (SCRIPT, CHANGED)}


def test_a_script_that_was_never_committed_runs_on_both_sides(root):
    commit({"model.py": MODEL})
    write({"try.py": "import model, helper\n", "helper.py": "a = 1\n"})
    with pytest.raises(CompdbgError, match=r"try\.py is not committed"):
        edits_of_command(["try.py"], None)
    Path("model.py").write_text(EDITED)
    assert by_name(edits_of_command(["try.py"], None), root) == {"model.py": (MODEL, EDITED)}
