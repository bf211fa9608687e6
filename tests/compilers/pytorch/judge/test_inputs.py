"""The search for an input that tells two programs apart. Each wrong edit agrees with its program on the example."""

import pytest

from tests.compilers.pytorch.judge.edits import RIGHT, versions
from tests.compilers.pytorch.judge.support import FILE, other_inputs


def judged(text, **options):
    return other_inputs(*versions(text, calls=""), **options)


def edit(old, new, example="torch.rand(4) + 1", above="", parameters="x"):
    body = "".join(f"    {line}\n" for line in f"<<<\n{old}\n===\n{new}\n>>>".split("\n"))
    return f"{above}\ndef f({parameters}):\n{body}example = lambda: ({example},)\n"


@pytest.mark.parametrize(
    "name", [name if at % 4 == 2 else pytest.param(name, marks=pytest.mark.slow) for at, name in enumerate(RIGHT)]
)
def test_no_input_speaks_against_a_right_edit(name):
    found = judged(RIGHT[name])
    assert (found.counterexample, found.doubt, found.not_run) == (None, None, ())
    assert found.tried > 20


GUARD = "if x.isfinite().all():\n    return x * weight\nreturn weight * 0"
WEIGHT = "weight = nn.Parameter(torch.ones(4))"
CAUGHT = "try:\n    {}\n    return x + 1\nexcept Exception:\n    return x * 0"
IDS = "torch.tensor([3, 5, 4])"
WRONG = {
    "a sign": (edit("return x.abs()", "return x.clone()"), "the result differs"),
    "a NaN in a gradient": (
        edit(GUARD, "return torch.where(x.isfinite().all(), x * weight, weight * 0)", above=WEIGHT),
        "the gradient of `weight`",
    ),
    "a NaN that comes back through cond": (
        edit(
            "h = x * weight\nreturn h if x.isfinite().all() else weight * 0",
            "h = x * weight\nreturn torch.cond(x.isfinite().all(), lambda: h.clone(), lambda: weight * 0)",
            above=WEIGHT,
        ),
        "the gradient of `weight`",
    ),
    "a threshold on a derived value": (
        edit("return x if x.exp().sum() < 777 else -x", "return torch.where(x.exp().sum() < 790, x, -x)"),
        "`x` times",
    ),
    "the very edge of a branch": (
        edit("return x if x.max() < 7.5 else -x", "return torch.where(x.max() <= 7.5, x, -x)"),
        "7.5",
    ),
    "the rounding of negatives": (
        edit("return torch.div(x, 2, rounding_mode='trunc')", "return x // 2", IDS),
        "the result differs",
    ),
    "an id that a setting names": (
        edit("return (x != PAD).sum().clamp(min=1)", "return (x != PAD).sum()", IDS, "PAD = 50256"),
        "50256",
    ),
    "another size": (edit("return x[: x.size(0) // 2]", "return x[:2]"), "`x.size(0)` set to"),
    "a number": (edit("return x * max(k, 1)", "return x * k", "torch.ones(2), 3", parameters="x, k"), "`k`"),
    "an error that is lost": (
        edit("if (x < 0).any():\n    raise ValueError('negative')\nreturn x + 1", "return x + 1"),
        "it returns a value, but without the change the program raises `ValueError`",
    ),
    "a write to the argument": (edit("return x.clamp(max=5)", "return x.clamp_(max=5).clone()"), "`x` afterwards"),
    "a list that grows": (
        edit("if x.min() < 0:\n    seen.append(1)\nreturn x + 1", "return x + 1", above="seen = []"),
        "`seen[0]` afterwards is missing",
    ),
    "what only compiled code skips": (
        edit(
            "if x.max() > 99:\n    scale.mul_(2)\nreturn x + 1",
            "if not torch.compiler.is_compiling() and x.max() > 99:\n    scale.mul_(2)\nreturn x + 1",
            above="scale = torch.ones(())",
        ),
        "`scale` afterwards",
    ),
    "a check that the graph takes out of its try": (
        edit(
            CAUGHT.format("if x.min() < 0:\n        raise ValueError"),
            CAUGHT.format("torch._assert_async(~(x.min() < 0))"),
        ),
        "once compiled, it raises `RuntimeError`",
    ),
    "a string in the result": (
        edit("return x + 1, 'ok' if x.min() > 0 else 'bad'", "return x + 1, 'ok'"),
        "is another string",
    ),
}


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_edit_is_shown_the_input_that_breaks_it(name):
    text, words = WRONG[name]
    found = judged(text).counterexample
    assert words in str(found)
    assert found.values


