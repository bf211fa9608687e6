"""What a recording holds."""

import functools
import gc
import threading
import weakref

import pytest
import torch
from torch import nn

import compdbg
from compdbg.compilers.pytorch.record import recorder
from compdbg.shapes import show
from tests.support import needs_all_hooks, record_program

eager = functools.partial(torch.compile, backend="eager")


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 3)

    def forward(self, rows):
        return self.linear(rows).relu()


def in_place():
    model = Net()
    model.compile(backend="eager")
    return model


def as_decorator():
    @eager
    def double(rows):
        return rows * 2

    return double


def on_a_method():
    class Decorated(Net):
        @eager
        def forward(self, rows):
            return self.linear(rows)

    return Decorated()


def behind_a_wrapper():
    def logged(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            return function(*args, **kwargs)

        return wrapper

    class Wrapped(Net):
        forward = logged(Net.forward)

    return eager(Wrapped())


def with_a_hook():
    model = Net()
    model.register_forward_pre_hook(lambda module, args: None)
    return eager(model)


def as_partial():
    return eager(functools.partial(lambda scale, rows: rows * scale, 2))


@pytest.mark.parametrize(
    "make", [lambda: eager(Net()), in_place, as_decorator, on_a_method, behind_a_wrapper, with_a_hook, as_partial]
)
def test_every_form_of_torch_compile_is_recorded_under_the_users_names(make):
    compiled = make()
    with compdbg.record() as recording:
        for rows in (2, 2, 5, 6):
            compiled(torch.ones(rows, 4))

    assert [(call.number, call.count, call.outcome) for call in recording.calls] == [
        (1, 1, "compile"),
        (2, 1, "reuse"),
        (3, 1, "compile"),
        (4, 1, "reuse"),
    ]
    assert recording.findings[0].sizes == {"rows.size(0)": 5}
    assert recording.whatif({"rows": (9, 4)}).verdict == "reuse"
    assert recording.whatif({"rows": (1, 4)}).verdict == "recompile"
    assert "compdbg failed" not in str(recording)


def test_a_call_keeps_its_sizes_strides_dtypes_and_numbers():
    with compdbg.record() as recording:
        eager(lambda x, k, *, scale=0.5: x * k * scale)(torch.ones(3, 2, dtype=torch.float64).T, k=7)

    (call,) = recording.calls
    x, k, scale = call.inputs
    assert (x.name, x.shape, x.stride, x.dtype) == ("x", (2, 3), (1, 2), "torch.float64")
    assert [(k.name, k.value), (scale.name, scale.value)] == [("k", 7), ("scale", 0.5)]
    assert call.compile == recording.compiles[0].id
    assert call.source.text.startswith("eager(lambda")


def test_past_the_cap_calls_are_counted_and_only_compiles_and_failures_are_kept(monkeypatch):
    monkeypatch.setattr(recorder, "MAX_DISTINCT_CALLS", 3)
    compiled = eager(lambda x, index: x[index], dynamic=True)
    with compdbg.record() as recording:
        for length in (*range(2, 12), 1, 3, 3):
            compiled(torch.ones(length), torch.tensor([0]))
        with pytest.raises(IndexError):
            compiled(torch.ones(20), torch.tensor([50]))

    kept = [(call.values["x.size(0)"], call.outcome, call.count) for call in recording.calls]
    assert kept == [
        (2, "compile", 1),
        (3, "reuse", 3),
        (4, "reuse", 1),
        (5, "reuse", 1),
        (1, "compile", 1),
        (20, "error", 1),
    ]
    assert recording.run.call_count == 14
    assert "6 calls were counted but not kept" in str(recording)


@needs_all_hooks
def test_a_training_compile_keeps_every_stage(no_disk_cache):
    with compdbg.record() as recording:
        torch.compile(Net(), dynamic=True)(torch.ones(5, 4)).sum().backward()

    (compile,) = recording.compiles
    stages = {(stage.title, stage.backward): stage for stage in compile.stages}
    for title in ("Post-grad graph", "Generated code"):
        assert stages[title, False].seconds > 0
        assert stages[title, True].seconds > 0
    assert [node.op for node in stages["Dynamo graph", False].graph.nodes if node.kind == "op"][-1] == "relu"
    assert "aten.addmm.default" in [node.op for node in stages["Forward graph", False].graph.nodes]
    assert "aten.mm.default" in [node.op for node in stages["Backward graph", True].graph.nodes]
    assert "__compiled_fn" in stages["Rewritten bytecode", False].listing.text
    assert sum(stage.seconds or 0 for stage in compile.stages) == pytest.approx(compile.seconds, abs=0.01)

    lowered = {node.op: node for node in stages["Post-grad graph", False].graph.nodes}
    product, relu = lowered["aten.addmm.default"], lowered["aten.relu.default"]
    assert (product.lowering.kind, product.module, relu.lowering.kind) == ("extern", ("linear",), "pointwise")
    assert (relu.source.text, relu.origins) == ("return self.linear(rows).relu()", ("relu",))
    assert [show(size) for size in relu.values[0].shape] == ["rows.size(0)", "3"]

    listing = stages["Generated code", False].listing
    first_lines = {k.kind: listing.text.split("\n")[k.lines[0][0] - 1] for k in listing.kernels}
    assert "async_compile.cpp" in first_lines["cpp"]
    assert "extern_kernels.addmm" in first_lines["extern"]
    assert relu.name in next(kernel for kernel in listing.kernels if kernel.kind == "cpp").nodes

    symbol = next(symbol for symbol in compile.symbols if symbol.sources == ("rows.size(0)",))
    assert (symbol.lower, symbol.upper, symbol.example, symbol.reason) == (2, 4096, 5, "dynamic")


@needs_all_hooks
def test_a_backward_graph_that_compiles_late_joins_its_compile(no_disk_cache):
    with compdbg.record() as recording:
        loss = torch.compile(lambda x: x.sin())(torch.ones(3, requires_grad=True)).sum()
        assert not any(stage.backward and stage.listing for stage in recording.compiles[0].stages)
        loss.backward()

    assert any(stage.backward and stage.listing for stage in recording.compiles[0].stages)


def test_a_failed_compile_keeps_what_it_reached():
    recording, _ = record_program("area_upsample")

    (compile,) = recording.compiles
    graphs = {stage.title: stage.graph for stage in compile.stages if stage.graph}
    assert (compile.outcome, recording.calls[0].outcome) == ("error", "error")
    assert {"Dynamo graph", "Forward graph", "Post-grad graph"} <= set(graphs)
    failed = [node.name for node in graphs["Post-grad graph"].nodes if node.lowering and node.lowering.kind == "failed"]
    assert failed == [recording.findings[0].node]
    pin = next(guard for guard in compile.guards if guard.text == "x.size(2) == 15")
    assert (pin.stage, pin.source.line) == ("lowering", 13)


def test_a_disk_cache_hit_says_what_it_hid_and_cold_shows_it():
    def add(x):
        return x + 41

    torch.compile(add)(torch.ones(3))
    torch._dynamo.reset()
    with compdbg.record() as warm:
        torch.compile(add)(torch.ones(3))
    with compdbg.record(cold=True) as cold:
        torch.compile(add)(torch.ones(3))

    assert warm.compiles[0].cache == "hit"
    assert "A disk cache served compile 0/0" in str(warm)
    assert "Post-grad graph" not in [stage.title for stage in warm.compiles[0].stages]
    assert "Post-grad graph" in [stage.title for stage in cold.compiles[0].stages]
    assert torch._inductor.config.fx_graph_cache


def test_a_function_that_was_compiled_earlier_has_its_graph_and_guards():
    compiled = eager(lambda x: x * 2 if x.size(0) > 4 else x - 1, dynamic=True)
    compiled(torch.ones(8))
    with compdbg.record() as recording:
        compiled(torch.ones(9))

    (compile,) = recording.compiles
    assert (recording.calls[0].outcome, compile.call) == ("reuse", None)
    assert "operator.mul" in [node.op for node in compile.stages[0].graph.nodes]
    assert [guard.text for guard in recording.whatif({"x": (3,)}).failed_guards] == ["5 <= x.size(0)"]


def test_compile_ids_stay_unique_across_a_reset():
    with compdbg.record() as recording:
        for _ in range(2):
            eager(torch.sin)(torch.ones(2))
            torch._dynamo.reset()

    assert [compile.id for compile in recording.compiles] == ["0/0", "0/0#2"]
    assert recording.findings == ()


def test_subgraphs_are_kept():
    with compdbg.record() as recording:
        eager(lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)))(torch.ones(2))

    graph = recording.compiles[0].stages[0].graph
    runner = next(node for node in graph.nodes if node.subgraphs)
    assert [[n.op for n in graph.subgraphs[name].nodes if n.kind == "op"] for name in runner.subgraphs] == [
        ["torch.sin"],
        ["torch.cos"],
    ]


