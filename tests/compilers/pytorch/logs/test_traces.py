import gzip
import json
import re
import subprocess
import sys

import pytest

import compdbg
from tests.compilers.pytorch.logs.support import SAMPLES, artifact, edited, facts, load, record, records_of, sample

TRACE = sample("shapes.2.13.log.gz")
IDS = ["0/0", "0/1", "0/2", "0/3", "1/0", "2/0"]


@pytest.fixture(params=["shapes.2.5.log.gz", "shapes.2.13.log.gz"])
def trace(request):
    return compdbg.load(SAMPLES / request.param)


def test_restarted_attempts_are_one_compile_with_its_function_and_time(trace):
    assert [compile.id for compile in trace.compiles] == IDS
    assert [compile.function for compile in trace.compiles] == ["score"] * 4 + ["noisy"] * 2
    assert all(compile.outcome == "ok" and compile.seconds > 0 for compile in trace.compiles)
    assert trace.compiles[0].metrics["graph_op_count"] == 3
    assert str(trace.compiles[-1].stack[0]) == "shapes.py:20"


def test_findings_name_the_guard_that_failed_and_the_line_of_the_break(trace):
    later, broken, first = trace.findings
    assert (first.kind, first.sizes, first.compiles) == ("recompile", {"x.size(0)": 6}, ("0/1",))
    assert (later.message, later.compiles) == ("guard failed: x.size(0) <= 10", ("0/2", "0/3"))
    assert (broken.kind, str(broken.source)) == ("graph_break", "shapes.py:13")


def test_the_number_of_a_call_is_unknown_after_the_first(trace):
    assert [compile.call for compile in trace.compiles] == [1, None, None, None, None, None]


def test_graphs_have_their_ops_lines_and_sizes_in_the_users_names(trace):
    dynamo, forward = (stage.graph for stage in trace.compiles[1].stages if stage.graph)
    assert [node.op for node in dynamo.nodes] == ["x.size(0)", "x", "torch.relu", "sum", "operator.mul", ""]
    total = dynamo.nodes[3]
    assert (total.args, total.inputs, total.source.line) == ("relu, dim=1", ("relu",), 5)
    assert (total.values[0].dtype, total.values[0].shape) == ("torch.float32", ("x.size(0)",))
    assert "aten.sum.dim_IntList" in [node.op for node in forward.nodes]
    assert [(symbol.sources, symbol.example) for symbol in trace.compiles[1].symbols] == [(("x.size(0)",), 6)]


@pytest.mark.parametrize(
    ("sizes", "verdict", "compile"),
    [
        ({"x": (7, 8)}, "reuse", "0/1"),
        ({"x": (500, 8)}, "reuse", "0/2"),
        ({"x": (1, 8)}, "reuse", "0/3"),
        ({"x": (7, 9)}, "recompile", "0/1"),
        ({"k": 4}, "recompile", "0/3"),
        ({"x.dtype": "float64"}, "recompile", "0/3"),
    ],
)
def test_whatif_follows_the_logged_guards(trace, sizes, verdict, compile):
    prediction = trace.whatif(sizes, function="score")
    assert (prediction.verdict, prediction.compile) == (verdict, compile)


def test_whatif_is_unknown_past_a_graph_break(trace):
    assert trace.whatif({}, function="noisy").verdict == "unknown"
    assert trace.whatif({"x": (5,)}, function="noisy").verdict == "recompile"


def test_a_trace_that_is_still_being_written_has_an_unfinished_compile_and_no_false_verdict(tmp_path):
    start = TRACE.index(
        "TENSOR_MATCH", TRACE.index('{"dynamo_cpp_guards_str": {}, "frame_id": 0, "frame_compile_id": 2')
    )
    recording = load(tmp_path, TRACE[:start])
    assert [compile.outcome for compile in recording.compiles] == ["ok", "ok", "unfinished"]
    assert recording.whatif({"x": (30, 9)}).verdict == "unknown"
    assert "ends before compile 0/2" in str(recording)


