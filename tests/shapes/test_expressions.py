import ast

import pytest
from hypothesis import given
from hypothesis import strategies as st

from compdbg.shapes import UndefinedError, UnknownError, evaluate, literal, names, show, truth
from compdbg.shapes.parsing import parse

NUMBERS = st.recursive(
    st.sampled_from(["a", "b"]) | st.integers(-9, 9).map(literal) | st.sampled_from([0.5, -2.0, 2**70]).map(literal),
    lambda inner: (
        st.tuples(st.sampled_from(["add", "sub", "mul", "floordiv", "mod", "truediv", "min", "lt", "eq"]), inner, inner)
        | st.tuples(st.sampled_from(["neg", "abs", "trunc", "not"]), inner)
        | st.tuples(st.just("pow"), inner, st.integers(0, 3))
        | st.tuples(st.just("if"), inner, inner, inner)
    ),
    max_leaves=10,
)


def outcome(compute):
    try:
        return repr(compute())
    except (UndefinedError, ArithmeticError, ValueError):
        return "undefined"


@given(NUMBERS, st.integers(-20, 20), st.integers(-20, 20))
def test_an_expression_means_what_python_makes_of_its_text(expr, a, b):
    values = {"a": a, "b": b}
    python = outcome(lambda: eval(show(expr), dict(values)))
    assert outcome(lambda: evaluate(expr, values)) == python
    assert outcome(lambda: evaluate(parse(show(expr)), values)) == python


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("2 <= L['x'].size()[0] <= 4096", True),
        ("math.trunc(2.0*torch.sym_float(L['x'].size()[0]))", 30),
        ("Eq(Mod(L['x'].size()[0], 4), 3)", True),
        ("CeilDiv(x.shape[0], 4)", 4),
        ("ModularIndexing(x.size(0), 2, 4)", 3),
        ("IsNonOverlappingAndDenseIndicator(x.size(0), 2, 2, 1)", 1),
    ],
)
def test_guard_source_and_sympy_text_are_read(text, value):
    assert evaluate(parse(text), {"x.size(0)": 15}) == value


@pytest.mark.parametrize("text", ["__import__('os').getcwd()", "[1][0] +", "(" * 500 + "1" + ")" * 500, "f(x) > 1"])
def test_other_text_is_unknown_and_never_runs(text):
    assert truth(parse(text), {"x": 1}) is None


def test_a_guard_that_divides_by_zero_fails():
    assert truth(parse("n % k == 0"), {"n": 30, "k": 0}) is False


def test_one_false_condition_decides_beside_an_unknown_one():
    assert truth(parse("u > 1 and n > 5"), {"n": 3}) is False
    assert truth(parse("u > 1 and n > 5"), {"n": 6}) is None


def test_a_huge_power_is_unknown_at_once():
    with pytest.raises(UnknownError):
        evaluate(parse("2**k"), {"k": 10**12})


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("L['x'].size()[2]", "x.size(2)"),
        ("x.shape[2]", "x.size(2)"),
        (' batch["ids"].size( 1 )', "batch['ids'].size(1)"),
        ("L['self']._modules['h']._modules['0']._parameters['weight']", "self.h[0].weight"),
        ("x + 1", None),
    ],
)
def test_every_spelling_of_a_size_has_one_name(text, name):
    assert names.canonical(text) == name
    assert name is None or names.name_of(ast.parse(name, mode="eval").body) == name
