"""A recording writes the traffic, and the forecast from that file is held against what torch did in the recording."""

import pytest
import torch
from torch import nn

import compdbg
from tests.support import needs_all_hooks

pytestmark = needs_all_hooks


def eager(target):
    return torch.compile(target, backend="eager")


def masked(x, mask=None):
    return x.sin() if mask is None else x.sin() * mask


def masks(compiled):
    for rows in (3, 4, 5):
        compiled(torch.ones(rows, 2))
        compiled(torch.ones(rows, 2), mask=torch.ones(rows, 1))


def modes(compiled):
    for rows in (3, 4, 5):
        x = torch.ones(rows, 2)
        compiled.train()(x)
        with torch.no_grad():
            compiled.eval()(x)
        with torch.inference_mode():
            compiled(x)


def slices(compiled):
    for length in (3, 4, 5):
        compiled(torch.ones(2, length))
        compiled(torch.ones(2, 2 * length)[:, :length])
        with torch.autocast("cpu", torch.bfloat16):
            compiled(torch.ones(2, length, dtype=torch.bfloat16))


PROGRAMS = {
    "an optional mask": (lambda: masked, masks),
    "modes": (lambda: nn.Sequential(nn.Linear(2, 2), nn.Dropout()), modes),
    "strides, dtypes and autocast": (lambda: masked, slices),
}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] if at else []) for at, name in enumerate(PROGRAMS)]
)
def test_calls_of_several_structures_are_followed_and_warmed_up(name, tmp_path):
    target, program = PROGRAMS[name]
    with compdbg.record(traffic=tmp_path / "sizes.csv") as recording:
        program(eager(target()))
    forecast = recording.forecast(tmp_path / "sizes.csv", buckets=0)

    assert forecast.compiles_at == tuple(each.call for each in recording.compiles)
    assert (forecast.verified, forecast.message) == (True, "")
    torch._dynamo.reset()
    exec(forecast.warmup_code, names := {})
    names["warm_up"](compiled := eager(target()))
    with torch.compiler.set_stance("fail_on_recompile"):
        program(compiled)


def test_it_names_the_rows_that_it_leaves_out_and_keeps_the_numbers_of_the_others(tmp_path):
    compiled, other = eager(masked), eager(lambda y: y + 1)
    with compdbg.record(traffic=tmp_path / "sizes.jsonl"):
        other(torch.ones(2))
        compiled(torch.ones(3), torch.ones(3))
        compiled(torch.ones(3))
    torch._dynamo.reset()
    with compdbg.record() as recording:
        compiled(torch.ones(7))
    forecast = recording.forecast(tmp_path / "sizes.jsonl")

    assert (forecast.rows, forecast.compiles_at, forecast.verified, forecast.complete) == (1, (3,), False, False)
    assert "Row 2 was not followed, and may compile: the recording has no such call, with `mask`." in forecast.message
    assert "It leaves out 1 row of `<lambda>`" in forecast.message
    assert "column" not in forecast.message


def test_a_mode_that_no_row_shows_keeps_it_from_being_verified(tmp_path):
    model = nn.Dropout()
    compiled = eager(lambda x: model(x + 1))
    with compdbg.record(traffic=tmp_path / "sizes.csv") as recording:
        for training in (True, False):
            model.train(training)
            compiled(torch.ones(3))
    forecast = recording.forecast(tmp_path / "sizes.csv")

    assert not forecast.verified
    assert "model.training" in forecast.message
