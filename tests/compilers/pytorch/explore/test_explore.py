import ctypes
import itertools
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pytest
import torch
from torch import nn

import compdbg
from compdbg.shapes import truth
from tests.support import some_in_ci


class Case(NamedTuple):
    function: object
    arguments: object
    """Makes them from one value for each range."""
    calls: list
    ranges: dict
    options: dict = {"dynamic": True}  # noqa: RUF012


def plain(x):
    return x.sin().sum(0)


def thresholds(x):
    return x * 2 if x.size(0) > 9 else x + 1 if x.size(0) > 4 else x


def periodic(x):
    return x + 1 if x.size(0) % 3 else x


def by_area(x):
    return x.flatten()[:20] if x.numel() > 20 else x


def pairs(x):
    return x.view(-1, 2).sum(1)


def similarity(queries, keys):
    return queries @ keys.T


def window(x, k):
    return x[:k] * 2 if k < x.size(0) else x


def broken(x):
    y = x.repeat(2)
    torch._dynamo.graph_break()
    return y + 1 if y.size(0) > 12 else y


ROWS, COLUMNS = "x.size(0)", "x.size(1)"
CASES = {
    "zero and one": Case(plain, lambda n: [torch.ones(n, 3)], [(5,)], {ROWS: range(9)}),
    "automatic": Case(
        plain, lambda *n: [torch.ones(n)], [(4, 3), (5, 3)], {ROWS: range(1, 7), COLUMNS: range(1, 6)}, {}
    ),
    "thresholds": Case(thresholds, lambda n: [torch.ones(n)], [(3,), (12,)], {ROWS: range(1, 16)}),
    "periodic": Case(periodic, lambda n: [torch.ones(n)], [(6,)], {ROWS: range(2, 20)}),
    "product": Case(by_area, lambda *n: [torch.ones(n)], [(3, 4)], {ROWS: range(2, 9), COLUMNS: range(2, 8)}),
    "invalid": Case(pairs, lambda n: [torch.ones(n)], [(8,)], {ROWS: range(1, 15)}),
    "equal sizes": Case(
        similarity,
        lambda n, m: [torch.ones(n, 9), torch.ones(m, 9)],
        [(4, 4)],
        {"queries.size(0)": range(2, 7), "keys.size(0)": range(2, 7)},
    ),
    "an int": Case(window, lambda n, k: [torch.ones(n), k], [(8, 3)], {ROWS: range(4, 9), "k": range(2, 11, 2)}),
    "graph break": Case(broken, lambda n: [torch.ones(n)], [(4,)], {ROWS: range(1, 12)}),
    "inductor": Case(
        nn.Linear(4, 4, bias=False).requires_grad_(False),
        lambda n: [torch.ones(n, 4)],
        [(6,), (7,)],
        {"input.size(0)": range(2, 12)},
        {"backend": "inductor"},
    ),
}


def replayed(case):
    torch._dynamo.reset()
    compiled = torch.compile(case.function, **{"backend": "eager", **case.options})
    with compdbg.record() as recording:
        for sizes in case.calls:
            compiled(*case.arguments(*sizes))
    return compiled, recording


def served_by(compiled, arguments):
    """The compile that torch reuses, without making one."""
    with compdbg.record() as recording, torch.compiler.set_stance("fail_on_recompile"):
        try:
            compiled(*arguments)
        except RuntimeError:
            return None
    return recording.calls[0].compile


def is_valid(case, place):
    try:
        case.function(*case.arguments(*place))
    except RuntimeError:
        return False
    return True


@pytest.mark.parametrize("name", some_in_ci(CASES, 3))
def test_a_map_agrees_with_torch_at_every_point(name):
    case = CASES[name]
    compiled, recording = replayed(case)
    size_map = recording.explore(case.ranges)
    assert (size_map.verified, size_map.complete) == (True, True), size_map
    assert size_map.probes <= len(size_map.regions) + 2
    points = {place: dict(zip(case.ranges, place, strict=True)) for place in itertools.product(*case.ranges.values())}
    regions = {place: size_map.at(sizes) for place, sizes in points.items()}
    counts = Counter(region.condition for region in regions.values())
    assert counts == {region.condition: region.count for region in size_map.regions}
    for place, region in regions.items():
        assert sum(truth(each.expr, points[place]) for each in size_map.regions) == 1
        assert region.outcome == ("ok" if is_valid(case, place) else "invalid")
        assert region.compile == served_by(compiled, case.arguments(*place))
        assert region.tried == region.count
    reused = [region.compile for region in size_map.regions if region.compile]
    assert len(reused) == len(set(reused))
    for region in (region for region in size_map.regions if region.verdict == "recompile"):
        own = [place for place in regions if regions[place] is region]
        compiled, _ = replayed(case)
        compiled(*case.arguments(*own[-1]))
        assert all(served_by(compiled, case.arguments(*place)) for place in own), region.condition


@pytest.fixture(scope="module")
def by_parity():
    case = Case(lambda x: x + 1 if x.size(0) % 2 or x.size(0) > 4096 else x * 2, lambda n: [torch.ones(n)], [(8,)], {})
    return replayed(case)[1]


