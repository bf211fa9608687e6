import contextlib
import json
import operator
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._inductor import lowering

import compdbg
from tests.support import EXPECTED, PROGRAMS, cli, only_on, program, some_in_ci

pytestmark = only_on("2.13", because="the programs show its faults")

aten = torch.ops.aten
CASES = [name for name, expected in EXPECTED.items() if expected["kind"] == "wrong_result"]
STATEFUL = json.loads((PROGRAMS / "stateful" / "expected.json").read_text())


def wrong(recording):
    return [finding for finding in recording.findings if finding.kind == "wrong_result"]


def swapping(old, new):
    """A backend with a bug."""

    def backend(module, example_inputs):
        for node in module.graph.nodes:
            if node.target == old:
                node.op, node.target = "call_function", new
        module.recompile()
        return module.forward

    return backend


@contextlib.contextmanager
def lowered_as(op, other):
    with mock.patch.dict(lowering.lowerings, {op: lowering.lowerings[other]}):
        yield


@pytest.mark.parametrize("name", some_in_ci(CASES, 3))
def test_each_case_is_found_with_its_call_stage_op_and_line(name):
    expected = EXPECTED[name]
    with program(name) as run, compdbg.record(check=True) as recording:
        run()
    finding = recording.findings[0]
    assert (finding.kind, finding.call, finding.backward) == ("wrong_result", expected["call"], expected["backward"])
    assert finding.stage in (expected["stage"], *expected.get("also", ()))
    assert finding.source.text == expected["lines"][0]
    assert expected["op"] in (None, finding.op)


@pytest.mark.usefixtures("no_disk_cache")
def test_a_wrong_lowering_is_found_behind_dropout():
    def layer(x):
        x = F.dropout(x * 2, 0.5)
        x = x.atan()
        return x + 1

    with lowered_as(aten.atan.default, aten.tanh.default), compdbg.record(check=True) as recording:
        torch.compile(layer)(torch.randn(40))
    [finding] = wrong(recording)
    assert (finding.stage, finding.op, finding.source.text) == ("lowering", "aten.atan.default", "x = x.atan()")


@pytest.mark.usefixtures("no_disk_cache")
def test_a_wrong_decomposition_is_blamed_on_aot():
    def layer(x):
        y = x.exp().lgamma()
        return y * 2

    table = torch._inductor.compile_fx.select_decomp_table() | {aten.lgamma.default: torch.log}
    with (
        mock.patch("torch._inductor.compile_fx.select_decomp_table", return_value=table),
        compdbg.record(check=True) as recording,
    ):
        torch.compile(layer)(torch.randn(40))
    [finding] = wrong(recording)
    assert (finding.stage, finding.op, finding.source.text) == ("aot", "aten.lgamma.default", "y = x.exp().lgamma()")


def test_the_op_is_found_among_many():
    def chain(x):
        for _ in range(5):
            x = x.cos() + 1
        x = torch.sin(x)
        for _ in range(7):
            x = x * 1.5 - 1
        return x

    with compdbg.record(check=True) as recording:
        torch.compile(chain, backend=swapping(torch.sin, torch.tanh), dynamic=True)(torch.randn(4, 5))
    [finding] = wrong(recording)
    assert (finding.op, finding.source.text) == ("aten.sin.default", "x = torch.sin(x)")


def test_a_wrong_mutation_of_an_input_is_found():
    def update(total, x):
        total.add_(x)
        return x * 2

    with compdbg.record(check=True) as recording:
        torch.compile(update, backend=swapping("add_", torch.Tensor.sub_))(torch.zeros(3), torch.ones(3))
    [finding] = wrong(recording)
    assert "`total` after the call differs in 3 of 3 elements" in finding.message
    assert finding.source.text == "total.add_(x)"


def test_a_wrong_gradient_is_found_and_named_by_its_parameter():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.linear = nn.Linear(3, 3)

        def forward(self, x):
            return torch.tanh(self.linear(x))

    backend = swapping(torch.tanh, lambda x: x + (x.tanh() - x).detach())
    with compdbg.record(check=True) as recording:
        torch.compile(Net(), backend=backend)(torch.randn(5, 3))
    [finding] = wrong(recording)
    assert finding.backward
    assert "The gradient of `self.linear.weight`" in finding.message


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_one_wrong_element_is_found(dtype):
    def spoiled(x):
        y = x.tanh()
        y[7, 7] = 0
        return y

    torch.manual_seed(0)
    x, weight = torch.randn(64, 64, dtype=dtype), torch.randn(64, 64, dtype=dtype) / 8
    with compdbg.record(check=True) as recording:
        torch.compile(lambda x: torch.tanh(x @ weight), backend=swapping(torch.tanh, spoiled))(x)
    assert "differs in 1 of 4096 elements; at [7, 7] it is 0," in wrong(recording)[0].message


