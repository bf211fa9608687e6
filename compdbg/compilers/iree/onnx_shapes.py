"""Infers the shapes of a program of ONNX ops by turning it back into an ONNX graph. It runs in a worker.

IREE's own shape functions only apply after the ops are converted, which is the very step that often fails.
"""

import ast
import importlib.util
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from compdbg.compilers.iree import syntax
from compdbg.compilers.iree.syntax import Op, Pins, Shape

Shapes = dict[str, Shape]

_ELEMENTS = {
    "f16": "FLOAT16",
    "bf16": "BFLOAT16",
    "f32": "FLOAT",
    "f64": "DOUBLE",
    "i1": "BOOL",
    **{
        f"{sign}i{bits}": f"{prefix}INT{bits}"
        for sign, prefix in (("s", ""), ("", ""), ("u", "U"))
        for bits in (8, 16, 32, 64)
    },
    "complex<f32>": "COMPLEX64",
    "complex<f64>": "COMPLEX128",
}
_PREFIX = "torch.onnx."
_RESHAPES = ("onnx.Unsqueeze", "onnx.Squeeze", "onnx.Reshape")


def shapes_at(function: Op, resources: str, pins: Mapping[tuple[str, int], int]) -> tuple[Shapes, str | None]:
    body = function.blocks()[0]
    values = [*body.arguments, *(value for op in body.ops for value in op.results)]
    shapes = {
        value.name: tuple(pins.get((value.name, dim), size) for dim, size in enumerate(shape))
        for value in values
        if (shape := syntax.shape_of(value.type)) is not None
    }
    problem = None
    while True:
        before = dict(shapes)
        if importlib.util.find_spec("onnx"):
            shapes, problem = _by_onnx(function, resources, shapes)
        carried, mismatch = _through_reshapes(body.ops, shapes)
        if carried in (shapes, before):
            return carried, problem or mismatch
        shapes = carried


def _through_reshapes(ops: list[Op], shapes: Shapes) -> tuple[Shapes, str | None]:
    """ONNX cannot follow axes or shapes that are not constant. But these ops keep the number of elements."""
    found, problem = dict(shapes), None
    for op in (op for op in ops if op.title in _RESHAPES and op.operands and len(op.results) == 1):
        source, result = op.operands[0], op.results[0]
        if source.name not in found or result.name not in found:
            continue
        old, new = found[source.name], list(found[result.name])
        # The types show where the 1s come or go, and the other sizes keep their order.
        before, after = (
            [dim for dim, size in enumerate(syntax.shape_of(each.type) or ()) if size != 1] for each in (source, result)
        )
        if op.title != "onnx.Reshape" and len(before) == len(after):
            for start, end in zip(before, after, strict=True):
                new[end] = old[start] if new[end] is None else new[end]
        count, known = (math.prod(size for size in shape if size is not None) for shape in (old, new))
        if None not in old and new.count(None) == 1 and known and count % known == 0:
            new[new.index(None)] = count // known
        elif None not in old and (count != known if None not in new else known and count % known):
            problem = (
                problem or f"{op.title} cannot make {syntax.with_shape(result.type, tuple(new))} of {count} elements"
            )
        found[result.name] = tuple(new)
    return found, problem


def _by_onnx(function: Op, resources: str, shapes: Shapes) -> tuple[Shapes, str | None]:
    from onnx import shape_inference

    model, problem = _model(function, resources, shapes), None
    try:
        inferred = shape_inference.infer_shapes(model, strict_mode=True, data_prop=True)
    except shape_inference.InferenceError as error:
        problem = " ".join(str(error).partition("Inference error(s): ")[2].split("\n")[0].split()) or str(error)
        try:
            inferred = shape_inference.infer_shapes(model)
        except shape_inference.InferenceError:
            return shapes, problem
    found = dict(shapes)
    for info in inferred.graph.value_info:
        sizes = [dim.dim_value if dim.HasField("dim_value") else None for dim in info.type.tensor_type.shape.dim]
        if len(sizes) == len(shapes.get(info.name, ())) > 0:
            problem = problem or (
                f"a size becomes {min(filter(None, sizes))}" if any((s or 0) < 0 for s in sizes) else None
            )
            found[info.name] = tuple(
                new if old is None else old for old, new in zip(shapes[info.name], sizes, strict=True)
            )
    return found, problem


