import ast
import contextlib
import json
import subprocess
from dataclasses import replace
from pathlib import Path

import nbformat
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import compdbg
from compdbg.compilers.pytorch.facts.spelling import UnwritableError
from compdbg.compilers.pytorch.reproduce.goal import Goal, is_met
from compdbg.compilers.pytorch.reproduce.node_code import node_code
from compdbg.model import Finding, Guard, Node
from compdbg.process.children import Ended
from compdbg.search.minimizing import least
from tests.compilers.pytorch.logs.support import SAMPLES, edited, load, sample
from tests.support import cli, only_on, record_program

VERSION_1 = Path(__file__).parents[3] / "formats" / "version1.compdbg"


def busy(x, gain):
    y = (x * gain).sin() + 1
    y = y.relu().transpose(2, 3).contiguous()
    y = torch.nn.functional.interpolate(y, scale_factor=2, mode="area")
    return y.cos().sum(dim=1) - 3


def recorded(function, *calls, **options):
    compiled = torch.compile(function, **options)
    with contextlib.suppress(Exception), compdbg.record() as recording:
        for arguments in calls:
            compiled(*arguments)
    return recording


def untrusted(recording, tmp_path, **options):
    recording.save(tmp_path / "bug.compdbg", **options)
    return compdbg.load(tmp_path / "bug.compdbg")


def statements_of(script, function):
    tree = ast.parse(script)
    return [ast.unparse(each) for node in tree.body if getattr(node, "name", "") == function for each in node.body]


@given(st.sets(st.integers(0, 40), max_size=5))
def test_cutting_keeps_exactly_what_is_needed(needed):
    assert least(range(41), needed.issubset) == sorted(needed)


@only_on("2.13", because="the fault in the pooling lowering")
@pytest.mark.usefixtures("no_disk_cache")
@pytest.mark.slow
def test_an_error_in_lowering_is_cut_down_to_its_node_and_run(tmp_path):
    result = recorded(busy, (torch.randn(1, 3, 19, 15), 3), dynamic=True).save(tmp_path / "bug.py")
    script = (tmp_path / "bug.py").read_text()
    assert (result.reproduced, result.script) == (True, script)
    assert "from 1 of 10 nodes and 1 call: the script raised TypeError: cannot determine truth value" in result.message
    assert ["interpolate" in each for each in statements_of(script, "forward")] == [True, False]
    assert "torch.compile(forward, dynamic=True)" in script
    assert [line for line in script.splitlines() if line.startswith(("import", "from"))] == ["import torch"]


@pytest.mark.slow
def test_an_error_in_tracing_keeps_the_statements_and_the_calls_that_matter(tmp_path):
    result = record_program("list_pop_by_size")[0].save(tmp_path / "bug.py")
    assert result.reproduced
    assert [each.partition(" ")[0] for each in statements_of(result.script, "held_out_error")] == [
        "views",
        "turn",
        "target",
    ]
    assert result.script.count("compiled(batch)") == 2


@pytest.mark.slow
def test_a_script_that_does_not_fail_says_so(tmp_path):
    def backend(graph, inputs):
        raise RuntimeError("only this backend fails")

    recording = untrusted(recorded(busy, (torch.randn(1, 1, 2, 2), 3), backend=backend), tmp_path, source=False)
    run = recording.run
    eager = compdbg.Recording(replace(run, compiles=(replace(run.compiles[0], backend="eager"),)))
    result = eager.save(tmp_path / "bug.py")
    assert result.reproduced is False
    assert "# Did not reproduce" in (tmp_path / "bug.py").read_text()


def test_without_trust_nothing_is_run_and_export_says_so(tmp_path, monkeypatch):
    done = cli("export", VERSION_1, "-o", tmp_path / "bug.py")
    assert (done.returncode, done.stdout.startswith("Not run"), "--trust" in done.stdout) == (0, True, True)
    monkeypatch.setattr(subprocess, "Popen", None)
    assert compdbg.load(VERSION_1).save(tmp_path / "bug.py").reproduced is None


@pytest.mark.parametrize("source", [True, False], ids=["from source", "from the graph"])
def test_the_script_makes_the_recorded_layouts_containers_and_modes(tmp_path, source):
    def step(batch, scale):
        head = batch["ids"][:, 1:, None] * scale
        head[0] = 2
        return torch.einsum("abc,ab->a", head.double(), batch["rows"][0][:, :5].double())

    batch = {"ids": torch.ones(2, 6, dtype=torch.int32), "rows": [torch.randn(7, 2).T]}
    torch._dynamo.mark_dynamic(batch["rows"][0], 1)
    with torch.no_grad():
        recording = recorded(step, (batch, 3), backend="eager", fullgraph=True)
    script = untrusted(recording, tmp_path, source=source).save(tmp_path / "bug.py").script
    torch._dynamo.reset()
    with compdbg.record() as again:
        exec(compile(script, "bug.py", "exec"), {})

    def facts(each):
        tensors = [(i.shape, i.stride, i.dtype) for i in each.calls[0].inputs if i.shape]
        ops = [node.op for node in each.compiles[0].stages[0].graph.nodes if node.kind == "op"]
        return tensors, ops, each.calls[0].values["grad_enabled"], each.compiles[0].options["fullgraph"]

    assert facts(again) == facts(recording)
    assert [symbol.reason for symbol in again.compiles[0].symbols if ".size(" in symbol.sources[0]][:1] == ["marked"]


def test_a_trace_gives_a_script_that_recompiles(tmp_path):
    script = compdbg.load(SAMPLES / "shapes.2.13.log.gz").save(tmp_path / "bug.py").script
    with pytest.raises(RuntimeError, match="fail_on_recompile"):
        exec(compile(script.replace("(forward", "(forward, backend='eager'"), "bug.py", "exec"), {})


