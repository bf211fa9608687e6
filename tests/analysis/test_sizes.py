"""The names and values that `whatif` takes."""

import functools

import numpy as np
import pytest
import torch
from torch import nn

import compdbg
from tests.support import needs_all_hooks

eager = functools.partial(torch.compile, backend="eager")


@pytest.fixture(scope="module")
def recording():
    def combine(x, batch, k, scale):
        return x.sum() + batch["ids"].sum() * scale + (1 if k > 3 else 0)

    with compdbg.record() as made:
        eager(combine, dynamic=True)(torch.ones(4, 5), {"ids": torch.ones(4, 7)}, 6, 0.5)
    return made


@pytest.mark.parametrize(
    "sizes",
    [
        {"x": (4, 1)},
        {"x": torch.Size([4, 1])},
        {"x.shape": [4, 1]},
        {"x.size(1)": 1},
        {"x.size(-1)": np.int64(1)},
        {"x.shape[1]": 1},
        {"L['x'].size()[1]": 1},
    ],
)
def test_every_spelling_sets_the_same_size(recording, sizes):
    prediction = recording.whatif(sizes)

    assert [guard.text for guard in prediction.failed_guards] == ["2 <= x.size(1)"]
    assert prediction.sizes["x.stride(0)"] == 1


def test_a_symbol_moves_all_its_sources(recording):
    symbol = next(each for each in recording.compiles[0].symbols if "x.size(0)" in each.sources)

    assert recording.whatif({"x.size(0)": 9}).verdict == "recompile"
    assert recording.whatif({symbol.name: 9}).sizes == {"x.size(0)": 9, "batch['ids'].size(0)": 9}
    assert recording.whatif({symbol.name: 9}).verdict == "reuse"


@pytest.mark.parametrize(
    ("name", "same", "other"),
    [
        ("x.dtype", torch.float32, "half"),
        ("x.device", "cpu", "cuda"),
        ("x.requires_grad", False, True),
        ("x.stride(1)", 1, 2),
        ("grad_enabled", True, False),
        ("k", 2**70, 2),
    ],
)
def test_more_than_sizes_can_be_set(recording, name, same, other):
    assert [recording.whatif({name: value}).verdict for value in (same, other)] == ["reuse", "recompile"]


@needs_all_hooks
def test_a_prediction_lists_what_it_assumes(recording):
    assert "autocast is off" in [guard.text for guard in recording.whatif({}).assumed_guards]


@pytest.mark.parametrize(
    ("sizes", "cause"),
    [
        ({"y.size(0)": 2}, r"unknown size 'y.size\(0\)'; .*combine has x, batch\['ids'\], x.size\(0\)"),
        ({"x.size(0)": -1}, "cannot be negative"),
        ({"x.size(0)": 2.5}, "must be a whole number"),
        ({"x.size(0)": True}, "must be a whole number"),
        ({"x.size(2)": 2}, "x has 2 dimensions"),
        ({"x": (1, 2, 3)}, r"x has 2 dimensions, as in \(4, 5\), but 3 sizes were given"),
        ({"x": (4, 5), "x.size(0)": 6}, "given twice"),
        ({"x.dtype": "float33"}, "must be a dtype"),
        ({"scale": "big"}, "must be a number"),
        ([4, 5], "must be a dict"),
    ],
)
def test_bad_sizes_are_refused_in_one_line(recording, sizes, cause):
    with pytest.raises(compdbg.CompdbgError, match=cause) as caught:
        recording.whatif(sizes)
    assert "\n" not in str(caught.value)


def test_training_can_be_set():
    model = eager(nn.Sequential(nn.Dropout()))
    with compdbg.record() as recording:
        model(torch.ones(2))
        assert recording.whatif({"training": False}).verdict == "recompile"
        model.eval()(torch.ones(2))

    assert [recording.whatif({"training": mode}).compile for mode in (True, False)] == ["0/0", "0/1"]


def test_the_default_function_is_the_one_with_the_worst_finding():
    def steady(x):
        return x + 1

    def changing(y):
        return y + 1

    with compdbg.record() as recording:
        eager(steady)(torch.ones(2))
        assert recording.whatif().function == "steady"
        for length in (2, 3):
            eager(changing)(torch.ones(length))

    assert recording.whatif().function == "changing"
    assert recording.whatif({"x": (3,)}, function="steady").verdict == "recompile"
    with pytest.raises(compdbg.CompdbgError, match="choose from steady, changing"):
        recording.whatif(function="other")


def test_another_backends_compile_is_not_reused():
    def double(x):
        return x * 2

    with compdbg.record() as recording:
        torch.compile(double, backend="aot_eager", dynamic=False)(torch.ones(3))
        eager(double, dynamic=False)(torch.ones(4))

    assert recording.whatif({"x": (3,)}).verdict == "recompile"


def test_one_tensor_passed_twice_stays_one_while_its_sizes_agree():
    x = torch.ones(4)
    with compdbg.record() as recording:
        eager(lambda a, b: a.sum() + b.sum(), dynamic=True)(x, x)

    assert [recording.whatif({"a": (5,), "b": (n,)}).verdict for n in (5, 6)] == ["reuse", "recompile"]


def test_a_size_that_depends_on_data_after_a_break_is_unknown():
    def positives(x):
        kept = x[x > 0]
        return kept * 2

    with compdbg.record() as recording:
        eager(positives, dynamic=True)(torch.ones(5))

    assert recording.whatif({}).verdict == "reuse"
    assert recording.whatif({"x": (6,)}).verdict == "unknown"


def test_state_that_grows_is_taken_from_the_last_call():
    class Growing(nn.Module):
        def forward(self, x):
            return x.sum() + (self.seen.sum() if self.seen.size(0) > x.size(0) else 0)

    model = Growing()
    compiled = eager(model)
    with compdbg.record() as recording:
        for seen, length in ((5, 2), (6, 3), (20, 4)):
            model.seen = torch.ones(seen)
            compiled(torch.ones(length))

    assert [recording.whatif({"x": (length,)}).verdict for length in (19, 20)] == ["reuse", "recompile"]


def test_a_guard_in_cpp_that_would_divide_by_zero_is_predicted_and_never_run():
    compiled = eager(lambda x, k: x + 1 if k > 0 and x.size(0) % k == 0 else x - 1, dynamic=True)
    with torch._dynamo.config.patch(enable_cpp_symbolic_shape_guards=True), compdbg.record() as recording:
        compiled(torch.ones(32), 4)

    assert [recording.whatif({"k": k}).verdict for k in (8, 5, 0)] == ["reuse", "recompile", "error"]
