"""As much of torch's own code for CUDA graphs as runs without a GPU. tests/cuda has the real thing."""

import io
import logging
from unittest import mock

import pytest
import torch
from torch._dynamo.backends.common import aot_autograd
from torch._inductor import compile_fx, cudagraph_trees, cudagraph_utils, output_code, scheduler
from torch.multiprocessing.reductions import StorageWeakRef

import compdbg
from compdbg.compilers.pytorch.check import captured, checker, sandbox
from compdbg.process import clones
from tests.compilers.pytorch.logs.support import load
from tests.support import needs_all_hooks


def update(x):
    return x.tanh() + 1


def test_a_live_recording_has_a_skipped_graph_with_its_line_and_its_cure():
    with torch.no_grad(), compdbg.record() as recording:
        torch.compile(update, backend="cudagraphs")(torch.ones(3))
    (finding,) = recording.findings
    assert (finding.kind, "cpu device" in finding.message) == ("cudagraphs_skipped", True)
    assert finding.source.text == "return x.tanh() + 1"
    assert "on the GPU" in finding.hints[0]


@pytest.mark.parametrize(("lengths", "kinds"), [(4, []), (12, ["cudagraphs_per_size"])])
def test_a_graph_that_is_recorded_for_each_size_is_found(lengths, kinds, monkeypatch):
    monkeypatch.setattr(cudagraph_trees, "cudagraphify", lambda model, inputs, *rest, **named: (model, model(inputs)))

    def backend(graph, inputs):
        plain = [3 if isinstance(each, torch.SymInt) else each for each in inputs]
        replayed = cudagraph_trees.cudagraphify_impl(lambda given: graph(*given), plain, [])
        return lambda *given: replayed(list(given))

    compiled = torch.compile(update, backend=backend, dynamic=True)
    with compdbg.record() as recording:
        for length in [*range(2, 2 + lengths)] * 2:
            compiled(torch.ones(length))
    assert (len(recording.compiles), recording.compiles[0].cudagraphs_recorded) == (1, lengths)
    assert [each.kind for each in recording.findings] == kinds
    assert all(
        each.source.text == "compiled(torch.ones(length))" and "x.size(0)" in each.sizes for each in recording.findings
    )


@torch.library.custom_op("test_cuda_graphs::unsafe", mutates_args=(), tags=(torch.Tag.cudagraph_unsafe,))
def unsafe(x: torch.Tensor) -> torch.Tensor:
    return x + 1


unsafe.register_fake(torch.empty_like)


def with_unsafe_op(x):
    y = x.sin() @ x
    z = unsafe(y)
    return z.cos() @ x


def with_size_from_data(x):
    y = x.sin() @ x
    z = y.nonzero()
    return y @ x + z.sum()


@pytest.fixture
def cpu_as_gpu(monkeypatch):
    """Inductor cuts and wraps the code as it would for a GPU. Only the recording itself is left out."""

    def prepare(graph, *args):
        graph.device_idxs = [0]

    post_compile = output_code.cudagraph_partition_post_compile
    monkeypatch.setattr(scheduler.BaseSchedulerNode, "is_gpu", lambda node: True)
    monkeypatch.setattr(cudagraph_utils, "check_lowering_disable_cudagraph", lambda devices: None)
    monkeypatch.setattr(compile_fx, "cudagraphify", lambda model, *args, **kwargs: model)
    monkeypatch.setattr(
        output_code, "cudagraph_partition_post_compile", lambda *args: prepare(args[1]) or post_compile(*args)
    )


def cut(function, cold=True):
    torch.compiler.reset()
    with compdbg.record(cold=cold) as recording:
        torch.compile(function, mode="reduce-overhead", fullgraph=True)(torch.ones(4, 4))
    assert not any("failed" in note for note in recording.run.notes)
    return recording


