import functools

import pytest
import torch
from torch import nn

import compdbg
from compdbg.analysis import diagnose
from tests.support import needs_all_hooks, only_on, record_program

eager = functools.partial(torch.compile, backend="eager")


def kinds(recording):
    return [finding.kind for finding in recording.findings]


def test_a_new_batch_a_batch_of_one_and_a_print_are_three_findings():
    recording, _ = record_program("recompiles")

    assert [(each.kind, each.call, each.sizes) for each in recording.findings] == [
        ("graph_break", 1, {}),
        ("recompile", 2, {"x.size(0)": 6}),
        ("recompile", 4, {"x.size(0)": 1}),
    ]
    assert recording.findings[0].source.text == 'print("scored a batch")'


def test_many_recompiles_with_one_cause_are_one_finding():
    compiled = eager(lambda x: x + 1, dynamic=False)
    with torch._dynamo.config.patch(recompile_limit=64), compdbg.record() as recording:
        for length in range(2, 53):
            compiled(torch.ones(length))

    (finding,) = recording.findings
    assert (finding.kind, finding.call, len(finding.compiles)) == ("recompile", 2, 50)
    assert finding.title.startswith("50 recompiles: x.size(0) changed")


def test_frames_after_a_break_recompile_for_the_same_cause():
    def split(x):
        y = x.sin()
        torch._dynamo.graph_break()
        return y.cos()

    with compdbg.record() as recording:
        for length in (3, 4):
            eager(split)(torch.ones(length))

    assert kinds(recording) == ["graph_break", "recompile"]
    assert recording.findings[1].compiles == ("0/1", "1/1")


@pytest.mark.parametrize(("fullgraph", "verdict"), [(False, "eager"), (True, "error")])
def test_the_recompile_limit_is_found_and_predicted(fullgraph, verdict):
    compiled = eager(lambda x: x + 1, dynamic=False, fullgraph=fullgraph)
    with torch._dynamo.config.patch(recompile_limit=2), compdbg.record() as recording:
        compiled(torch.ones(2))
        compiled(torch.ones(3))
        assert recording.whatif({"x": (9,)}).verdict == verdict
        with pytest.raises(torch._dynamo.exc.FailOnRecompileLimitHit) if fullgraph else torch.enable_grad():
            compiled(torch.ones(4))

    (finding,) = recording.findings
    assert (finding.kind, finding.call, finding.sizes) == ("recompile_limit", 3, {"x.size(0)": 4})
    assert [recording.whatif({"x": (length,)}).verdict for length in (3, 9)] == ["reuse", verdict]


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.mode, self.bias, self.drop = "a", None, nn.Dropout()

    def forward(self, x, extras):
        x = x + len(extras) + (self.mode == "a")
        return self.drop(x if self.bias is None else x + self.bias)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda model, call: (model.eval(), call()), "self.drop.training"),
        (lambda model, call: (setattr(model, "mode", "b"), call()), "self.mode"),
        (lambda model, call: (setattr(model, "bias", torch.ones(1)), call()), "self.bias"),
        (lambda model, call: torch.no_grad()(call)(), "grad_enabled"),
        pytest.param(lambda model, call: torch.autocast("cpu")(call)(), "autocast", marks=needs_all_hooks),
        (lambda model, call: call(x=torch.ones(2, 3, dtype=torch.float64)), "x.dtype"),
        (lambda model, call: call(x=torch.ones(3, 2).T), "x.stride(0)"),
        (lambda model, call: call(extras=[None]), "extras"),
    ],
    ids=["training", "attribute", "none", "grad", "autocast", "dtype", "layout", "length"],
)
def test_a_recompile_that_no_size_caused_names_what_changed(change, named):
    model = Stateful()
    call = functools.partial(eager(model), x=torch.ones(2, 3), extras=[])
    with compdbg.record() as recording:
        call()
        change(model, call)

    (finding,) = recording.findings
    assert (finding.kind, finding.closest) == ("recompile", "0/0")
    assert named in finding.message
    assert recording.whatif({}).compile == "0/1"


def test_a_break_in_an_inlined_function_is_one_finding_on_its_own_line():
    def inner(x):
        if x.sum() > 0:
            return x + 1
        return x

    with compdbg.record() as recording:
        eager(lambda x: inner(x * 2) - 1)(torch.ones(2))

    (finding,) = recording.findings
    assert (finding.kind, finding.function, finding.source.text) == ("graph_break", "inner", "if x.sum() > 0:")


def test_a_break_in_a_loop_says_that_the_function_runs_eagerly():
    def looping(x):
        for _ in range(2):
            print(end="")
            x = x + 1
        return x

    with compdbg.record() as recording:
        for _ in range(2):
            eager(looping)(torch.ones(2))

    assert "runs eagerly" in recording.findings[0].explanation
    assert [call.outcome for call in recording.calls] == ["eager", "eager"]
    assert recording.whatif({"x": (5,)}).verdict == "eager"


def test_a_size_that_a_line_pins_is_specialized():
    def rows(x):
        return torch.stack([x[index] for index in range(x.size(0))])

    with compdbg.record() as recording:
        eager(rows, dynamic=True)(torch.ones(3, 5))

    (finding,) = recording.findings
    assert (finding.kind, finding.sizes) == ("specialized", {"x.size(0)": 3})
    assert finding.source.text.startswith("return torch.stack")


