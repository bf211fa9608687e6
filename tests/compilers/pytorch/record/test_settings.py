"""torch.compile as it is used in real jobs."""

import gc
import subprocess
import sys
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

import compdbg
from compdbg.compilers.pytorch.record import support
from tests.support import needs_all_hooks

DDP = """\
import torch
import torch.distributed as dist

dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 2))
step = torch.compile(lambda x: model(x).square().mean(), backend="aot_eager")
for rows in (3, 3 + dist.get_rank()):
    step(torch.ones(rows, 4)).backward()
dist.destroy_process_group()
"""


def faults(recording):
    return [note for note in recording.run.notes if "compdbg failed" in note]


def test_each_rank_under_torchrun_saves_its_own_bundle(tmp_path):
    (tmp_path / "train.py").write_text(DDP)
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    local = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    subprocess.run([*launcher, *local, "-m", "compdbg", "run", "train.py"], cwd=tmp_path, check=True, timeout=600)

    ranks = [compdbg.load(tmp_path / f"train.rank{rank}.compdbg") for rank in (0, 1)]
    assert [[each.sizes for each in rank.findings if each.kind == "recompile"] for rank in ranks] == [
        [],
        [{"x.size(0)": 4}],
    ]
    assert [faults(rank) for rank in ranks] == [[], []]


def test_compiles_from_several_threads_belong_to_their_own_calls():
    functions = [lambda a: a + 1, lambda b: b * 2, lambda c: c - 3]
    with compdbg.record() as recording, ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda each: torch.compile(each, backend="eager")(torch.ones(2)), functions))

    made = {compile.call: compile for compile in recording.compiles}
    assert sorted(call.inputs[0].name for call in recording.calls) == ["a", "b", "c"]
    assert [made[call.number].stages[0].graph.nodes[0].op for call in recording.calls] == [
        call.inputs[0].name for call in recording.calls
    ]


@torch.library.custom_op("compdbg_tests::doubled", mutates_args=())
def doubled(x: torch.Tensor) -> torch.Tensor:
    return x.repeat(2)


@doubled.register_fake
def _(x):
    return x.new_empty(x.size(0) * 2 if x.size(0) < 8 else x.size(0))


@needs_all_hooks
def test_a_custom_op_with_a_wrong_fake_kernel_is_blamed(no_disk_cache):
    def repeat(x):
        return doubled(x)

    compiled = torch.compile(repeat, dynamic=True)
    with pytest.raises(AssertionError), compdbg.record() as recording:
        for length in (4, 9):
            compiled(torch.ones(length))

    error, recompile = recording.findings
    assert (error.stage, error.op, error.call) == ("runtime", "compdbg_tests.doubled.default", 2)
    assert error.source.text == recompile.source.text == "return doubled(x)"
    assert [recording.whatif({"x": (length,)}).verdict for length in (5, 9)] == ["reuse", "error"]


class Doubles(nn.Module):
    def forward(self, x):
        return x * 2 if x.size(0) > 4 else x


@pytest.mark.parametrize("strict", [False, pytest.param(True, marks=needs_all_hooks)])
def test_torch_export_works_the_same_and_its_failure_is_a_finding(strict):
    dynamic = {"x": {0: torch.export.Dim("rows", min=6, max=64)}}
    with compdbg.record() as recording:
        exported = torch.export.export(Doubles(), (torch.ones(8),), dynamic_shapes=dynamic, strict=strict)
    assert exported.module()(torch.ones(10)).shape == (10,)
    assert (faults(recording), recording.findings) == ([], ())
    assert "forward" in [compile.function for compile in recording.compiles]

    with pytest.raises(torch._dynamo.exc.UserError), compdbg.record() as recording:
        torch.export.export(
            Doubles(), (torch.ones(8),), dynamic_shapes={"x": {0: torch.export.Dim("rows")}}, strict=strict
        )
    finding = recording.findings[0]
    assert (finding.kind, finding.stage, finding.sizes) == ("error", "guard", {"x.size(0)": 8})
    assert finding.source.text.startswith("return x * 2 if")


@pytest.mark.slow
def test_aot_inductor_is_recorded(tmp_path):
    exported = torch.export.export(nn.Sequential(nn.Linear(4, 4), nn.ReLU()), (torch.ones(3, 4),))
    with compdbg.record() as recording:
        package = torch._inductor.aoti_compile_and_package(exported, package_path=str(tmp_path / "model.pt2"))

    assert torch._inductor.aoti_load_package(package)(torch.ones(3, 4)).shape == (3, 4)
    assert faults(recording) == []
    assert {"Post-grad graph", "Generated code"} <= {stage.title for stage in recording.compiles[0].stages}


@pytest.mark.slow
def test_a_hundred_thousand_calls_keep_memory_bounded_and_no_tensor_alive():
    compiled = torch.compile(lambda x, step: x + step, backend="eager", dynamic=True)

    def run(steps):
        for step in steps:
            compiled(x := torch.ones(2 + step % 7), step)
        return weakref.ref(x)

    with compdbg.record() as recording:
        run(range(2, 90_002))
        tracemalloc.start()
        last = run(range(90_002, 100_002))
        gc.collect()
        sys._clear_type_cache()  # torch 2.8's guards fill its fixed number of slots with names of attributes.
        grown = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        assert last() is None

    assert grown < 50_000, "ten thousand more calls should leave less than five bytes each"
    assert recording.run.call_count == 100_000
    assert len(recording.calls) < 300


def test_a_torch_that_is_too_old_gets_a_clear_message(monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.4.1+cu121")
    with pytest.raises(compdbg.CompdbgError, match=r"needs torch 2\.8 or later, not 2\.4\.1"):
        support.require_torch()
