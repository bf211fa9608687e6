"""A worker's calls share memory, and keep their autograd graphs, as the recorded ones did."""

import contextlib

import pytest
import torch

import compdbg
from compdbg.compilers.pytorch.internals.tensors import form_of
from compdbg.compilers.pytorch.runner.copy.loading import Loader
from compdbg.compilers.pytorch.runner.copy.pickling import Writer
from compdbg.compilers.pytorch.runner.copy.program import Program
from compdbg.compilers.pytorch.runner.copy.saved_names import NAMES
from tests.support import only_on


def copied(*tensors):
    program = Program.new()
    Writer(program).write_call(1, tensors, [])
    return Loader(program, NAMES).call(1)


def shares(first, second):
    return first.untyped_storage().data_ptr() == second.untyped_storage().data_ptr()


@pytest.mark.parametrize(
    ("other", "shared"),
    [
        (lambda table: table[1:], True),
        (lambda table: table.detach(), True),
        (lambda table: table.data[2], True),
        (lambda table: table.view(torch.int32)[:, 1], True),
        (torch.view_as_complex, True),
        (torch.clone, False),
    ],
)
@pytest.mark.parametrize("order", [1, -1])
def test_copies_share_memory_where_the_arguments_did(other, shared, order):
    table = torch.randn(6, 2)
    tensors = (table[:, 0], other(table))[::order]
    copies = copied(*tensors)
    assert shares(*copies) is shared
    for copy, tensor in zip(copies, tensors, strict=True):
        assert form_of(copy)._replace(base=None) == form_of(tensor)._replace(base=None)
        assert torch.equal(copy, tensor)


def test_memory_that_no_argument_covers_holds_zeros():
    (copy,) = copied(torch.full((4096,), 7.0)[4000::2].detach())
    assert copy.as_strided((4000,), (1,), 0).count_nonzero() == 0


def fade_and_mix(current, following):
    current.mul_(0.5)
    return current + following


@only_on("2.13", because="it shows a fault of that version")
def test_a_wrong_call_keeps_its_own_offsets_and_is_probed_with_its_overlap():
    compiled = torch.compile(fade_and_mix, backend="aot_eager")
    with compdbg.record(check=True) as recording:
        for hop in (16, 8, 4):
            track = torch.randn(32)
            compiled(track[:8], track[hop : hop + 8])
    assert [call.values["following.storage_offset()"] for call in recording.run.calls] == [16, 8, 4]
    outcomes = [recording.probe(sizes) for sizes in ({}, {"following.storage_offset()": 12})]
    assert [(each.outcome, each.verified) for each in outcomes] == [("wrong_result", True), ("ok", True)]


@pytest.mark.usefixtures("no_disk_cache")
@pytest.mark.parametrize(("retains", "outcome"), [((False, False, True), "error"), ((True, False, True), "ok")])
def test_a_backward_pass_keeps_its_graph_if_the_recorded_one_did(retains, outcome):
    """Buffers are donated to the backward graph unless the first pass keeps the graph."""
    model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1))
    compiled = torch.compile(model, backend="aot_eager")
    with contextlib.suppress(RuntimeError), compdbg.record() as recording:
        for retain in retains:
            compiled(torch.randn(4, 8)).sum().backward(retain_graph=retain)
    assert [finding.kind for finding in recording.findings] == ["error"] * (outcome == "error")
    found = recording.probe({})
    assert (found.outcome, found.verified) == (outcome, True)
