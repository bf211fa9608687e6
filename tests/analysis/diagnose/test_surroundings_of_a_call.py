"""A finding tells what lies round its call: the line that made it, its thread, its decorator, and an earlier break."""

import contextlib
import functools
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch._dynamo import config
from torch._dynamo.utils import counters

import compdbg
from tests.support import needs_all_hooks, only_on

pytestmark = needs_all_hooks
eager = functools.partial(torch.compile, backend="eager")


def test_a_recompile_that_no_line_is_to_blame_for_shows_its_call():
    double = eager(lambda x: x * 2, dynamic=False)
    with compdbg.record() as recording:
        double(torch.ones(2))
        for size in (3, 4):
            double(torch.ones(size))

    (finding,) = recording.findings
    assert (finding.source, [each.text for each in finding.callers]) == (None, ["double(torch.ones(size))"])


def spread(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def scaled(function):
    def wrapper(x):
        return function(x) * 2

    return functools.update_wrapper(wrapper, function)


def sine(x):
    return x.sin()


def cosine(x):
    return x.cos()


def root(x):
    return x.sqrt()


@pytest.mark.parametrize("decorator", [spread, scaled])
def test_functions_that_share_a_wrapper_share_its_limit(decorator):
    functions = (sine, cosine, root)
    with config.patch(recompile_limit=2):
        with compdbg.record() as recording:
            for function in functions:
                eager(decorator(function))(torch.ones(2))
        torch._dynamo.reset()
        counters.clear()
        for function in functions:
            decorator(eager(function))(torch.ones(2))

    (finding,) = recording.findings
    assert (finding.kind, finding.source.text[:16]) == ("recompile_limit", "return function(")
    assert "round `sine` and `cosine`" in finding.explanation
    assert finding.hints == ("Compile each function before the decorator wraps it.",)
    assert counters["stats"]["unique_graphs"] == len(functions)


@only_on("2.13", because="its settings belong to a thread")
@pytest.mark.parametrize("is_set_there", [False, True])
@pytest.mark.parametrize(
    ("setting", "function"),
    [({"capture_scalar_outputs": True}, lambda x: x * x.max().item()), ({"recompile_limit": 12}, lambda x: x + 1)],
)
def test_a_setting_that_a_thread_lacks_is_named(setting, function, is_set_there):
    def serve():
        with config.patch(setting) if is_set_there else contextlib.nullcontext():
            for size in range(2, 12):
                eager(function, dynamic=False)(torch.ones(size))

    ((name, value),) = setting.items()
    with config.patch(setting), compdbg.record() as recording, ThreadPoolExecutor(1) as pool:
        pool.submit(serve).result()

    told = [each for each in recording.findings if f"has `torch._dynamo.config.{name} = {value}`" in each.explanation]
    assert bool(told) != is_set_there
    assert not any(name in hint for each in told for hint in each.hints)


@only_on("2.13", because="it cannot call a bound method")
@pytest.mark.parametrize(
    "function", [lambda x: x.sin().masked_fill(x > x.max().item(), 0), lambda x: (x + 1).mul(len(x.tolist())) - 1]
)
def test_a_method_that_a_break_cuts_off_from_its_tensor_is_a_symptom(function):
    def wrapped(x):
        return x.cos().add(function(x)) * 2

    with compdbg.record() as recording:
        eager(wrapped)(torch.rand(3))

    bound = [each for each in recording.findings if "looked up outside" in each.title]
    assert bound
    assert all(each.because is not None for each in bound)
