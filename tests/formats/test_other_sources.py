"""Secrets in source stay out however the recording came about: from logs, a notebook, pytest or a post-mortem."""

import os
import random
import subprocess
import sys

import pytest
from jupyter_client.manager import start_new_kernel

import compdbg
from compdbg.analysis.diagnose import diagnose
from compdbg.model import Compile, Failure, Graph, Node, Run, Source, Stage
from tests.formats import projects
from tests.formats.canaries import Canaries, decoded, outputs_of

CELLS = [
    "%load_ext compdbg\nimport torch",
    '''\
TOKEN = "$text"  # $text
%env UNUSED=$text
class Head(torch.nn.Module):
    """$text"""
    def __init__(self, token):
        super().__init__()
        self.token = token
    def forward(self, x, user="$text"):
        return x @ x if self.token else x  # $text
    def push(self):
        return "$text"
''',
    """\
%%compdbg rec
!true $text
head = torch.compile(Head(TOKEN), backend="eager")
head(torch.ones(2, 2), "$text")
head(torch.ones(2, 3), user="$text")  # $text
""",
    "rec.save('cells.compdbg'); rec",
]
TESTS = """\
import pytest
import torch

KEY = "$text"


def square(x, tenant):
    return x @ x


@pytest.mark.parametrize("key", ["$text"], ids=["first"])
def test_square(key, compile_recording):
    assert KEY != "$text"
    assert torch.compile(square, backend="eager")(torch.ones(2, 3), "$text") is not None, "$text"
"""
AFTERWARDS = """
import runpy, compdbg
try:
    runpy.run_path("job.py", run_name="__main__")
except Exception as error:
    compdbg.postmortem(error).save("afterwards.compdbg")
    raise
"""
FAILS_LATER = "y = note_step(y); y = y @ torch.ones(4, 2) if y.size(0) < 3 else y @ y  # $text"


@pytest.fixture
def canaries():
    return Canaries(random.Random(4))


def test_a_trace_a_log_and_a_postmortem(tmp_path, canaries):
    projects.written(tmp_path, canaries, FAILS_LATER)
    logs = {"TORCH_TRACE": str(tmp_path / "trace"), "TORCH_LOGS": "recompiles_verbose,graph_breaks,graph_code,guards"}
    with (tmp_path / "console.txt").open("w") as console:
        subprocess.run(
            [sys.executable, "-c", AFTERWARDS], cwd=tmp_path, env=os.environ | logs, stderr=console, check=False
        )
    assert canaries.found_in({"log": (tmp_path / "console.txt").read_bytes()})
    for name in ("trace", "console.txt", "afterwards.compdbg"):
        outputs = outputs_of(compdbg.load(tmp_path / name), tmp_path)
        assert canaries.found_in(outputs) == [], name
        assert b"y = y @ torch.ones(4, 2) if y.size(0) < 3 else y @ y" in outputs[".compdbg"], name


@pytest.mark.slow
def test_a_notebook(tmp_path, canaries):
    manager, client = start_new_kernel(cwd=str(tmp_path))
    shown = []
    try:
        for cell in CELLS:
            client.execute_interactive(projects.with_secrets(cell, canaries), output_hook=shown.append, timeout=240)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    ours = [message["content"] for message in shown if message["msg_type"] in ("display_data", "execute_result")]
    bundle = decoded((tmp_path / "cells.compdbg").read_bytes())
    assert "x @ x if self.token" in repr(ours)
    assert canaries.found_in({"outputs": repr(ours).encode(), "bundle": bundle}) == []
    outcome = compdbg.load(tmp_path / "cells.compdbg", trust=True).probe({"x": (2, 2)})
    assert (outcome.outcome, outcome.verified) == ("ok", True)


@pytest.mark.slow
def test_the_bundle_of_a_failed_test(tmp_path, canaries):
    (tmp_path / "test_square.py").write_text(projects.with_secrets(TESTS, canaries))
    subprocess.run(
        [sys.executable, "-m", "pytest", "--compdbg-dir=saved"], cwd=tmp_path, capture_output=True, check=False
    )
    (bundle,) = (tmp_path / "saved").glob("*.compdbg")
    assert canaries.found_in({"bundle": decoded(bundle.read_bytes())}) == []
    outcome = compdbg.load(bundle, trust=True).probe()
    assert (outcome.outcome, outcome.verified) == ("invalid", True)


def test_a_julia_script_keeps_only_the_lines_that_were_compiled_or_blamed(tmp_path):
    lines = ['const TOKEN = "tok-4471"', "", "@generated function f(x)  # key-9902", '    :(g(x, "relu"))', "end"]
    lines.append('connect("db://pw-3318")')

    def at(number):
        return Source("job.jl", number, lines[number - 1].strip())

    stage = Stage("lowered", "Lowered IR", graph=Graph((Node("s1", "op", "g", source=at(4)),)))
    run = Run(
        "program",
        compiles=(Compile("0", "f", source=at(3), stages=(stage,)),),
        failures=(Failure("It raised.", source=at(6)),),
        versions={"julia": "1.12"},
        files={"job.jl": "\n".join(lines)},
    )
    recording = compdbg.Recording(diagnose(run))
    recording.save(tmp_path / "plain.compdbg")
    recording.save(tmp_path / "whole.compdbg", values=True)

    plain = compdbg.load(tmp_path / "plain.compdbg").run
    assert plain.files["job.jl"].split("\n") == [
        "# not saved: line 1",
        "",
        "@generated function f(x)  # not saved in full",
        '    :(g(x, "relu"))',
        "# not saved: line 5",
        'connect("************")  # not saved in full',
    ]
    assert not any(secret in repr(plain) for secret in ("4471", "9902", "3318"))
    assert compdbg.load(tmp_path / "whole.compdbg").run.files == run.files
