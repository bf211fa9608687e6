"""What a recording from a GPU needs, as far as a machine without one can show it."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from torch._inductor.runtime.triton_heuristics import CachingAutotuner

import compdbg
from compdbg.compilers.pytorch.internals import devices
from compdbg.compilers.pytorch.profile import device_times
from compdbg.compilers.pytorch.profile.device_times import ProfilerEvent
from compdbg.compilers.pytorch.profile.stopwatch import Owner
from compdbg.compilers.pytorch.runner.copy import samples
from compdbg.compilers.pytorch.runner.worker import obstacles, timing
from tests.compilers.pytorch.fix.support import recorded
from tests.support import needs_all_hooks


def kernels_of(recording):
    listings = (stage.listing for each in recording.compiles for stage in each.stages if stage.listing)
    return {kernel.name: kernel for listing in listings for kernel in listing.kernels}


def test_a_real_trace_gives_each_triton_kernels_configuration(shared):
    kernels = kernels_of(compdbg.load(shared / "traces" / "inductor_provenance_jit_cuda_log.txt"))
    assert kernels["triton_poi_fused_addmm_relu_sigmoid_0"].tuning.chosen == "XBLOCK=128, num_warps=4, num_stages=1"
    tuning = kernels["triton_poi_fused_mul_1"].tuning
    assert (tuning.chosen, tuning.candidates, tuning.cache, round(tuning.compile_seconds, 1)) == (None, 2, "miss", 1.7)


TRACED = """import torch
from torch._inductor import config, debug

config.log_tlparse, config.fx_graph_cache, torch._functorch.config.enable_autograd_cache = True, False, False

@torch.compile
def double(x):
    return x * 2

with debug.record_and_log_graph_execution_order():
    double(torch.ones(3))
    double(torch.ones(3))