def test_names_from_a_file_never_become_code(tmp_path):
    attack = "a\\u000d__import__('os').abort()#"

    def hostile(text):
        return (
            text.replace('"score"', f'"{attack}"')
            .replace("L['x']", "L['__import__(1)']")
            .replace("code: ", "code: \x0c\x85")
        )

    script = load(tmp_path, edited(sample("shapes.2.13.log.gz"), hostile)).save(tmp_path / "bug.py")
    code = ast.unparse(ast.parse(script.script))
    assert ("__import__" in code, "abort" in code, "abort" in script.script) == (False, False, True)


@pytest.mark.parametrize(
    ("op", "args"),
    [
        ("os.system", "x"),
        ("torch.load", "x"),
        ("torch.os.system", "x"),
        ("torch._import_dotted_name", "x"),
        ("aten.from_file.default", "x"),
        ("aten.add.__class__", "x"),
        ("builtins.eval", "x"),
        ("builtins.getattr", "x, '__class__'"),
        ("__reduce__", "x"),
        ("torch.relu(x); torch.relu", "x"),
        ("torch.relu", "x), print(x"),
        ("torch.relu", "x)(x"),
        ("torch.relu", "open(x)"),
        ("torch.relu", "x.__class__"),
        ("torch.relu", "*x"),
        ("torch.relu", "**x"),
        ("torch.relu", "f'{x}'"),
    ],
)
def test_a_node_that_is_not_plain_computing_is_not_written(op, args):
    with pytest.raises(UnwritableError):
        node_code(Node("y", "op", op, args, ("x",)), "y", {"x": "x"}.get)


def test_text_among_a_nodes_arguments_is_kept_only_if_torch_knows_it():
    node = Node("y", "op", "torch.f", "x, 'reflect', '/etc/passwd', device=device(type='cuda', index=0)", ("x",))
    assert node_code(node, "y", {"x": "x"}.get) == "y = torch.f(x, 'reflect', '...', device=torch.device('cuda', 0))"


def test_the_notebook_is_valid_and_records_the_script(tmp_path):
    result = compdbg.load(VERSION_1).save(tmp_path / "bug.ipynb")
    notebook = nbformat.reads((tmp_path / "bug.ipynb").read_text(), 4)
    nbformat.validate(notebook)
    assert notebook.cells[-1].source == f"%%compdbg rec --cold\n{result.script.rstrip()}"
    assert "window_size" in notebook.cells[-1].outputs[0].data["text/html"]


def test_the_bug_report_has_the_diagnosis_the_script_and_the_versions(tmp_path):
    result = compdbg.load(VERSION_1).save(tmp_path / "bug.md")
    text = (tmp_path / "bug.md").read_text()
    assert all(
        each in text
        for each in ("window_size = ", f"```python\n{result.script}```", "torch 2.13", "float32[1, 3, 15, 19]")
    )


def test_a_pasted_error_gives_a_bug_report_but_no_script(tmp_path):
    recording = load(tmp_path, sample("area_upsample.2.13.txt").replace("return self.resize(x)", "y = '```<b>'"))
    assert recording.save(tmp_path / "bug.md").reproduced is None
    assert "````text\nerror in lowering" in (tmp_path / "bug.md").read_text()
    with pytest.raises(compdbg.CompdbgError, match="cannot write a reproducer: the recording has no source"):
        recording.save(tmp_path / "bug.py")
    assert not (tmp_path / "bug.py").exists()


def test_export_does_not_write_over_its_input(tmp_path):
    (path := tmp_path / "train.py").write_text(json.dumps("mine"))
    assert (cli("export", path, "-o", path).returncode, path.read_text()) == (2, '"mine"')


@pytest.mark.parametrize(("verb", "met"), [("guard on", True), ("extract specialized integer from", False)])
def test_an_error_counts_as_the_same_under_the_advice_that_dynamo_puts_before_it(verb, met):
    recorded = "GuardOnDataDependentSymNode: Could not guard on data-dependent expression Eq(u0, 0)"
    printed = (
        'Traceback (most recent call last):\n  File "bug.py", line 1, in <module>\n'
        "torch._dynamo.exc.UserError: Consider annotating your code using torch._check*(). "
        f"Could not {verb} data-dependent expression Eq(u1, 0) (unhinted: Eq(u1, 0)).\n"
    )
    assert is_met(Goal(Finding("error", recorded, stage="trace"), None, None), Ended(1, "", printed)) is met


class Counting(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.step = 0

    def forward(self, x):
        return x * (self.step + 1)


def test_a_recompile_for_an_attribute_is_reproduced_by_setting_it_and_nothing_else(tmp_path):
    model = Counting()
    compiled = torch.compile(model, backend="eager", dynamic=True)
    with compdbg.record() as recording:
        for model.step in range(2):
            compiled(torch.ones(3 + model.step))

    result = recording.save(tmp_path / "bug.py")
    assert result.reproduced
    assert "target.step = 1\nx = torch.randn(3)\n" in result.script


@pytest.mark.parametrize(("reason", "met"), [("len(G['seen']) == 1", True), ("tensor 'x' size mismatch", False)])
def test_a_recompile_for_another_reason_is_no_reproduction(reason, met):
    goal = Goal(Finding("recompile", ""), None, None, Guard("len(seen) == 1", "structure", reads=("seen",)))
    printed = (
        'Traceback (most recent call last):\n  File "bug.py", line 9, in <module>\n    compiled(x, seen)\n'
        "RuntimeError: Detected recompile when torch.compile stance is 'fail_on_recompile'.\n"
        f"    triggered by the following guard failure(s):\n    - 0/0: {reason}\n"
    )
    assert is_met(goal, Ended(1, "", printed)) is met
