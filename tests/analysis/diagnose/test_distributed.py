"""What torch's wrappers for distributed training do is expected, and what the user does within them is not."""

import functools

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Replicate, distribute_tensor, init_device_mesh
from torch.nn.parallel import DistributedDataParallel

import compdbg
from compdbg.analysis.diagnose.processes import ProcessRun, combined
from tests.support import needs_all_hooks

pytestmark = needs_all_hooks
eager = functools.partial(torch.compile, backend="eager")


@pytest.fixture
def mesh(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", store=dist.FileStore(str(tmp_path / "store"), 1), rank=0, world_size=1)
    yield init_device_mesh("cpu", (1,))
    dist.destroy_process_group()


class Tagger(nn.Module):
    def __init__(self, between=torch.tanh):
        super().__init__()
        self.first, self.second, self.between = nn.Linear(4, 4), nn.Linear(4, 2), between

    def forward(self, words):
        return self.second(self.between(self.first(words)))


def ddp(model, mesh):
    return DistributedDataParallel(model, find_unused_parameters=True)


def fsdp(model, mesh):
    fully_shard(model.second, mesh=mesh)
    return fully_shard(model, mesh=mesh)


def train(model, lengths=(3, 5, 6, 7)):
    with compdbg.record() as recording:
        for length in lengths:
            model(torch.ones(2, length, 4)).sum().backward()
    return recording


@pytest.mark.parametrize(("wrap", "name"), [(ddp, "DDP"), (fsdp, "FSDP")])
def test_a_wrappers_own_breaks_are_one_expected_finding(mesh, wrap, name):
    recording = train(eager(wrap(Tagger(), mesh)))

    (own,) = (finding for finding in recording.findings if finding.kind == "graph_break")
    assert name in own.title
    assert {finding.expected for finding in recording.findings} == {True}
    assert recording.outlook.state == "settled"


@pytest.mark.parametrize("wrap", [ddp, lambda model, mesh: fully_shard(model, mesh=mesh)], ids=["DDP", "FSDP"])
@pytest.mark.parametrize("is_compiled_first", [False, True])
def test_a_wrapper_is_blamed_just_where_torch_compiles_nothing(mesh, wrap, is_compiled_first):
    graphs, model = [], nn.Sequential(nn.Linear(4, 4), nn.ReLU())
    compile = functools.partial(torch.compile, backend=lambda graph, inputs: graphs.append(graph) or graph)
    findings = train(wrap(compile(model), mesh) if is_compiled_first else compile(wrap(model, mesh)), (3,)).findings

    assert ["nothing within" in each.title for each in findings if not each.expected] == ([] if graphs else [True])
    assert graphs or not is_compiled_first


def clipped(x):
    return x / 2 if x.max() > 9 else x


@pytest.mark.parametrize("wrap", [ddp, fsdp])
def test_the_users_break_within_a_wrapper_is_not_expected(mesh, wrap):
    first = train(eager(wrap(Tagger(clipped), mesh)), (3,)).findings[0]

    assert (first.expected, first.source.text) == (False, "return x / 2 if x.max() > 9 else x")


def test_a_dtensors_size_is_named(mesh):
    compiled = eager(lambda weight: weight.T @ weight)
    with compdbg.record() as recording:
        for width in (3, 5):
            compiled(distribute_tensor(torch.ones(2, width), mesh, [Replicate()]))

    (finding,) = recording.findings
    assert finding.title == "recompile: weight.size(1) changed, in <lambda>"
    assert (finding.sizes["weight.size(1)"], finding.expected) == (5, True)


def divergences(*ranks):
    """Each rank is a function, its options and the lengths that it is called with."""
    runs = []
    for rank, (function, options, lengths) in enumerate(ranks):
        torch._dynamo.reset()
        with compdbg.record() as recording:
            for length in lengths:
                eager(function, **options)(torch.ones(length))
        runs.append(ProcessRun(recording.run, rank=rank))
    whole = combined(runs)
    return [(finding.title, finding.expected) for finding in whole.findings if finding.kind == "divergence"], whole


def step(x):
    return x.sin() if len(x) < 50 else x.cos()


def test_ranks_whose_batches_have_other_lengths_do_not_diverge():
    found, whole = divergences((step, {}, (3, 4, 5, 6)), (step, {}, (7, 7, 9, 2)))

    assert found == []
    assert whole.outlook.state == "settled"


def test_a_size_that_turns_symbolic_on_one_rank_alone_is_expected():
    found, _ = divergences((step, {}, (3, 3)), (step, {}, (3, 4)))

    assert found == [("ranks are out of step: their compiles differ, in step", True)]


def test_ranks_diverge_where_one_keeps_recompiling_or_takes_another_branch():
    static = {"dynamic": False}

    assert divergences((step, static, (3, 3)), (step, static, (3, 4)))[0] == [
        ("ranks diverge: their compiles differ, in step", False)
    ]
    assert divergences((step, {}, (3,)), (step, {}, (60,)))[0] == [
        ("ranks diverge: their graphs differ, in step", False)
    ]


def test_ranks_diverge_where_a_collective_sends_other_sizes(mesh):
    def summed(x):
        dist.all_reduce(x)
        return x + 1

    def averaged(x):
        return summed(x.mean(0, keepdim=True))

    assert divergences((averaged, {}, (3,)), (averaged, {}, (4,)))[0] == []
    assert divergences((summed, {}, (3,)), (summed, {}, (4,)))[0] == [
        ("ranks diverge: their graphs differ, in summed", False)
    ]
