import json
import textwrap

import pytest

import compdbg
from tests.compilers.pytorch.logs.support import SAMPLES, load, sample
from tests.support import cli

AREA = sample("area_upsample.2.13.txt")
POOL = "aten._adaptive_avg_pool2d.default"


def check_area_upsample(recording):
    (finding,) = recording.findings
    assert (finding.kind, finding.stage, finding.op, finding.exception) == ("error", "lowering", POOL, "TypeError")
    assert (str(finding.source), finding.source.text) == ("area_upsample.py:13", "return self.resize(x)")
    assert str(finding.compiler_source) == "lowering.py:6006"
    prediction = recording.whatif({"s53": 15, "s0": 19})
    assert (prediction.verdict, prediction.values, prediction.values_hold) == ("unknown", {"window_size": 4}, None)


@pytest.mark.parametrize("name", ["area_upsample", "pytest_long", "pytest_short", "ipython"])
def test_python_pytest_and_ipython_print_the_same_error(name):
    check_area_upsample(compdbg.load(SAMPLES / f"{name}.2.13.txt"))


@pytest.mark.parametrize("width", [60, 72, 80, 100, 120])
def test_a_terminal_may_have_cut_every_line_in_the_middle_of_a_word(tmp_path, width):
    lines = (line[start : start + width] for line in AREA.split("\n") for start in range(0, len(line) or 1, width))
    check_area_upsample(load(tmp_path, "\n".join(lines)))


def test_the_message_alone_may_have_been_wrapped_anywhere(tmp_path):
    start = AREA.index("torch._inductor.exc.InductorError: ")
    for cut in range(start + 70, AREA.index("\n", start)):
        check_area_upsample(load(tmp_path, f"{AREA[:cut]}\n{AREA[cut:]}"))


@pytest.mark.parametrize("prefix", ["> ", "    ", "trainer-1  | ", "(Worker pid=31) ", "3: "])
def test_any_prefix_that_all_lines_share_is_taken_off(tmp_path, prefix):
    check_area_upsample(load(tmp_path, textwrap.indent(AREA, prefix, lambda line: True)))


def test_a_report_that_quotes_its_error_twice_has_one_finding_and_keeps_its_prose_out(tmp_path):
    headline = next(line for line in AREA.splitlines() if line.startswith("torch._inductor"))
    text = f"### Bug\n\nIt says:\n\n{headline}\n\nAny ideas?\n\n```\n{AREA}```\n\nPyTorch version: 2.13.0+cpu\n"
    recording = load(tmp_path, text)
    check_area_upsample(recording)
    assert "ideas" not in recording.findings[0].message
    assert recording.run.versions == {"torch": "2.13.0+cpu"}


def test_ranks_that_print_one_error_in_turns_give_one_finding(tmp_path):
    recording = load(tmp_path, "".join(f"[rank{rank}]: {line}\n" for line in AREA.splitlines() for rank in (0, 1)))
    (finding,) = recording.findings
    assert (finding.op, len(finding.compiles)) == (POOL, 2)


def test_the_error_of_torch_2_1_has_an_expression_but_no_line_to_blame():
    recording = compdbg.load(SAMPLES / "reflect_pad.2.1.txt")
    (finding,) = recording.findings
    assert (finding.stage, finding.op, finding.source) == ("lowering", "aten.reflection_pad2d.default", None)
    assert finding.message.startswith("TypeError: Argument of Integer should be of numeric type, got s4 + 9.")
    assert recording.whatif({"s4": 5}).values == {"size": 14}


def test_a_guard_that_raises_has_its_stage_and_its_compile():
    (finding,) = compdbg.load(SAMPLES / "dense_guard.2.8.txt").findings
    assert (finding.stage, finding.compile, finding.op, finding.exception) == ("guard", "0/0", None, "AssertionError")


def test_an_expression_is_parsed_and_never_run(tmp_path):
    marker = tmp_path / "marker"
    recording = load(tmp_path, AREA.replace("Relational: (((2*", f"Relational: open({str(marker)!r}, 'w') + (((2*"))
    assert (recording.findings[0].op, recording.findings[0].expressions) == (POOL, ())
    assert not marker.exists()


def test_the_cause_of_a_chain_counts_and_an_error_that_was_being_handled_does_not(tmp_path):
    def raised(error):
        frame = '  File "/e/site-packages/torch/_dynamo/symbolic_convert.py", line 1, in run'
        return f"Traceback (most recent call last):\n{frame}\n    x\n{error}\n\n"

    def exception(link):
        text = raised("KeyError: 'a'") + f"{link}:\n\n" + raised("torch._dynamo.exc.UserError: no")
        return load(tmp_path, text).findings[0].exception

    assert exception("The above exception was the direct cause of the following exception") == "KeyError"
    assert exception("During handling of the above exception, another exception occurred") == "UserError"


