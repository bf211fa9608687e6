"""A default file holds no weights, in any spelling, and its program can still be probed."""

import re
import struct
import subprocess
import zipfile

import numpy as np
import pytest

import compdbg
from compdbg.compilers.iree import tools, weights
from tests.compilers.iree.support import PROGRAMS, needs_iree, record

pytestmark = needs_iree

VALUES = (np.arange(1, 65) * 0.0137 + 3.7191).astype(np.float32)
LISTED = ", ".join(f"{each:.6f}" for each in VALUES[:4])
HEX = VALUES[:4].tobytes().hex().upper()


def contents(path):
    if not zipfile.is_zipfile(path):
        return path.read_bytes()
    with zipfile.ZipFile(path) as archive:
        return b"\n".join(map(archive.read, archive.namelist()))


def leaked(content):
    """The weights that occur as a decimal, as bits in either order, or as the integer with those bits."""
    text = content.decode(errors="replace")
    decimals = np.array([float(each) for each in set(re.findall(r"\b[34]\.\d{4,}", text))])
    return [
        value
        for value in VALUES
        if (abs(decimals - value) < 2e-6).any()
        or (bits := struct.pack("<f", value)) in content
        or any(each in text.upper() for each in (bits.hex().upper(), bits[::-1].hex().upper()))
        or str(int.from_bytes(bits, "little")) in text
    ]


CONSTANTS = {
    "list": f"%w = arith.constant dense<[{LISTED}]> : tensor<4xf32>",
    "lines": "%w = arith.constant dense<[" + LISTED.replace(" ", "\n") + "]> : tensor<4xf32>",
    "hex": f'%w = arith.constant dense<"0x{HEX}"> : tensor<4xf32>',
    "one": f"%w = arith.constant dense<{VALUES[0]:.6f}> : tensor<1xf32>",
    "sparse": f"%w = arith.constant sparse<[[0], [2], [3], [7]], [{LISTED}]> : tensor<9xf32>",
    "global": f"memref.global @w : memref<4xf32> = dense<[{LISTED}]>",
    "array": f"module attributes {{a.w = array<f32: {LISTED}>}} {{}}",
    "attribute": "module attributes {a.w = [" + LISTED.replace(",", " : f32,") + " : f32]} {}",
    "comment": f"// was dense<[{LISTED}]> : tensor<4xf32>",
    "resource": "%w = arith.constant dense_resource<w> : tensor<4xf32>\n"
    f'{{-# dialect_resources: {{builtin: {{w: "0x04000000{HEX}"}}}} #-}}',
}


@pytest.mark.parametrize("text", CONSTANTS.values(), ids=CONSTANTS)
def test_each_spelling_of_a_weight_is_hidden_and_filled_in_again(text):
    hidden = weights.hidden(text)
    assert leaked(text.encode())
    assert not leaked(hidden.encode())
    assert weights.hidden(hidden) == hidden
    assert weights.filled(hidden).count("\n") == text.count("\n")
    assert tools.opt(weights.filled(hidden)).status == 0


@pytest.mark.parametrize("element", ["i1", "i4", "i8", "i64", "f16", "bf16", "f64", "f8E4M3FN", "complex<f32>"])
def test_made_up_weights_of_any_type_are_valid(element):
    text = weights.filled(f"%w = arith.constant dense<{weights.GAP}> : tensor<5x7x{element}>")
    assert tools.opt(text).status == 0


def test_what_is_part_of_the_code_stays():
    scales = "dense<[1.0, 1.0, 0.333, 0.333]> : tensor<4xf32>"
    kept = [
        *(path.read_text() for path in PROGRAMS.glob("*.mlir")),
        "dense<[0, -1, 768]> : tensor<3xsi64>, dense<1.0e-05> : tensor<f32>, dense<0.0> : tensor<512x512xf32>",
        f'%s = torch.operator "onnx.Constant"() {{value = {scales}}}\n%y = torch.operator "onnx.Resize"(%x, %none, %s)',
    ]
    assert list(map(weights.hidden, kept)) == kept
    assert weights.GAP in weights.hidden("dense<[12, -77, 3]> : tensor<3xi8>")


def check_files(recording, sizes, folder):
    """Returns the default bundle, opened."""
    outcome = recording.probe(sizes)
    for name in ("default.compdbg", "page.html"):
        recording.save(folder / name)
        assert not leaked(contents(folder / name))
    recording.save(folder / "whole.compdbg", values=True)
    assert leaked(contents(folder / "whole.compdbg"))
    compdbg.load(folder / "whole.compdbg").save(folder / "again.compdbg")
    assert not leaked(contents(folder / "again.compdbg"))
    opened = compdbg.load(folder / "default.compdbg", trust=True)
    again = opened.probe(sizes)
    assert (again.outcome, again.verified, outcome.outcome) == ("ok", True, "ok")
    assert ("made up" in again.message, "made up" in outcome.message) == (True, False)
    return opened


@pytest.mark.slow
@pytest.mark.parametrize("external", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_an_onnx_models_weights_are_saved_only_as_values(external, tmp_path):
    onnx = pytest.importorskip("onnx", reason="needs the extra compdbg[iree]")
    helper, single = onnx.helper, onnx.TensorProto.FLOAT
    nodes = [helper.make_node("MatMul", ["x", "w"], ["h"]), helper.make_node("Add", ["h", "b"], ["y"])]
    initial = [
        onnx.numpy_helper.from_array(VALUES[:60].reshape(15, 4), "w"),
        helper.make_tensor("b", single, [1], VALUES[60:61]),
    ]
    ends = [[helper.make_tensor_value_info(name, single, ["rows", size])] for name, size in (("x", 15), ("y", 4))]
    model = helper.make_model(
        helper.make_graph(nodes, "net", *ends, initial), opset_imports=[helper.make_opsetid("", 17)]
    )
    onnx.save(model, tmp_path / "net.onnx", save_as_external_data=external, size_threshold=0)
    check_files(record(tmp_path / "net.onnx"), {"x.size(0)": 3}, tmp_path)


@pytest.mark.slow
def test_no_message_or_patch_of_a_failing_program_quotes_a_weight(tmp_path):
    lines = (PROGRAMS / "sort.mlir").read_text().split("\n")
    first = next(index for index, line in enumerate(lines) if line.rstrip().endswith("{") and "->" in line)
    lines.insert(
        first + 1, f"  %w = torch.vtensor.literal(dense<[{LISTED}]> : tensor<4xf32>) : !torch.vtensor<[4],f32>"
    )
    (path := tmp_path / "sort.mlir").write_text("\n".join(lines))
    recording = record(path)
    [fix, *_] = recording.advise()
    opened = check_files(recording, dict.fromkeys(recording.findings[0].sizes, 8), tmp_path)
    assert opened.advise()[0].patch == fix.patch
    subprocess.run(["git", "apply", "--unidiff-zero"], input=fix.patch, text=True, cwd=tmp_path, check=True)
    assert LISTED in path.read_text()
    assert record(path).findings == ()
