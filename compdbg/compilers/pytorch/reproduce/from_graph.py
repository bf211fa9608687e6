"""Sketches a reproducer from Dynamo's graph. That needs none of the user's code, and any node can become an input."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from compdbg.analysis.matching import frame_values
from compdbg.analysis.sizes import point_at
from compdbg.compilers.pytorch.facts.forms import Form, form_in
from compdbg.compilers.pytorch.facts.invocations import Invocation, make_tensor
from compdbg.compilers.pytorch.facts.spelling import Names, UnwritableError, comment, constant
from compdbg.compilers.pytorch.reproduce.goal import Goal
from compdbg.compilers.pytorch.reproduce.node_code import node_code
from compdbg.compilers.pytorch.reproduce.script import MAX_CALLS, Body, Sketch
from compdbg.model import Compile, Node, Run
from compdbg.shapes import Scalar, names, value_or_none

_NEAR = 24
"""How many of the nodes before the blamed ones make the second try."""

Values = Mapping[str, Scalar]


@dataclass(frozen=True)
class _Material:
    nodes: dict[str, Node]
    calls: tuple[Values, ...]
    trains: bool


def sketch_from_graph(run: Run, goal: Goal) -> Sketch:
    compile = goal.compile
    stage = next((each for each in compile.stages if each.graph), None) if compile else None
    if compile is None or stage is None or stage.graph is None or stage.name != "trace":
        raise UnwritableError("the recording has no graph of it")
    nodes = {node.name: node for node in stage.graph.nodes}
    ops = tuple(node.name for node in nodes.values() if node.kind == "op" and _is_writable(node, nodes))
    if not ops:
        raise UnwritableError("its graph has none of torch's own ops")
    finding = goal.finding if goal.is_fault else None
    lines = {str(line) for line in (finding.source, *finding.related) if line} if finding else set()
    blamed = [name for name in ops if str(nodes[name].source) in lines]
    near = _ancestors(blamed, nodes, _NEAR)
    starts = [tuple(name for name in ops if name in chosen) for chosen in (set(blamed), near) if chosen]
    calls = _calls(run, goal, compile)
    trains = (
        goal.backward
        or any(each.backward for each in compile.stages)
        or not any(s.name == "aot" for s in compile.stages)
    )
    material = _Material(nodes, calls, trains)
    return Sketch("node", tuple(dict.fromkeys([*starts, ops])), tuple(range(len(calls))), partial(_body, material))


def _is_writable(node: Node, nodes: Mapping[str, Node]) -> bool:
    """The result of a node that is not, such as a custom op's, becomes an input."""
    try:
        node_code(node, "_", lambda name: "_" if name in nodes and nodes[name].kind != "constant" else None)
    except UnwritableError:
        return False
    return True


def _ancestors(names: Iterable[str], nodes: Mapping[str, Node], most: int) -> set[str]:
    """The nodes, and the nearest of those that they read."""
    found = list(names)
    limit = len(found) + most
    for name in found:
        found += [each for each in nodes[name].inputs if each in nodes and each not in found][: limit - len(found)]
    return set(found)


def _calls(run: Run, goal: Goal, compile: Compile) -> tuple[Values, ...]:
    """The frame's variables at each compile up to this one, and at the call that failed if that is a later one."""
    earlier = [each for each in run.compiles if each.id in compile.rivals]
    made = [compile.values | each.values for each in (*earlier, compile)]
    call = goal.call
    visit = next((each for each in call.visits if each.compile == compile.id), None) if call else None
    if call is not None and call.failure is not None and call.number != compile.call:
        later = frame_values(run, call, visit, point_at(call, {})) if visit else call.values
        made.append(made[-1] | later)
    return tuple(made[-MAX_CALLS:])


def _is_tensor(node: Node) -> bool:
    return len(node.values) == 1 and node.values[0].shape is not None


def _can_be_input(node: Node, values: Values) -> bool:
    shape = node.values[0].shape if _is_tensor(node) else None
    return shape is not None and all(value_or_none(size, values) is not None for size in shape)


