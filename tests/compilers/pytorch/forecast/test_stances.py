"""Forecasts and probes under each of torch's stances, held against torch."""

import pytest
import torch

import compdbg
from compdbg.compilers.pytorch.record.calls.dispatch import forget_frames_put_off
from tests.compilers.pytorch.forecast.workloads import warm_up_of
from tests.support import needs_all_hooks

pytestmark = needs_all_hooks
LENGTHS = (4, 4, 4, 4, 7, 4, 1, 7)
STANCES = {
    "eager_then_compile": {"stance": "eager_then_compile"},
    "eager_on_recompile": {"stance": "eager_on_recompile"},
    "force_backend": {"force_backend": "aot_eager"},
    "skip_guard_eval_unsafe": {"skip_guard_eval_unsafe": True},
    "aot_eager_then_compile": {"stance": "aot_eager_then_compile"},
    "fail_on_recompile": {"stance": "fail_on_recompile"},
    "force_eager": {"stance": "force_eager"},
}
QUICK = {("eager_then_compile", "fresh"), ("eager_on_recompile", "replay")}


def two_frames(x):
    y, is_first_compiled = x.exp(), torch.compiler.is_compiling()
    torch._dynamo.graph_break()
    return y.log1p(), is_first_compiled and torch.compiler.is_compiling()


def anew():
    torch._dynamo.reset()
    forget_frames_put_off()
    return torch.compile(two_frames, backend="eager")


def under_torch(compiled):
    """The rows that compile, that run a frame eagerly, and that raise."""
    compiles, eager, failures = [], [], []
    for row, length in enumerate(LENGTHS, 1):
        before = torch._dynamo.utils.counters["stats"]["unique_graphs"]
        try:
            eager += [] if compiled(torch.ones(length))[1] else [row]
        except RuntimeError:
            failures.append(row)
        compiles += [row] if torch._dynamo.utils.counters["stats"]["unique_graphs"] > before else []
    return compiles, eager, failures


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        pytest.param(name, mode, marks=() if (name, mode) in QUICK else pytest.mark.slow)
        for name in STANCES
        for mode in ("fresh", "replay")
    ],
)
def test_a_forecast_and_its_warm_up_follow_the_stance(name, mode):
    def start():
        compiled = anew()
        compiled(torch.ones(4))
        with torch.compiler.set_stance(**STANCES[name]):
            compiled(torch.ones(4))
        return compiled

    with compdbg.record() as recording:
        start()
    forecast = recording.forecast([{"x.size(0)": length} for length in LENGTHS], mode=mode)

    compiled = start() if mode == "replay" else anew()
    with torch.compiler.set_stance(**STANCES[name]):
        truth = under_torch(compiled)
    failures = sorted(row for failure in forecast.failures for row in failure.rows)
    assert (list(forecast.compiles_at), list(forecast.eager_at), failures) == truth
    assert forecast.verified, forecast.message
    if forecast.warmup_code:
        compiled = start() if mode == "replay" else anew()
        with torch.compiler.set_stance(**STANCES[name]):
            warm_up_of(forecast)(compiled)
            assert under_torch(compiled)[0] == []


def test_the_call_after_an_eager_first_one_compiles():
    compiled = anew()
    with torch.compiler.set_stance("eager_then_compile"):
        with compdbg.record() as recording:
            compiled(torch.ones(4))
        assert recording.whatif().verdict == "unknown"
    outcome = recording.probe()
    assert (outcome.outcome, outcome.compiles, outcome.verified) == ("ok", 1, True)
