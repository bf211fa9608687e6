"""Text that was not understood is never a clean result."""

import pytest

import compdbg
from tests.compilers.pytorch.logs.support import artifact, load, record

HEAD = "0302 09:14:51.118000 4021 torch/_dynamo/x.py:300] [0/0] "
STARTS = f"I{HEAD}Step 1: torchdynamo start tracing forward /srv/app/model.py:3\n"
TRACE = record("str", ["/srv/app/model.py", 0]) + "".join(
    [
        record("dynamo_start", {"stack": [{"line": 3, "name": "forward", "filename": 0}]}),
        record("compilation_metrics", {"co_name": "forward", "co_filename": "/srv/app/model.py", "co_firstlineno": 3}),
    ]
)
CONSTRAINT = [
    '  File "/srv/lib/site-packages/torch/fx/experimental/symbolic_shapes.py", line 5072, in produce_guards_verbose',
    "    raise ConstraintViolationError(",
    "torch.fx.experimental.symbolic_shapes.ConstraintViolationError: Constraints violated (frames)!",
    "  - Not all values of frames = L['audio'].size()[1] in the specified range frames <= 400 are valid because frames "
    "was inferred to be a constant (20).",
]
TROUBLE = [
    "ValueError: the batch is empty",
    "Segmentation fault (core dumped)",
    "run.sh: line 3: 4021 Killed      python train.py",
    "terminate called after throwing an instance of 'c10::Error'",
    "/srv/app/model.py:9: UserWarning: the kernel is slow",
    "[E302 09:14:51.118 ProcessGroupNCCL.cpp:616] Watchdog caught a timeout",
    "kernel.cpp:4:9: error: expected expression",
]


@pytest.mark.parametrize(
    "lines",
    [CONSTRAINT, CONSTRAINT[2:], ["Error while creating guard:", "Traceback (most recent call last):", *CONSTRAINT]],
)
def test_a_violated_constraint_that_was_only_logged_is_an_error(lines, tmp_path):
    [finding] = load(tmp_path, "".join(f"E{HEAD}{line}\n" for line in lines)).findings
    assert (finding.kind, finding.stage, finding.exception) == ("error", "guard", "ConstraintViolationError")
    assert "frames was inferred to be a constant (20)" in finding.message


@pytest.mark.parametrize("healthy", [STARTS, TRACE], ids=["log", "trace"])
@pytest.mark.parametrize("line", TROUBLE)
def test_trouble_beside_a_healthy_compile_is_quoted(healthy, line, tmp_path):
    assert load(tmp_path, f"epoch 1, error rate 0.2\n{healthy}").findings == ()
    for text in (f"{healthy}{line}\n", f"{line}\n{healthy}"):
        [finding] = load(tmp_path, text).findings
        assert finding.kind == "unread_text"
        assert line in finding.explanation


@pytest.mark.parametrize(
    "text",
    [
        f"{STARTS}W{HEAD}something new\n",
        f"{STARTS}E{HEAD}Traceback (most recent call last):\nE{HEAD}KeyError: something new\n",
        f"{STARTS}torch._inductor.utils: [WARNING] something new\n",
        TRACE + artifact("min_cut_failed_edge_list", "something new"),
        TRACE + artifact("dynamo_error", "something new"),
    ],
)
def test_a_warning_or_an_error_of_torchs_that_no_reader_knows_is_a_finding_in_a_bundle_too(text, tmp_path):
    load(tmp_path, text).save(tmp_path / "saved.compdbg")
    [finding] = compdbg.load(tmp_path / "saved.compdbg").findings
    assert finding.kind == "unread_text"
    assert "something new" in finding.explanation


def test_a_trace_that_lost_a_record_is_not_clean(tmp_path):
    [finding] = load(tmp_path, TRACE + artifact("dynamo_error", "text")[:70]).findings
    assert "Skipped 1 corrupt or cut-off record" in finding.explanation


@pytest.mark.parametrize("level", "VWE")
def test_a_log_of_which_nothing_was_understood_is_refused(level, tmp_path):
    with pytest.raises(compdbg.CompdbgError, match=r"does not understand|as far as compdbg can tell"):
        load(tmp_path, f"{level}{HEAD}something new\n")


@pytest.mark.parametrize(
    ("known", "unknown"),
    [
        ("m.mlir:3:8: error: failed to legalize operation 'torch.aten.sort'", "m.mlir:9:2: error: unknown target"),
        ("Internal error: encountered unexpected error in runtime:\nBoundsError(a=1)", "ERROR: out of disk space"),
        ("torch._dynamo.exc.Unsupported: call_function print", "OSError: out of disk space"),
    ],
    ids=["iree", "julia", "torch"],
)
def test_a_second_error_that_was_not_understood_is_noted(known, unknown, tmp_path):
    assert "does not understand" not in str(load(tmp_path, f"{known}\n"))
    recording = load(tmp_path, f"{known}\n\n{unknown}\n")
    assert [each.kind for each in recording.findings] == ["error"]
    assert any("does not understand" in note and unknown in note for note in recording.run.notes)


def test_the_recompile_limit_alone_is_one_finding(tmp_path):
    lines = [
        "torch._dynamo hit config.recompile_limit (8)",
        "   function: 'forward' (/srv/app/trial.py:13)",
        "   last reason: 0/7: tensor 'x' size mismatch at index 1. expected 96, actual 24",
    ]
    text = "".join(f"W{HEAD.replace('0/0', '0/8')}{line}\n" for line in lines)
    assert [each.kind for each in load(tmp_path, text).findings] == ["recompile_limit"]
