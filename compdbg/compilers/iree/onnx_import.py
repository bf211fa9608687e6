"""Imports an ONNX file with IREE's importer, and keeps its names. It runs in a worker."""

import re

from iree.compiler import ir
from iree.compiler.extras import onnx_importer
from iree.compiler.tools.import_onnx.__main__ import load_onnx_model, parse_arguments


def text_of(source: str) -> str:
    model = load_onnx_model(parse_arguments([source]))
    info = onnx_importer.ModelInfo(model)
    with ir.Context() as context:
        module = info.create_module(context=context).operation
        importer = onnx_importer.NodeImporter.define_function(info.main_graph, module)
        importer.import_all()
        module.verify()
        # MLIR names a value after its location, where the importer puts the node's name, if anything.
        for name, value in reversed(getattr(importer, "_nv_map", {}).items()):
            if name and isinstance(value.owner, ir.Block):
                value.set_location(ir.Location.name(_plain(name)))
            elif name:
                value.owner.operation.location = ir.Location.name(_plain(name))
        text = module.get_asm(use_name_loc_as_prefix=True)
    shared: dict[str, list[str]] = {}
    for each in model.graph.input:
        for index, dim in enumerate(each.type.tensor_type.shape.dim):
            if dim.dim_param:
                shared.setdefault(dim.dim_param, []).append(f"{_plain(each.name)}.size({index})")
    ties = "".join(f"// same size: {', '.join(names)}\n" for names in shared.values() if len(names) > 1)
    return f"{text.rstrip()}\n{ties}"


def _plain(name: str) -> str:
    plain = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")
    return plain if plain[:1].isalpha() else f"v{plain}"
