"""The checks that an exported program makes of its inputs."""

from collections.abc import Sequence
from typing import Any

from torch.export import _unlift
from torch.export.graph_signature import InputKind
from torch.utils._pytree import tree_leaves_with_path


def input_checks(program: Any, positional: Sequence[str]) -> list[str] | None:
    """The code of each, as `program.module()` would write it. None for a torch that has its checks in no such form.

    `positional` has the names of the arguments that were not passed by keyword.
    """
    if not hasattr(_unlift, "_get_input_guards_for_graph") or program.example_inputs is None:
        return None
    args, kwargs = program.example_inputs
    paths = [path for path, _ in tree_leaves_with_path(dict(zip(positional, args, strict=False)) | kwargs)]
    specs = zip(program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs, strict=True)
    inputs = [node for node, spec in specs if spec.kind == InputKind.USER_INPUT]
    if len(inputs) != len(paths):
        return None
    traced = [_unlift._replace_sources(each, paths) for each in program._guards_code]
    return [*_unlift._get_input_guards_for_graph(inputs, program.range_constraints, paths), *traced]
