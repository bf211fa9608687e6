import gzip
import json
import queue
from dataclasses import replace

import nbformat
import pytest
import torch
from nbclient import NotebookClient
from nbconvert import HTMLExporter

import compdbg
from compdbg import CompdbgError
from compdbg.model import Finding, Run
from compdbg.model.codec import from_json
from compdbg.model.compiler import KeptProgram
from compdbg.model.results.sizemap import SizeMap
from compdbg.ui.jobs import Jobs
from compdbg.ui.summary import static_html


def first(x, k):
    return x.sin() * k


def second(y):
    return y + 1


@pytest.fixture(scope="module")
def recording():
    with compdbg.record() as recorded:
        for rows in (2, 3):
            torch.compile(first, backend="eager")(torch.ones(rows, 4), 0.5)
        torch.compile(second, backend="eager")(torch.ones(5))
    return recorded


def test_sizes_take_any_spelling_that_whatif_takes_and_reach_the_browser_exactly(recording):
    panel = recording.panel()
    panel.sizes = {"x": (2**60 + 1, 4), "k": 2.0}
    assert panel.sizes == {"x.size(0)": 2**60 + 1, "x.size(1)": 4, "k": 2.0}
    state = json.loads(json.dumps(panel.get_state("sizes")))
    assert state == {"sizes": {"x.size(0)": ["int", str(2**60 + 1)], "x.size(1)": 4, "k": ["float", "2.0"]}}
    other = recording.panel()
    other.set_state(state)
    assert other.sizes == panel.sizes


def test_the_widgets_state_holds_no_recorded_argument(recording):
    panel, other = recording.panel(), recording.panel()
    panel.sizes = {"k": 0.5}
    assert panel.get_state("sizes") == {"sizes": {"k": ["call", "1"]}}
    other.set_state(panel.get_state("sizes"))
    assert other.sizes == {"k": 0.5}


def test_sizes_belong_to_the_selected_function(recording):
    panel = recording.panel()
    panel.sizes = {"x.shape[0]": 9}
    panel.selection = {"view": "guards", "function": "first"}
    assert panel.sizes == {"x.size(0)": 9}
    panel.selection = {"function": "second"}
    assert panel.sizes == {}
    panel.set_state({"sizes": {"x.size(0)": 7}, "selection": {"function": "first"}})
    assert panel.sizes == {"x.size(0)": 7}


@pytest.mark.parametrize(
    ("trait", "value", "problem"),
    [
        ("sizes", {"z": 1}, "unknown size 'z'"),
        ("sizes", {"x.size(0)": -1}, "cannot be negative"),
        ("selection", {"tab": "graph"}, "key cannot be 'tab'; choose from view, "),
        ("selection", {"view": "graphs"}, "choose from overview, graph, "),
        ("selection", {"compile": "9/9"}, "choose from 0/0, 0/1, 1/0"),
        ("selection", {"stage": "aot"}, "stage must be of type int"),
        ("selection", {"finding": 5}, "finding cannot be 5"),
        ("selection", {"node": "cos"}, "node cannot be 'cos'; choose from .*sin"),
        ("selection", {"stage": 0, "subgraph": ["body"]}, "there is none"),
        ("selection", {"file": "a.py"}, "needs a line"),
    ],
)
def test_a_bad_value_is_refused_and_changes_nothing(recording, trait, value, problem):
    panel = recording.panel()
    with pytest.raises(CompdbgError, match=problem):
        setattr(panel, trait, value)
    assert getattr(panel, trait) == {}


def test_a_page_that_asks_gets_the_recording_and_no_other_file(recording):
    panel, sent = recording.panel(), []
    panel.send = lambda message, buffers: sent.append(buffers[0])
    for name in ("recording", "../panel.py"):
        panel._handle_custom_msg({"type": "need", "name": name}, [])
    assert [from_json(json.loads(gzip.decompress(each)), Run) for each in sent] == [recording.run]


def test_a_job_reports_progress_runs_alone_and_keeps_what_it_found_when_cancelled():
    class Slow:
        run = Run("recording", findings=(Finding("error", "It broke."),))
        program = KeptProgram()

        def explore(self, ranges, function, progress, cancel, rerun):
            found = SizeMap(ranges={name: (r.start, r.stop, r.step) for name, r in ranges.items()}, complete=False)
            progress(found)
            assert cancel.wait(30)
            self.run = replace(self.run, maps=(found,))
            return found

        def advise(self, progress, cancel, rerun):
            raise CompdbgError("there is nothing to fix")

    messages = queue.Queue()
    jobs = Jobs(Slow(), Slow.run, messages.put)
    jobs.start({"job": "explore", "ranges": {"n": [1, 9, 1]}})
    assert messages.get(timeout=30)["state"] == "running"
    assert messages.get(timeout=30)["map"]["ranges"] == {"n": (1, 9, 1)}
    jobs.start({"job": "advise"})
    assert messages.get(timeout=30)["kind"] == "explore"
    jobs.cancel()
    last = messages.get(timeout=30)
    assert (last["state"], len(last["results"]["maps"])) == ("cancelled", 1)
    jobs.start({"job": "advise"})
    messages.get(timeout=30)
    last = messages.get(timeout=30)
    assert (last["state"], last["text"]) == ("failed", "there is nothing to fix")


def test_the_static_output_is_text_and_has_both_ends_of_the_traceback():
    traceback = "first <b>\n" + "frame\n" * 50_000 + "last"
    shown = static_html(Run("log", findings=(Finding("error", "`<img>` costs $1 or $2", "<i>", traceback=traceback),)))
    assert "<b>&lt;i&gt;</b>" in shown
    assert "<code>&lt;img&gt;</code> costs <span>$</span>1" in shown
    assert "<details><summary>Traceback</summary>" in shown
    assert "first &lt;b&gt;" in shown
    assert "last</pre>" in shown


def test_a_notebook_stays_small_and_nbconvert_shows_the_diagnosis(recording, tmp_path):
    wordy = Finding("error", "long " * 5000, "error in lowering: the title", traceback="frame <module>\n" * 9000)
    compdbg.Recording(replace(recording.run, findings=(wordy,) * 200)).save(tmp_path / "big.compdbg")
    notebook = nbformat.v4.new_notebook(
        cells=[nbformat.v4.new_code_cell("import compdbg\ncompdbg.load('big.compdbg')")]
    )
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    assert "application/vnd.jupyter.widget-view+json" in notebook.cells[0].outputs[-1].data
    assert len(nbformat.writes(notebook).encode()) < 100_000
    converted, _ = HTMLExporter(template_name="basic").from_notebook_node(notebook)
    outside_scripts = [part.partition("<script")[0] for part in converted.split("</script>")]
    assert "".join(outside_scripts).count("<b>error in lowering: the title</b>") >= 1