def _model(function: Op, resources: str, shapes: Shapes) -> Any:
    from onnx import defs, helper

    def info(value: syntax.SsaValue) -> Any:
        return helper.make_tensor_value_info(value.name, _element(value.type), shapes.get(value.name))

    body = function.blocks()[0]
    version = int(function.settings().get("torch.onnx_meta.opset_version", "17").split()[0])
    absent = {op.results[0].name for op in body.ops if op.name == "torch.constant.none"}
    results: list[Any] = []
    nodes, inputs, constants = [], list(map(info, body.arguments)), []
    for op in (op for op in body.ops if op.results):
        kind = op.title.removeprefix("onnx.")
        try:
            settings = {key: text for key, text in op.settings().items() if key.startswith(_PREFIX) or key == "value"}
            attributes = {key.removeprefix(_PREFIX): _attribute(text, resources) for key, text in settings.items()}
            if kind in ("Constant", "torch.vtensor.literal") and hasattr(attributes.get("value"), "dims"):
                attributes["value"].name = op.results[0].name
                constants.append(attributes["value"])
                continue
            if op.regions or not defs.has(kind):
                raise ValueError("not an op that ONNX can infer")
            operands = ["" if value.name in absent else value.name for value in op.operands]
            nodes.append(helper.make_node(kind, operands, [value.name for value in op.results], **attributes))
            results += map(info, op.results)
        except (ValueError, TypeError, SyntaxError):
            # Such as weights that were left out. Their types still hold.
            inputs += [info(value) for value in op.results if value.name not in absent]
    graph = helper.make_graph(nodes, "program", inputs, [], constants, value_info=results)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", version)])


def _element(type: str) -> int:
    from onnx import TensorProto

    return int(getattr(TensorProto, _ELEMENTS.get(syntax.element_of(type), "UNDEFINED")))


def _attribute(text: str, resources: str) -> Any:
    if text.startswith("["):
        return [_attribute(item, resources) for item in syntax.split(text[1:-1])]
    if not text.startswith("dense"):
        value, *type = syntax.split(text, ":")
        number = ast.literal_eval(value)
        return float(number) if type and type[0].startswith("f") else number
    import numpy
    from onnx import helper, numpy_helper

    value, tensor = syntax.split(text, ":")
    content, shape = value.partition("<")[2][:-1], [size or 0 for size in syntax.shape_of(tensor) or ()]
    dtype = helper.tensor_dtype_to_np_dtype(_element(tensor) or 1)
    if value.startswith("dense_resource"):
        # The first four bytes are the alignment.
        blob = re.search(rf'(?m)^\s*{re.escape(content)}: "0x\w{{8}}(\w*)"', resources)
        if blob is None:
            raise ValueError("a constant that was left out")
        return numpy_helper.from_array(numpy.frombuffer(bytes.fromhex(blob[1]), dtype).reshape(shape))
    if numpy.prod(shape) > 64:
        raise ValueError("too large to be a shape")
    items = ast.literal_eval(content.replace("true", "1").replace("false", "0") or "[]")
    return numpy_helper.from_array(numpy.broadcast_to(numpy.array(items).astype(dtype), shape))


def infer(top: Op, resources: str, cases: Sequence[Pins]) -> list[tuple[dict[str, Shape], str | None]]:
    functions = [op for op in top.walk() if op.is_function]
    # An objection that ONNX has without any sizes says nothing about the sizes.
    trusted = {function: shapes_at(function, resources, {})[1] is None for function in functions}
    answers = []
    for case in cases:
        shapes, problem = {}, None
        for function in functions:
            found, objection = shapes_at(function, resources, case)
            shapes.update(found)
            problem = problem or (objection if trusted[function] else None)
        answers.append((shapes, problem))
    return answers
