"""What a first call sets up is done in eager mode, so that one compile serves the others."""

import os
import subprocess
import sys
from dataclasses import replace

import pytest

from compdbg.compilers.pytorch.fix.cures.first_call import eager_first_call
from tests.compilers.pytorch.fix import plain_run
from tests.compilers.pytorch.fix.support import answer_of, apply
from tests.compilers.pytorch.fix.test_cures import cases, program
from tests.support import only_on

pytestmark = only_on("2.13", because="the programs show its faults")

LIBRARY = """import threading
import torch

LOCK = threading.Lock()

class Net(torch.nn.Linear):
    scale = None

    def forward(self, x):
        if self.scale is None:
            with LOCK:
                self.scale = torch.arange(8)
        return super().forward(x).tanh() * self.scale

def train(model, rows, **options):
    step = torch.compile(model, backend="eager", **options)
    for row in rows:
        step(row).sum().backward()
"""
CALLS = {
    "by a library": "lazy.train(net, rows)",
    "with fullgraph": "lazy.train(net, rows, fullgraph=True)",
    "by the program": "step = torch.compile(net, backend='eager')\nfor row in rows:\n    step(row).sum().backward()",
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.slow
def test_one_whole_graph_serves_every_later_call(name, script, install):
    install("lazy", LIBRARY)
    start = "import torch\nimport lazy\n\ntorch.manual_seed(0)\nnet, rows = lazy.Net(3, 8), torch.randn(4, 2, 3)\n"
    script.write_text(f"{start}{CALLS[name]}\nprint(net.bias.grad)\n")

    def plainly(**env):
        return subprocess.run(
            [sys.executable, script], env=os.environ | env, check=True, capture_output=True, text=True
        )

    expected = plainly(TORCHDYNAMO_DISABLE="1").stdout
    (fix, *_) = answer_of("advise", script, "--all")["fixes"]
    assert (fix["verified"], fix["workaround"]) == (True, False), fix["doubt"]
    apply(fix["patch"], script.parent)

    done = plainly(TORCH_LOGS="graph_breaks,graph_code")
    assert (done.stdout, done.stderr.count("TRACED GRAPH"), "Graph break" in done.stderr) == (expected, 1, False)


def test_the_stance_is_left_alone_where_threads_make_the_calls(script):
    body = "if not kept:\n    kept['mask'] = torch.arange(3)\nreturn x * kept['mask']"
    _, (case,) = cases(script, program(body, "torch.ones(3)\ntorch.zeros(3)", above="kept = {}"))
    threaded = replace(case.run, callers=tuple(replace(caller, in_thread=True) for caller in case.run.callers))

    assert [len([*eager_first_call(replace(case, run=run))]) for run in (case.run, threaded)] == [1, 0]


DIVERGENCE = """import torch
from torch.distributions import Normal, kl_divergence

@torch.compile(backend="eager")
def penalty(mean):
    return kl_divergence(Normal(mean * 2, 1.0), Normal(0.0, 1.0)).sum()

for mean in torch.ones(4, 3):
    print(penalty(mean))
"""


@pytest.mark.slow
def test_a_cache_of_torchs_own_is_filled_in_eager_mode(script):
    script.write_text(DIVERGENCE)
    assert plain_run.run(script).breaks
    (fix, *_) = answer_of("advise", script, "--all")["fixes"]
    apply(fix["patch"], script.parent)
    run = plain_run.run(script)

    assert (fix["verified"], run.error, run.graphs, run.breaks) == (True, None, 1, 0)