def test_torch_logs_give_compiles_findings_and_verdicts():
    recording = compdbg.load(SAMPLES / "recompiles.2.13.txt")
    assert [compile.id for compile in recording.compiles] == ["0/0", "1/0", "0/1", "0/2"]
    assert [(each.kind, each.function, each.sizes) for each in recording.findings] == [
        ("graph_break", "score", {}),
        ("recompile", "score", {"x.size(0)": 6}),
        ("recompile", "score", {"x.size(0)": 1}),
    ]
    assert str(recording.findings[0].source) == "recompiles.py:8"
    assert (recording.whatif({"x": (9, 8)}).verdict, recording.whatif({"x": (9, 8)}).compile) == ("reuse", "0/1")
    assert recording.whatif({"x": (9, 7)}).verdict == "recompile"


@pytest.mark.parametrize("name", ["shapes.2.1.txt", "shapes.2.5.txt"])
def test_torch_logs_of_older_releases_read_alike(name):
    recording = compdbg.load(SAMPLES / name)
    assert sorted(each.message for each in recording.findings if each.kind == "recompile") == [
        "guard failed: x.size(0) <= 10",
        "guard failed: x.size(0) == 4",
    ]
    assert [str(each.source) for each in recording.findings if each.kind == "graph_break"] == ["shapes.py:13"]
    assert [stage.title for stage in recording.compiles[0].stages] == ["Dynamo graph", "Forward graph"]
    assert [recording.whatif({"x": (rows, 8)}, function="score").compile for rows in (7, 50)] == ["0/1", "0/2"]


@pytest.mark.parametrize("name", ["recompiles.2.13.txt", "shapes.2.5.txt", "shapes.2.1.txt"])
def test_the_reasons_for_recompiles_are_enough_on_their_own(tmp_path, name):
    recording = load(tmp_path, "\n".join(line for line in sample(name).splitlines() if "__recompiles" in line))
    (first,) = (each for each in recording.findings if each.message == "guard failed: x.size(0) == 4")
    assert (first.kind, first.function, first.sizes) == ("recompile", "score", {"x.size(0)": 6})
    assert not any(compile.guards_known for compile in recording.compiles)


def test_the_warnings_about_the_recompile_limit_and_cuda_graphs_are_findings(tmp_path):
    lines = [
        "torch._dynamo hit config.recompile_limit (2)",
        "   function: 'step' (/srv/train.py:3)",
        "   last reason: 0/1: tensor 'x' size mismatch at index 0. expected 5, actual 9",
    ]
    text = "".join(f"W0101 00:00:00.000000 7 torch/_dynamo/convert_frame.py:1994] [0/2] {line}\n" for line in lines)
    text += (
        "W0101 00:00:01.000000 7 torch/_inductor/cudagraph_utils.py:1] [1/0] skipping cudagraphs due to cpu device\n"
    )
    findings = load(tmp_path, text).findings
    assert (findings[0].kind, findings[0].function, findings[0].sizes) == ("recompile_limit", "step", {"x.size(0)": 9})
    assert findings[-1].kind == "cudagraphs_skipped"


@pytest.mark.parametrize(
    ("name", "found"),
    [
        ("graphs_partitioned", [("cudagraphs_skipped", 18), ("cudagraphs_skipped", 19)]),
        ("graphs_skipped_mutation", [("cudagraphs_skipped", 8)]),
        ("graphs_one_per_length", [("cudagraphs_per_size", None)]),
    ],
)
def test_what_torch_says_of_cuda_graphs_on_a_gpu_is_read_also_without_a_compile_id(name, found, tmp_path):
    findings = load(tmp_path, sample(f"{name}.2.11.txt")).findings
    assert [(each.kind, each.source and each.source.line) for each in findings] == found
    assert not any("Found from" in each.explanation for each in findings)


def test_two_skips_without_a_compile_id_are_two_findings(tmp_path):
    first = sample("graphs_skipped_mutation.2.11.txt")
    findings = load(tmp_path, first + "step 1\n" + first.replace("line 8", "line 30")).findings
    assert [each.source.line for each in findings] == [8, 30]


def test_an_error_takes_the_users_names_from_the_logs_before_it(tmp_path):
    symbols = (("s53", 15, 2), ("s0", 19, 3))
    header = "I0101 00:00:00.000000 7 torch/fx/experimental/symbolic_shapes.py:5743] [0/0]"
    logs = "".join(f"{header} create_symbol {s} = {n} for L['x'].size()[{d}] [2, int_oo] (x)\n" for s, n, d in symbols)
    (finding,) = load(tmp_path, logs + AREA).findings
    assert (finding.compile, finding.values) == ("0/0", {"window_size": 4})
    assert finding.sizes == {"x.size(2)": 15, "x.size(3)": 19}


def test_standard_input_is_read_like_a_file():
    answer = json.loads(cli("whatif", "-", "--set", "s53=15", "--set", "s0=19", "--json", input=AREA).stdout)
    assert answer["values"] == {"window_size": 4}


def test_a_hint_that_follows_a_guard_with_no_comment_is_not_part_of_it(tmp_path):
    prefix = "V0101 00:00:00.000000 7 torch/_dynamo/guards.py:3508] [0/1] [__recompiles] "
    lines = [
        "Recompiling function forward in model.py:4",
        "    triggered by the following guard failure(s):",
        "    - 0/0: self.step == 0          (HINT: make this integer dynamic.)",
    ]
    (finding,) = load(tmp_path, "".join(f"{prefix}{line}\n" for line in lines)).findings

    assert finding.title == "recompile: self.step changed, in forward"
