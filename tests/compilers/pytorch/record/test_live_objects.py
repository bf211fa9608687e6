import pytest
import sympy
import torch

import compdbg
from tests.support import record_program


def test_a_stage_gives_an_fx_graph_that_runs(tmp_path):
    with compdbg.record() as recording:
        torch.compile(lambda x: x[1:].sin() * 2, backend="eager")(torch.ones(3))
    stage = recording.compiles[0].stages[0]
    graph = stage.fx_graph()

    assert [node.name for node in graph.nodes] == [node.name for node in stage.graph.nodes]
    assert list(graph.nodes)[-2].meta["example_value"].shape == (2,)
    assert torch.equal(torch.fx.GraphModule({}, graph)(torch.ones(3))[0], torch.ones(2).sin() * 2)

    recording.save(tmp_path / "saved.compdbg")
    with pytest.raises(compdbg.CompdbgError, match="only in the process that recorded it"):
        compdbg.load(tmp_path / "saved.compdbg").compiles[0].stages[0].fx_graph()


def test_a_guard_gives_a_sympy_expression():
    with compdbg.record() as recording:
        torch.compile(lambda x: x + 1 if x.size(0) % 3 == 1 else x, backend="eager", dynamic=True)(torch.ones(7))
    condition = recording.whatif({"x": (8,)}).failed_guards[0].sympy()

    (size,) = condition.free_symbols
    assert (size.name, condition) == ("x.size(0)", sympy.Eq(size % 3, 1))


def test_a_finding_gives_a_sympy_expression():
    recording, _ = record_program("area_upsample")
    finding = recording.findings[0]
    expression = finding.sympy()

    assert expression.subs({symbol: finding.sizes[symbol.name] for symbol in expression.free_symbols}) == 4
    lowered = next(stage for stage in recording.compiles[0].stages if stage.title == "Post-grad graph")
    assert torch.ops.aten._adaptive_avg_pool2d.default in [node.target for node in lowered.fx_graph().nodes]
