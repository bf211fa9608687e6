"""A comparison that could not be made is neither agreement nor a finding."""

import pickle

import pytest
import torch

import compdbg
from compdbg.compilers.pytorch.check.arithmetic import Wide
from compdbg.compilers.pytorch.check.tolerance import GRADIENT, Undecided, differences
from compdbg.compilers.pytorch.judge.results import CallResults
from compdbg.compilers.pytorch.judge.trials import rerun_jobs
from tests.support import needs_all_hooks

SCORES = torch.cat([torch.linspace(1.1, 2.1, 40), torch.tensor([0.3])])


def verdict(function, compiled, x, name="it"):
    def rerun(arithmetic):
        with arithmetic:
            return {name: function(arithmetic.convert(x))}

    try:
        return "wrong" if differences({name: compiled}, {name: function(x)}, [name], rerun) else "right"
    except Undecided:
        return "undecided"


def above(x):
    """The last score lies on the threshold, so about half of the noisy runs keep it."""
    return x[x > 0.3]


@pytest.mark.parametrize(
    ("compiled", "expected"),
    [
        (SCORES, "right"),
        (SCORES[:40] * 2, "wrong"),
        (SCORES[:5], "wrong"),
        (SCORES.double(), "wrong"),
        (SCORES * 2, "undecided"),
        (SCORES[:39], "undecided"),
    ],
)
def test_a_shape_that_rounding_decides_excuses_only_what_rounding_gives(compiled, expected):
    assert verdict(above, compiled, SCORES) == expected


def single_only(x):
    if x.dtype is not torch.float32:
        raise NotImplementedError
    return x.exp()


@pytest.mark.parametrize(("factor", "expected"), [(1 + 1e-5, "right"), (1.001, "undecided"), (2, "wrong")])
def test_without_a_run_in_float64_only_a_gross_error_is_one(factor, expected):
    assert verdict(single_only, SCORES.exp() * factor, SCORES) == expected
    assert verdict(torch.exp, SCORES.exp() * factor, SCORES) == expected.replace("undecided", "wrong")


def test_without_a_noisy_run_nothing_is_known():
    def rerun(arithmetic):
        assert isinstance(arithmetic, Wide)
        return {"it": SCORES.double()}

    with pytest.raises(Undecided, match="AssertionError"):
        differences({"it": SCORES + 1}, {"it": SCORES}, ["it"], rerun)


@pytest.mark.parametrize(("value", "expected"), [(torch.nan, "right"), (1e-3, "right"), (50.0, "undecided")])
def test_noise_that_gives_nan_does_not_excuse_every_value(value, expected):
    assert verdict(lambda x: (x - 0.3).sqrt(), torch.tensor([value]), SCORES[-1:]) == expected


def test_a_gradient_that_is_nan_in_eager_mode_agrees_with_no_number():
    assert verdict(lambda x: (-x).sqrt(), SCORES, SCORES, GRADIENT + "x") == "undecided"


def test_in_a_trial_a_noisy_run_does_not_take_the_place_of_a_failed_exact_one():
    def ran(values):
        return pickle.dumps(CallResults({"it": torch.tensor(values)}, functions={"it": "f"}))

    # As the exact run, the first noisy one would excuse the first element by its error in the last.
    eager = [ran([1.0] * 400), None, ran([1.0] * 399 + [1.2]), ran([1.0] * 400)]
    assert rerun_jobs.compare(None, ran([1.06] + [1.0] * 399), eager).compared == 0


@needs_all_hooks
def test_a_call_that_could_not_be_judged_is_noted_and_not_counted():
    def inflating(graph, inputs):
        return lambda *arguments: [value * 1.001 for value in graph(*arguments)]

    def bits(x):
        return (x.view(torch.int32).reshape(41) & ~1).view(torch.float32)

    with compdbg.record(check=True) as recording:
        torch.compile(bits, backend=inflating)(SCORES)
    assert (recording.findings, recording.run.compared) == ((), 0)
    assert "the run in float64 failed" in " ".join(recording.run.notes)


@needs_all_hooks
def test_a_numpy_array_that_is_returned_is_compared():
    def spectrum(x):
        return {"bins": (x + torch.compiler.is_compiling()).numpy()}

    with compdbg.record(check=True) as recording:
        torch.compile(spectrum, backend="eager")(torch.ones(3))
    assert [finding.kind for finding in recording.findings] == ["wrong_result"]