def test_a_million_sizes_take_a_compile_for_each_region(by_parity):
    size_map = by_parity.explore({ROWS: range(2, 1_000_002)})
    assert [(each.condition, each.count, each.compile, each.outcome) for each in size_map.regions] == [
        ("2 <= x.size(0) <= 4096 and x.size(0) % 2 == 0", 2048, "0/0", "ok"),
        ("3 <= x.size(0) <= 1000001 and x.size(0) % 2 == 1", 500_000, None, "ok"),
        ("4098 <= x.size(0) <= 1000000 and x.size(0) % 2 == 0", 497_952, None, "ok"),
    ]
    assert size_map.probes == 2
    assert all(2 < region.tried < 50 for region in size_map.regions)
    assert "proven only where it was tried" in str(size_map)
    assert size_map.at({"x.shape[0]": 777}) is size_map.regions[1]
    assert by_parity.run.maps[-1] is size_map
    for sizes, message in (({ROWS: 1}, "outside"), ({}, "needs a value"), ({"k": 2}, "not a size")):
        with pytest.raises(compdbg.CompdbgError, match=message):
            size_map.at(sizes)


def test_cancelling_keeps_what_was_found(by_parity):
    cancel, partial = threading.Event(), []

    def progress(size_map):
        partial.append(size_map)
        if size_map.probes:
            cancel.set()

    size_map = by_parity.explore({ROWS: range(5000)}, progress=progress, cancel=cancel)
    assert (size_map.complete, size_map.probes) == (False, 1)
    assert {region.outcome for region in size_map.regions} == {"ok", "unknown"}
    assert all(sum(region.count for region in each.regions) == 5000 for each in (*partial, size_map))
    assert partial[0].at({ROWS: 10}).compile == "0/0"


def test_the_limit_leaves_the_rest_unknown_and_sizes_that_each_compile_are_merged():
    _, recording = replayed(Case(plain, lambda n: [torch.ones(n)], [(1,)], {}, {"dynamic": False}))
    with ThreadPoolExecutor(2) as executor:
        size_map = recording.explore({ROWS: range(2, 1000)}, limit=6, executor=executor)
    found = [(each.condition, each.outcome, each.compiles) for each in size_map.regions]
    assert found == [("2 <= x.size(0) <= 7", "ok", 6), ("8 <= x.size(0) <= 999", "unknown", 0)]
    assert (size_map.complete, size_map.message) == (False, "It stopped at the limit of 6 probes.")


def treacherous(graph, inputs):
    def run(*arguments):
        size = len(arguments[-1])
        if size == 11:
            ctypes.string_at(0)
        if size >= 70_000:
            raise OverflowError("too long")
        return [each + (size in (13, 17)) for each in graph(*arguments)]

    return run


def test_points_that_pass_the_same_guards_can_differ():
    _, recording = replayed(
        Case(plain, lambda n: [torch.ones(n)], [(4,)], {}, {"dynamic": True, "backend": treacherous})
    )
    small = recording.explore({ROWS: range(8, 20)})
    outcomes = {size: small.at({ROWS: size}).outcome for size in range(8, 20)}
    assert outcomes == dict.fromkeys(range(8, 20), "ok") | {11: "crash", 13: "wrong_result", 17: "wrong_result"}
    assert ({region.compile for region in small.regions}, small.probes) == ({"0/0"}, 0)
    large = recording.explore({ROWS: range(100, 200_000)})
    found = [(region.condition, region.outcome) for region in large.regions]
    assert found == [("100 <= x.size(0) <= 69999", "ok"), ("70000 <= x.size(0) <= 199999", "error")]
    mixed = recording.explore({ROWS: range(11, 60_000, 2)})
    assert mixed.at({ROWS: 59_997}).outcome == "unknown"


def test_a_symbol_moves_all_its_sizes_and_other_values_are_fixed():
    _, recording = replayed(CASES["equal sizes"])
    symbol = next(each.name for each in recording.compiles[0].symbols if "queries.size(0)" in each.sources)
    size_map = recording.explore({symbol: [2, 4, 6], "keys.size(1)": 7, "queries.size(1)": 7})
    assert [(region.example, region.compile) for region in size_map.regions] == [
        ({"queries.size(0)": 2, "keys.size(0)": 2}, "0/0")
    ]


@pytest.mark.parametrize(
    ("ranges", "options", "message"),
    [
        ({}, {}, "needs a range"),
        ([1, 2], {}, "must be a dict"),
        ({ROWS: range(5, 5)}, {}, "is empty"),
        ({ROWS: range(-1, 5)}, {}, "negative"),
        ({ROWS: [1, 2.5]}, {}, "whole number"),
        ({ROWS: range(3), "x.shape[0]": range(3)}, {}, "twice"),
        ({"y": range(3)}, {}, "unknown size"),
        ({ROWS: range(3)}, {"executor": 4}, "Executor"),
        ({ROWS: range(3)}, {"limit": -1}, "limit"),
    ],
)
def test_bad_input_is_refused(by_parity, ranges, options, message):
    with pytest.raises(compdbg.CompdbgError, match=message):
        by_parity.explore(ranges, **options)
