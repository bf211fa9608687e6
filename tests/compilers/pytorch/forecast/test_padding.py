"""The buckets of a forecast are sizes that run."""

import itertools

import torch

import compdbg
from tests.compilers.pytorch.forecast.workloads import SMALL

SCRATCH = torch.ones(64)


def test_no_bucket_is_a_length_that_fails():
    rows = [{"ids": (2, length)} for length in (5, 20, 40, 60, 49)]
    forecast = SMALL["invalid lengths"].recording().forecast(rows)
    assert [failure.rows for failure in forecast.failures] == [(4, 5)]
    assert [buckets.sizes["ids.size(1)"] for buckets in forecast.buckets] == [(40,), (20, 40), (5, 20, 40)]


def test_sizes_are_not_padded_together_into_a_call_that_fails():
    def staged(x):
        return x.flatten() * SCRATCH[: x.numel()]

    with compdbg.record() as recording:
        torch.compile(staged, backend="eager")(torch.ones(2, 3))

    too_large = recording.forecast([{"x": (2, 30)}, {"x": (16, 3)}])
    assert (too_large.failures, too_large.buckets, too_large.verified) == ((), (), True)
    assert "x.size(0) = 16, x.size(1) = 30, which eager mode rejects" in too_large.message

    fitting = recording.forecast([{"x": (2, 8)}, {"x": (8, 3)}, {"x": (9, 9)}])
    assert fitting.buckets[0].sizes == {"x.size(0)": (8,), "x.size(1)": (8,)}
    for buckets in fitting.buckets:
        for shape in itertools.product(*buckets.sizes.values()):
            staged(torch.ones(shape))
