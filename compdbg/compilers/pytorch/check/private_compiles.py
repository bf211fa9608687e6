"""Cuts pieces out of a graph and compiles them privately, unseen by Dynamo and by the graph caches."""

from __future__ import annotations

import contextlib
import itertools
import operator
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from unittest import mock

import torch
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv

from compdbg.compilers.pytorch.check.copies import Uncomparable
from compdbg.compilers.pytorch.check.effects import unwatched
from compdbg.compilers.pytorch.check.graph_runs import NAME, Comparison, Inputs, compare, placeholders, plain_copy, walk
from compdbg.compilers.pytorch.check.sandbox import owns_process
from compdbg.compilers.pytorch.check.sharing import TORCHS_BACKENDS, refusal
from compdbg.compilers.pytorch.internals import targets
from compdbg.compilers.pytorch.internals.backend import without_disk_caches
from compdbg.compilers.pytorch.internals.dynamo import ConstantSource, FakeTensorMode, counters, tracing_under
from compdbg.compilers.pytorch.internals.hooks import locate
from compdbg.compilers.pytorch.internals.leaves import tensors_in
from compdbg.compilers.pytorch.record.compiles.compile_log import backend_name


@dataclass(frozen=True)
class Piece:
    module: Any
    inputs: Inputs

    @cached_property
    def tangled(self) -> bool:
        """Whether it changes tensors in place, and some of its inputs share memory."""
        return self.inputs.frozen.aliased and walk(self.module, self.inputs).mutates

    def compared(self, backend: Callable[..., Any], gradients: bool) -> Comparison:
        """Compiles it afresh, with the same sizes symbolic as in the graph that it is from."""
        with _privately():
            is_torchs = backend_name(backend) in TORCHS_BACKENDS
            with self.inputs.ambient.again(), unwatched() if is_torchs else contextlib.nullcontext():
                values = self.inputs.values()
                # Only real tensors show a backend how they overlap, at the price of static sizes.
                compiled = (
                    backend(plain_copy(self.module), values) if self.tangled else _compile(backend, self.module, values)
                )
            return compare(self.module, _PrivateCompile(compiled), self.inputs, gradients)

    def computing(self) -> list[Any]:
        return [node for node in self.module.graph.nodes if node.op.startswith("call") and _gives_tensors(node)]


@dataclass(frozen=True)
class _PrivateCompile:
    compiled: Callable[..., Any]
    is_private: bool = True
    """Its backward graph is ours to compile."""

    def __call__(self, *args: Any) -> Any:
        return self.compiled(*args)


class LazyCompile:
    """A second compile of a graph, which is made when it is first run."""

    is_private = True

    def __init__(self, backend: Callable[..., Any], module: Any) -> None:
        self._backend, self._module = backend, module
        self._by_sizes: dict[object, Callable[..., Any]] = {}

    def __call__(self, *args: Any) -> Any:
        # No guard says which other sizes this compile is right for.
        key = tuple((each.shape, each.stride()) if isinstance(each, torch.Tensor) else each for each in args)
        with _privately():
            if key not in self._by_sizes:
                self._by_sizes[key] = _compile(self._backend, self._module, list(args))
            return self._by_sizes[key](*args)


def _gives_tensors(node: Any) -> bool:
    return node.target is operator.setitem or bool(tensors_in(node.meta.get("example_value")))


def prefix(piece: Piece, last: str) -> Piece:
    """The graph up to a node, giving every tensor that the rest would have read."""
    module = plain_copy(piece.module)
    nodes = list(module.graph.nodes)
    cut = next(index for index, node in enumerate(nodes) if node.name == last) + 1
    dropped: dict[Any, None] = {}
    for node in nodes[cut:-1]:
        # What has no tensors stays: it may be the end of a block of `no_grad` or `autocast`.
        if _gives_tensors(node) or any(each in dropped or _gives_tensors(each) for each in node.all_input_nodes):
            dropped[node] = None
    later = {*dropped, nodes[-1]}
    live = [node for node in nodes[:cut] if node.op != "placeholder" and later.intersection(node.users)]
    nodes[-1].args = (tuple(each for node in live for each in _tensor_nodes(node, nodes[-1])),)
    for node in reversed(dropped):
        module.graph.erase_node(node)
    module.recompile()
    return Piece(module, piece.inputs)


def _tensor_nodes(node: Any, before: Any) -> list[Any]:
    example = node.meta.get("example_value")
    if not isinstance(example, tuple | list):
        return [node] if isinstance(example, torch.Tensor) else []
    with node.graph.inserting_before(before):
        indices = [index for index, each in enumerate(example) if isinstance(each, torch.Tensor)]
        return [node.graph.call_function(operator.getitem, (node, index)) for index in indices]


