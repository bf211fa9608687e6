"""A worker has torch's global settings, and what a GPU does to numbers and to a process condemns no size."""

import builtins
import contextlib

import pytest
import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

import compdbg
from compdbg.compilers.pytorch.internals import kernel_flags

ROWS = "x.size(0)"


@pytest.fixture(autouse=True)
def flags_restored():
    flags = kernel_flags.current()
    yield
    torch.use_deterministic_algorithms(False)
    torch.set_default_dtype(torch.float32)
    kernel_flags.apply(flags)
    assert kernel_flags.current() == flags


def settings(made):
    cudnn, cuda = torch.backends.cudnn, torch.backends.cuda
    return (
        torch.get_float32_matmul_precision(),
        (cudnn.benchmark, cudnn.deterministic, cudnn.allow_tf32, torch.backends.mkldnn.enabled),
        (cuda.flash_sdp_enabled(), cuda.math_sdp_enabled(), cuda.matmul.allow_fp16_reduced_precision_reduction),
        (torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()),
        (torch.get_default_dtype(), made.device.type, torch.backends.mha.get_fastpath_enabled()),
    )


def tells_settings(graph, inputs):
    if inputs[0].size(0) == 7:
        facts = graph.graph.output_node().args[0][-1].meta.values()
        raise RuntimeError(repr(settings(next(fact for fact in facts if isinstance(fact, torch.Tensor)))))
    return graph


def for_speed(stack):
    torch.set_float32_matmul_precision("high")
    torch.backends.cudnn.benchmark = True
    torch.set_default_dtype(torch.bfloat16)
    stack.enter_context(sdpa_kernel(SDPBackend.FLASH_ATTENTION))


def for_exactness(stack):
    torch.use_deterministic_algorithms(True, warn_only=True)
    torch.backends.cudnn.deterministic, torch.backends.cudnn.allow_tf32 = True, False
    torch.backends.mkldnn.enabled = torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    torch.backends.mha.set_fastpath_enabled(False)


@pytest.mark.parametrize("change", [for_speed, for_exactness, lambda stack: stack.enter_context(torch.device("meta"))])
def test_a_worker_has_the_settings_of_the_call(change, tmp_path):
    x, before = torch.ones(4), settings(torch.ones(1))
    with contextlib.ExitStack() as stack, compdbg.record() as recording:
        change(stack)
        expected = settings(torch.ones(1))
        torch.compile(lambda x: (x + 1, torch.ones(1)), backend=tells_settings, dynamic=False)(x)
    assert expected != before
    recording.save(tmp_path / "saved.compdbg")
    outcome = compdbg.load(tmp_path / "saved.compdbg", trust=True).probe({ROWS: 7})
    assert outcome.verified
    assert repr(expected) in outcome.findings[0].message


def reads_a_key(graph, inputs):
    if inputs[0].size(0) == 7:
        return graph.meta["a key that no file keeps"]
    return graph


def test_a_probe_that_fails_on_a_stand_in_for_a_string_is_unknown(tmp_path):
    with compdbg.record() as recording:
        torch.compile(lambda x: x + 1, backend=reads_a_key, dynamic=False)(torch.ones(4))
    recording.save(tmp_path / "saved.compdbg")
    outcome = compdbg.load(tmp_path / "saved.compdbg", trust=True).probe({ROWS: 7})
    assert (outcome.outcome, "`values=True`" in outcome.message) == ("unknown", True)


def in_tf32(half):
    """A backend that rounds its operands, or with a `half` of 0 cuts their last bits off."""

    def cut(tensor):
        return ((tensor.detach().contiguous().view(torch.int32) + half) & ~0x1FFF).view(torch.float32)

    return lambda graph, inputs: lambda *arguments: graph(*map(cut, arguments))


PRODUCTS = {
    "convolution": (nn.functional.conv2d, torch.randn, (2, 3, 16, 16), (8, 3, 3, 3)),
    "long positive sum": (lambda x, w: x @ w, torch.rand, (4, 4096), (4096, 4)),
    "attention": (lambda x, w: nn.functional.scaled_dot_product_attention(x, w, w), torch.randn, *[(1, 2, 9, 16)] * 2),
}


