"""One patch for a whole program, and the ways to choose, try and write it."""

import json
import sys
import textwrap
import threading

import pytest

import compdbg
from compdbg.formats.patches import write_rewrites
from tests.compilers.pytorch.fix import plain_run
from tests.compilers.pytorch.fix.support import answer_of, apply, recorded
from tests.support import cli, only_on

pytestmark = only_on("2.13", because="the programs show its faults")

TANGLED = """
    def step(x):
        if x.sum() > 0:
            y = x * 2
        else:
            y = x - 1
        return y / y.abs().max().item()

    compiled = torch.compile(step, backend="eager")
    for size in (3, 5):
        compiled(torch.ones(size))
"""
LIBRARY = """
def clipped(x):
    if x.max() > 1:
        return x / 2
    return x + 1
"""


def judged(script, *patches):
    eager = plain_run.run(script, eager=True)
    for patch, folder in patches:
        apply(patch, folder)
    run = plain_run.run(script)
    assert run.difference(eager) is None
    return run


def test_one_patch_cures_every_finding_that_is_not_expected_and_says_what_it_gains(script):
    (fix,) = recorded(script, TANGLED).advise(all=True)
    assert (fix.verified, fix.tried, fix.remaining) == (True, "replay", ())
    assert (fix.before.graph_breaks, fix.after.graph_breaks, fix.after.compiles) == (2, 0, 2)
    assert fix.after.call_seconds > 0
    assert "run time:" in str(fix)
    run = judged(script, (fix.patch, script.parent))
    assert (run.graphs, run.breaks, run.recompiles) == (2, 0, 1)


PICKY = """
    def picky(graph, inputs):
        if any("where" in str(node.target) or "cond" in str(node.target) for node in graph.graph.nodes):
            raise NotImplementedError("no choice within a graph")
        return graph
"""


@pytest.mark.slow
def test_reruns_choose_changes_without_the_backend_and_keep_only_what_it_can_compile(script):
    script.write_text("import torch\n" + textwrap.dedent(PICKY + TANGLED.replace('"eager"', "picky")))
    done = cli("advise", "--all", "--rerun", "--json", script.name, cwd=script.parent)
    (fix,) = json.loads(done.stdout)["fixes"]
    assert "0 graph breaks" in done.stderr
    assert (fix["verified"], fix["tried"], fix["after"]["graph_breaks"]) == (True, "rerun", 1)
    before = plain_run.run(script)
    assert judged(script, (fix["patch"], script.parent)).breaks < before.breaks


def test_a_cancelled_search_keeps_its_best_patch_and_a_changed_file_is_not_written(script):
    cancel = threading.Event()
    (fix,) = recorded(script, TANGLED).advise(
        all=True, progress=lambda text: "So far" in text and cancel.set(), cancel=cancel
    )
    assert 0 < fix.after.compiles < fix.before.compiles
    assert fix.remaining
    script.write_text(changed := script.read_text() + "# later\n")
    with pytest.raises(compdbg.CompdbgError, match="changed"):
        write_rewrites(fix.rewrites)
    assert script.read_text() == changed


@pytest.mark.slow
def test_the_command_cures_the_chosen_finding_and_writes_it(script):
    findings = recorded(script, TANGLED).findings
    position = next(at for at, each in enumerate(findings) if each.kind == "graph_break" and "if" in each.source.text)
    done = cli("advise", script.name, "--finding", position, "--apply", "--json", cwd=script.parent)
    assert json.loads(done.stdout)["fixes"][0]["verified"]
    assert "torch.where" in script.read_text()


def test_a_rerun_cures_what_a_replay_cannot_hold_and_leaves_no_trace(script):
    text = """
        compiled = torch.compile(lambda x: x.sin(), backend="eager")
        compiled(torch.ones(3))
        with open("log.txt", "a") as log, torch.no_grad():
            log.write(str(compiled(torch.ones(3)).sum().item()) + "\\n")
    """
    script.write_text("import torch\n" + textwrap.dedent(text))
    answer = json.loads(cli("advise", script.name, "--rerun", "--finding", "0", "--json", cwd=script.parent).stdout)
    fix = answer["fixes"][0]
    assert (fix["verified"], fix["tried"], "warm up under" in fix["summary"]) == (True, "rerun", True)
    assert len(script.with_name("log.txt").read_text().splitlines()) == 1
    assert judged(script, (fix["patch"], script.parent)).recompiles == 0