def test_a_check_that_the_backend_drops_is_found_by_running_it_compiled():
    def dropping(graph, inputs):
        for node in [node for node in graph.graph.nodes if "assert" in str(node.target)]:
            graph.graph.erase_node(node)
        graph.recompile()
        return graph

    found = judged(RIGHT["a check within the graph"], backend=dropping)
    assert "once compiled, it returns a value" in found.counterexample.difference


def test_a_constant_that_no_integer_can_hold_is_left_out():
    body = "return x.clamp(max=1e30) + {}"
    found = judged(edit(body.format("x"), body.format("x * 1"), "torch.arange(2, 6)"))
    assert (found.counterexample, found.doubt, found.tried > 0) == (None, None, True)


def test_a_flag_that_one_input_changed_is_put_back_for_the_next():
    above = "import argparse\noptions = argparse.Namespace(strict=False)"
    body = "if given.strict:\n    raise ValueError\nreturn x {}"
    text = edit(body.format("* 2"), body.format("+ x"), "torch.rand(4), options", above, "x, given")
    found = judged(text)
    assert (found.counterexample, found.doubt, found.not_run) == (None, None, ())


def test_another_order_of_a_sum_is_no_difference():
    found = judged(edit("return sum(x[i] / 3 for i in range(len(x)))", "return x.flip(0).sum() / 3", "torch.randn(9)"))
    assert (found.counterexample, found.doubt) == (None, None)


HIDDEN = "if state.sum() > 5:\n    return x * 2\nreturn x + 1"


@pytest.mark.parametrize(("factor", "doubt"), [(2, None), (3, "`state.sum() > 5` taken to be True")])
def test_a_branch_that_no_input_takes_is_decided_on_both_sides(factor, doubt):
    found = judged(
        edit(HIDDEN, f"return torch.where(state.sum() > 5, x * {factor}, x + 1)", above="state = torch.ones(2)")
    )
    assert (found.counterexample, found.not_run) == (None, ())
    assert found.doubt is None if doubt is None else doubt in found.doubt


def test_new_code_that_nothing_reaches_is_named():
    found = judged(edit("return x + 1", "if mode == 'debug':\n    x = x * 0\nreturn x + 1", above="mode = 'run'"))
    assert [source.text for source in found.not_run] == ["x = x * 0"]


def test_a_weight_that_gets_zeros_for_no_gradient_is_a_doubt():
    old, new = (
        "return x * weight if x.sum() > 0 else -x",
        "return torch.cond(x.sum() > 0, lambda: x * weight, lambda: -x)",
    )
    found = judged(edit(old, new, "torch.rand(4, requires_grad=True)", WEIGHT))
    assert "the gradient of `weight` is zeros, but none without the change" in found.doubt


def test_an_error_of_another_type_is_a_doubt_where_the_program_catches_the_old_one():
    waiting = "def run(x):\n    try:\n        return f(x)\n    except KeyError:\n        return None"
    found = judged(
        edit(
            "if x.min() < 0:\n    raise KeyError\nreturn -x",
            "torch._assert_async(~(x.min() < 0))\nreturn -x",
            above=waiting,
        )
    )
    assert "the `except` at model.py:6 may wait for that" in found.doubt


@pytest.mark.slow
def test_a_loop_that_a_nan_keeps_going_does_not_hold_the_search_up():
    loop = "while not x.abs().max() < 1:\n    x = {}\nreturn x"
    found = judged(edit(loop.format("x / 2"), loop.format("x * 0.5")))
    assert (found.counterexample, found.doubt) == (None, None)
    assert found.tried >= 15


def test_other_random_numbers_are_a_doubt_and_no_counterexample():
    old = "if x.sum() > 0:\n    return x + torch.rand(1)\nreturn x - torch.rand(1)"
    found = judged(edit(old, "return torch.where(x.sum() > 0, x + torch.rand(1), x - torch.rand(1))"))
    assert (found.counterexample, "it draws other random numbers" in found.doubt) == (None, True)


