"""Copies FX graphs into the model. The copies keep no real tensor alive."""

import operator
import re
from collections.abc import Iterator
from typing import Any

import torch

from compdbg.compilers.pytorch.facts.naming import Naming
from compdbg.compilers.pytorch.facts.sources import Sources
from compdbg.compilers.pytorch.internals.dispatcher import OPERATORS, without_torch_functions
from compdbg.compilers.pytorch.record.compiles.expressions import SYMBOLIC_TYPES, from_sympy, unwrap
from compdbg.compilers.pytorch.record.compiles.graph_recipes import Skeleton
from compdbg.model import Graph, Node, Source, Value, live
from compdbg.model.kinds import NodeKind
from compdbg.shapes import Expr, show

MAX_ARGUMENT_TEXT = 4000
_KINDS: dict[str, NodeKind] = {"placeholder": "input", "get_attr": "constant", "output": "output"}


class Copier:
    """Copies the graphs and expressions of one compile."""

    def __init__(self, naming: Naming, sources: Sources) -> None:
        self.naming = naming
        self.sources = sources
        self.shape_env: Any = None
        self.stacks: dict[tuple[str, int], Any] = {}
        """For each file and line that was traced, the stack on which it was first met."""
        self._variables: dict[Any, tuple[str, ...]] = {}
        self._renamed: dict[Any, Any] = {}
        self._expressions: dict[Any, Expr] = {}
        self._modules: dict[tuple[str, ...], tuple[str, ...]] = {}
        self._input_names: dict[str, str] = {}
        self._copies: dict[Any, tuple[tuple[Any, ...], Node]] = {}

    def expr(self, value: Any) -> Expr:
        """A size, a SymInt or a sympy expression, in the user's names."""
        if type(value) is int and abs(value) < 2**31:
            return value
        value = unwrap(value)
        key = (type(value), value)
        if key not in self._expressions:
            self._expressions[key] = from_sympy(value, self.variable)
        return self._expressions[key]

    def variable(self, symbol: Any) -> str:
        # Each stage that traces the graph again makes a new symbol for a size that depends on data.
        renamed = getattr(self.shape_env, "unbacked_renamings", self._renamed).get(symbol, symbol)
        return next(iter(self.symbol_sources(symbol)), str(renamed))

    def symbol_sources(self, symbol: Any) -> tuple[str, ...]:
        if self.shape_env is None:
            return self._variables.get(symbol, ())
        sources = self.shape_env.var_to_sources.get(symbol, ())
        found = dict.fromkeys(name for source in sources if (name := self.naming.of_source(source)))
        found = found or dict.fromkeys(self._variables.get(symbol, ()))
        # A view's sizes are first met on its base, but the user knows them as the view's.
        return tuple(sorted(found, key=lambda name: ("._base." in name, ".stride(" in name or "offset()" in name)))

    def restart(self, shape_env: Any) -> None:
        self.shape_env = shape_env
        self._variables = {}
        self._expressions.clear()
        self._input_names.clear()
        self._copies.clear()

    def release(self) -> None:
        """Lets go of the ShapeEnv, which can refer to real tensors, and keeps the names for a later backward graph."""
        if self.shape_env is not None:
            self._variables |= {symbol: self.symbol_sources(symbol) for symbol in self.shape_env.var_to_sources}
            self._renamed = dict(getattr(self.shape_env, "unbacked_renamings", {}))
        self.shape_env = None
        self._copies.clear()

    def values(self, result: Any) -> tuple[Value, ...]:
        if isinstance(result, tuple | list):
            return tuple(value for item in result for value in self.values(item))
        if isinstance(result, SYMBOLIC_TYPES):
            return (Value(expr=self.expr(result)),)
        if not isinstance(result, torch.Tensor):
            return ()
        with without_torch_functions():
            if result.is_nested:
                return (Value(str(result.dtype)),)
            stride = tuple(map(self.expr, result.stride())) if result.layout is torch.strided else None
            device = getattr(result, "fake_device", None) or result.device
            return (Value(str(result.dtype), tuple(map(self.expr, result.shape)), stride, str(device)),)

    def graph(self, graph: Any, owner: Any = None) -> Graph:
        owner = owner if owner is not None else graph.owning_module
        children = getattr(owner, "_modules", {})
        subgraphs = {
            node.target: self.graph(child.graph, child)
            for node in graph.nodes
            if node.op in ("get_attr", "call_module")
            and isinstance(child := children.get(node.target), torch.fx.GraphModule)
        }
        copy = Graph(tuple(self._node(node, subgraphs) for node in graph.nodes), subgraphs)
        live.attach(copy, Skeleton(graph).build)
        return copy

    def source(self, node: Any) -> Source | None:
        source = self.sources.in_trace(trace := node.meta.get("stack_trace"))
        if source is not None and source.package:
            self.stacks.setdefault((source.file, source.line), trace)
        return source

    def line_of(self, stack: Any) -> Source | None:
        """The user's innermost line on a stack that Dynamo was tracing."""
        if (source := self.sources.users(stack)) is not None:
            self.stacks[source.file, source.line] = stack
        return source

    def _node(self, node: Any, subgraphs: dict[str, Graph]) -> Node:
        """Most nodes go through most passes untouched, and share one copy."""
        parts = (node.name, node.target, node._args, node._kwargs, value_of(node))
        known = self._copies.get(node)
        if known is not None and all(map(operator.is_, known[0], parts)):
            return known[1]
        copy = self._copy(node, subgraphs)
        if self.shape_env is not None:
            self._copies[node] = (parts, copy)
        return copy

    def _copy(self, node: Any, subgraphs: dict[str, Graph]) -> Node:
        inputs = node.all_input_nodes
        arguments = [*map(self._text, node.args), *(f"{k}={self._text(v)}" for k, v in node.kwargs.items())]
        runs = [each.target for each in (node, *inputs) if each.op != "placeholder" and isinstance(each.target, str)]
        return Node(
            name=node.name,
            kind=_KINDS.get(node.op, "op"),
            op=self._input_name(node) if node.op == "placeholder" else op_name(node),
            args=", ".join(arguments)[:MAX_ARGUMENT_TEXT],
            inputs=tuple(each.name for each in inputs),
            values=self.values(value_of(node)),
            source=self.source(node),
            module=self._module(node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack")),
            origins=tuple(dict.fromkeys(_origins(node.meta.get("from_node") or ()))),
            subgraphs=tuple(name for name in runs if name in subgraphs) if node.op != "get_attr" else (),
        )

    def _input_name(self, node: Any) -> str:
        source = getattr(node.meta.get("grapharg"), "source", None) or getattr(node, "_dynamo_source", None)
        if source is not None:
            name = self.naming.of_source(source) or ""
            self._input_names.setdefault(node.name, name)
            symbol = unwrap(value) if isinstance(value := value_of(node), torch.SymInt) else None
            # torch keeps no source for the symbol of a size that `mark_unbacked` marked.
            if name and symbol in getattr(self.shape_env, "unbacked_inputs", ()) and symbol not in self._variables:
                self._variables[symbol] = (name,)
                self._expressions.clear()
            return name
        # AOTAutograd renames the inputs, but says which of Dynamo's each one is.
        index: Any = getattr(node.meta.get("desc"), "idx", None)
        known = list(self._input_names.values())
        return (
            known[index]
            if type(node.meta.get("desc")).__name__ == "PlainAOTInput" and index in range(len(known))
            else ""
        )

    def _text(self, value: Any) -> str:
        """An argument as Python source, without calling a `repr` of the user's."""
        if isinstance(value, torch.fx.Node):
            return str(value.name)
        if isinstance(value, tuple | list):
            items = ", ".join(map(self._text, value))
            return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
        if isinstance(value, slice):
            return f"slice({', '.join(map(self._text, (value.start, value.stop, value.step)))})"
        if isinstance(value, SYMBOLIC_TYPES):
            return show(self.expr(value))
        plain = (int, float, bool, complex, str, type(None), type(...))
        if type(value) in (*plain, torch.dtype, torch.device, torch.layout, torch.memory_format):
            return repr(value)
        return f"<{type(value).__name__}>"

    def _module(self, stack: Any) -> tuple[str, ...]:
        paths = tuple(path for path, _ in stack.values()) if stack else ()
        if paths not in self._modules:
            # Dynamo writes `L['self'].h.0.attn`, which is not Python, beside `L['self']._modules['h']`, which is.
            plain = (re.sub(r"\._modules\['([^']+)'\]", r".\1", path) for path in paths)
            short = (re.sub(r"^[LG]\['(?:self|fn)'\]\.?|^[LG]\['(\w+)'\]", lambda m: m[1] or "", p) for p in plain)
            self._modules[paths] = tuple(dict.fromkeys(filter(None, short)))
        return self._modules[paths]


def value_of(node: Any) -> Any:
    return node.meta.get("val", node.meta.get("example_value"))


def op_name(node: Any) -> str:
    return "" if node.op == "output" else target_name(node.target)


def target_name(target: Any) -> str:
    if isinstance(target, (str, *OPERATORS)):
        return str(target)
    module = (getattr(target, "__module__", None) or "").replace("_operator", "operator")
    module = module.replace("torch._C._nn", "torch.nn.functional")
    return f"{module}.{getattr(target, '__name__', type(target).__name__)}".lstrip(".")


def _origins(sources: Any) -> Iterator[str]:
    for source in sources:
        if source.from_node:
            yield from _origins(source.from_node)
        else:
            yield str(source.name)
