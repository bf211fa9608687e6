"""Catches each of Dynamo's graphs as it is about to run, with a copy of its inputs."""

from __future__ import annotations

import copy
import re
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import FrameType
from typing import Any

import torch

from compdbg.compilers.pytorch.check.arithmetic import written_by
from compdbg.compilers.pytorch.check.copies import Uncomparable
from compdbg.compilers.pytorch.check.graph_runs import NAME, Inputs, placeholders, plain_copy
from compdbg.compilers.pytorch.check.loans import Lender
from compdbg.compilers.pytorch.check.private_compiles import LazyCompile, Piece
from compdbg.compilers.pytorch.check.tracing_faults import LinesRun, note_line
from compdbg.compilers.pytorch.internals import targets
from compdbg.compilers.pytorch.internals.backend import InductorWrapper, asks_for_cuda_graphs
from compdbg.compilers.pytorch.internals.dispatcher import next_autograd_number
from compdbg.compilers.pytorch.internals.hooks import Hooks
from compdbg.compilers.pytorch.internals.leaves import tensors_in
from compdbg.compilers.pytorch.internals.options import innermost_backend
from compdbg.compilers.pytorch.internals.tensors import is_strided, storage_id
from compdbg.compilers.pytorch.internals.trees import tree_leaves
from compdbg.compilers.pytorch.record.calls.live_cache import cache_entries, graph_module
from compdbg.compilers.pytorch.record.calls.observer import LiveCall, Observer
from compdbg.compilers.pytorch.record.compiles.compile_log import CompileLog

_OUTSIDE_EFFECTS = ("c10d", "with_effects", "_print", "higher_order.print", "streams", "leaf_function")
_IN_PLACE = re.compile(
    r"(?!and_|or_|not_)\w*[^_]_|setitem|i(?:add|sub|mul|truediv|floordiv|mod|pow|and|or|xor|[lr]shift)"
)


@dataclass(frozen=True)
class GraphRun:
    log: CompileLog
    piece: Piece
    compiled: Callable[..., Any]
    backend: Any
    differentiable: bool
    sequence: int
    """The number that autograd was about to give its next step."""
    originals: Mapping[int, weakref.ref[Any]]
    """The program's own tensors among the inputs, by their position."""

    def autograd_node(self, results: Sequence[Any]) -> Any:
        """This run's step in the history of the call's `results`."""
        pending, seen = [each.grad_fn for each in results], set()
        while pending:
            node = pending.pop()
            if node is not None and node not in seen and node._sequence_nr() >= self.sequence:
                seen.add(node)
                pending += [parent for parent, _ in node.next_functions]
        compiled = filter(is_compiled_step, seen)
        return min(compiled, key=lambda node: node._sequence_nr(), default=None)


def is_compiled_step(node: Any) -> bool:
    """Whether a step of autograd's runs a backward graph."""
    return hasattr(getattr(node, "_forward_cls", None), "compiled_fw")