def test_an_error_of_a_thousandth_is_found_beside_a_huge_mask():
    mask = torch.full((8, 8), -1e9).triu(1)
    with compdbg.record(check=True) as recording:
        torch.compile(lambda x: x.amax() * torch.exp(x) + mask, backend=swapping(torch.exp, lambda x: x.exp() * 1.001))(
            torch.rand(8, 8)
        )
    assert "differs in 36 of 64 elements" in wrong(recording)[0].message


def test_a_later_call_with_the_same_sizes_gets_the_blame():
    compiled = torch.compile(lambda x: torch.abs(x) + 1, backend=swapping(torch.abs, torch.clone))
    with compdbg.record(check=True) as recording:
        for value in (1.0, 2.0, -3.0, 4.0):
            compiled(torch.full((2,), value))
    assert [finding.call for finding in wrong(recording)] == [3]
    assert sum(call.count for call in recording.calls) == 4


def test_a_function_compiled_before_the_recording_is_checked():
    compiled = torch.compile(lambda x: torch.abs(x) + 1, backend=swapping(torch.abs, torch.clone))
    compiled(torch.ones(2))
    with compdbg.record(check=True) as recording:
        compiled(-torch.ones(2))
    assert [finding.call for finding in wrong(recording)] == [1]


def test_a_graph_after_a_break_that_cannot_be_repeated_is_still_checked(tmp_path):
    log = tmp_path / "log"

    def logged(x):
        x = x + 1
        with open(log, "a") as file:
            file.write("once")
        return x

    def step(x):
        return logged(x) - 1

    with compdbg.record(check=True) as recording:
        torch.compile(step, backend=swapping(operator.sub, operator.add))(torch.ones(2))
    assert wrong(recording)[0].source.text == "return logged(x) - 1"
    assert log.read_text() == "once"


def test_a_compile_that_is_wrongly_reused_is_blamed_on_tracing():
    settings = {"gain": 2.0}

    @torch.compiler.assume_constant_result
    def gain():
        return settings["gain"]

    def amplify(x):
        y = x.sin()
        z = y * gain()
        return z + 1

    compiled = torch.compile(amplify, backend="aot_eager")
    with compdbg.record(check=True) as recording:
        compiled(torch.ones(3))
        settings["gain"] = 3.0
        compiled(torch.ones(3))
    [finding] = wrong(recording)
    assert (finding.call, finding.stage, finding.source.text) == (2, "trace", "z = y * gain()")


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_a_graph_reused_for_inputs_that_overlap_differently_is_blamed_on_aot(backend):
    def fade_and_mix(current, following):
        current.mul_(0.5)
        return current + following

    compiled = torch.compile(fade_and_mix, backend=backend)
    with compdbg.record(check=True) as recording:
        for hop in (16, 4):
            track = torch.randn(32)
            compiled(track[:8], track[hop : hop + 8])
    [finding] = wrong(recording)
    assert (finding.call, finding.stage, finding.source.text) == (2, "aot", "current.mul_(0.5)")


@pytest.mark.slow
def test_a_script_is_checked_on_the_command_line():
    answer = json.loads(cli("report", PROGRAMS / "wrong_perfect_square_test.py", "--check", "--json").stdout)
    assert [(each["kind"], each["stage"], each["call"]) for each in answer["findings"]] == [
        ("wrong_result", "trace", 3)
    ]


@pytest.mark.parametrize("name", [name for name, case in STATEFUL.items() if case["kind"] == "wrong_result"])
@pytest.mark.slow
def test_a_fault_that_no_single_op_shows_has_its_call_stage_and_line(name):
    expected = STATEFUL[name]
    with program(f"stateful/{name}") as run, compdbg.record(check=True) as recording:
        run()
    [finding] = wrong(recording)
    assert (finding.call, finding.stage, finding.backward) == (
        expected["call"],
        expected["stage"],
        expected["backward"],
    )
    assert finding.source.text == expected["lines"][0]


@pytest.mark.parametrize(("used", "detached", "found"), [(1, False, True), (2, False, False), (1, True, False)])
def test_a_singular_result_is_a_fault_only_where_eager_mode_would_skip_it(used, detached, found):
    def losses(x):
        spread = x.var().sqrt()
        return x.sum(), spread.detach() if detached else spread

    x = torch.ones(4, requires_grad=True)
    with compdbg.record(check=True) as recording:
        sum(torch.compile(losses, backend="aot_eager")(x)[:used]).backward()
    assert [each.source.text for each in wrong(recording)] == ["spread = x.var().sqrt()"] * found
    assert bool(x.grad.isnan().any()) != detached


def test_a_skipped_rounding_that_changes_little_is_no_finding():
    with compdbg.record(check=True) as recording:
        torch.compile(lambda x: (x * 3).half().float() + 1)(torch.randn(40))
    assert wrong(recording) == []


@pytest.mark.slow
def test_the_option_that_keeps_a_rounding_is_a_verified_fix():
    with program("stateful/wrong_rounding_feedback") as run, compdbg.record(check=True) as recording:
        run()
    fix = recording.advise()[0]
    assert (fix.summary, fix.verified) == ("round where eager mode does, with `emulate_precision_casts`", True)
