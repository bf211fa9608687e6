import functools
import sys

import pytest
import torch

import compdbg


def texts(sites):
    return [site and site.source.text for site in sites]


def test_each_expression_that_calls_a_function_is_noted_once():
    x = torch.ones(2)
    with compdbg.record() as recording:
        step = torch.compile(lambda x: x + 1, backend="eager", fullgraph=True)
        for _ in range(4):
            step(x)
        step(x).add(step(x))
        for _ in map(step, [x]):
            pass
    callers = recording.run.callers
    assert [(each.call, each.kept) for each in callers] == [(1, 1), (2, 2), (5, 2), (6, 2), (7, 2)]
    assert texts(each.site for each in callers) == [*["step(x)"] * 2, *["step(x).add(step(x))"] * 2, None]
    assert {each.compiled_at.source.text[:20] for each in callers} == {"step = torch.compile"}
    if sys.version_info >= (3, 11):
        assert [each.site.end[1] for each in callers[2:4]] == [15, 27]


@pytest.mark.parametrize("nested", [False, True])
def test_a_module_has_a_site_only_where_the_users_line_calls_it(nested):
    layer = torch.nn.Linear(2, 2)
    model = torch.compile(layer, backend="eager")
    model = torch.nn.Sequential(model) if nested else model
    with compdbg.record() as recording:
        model(torch.ones(2))
    [caller] = recording.run.callers
    assert texts([caller.site, caller.compiled_at]) == [None if nested else "model(torch.ones(2))", None]


def test_a_wrapper_in_the_place_of_torch_compile_is_not_where_it_was_called(monkeypatch):
    original = torch.compile

    @functools.wraps(original)
    def noting(*args, **kwargs):
        return original(*args, **kwargs)

    monkeypatch.setattr(torch, "compile", noting)
    with compdbg.record() as recording:
        step = torch.compile(lambda x: x + 1, backend="eager")
        step(torch.ones(2))
    assert recording.run.callers[0].compiled_at.source.text.startswith("step = torch.compile")