class Graphs:
    """What the check needs to know of compiles, beyond what the recording keeps."""

    def __init__(self) -> None:
        self._modules: weakref.WeakKeyDictionary[CompileLog, Any] = weakref.WeakKeyDictionary()
        self._paths: weakref.WeakKeyDictionary[CompileLog, LinesRun] = weakref.WeakKeyDictionary()
        self._copies: weakref.WeakKeyDictionary[CompileLog, LazyCompile] = weakref.WeakKeyDictionary()

    def watch(self, hooks: Hooks, observer: Observer) -> None:
        def backend(output: Any, module: Any, *args: Any, **kwargs: Any) -> None:
            if (log := observer.thread.compiling) is not None:
                self._modules[log] = plain_copy(module)

        def line(translator: Any, number: int) -> None:
            if (log := observer.thread.compiling) is not None:
                note_line(self._paths.setdefault(log, {}), translator, number)

        observe = hooks.observe
        observe(targets.BACKEND, "the check of graphs", backend)
        observe(targets.TRACED_LINE, "the check of branches", line)

    def path_of(self, logs: Sequence[CompileLog]) -> LinesRun | None:
        if not all(log in self._paths for log in logs):
            return None
        return {place: previous for log in logs for place, previous in self._paths[log].items()}

    def log_of(self, call: LiveCall, frame: FrameType) -> CompileLog | None:
        """The compile whose graph a `torch.compiler.disable` wrapper is about to run, if that is what it wraps."""
        caller = frame.f_back
        names = [name for name in caller.f_code.co_names if name.startswith("__compiled_fn")] if caller else []
        if caller is None or not names:
            return None
        wrapped = [getattr(caller.f_globals.get(name), "_torchdynamo_orig_callable", None) for name in names]
        if not any(each is frame.f_locals.get("fn") for each in wrapped):
            return None
        logs = (step.log for step in reversed(call.steps) if step.log and step.log.code)
        return next((log for log in logs if log.code and log.code() is caller.f_code), None)

    def run_of(self, call: LiveCall, log: CompileLog, frame: FrameType, lender: Lender | None) -> GraphRun:
        code = log.code() if log.code else None
        entry = next(each for each in cache_entries(log.frame.code) if each.code is code)
        if log not in self._modules:
            if (found := graph_module(entry)) is None:
                raise Uncomparable("it was compiled before the recording began, and its backend did not keep it")
            self._modules[log] = plain_copy(found)
        module, args = _named(self._modules[log], log), frame.f_locals["args"]
        backend = getattr(entry, "backend", None) or innermost_backend(call.context.callback)
        _check_repeatable(module)
        differentiable = any(each.requires_grad for each in tensors_in(args)) and torch.is_grad_enabled()
        piece = Piece(module, Inputs(args, lender=lender))
        if lender is not None:
            lender.expect_writes({*map(storage_id, tensors_in([args[at] for at in _written_inputs(module)]))})
        originals = {at: weakref.ref(each) for at, each in enumerate(args) if isinstance(each, torch.Tensor)}
        sequence = next_autograd_number()
        compiled = frame.f_locals["fn"]
        if _is_replayed(backend, args):
            # Another run of the program's own CUDA graph would write over the results that the program holds.
            backend = _unreplayed(backend)
            compiled = self._copies.setdefault(log, LazyCompile(backend, module))
        return GraphRun(log, piece, compiled, backend, differentiable, sequence, originals)


def _named(module: Any, log: CompileLog) -> Any:
    graph = log.stages.first_graph
    names = {node.name: node.op for node in (graph.nodes if graph else ()) if node.kind == "input"}
    for node in placeholders(module):
        node.meta[NAME] = names.get(node.name) or node.name
    return module


def _check_repeatable(module: Any) -> None:
    graphs = [each for each in module.modules() if isinstance(each, torch.fx.GraphModule)]
    nodes = [node for each in graphs for node in each.graph.nodes]
    if any(node.op == "call_module" for node in nodes) or [*module.parameters(), *module.buffers()]:
        raise Uncomparable("it holds tensors of its own, of which no copy can be put in their place")
    targets = (
        f"{getattr(node.target, '__module__', '')}.{_name(node.target)}" for node in nodes if node.op == "call_function"
    )
    if any(effect in target for target in targets for effect in _OUTSIDE_EFFECTS):
        raise Uncomparable("it prints or talks to other processes, which must not happen twice")


def _written_inputs(module: Any) -> list[int]:
    """The positions of the inputs that the graph plainly changes in place, also through views."""

    def storages(nodes: Any) -> set[int]:
        examples = [node.meta.get("example_value") for node in tree_leaves(nodes) if isinstance(node, torch.fx.Node)]
        tensors = (example for example in tree_leaves(examples) if isinstance(example, torch.Tensor))
        return {storage_id(tensor) for tensor in tensors if is_strided(tensor)}

    written: set[int] = set()
    for node in (node for node in module.graph.nodes if node.op.startswith("call")):
        if hasattr(node.target, "_schema"):
            written |= storages(written_by(node.target, node.args, dict(node.kwargs)))
        elif _IN_PLACE.fullmatch(_name(node.target) or str(node.target)) or node.kwargs.get("inplace"):
            written |= storages(node.args[:1])
        written |= storages(node.kwargs.get("out"))
    return [at for at, node in enumerate(placeholders(module)) if storages(node) & written]


def _is_replayed(backend: Any, args: Sequence[Any]) -> bool:
    """Whether the graph runs as a CUDA graph."""
    asked = getattr(backend, "config", {}).get("triton.cudagraphs") or asks_for_cuda_graphs()
    return bool(asked or getattr(backend, "compiler_name", "") == "cudagraphs") and any(
        t.is_cuda for t in tensors_in(args)
    )


def _unreplayed(backend: Any) -> Any:
    """The same backend without CUDA graphs."""
    if not isinstance(backend, InductorWrapper):
        raise Uncomparable("another run of a CUDA graph would write over the results of this one")
    plain = copy.copy(backend)
    plain.config = {**backend.config, "triton.cudagraphs": False}
    return plain


def _name(target: Any) -> str:
    return str(getattr(target, "__name__", ""))
