"""tlparse's own test logs, and three bug reports as they were saved from the web."""

import compdbg
from compdbg.shapes import show


def trace(shared, name):
    return compdbg.load(shared / "traces" / name)


def test_a_simple_compile_has_every_stage(shared):
    recording = trace(shared, "simple.log")
    (compile,) = recording.compiles
    assert (compile.id, compile.function, compile.outcome, compile.cache) == ("0/0", "forward", "ok", "miss")
    assert [stage.name for stage in compile.stages] == ["trace", "aot", "lowering", "codegen"]
    assert compile.stack
    assert recording.findings == ()
    assert recording.whatif({}).verdict == "reuse"
    assert recording.whatif({"x.size(0)": 99}).verdict == "recompile"


def test_one_corrupt_record_is_counted_and_changes_nothing_else(shared):
    recording = trace(shared, "simple_corrupted_json.log")
    assert recording.compiles == trace(shared, "simple.log").compiles
    assert "Skipped 1 corrupt or cut-off record." in recording.run.notes


def test_cache_hits_and_misses_across_resets(shared):
    compiles = trace(shared, "cache_hit_miss.log").compiles
    assert [compile.cache for compile in compiles] == [None, "miss", None, "hit", None, "miss"]
    assert len({compile.id for compile in compiles}) == 6
    assert len(compiles[0].stages[0].graph.subgraphs) == 2


def test_a_backend_that_raises(shared):
    recording = trace(shared, "comp_failure.log")
    (finding,) = recording.findings
    assert (recording.compiles[0].outcome, finding.exception, finding.source.line) == ("error", "RuntimeError", 10759)


def test_metrics_and_graph_breaks_of_early_2024(shared):
    recording = trace(shared, "comp_metrics.log")
    assert [compile.metrics["guard_count"] for compile in recording.compiles] == [9, 9, 6]
    assert [(each.kind, each.source.line) for each in recording.findings] == [
        ("graph_break", 9551),
        ("graph_break", 9553),
    ]


def test_export_logs(shared):
    (finding,) = trace(shared, "export.log").findings
    assert (finding.kind, finding.source.line, list(finding.sizes)) == ("error", 279, ["u0"])
    (finding,) = trace(shared, "export_guard_added.log").findings
    assert (finding.kind, finding.source.line, list(finding.sizes.values())) == ("specialized", 297, [3])


def test_triton_provenance(shared):
    (compile,) = trace(shared, "inductor_provenance_jit_cuda_log.txt").compiles
    lowered = next(stage.graph for stage in compile.stages if stage.title == "Post-grad graph")
    kernels = next(stage.listing.kernels for stage in compile.stages if stage.listing)
    assert [kernel.kind for kernel in kernels] == ["triton", "triton", "triton", "extern", "extern"]
    nodes = {node.name: node for node in lowered.nodes}
    assert all(nodes[name].origins for kernel in kernels for name in kernel.nodes)
    assert all(len(kernel.lines) == 2 for kernel in kernels[:3])


def test_a_messy_folder_of_ranks(shared):
    recording = trace(shared, "multi_rank_messy_input")
    assert [compile.rank for compile in recording.compiles] == [0, 1]
    assert recording.findings == ()
    assert "Left out 2 files" in str(recording)


def report(shared, name):
    recording = compdbg.load(shared / "reports" / f"{name}.txt")
    (finding,) = recording.findings
    return recording, finding


def test_the_report_on_area_upsampling(shared):
    recording, finding = report(shared, "area_upsample_lowering")
    assert (finding.stage, finding.op) == ("lowering", "aten._adaptive_avg_pool2d.default")
    assert recording.whatif({"s69": 15, "s87": 19}).values == {"window_size": 4}
    assert recording.whatif({"s69": 3, "s87": 19}).values == {"window_size": 8}


def test_the_report_on_reflection_padding(shared):
    recording, finding = report(shared, "reflection_pad_lowering")
    assert (finding.stage, finding.op, show(finding.expr)) == ("lowering", "aten.reflection_pad2d.default", "s0 + 3")
    assert list(recording.whatif({"s0": 7}).values.values()) == [10]
    assert recording.run.versions["torch"] == "2.1.0"


def test_the_report_on_a_guard_that_raises(shared):
    _, finding = report(shared, "dense_guard_crash")
    assert (finding.stage, finding.op, finding.compile) == ("guard", None, "0/3")
    assert len(finding.message.splitlines()) == 1