def kinds_found(function, make, *shapes, half=0x1000):
    torch.manual_seed(0)
    torch._dynamo.reset()
    with compdbg.record(check=True) as recording:
        torch.compile(function, backend=in_tf32(half))(*map(make, shapes))
    return [each.kind for each in recording.findings]


@pytest.mark.parametrize("product", PRODUCTS.values(), ids=PRODUCTS)
def test_tf32_is_a_wrong_result_only_where_it_is_not_allowed(product):
    assert kinds_found(*product, half=0) == ["wrong_result"]
    torch.set_float32_matmul_precision("high")
    assert kinds_found(*product, half=0) == kinds_found(*product) == []


def test_tf32_excuses_neither_other_ops_nor_larger_errors():
    torch.set_float32_matmul_precision("high")
    assert kinds_found(lambda x, w: x * w, torch.randn, (64,), (64,)) == ["wrong_result"]
    assert kinds_found(*PRODUCTS["convolution"], half=0x40000) == ["wrong_result"]


def launch(result):
    if getattr(builtins, "device_failed", False):
        raise RuntimeError("CUDA error: device-side assert triggered")
    return result


def poisons_at(*sizes):
    def backend(graph, inputs):
        def run(*arguments):
            builtins.device_failed = getattr(builtins, "device_failed", False) or len(arguments[-1]) in sizes
            return launch(graph(*arguments))

        return run

    return backend


@torch.compiler.disable
def eager_kernel(x):
    builtins.device_failed = getattr(builtins, "device_failed", False) or len(x) == 9
    return launch(x)


def outcomes_of(recording):
    size_map = recording.explore({ROWS: range(2, 13)})
    found = {size: size_map.at({ROWS: size}).outcome for size in range(2, 13)}
    return {size: outcome for size, outcome in found.items() if outcome != "ok"}


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: x + 1, {5: "error", 6: "error"}),
        (lambda x: eager_kernel(x + 1), {5: "error", 6: "error", 9: "invalid"}),
        (lambda x: x + 1 if len(x) < 5 else x - 1, {5: "error", 6: "error"}),
    ],
    ids=["compiled", "eager too", "in a new compile"],
)
def test_an_error_that_spoils_its_process_condemns_only_its_own_size(function, expected, monkeypatch):
    monkeypatch.setattr(builtins, "device_failed", False, raising=False)
    with compdbg.record() as recording:
        torch.compile(function, backend=poisons_at(5, 6), dynamic=True)(torch.ones(4))
    assert outcomes_of(recording) == expected


def test_a_recorded_error_that_spoils_its_process_does_not_spoil_the_probes(monkeypatch):
    monkeypatch.setattr(builtins, "device_failed", False, raising=False)
    compiled = torch.compile(lambda x: x + 1, backend=poisons_at(5), dynamic=True)
    with compdbg.record() as recording:
        compiled(torch.ones(4))
        with pytest.raises(RuntimeError, match="device-side"):
            compiled(torch.ones(5))
    outcomes = [recording.probe({ROWS: size}) for size in (5, 7)]
    assert [(each.outcome, each.verified) for each in outcomes] == [("error", True), ("ok", True)]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_sum_in_the_order_of_atomics_is_no_wrong_result_but_a_lost_update_is(dtype):
    def scattered(values, bins):
        return values.new_zeros(16).index_add(0, bins, values)

    def kinds(kept):
        def racing(graph, inputs):
            order = torch.randperm(4096)[:kept]
            return lambda *arguments: graph(*(each[order] for each in arguments))

        torch.manual_seed(0)
        torch._dynamo.reset()
        with compdbg.record(check=True) as recording:
            torch.compile(scattered, backend=racing)(torch.randn(4096).to(dtype), torch.randint(16, (4096,)))
        return [each.kind for each in recording.findings]

    assert (kinds(4096), kinds(3000)) == ([], ["wrong_result"])
