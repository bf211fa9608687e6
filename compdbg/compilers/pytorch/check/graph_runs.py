"""Runs one of Dynamo's graphs, and its compiled form, on copies of the inputs that it was given."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch

from compdbg.compilers.pytorch.check.ambient import Ambient, Generators
from compdbg.compilers.pytorch.check.arithmetic import Arithmetic
from compdbg.compilers.pytorch.check.copies import Frozen, Thawed, Uncomparable
from compdbg.compilers.pytorch.check.loans import Lender
from compdbg.compilers.pytorch.check.room import require_room
from compdbg.compilers.pytorch.check.sandbox import owns_process
from compdbg.compilers.pytorch.check.tolerance import GRADIENT, Difference, Results, Undecided, differences, in_doubt
from compdbg.compilers.pytorch.internals.dispatcher import without_autocast, without_dispatch_modes
from compdbg.compilers.pytorch.internals.leaves import tensors_in
from compdbg.compilers.pytorch.internals.tensors import storage_id
from compdbg.compilers.pytorch.internals.trees import tree_leaves
from compdbg.compilers.pytorch.record.compiles.graphs import op_name

NAME = "compdbg_name"
"""The key in a placeholder's `meta` for the user's name of it."""
_KEPT_META = ("example_value", "stack_trace", NAME)


class NotYet(Exception):  # noqa: N818 (it is an answer, not a fault)
    """torch has not compiled the backward graph, and how it does so depends on the first call that needs it."""

    def __init__(self, function: Any) -> None:
        self.function = function


class Inputs:
    """What a graph was called with."""

    def __init__(self, values: Sequence[Any], ambient: Ambient | None = None, lender: Lender | None = None) -> None:
        if not all(isinstance(each, torch.Tensor | int | float) for each in values):
            raise Uncomparable("its graph takes an object that cannot be copied, such as a hook")
        self.ambient = ambient or Ambient()
        self.frozen = Frozen(tensors_in(values), lender)
        self._values = [(id(each), None) if isinstance(each, torch.Tensor) else (None, each) for each in values]

    def thaw(self, arithmetic: Arithmetic | None = None, gradients: bool = True) -> list[Thawed]:
        copies = self.frozen.thaw(arithmetic, gradients)
        return [Thawed(value, None) if key is None else copies[key] for key, value in self._values]

    def values(self) -> list[Any]:
        return [each.tensor for each in self.thaw()]


@dataclass(frozen=True)
class GraphSpot:
    """A node of a graph, as plain data that can leave the process which found it."""

    name: str
    op: str
    stack_trace: str | None

    @classmethod
    def of(cls, node: Any) -> GraphSpot | None:
        return None if node is None else cls(node.name, op_name(node), node.meta.get("stack_trace"))


@dataclass
class Comparison:
    differences: list[Difference] = field(default_factory=list)
    random: list[str] = field(default_factory=list)
    """The results that differ, but depend on random numbers."""
    undecided: str | None = None
    """Why some result is neither known to agree nor known to be wrong."""
    waits_for: int | None = None
    """The `id` of the autograd function whose backward graph has to be compiled before gradients can be compared."""
    compiled: Results = field(default_factory=dict)
    eager: Results = field(default_factory=dict)

    def settled(self) -> list[Difference]:
        """The differences, of which there are none only if all that was compared agrees."""
        if self.undecided is not None:
            raise Undecided(self.undecided)
        return self.differences


def plain_copy(module: Any) -> Any:
    """A copy of a graph that backends, which change the one that they are given, have not seen."""
    graph = torch.fx.Graph()
    graph.output(graph.graph_copy(module.graph, {}))
    for node in graph.nodes:
        node.meta = {key: node.meta[key] for key in _KEPT_META if key in node.meta}
        node.type = None
    return torch.fx.GraphModule(module, graph)


def placeholders(module: Any) -> list[Any]:
    return list(module.graph.find_nodes(op="placeholder"))


def subjects(module: Any) -> dict[str, Any]:
    """The name of each output of a graph and of each input afterwards, with its node."""
    outputs = tree_leaves(module.graph.output_node().args[0])
    named: dict[str, Any] = {}
    for node in outputs:
        subject = f"the result of `{_op_of(node)}`"
        named[subject if subject not in named else f"{subject} (output {len(named)})"] = node
    return named | {f"`{name}` after the call": node for name, node in _inputs_by_name(module).items()}


def descendants(node: Any) -> set[Any]:
    found: set[Any] = set()
    pending = [node]
    while pending:
        new = pending.pop().users.keys() - found
        found |= new
        pending += new
    return found


def _op_of(node: Any) -> str:
    target = getattr(node, "target", node)
    return str(getattr(target, "__name__", target))


def _inputs_by_name(module: Any) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for node in placeholders(module):
        name = node.meta.get(NAME, node.name)
        named[name if name not in named else f"{name} (input {len(named)})"] = node
    return named


def run(
    function: Callable[..., Any],
    module: Any,
    inputs: Inputs,
    gradients: bool,
    arithmetic: Arithmetic | None = None,
    *,
    unused: Collection[int] = (),
    cleared: int | None = None,
) -> dict[str, Any]:
    """`function` is `module`, or a compiled form of it. The outputs at the `unused` positions get no cotangent, and the
    input at `cleared` is zeroed before the backward pass."""
    with inputs.ambient.again():
        thawed = inputs.thaw(arithmetic, gradients)
        with arithmetic or contextlib.nullcontext():
            outputs = tree_leaves(function(*(each.tensor for each in thawed)))
        values = [*outputs, *(each.tensor for each in thawed)]
        results = {name: value for name, value in zip(subjects(module), values, strict=True) if _is_number(value)}
        if not gradients:
            return results
        if not getattr(function, "is_private", False) and (lazy := _lazy_function(tensors_in(outputs))):
            raise NotYet(lazy)
        # The backward pass may write over what the forward pass saved, and some of that is among the results.
        results = {name: _kept(value) for name, value in results.items()}
        changed = [each.tensor for each in thawed if each.leaf is not None and each.leaf is not each.tensor]
        wanted = {
            GRADIENT + f"`{name}`": each.leaf
            for name, each in zip(_inputs_by_name(module), thawed, strict=True)
            if each.leaf is not None and each.leaf.requires_grad
        }
        if cleared is not None:
            thawed[cleared].tensor.data.zero_()
        used = [None if index in unused else each for index, each in enumerate(outputs)]
        return results | _gradients([*used, *changed], wanted, arithmetic)


def _is_number(value: Any) -> bool:
    return isinstance(value, torch.Tensor | int | float)


def _kept(value: Any) -> Any:
    return value.detach().clone() if isinstance(value, torch.Tensor) and value.grad_fn is not None else value


def _gradients(outputs: Sequence[Any], wanted: dict[str, Any], arithmetic: Arithmetic | None) -> dict[str, Any]:
    roots = {i: each for i, each in enumerate(outputs) if isinstance(each, torch.Tensor) and each.requires_grad}
    if not roots or not wanted:
        return {name: torch.zeros_like(leaf) for name, leaf in wanted.items()}
    for device in {leaf.device for leaf in wanted.values()}:
        require_room("its gradients", sum(leaf.nbytes for leaf in wanted.values() if leaf.device == device), device)
    cotangents = [_cotangent(root, seed) for seed, root in roots.items()]
    with without_autocast(), arithmetic or contextlib.nullcontext():
        found = torch.autograd.grad([*roots.values()], [*wanted.values()], cotangents, materialize_grads=True)
    return dict(zip(wanted, found, strict=True))


def _cotangent(output: Any, seed: int) -> Any:
    """Exact in every floating type, so that all runs get the same one."""
    generator = torch.Generator().manual_seed(seed)
    with without_dispatch_modes():
        values = torch.randn(output.shape, generator=generator, device="cpu", dtype=torch.float32)
    return values.bfloat16().to(output.device, output.dtype)


def backward_is_compiled(function: Any) -> bool:
    return getattr(function, "compiled_bw", True) is not None


def _lazy_function(roots: Collection[Any]) -> Any:
    pending, seen = [root.grad_fn for root in roots], set()
    while pending:
        node = pending.pop()
        if node is not None and node not in seen:
            seen.add(node)
            function = getattr(node, "_forward_cls", None)
            if not backward_is_compiled(function):
                return function
            pending += [parent for parent, _ in node.next_functions]
    return None


def compare(
    module: Any, compiled: Callable[..., Any], inputs: Inputs, gradients: bool = True, unused: Collection[int] = ()
) -> Comparison:
    """Compares outputs, the inputs afterwards, and gradients for made-up cotangents."""
    comparison = Comparison()
    gradients = gradients and any(getattr(each, "requires_grad", False) for each in _examples(module))
    try:
        actual = run(compiled, module, inputs, gradients, unused=unused)
    except NotYet as lazy:
        gradients, comparison.waits_for = False, id(lazy.function)
        actual = run(compiled, module, inputs, gradients)
    expected = run(module, module, inputs, gradients, unused=unused)
    comparison.compiled, comparison.eager = actual, expected
    doubtful = in_doubt(actual, expected)
    if doubtful and (tainted := walk(module, inputs).tainted):
        nodes = subjects(module)
        comparison.random = [name for name in doubtful if name not in nodes or nodes[name] in tainted]
        doubtful = [name for name in doubtful if name not in comparison.random]
    eagerly = partial(run, module, module, inputs, gradients, unused=unused)
    try:
        comparison.differences = differences(actual, expected, doubtful, eagerly)
    except Undecided as reason:
        comparison.undecided = str(reason)
    return comparison


def _examples(module: Any) -> list[Any]:
    return [node.meta.get("example_value") for node in placeholders(module)]


@dataclass
class Walk:
    """What an eager run of a graph showed about its nodes."""

    random: list[Any] = field(default_factory=list)
    tainted: set[Any] = field(default_factory=set)
    """The nodes whose values, as the graph leaves them, may depend on random numbers."""
    mutates: bool = False


def walk(module: Any, inputs: Inputs, visit: Callable[[Any, Any, Callable[[], Any]], Any] | None = None) -> Walk:
    """Runs a graph eagerly. `visit` is given each node, the values so far, and a function that computes the node."""
    found = Walk()
    dirty: set[int] = set()

    class Walker(torch.fx.Interpreter):  # type: ignore[misc]
        def run_node(self, node: Any) -> Any:
            read = tensors_in([self.env[each] for each in node.all_input_nodes])
            before, versions, compute = Generators.now(), _versions(read), super().run_node
            value = visit(node, self.env, lambda: compute(node)) if visit else compute(node)
            written = [each for each, a, b in zip(read, versions, _versions(read), strict=True) if a != b]
            found.mutates |= bool(written)
            # In the program's own process no node may draw, and another thread may.
            if owns_process() and not before.unchanged():
                found.random.append(node)
            reads_random = found.tainted.intersection(node.all_input_nodes) or dirty.intersection(map(storage_id, read))
            if node.op != "output" and (reads_random or node in found.random[-1:]):
                found.tainted.add(node)
                # Batch norm writes to its running statistics without counting a version.
                dirty.update(map(storage_id, read if "_norm" in _op_of(node) else written))
            return value

    walker = Walker(module, garbage_collect_values=False)
    with inputs.ambient.again():
        walker.run(*inputs.values())
    found.tainted |= {
        node for node, value in walker.env.items() if dirty.intersection(map(storage_id, tensors_in(value)))
    }
    return found


def _versions(tensors: Sequence[Any]) -> list[int]:
    return [0 if each.is_inference() else each._version for each in tensors]