@pytest.mark.slow
def test_a_library_gets_a_patch_of_its_own_and_is_never_edited(script, monkeypatch):
    (packages := script.parent / "site-packages" / "clipping").mkdir(parents=True)
    packages.with_name("clipping-1.0.dist-info").mkdir()
    (packages / "__init__.py").write_text(f"import torch\n{LIBRARY}")
    monkeypatch.setenv("PYTHONPATH", str(packages.parent), prepend=":")
    monkeypatch.setattr(sys, "path", [str(packages.parent), *sys.path])
    script.write_text(
        "import torch\nimport clipping\n\ntorch.compile(clipping.clipped, backend='eager')(torch.ones(3))\n"
    )
    (fix,) = json.loads(cli("advise", script.name, "--all", "--json", cwd=script.parent).stdout)["fixes"]
    assert (fix["verified"], fix["patch"]) == (True, None)
    assert (packages / "__init__.py").read_text().endswith(LIBRARY)
    assert judged(script, (fix["library_patch"], packages.parent)).breaks == 0


MODELS = {
    "weight norm": "model = nn.utils.parametrizations.weight_norm(nn.Linear(4, 4))",
    "the older weight norm": "model = nn.utils.weight_norm(nn.Linear(4, 4))",
    "spectral norm": "model = nn.utils.parametrizations.spectral_norm(nn.Linear(4, 4)).eval()",
    "hooks": "model = nn.Sequential(nn.Linear(4, 4))\nmodel[0].register_forward_hook(lambda _, args, out: out * 2)",
    "tied weights": "model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))\nmodel[1].weight = model[0].weight",
    "an optimizer": (
        "layer = nn.Linear(4, 4)\noptimizer = torch.optim.SGD(layer.parameters(), 0.1, momentum=0.9)\n"
        "layer(torch.ones(4)).sum().backward()\noptimizer.step()\n"
        "def model(x):\n    optimizer.step()\n    return layer(x)"
    ),
}


@pytest.mark.parametrize(
    "name", [name if "weight norm" in name else pytest.param(name, marks=pytest.mark.slow) for name in MODELS]
)
def test_a_real_model_reaches_the_worker(name, script):
    text = f'from torch import nn\n{MODELS[name]}\ntorch.compile(model, backend="eager")(torch.ones(3, 4))\n'
    outcome = recorded(script, text).probe({f"{'x' if name == 'an optimizer' else 'input'}.size(0)": 5})
    assert (outcome.outcome, outcome.verified) == ("ok", True), outcome


LATE_LOG = """import logging
import torch

log = logging.getLogger("job")

@torch.compile(backend="eager")
def step(x, number):
    y = x.sin()
    if number == 4:
        log.warning("half way")
    return y * 2

for number in (1, 1, 1, 4):
    step(torch.ones(3), number)
"""


@pytest.mark.slow
def test_a_rerun_cures_a_line_that_only_a_late_call_reaches(script):
    script.write_text(LATE_LOG)
    (fix, *_) = answer_of("advise", script, "--rerun", "--all")["fixes"]
    assert (fix["verified"], fix["after"]["graph_breaks"], fix["remaining"]) == (True, 0, [])
    assert ";" not in fix["summary"]


@pytest.mark.slow
def test_the_limit_is_not_raised_for_a_program_that_would_reach_that_one_too(script):
    script.write_text(
        "import torch\n\n@torch.compile(backend='eager')\ndef f(x, name):\n    return x.sin() * len(name)\n\n"
        "for step in range(12):\n    f(torch.ones(3), f'step {step}')\n"
    )
    answer = answer_of("advise", script, "--all")
    assert answer["fixes"] == []
    assert any("keeps recompiling" in each["reason"] for each in answer["rejected"] if "allow" in each["summary"])