def test_calls_from_several_threads_are_all_counted():
    compiled = eager(lambda x: x + 1, dynamic=True)
    # On torch 2.8, threads that call a function with dynamic=True can leave this option changed.
    with torch._dynamo.config.patch(assume_static_by_default=True), compdbg.record() as recording:
        threads = [
            threading.Thread(target=lambda size=size: [compiled(torch.ones(size)) for _ in range(50)])
            for size in (2, 3, 4)
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()

    assert recording.run.call_count == sum(call.count for call in recording.calls) == 150


def test_recordings_can_be_open_together():
    compiled = eager(lambda x: x + 1)
    with compdbg.record() as outer:
        compiled(torch.ones(2))
        with compdbg.record() as inner:
            compiled(torch.ones(3))
        compiled(torch.ones(4))

    assert [call.number for call in outer.calls] == [1, 2, 3]
    assert [(call.number, call.compile) for call in inner.calls] == [(1, "0/1")]


def test_an_interrupted_compile_is_unfinished():
    def interrupted(graph, inputs):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), compdbg.record() as recording:
        torch.compile(lambda x: x + 1, backend=interrupted)(torch.ones(2))

    assert (recording.compiles[0].outcome, recording.calls[0].outcome) == ("unfinished", "unfinished")
    assert recording.findings == ()


def test_no_tensor_or_module_is_kept_alive():
    model, rows = Net(), torch.ones(5, 4)
    with compdbg.record() as recording:
        result = torch.compile(model, backend="aot_eager", dynamic=True)(rows)
        watched = [weakref.ref(each) for each in (rows, result, model, model.linear.weight)]
        del rows, result
        gc.collect()
        assert [each() for each in watched[:2]] == [None, None]
    del model
    torch._dynamo.reset()
    gc.collect()

    assert [each() for each in watched] == [None] * 4
    assert len(recording.calls) == 1
