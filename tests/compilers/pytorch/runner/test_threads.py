"""Threads may compile in another order than that in which their calls began."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch._dynamo.convert_frame import compile_lock

import compdbg


def scaled(x):
    return x.sin() * 2


def checked(x):
    y = x.sin()
    if y.isnan().any():
        raise ValueError("not a number")
    return y * 2


def overtaken(function, waiting, *overtaking):
    """The first call waits for torch's lock while the others are made."""
    compiled = torch.compile(function, backend="eager")
    with compdbg.record() as recording, ThreadPoolExecutor(1) as threads:
        with compile_lock:
            first = threads.submit(compiled, torch.ones(waiting))
            while not recording.run.call_count:
                time.sleep(0.01)
            time.sleep(0.3)
            for size in overtaking:
                compiled(torch.ones(size))
        first.result()
        compiled(torch.ones(9))
    assert recording.run.compiles[0].call == 2
    return recording


@pytest.mark.parametrize("sizes", [(3, 5), (3, 3), (3, 5, 7), (1, 5, 5, 7)])
def test_a_forecast_is_verified(sizes):
    forecast = overtaken(scaled, *sizes).forecast([{"x.size(0)": 4}, {"x.size(0)": 6}, {"x.size(0)": 8}])
    assert (forecast.verified, forecast.compiles_at) == (True, (1, 2)), forecast.message


def test_a_fix_is_verified():
    fixes = overtaken(checked, 3, 5).advise(all=True)
    assert fixes[0].verified, fixes[0].doubt
    assert fixes[0].after.graph_breaks == 0
