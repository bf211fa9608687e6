import sys
import warnings

import pytest
import torch
from torch import nn

import compdbg
from tests.support import EXPECTED, needs_all_hooks, only_on, program


def error_of(name):
    with warnings.catch_warnings():
        # As outside pytest. A warning is all that autograd leaves of a derivative that failed.
        warnings.simplefilter("default")
        with program(name) as run, pytest.raises(Exception) as caught:  # noqa: PT011 (each has its own class)
            run()
    return caught.value


def test_the_area_upsample_error_is_explained_without_another_compile():
    error = error_of("area_upsample")
    compiles = torch._dynamo.utils.counters["frames"]["total"]
    recording = compdbg.postmortem(error)

    (finding,) = recording.findings
    assert (finding.stage, finding.op, finding.source.line) == ("lowering", "aten._adaptive_avg_pool2d.default", 13)
    assert (finding.sizes, finding.values) == ({"x.size(2)": 15, "x.size(3)": 19}, {"window_size": 4})
    assert recording.whatif({}).verdict == "error"
    assert recording.whatif({"x.size(2)": 3}).values_hold is False
    assert torch._dynamo.utils.counters["frames"]["total"] == compiles


@pytest.mark.parametrize(
    "name",
    [
        "backward_affine_grid",
        "backward_damped_sine",
        "cumsum_of_full",
        "mark_dynamic_labels_only",
        "runtime_conv_masked_batch",
        "unbacked_mod_check_order",
        "xor_of_size_tests",
    ],
)
def test_an_error_of_any_stage_is_explained(name, no_disk_cache):
    finding, expected = compdbg.postmortem(error_of(name)).findings[0], EXPECTED[name]

    assert (finding.kind, finding.stage, finding.backward) == ("error", expected["stage"], expected["backward"])
    assert finding.source.text in expected["lines"]


def test_earlier_calls_are_rebuilt_from_the_cache():
    recording = compdbg.postmortem(error_of("cumsum_of_full"))

    assert [(call.inputs[0].shape, call.rebuilt, call.outcome) for call in recording.calls] == [
        ((4, 10), True, "compile"),
        ((6, 10), True, "compile"),
        ((6, 12), False, "error"),
    ]
    assert recording.findings[0].sizes == {"batch.size(1)": 12}
    assert recording.whatif({"batch": (9, 10)}).verdict == "reuse"


@only_on("2.13", because="the program shows its fault")
def test_an_error_after_a_graph_break_has_its_line():
    def tall_or_wide(x):
        y = x + 1
        torch._dynamo.graph_break()
        return y * ((y.size(0) > 3) ^ (y.size(1) > 3))

    with pytest.raises(torch._dynamo.exc.TorchRuntimeError) as caught:
        torch.compile(tall_or_wide, backend="eager", dynamic=True)(torch.ones(2, 5))

    finding = compdbg.postmortem(caught.value).findings[0]
    assert (finding.function, finding.source.text[:12]) == ("tall_or_wide", "return y * (")


def test_the_last_error_is_the_default(monkeypatch):
    monkeypatch.setattr(sys, "last_value", error_of("unbacked_split"), raising=False)
    assert compdbg.postmortem().findings[0].source.text == "groups = kept.split(4)"


def test_another_kind_of_error_is_refused(monkeypatch):
    monkeypatch.delattr(sys, "last_value", raising=False)
    with pytest.raises(compdbg.CompdbgError, match="no error to explain"):
        compdbg.postmortem()
    with pytest.raises(compdbg.CompdbgError, match="ValueError did not come from"):
        compdbg.postmortem(ValueError("mine"))


@pytest.mark.parametrize("in_place", [False, True])
def test_a_live_cache_tells_its_recompiles(in_place):
    class Net(nn.Module):
        def forward(self, x, k):
            return x * k

    model = Net()
    compiled = model.compile(backend="eager") or model if in_place else torch.compile(model, backend="eager")
    for rows in (4, 6, 7, 1):
        compiled(torch.ones(rows, 2), 3)
    recording = compdbg.inspect(compiled)

    assert [[each.shape or each.value for each in call.inputs] for call in recording.calls] == [
        [(4, 2), 3],
        [(6, 2), 3],
        [(1, 2), 3],
    ]
    assert [finding.sizes for finding in recording.findings] == [{"x.size(0)": 6}, {"x.size(0)": 1}]
    assert [recording.whatif(sizes).verdict for sizes in ({"x": (9, 2)}, {"k": 4})] == ["reuse", "recompile"]


def test_built_in_modules_that_share_a_cache_are_kept_apart():
    linear, norm = (torch.compile(module, backend="eager") for module in (nn.Linear(2, 2), nn.LayerNorm(3)))
    linear(torch.ones(5, 2))
    norm(torch.ones(5, 3))

    assert [call.inputs[0].shape for call in compdbg.inspect(norm).calls] == [(5, 3)]


def test_only_something_compiled_and_called_can_be_inspected():
    with pytest.raises(compdbg.CompdbgError, match="Linear is not a function or module that"):
        compdbg.inspect(nn.Linear(2, 2))
    with pytest.raises(compdbg.CompdbgError, match="has not been called"):
        compdbg.inspect(torch.compile(lambda x: x))


@needs_all_hooks
def test_the_grad_mode_is_that_of_the_call_that_failed():
    with pytest.raises(torch._dynamo.exc.TorchRuntimeError) as caught, torch.no_grad():
        torch.compile(lambda x: x @ x, backend="eager")(torch.ones(2, 3))

    assert compdbg.postmortem(caught.value).calls[0].values["grad_enabled"] is False
