import contextlib
import gc
import os
import subprocess
import sys
import threading
import weakref

import pytest
import torch
from torch import nn

import compdbg
from tests.support import record_program

SCALE = 2


def recorded(compiled, *calls):
    with compdbg.record() as recording, contextlib.suppress(Exception):
        for arguments in calls:
            compiled(*(arguments if isinstance(arguments, tuple) else (arguments,)))
    return recording


def rejects_symbolic(graph, inputs):
    """A backend with the commonest kind of fault: it fails once a size has turned symbolic."""
    if any(isinstance(each, torch.SymInt) for each in inputs):
        raise NotImplementedError("a symbolic size")
    return graph.forward


def doubled(x):
    return x * SCALE


class Scorer(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(6, 3)
        self.dropout = nn.Dropout(0.5)

    def forward(self, x):
        return self.dropout(self.linear(x))


@pytest.fixture(scope="module")
def area():
    return record_program("area_upsample")[0]


def test_a_probe_brings_the_true_value_where_the_recorded_expression_no_longer_holds(area):
    prediction = area.whatif({"x.size(2)": 3})
    assert (prediction.values, prediction.values_hold) == ({"window_size": 8}, False)
    outcome = area.probe({"x.size(2)": 3})
    assert (outcome.outcome, outcome.verified, outcome.same_as_recorded) == ("error", True, True)
    assert outcome.values == {"window_size": 4}
    assert outcome.findings[0].source.text == "return self.resize(x)"
    assert area.run.probes[-1] is outcome
    assert "error, as recorded (verified" in str(outcome)
    assert "window_size" in outcome._repr_html_()


@pytest.mark.parametrize(
    ("shape", "mode", "expected"),
    [
        ((1, 3, 16, 16), "replay", "error"),
        ((1, 3, 16, 16), "fresh", "error"),
        ((1, 3, 1, 1), "replay", "ok"),
        ((1, 3, 15, 19), "static", "ok"),
    ],
)
def test_area_upsampling_fails_unless_its_sizes_are_concrete(area, shape, mode, expected):
    outcome = area.probe({"x": shape}, mode=mode)
    assert (outcome.outcome, outcome.verified, outcome.same_as_recorded) == (expected, True, expected == "error")
    assert outcome.depth == ("lowering" if expected == "error" else "runtime")


def test_one_node_gives_the_same_answer_as_the_whole_call(area):
    whole, node = (area.probe({"x": (1, 3, 7, 40)}, depth=depth) for depth in ("run", "node"))
    assert (node.outcome, node.depth, node.verified) == ("error", "node", True)
    assert node.findings[0].expressions == whole.findings[0].expressions
    assert node.findings[0].source == whole.findings[0].source


def test_sizes_that_leave_the_recorded_graph_make_the_whole_call(area):
    outcome = area.probe({"x": (1, 3, 1, 1)}, depth="node")
    assert (outcome.outcome, outcome.depth) == ("ok", "runtime")
    assert "do not lead to the recorded graph" in outcome.message


def test_modes_differ_in_what_came_before():
    recording = recorded(torch.compile(doubled, backend=rejects_symbolic), torch.ones(4), torch.ones(5))
    outcomes = [recording.probe({"x": (9,)}, mode=mode) for mode in ("replay", "fresh", "static")]
    assert [(each.outcome, each.verified) for each in outcomes] == [("error", True), ("ok", True), ("ok", True)]
    assert recording.probe({"x": (4,)}).message.startswith("It reused a compile")


def test_a_static_probe_strips_the_marks():
    x = torch.ones(4)
    torch._dynamo.mark_dynamic(x, 0)
    recording = recorded(torch.compile(doubled, backend=rejects_symbolic), x)
    assert [recording.probe({"x": (7,)}, mode=mode).outcome for mode in ("fresh", "static")] == ["error", "ok"]


def wrapped_module():
    return torch.compile(Scorer(), backend=rejects_symbolic)


def compiled_in_place():
    model = Scorer()
    model.compile(backend=rejects_symbolic)
    return model


def built_in_module():
    return torch.compile(nn.Sequential(Scorer(), nn.ReLU()), backend=rejects_symbolic)


def decorated_closure():
    model = Scorer()

    @torch.compile(backend=rejects_symbolic, fullgraph=True)
    def run(x):
        return torch.ops.aten.relu.default(model(x))

    return run


def decorated_method():
    class Local(nn.Module):
        @torch.compile(backend=rejects_symbolic)
        def forward(self, x):
            return helper(x) + 1

    helper = torch.compile(doubled, backend="eager")
    return Local()


@pytest.mark.parametrize(
    "make", [wrapped_module, compiled_in_place, built_in_module, decorated_closure, decorated_method]
)
def test_every_form_of_compile_is_probed_after_the_model_has_died(make):
    compiled = make()
    alive = weakref.ref(compiled)
    recording = recorded(compiled, torch.ones(4, 6), torch.ones(5, 6))
    recording.program.copy.home = None  # No fork of this process may help.
    del compiled
    torch._dynamo.reset()
    gc.collect()
    assert alive() is None
    name = recording.calls[0].inputs[0].name
    outcome = recording.probe({name: (8, 6)})
    assert (outcome.outcome, outcome.verified, outcome.same_as_recorded) == ("error", True, True), outcome


def test_a_backward_pass_that_ran_is_run_again():
    from torch._dynamo.backends.common import aot_autograd

    def forward_only(graph, inputs):
        return graph.forward

    def backward_fails_at_seven(graph, inputs):
        def run(*arguments):
            assert all(getattr(each, "shape", (0,))[0] != 7 for each in arguments), "seven"
            return graph(*arguments)

        return run

    backend = aot_autograd(fw_compiler=forward_only, bw_compiler=backward_fails_at_seven)
    compiled = torch.compile(Scorer(), backend=backend, dynamic=True)
    with compdbg.record() as training:
        compiled(torch.randn(4, 6)).sum().backward()
    outcome = training.probe({"x.size(0)": 7})
    assert (outcome.outcome, outcome.verified, outcome.findings[0].backward) == ("error", True, True)
    assert training.probe({"x.size(0)": 8}).outcome == "ok"


def test_a_postmortem_makes_the_earlier_calls_again():
    compiled = torch.compile(Scorer(), backend=rejects_symbolic)
    with torch.no_grad():
        compiled(torch.ones(4, 6))
        with pytest.raises(Exception, match="a symbolic size") as caught:
            compiled(torch.ones(5, 6))
    recording = compdbg.postmortem(caught.value)
    assert not [note for note in recording.run.notes if "compdbg failed" in note]
    assert [recording.probe({"x.size(0)": size}).outcome for size in (4, 9)] == ["ok", "error"]
    assert recording.probe({"x.size(0)": 4}).compiles == 0
    assert all(outcome.verified for outcome in recording.run.probes)


def test_a_cache_is_probed_with_made_up_arguments():
    def embed(batch, unused, k=2):
        return torch.eye(5)[batch["ids"]].sum(1) * k + batch["extras"][1]

    compiled = torch.compile(embed, backend="eager")
    for rows in (4, 6):
        compiled({"ids": torch.randint(5, (rows, 3)), "extras": [None, torch.ones(5)]}, object(), k=3)
    recording = compdbg.inspect(compiled)
    outcomes = [recording.probe({"batch['ids'].size(0)": rows}) for rows in (9, 1)]
    assert [(each.outcome, each.verified, each.compiles) for each in outcomes] == [("ok", True, 0), ("ok", True, 1)]


def test_compiles_from_before_the_recording_are_made_again():
    compiled = torch.compile(doubled, backend="eager")
    compiled(torch.ones(4, 3))
    compiled(torch.ones(5, 3))
    outcome = recorded(compiled, torch.ones(6, 3)).probe({"x.size(0)": 11})
    assert (outcome.outcome, outcome.verified, outcome.compiles) == ("ok", True, 0)


def test_modes_and_globals_are_as_each_call_found_them(monkeypatch):
    model = Scorer()
    compiled = torch.compile(lambda x: doubled(model(x)), backend="eager")
    with compdbg.record() as recording:
        compiled(torch.ones(4, 6))
        model.eval()
        compiled(torch.ones(4, 6))
        monkeypatch.setitem(globals(), "SCALE", None)
        with (
            torch.autocast("cpu"),
            torch._dynamo.config.patch(specialize_int=True),
            pytest.raises(Exception, match="None"),
        ):
            compiled(torch.ones(4, 6))
        monkeypatch.setitem(globals(), "SCALE", 3)
        with torch.inference_mode():
            compiled(torch.ones(4, 6))
    recording.program.copy.home = None
    outcome = recording.probe()
    assert (outcome.outcome, outcome.verified, outcome.compiles) == ("ok", True, 0), outcome


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.ones(6, 4).T,
        lambda: torch.ones(4, 12)[:, ::2],
        lambda: torch.ones(1, 6).expand(4, 6),
        lambda: torch.ones(20, 6)[3:7],
        lambda: torch.ones(4, 6, requires_grad=True) * 2,
    ],
)
def test_a_probe_makes_the_call_that_whatif_means(make):
    recording = recorded(torch.compile(doubled, backend="eager", dynamic=True), make())
    for sizes in ({}, {"x": (9, 6)}, {"x": (5, 5)}, {"x": (4, 1)}, {"x.stride(0)": 50}, {"x.dtype": "float64"}):
        verdict, outcome = recording.whatif(sizes).verdict, recording.probe(sizes)
        assert (outcome.outcome, outcome.verified) == ("ok", True), outcome
        assert verdict in ("unknown", "recompile" if outcome.compiles else "reuse"), sizes


