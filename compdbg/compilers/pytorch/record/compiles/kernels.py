"""Says whose work each call of a kernel does, and into which buffers it goes.

Inductor's `origins` cannot tell. They list ancestors that another kernel computes, and for a copy that a library call
needs, the ancestors of all its other inputs. So we follow what is really run. A node's work is the function that its
lowering makes, and a function inlines another by holding it in its closure:

    y = x.sin()      makes  sin(index)  = ops.sin(load_x(index))
    z = y + 1        makes  add(index)  = ops.add(sin(index), 1)      z's buffer gets the work of both nodes

A view, or a copy that is never stored, only changes which element is read, so it is in no kernel.
"""

import functools
import gc
import operator
import weakref
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from types import FunctionType
from typing import Any, NamedTuple

from compdbg.compilers.pytorch.internals.leaves import attributes
from compdbg.compilers.pytorch.record.compiles.lowerings import LIBRARY_KINDS, classes_of, kind_of
from compdbg.model import Kernel

_NO_KERNELS = ("MultiOutput", "Conditional", "WhileLoop", "InvokeSubgraph")


class _Step(NamedTuple):
    """One operation as the scheduler has it, by names alone."""

    operation: str
    reads: tuple[str, ...]
    writes: tuple[str, ...]


class Work:
    """What is done for the nodes of one `GraphLowering`. It holds none of torch's objects."""

    def __init__(self, path: tuple[str, ...]) -> None:
        self._path = path
        self._makers: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
        """The node of each function that was offered for inlining."""
        self._nodes: dict[str, set[str]] = {}
        """By operation."""
        self._order: dict[str, int] = {}
        self._generated: list[tuple[str, list[_Step]]] = []
        self._names: dict[str, str] = {}
        """By operation, for those that get their kernel's name only as their code is written."""

    def take_inlinable(self, graph: Any, loops: Any) -> None:
        """Notes whose work a pointwise function is, as another lowering takes it."""
        function = loops.inner_fn
        is_new = type(function) is FunctionType and function not in self._makers
        if is_new and not _only_loads(function) and (maker := maker_of(loops, graph)):
            self._makers[function] = maker.name

    def take_operations(self, graph: Any) -> None:
        """Reads the lowered graph, before the scheduler fuses or replaces any of its operations."""
        self._order = {node.name: position for position, node in enumerate(graph.graph.nodes)}
        libraries = {
            maker_of(operation, graph) for operation in graph.operations if kind_of(operation) in LIBRARY_KINDS
        }
        for operation in graph.operations:
            loops = operation.data if "ComputedBuffer" in classes_of(operation) else None
            maker = maker_of(operation if loops is None else loops, graph)
            functions = _functions_within(list(attributes(loops).values()))
            nodes = {self._makers[function] for function in functions if function in self._makers}
            # A library call or an output of the graph may need a value stored, which is still that value's work.
            only_needs_it = maker in libraries or (maker and (maker.op == "output" or maker.target is operator.getitem))
            if maker is not None and not (only_needs_it and nodes and self._is_copy(loops, maker)):
                nodes.add(maker.name)
            self._nodes[operation.get_operation_name()] = nodes

    def _is_copy(self, loops: Any, maker: Any) -> bool:
        function = loops.inner_fn
        return type(function) is FunctionType and (
            _only_loads(function) or self._makers.get(function, maker.name) != maker.name
        )

    def take_call(self, name: str, scheduled: Any) -> None:
        """`scheduled` is the scheduler's nodes that were fused into a generated kernel, or one library operation."""
        if isinstance(scheduled, list | tuple):
            self._generated.append((name, [_step(part) for part in parts_of(scheduled)]))
        elif "UserDefinedTritonKernel" in classes_of(scheduled):
            self._names[scheduled.get_operation_name()] = name

    def forget_calls(self) -> None:
        self._generated.clear()

    def calls(self, graph: Any, words: Set[str]) -> tuple[list[Kernel], dict[str, tuple[str, ...]]]:
        """The calls in the finished code, which has these `words`, and for each node the buffers that get its work."""
        if getattr(graph, "scheduler", None) is None:
            return [], {}
        removed = graph.removed_buffers | graph.inplaced_to_remove
        # An operation that changes a buffer has a name of its own, but the code uses that buffer's.
        real_names = graph.scheduler.mutation_real_name
        stored = {
            name: real
            for name in graph.scheduler.name_to_buf
            if name not in removed and (real := real_names.get(name, name)) in words
        }
        kernels: list[Kernel] = []
        buffers: defaultdict[str, list[str]] = defaultdict(list)
        for name, kind, steps in self._in_order(graph):
            written = self._written(steps, stored, attributes(graph.wrapper_code).get("reuses", {}))
            for buffer, nodes in written.items():
                for node in nodes:
                    buffers[node].append(buffer)
            if name is not None:
                computed = {node for step in steps for node in self._nodes.get(step.operation, ())}
                ordered = tuple(sorted(computed, key=self._order.__getitem__))
                kernels.append(Kernel(name, kind, ordered, tuple(written), subgraph=self._path))
        return kernels, {node: tuple(dict.fromkeys(names)) for node, names in buffers.items()}

    def _in_order(self, graph: Any) -> Iterator[tuple[str | None, str, list[_Step]]]:
        """The name, the kind and the steps of each call. A step that fills a buffer without a kernel has no name."""
        for name, steps in self._generated:
            yield name, "triton" if name.startswith("triton") else "cpp", steps
        for part in parts_of(graph.scheduler.nodes):
            operation, kind = part.node, kind_of(part.node)
            if kind in ("extern", "fallback") and classes_of(operation).isdisjoint(_NO_KERNELS):
                own = self._names.get(operation.get_operation_name())
                name = own or attributes(operation).get("python_kernel_name") or type(operation).__name__
                yield name, "triton" if own else kind, [_step(part)]
            elif kind in ("extern", "fallback", "concat"):
                yield None, kind, [_step(part)]

    def _written(
        self, steps: Sequence[_Step], stored: Mapping[str, str], reuses: Mapping[str, str]
    ) -> dict[str, set[str]]:
        """The nodes of each buffer that a call stores. What it keeps in registers counts for the buffers made of it."""
        written: defaultdict[str, set[str]] = defaultdict(set)
        passing: dict[str, set[str]] = {}
        for step in steps:
            nodes = self._nodes.get(step.operation, set()).union(*(passing.get(name, ()) for name in step.reads))
            for name in step.writes:
                if name in stored:
                    # What the call stores and then overwrites in place is passed to it under the later name.
                    written[stored[name]] |= nodes | written.pop(reuses.get(name, ""), set())
                else:
                    passing[name] = nodes
        return written


