"""Values that come from a device, and a device that fails before it has sent them."""

import pytest
import torch

import compdbg
from compdbg.compilers.pytorch.runner.copy import samples, transfers
from compdbg.compilers.pytorch.runner.tasks import history
from compdbg.model.identity import Identity


@pytest.mark.parametrize("dtype", [torch.bool, torch.int64, torch.bfloat16, torch.complex64])
@pytest.mark.parametrize("shape", [(), (4,), (3, 5)])
def test_a_transfer_gives_the_bytes_in_order(dtype, shape):
    part = (torch.rand(shape, generator=torch.Generator().manual_seed(0)) * 9).to(dtype).t()
    content = transfers.Transfer(part).fetch(False)
    assert torch.equal(torch.frombuffer(bytearray(content), dtype=dtype).view(part.shape), part)


def test_a_buffer_serves_again_only_once_its_transfer_is_gone():
    with torch.inference_mode():
        first, second = (transfers.Transfer(torch.full((1000,), value, dtype=torch.uint8)) for value in (1, 2))
    address = first._buffer.data_ptr()
    del first
    third = transfers.Transfer(torch.full((900,), 3, dtype=torch.uint8))
    assert (third._buffer.data_ptr(), third.fetch(True), second.fetch(True)) == (address, b"\3" * 900, b"\2" * 1000)


def test_a_copy_that_the_device_never_made_gives_no_values(monkeypatch):
    transfers.Transfer(torch.ones(7))
    monkeypatch.setattr(torch.Tensor, "copy_", lambda *args, **kwargs: None)
    assert transfers.Transfer(torch.ones(7)).fetch(True) is None


def test_a_probe_starts_from_the_last_call_whose_values_came(monkeypatch):
    def sent_home(part):
        return (lambda wait: None) if is_dead else transfers.Transfer(part).fetch

    def looked_up(ids, start):
        return torch.arange(64)[start + torch.arange(len(ids))]

    monkeypatch.setattr(samples, "_sent_home", sent_home)
    compiled, is_dead = torch.compile(looked_up, backend="eager", dynamic=True), False
    with compdbg.record() as recording:
        compiled(torch.ones(16), torch.tensor(8))
        is_dead = True
        compiled(torch.ones(20), torch.tensor(8))

    assert [recording.probe({"ids.size(0)": size}).outcome for size in (56, 57)] == ["ok", "invalid"]


@pytest.mark.parametrize("is_late", [True, False])
def test_a_call_that_only_heard_of_a_devices_assertion_need_not_fail_again(is_late):
    step = history.Step(4, "f", 4, expected=history.Seen(Identity("error", stage="runtime"), (), is_late=is_late))
    assert (history.compare(step, history.Seen(None, ()))[0] is None) is is_late
