"""Large weights are lent to the check, not copied. Whoever writes to one, no answer is wrong."""

import os
import threading
from collections import Counter

import pytest
import torch
from torch import nn

import compdbg
from compdbg.compilers.pytorch.check import copies, images, loans, room, sandbox
from compdbg.compilers.pytorch.check.arithmetic import Noisy, Wide
from compdbg.compilers.pytorch.check.tolerance import differences
from tests.support import needs_all_hooks

pytestmark = [needs_all_hooks, pytest.mark.skipif(bool(sandbox.no_clone()), reason="the process cannot be cloned")]

WIDTH = 512
"""A square of float32 with this side is just large enough."""


@pytest.fixture(autouse=True)
def nothing_is_a_trifle(monkeypatch):
    for module in (copies, loans, room):
        monkeypatch.setattr(module, "TRIFLE_BYTES", 0)


@pytest.fixture
def copied(monkeypatch):
    """The addresses of the large tensors that this process copies."""
    addresses, copy = [], images.Shelf.copy
    monkeypatch.setattr(images.Shelf, "copy", lambda self, flat: addresses.append(flat.data_ptr()) or copy(self, flat))
    return addresses


def checked(function, backend="aot_eager", calls=1):
    compiled = torch.compile(function, backend=backend)
    with compdbg.record(check=True) as recording, torch.no_grad():
        for _ in range(calls):
            compiled(torch.ones(2, WIDTH))
    return recording


def gaps(recording):
    return " ".join(note for note in recording.run.notes if "eager mode" in note or "compdbg failed" in note)


def wrong(recording):
    return [finding for finding in recording.findings if finding.kind == "wrong_result"]


def looks(tensor):
    storage = tensor.untyped_storage()
    return tensor._version, tensor.data_ptr(), storage._cdata, storage.resizable(), torch._C._is_cow_tensor(tensor)


def off_by_one(graph, inputs):
    return lambda *arguments: [result + 1 for result in graph(*arguments)]


@pytest.mark.parametrize(("backend", "faults"), [("aot_eager", 0), (off_by_one, 1)])
def test_weights_that_are_only_read_are_neither_copied_nor_touched(copied, backend, faults):
    model = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, 2 * WIDTH))
    before = [looks(weight) for weight in model.parameters()]
    recording = checked(model, backend)
    assert (copied, gaps(recording), recording.run.compared, len(wrong(recording))) == ([], "", 1, faults)
    assert [looks(weight) for weight in model.parameters()] == before


@pytest.mark.parametrize("write", [lambda w: w.neg_(), lambda w: w.data.mul_(2), lambda w: w[3].add_(1)])
def test_only_the_weight_that_a_graph_writes_is_copied(copied, write):
    first, second = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)
    expected = second.weight.detach().clone()
    write(expected)

    def step(x):
        write(second.weight)
        return second(first(x))

    recording = checked(step)
    assert (set(copied), gaps(recording), wrong(recording)) == ({second.weight.data_ptr()}, "", [])
    assert recording.run.compared == 1
    assert torch.equal(second.weight, expected)


@pytest.mark.parametrize("in_thread", [False, True])
def test_an_unforeseen_write_costs_one_comparison_and_is_no_fault(in_thread):
    layer = nn.Linear(WIDTH, WIDTH)
    array, program, pending = layer.weight.detach().numpy(), os.getpid(), [lambda: array.__imul__(-1)]

    def scribbling(graph, inputs):
        def run(*arguments):
            results = graph(*arguments)
            if pending and os.getpid() == program:
                thread = threading.Thread(target=pending.pop())
                thread.start() if in_thread else thread.run()
                while thread.is_alive():
                    thread.join()
            return results

        return run

    recording = checked(layer, scribbling, calls=2)
    assert (wrong(recording), recording.run.compared) == ([], 1)
    assert loans.WRITTEN in gaps(recording)


def test_a_write_that_only_eager_mode_makes_is_a_fault_and_stays_in_the_clone():
    layer = nn.Linear(WIDTH, WIDTH)
    before = layer.weight.detach().clone()

    def step(x):
        result = layer(x)
        if not torch.compiler.is_compiling():
            layer.weight.neg_()
        return result

    recording = checked(step)
    assert gaps(recording) == ""
    (finding,) = wrong(recording)
    assert "weight` after the call" in finding.message
    assert torch.equal(layer.weight, before)


def test_gradients_are_compared_with_the_weights_from_before_the_optimizers_step():
    layer = nn.Linear(WIDTH, WIDTH)
    compiled, optimizer = torch.compile(layer, backend="aot_eager"), torch.optim.SGD(layer.parameters(), lr=0.1)
    with compdbg.record(check=True) as recording:
        for _ in range(2):
            compiled(torch.ones(2, WIDTH)).square().mean().backward()
            optimizer.step()
    assert (gaps(recording), wrong(recording), recording.run.compared) == ("", [], 2)


def test_a_model_that_fills_the_memory_is_compared_unless_it_has_to_be_copied(monkeypatch):
    monkeypatch.setattr(room, "free_bytes", lambda device: WIDTH * WIDTH)
    layer = nn.Linear(WIDTH, WIDTH)
    assert gaps(checked(layer)) == ""
    recording = checked(lambda x: x @ layer.weight.mul_(2))
    assert (recording.run.compared, wrong(recording)) == (0, [])
    assert "would not fit in the free memory of cpu" in gaps(recording)


def test_each_thaw_is_private_and_no_file_stays_open():
    def open_files():
        return Counter(os.path.realpath(entry) for entry in os.scandir("/proc/self/fd"))

    # A file that an earlier test left may be closed meanwhile.
    weight, files = torch.randn(WIDTH, WIDTH + 1), open_files()
    before, frozen = weight.clone(), copies.Frozen([weight])
    weight.zero_()
    frozen.thaw()[id(weight)].tensor.add_(1)
    assert torch.equal(frozen.thaw()[id(weight)].tensor, before)
    del frozen
    assert not open_files() - files


@pytest.mark.parametrize("make", [Wide, lambda: Noisy(3)])
def test_weights_that_are_converted_as_they_are_read_give_the_same_results(make):
    weight, x = torch.randn(3 * WIDTH, 2 * WIDTH), torch.randn(2, 2 * WIDTH)
    frozen, results = copies.Frozen([weight, x]), []
    for may_defer in (True, False):
        arithmetic = make()
        arithmetic.may_defer = may_defer
        thawed = frozen.thaw(arithmetic, gradients=False)
        assert bool(arithmetic.deferred) is may_defer
        with arithmetic:
            results.append(thawed[id(x)].tensor @ thawed[id(weight)].tensor.t())
    assert torch.equal(*results)


def test_a_run_that_writes_to_a_weight_has_it_converted_from_the_start():
    weight, sums = torch.ones(WIDTH, WIDTH), []
    frozen = copies.Frozen([weight])

    def rerun(arithmetic):
        copy = frozen.thaw(arithmetic, gradients=False)[id(weight)].tensor
        with arithmetic:
            copy.add_(1)
            sums.append(copy[0, :4].sum())
        return {"sum": sums[-1]}

    assert differences({"sum": torch.tensor(4.0)}, {"sum": torch.tensor(8.0)}, ["sum"], rerun)
    assert (sums[0].item(), sums[0].dtype) == (8, torch.float64)
