import gc
import threading
import weakref

import pytest
import torch
from torch import nn

import compdbg
from compdbg.compilers.pytorch.internals.tensors import form_of
from compdbg.compilers.pytorch.runner.copy import pickling, samples


def test_a_recording_keeps_no_tensor_alive_and_changes_none():
    model = nn.Sequential(nn.Linear(6, 6), nn.BatchNorm1d(6)).eval()
    x = torch.randn(4, 6)
    tensors = [x, *model.parameters(), *model.buffers()]
    versions, random_state = [each._version for each in tensors], torch.get_rng_state()
    with compdbg.record() as recording:
        torch.compile(model, backend="eager")(x)
    assert [each._version for each in tensors] == versions
    assert torch.equal(torch.get_rng_state(), random_state)
    assert all(each.grad is None for each in tensors)
    alive = [weakref.ref(each) for each in (model, *tensors)]
    del model, x, tensors
    torch._dynamo.reset()
    gc.collect()
    assert not any(each() is not None for each in alive)
    assert recording.program.copy.has_call(1)


def test_large_tensors_keep_only_a_corner():
    model, data = nn.Linear(4096, 4096), torch.randn(4096, 4096)
    with compdbg.record() as recording, torch.no_grad():
        torch.compile(model, backend="eager")(data[100:228])
    kept = sum(len(content) for name, content in recording.program.copy.parts().items() if name.endswith(".values"))
    assert pickling.WHOLE_BYTES <= kept <= pickling.WHOLE_BYTES + 2 * pickling.CORNER_BYTES


def test_a_model_is_copied_once_however_many_calls_take_it():
    model = nn.Linear(64, 64)
    compiled = torch.compile(lambda model, x: model(x), backend="eager", dynamic=True)
    with compdbg.record() as recording:
        for rows in range(2, 12):
            compiled(model, torch.ones(rows, 64))
    parts = recording.program.copy.parts()
    assert sum(len(content) for name, content in parts.items() if name.startswith("state")) < 2 * model.weight.nbytes


def test_what_cannot_be_pickled_does_not_stop_a_probe(tmp_path):
    model = nn.Linear(3, 3)
    with (tmp_path / "log").open("w") as model.log, compdbg.record() as recording:
        model.lock, model.batches = threading.Lock(), (each for each in range(3))
        torch.compile(model, backend="eager")(torch.ones(2, 3))
    assert recording.probe({"input.size(0)": 5}).verified


def test_a_program_that_is_too_large_says_so_and_still_runs(monkeypatch):
    monkeypatch.setattr(pickling, "MAX_PICKLE_BYTES", 1 << 20)
    model = nn.Linear(3, 3)
    vars(model).update({f"chapter{number}": bytes(1 << 16) for number in range(20)})
    with compdbg.record() as recording:
        assert torch.compile(model, backend="eager")(torch.ones(2, 3)).shape == (2, 3)
    with pytest.raises(compdbg.CompdbgError, match=r"cannot be probed.*more than 1 MiB"):
        recording.probe()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64, torch.bool, torch.complex64])
@pytest.mark.parametrize("view", [lambda x: x, lambda x: x.T, lambda x: x[1:, ::2], lambda x: x[:1].expand(3, 6)])
def test_a_tensor_comes_back_with_its_layout_and_values(dtype, view):
    tensor, values = view((torch.arange(24).view(4, 6) % 5).to(dtype)), bytearray()
    corner = samples.take_corner(tensor, 1 << 10, values, [])
    copy = samples.build(form_of(tensor), samples.corner_values(corner, dtype, bytes(values)))
    assert form_of(copy)._replace(base=None) == form_of(tensor)._replace(base=None)
    assert torch.equal(copy, tensor)


def test_repeated_values_keep_masks_exact_and_measurements_apart():
    mask = torch.tensor([0.0, float("-inf"), 1.0])
    assert torch.equal(samples.tiled(mask, (7,), vary=True), mask.repeat(3)[:7])
    repeated = samples.tiled(torch.tensor([0.25, 0.5]), (10,), vary=True)
    assert len(repeated.unique()) == 10
    assert 0 < repeated.min() <= repeated.max() <= 0.5