def test_a_gzip_that_is_cut_short_gives_what_came_before(tmp_path):
    packed = gzip.compress(TRACE.encode())
    recording = load(tmp_path, packed[: len(packed) // 2], "trace.gz")
    assert 2 <= len(recording.compiles) < 6
    assert "cut short" in str(recording)


def test_a_guard_lost_from_the_log_makes_the_verdict_unknown(tmp_path):
    recording = load(tmp_path, re.sub(r"\t\+- LAMBDA_GUARD: 11 <= .*\n", "", TRACE))
    assert recording.whatif({"x": (7, 8)}, function="score").verdict == "reuse"
    assert recording.whatif({"x": (0, 8)}, function="score").verdict == "unknown"


def test_a_compile_lost_from_the_log_makes_a_miss_unknown(tmp_path):
    recording = load(tmp_path, "".join(each for each in records_of(TRACE) if '"frame_compile_id": 2' not in each))
    assert recording.whatif({"x": (30, 8)}, function="score").verdict == "unknown"


@pytest.mark.parametrize(("old", "new"), [("\n", "  \n"), ("# File: ", "#\xa0File:\xa0")], ids=["padded", "nbsp"])
def test_a_trace_whose_spaces_were_changed_reads_like_the_clean_one(tmp_path, old, new):
    assert facts(load(tmp_path, TRACE.replace(old, new))) == facts(load(tmp_path, TRACE))


def test_corrupt_lines_are_skipped_and_counted(tmp_path):
    records = records_of(TRACE)
    first, second = [index for index, each in enumerate(records) if '{"describe_storage"' in each][:2]
    records[first] = records[first][:90] + "\n"
    records[second] = "\x00garbage from another process\n"
    recording = load(tmp_path, "".join(records))
    assert "Skipped 2 corrupt or cut-off records." in recording.run.notes
    assert recording.findings == compdbg.load(SAMPLES / "shapes.2.13.log.gz").findings


def test_ids_that_start_again_after_a_reset_stay_unique_and_the_old_cache_is_gone(tmp_path):
    again = [each for each in records_of(TRACE) if '"frame_id": 0, "frame_compile_id": 0' in each]
    recording = load(tmp_path, TRACE + "".join(again))
    assert [compile.id for compile in recording.compiles] == [*IDS, "0/0#2"]
    assert recording.compiles[-1].rivals == ()
    assert recording.whatif({"x": (7, 8)}, function="score").verdict == "recompile"


def test_skipped_cuda_graphs_are_a_finding(tmp_path):
    reason = '"cudagraph_skip_reason": "skipping cudagraphs due to cpu device (arg0_1)"'
    recording = load(tmp_path, edited(TRACE, lambda text: text.replace('"cudagraph_skip_reason": null', reason)))
    finding = next(each for each in recording.findings if each.kind == "cudagraphs_skipped")
    assert (finding.function, finding.compiles) == ("score", tuple(IDS[:4]))
    assert "cpu device (arg0_1)" in finding.explanation


def test_kernels_are_tied_to_their_nodes_and_those_to_the_users(tmp_path):
    graph = "class <lambda>(torch.nn.Module):\n"
    graph += '    def forward(self, a: "f32[4][1]cuda:0"):\n        mul = a * 2\n        return (mul,)'
    code = (
        "triton_poi_0 = async_compile.triton('triton_poi_0', '''\n''')\ndef call(args):\n    triton_poi_0.run(a, buf0)"
    )
    maps = {"postToPre": {"mul": ["hidden"]}, "cppCodeToPost": {"triton_poi_0:1": ["mul"]}}
    text = artifact("inductor_post_grad_graph", graph) + record("inductor_output_code", {}, code)
    text += artifact("inductor_provenance_tracking_node_mappings", json.dumps(maps)) + artifact(
        "fx_graph_cache_miss", "{}"
    )
    (compile,) = load(tmp_path, text).compiles
    assert compile.stages[0].graph.nodes[1].origins == ("hidden",)
    (kernel,) = compile.stages[1].listing.kernels
    assert (kernel.kind, kernel.nodes, kernel.lines, compile.cache) == ("triton", ("mul",), ((1, 2), (4, 4)), "miss")


def test_draft_export_gives_what_it_assumed_about_data_and_what_it_specialized():
    recording = compdbg.load(SAMPLES / "export.2.13.log.gz")
    assumed, (pinned,) = recording.findings[0], recording.compiles[0].guards
    assert (assumed.kind, assumed.source.line, assumed.expr) == ("error", 6, ("gt", "u0", 2))
    assert (pinned.text, pinned.source.line) == ("y.size(0) == 3", 5)
    assert recording.compiles[0].stages[0].title == "Exported program"


def write_ranks(folder, *traces):
    for rank, trace in enumerate(traces):
        (folder / f"dedicated_log_torch_trace_rank_{rank}_abc.log").write_text(trace)
    return compdbg.load(folder)


def test_ranks_that_agree_give_each_finding_once(tmp_path):
    (tmp_path / "notes.txt").write_text("not a trace")
    recording = write_ranks(tmp_path, TRACE, TRACE, TRACE)
    assert [compile.id for compile in recording.compiles if compile.rank == 1] == [f"{id}@1" for id in IDS]
    assert [finding.kind for finding in recording.findings] == ["recompile", "graph_break", "recompile"]
    assert recording.findings[2].compiles == ("0/1@0", "0/1@1", "0/1@2")
    assert "Ranks 0-2 agree" in str(recording)
    assert recording.whatif({"x": (7, 8)}, function="score (rank 2)").compile == "0/1@2"


def test_a_rank_that_compiles_less_is_named_with_the_first_compile_that_differs(tmp_path):
    fewer = "".join(each for each in records_of(TRACE) if '"frame_compile_id": 3' not in each)
    finding = write_ranks(tmp_path, TRACE, TRACE, fewer).findings[0]
    assert (finding.kind, finding.compiles) == ("divergence", ("0/3@0", "0/3@1", "1/0@2"))
    assert finding.message.splitlines() == [
        "rank 2 compiles noisy (shapes.py:11)",
        "each of ranks 0 and 1 compiles score (shapes.py:4) again",
    ]


def test_ranks_that_differ_in_collectives_shapes_or_cache_results_are_told_apart(tmp_path):
    def rank(collectives, cache, trace):
        names = json.dumps([f"torch.ops._c10d_functional.{name}.default" for name in collectives])
        return (
            edited(trace, str)
            + artifact("inductor_collective_schedule", names)
            + artifact(f"fx_graph_cache_{cache}", "{}")
        )

    wider = edited(TRACE, lambda text: text.replace("f32[3]", "f32[5]"))
    findings = write_ranks(
        tmp_path, rank(["all_reduce_", "wait_tensor"], "hit", TRACE), rank(["all_reduce_", "broadcast_"], "miss", wider)
    ).findings
    collectives, graphs, caches = (finding.message for finding in findings if finding.kind == "divergence")
    assert "rank 1 runs _c10d_functional.broadcast_.default" in collectives
    assert graphs == "rank 0 has x of float32[3]\nrank 1 has x of float32[5]"
    assert "rank 0 has a cache hit" in caches


def test_ranks_in_one_file_are_told_apart_by_their_records(tmp_path):
    def as_rank(number):
        marked = TRACE.replace('"frame_id"', f'"rank": {number}, "frame_id"')
        return records_of(re.sub(r"(?m)^(V\d{4} \S+) \d+", rf"\g<1> {100 + number}", marked))

    interleaved = "".join(each for pair in zip(as_rank(0), as_rank(1), strict=True) for each in pair)
    assert [compile.rank for compile in load(tmp_path, interleaved).compiles] == [0] * 6 + [1] * 6


def test_two_runs_in_one_folder_are_not_taken_for_ranks(tmp_path):
    for name in "ab":
        (tmp_path / f"dedicated_log_torch_trace_{name}.log").write_text(TRACE)
    recording = compdbg.load(tmp_path)
    assert [compile.id for compile in recording.compiles] == [*IDS, *(f"{id}#2" for id in IDS)]
    assert "divergence" not in [finding.kind for finding in recording.findings]


def test_opening_logs_imports_neither_torch_nor_sympy():
    code = "import sys, compdbg; [str(compdbg.load(p)) for p in sys.argv[1:]]"
    code += "; print({'torch', 'sympy'} & set(sys.modules))"
    files = [SAMPLES / name for name in ("shapes.2.13.log.gz", "area_upsample.2.13.txt", "recompiles.2.13.txt")]
    assert subprocess.check_output([sys.executable, "-c", code, *files], text=True).strip() == "set()"
