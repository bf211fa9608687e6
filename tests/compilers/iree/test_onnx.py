import numpy as np
import pytest

from tests.compilers.iree.support import needs_iree, record

onnx = pytest.importorskip("onnx", reason="needs the extra compdbg[iree]")
pytestmark = needs_iree


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    """A small network whose last op takes its axes as an input, which IREE supports only for static shapes."""
    helper, types = onnx.helper, onnx.TensorProto
    nodes = [
        helper.make_node("Add", ["tokens:0", "bias"], ["/layer/sum"]),
        helper.make_node("MatMul", ["/layer/sum", "weights"], ["hidden"]),
        helper.make_node("Reshape", ["hidden", "shape"], ["heads"]),
        helper.make_node("Unsqueeze", ["heads", "axes"], ["out"]),
    ]
    inputs = [
        helper.make_tensor_value_info(name, types.FLOAT, ["batch", "length", 16]) for name in ("tokens:0", "bias")
    ]
    inputs.append(helper.make_tensor_value_info("axes", types.INT64, [1]))
    output = helper.make_tensor_value_info("out", types.FLOAT, [None, None, 4, 1])
    constants = {"weights": np.arange(16 * 32, dtype=np.float32).reshape(16, 32), "shape": np.array([0, -1, 4])}
    initial = [onnx.numpy_helper.from_array(value, name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "net", inputs, [output], initial)
    path = tmp_path_factory.mktemp("onnx") / "net.onnx"
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)
    return record(path)


def test_an_onnx_file_is_blamed_in_its_own_names(recording):
    (finding,) = recording.findings

    assert (finding.op, finding.function) == ("onnx.Unsqueeze", "net")
    assert finding.source.text.startswith('%out = torch.operator "onnx.Unsqueeze"(%heads, %axes)')
    assert list(finding.sizes) == ["tokens_0.size(0)", "tokens_0.size(1)"]


def test_sizes_are_carried_through_onnx_ops_and_to_inputs_that_share_them(recording):
    outcome = recording.probe({"bias": (2, 3, 16)})

    assert (outcome.outcome, outcome.sizes) == ("ok", {"tokens_0.size(0)": 2, "tokens_0.size(1)": 3})
    assert "heads.size(1) = 24" in outcome.message