def maker_of(made: Any, graph: Any) -> Any:
    """The node whose lowering made a part of Inductor's IR. The other origins are its ancestors, or in outer graphs."""
    origins = attributes(made).get("origins", ())
    return max((node for node in origins if getattr(node, "graph", None) is graph.graph), default=None)


def _only_loads(function: FunctionType) -> bool:
    """Whether it is the one by which a buffer or a view is read."""
    return ".make_loader." in function.__qualname__


def _functions_within(pending: list[Any]) -> Iterator[FunctionType]:
    """The functions among some values, and all that they hold in turn."""
    seen = set()
    while pending:
        value = pending.pop()
        if type(value) in (FunctionType, functools.partial, list, tuple, dict) and id(value) not in seen:
            seen.add(id(value))
            if type(value) is FunctionType:
                yield value
                # Unlike `cell_contents`, this takes an empty cell too.
                pending += [*gc.get_referents(*value.__closure__ or ()), value.__defaults__]
            elif type(value) is functools.partial:
                pending += [value.func, value.args, value.keywords]
            else:
                pending += value.values() if type(value) is dict else value


def parts_of(scheduled: Sequence[Any]) -> Iterator[Any]:
    """A schedule for Triton also has markers, which are no nodes."""
    fused = (node for node in scheduled if hasattr(node, "get_nodes"))
    return (part for node in fused for part in node.get_nodes() if part.node is not None)


def _step(part: Any) -> _Step:
    reads = tuple(read.name for read in part.read_writes.reads)
    return _Step(part.node.get_operation_name(), reads, tuple(buffer.get_name() for buffer in part.get_outputs()))