def without(piece: Piece, names: Collection[str]) -> Piece:
    """The graph with the results of some nodes as new inputs, and what those nodes read as new outputs."""
    module = plain_copy(piece.module)
    graph, values = module.graph, piece.inputs.values()
    if not names and not _number_inputs(module, values):
        return piece
    seen: dict[str, tuple[Any, Any]] = {}

    def visit(node: Any, known: Any, compute: Callable[[], Any]) -> Any:
        value = compute()
        if node.name in names:
            same = next((each.name for each in node.all_input_nodes if known[each] is value), None)
            seen[node.name] = (
                [_leaf(each) for each in value] if isinstance(value, tuple | list) else _leaf(value),
                same,
            )
        return value

    if walk(piece.module, piece.inputs, visit).mutates and piece.inputs.frozen.aliased:
        raise Uncomparable("its graph changes inputs that share memory")
    for node, number in _number_inputs(module, values).items():
        for user in list(node.users):
            user.args, user.kwargs = torch.fx.map_arg((user.args, user.kwargs), _replacing(node, number))
        graph.erase_node(node)
    for node in [node for node in graph.nodes if node.name in names]:
        _lift(node, *seen[node.name], values)
    module.recompile()
    return Piece(module, Inputs(values, piece.inputs.ambient))


def _replacing(old: Any, new: Any) -> Callable[[Any], Any]:
    return lambda node: new if node is old else node


def _number_inputs(module: Any, values: list[Any]) -> dict[Any, float]:
    """Dynamo passes a symbolic float as a tensor, which a backend can compile only with Dynamo's help."""
    return {
        user: value.item()
        for node, value in zip(placeholders(module), values, strict=True)
        if isinstance(value, torch.Tensor) and value.dim() == 0 and value.dtype is torch.float64
        for user in node.users
        if user.target == "item"
    }


def _leaf(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    with torch.enable_grad():
        return value.detach().requires_grad_(value.requires_grad).clone()


def _lift(node: Any, value: Any, changed: str | None, values: list[Any]) -> None:
    graph, output = node.graph, node.graph.output_node()
    read = [each for each in node.all_input_nodes if isinstance(each.meta.get("example_value"), torch.Tensor)]
    with graph.inserting_before(node):
        output.args = ((*output.args[0], *(graph.call_method("clone", (each,)) for each in read)),)
    if isinstance(value, list):
        parts = [(user, value[user.args[1]]) for user in node.users if user.target is operator.getitem]
    else:
        parts = [(node, value)]
    for part, given in parts:
        if not isinstance(given, torch.Tensor):
            raise Uncomparable("it draws a random number that is not a tensor")
        with graph.inserting_before(next(each for each in graph.nodes if each.op != "placeholder")):
            stand_in = graph.placeholder(f"{part.name}_given")
        stand_in.meta = {"example_value": part.meta.get("example_value"), NAME: part.name}
        values.append(given)
        target = next((each for each in read if each.name == changed), None)
        with graph.inserting_before(node):
            result = (
                graph.call_method("copy_", (target, stand_in)) if target else graph.call_method("clone", (stand_in,))
            )
        part.replace_all_uses_with(result)
        if part is not node:
            graph.erase_node(part)
    graph.erase_node(node)


def _compile(backend: Callable[..., Any], module: Any, values: list[Any]) -> Any:
    mode = FakeTensorMode(shape_env=ShapeEnv(), allow_non_fake_inputs=True)
    sizes = _Sizes(mode.shape_env)
    fakes = []
    for node, value in zip(placeholders(module), values, strict=True):
        example = node.meta.get("example_value")
        with mode:
            fakes.append(
                sizes.tensor(example, value) if isinstance(value, torch.Tensor) else sizes.size(example, value)
            )
    with tracing_under(mode):
        return backend(plain_copy(module), fakes)


class _Sizes:
    """Makes a graph's symbolic sizes again in a new `ShapeEnv`, so that the user's gains no guard."""

    def __init__(self, shape_env: Any) -> None:
        self._env = shape_env
        self._symbols: dict[Any, Any] = {}

    def size(self, example: Any, value: Any) -> Any:
        expr = example.node.expr if isinstance(example, torch.SymInt) else None
        if expr is None or not expr.free_symbols:
            return value
        if expr.is_Symbol and expr not in self._symbols:
            make = self._env.create_symbol if value > 1 else self._env.create_unspecified_symbol
            source = ConstantSource(f"size{len(self._symbols)}")
            self._symbols[expr] = make(value, source, dynamic_dim=DimDynamic.DYNAMIC)
        if not expr.free_symbols <= self._symbols.keys():
            return value
        return self._env.create_symintnode(expr.xreplace(self._symbols), hint=value)

    def tensor(self, example: Any, value: Any) -> Any:
        known = isinstance(example, torch.Tensor) and example.dim() == value.dim()
        example = example if known else value
        shape = [self.size(*pair) for pair in zip(example.shape, value.shape, strict=True)]
        stride = [self.size(*pair) for pair in zip(example.stride(), value.stride(), strict=True)]
        fake = torch.empty_strided(shape, stride, dtype=value.dtype, device=value.device)
        if value.is_leaf:
            return fake.requires_grad_(value.requires_grad)
        with torch.enable_grad():
            return fake.requires_grad_().clone()


@contextlib.contextmanager
def _privately() -> Iterator[None]:
    """A cache may be the culprit, and the user's later compiles must come out as they would have."""
    if not owns_process():
        # torch winds the generators back after a compile, and tells every thread that it is compiling.
        raise refusal("it has to be compiled a second time")
    saved = {group: counts.copy() for group, counts in counters.items()}
    with contextlib.ExitStack() as stack:
        stack.enter_context(without_disk_caches())
        for found in filter(None, map(locate, targets.NUMBERINGS)):
            stack.enter_context(mock.patch.object(*found, itertools.count()))
        try:
            yield
        finally:
            counters.clear()
            counters.update(saved)
