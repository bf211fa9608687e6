"""A worker's large weights share their pages, and behave as if they did not."""

import sys

import pytest
import torch
from torch import nn

import compdbg
from compdbg.compilers.pytorch.check import copies, images, room
from compdbg.compilers.pytorch.runner.copy.loading import Loader
from compdbg.compilers.pytorch.runner.copy.pickling import Writer
from compdbg.compilers.pytorch.runner.copy.program import Program
from compdbg.compilers.pytorch.runner.copy.saved_names import NAMES
from compdbg.errors import CompdbgError
from tests.compilers.pytorch.judge.support import other_inputs
from tests.support import needs_all_hooks

pytestmark = [needs_all_hooks, pytest.mark.skipif(sys.platform != "linux", reason="only Linux shares them")]


def kept(*weights):
    model, program = nn.ParameterList(weights), Program.new()
    Writer(program).write_call(1, (model,), [model])
    return program


def loaded(program):
    return list(Loader(program, NAMES).call(1)[0])


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.randn(1024, 1024),
        lambda: torch.randn(1024, 512).t(),
        lambda: torch.randn(2048, 768).bfloat16(),
        lambda: torch.randn(3, 512, 1024),
        lambda: torch.randn(256, 256, 3, 3).contiguous(memory_format=torch.channels_last),
    ],
)
def test_a_shared_weight_has_the_values_and_the_layout_of_one_that_is_not(make, monkeypatch):
    program = kept(original := nn.Parameter(make()))
    (shared,) = loaded(program)
    monkeypatch.setattr(images, "is_worthwhile", lambda *_: False)
    (plain,) = loaded(program)
    assert (images.repeats_pages(shared), images.repeats_pages(plain)) == (True, False)
    assert torch.equal(shared, plain)
    assert (shared.stride(), shared.requires_grad) == (original.stride(), True)


@pytest.mark.parametrize("shape", [(1000, 1000), (4099, 301)])
def test_a_weight_whose_rows_are_no_whole_pages_is_shared_too(shape):
    (weight,) = loaded(kept(original := nn.Parameter(torch.randn(shape))))
    assert images.repeats_pages(weight)
    assert torch.equal(weight[:16, :16], original[:16, :16])
    assert all((weight[:128] == row).all(1).any() for row in weight[-3:])


@pytest.mark.parametrize("mappings", [images.MAX_MAPPINGS, 0])
@torch.no_grad()
def test_a_write_reaches_no_repeat_and_no_other_copy(monkeypatch, mappings):
    monkeypatch.setattr(images, "MAX_MAPPINGS", mappings)
    program = kept(nn.Parameter(torch.randn(1024, 1024)))
    (written,), (other,) = loaded(program), loaded(program)
    before, snapshot = written.clone(), copies.copy_of(written)
    written[0, 0] = 1e9
    assert int((written != before).sum()) == 1
    assert all(torch.equal(copy, before) for copy in (other, snapshot, *loaded(program)))
    assert torch.equal(copies.copy_of(written), written)


def test_weights_that_lie_in_one_buffer_still_do():
    buffer = torch.randn(2, 1024, 512)
    first, second = loaded(kept(*(nn.Parameter(part) for part in buffer)))
    assert first.untyped_storage().data_ptr() == second.untyped_storage().data_ptr()
    assert torch.equal(torch.stack([first, second])[:, :8, :8], buffer[:, :8, :8])


def test_timing_gets_pages_of_its_own_with_the_same_values():
    (weight,) = loaded(kept(nn.Parameter(torch.randn(1024, 1024))))
    before, version = weight.detach().clone(), weight._version
    images.give_own_pages(weight)
    assert (images.repeats_pages(weight), torch.equal(weight, before), weight._version) == (False, True, version)


def test_gradients_that_cannot_fit_are_refused_in_one_line(monkeypatch):
    monkeypatch.setattr(room, "TRIFLE_BYTES", 0)
    monkeypatch.setattr(room, "free_bytes", lambda device: 1 << 20)
    loader = Loader(kept(nn.Parameter(torch.randn(1024, 1024))), NAMES)
    loader.call(1)
    with pytest.raises(CompdbgError, match=r"^the model is too large to run here: in a worker, the gradients .*cpu$"):
        loader.require_room_to_train()


def test_a_probe_compares_a_call_that_writes_its_shared_weight():
    layer = nn.Linear(1024, 1024)

    def decay(x):
        layer.weight.data.mul_(0.5)
        return layer(x)

    with compdbg.record() as recording, torch.no_grad():
        torch.compile(decay, backend="aot_eager")(torch.ones(2, 1024))
    outcome = recording.probe({"x.size(0)": 5})
    assert (outcome.outcome, outcome.verified) == ("ok", True)
    assert "match eager mode's" in outcome.message


@pytest.mark.parametrize(("new", "is_wrong"), [("table[-1] += x", False), ("table[-1] += x.abs()", True)])
def test_the_judge_sees_what_an_edit_writes_to_a_large_tensor(new, is_wrong):
    text = "import torch\ntable = torch.zeros(600, 512)\nexample = lambda: (torch.rand(512),)\n"
    text += "def f(x):\n    {}\n    return x + 1\n"
    found = other_inputs(text.format("table[-1].add_(x)"), text.format(new))
    assert (found.counterexample is not None) is is_wrong


def test_a_call_with_shared_weights_is_profiled():
    with compdbg.record() as recording, torch.no_grad():
        torch.compile(nn.Linear(1024, 1024), backend="aot_eager")(torch.ones(2, 1024))
    assert recording.profile().compiled_seconds
