"""A graph that a disk cache refuses to keep, by torch's own counters."""

import pytest
import torch
from torch._dynamo.utils import counters

import compdbg
from tests.support import needs_all_hooks

pytestmark = needs_all_hooks


def product(x):
    return x @ x


def in_half_precision(x):
    with torch.autocast("cpu", dtype=torch.bfloat16):
        return product(x)


@torch._dynamo.allow_in_graph
def opaque(x):
    return x @ x


def through_a_function_of_its_own(x):
    return opaque(x)


def recorded(function, **options):
    counters.clear()
    with compdbg.record(**options) as recording, torch._functorch.config.patch(enable_autograd_cache=not options):
        torch.compile(function)(torch.ones(2, 2))
    return recording


@pytest.mark.parametrize(
    ("function", "line"),
    [
        (in_half_precision, 'with torch.autocast("cpu", dtype=torch.bfloat16):'),
        (through_a_function_of_its_own, "return opaque(x)"),
    ],
)
def test_the_line_that_keeps_a_graph_out_of_the_cache(function, line):
    (found,) = recorded(function).findings

    assert counters["aot_autograd"]["autograd_cache_bypass"] == 1
    assert (found.kind, found.stage, found.source.text) == ("slow_compile", "aot", line)


def test_autocast_round_the_call_is_cached():
    with torch.autocast("cpu", dtype=torch.bfloat16):
        assert not recorded(product).findings
    assert counters["aot_autograd"]["autograd_cache_bypass"] == 0


def test_a_setting_that_bypasses_the_cache_is_a_note_and_a_cache_that_is_off_is_nothing():
    with torch._inductor.config.patch(freezing=True), torch.no_grad():
        frozen = recorded(product)
    cold = recorded(in_half_precision, cold=True)

    assert not frozen.findings + cold.findings
    assert any("freezing" in note for note in frozen.run.notes)
    assert not cold.run.notes
