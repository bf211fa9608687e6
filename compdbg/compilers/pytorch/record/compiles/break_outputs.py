"""What a compiled frame hands on at a graph break, in terms of its own inputs."""

import linecache
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from compdbg.compilers.pytorch.internals.dispatcher import without_torch_functions
from compdbg.compilers.pytorch.internals.leaves import MAX_DEPTH, attributes
from compdbg.compilers.pytorch.record.compiles.graphs import Copier, value_of
from compdbg.shapes import Expr, literal, names


@dataclass(frozen=True)
class Exits:
    locals: dict[str, Expr] = field(default_factory=dict)
    """The plain values among the frame's locals, and on its stack under the names that a resumed frame gives them."""
    arguments: tuple[Expr, ...] = ()
    """The plain values that the call at which the graph broke was given."""
    aliases: dict[str, str] = field(default_factory=dict)
    """What the user's code calls the result of that call."""


def read_exits(translator: Any, popped: int, copier: Copier) -> Exits:
    """`popped` is the number of stack entries that the instruction at the break takes."""
    stack = [each for each in translator.stack if type(each).__name__ != "NullVariable"]
    taken = translator.stack[len(translator.stack) - popped :] if popped else []
    kept = [each for each in stack if not any(each is other for other in taken)]
    named = {**translator.symbolic_locals, **{f"___stack{index}": each for index, each in enumerate(kept)}}
    return Exits(
        dict(pair for name, variable in named.items() for pair in _plain_values(name, variable, copier, 0)),
        tuple(expr for variable in taken for _, expr in _plain_values("", variable, copier, 0)),
        _result_names(translator, f"___stack{len(kept)}") if popped else {},
    )


def _result_names(translator: Any, name: str) -> dict[str, str]:
    """The variables that the result goes to; failing that, the expression that gives it."""
    first, *rest = translator.instructions[translator.instruction_pointer :][:65]
    if first.opname == "STORE_FAST":
        return {name: first.argval}
    if first.opname == "UNPACK_SEQUENCE" and all(each.opname == "STORE_FAST" for each in rest[: first.arg]):
        return {f"{name}[{index}]": each.argval for index, each in enumerate(rest[: first.arg]) if each.argval != "_"}
    span = getattr(translator.current_instruction, "positions", None)
    if span is None or span.lineno != span.end_lineno or span.col_offset is None:
        return {}
    line = linecache.getline(translator.f_code.co_filename, span.lineno).encode()
    return {name: text} if (text := line[span.col_offset : span.end_col_offset].decode(errors="ignore")) else {}


def _plain_values(name: str, variable: Any, copier: Copier, depth: int) -> Iterator[tuple[str, Expr]]:
    # Only `__dict__` may be read: any other use realizes a lazy variable, and that adds a guard.
    own = attributes(variable)
    kind = type(variable).__name__
    if "_cache" in own and kind.startswith("Lazy"):
        cache = attributes(own["_cache"])
        if cache.get("vt") is not None:
            yield from _plain_values(name, cache["vt"], copier, depth)
        elif cache.get("source") is not None and (source := copier.naming.of_source(cache["source"])):
            yield name, source
    elif "sym_num" in own:
        yield name, copier.expr(own["sym_num"])
    elif kind == "ConstantVariable" and isinstance(own["value"], bool | int | float | str | None):
        yield name, literal(own["value"])
    elif isinstance(own.get("items"), list) and depth < MAX_DEPTH:
        for index, item in enumerate(own["items"]):
            yield from _plain_values(f"{name}[{index}]", item, copier, depth + 1)


def read_outputs(graph: Any, copier: Copier) -> list[dict[str, Expr]]:
    """For each output of Dynamo's graph, its layout, keyed by what follows the tensor's name in a variable."""
    output = next((node for node in reversed(graph.nodes) if node.op == "output"), None)
    results = output.args[0] if output is not None and isinstance(output.args[0], tuple | list) else ()
    layouts = []
    with without_torch_functions():
        for node in results:
            tensor = value_of(node) if isinstance(node, torch.fx.Node) else None
            layout = _layout("", tensor, copier)
            layouts.append(layout | _layout("._base", tensor._base, copier) if layout and tensor is not None else {})
    return layouts


def _layout(name: str, tensor: Any, copier: Copier) -> dict[str, Expr]:
    if not isinstance(tensor, torch.Tensor) or tensor.is_nested or tensor.layout is not torch.strided:
        return {}
    return {
        **{names.size(name, dim): copier.expr(size) for dim, size in enumerate(tensor.shape)},
        **{names.stride(name, dim): copier.expr(stride) for dim, stride in enumerate(tensor.stride())},
        f"{name}.storage_offset()": copier.expr(tensor.storage_offset()),
    }