def test_inputs_stay_valid_and_what_eager_rejects_is_invalid():
    def look_up(table, ids, k):
        return table[ids].topk(k).values

    table, ids = torch.randn(50, 8), torch.tensor([49, 3, 7])
    recording = recorded(torch.compile(look_up, backend="aot_eager"), (table, ids, 2))
    assert recording.probe({"ids": (400,), "k": 5}).outcome == "ok"
    outcome = recording.probe({"table.size(0)": 10})
    assert (outcome.outcome, outcome.depth) == ("invalid", "eager")
    assert "out of bounds" in outcome.message
    zeros = {"ids": lambda shape: torch.zeros(shape, dtype=torch.long)}
    assert recording.probe({"table.size(0)": 10}, inputs=zeros).outcome == "ok"
    with pytest.raises(compdbg.CompdbgError, match="must return a tensor of the shape"):
        recording.probe(inputs={"ids": lambda shape: 0})


def test_wrong_numbers_are_an_outcome():
    def off_by_one_when_odd(graph, inputs):
        return lambda *arguments: [each + len(each) % 2 for each in graph(*arguments)]

    recording = recorded(torch.compile(doubled, backend=off_by_one_when_odd, dynamic=True), torch.ones(4))
    assert [recording.probe({"x": (size,)}).outcome for size in (6, 7)] == ["ok", "wrong_result"]