@needs_all_hooks
@pytest.mark.usefixtures("cpu_as_gpu")
@pytest.mark.parametrize(
    ("function", "reason", "line", "cure"),
    [
        (with_unsafe_op, "CUDAGraph-unsafe custom ops", "z = unsafe(y)", "Move this op"),
        (with_size_from_data, "unbacked binding ops", "z = y.nonzero()", "Keep the number in a tensor"),
    ],
)
def test_a_cut_that_torch_does_not_tell_of_has_its_reason_and_its_line(function, reason, line, cure, tmp_path):
    recording = cut(function)
    recording.save(tmp_path / "cut.compdbg")
    for (finding,) in (recording.findings, compdbg.load(tmp_path / "cut.compdbg").findings):
        assert (finding.kind, finding.message, finding.source.text) == ("cudagraphs_skipped", reason, line)
        assert "The rest is 2 CUDA graphs" in finding.explanation
        assert finding.hints[0].startswith(cure)


@needs_all_hooks
@pytest.mark.usefixtures("cpu_as_gpu")
def test_a_cut_in_code_from_the_disk_cache_is_found_and_its_reason_is_not_guessed(tmp_path):
    for function, ops in ((with_unsafe_op, ["torch.ops.test_cuda_graphs.unsafe.default"]), (update, [])):
        with torch.compiler.config.patch(cache_key_tag=str(tmp_path)):
            _, recording = (cut(function, cold=False) for _ in range(2))
        assert recording.compiles[0].cache == "hit"
        assert [each.op for each in recording.findings] == ops
        assert all("unknown" in each.explanation and "`--cold`" in each.hints[0] for each in recording.findings)


@needs_all_hooks
@pytest.mark.usefixtures("cpu_as_gpu")
def test_a_graph_that_torch_silently_gives_up_is_a_skip():
    with torch._inductor.config.patch(force_disable_cudagraph_TESTING_ONLY=True):
        (finding,) = cut(update).findings
    assert finding.message == "skipping cudagraphs due to force_disable_cudagraph_TESTING_ONLY"


@needs_all_hooks
@pytest.mark.usefixtures("cpu_as_gpu")
def test_torchs_own_log_of_the_cuts_gives_the_same_finding(tmp_path, monkeypatch):
    def log_as_for_a_gpu(*args, log=scheduler.Scheduler._log_graph_partitions):
        with mock.patch.object(scheduler, "is_gpu", return_value=True):
            log(*args)

    monkeypatch.setattr(scheduler.Scheduler, "_log_graph_partitions", log_as_for_a_gpu)
    torch._logging.set_logs(cudagraphs=True)
    handler = logging.StreamHandler(text := io.StringIO())
    handler.setFormatter(torch._logging._internal.TorchLogsFormatter())
    scheduler.cudagraphs_log.addHandler(handler)
    try:
        (live,) = cut(with_unsafe_op).findings
    finally:
        scheduler.cudagraphs_log.removeHandler(handler)
        torch._logging.set_logs()
    (logged,) = load(tmp_path, text.getvalue()).findings
    assert (logged.explanation, logged.source.line) == (live.explanation, live.source.line)


def test_a_program_on_the_cpu_has_no_cuts():
    assert cut(with_unsafe_op).findings == ()


@pytest.mark.parametrize(
    ("status", "cure"),
    [
        ("StaticInputIdxMismatch", "Keep weights"),
        ("CudagraphManagedIdxMismatch", "Let go of"),
        ("ExpectedDeadIndicesBeforeGraphMismatch", "Let go of"),
    ],
)
def test_the_limit_on_recordings_blames_weights_only_if_they_moved(status, cure, tmp_path):
    text = (
        "W0101 00:00:00.000000 7 torch/_inductor/cudagraph_utils.py:1] [0/0] [__cudagraphs] skipping cudagraph due to "
        "function 1 exceeding max re-recording limit (=128) on cudagraph node 0 due to "
        f"{cudagraph_utils.CheckInvariantStatus[status]}.\n"
    )
    (finding,) = load(tmp_path, text).findings
    assert finding.hints[0].startswith(cure)


