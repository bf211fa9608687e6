"""What runs between compiled frames has no guards. Each question is then put to torch itself."""

import functools
import itertools
import logging
import time

import pytest
import torch
from torch import nn, ones

import compdbg
from tests.analysis.test_assumptions import Judge
from tests.support import needs_all_hooks

pytestmark = needs_all_hooks
eager = torch.compiler.disable
SETTINGS = {}
LOG = logging.getLogger("quiet")


class Wide:
    gain = 2


class Narrow:
    gain = 3


@eager
def strategy_for(x):
    return Wide() if x.shape[0] > 8 else Narrow()


@eager
def tune(x):
    SETTINGS["tiled"] = x.shape[0] > 8


@eager
def capped(x):
    return x if x.shape[0] <= 8 else x[:1].clone()


def halved(x):
    x = x / 2
    torch._dynamo.graph_break()
    return x + 1


def negated(x):
    return -x


STEPS = (halved, negated, negated)


def returns_an_object(x):
    return x.sin() * strategy_for(x).gain


def sets_a_global(x):
    tune(x)
    return x.sin() if SETTINGS["tiled"] else x.cos()


def returns_its_argument(x):
    return capped(x).sin()


def returns_a_list(x):
    return x * len(x.tolist())


def looks_up_in_a_skipped_loop(x):
    for _ in range(2):
        x = STEPS[halved(x).shape[0] // 9](x)
    return x


def ends_without_a_graph(x):
    x = x.sin()
    torch._dynamo.graph_break()
    return negated(x) if x.shape[0] > 8 else x


def has_no_graph_at_all(x):
    return negated(x) if x.shape[0] > 8 else x


class Remembering(nn.Module):
    def forward(self, x):
        self.length = x.shape[0]
        x = x.sin()
        torch._dynamo.graph_break()
        return x.cos() if self.length > 8 else x.tan()


@pytest.mark.parametrize(
    "function",
    [
        returns_an_object,
        sets_a_global,
        returns_its_argument,
        returns_a_list,
        looks_up_in_a_skipped_loop,
        ends_without_a_graph,
        has_no_graph_at_all,
        Remembering(),
    ],
    ids=lambda function: getattr(function, "__name__", "stores_a_size"),
)
def test_what_can_look_at_a_size_without_a_guard_proves_no_reuse(function):
    judge = Judge()
    compiled = judge.compile(function, dynamic=True)
    with compdbg.record() as recording:
        compiled(ones(4))
        compiled(ones(5))

    said, truth = judge.verdicts(recording, {}, lambda: compiled(ones(5)))
    assert said == truth
    said, truth = judge.verdicts(recording, {"x.size(0)": 20}, lambda: compiled(ones(20)))
    assert truth == "recompile"
    assert said in ("unknown", "recompile")


def prints(x):
    x = x.sin()
    print("between", x.shape)
    return x.cos()


def logs(x):
    x = x.sin()
    LOG.debug("between")
    return x.cos()


def ends_in_eager_code(x):
    return capped(x.sin())


class Stack(nn.Module):
    layers = (halved, halved)

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return x


@pytest.mark.parametrize(
    "function", [prints, logs, ends_in_eager_code, Stack()], ids=lambda function: getattr(function, "__name__", "stack")
)
def test_what_hands_nothing_to_a_later_frame_leaves_the_guards_to_decide(function):
    judge = Judge()
    compiled = judge.compile(function, dynamic=True)
    with compdbg.record() as recording:
        compiled(ones(4))

    assert judge.verdicts(recording, {"x.size(0)": 20}, lambda: compiled(ones(20))) == ("reuse", "reuse")


def test_a_map_claims_no_size_for_a_compile_that_eager_code_leads_away_from():
    compiled = torch.compile(sets_a_global, backend="eager", dynamic=True)
    with compdbg.record() as recording:
        compiled(ones(4))

    size_map = recording.explore({"x.size(0)": range(6, 12)})
    assert [size_map.at({"x.size(0)": size}).verdict for size in (8, 9)] == ["reuse", "recompile"]


@pytest.mark.parametrize(
    ("kept", "verdicts"), [("TENSOR_MATCH", ("reuse", "recompile")), ("GLOBAL_STATE", ("recompile", "reuse"))]
)
def test_only_the_guards_that_a_filter_kept_count(kept, verdicts):
    judge = Judge()
    options = {"guard_filter_fn": lambda guards: [guard.guard_type == kept for guard in guards]}
    compiled = judge.compile(options=options, dynamic=False)
    with compdbg.record() as recording:
        compiled(ones(4))

    without_grad = judge.verdicts(recording, {"grad_enabled": False}, torch.no_grad()(lambda: compiled(ones(4))))
    assert without_grad == (verdicts[0],) * 2
    assert judge.verdicts(recording, {"x.size(0)": 9}, functools.partial(compiled, ones(9))) == (verdicts[1],) * 2


def test_a_compile_for_the_meta_device_does_not_serve_the_cpu():
    judge = Judge()
    compiled = judge.compile()
    with compdbg.record() as recording:
        compiled(ones(4, device="meta"))

    assert judge.verdicts(recording, {"x.device": "cpu"}, lambda: compiled(ones(4))) == ("recompile", "recompile")


TICKETS = itertools.count()


def reads_the_clock(x):
    return x * 2 if str(time.time_ns()) != "" else x


def takes_a_ticket(x):
    return x * 2 if eager(lambda: f"ticket {next(TICKETS)}")() != "void" else x


@pytest.mark.parametrize("function", [reads_the_clock, takes_a_ticket])
def test_a_value_that_is_new_in_each_call_is_not_promised_to_come_again(function):
    compiled = torch.compile(function, backend="eager")
    with compdbg.record() as recording:
        compiled(ones(3))
        first = recording.whatif({})
        for _ in range(2):
            compiled(ones(3))
    assert "only while" in first.message
    assert recording.whatif({}).verdict == "unknown"
    with torch.compiler.set_stance("fail_on_recompile"), pytest.raises(RuntimeError, match="recompile"):
        compiled(ones(3))
