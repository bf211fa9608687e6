"""Says what Inductor made of each node, and where that work is in the generated code."""

from collections.abc import Sequence
from typing import Any

from compdbg.compilers.pytorch.record.access.leaves import attributes
from compdbg.compilers.pytorch.record.compiles.blame import origins_of
from compdbg.model import Kernel, Lowering

_KINDS = (
    ("fallback", ("FallbackKernel", "MultiOutput")),
    ("extern", ("ExternKernel",)),
    ("template", ("TemplateBuffer",)),
    ("view", ("BaseView",)),
    ("reduction", ("Reduction", "Scan", "Sort")),
    ("pointwise", ("Pointwise", "Loops")),
    ("constant", ("ConstantBuffer", "BaseConstant")),
    ("input", ("InputBuffer",)),
    ("concat", ("ConcatKernel",)),
    ("scalar", ("Basic", "int", "float")),
)
_NO_KERNELS = ("MultiOutput", "Conditional", "WhileLoop", "InvokeSubgraph")
_WRAPPERS = ("MutableBox", "ComputedBuffer")


def describe_lowering(result: Any, operations: Sequence[Any]) -> Lowering | None:
    """`result` is what a lowering returned, and `operations` are those that it added to Inductor's graph."""
    inner = _innermost(result[0] if isinstance(result, tuple | list) and result else result)
    made = [_innermost(operation) for operation in operations]
    # A library call that is returned as a view of its buffer is still a library call.
    kinds = [_kind(each) for each in made if _kind(each) in ("fallback", "extern", "template")]
    kind = kinds[-1] if kinds else _kind(inner)
    return None if kind is None else Lowering(kind, text=type(made[-1] if kinds else inner).__name__)


def _classes(value: Any) -> set[str]:
    return {base.__name__ for base in type(value).__mro__}


def _innermost(value: Any) -> Any:
    while _classes(value).intersection(_WRAPPERS):
        value = value.data
    return value


def _kind(value: Any) -> str | None:
    classes = _classes(value)
    return next((kind for kind, markers in _KINDS if classes.intersection(markers)), None)


def buffers_by_node(graph: Any) -> dict[str, tuple[str, ...]]:
    """For each node of a `GraphLowering`, the buffers into which its work went."""
    found: dict[str, list[str]] = {}
    for buffer in graph.buffers:
        for node in _own_origins(buffer, graph):
            found.setdefault(node.name, []).append(attributes(buffer).get("name") or "")
    return {node: tuple(filter(None, buffers)) for node, buffers in found.items()}


def scheduled_kernel(name: str, schedule: Sequence[Any], graph: Any, path: tuple[str, ...]) -> Kernel:
    """A generated kernel, from the scheduler's nodes that were fused into it."""
    parts = [part for each in schedule if hasattr(each, "get_nodes") for part in each.get_nodes()]
    operations = [part.node for part in parts if part.node is not None]
    nodes = sorted({node for operation in operations for node in _own_origins(operation, graph)})
    kind = "triton" if name.startswith("triton") else "cpp"
    return Kernel(name, kind, tuple(node.name for node in nodes), _buffers(operations), subgraph=path)


def library_calls(graph: Any, path: tuple[str, ...]) -> list[Kernel]:
    calls = []
    for operation in graph.operations:
        kind = _kind(operation)
        if kind in ("extern", "fallback") and _classes(operation).isdisjoint(_NO_KERNELS):
            name = attributes(operation).get("python_kernel_name") or type(operation).__name__
            nodes = tuple(node.name for node in _own_origins(operation, graph)[:1])
            calls.append(Kernel(name, kind, nodes, _buffers([operation]), subgraph=path))
    return calls


def _own_origins(operation: Any, graph: Any) -> list[Any]:
    """Within a subgraph, an operation also has the origins of the node that runs the subgraph."""
    return [node for node in origins_of(operation) if node.op != "placeholder" and node.graph is graph.graph]


def _buffers(operations: Sequence[Any]) -> tuple[str, ...]:
    return tuple(filter(None, (attributes(operation).get("name") for operation in operations)))