@pytest.mark.parametrize(
    "body", ["print(NAME, 1)", "raise KeyError(NAME)", "return NAME"], ids=["printed", "raised", "returned"]
)
def test_what_the_program_says_stays_out_of_the_sentences_that_a_file_keeps(body):
    old, new = f"if x.min() < 0:\n    {body}\nreturn x + 1", "return x + 1"
    found = judged(edit(old, new, above="NAME = 'a patient'"))
    assert found.costs or "a patient" in str(found.counterexample.values)
    assert "a patient" not in f"{found.counterexample} {found.costs} {found.doubt}"


def test_a_default_that_hides_a_dropped_factor_is_a_doubt():
    found = judged(edit("return x.exp() * gain", "return x.exp()", parameters="x, gain=1.0"))
    assert (found.counterexample, "`gain` taken to be 0.37" in found.doubt) == (None, True)


def layer(setup, old, new):
    return f"""
class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        {setup}
    def forward(self, x):
        <<<
        {old}
        ===
        {new}
        >>>
f, example = Layer(), lambda: (torch.rand(4),)
"""


COUNT = "self.seen += 1\n        return x * "


@pytest.mark.parametrize(
    ("setup", "old", "new", "doubt"),
    [
        ("self.shift = 0.0", "return (x + self.shift).abs()", "return x.abs() + self.shift", "`self.shift` taken"),
        ("self.seen = 0", f"{COUNT}min(self.seen, 5000)", f"{COUNT}self.seen", "`self.seen` taken to be 1000003"),
        ("self.seen = 0", f"{COUNT}min(self.seen, 50)", f"{COUNT}min(50, self.seen)", None),
        ("self.scale = 4 ** -0.5", "return x * self.scale", "return x / 2", None),
    ],
    ids=["a neutral value", "a small count", "the same cap", "a value that hides nothing"],
)
def test_an_attribute_that_could_hide_a_mistake_is_moved(setup, old, new, doubt):
    found = judged(layer(setup, old, new))
    assert found.counterexample is None
    assert found.doubt is None if doubt is None else doubt in found.doubt


def test_a_pointer_that_no_longer_wraps_round_is_found_by_many_calls():
    setup = "self.ring, self.at = torch.zeros(50, 4), torch.tensor(0)"
    old, new = (
        f"self.ring[self.at] = x; self.at.{step}; return x" for step in ("fill_((self.at + 1) % 50)", "add_(1)")
    )
    assert judged(layer(setup, old, new)).counterexample.input == "call 1 with 70 like calls before it"


def test_a_step_is_taken_past_a_bound_that_only_python_compares_it_with():
    text = edit(
        "return x * min(1, step / RAMP)", "return x * step / RAMP", "torch.rand(4), 3", "RAMP = 9000", "x, step"
    )
    assert judged(text).counterexample.input == "call 1 with `step` set to 100003"


@pytest.mark.parametrize(("after", "is_doubted"), [("y[0] = 0", True), ("x.mul_(2)", True), ("other[0] = y", False)])
def test_a_copy_for_a_view_is_a_doubt_where_the_caller_writes_in_place(after, is_doubted):
    old, new = versions(
        edit("return x[1:]", "return x[1:].clone()", above=f"def use(x):\n    y = f(x)\n    {after}"), ""
    )
    found = other_inputs(old, new, calls=[(FILE, old.split("\n").index("    y = f(x)") + 1)])
    assert "shares its memory with `x` only without" in found.doubt if is_doubted else found.doubt is None


def test_an_error_that_goes_with_its_handler_is_a_doubt_and_no_counterexample():
    caller = "def run(x):\n    <<<\n    try:\n        return f(x)\n    except KeyError:\n        return None\n"
    caller += "    ===\n    return None if x.min() < 0 else f(x)\n    >>>"
    found = judged(edit("if x.min() < 0:\n    raise KeyError\nreturn -x", "return -x", above=caller))
    assert (found.counterexample, "both a `raise` and its `except`" in found.doubt) == (None, True)


def test_a_difference_that_needs_a_nan_says_so():
    found = judged(edit("return x.nan_to_num(posinf=torch.inf, neginf=-torch.inf)", "return x.clone()"))
    assert found.counterexample.difference.endswith("no finite input was found to differ")
