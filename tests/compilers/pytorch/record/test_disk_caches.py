"""What the disk caches keep, refuse and hide, by torch's own counters."""

import uuid

import pytest
import torch
from torch._dynamo.utils import counters

import compdbg
from tests.support import needs_all_hooks, torch_is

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


def test_each_cache_has_its_own_result():
    assert recorded(in_half_precision).compiles[0].disk_caches["aot"] == "bypass"
    torch.compiler.reset()
    again = recorded(in_half_precision)

    assert counters["inductor"]["fxgraph_cache_hit"] == 1
    assert again.compiles[0].disk_caches == {"aot": "bypass", "lowering": "hit"}
    assert "disk caches: AOTAutograd 1 bypass; Inductor 1 hit" in str(again)


def test_a_profile_from_an_earlier_start_says_why_a_size_is_symbolic():
    def start():
        torch.compiler.reset()
        with compdbg.record() as recording:
            for size in (2, 3):
                torch.compile(product, backend="eager")(torch.ones(size, size))
        return recording.compiles

    with torch.compiler.config.patch(job_id=uuid.uuid4().hex):
        first, second = start(), start()
    torch.compiler.reset()

    assert [each.disk_caches for each in first] == [{"trace": "miss"}] * 2
    assert [each.disk_caches for each in second] == [{"trace": "hit"}]
    assert {each.reason for each in second[0].symbols} == {"profile"}
    assert start()[0].disk_caches == {}


@pytest.fixture
def doubling():
    """With a name that no cache has seen."""

    @torch.library.custom_op(f"caches::double_{uuid.uuid4().hex}", mutates_args=())
    def double(x: torch.Tensor) -> torch.Tensor:
        return x * 2

    return double


@pytest.mark.skipif(not torch_is("2.13"), reason="what a key leaves out differs between releases")
def test_a_warm_cache_hides_the_correction_of_a_backward(doubling):
    def gradient(factor):
        doubling.register_autograd(lambda ctx, grad: grad * factor)
        torch.compiler.reset()
        x = torch.ones(2, requires_grad=True)
        torch.compile(lambda x: doubling(x))(x).sum().backward()  # noqa: PLW0108
        return x.grad[0]

    doubling.register_fake(lambda x: x.new_empty(x.shape))
    gradient(5)
    with compdbg.record(check=True) as recording:
        assert gradient(2) == 5
    (found,) = recording.findings

    assert (found.kind, found.stage, found.cause) == ("wrong_result", "aot", "stale_cache")
    assert "doubling(x)" in found.source.text


@pytest.mark.skipif(not torch_is("2.13"), reason="what a key leaves out differs between releases")
def test_a_warm_cache_hides_the_correction_of_a_fake_kernel(doubling):
    def explanation(fake):
        doubling.register_fake(fake)
        torch.compiler.reset()
        with compdbg.record() as recording, pytest.raises(AssertionError):
            torch.compile(lambda x: doubling(x))(torch.ones(2, 2))  # noqa: PLW0108
        assert "doubling(x)" in recording.findings[0].source.text
        return recording.findings[0].explanation

    assert "disk cache" not in explanation(lambda x: x.new_empty(2, 2).t())
    assert "a correction of those has no effect" in explanation(lambda x: x.new_empty(2, 2))
