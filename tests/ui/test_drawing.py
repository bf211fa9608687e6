import shutil
from xml.etree import ElementTree

import pytest

from compdbg import CompdbgError
from compdbg.model import Compile, Finding, Graph, Node, Run, Stage
from compdbg.ui.drawing import MAX_BOXES, dot, svg
from tests.support import record_program

needs_dot = pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")


def run_of(nodes, fault=None):
    compile = Compile("0/0", "f", stages=(Stage("trace", "Graph", graph=Graph(tuple(nodes))),))
    return Run("trace", compiles=(compile,), findings=(Finding("error", "", compile="0/0", node=fault),))


def boxes(picture):
    groups = ElementTree.fromstring(picture).iterfind(".//{*}g[@class='node']")
    return [[text.text for text in group.iterfind(".//{*}text")] for group in groups]


@needs_dot
@pytest.mark.usefixtures("no_disk_cache")
def test_the_failing_node_is_drawn_with_its_shape_and_line():
    run = record_program("area_upsample")[0].run
    [blamed] = [lines for lines in boxes(svg(run)) if lines[-1].startswith("at fault")]
    assert blamed[0] == "aten._adaptive_avg_pool2d.default"
    assert blamed[1].startswith("float32[1, x.size(1), int(2.0 * x.size(2))")
    assert blamed[2] == "at fault: area_upsample.py:13"
    assert "Dynamo graph" in dot(run, stage=0)


@needs_dot
@pytest.mark.parametrize("text", ['"]; x -> y [label="', "<b>名前</b> & &amp;", "a\\N\\G\\lb\\", "n:port", "</script>"])
def test_text_stays_text(text):
    assert boxes(svg(run_of([Node(text, "op", text, module=(text,)), Node("b", "op", "b", inputs=(text,))]))) in (
        [[text], ["b"]],
        [["b"], [text]],
    )


@needs_dot
@pytest.mark.parametrize("modules", [True, False])
def test_a_large_graph_is_folded_but_for_the_way_to_the_fault(modules):
    nodes = [
        Node(f"n{i}", "op", f"op{i}", inputs=(f"n{i - 1}",), module=(f"h.{i // 400}", f"h.{i // 20}.part") * modules)
        for i in range(20_000)
    ]
    drawn = boxes(svg(run_of(nodes, "n12345")))
    assert len(drawn) <= MAX_BOXES
    assert ["op12345", "at fault: n12345"] in drawn
    assert sum(int(lines[1].split()[0]) if lines[-1].endswith(" nodes") else 1 for lines in drawn) == 20_000


def test_only_svg_needs_graphviz_and_the_error_says_what_to_install(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    run = run_of([Node("a", "op", "relu")])
    assert "<b>relu</b>" in dot(run)
    with pytest.raises(CompdbgError, match="install the graphviz package"):
        svg(run)


def test_a_recording_without_a_graph_says_so():
    with pytest.raises(CompdbgError, match="holds no graph"):
        dot(Run("log"))
