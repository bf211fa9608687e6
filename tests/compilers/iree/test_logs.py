"""These need no IREE."""

from pathlib import Path

import pytest

import compdbg
from compdbg.compilers.iree.compiler import Iree

LOGS = Path(__file__).parent / "logs"

ASSERTION = """\
iree-compile: /src/llvm-project/mlir/include/mlir/IR/Types.h:40: int64_t getNumElements() const: Assertion `hasStaticShape() && "no count"' failed.
Stack dump:
0.\tProgram arguments: iree-compile pool.mlir
 #0 0x00007f01 llvm::sys::PrintStackTrace(llvm::raw_ostream&, int) /src/llvm-project/llvm/lib/Support/Unix/Signals.inc:700:3
 #1 0x00007f02 mlir::ShapedType::getNumElements() const /src/llvm-project/mlir/include/mlir/IR/Types.h:40:5
 #2 0x00007f03 (anonymous namespace)::LowerPool<mlir::tosa::AvgPool2dOp>::matchAndRewrite(mlir::tosa::AvgPool2dOp, mlir::PatternRewriter&) const /src/iree/Pools.cpp:88:12
 #3 0x00007f04 mlir::PatternApplicator::matchAndRewrite(mlir::Operation*) /src/llvm-project/mlir/lib/Rewrite/PatternApplicator.cpp:200:1
 #4 0x00007f05 mlir::iree_compiler::(anonymous namespace)::LowerPoolsPass::runOnOperation() /src/iree/Pools.cpp:120:3
"""  # noqa: E501
"""Made up, in the form of a build with assertions."""


def findings(text, tmp_path):
    (tmp_path / "log.txt").write_bytes(text.encode())
    return compdbg.load(tmp_path / "log.txt").findings


@pytest.mark.parametrize(
    "pasted",
    [
        lambda log: log,
        lambda log: log.replace(" ", "\xa0"),
        lambda log: "\ufeffWhy does this fail?\r\n```\r\n" + log.replace("\n", "\r\n") + "```",
        lambda log: log.replace("error: ", "\x1b[0;1;31merror: \x1b[0m"),
        lambda log: "".join(f"2026-01-05T10:00:00.1234567Z {line}\n" for line in log.splitlines()),
        lambda log: (
            'Traceback (most recent call last):\n  File "build.py", line 3, in <module>\n    compile_file(path)\n'
            f"iree.compiler.tools.binaries.CompilerToolError: Error invoking IREE compiler tool iree-compile\nDiagnostics:\n{log}"  # noqa: E501
        ),
    ],
)
def test_a_diagnostic_gives_the_op_and_its_line_however_it_was_pasted(pasted, tmp_path):
    (finding,) = findings(pasted((LOGS / "constant_of_shape.txt").read_text()), tmp_path)

    assert (finding.kind, finding.op, str(finding.source)) == ("error", "onnx.Unsqueeze", "constant_of_shape.mlir:5")
    assert finding.source.text.startswith("%mask = ")
    assert finding.message.startswith("failed to legalize operation 'torch.operator'")
    assert finding.stage is None


@pytest.mark.parametrize("header", ["Inner Failed: inner-pass{a=1}", "Inner Failed (inner-pass)"])
def test_the_first_failed_header_names_the_pass(header, tmp_path):
    headers = "".join(f"// -----// IR Dump After {each} //----- //\n" for each in (header, "Outer Failed: outer"))

    (finding,) = findings((LOGS / "constant_of_shape.txt").read_text() + headers, tmp_path)

    assert finding.stage == "inner-pass"


def test_an_assertion_gives_the_pattern_the_op_and_the_pass_from_the_stack(tmp_path):
    (finding,) = findings(ASSERTION, tmp_path)

    assert (finding.kind, finding.exception) == ("crash", "SIGABRT")
    assert (finding.stage, finding.op, str(finding.compiler_source)) == (
        "LowerPoolsPass",
        "AvgPool2dOp",
        "Pools.cpp:88",
    )
    assert finding.message.startswith("Assertion `hasStaticShape()")
    assert "`LowerPool<AvgPool2dOp>`" in finding.explanation
    assert "needs a static shape" in finding.explanation


def test_the_stack_of_a_release_build_gives_the_pattern_and_the_pass(tmp_path):
    (finding,) = findings((LOGS / "zero_blocks.txt").read_text(), tmp_path)

    assert (finding.kind, finding.stage) == ("crash", "ConvertTorchOnnxToTorch")
    assert "OnnxCustomOpConversionPattern" in finding.message


def test_the_public_report_gives_the_assertion_the_pattern_and_the_op(shared):
    (finding,) = compdbg.load(shared / "reports" / "iree_constant_of_shape.txt").findings

    assert (finding.kind, finding.stage, finding.op) == ("crash", "convert-torch-onnx-to-torch", "onnx.ConstantOfShape")
    assert "hasStaticShape" in finding.message
    assert "OnnxCustomOpConversionPattern" in finding.message
    assert finding.compiler_source.line == 2794


@pytest.mark.parametrize(
    "text",
    [
        "main.c:3:5: error: expected ';'\n",
        "a.out: main.c:9: main: Assertion `n > 0' failed.\n",
        "I ran iree-compile.\n",
    ],
)
def test_other_text_is_not_taken_for_a_log(text):
    assert Iree().read_log(text.splitlines()) is None
