"""Calls whose verdict turns on something that no size shows. Each question is then put to torch itself."""

import gc

import pytest
import torch
from torch import nn
from torch._dynamo import config
from torch._dynamo.backends.common import aot_autograd

import compdbg
from tests.support import needs_all_hooks

pytestmark = needs_all_hooks
ones = torch.ones


class Judge:
    """A backend that tells what a call did."""

    def __init__(self):
        self.events = []

    def __call__(self, graph, _):
        self.events.append("recompile")
        return lambda *inputs: self.events.append("reuse") or graph(*inputs)

    def compile(self, function=lambda x: x + 1, **options):
        return torch.compile(function, backend=self, **options)

    def verdicts(self, recording, sizes, call):
        """compdbg's, then torch's."""
        said = recording.whatif(sizes).verdict
        self.events.clear()
        try:
            call()
        except Exception:
            return said, "error"
        return said, "recompile" if "recompile" in self.events else "reuse" if self.events else "eager"


@pytest.fixture
def judge():
    with torch.compiler.set_stance("default"):
        yield Judge()


@pytest.mark.parametrize(
    ("function", "recorded", "asked"),
    [
        (lambda x, k: x.masked_fill(x > 0, k), [float("-inf")], -1e9),
        (lambda x, k: x + 1 if k is None else x.relu(), [None], "relu"),
        (lambda x, k: x * k, [1, 0.5], 1.0),
        (lambda x, k: x * k, [1.0], 1),
        (lambda x, k: x * k, [True], 1),
        (lambda x, k: x + len(k), ["a == b"], "zz"),
        (lambda x, k: x + len(k), ["a  # b"], "zz"),
    ],
)
def test_a_value_that_a_guard_tells_apart_recompiles(judge, function, recorded, asked):
    compiled = judge.compile(function, dynamic=False)
    with compdbg.record() as recording:
        for k in recorded:
            compiled(ones(4), k)

    assert judge.verdicts(recording, {"k": asked}, lambda: compiled(ones(4), asked)) == ("recompile", "recompile")


def test_a_branch_on_what_eager_code_returns_is_unknown(judge):
    is_long = torch.compiler.disable(lambda x: x.size(0) > 16)
    compiled = judge.compile(lambda x: x.sin() if is_long(x + 1) else x.cos(), dynamic=True)
    with compdbg.record() as recording:
        compiled(ones(4))
        compiled(ones(5))

    assert judge.verdicts(recording, {"x.size(0)": 64}, lambda: compiled(ones(64))) == ("unknown", "recompile")


def test_a_branch_on_data_is_unknown_until_both_sides_were_seen(judge):
    compiled = judge.compile(lambda x: x.sin() if x.sum() > 8 else x.cos(), dynamic=True)
    with compdbg.record() as one_side:
        compiled(ones(4))
    assert judge.verdicts(one_side, {"x.size(0)": 9}, lambda: compiled(ones(9))) == ("unknown", "recompile")

    with compdbg.record() as both:
        compiled(ones(4))
        compiled(ones(9))
    assert judge.verdicts(both, {"x.size(0)": 20}, lambda: compiled(ones(20))) == ("reuse", "reuse")


def test_state_that_the_call_itself_changes_is_not_assumed(judge):
    class Logging(nn.Module):
        def __init__(self):
            super().__init__()
            self.seen = []

        def forward(self, x):
            self.seen.append(None)
            return x * len(self.seen)

    compiled = judge.compile(Logging())
    with compdbg.record() as recording:
        compiled(ones(4))

    assert judge.verdicts(recording, {}, lambda: compiled(ones(4))) == ("unknown", "recompile")


def test_a_compile_made_under_autocast_does_not_serve_a_call_without(judge):
    compiled = judge.compile(dynamic=False)
    with compdbg.record() as recording:
        with torch.autocast("cpu"):
            compiled(ones(3))
        compiled(ones(4))

    assert judge.verdicts(recording, {"x.size(0)": 3}, lambda: compiled(ones(3))) == ("recompile", "recompile")


def test_entries_whose_objects_have_died_count_towards_the_limit(judge):
    compiled = judge.compile(lambda x, act: act(x))
    with compdbg.record() as recording:
        for _ in range(8):
            act = type("Act", (), {"__call__": lambda self, x: x.relu()})()
            gc.collect()
            compiled(ones(4), act)

    assert judge.verdicts(recording, {"x.size(0)": 9}, lambda: compiled(ones(9), act)) == ("eager", "eager")


def test_compiles_from_before_the_recording_count_towards_the_limit(judge):
    compiled = judge.compile(dynamic=False, fullgraph=True)
    for size in range(2, 10):
        compiled(ones(size))
    with compdbg.record() as recording:
        compiled(ones(9))

    assert judge.verdicts(recording, {"x.size(0)": 20}, lambda: compiled(ones(20))) == ("error", "error")


def test_a_limit_that_was_raised_counts_as_it_is_now(judge):
    compiled = judge.compile(dynamic=False)
    with config.patch(recompile_limit=2):
        with compdbg.record() as recording:
            compiled(ones(2))
            compiled(ones(3))
            config.recompile_limit = 64
            compiled(ones(3))

        assert judge.verdicts(recording, {"x.size(0)": 20}, lambda: compiled(ones(20))) == ("recompile", "recompile")


def test_views_of_one_tensor_may_grow_into_each_other(judge):
    def bump(a, b):
        a.add_(1)
        return b * 2

    compiled, base = torch.compile(bump, backend=aot_autograd(fw_compiler=judge), dynamic=True), ones(100)
    with compdbg.record() as recording:
        compiled(base[2:6], base[10:15])

    verdicts = judge.verdicts(recording, {"a.size(0)": 20}, lambda: compiled(base[2:22], base[10:15]))
    assert verdicts == ("unknown", "recompile")


def test_the_stance_decides_what_a_miss_does(judge):
    compiled = judge.compile()
    with compdbg.record() as recording:
        compiled(ones(4))
        torch.compiler.set_stance("eager_on_recompile")
        compiled(ones(4))

    assert judge.verdicts(recording, {"x.size(0)": 9}, lambda: compiled(ones(9))) == ("eager", "eager")


def test_an_isolated_function_falls_back_on_the_shared_cache(judge):
    shared, isolated = judge.compile(dynamic=False), judge.compile(dynamic=False, isolate_recompiles=True)
    with compdbg.record() as recording:
        shared(ones(4))
        isolated(ones(5))

    assert judge.verdicts(recording, {"x.size(0)": 4}, lambda: isolated(ones(4))) == ("reuse", "reuse")


def test_state_that_moved_while_a_frame_ran_eagerly_proves_no_reuse(judge):
    model = nn.Identity()
    model.steps = 0
    compiled = judge.compile(lambda x: x + model.steps, dynamic=False)
    with config.patch(recompile_limit=2), compdbg.record() as recording:
        for model.steps in range(3):
            compiled(ones(2 + (model.steps == 2)))
        said, truth = judge.verdicts(recording, {"x": (2,)}, lambda: compiled(ones(2)))

    assert truth == "eager"
    assert said in ("eager", "unknown")
