"""The search for regions, against a made-up compiler. It needs no IREE."""

from itertools import product

from hypothesis import given, settings
from hypothesis import strategies as st

from compdbg.compilers.iree.exploring import Sweep
from compdbg.compilers.iree.trials import PinnedCompile
from compdbg.shapes import truth


def swept(fails, box):
    sweep = Sweep(lambda point: PinnedCompile("error" if fails(*point) else "ok"), box, limit=10_000)
    while sweep.pending:
        sweep.step()
    return sweep.regions("ab"[: len(box)])


@settings(max_examples=40)
@given(st.integers(0, 25), st.integers(0, 25), st.sampled_from([all, any]), st.integers(1, 3))
def test_regions_partition_the_ranges_and_are_right_where_sizes_fail_past_a_limit(first, second, combine, step):
    def fails(a, b):
        return combine((a > first, b > second))

    box = (range(1, 24, step), range(2, 20))
    regions = swept(fails, box)

    assert sum(region.count for region in regions) == len(box[0]) * len(box[1])
    for a, b in product(*box):
        (region,) = [each for each in regions if truth(each.expr, {"a": a, "b": b})]
        assert region.outcome == ("error" if fails(a, b) else "ok")


def test_a_limit_in_a_wide_range_takes_few_points():
    regions = swept(lambda a: a > 8192, (range(1, 65537),))

    assert [region.condition for region in regions] == ["1 <= a <= 8192", "8193 <= a <= 65536"]
    assert sum(region.tried for region in regions) <= 25