def test_a_patch_to_torch_needs_a_fork_and_without_one_nothing_is_trusted(monkeypatch):
    def refuse(*arguments, **keywords):
        raise ArithmeticError("planted")

    monkeypatch.setattr(torch._dynamo.output_graph.OutputGraph, "_call_user_compiler", refuse)
    recording = recorded(torch.compile(doubled, backend="eager"), torch.ones(4))
    torch.ones(2000, 2000).sum()  # OpenMP's threads are running when the fork is made.
    answers = []
    thread = threading.Thread(target=lambda: answers.append(recording.probe({"x": (4_000_000,)})))
    thread.start()
    thread.join()
    assert (answers[0].outcome, answers[0].verified) == ("error", True)

    elsewhere = recorded(torch.compile(doubled, backend="eager"), torch.ones(4))
    elsewhere.program.copy.home = None
    outcome = elsewhere.probe()
    assert (outcome.outcome, outcome.verified, outcome.same_as_recorded) == ("unknown", False, None)
    assert "gave no error instead of ArithmeticError" in outcome.message


def test_a_worker_with_other_guards_is_not_trusted(monkeypatch):
    def add_guard(graph, inputs):
        if os.getpid() == here:
            bool(next(each for each in inputs if isinstance(each, torch.SymInt)) < 100)
        return graph.forward

    here = os.getpid()
    outcome = recorded(torch.compile(doubled, backend=add_guard, dynamic=True), torch.ones(4)).probe()
    assert (outcome.outcome, outcome.verified) == ("unknown", False)
    assert "lacked the guard x.size(0) <= 99" in outcome.message


def test_a_custom_op_is_probed():
    @torch.library.custom_op("probed::twice", mutates_args=())
    def twice(x: torch.Tensor) -> torch.Tensor:
        return x * 2

    twice.register_fake(torch.empty_like)
    recording = recorded(torch.compile(lambda x: twice(x) + 1, backend="aot_eager"), torch.ones(4))
    outcome = recording.probe({"x": (3_000_000,)})
    assert (outcome.outcome, outcome.verified) == ("ok", True)


@pytest.mark.slow
def test_probes_write_nothing_to_the_users_caches(tmp_path):
    code = """
import sys, torch, compdbg
from pathlib import Path
def spy(graph, inputs):
    if "compdbg.compilers.pytorch.runner.worker.jobs" in sys.modules:
        return torch._inductor.compile(graph, inputs)
    return graph.forward
with compdbg.record() as rec:
    torch.compile(lambda x: x @ x, backend=spy)(torch.ones(4, 4))
before = sorted(Path(sys.argv[1]).rglob("*"))
assert rec.probe({"x": (5, 5)}).outcome == "ok"
assert sorted(Path(sys.argv[1]).rglob("*")) == before
"""
    folders = {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "cache"), "TORCH_TRACE": str(tmp_path / "trace")}
    subprocess.run([sys.executable, "-c", code, tmp_path], env=os.environ | folders, check=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mode": "quick"}, "replay, fresh, static"),
        ({"depth": "deep"}, "run, node"),
        ({"mode": "static", "depth": "node"}, "cannot have the mode"),
        ({"timeout": 0}, "positive number"),
        ({"inputs": {"y": torch.ones}}, "unknown tensor 'y'"),
        ({"inputs": {"x": 3}}, "dict of functions"),
        ({"sizes": {"x.size(2)": -1}}, "negative"),
    ],
)
def test_bad_input_is_refused(area, options, message):
    with pytest.raises(compdbg.CompdbgError, match=message):
        area.probe(**options)
