import itertools

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from compdbg.model import Call
from compdbg.search import boxes
from compdbg.search.axes import Axes
from compdbg.search.conditions import describe
from compdbg.shapes import truth

NAMES = ("a", "b")

floats = st.sampled_from([("float", text) for text in ("0.5", "2.0", "0.1", "-1.5")])
numbers = st.recursive(
    st.sampled_from(NAMES) | st.sampled_from(NAMES) | st.integers(-3, 9) | floats,
    lambda inner: (
        st.tuples(st.sampled_from(["add", "sub", "mul", "floordiv", "mod", "min", "max", "truediv"]), inner, inner)
        | st.tuples(st.sampled_from(["neg", "trunc", "floor", "ceil", "sqrt", "tofloat", "abs"]), inner)
        | st.tuples(st.just("pow"), inner, st.integers(0, 3))
    ),
    max_leaves=6,
)
comparisons = st.tuples(st.sampled_from(["eq", "ne", "lt", "le", "gt", "ge"]), numbers, numbers)
conditions = comparisons | st.tuples(st.sampled_from(["and", "or"]), comparisons, comparisons)
sides = st.builds(
    lambda start, size, step: range(start, start + size * step, step),
    st.integers(-4, 6),
    st.integers(1, 14),
    st.integers(1, 3),
)


@settings(max_examples=600)
@given(conditions, st.tuples(sides, sides))
@example(("or", ("eq", "a", ("floordiv", "a", "a")), ("eq", "a", "a")), (range(2), range(1)))
@example(("or", ("eq", "a", 1), ("eq", ("mod", 1, 0), 0), ("eq", "b", "b")), (range(2), range(1)))
def test_a_split_and_its_description_agree_with_every_point(condition, box):
    everything = sorted(itertools.product(*box))
    expected = [place for place in everything if truth(condition, dict(zip(NAMES, place, strict=True)))]
    inside, outside = boxes.split(NAMES, [box], [condition])
    assert sorted(boxes.spots(inside)) == expected
    assert sorted(boxes.spots(inside + outside)) == everything
    assert sorted(boxes.spots(boxes.without([box], expected))) == sorted(boxes.spots(outside))
    if inside:
        _, expr = describe(Axes(NAMES, box, {}, Call(1, "f"), {}), inside, [condition])
        assert [place for place in everything if truth(expr, dict(zip(NAMES, place, strict=True)))] == expected


@pytest.mark.parametrize(
    ("condition", "count", "text"),
    [
        (("le", ("mul", 32, "a"), 4096), 128 * 10**9, "1 <= a <= 128 and 1 <= b <= 1000000000"),
        (("eq", ("mod", "a", 8), 3), 125 * 10**15, "3 <= a <= 999999995 and a % 8 == 3 and 1 <= b <= 1000000000"),
        (("ne", ("mod", "a", 8), 0), 875 * 10**15, "1 <= a <= 999999999 and 1 <= b <= 1000000000 and a % 8 != 0"),
        (("eq", ("mul", 2, ("floordiv", "b", 2)), "b"), 5 * 10**17, None),
        (("eq", ("mul", "a", ("max", "b", 1)), ("mul", "b", "a")), 10**18, None),
        (("eq", ("trunc", ("mul", ("float", "2.0"), "a")), ("add", "a", "a")), 10**18, None),
        (("le", ("mul", "a", "b"), 100), 482, "1 <= a <= 100 and 1 <= b <= 100 and a * b <= 100"),
    ],
)
def test_huge_ranges_are_counted_without_visiting_them(condition, count, text):
    box = (range(1, 10**9 + 1),) * 2
    inside, _ = boxes.split(NAMES, [box], [condition])
    assert boxes.count(inside) == count
    assert text in (None, describe(Axes(NAMES, box, {}, Call(1, "f"), {}), inside, [condition])[0])


def test_an_edge_that_is_too_long_is_refused(monkeypatch):
    monkeypatch.setattr(boxes, "MAX_CUTS", 500)
    with pytest.raises(boxes.TooIntricateError):
        boxes.split(NAMES, [(range(10**6),) * 2], [("eq", "a", "b")])
