import json

import pytest
import torch

import compdbg
from compdbg.compilers.pytorch.profile.measuring import _verdict
from tests.compilers.pytorch.profile import dominated
from tests.models.architectures import batch, build
from tests.support import cli, needs_all_hooks, some_in_ci


@needs_all_hooks
@pytest.mark.parametrize("name", some_in_ci(dominated.PROGRAMS, 3))
def test_the_line_that_does_the_work_comes_first_and_no_time_counts_twice(name):
    profile = dominated.recording(name).profile()
    assert profile.verified, profile.message
    assert profile.lines[0].source.text.endswith("# slow"), profile
    assert sum(each.seconds for each in profile.lines) == pytest.approx(
        sum(k.seconds for k in profile.kernels if k.sources)
    )
    assert {"guards", "wrappers"} <= {each.kind for each in profile.kernels}
    assert (profile.lines[0].backward_seconds > 0) == profile.backward == (name == "a training step")


def lines_of(kernel):
    return {source.text for source in kernel.sources}


def apart(x):
    for _ in range(2):
        x = x @ x
    x = x.erf()
    torch._dynamo.graph_break()
    for _ in range(2):
        x = x @ x  # again
    return x.erf()


@needs_all_hooks
@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_two_compiles_with_the_same_code_keep_their_own_lines_in_both_directions(backend):
    with compdbg.record() as recording:
        torch.compile(apart, backend=backend)(torch.ones(4, 4, requires_grad=True) * 1).sum().backward()
    kernels = recording.profile().kernels
    for backward, calls in ((False, 2), (True, 4)):
        products = [kernel for kernel in kernels if kernel.backward == backward and "mm" in kernel.name]
        assert sorted((kernel.compile, *lines_of(kernel)) for kernel in products) == [
            *[("0/0", "x = x @ x")] * calls,
            *[("1/0", "x = x @ x  # again")] * calls,
        ]


@needs_all_hooks
@pytest.mark.slow
def test_each_layer_norm_of_bert_gets_the_time_of_its_own_calls():
    model = build("bert")
    with compdbg.record() as recording:
        torch.compile(model)(**batch(model, 2, 9)).last_hidden_state.sum().backward()
    profile = recording.profile()
    norms = [line for line in profile.lines if "self.LayerNorm(" in line.source.text]
    assert len(norms) == 3, "those of the embeddings, of the attention's output and of the layer's output"
    assert all(0 < line.backward_seconds < line.seconds for line in norms)
    forward = [kernel for kernel in profile.kernels if not kernel.backward]
    calls = [sum(line.source in kernel.sources for kernel in forward) for line in norms]
    assert sorted(calls) == [1, 2, 2]


def test_the_rounds_decide_whether_there_is_a_difference():
    noisy = [1.0, 1.3, 0.8, 1.1, 0.9, 1.2, 1.0]
    assert [_verdict([each * ratio for each in noisy], noisy) for ratio in (2, 1.01, 0.5)] == [
        "faster",
        "same",
        "slower",
    ]
    assert _verdict(noisy[1:], noisy[:-1]) == "same"


def test_a_call_that_fills_its_cache_is_timed_at_its_recorded_sizes():
    def step(x, cache):
        cache["keys"] = torch.cat([cache["keys"], x])
        return cache["keys"].view(6, 4).sum()

    with compdbg.record() as recording:
        torch.compile(step, backend="eager")(torch.ones(1, 4), {"keys": torch.ones(5, 4)})
    assert recording.profile().compiled_seconds > 0
    refused = recording.profile({"x.size(0)": 2})
    assert (refused.compiled_seconds, "Eager mode rejects" in refused.message) == (None, True)


@pytest.mark.slow
def test_the_command_times_other_sizes_and_a_bundle_keeps_a_profile_and_a_timeline(tmp_path):
    recording = dominated.recording("eager code between graphs")
    profile = recording.profile({"x.size(0)": 20})
    recording.save(tmp_path / "a.compdbg")
    assert compdbg.load(tmp_path / "a.compdbg").run.profiles[0].eager_seconds == profile.eager_seconds
    answer = json.loads(cli("profile", "a.compdbg", "--trust", "--set", "x.size(0)=50", "--json", cwd=tmp_path).stdout)
    assert answer["sizes"] == {"x.size(0)": 50}
    assert {"eager_seconds", "compiled_seconds", "repaid_after", "kernels"} <= answer.keys()
    assert {"source", "seconds"} <= answer["lines"][0].keys()
    recording.save(tmp_path / "timeline.json")
    events = json.loads((tmp_path / "timeline.json").read_text())["traceEvents"]
    whole = sum(each["dur"] for each in events if "call" in each["args"])
    assert whole == pytest.approx(1e6 * sum(each.seconds for each in recording.compiles), rel=0.01)