def _body(material: _Material, pieces: Sequence[Hashable], calls: Sequence[int]) -> Body:
    nodes, last = material.nodes, material.calls[-1]
    kept = set(nodes).intersection(pieces)
    # Numbers, tuples and tensors whose sizes depend on data cannot be passed in, so they are computed.
    for node in reversed(nodes.values()):
        reads = (nodes[name] for name in node.inputs if name in nodes) if node.name in kept else ()
        kept.update(each.name for each in reads if each.kind == "op" and not _can_be_input(each, last))
    variables, parameters = Names(frozenset({"forward"})), {}

    def name_of(name: str) -> str | None:
        node = nodes.get(name)
        if node is None or node.name in kept:
            return variables.of(("node", name), name) if node else None
        if node.kind == "constant":
            raise UnwritableError("its graph has a constant or a graph within it")
        size = names.split(node.op) if node.kind == "input" else None
        # Dynamo passes each symbolic size as an input of its own, beside its tensor.
        own = size[0].removesuffix("._base") if size else node.op if node.kind == "input" and node.op else None
        key = ("input", own) if own else ("node", name)
        owner = (
            next((each for each in nodes.values() if each.kind == "input" and each.op == own), None) if size else node
        )
        parameters[variables.of(key, own or name)] = (own, owner)
        return variables.of(key, "") + (f".{size[1]}({size[2]})" if size else "")

    lines, source = [], None
    for node in (node for node in nodes.values() if node.name in kept):
        if node.source and str(node.source) != source:
            lines.append(
                comment(f"{node.source}: {node.source.text}" if node.source.text else str(node.source), "    ")
            )
        source = str(node.source)
        if node.op == "item" and node.inputs and _is_number(nodes.get(node.inputs[0]), last):
            # Dynamo passes a float as a tensor, and reads it back.
            lines.append(f"    {name_of(node.name)} = {name_of(node.inputs[0])}")
        else:
            lines.append(f"    {node_code(node, name_of(node.name) or '_', name_of)}")
    # A node that returns nothing changes its first input, or checks it.
    read = {name for each in kept if nodes[each].values for name in nodes[each].inputs}
    returned = {name for node in nodes.values() if node.kind == "output" for name in node.inputs}
    results = [
        name_of(name) or ""
        for name in nodes
        if name in kept and nodes[name].values and (name not in read or name in returned)
    ]
    if not lines:
        raise UnwritableError("no node is left")
    code = "\n".join([f"def forward({', '.join(parameters)}):", *lines, f"    return {', '.join(results) or None}"])
    imports = [f"import {module}" for module in ("math", "operator") if f" = {module}." in code]
    return Body(
        imports,
        code,
        "forward",
        [_invocation(material, parameters, material.calls[index]) for index in calls],
        len(kept),
    )


def _is_number(node: Node | None, values: Values) -> bool:
    return node is not None and node.kind == "input" and isinstance(values.get(node.op), int | float)


def _invocation(
    material: _Material, parameters: Mapping[str, tuple[str | None, Node | None]], values: Values
) -> Invocation:
    setup = []
    for variable, (name, node) in parameters.items():
        if name and (form := form_in(values, name)):
            setup += make_tensor(variable, form)
        elif _is_number(node, values):
            setup.append(f"{variable} = {constant(values[name or ''])}")
        else:
            setup += _in_place_of(node, variable, values, material.trains)
    return Invocation(setup, ", ".join(parameters), values.get("grad_enabled") is not False)


def _in_place_of(node: Node | None, variable: str, values: Values, trains: bool) -> list[str]:
    """Makes a weight, or the result of a node that was cut away."""
    if node is None or not _is_tensor(node):
        raise UnwritableError("the recording lacks an input of its graph")
    value = node.values[0]
    shape, stride = (tuple(value_or_none(each, values) for each in part or ()) for part in (value.shape, value.stride))
    has_sizes, has_strides = (all(type(each) is int and each >= 0 for each in part) for part in (shape, stride))
    layout: Any = shape, stride if has_strides and len(stride) == len(shape) else ()
    form = Form(layout[0], layout[1], 0, value.dtype, value.device, trains and "running_" not in node.op)
    is_weight = node.kind == "input" and all(type(size) is int for size in value.shape or ())
    return make_tensor(variable, form if has_sizes else None, is_weight)