"""


@needs_all_hooks
@pytest.mark.slow
def test_a_trace_gives_the_lines_of_kernels_their_cost_and_how_often_they_ran(tmp_path):
    (tmp_path / "job.py").write_text(TRACED)
    environment = {**os.environ, "TORCH_TRACE": "trace", "INDUCTOR_PROVENANCE": "1"}
    subprocess.run([sys.executable, "job.py"], cwd=tmp_path, env=environment, check=True)
    recording = compdbg.load(tmp_path / "trace")
    (kernel,) = kernels_of(recording).values()
    assert [(str(each), each.text) for each in kernel.sources] == [("job.py:8", "return x * 2")]
    assert recording.compiles[0].metrics["graph_runs"] == 2
    assert "estimated_compute_us" in recording.compiles[0].metrics


@needs_all_hooks
def test_a_tuner_tells_what_it_timed_and_chose(monkeypatch):
    class Launcher(SimpleNamespace):
        __hash__ = object.__hash__

    slow, fast = (Launcher(config=SimpleNamespace(kwargs={"XBLOCK": n}, num_warps=4, num_stages=1)) for n in (1, 64))
    monkeypatch.setattr(CachingAutotuner, "benchmark_all_configs", lambda tuner: {slow: 2.0, fast: 0.5})
    monkeypatch.setattr(
        CachingAutotuner, "autotune_to_one_config", lambda tuner: tuner.benchmark_all_configs() and None
    )
    with compdbg.record(cold=True) as recording:
        torch.compile(lambda x: x * 2)(torch.ones(3))
        (name,) = kernels_of(recording)
        tuner = CachingAutotuner.__new__(CachingAutotuner)
        vars(tuner).update(compile_id=recording.compiles[0].id, inductor_meta={"kernel_name": name}, launchers=[fast])
        tuner.autotune_to_one_config()
    tuning = kernels_of(recording)[name].tuning
    assert (tuning.chosen, tuning.timings[tuning.chosen]) == ("XBLOCK=64, num_warps=4, num_stages=1", 0.0005)


def test_values_on_a_device_are_not_waited_for_until_the_recording_ends(monkeypatch):
    waits = []

    def sent_home(part):
        content = part.contiguous().numpy().tobytes()
        return lambda wait: (waits.append(wait), content if wait else None)[1]

    def checked(ids):
        torch._assert_async(ids[0] == 7)
        return ids + 1

    monkeypatch.setattr(samples, "_sent_home", sent_home)
    with compdbg.record() as recording:
        torch.compile(checked, backend="eager")(torch.tensor([7, 8]))
        assert not any(waits)
    assert recording.probe().outcome == "ok"


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_a_probe_says_that_it_needs_the_recorded_gpu(monkeypatch):
    from compdbg.compilers.pytorch.runner.copy import pickling

    monkeypatch.setattr(pickling._Pickler, "_storage", lambda *_: pickling.Reduced(samples.new_storage, ("cuda:0",)))
    with compdbg.record() as recording:
        torch.compile(lambda x: x * 2, backend="eager")(torch.ones(3))
    assert recording.whatif({"x.size(0)": 5}).verdict == "recompile"
    with pytest.raises(compdbg.CompdbgError, match="made on cuda:0, and running it needs that GPU"):
        recording.probe()


def with_gpus(monkeypatch, used, **facts):
    monkeypatch.setattr(torch._C, "_cuda_hasPrimaryContext", lambda at: at in used, raising=False)
    for name, value in {"is_initialized": True, "device_count": 4, **facts}.items():
        monkeypatch.setattr(torch.cuda, name, lambda *args, value=value: value)


@pytest.mark.parametrize(("free", "room", "share"), [(2, 0, 0), (42, 5, 0.25)])
def test_workers_take_at_most_half_of_the_free_memory(free, room, share, monkeypatch):
    with_gpus(monkeypatch, {1}, max_memory_reserved=3 << 30, mem_get_info=(free << 30, 80 << 30))
    assert (devices.room_for_others(), devices.halves_of_free_memory()) == (room, {1: share})


def test_a_worker_waits_for_every_gpu_in_use_and_for_no_other(monkeypatch):
    def synchronize(at):
        waited.append(at)
        if at == 2 and len(waited) > 2:
            raise RuntimeError("CUDA error: device-side assert triggered")

    waited = []
    with_gpus(monkeypatch, {0, 2})
    monkeypatch.setattr(torch.cuda, "synchronize", synchronize)
    timing.clock()
    assert waited == [0, 2]
    assert "device-side assert" in str(obstacles.device_error())


def test_a_kernels_time_goes_to_the_line_that_launched_it_however_late_it_runs():
    first, second, python = (Owner("generated", False, "code.py", line) for line in (1, 2, 3))
    events = [
        *(ProfilerEvent("compdbg mark", 0, False, start, 0) for start in (10, 20, 30)),
        ProfilerEvent("cuLaunchKernel", 7, False, 2, 1),
        ProfilerEvent("aten::cumsum", 7, False, 11, 5),
        ProfilerEvent("cudaLaunchKernel", 8, False, 12, 1),
        ProfilerEvent("triton_poi_fused_0", 7, True, 15, 40),
        ProfilerEvent("scan", 8, True, 55, 4),
    ]
    kernels = device_times.by_owner(events, [first, second, python])
    assert kernels == {first: 40, second: 4}
    times = device_times.DeviceTimes(kernels, {first: 9, second: 9, python: 1}, False).within(50)
    assert times == {first: 40, second: 4, python: 1, Owner("wrappers", False): 5}


@pytest.mark.parametrize("moved", ["model = Net().double()", "model = Net()\nmodel.to(torch.float64)"])
def test_a_reproducer_keeps_the_dtype_of_the_model(moved, tmp_path):
    text = (
        "class Net(torch.nn.Module):\n"
        "    def __init__(self):\n        super().__init__()\n        self.layer = torch.nn.Linear(4, 4)\n"
        "    def forward(self, x):\n        return self.layer(x).sum().item()\n"
        f"{moved}\ntorch.compile(model, backend='eager')(torch.ones(2, 4, dtype=torch.float64))\n"
    )
    recording = recorded(tmp_path / "job.py", text)
    recording.save(tmp_path / "a.compdbg")
    compdbg.load(tmp_path / "a.compdbg").save(tmp_path / "repro.py")
    assert "target = Net().to(torch.float64)" in (tmp_path / "repro.py").read_text()
