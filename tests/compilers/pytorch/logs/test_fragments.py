"""Pieces of logs as people paste them. The files are stand-ins that were written for these tests."""

from pathlib import Path

import pytest

from tests.compilers.pytorch.logs.support import load

FRAGMENTS = {
    "bare_assert_in_lowering": ("error", "lowering", "`assert not sparse`"),
    "constraint_violation_logged": ("error", "guard", "was declared as `frames`"),
    "cudagraph_output_overwritten": ("error", "runtime", "cudagraph_mark_step_begin"),
    "ddp_higher_order_op": ("error", None, "DDP's graph splitter fails"),
    "flex_limit_under_fullgraph": ("recompile_limit", None, "flex.py:874"),
    "kernel_abort": ("crash", "runtime", "Eager mode would raise an `IndexError`"),
    "limit_on_int_with_line": ("recompile_limit", "trace", "shift.py:7 return values + offset"),
    "limit_on_new_class": ("recompile_limit", "trace", "define its class only once"),
    "limit_on_parameter": ("recompile_limit", "trace", "force_parameter_static_shapes = False"),
    "limit_quoted_in_markdown": ("recompile_limit", "trace", "lr=torch.tensor"),
    "onnx_export_summary": ("error", "trace", "condition = u0 == 1"),
    "prefix_in_state_dict": ("error", None, "saved from the wrapper"),
    "stride_assertion_alone": ("error", "runtime", "convolution_backward"),
    "stride_of_stale_input": ("error", "runtime", "input `arg7_1` has a size of 4096"),
    "triton_missing_windows": ("error", "codegen", "Inductor needs Triton"),
    "triton_shared_memory": ("error", "codegen", "needs 147456"),
}
PASTED = {
    "as it is": lambda text: text,
    "quoted": lambda text: "It fails for me:\n\n" + "".join(f"> {line}\n" for line in text.splitlines()),
    "fenced": lambda text: f"### Logs\n```\n{text}\n```\nAny idea?",
    "from a worker": lambda text: "".join(f"(Worker pid=31) {line}\r\n" for line in text.splitlines()),
}


@pytest.mark.parametrize("form", PASTED)
@pytest.mark.parametrize("name", FRAGMENTS)
def test_a_fragment_is_one_finding_that_says_what_is_missing(name, form, tmp_path):
    kind, stage, said = FRAGMENTS[name]
    recording = load(tmp_path, PASTED[form]((Path(__file__).parent / "fragments" / f"{name}.txt").read_text()))
    (finding,) = recording.findings

    assert (finding.kind, finding.stage) == (kind, stage)
    assert said in " ".join(str(recording).split())
    assert "___" not in finding.title
    assert any("compdbg run" in note or "TORCH_" in note for note in recording.run.notes)


def test_an_assertion_on_a_size_is_not_taken_for_one_on_strides(tmp_path):
    text = "AssertionError: expected size 1==3, stride 1==1 at dim=0\nError in op: torch.ops.aten.index.Tensor\n"
    traceback = 'Traceback (most recent call last):\n  File "/x/torch/_inductor/utils.py", line 1, in run\n    f()\n'

    assert "strides" not in load(tmp_path, traceback + text).findings[0].title


@pytest.mark.parametrize("name", ["api.RateLimitExceeded", "queues.DepthLimitHit"])
def test_another_limit_is_not_taken_for_that_of_recompiles(name, tmp_path):
    frames = '  File "/x/torch/_dynamo/eval_frame.py", line 1, in compile_wrapper\n    return fn(*args)\n'
    frames += '  File "serve.py", line 9, in step\n    ask()\n'
    recording = load(tmp_path, f"Traceback (most recent call last):\n{frames}{name}: try later\n")

    assert [finding.kind for finding in recording.findings] == ["error"]
