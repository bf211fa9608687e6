"""As much of torch's own code for CUDA graphs as runs without a GPU. tests/cuda has the real thing."""

import pytest
import torch
from torch._inductor import cudagraph_trees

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