@only_on("2.13", because="its lowering pins the height and width")
def test_a_size_that_a_lowering_pins_is_specialized(no_disk_cache):
    with compdbg.record() as recording:
        torch.compile(lambda x: nn.functional.adaptive_max_pool2d(x, (2, 2)), dynamic=True)(torch.ones(3, 7, 6))

    (finding,) = recording.findings
    assert (finding.kind, finding.stage, finding.op) == ("specialized", "lowering", "aten.adaptive_max_pool2d.default")
    assert finding.sizes == {"x.size(1)": 7, "x.size(2)": 6}


def test_the_floats_of_a_module_are_not_listed_as_sizes():
    with compdbg.record() as recording:
        eager(nn.Sequential(nn.LayerNorm(5), nn.Dropout(0.1)), dynamic=True)(torch.ones(2, 5))

    assert {source for symbol in recording.compiles[0].symbols for source in symbol.sources} == {
        "input.size(0)",
        "input.size(1)",
    }


def test_a_size_that_must_match_a_weight_is_no_finding():
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 2))
    with compdbg.record() as recording:
        eager(model, dynamic=True)(torch.ones(2, 3, 8, 9))
        eager(nn.LayerNorm(5), dynamic=True)(torch.ones(2, 5))

    assert recording.findings == ()


def failing_backend(graph, inputs):
    raise NotImplementedError("no such kernel")


def test_an_error_in_the_users_backend_has_no_stage_of_torchs():
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed), compdbg.record() as recording:
        torch.compile(lambda x: x + 1, backend=failing_backend)(torch.ones(2))

    (finding,) = recording.findings
    assert (finding.stage, finding.message) == (None, "NotImplementedError: no such kernel")
    assert finding.source.function == "failing_backend"


def test_a_suppressed_error_is_still_a_finding():
    with torch._dynamo.config.patch(suppress_errors=True), compdbg.record() as recording:
        torch.compile(lambda x: x + 1, backend=failing_backend)(torch.ones(2))

    assert (kinds(recording), recording.calls[0].outcome) == (["error"], "eager")
    assert [recording.whatif(sizes).verdict for sizes in ({}, {"x": (7,)})] == ["eager", "eager"]


def test_a_graph_break_under_fullgraph_is_an_error():
    def talking(x):
        print(end="")
        return x

    with pytest.raises(torch._dynamo.exc.Unsupported), compdbg.record() as recording:
        eager(talking, fullgraph=True)(torch.ones(2))

    (finding,) = recording.findings
    assert (finding.kind, finding.stage, finding.source.text) == ("error", "trace", 'print(end="")')


def test_an_error_outside_compiled_code_is_no_finding():
    with pytest.raises(KeyError), compdbg.record() as recording:
        eager(torch.sin)(torch.ones(2))
        raise KeyError("mine")

    assert recording.findings == ()


def test_a_rule_that_raises_costs_only_its_own_findings(monkeypatch):
    def faulty(run):
        raise RuntimeError("planted fault")

    monkeypatch.setattr(diagnose, "RULES", (faulty, *diagnose.RULES))
    recording, _ = record_program("unbacked_split")

    assert kinds(recording) == ["error"]
    assert "planted fault" in str(recording)


SEEN = []


def test_a_list_that_grows_from_empty_is_one_finding_and_makes_reuse_unknown():
    compiled = eager(lambda x: x * max(len(SEEN), 1))
    with compdbg.record() as recording:
        for _ in range(4):
            compiled(torch.ones(2))
            SEEN.append(None)

    (finding,) = recording.findings
    assert finding.title.startswith("3 recompiles: len(SEEN) changed")
    assert recording.whatif().message.startswith("Unknown: compile 0/3 needs len(SEEN) == 3, and what that reads has")
    builtins = [{each.text for each in made.guards if "__builtins" in each.text} for made in recording.compiles]
    assert builtins[0] == builtins[1] != set()


class Counting(nn.Module):
    step = 0

    def forward(self, x):
        return x * (self.step + 1)


def test_reuse_names_the_attribute_that_kept_changing():
    model = Counting()
    compiled = eager(model)
    with compdbg.record() as recording:
        for model.step in range(3):
            compiled(torch.ones(2))

    assert recording.whatif().message.startswith("Reuses compile 0/2, but only while self.step == 2,")
    model.step = 1
    with torch.compiler.set_stance("fail_on_recompile"):
        compiled(torch.ones(2))
    assert [recording.whatif({"self.step": step}).verdict for step in (1, 3)] == ["reuse", "recompile"]


@pytest.mark.parametrize(
    ("first", "second", "hint"),
    [
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}, "same keys in the same order"),
        ({"a": "mean"}, {"a": "sum"}, "Each value of it compiles once"),
    ],
)
def test_only_a_number_is_to_be_kept_in_a_tensor(first, second, hint):
    compiled = eager(lambda x, record: x + len(",".join([f"{key}{value}" for key, value in record.items()])))
    with compdbg.record() as recording:
        for record in (first, second):
            compiled(torch.ones(2), record)

    assert hint in recording.findings[0].hints[0]


def test_a_need_for_an_exact_value_is_not_met_by_a_check():
    compiled = eager(lambda x, count: [x for _ in range(count.sum().item())], fullgraph=True)
    with (
        torch._dynamo.config.patch(capture_scalar_outputs=True),
        pytest.raises(Exception, match="specialized integer"),
        compdbg.record() as recording,
    ):
        compiled(torch.ones(2), torch.tensor([1, 2]))

    assert recording.findings[0].hints[0].startswith("This needs the exact value")