def spoiling(graph, inputs):
    """As with CUDA graphs, a backward pass fails while the gradients of the one before are alive."""
    alive = []

    def backward(graph, inputs):
        def run(given):
            assert all(each.expired() for each in alive), "a gradient has been overwritten"
            results = graph(*given)
            alive[:] = [StorageWeakRef(each.untyped_storage()) for each in results if each is not None]
            return results

        run._boxed_call = True
        return run

    forward = torch._functorch.aot_autograd.make_boxed_compiler(lambda graph, inputs: graph)
    return aot_autograd(fw_compiler=forward, bw_compiler=backward)(graph, inputs)


def test_a_worker_drops_the_gradients_as_the_program_did():
    model = torch.nn.Linear(4, 4)
    compiled = torch.compile(lambda x: model(x) * 2, backend=spoiling)
    with compdbg.record() as recording:
        for size in (2, 3, 4):
            compiled(torch.ones(size, 4)).sum().backward()
            model.zero_grad()
    probe = recording.probe({"x.size(0)": 5})
    assert (probe.outcome, probe.verified, recording.profile().verified) == ("ok", True, True)


def test_a_log_tells_of_both(tmp_path):
    head = "W0101 00:00:00.000000 7 torch/_inductor/cudagraph_utils.py:1] [0/0] [__cudagraphs]"
    skipped = (
        f"{head} skipping cudagraphs due to mutated inputs (1 instances). Found from : \n"
        f'{head}    File "/srv/job.py", line 8, in update\n{head}     running.mul_(0.9)\n'
        f"{head.replace('py:1]', 'py:2]')} "
        "CUDAGraph supports dynamic shapes by recording a new graph. We have observed 9 distinct sizes.\n"
    )
    found = {each.kind: each for each in load(tmp_path, skipped).findings}
    assert found.keys() == {"cudagraphs_skipped", "cudagraphs_per_size"}
    assert str(found["cudagraphs_skipped"].source) == "job.py:8"


@needs_all_hooks
def test_an_output_that_is_read_too_late_has_the_line_that_read_it_and_the_one_that_made_it():
    line = update.__code__.co_firstlineno + 1
    message = cudagraph_trees.CUDAGraphTreeManager.format_dealloc_msg(f'File "{__file__}", line {line}, in update')
    with pytest.raises(RuntimeError), compdbg.record() as recording:
        torch.compile(update, backend="eager")(torch.ones(3))
        # Only a build for CUDA can poison a tensor, so its error is raised in the reader's place.
        raise RuntimeError(message)
    (finding,) = recording.findings
    assert "overwritten" in finding.title
    assert (finding.source.text, "Clone" in finding.hints[0]) == ("raise RuntimeError(message)", True)


def test_a_devices_assertion_is_not_laid_on_the_line_that_only_met_it():
    with pytest.raises(RuntimeError), compdbg.record() as recording:
        torch.compile(update, backend="eager")(torch.ones(3))
        raise RuntimeError("CUDA error: device-side assert triggered")
    (finding,) = recording.findings
    assert (finding.source, "reports that late" in finding.explanation) == (None, True)


@needs_all_hooks
@pytest.mark.parametrize("in_worker", [True, False])
def test_the_check_never_runs_the_programs_own_cuda_graph_again(monkeypatch, in_worker):
    monkeypatch.setattr(clones, "can_clone", lambda: False)
    monkeypatch.setattr(checker, "Sandbox", lambda disposable: sandbox.Sandbox(in_worker))
    monkeypatch.setattr(captured, "_is_replayed", lambda backend, args: True)
    runs, call = [], torch._inductor.output_code.CompiledFxGraph.__call__
    counted = torch._dynamo.disable(lambda graph, inputs: runs.append(graph) or call(graph, inputs))
    monkeypatch.setattr(torch._inductor.output_code.CompiledFxGraph, "__call__", counted)
    with compdbg.record(check=True) as recording:
        torch.compile(update, mode="reduce-overhead")(torch.ones(3))
    assert (recording.findings, recording.run.compared) == ((), int(in_worker))
    assert (len(runs) > 1) == in_worker
    assert sum(each is runs[0] for each in runs) == 1
