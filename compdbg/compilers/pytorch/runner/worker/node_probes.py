"""Lowers only the node that failed, at other sizes, on fake tensors.

The node's inputs have symbolic sizes, which stay right wherever the guards hold that were added before lowering began.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import sympy
import torch
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv

from compdbg.analysis.matching import frame_values
from compdbg.analysis.predict import walk
from compdbg.analysis.sizes import Point
from compdbg.compilers.pytorch.internals import targets
from compdbg.compilers.pytorch.internals.dynamo import FakeTensorMode
from compdbg.compilers.pytorch.internals.hooks import After
from compdbg.compilers.pytorch.internals.lowering import GraphLowering, V, config
from compdbg.compilers.pytorch.record.compiles.compile_log import CompileLog
from compdbg.compilers.pytorch.record.errors.compile_errors import compile_failure
from compdbg.compilers.pytorch.record.recorder import Recorder, Watcher
from compdbg.compilers.pytorch.runner.tasks.outcomes import outcome_of
from compdbg.model import Call, Compile, Run
from compdbg.model.fault import fault_of
from compdbg.model.results.outcome import Outcome
from compdbg.shapes import Scalar, truth


class NoSliceError(Exception):
    """One node cannot answer the question. The message says why."""


@dataclass
class _Start:
    """A compile as it was when lowering began."""

    log: CompileLog
    decisions: int
    replacements: dict[Any, Any]
    ranges: dict[Any, Any]
    graph: Any
    settings: dict[str, Any] | None = None
    node: Any = None


class Slicer(Watcher):
    def __init__(self) -> None:
        self._compiling: CompileLog | None = None
        self._started: _Start | None = None
        self._failed: _Start | None = None

    def started(self, recorder: Recorder) -> None:
        self._recorder = recorder
        recorder.hooks.observe(f"{targets.LOWERING}.run", "the failing node", self._graph)
        recorder.hooks.observe(f"{targets.LOWERING}.run_node", "the failing node", self._node)

    def compile_started(self, log: CompileLog) -> None:
        self._compiling = log

    def compile_finished(self, log: CompileLog) -> None:
        self._compiling = self._started = None

    def _graph(self, graph: Any, *inputs: Any) -> None:
        if self._compiling is not None and getattr(graph, "parent", None) is None:
            env, log = graph._shape_env, self._compiling
            self._started = _Start(log, len(log.decisions), dict(env.replacements), dict(env.var_to_range), graph)

    def _node(self, graph: Any, node: Any) -> After | None:
        start = self._started

        def after(result: Any, error: BaseException | None) -> None:
            if error is not None and start is not None:
                self._failed = replace(start, node=node, settings=config.get_config_copy())

        return after if start is not None and start.graph is graph and node.op == "call_function" else None

    def probe(self, run: Run, values: Mapping[str, Scalar]) -> Outcome:
        start = self._failed
        compile = run.compile_by_id.get(start.log.torch_id) if start else None
        if start is None or compile is None or compile.failure is None or compile.failure.stage != "lowering":
            raise NoSliceError("no recorded call failed in the lowering of one node")
        call = run.call_by_number[compile.call or 0]
        visit, point = next(each for each in call.visits if each.compile == compile.id), Point(call, {}, dict(values))
        frame = {**compile.state, **frame_values(run, call, visit, point)}
        later = {guard.text for guard in start.log.decisions[start.decisions :]}
        guards = tuple(guard for guard in compile.guards if guard.text not in later)
        steps = walk(run, point)
        reaches = len(steps) == call.visits.index(visit) + 1 and steps[-1].verdict in ("recompile", "error")
        if not reaches or not all(guard.expr is None or truth(guard.expr, frame) for guard in guards):
            raise NoSliceError("these sizes do not lead to the recorded graph")
        compile = replace(compile, guards=guards)
        again = self._lower(start, compile, compile.values).failure
        if again is None or compile.failure is None or not fault_of(again).is_like(fault_of(compile.failure)):
            raise NoSliceError("the node does not fail on its own")
        return _outcome(run, call, compile, self._lower(start, compile, frame), start.node)

    def _lower(self, start: _Start, compile: Compile, values: Mapping[str, Scalar]) -> Compile:
        observer = self._recorder.observer
        assert observer is not None
        log = observer.cache.new_compile(start.log.frame, "node")
        log.frame.compiles.remove(log)
        mode = FakeTensorMode(shape_env=ShapeEnv(), allow_non_fake_inputs=True)
        log.copier.restart(mode.shape_env)
        old, failure = start.graph, None
        with mode, mode.shape_env.suppress_guards():
            module, inputs = _slice(start, _Symbols(start, mode.shape_env, values))
        observer.thread.compiling = log
        try:
            with config.patch(start.settings), V.set_fake_mode(mode), torch.no_grad():
                modes = {"is_inference": old.is_inference, "is_backward": old.is_backward}
                graph = GraphLowering(module, example_inputs=inputs, shape_env=mode.shape_env, **modes)
                with V.set_graph_handler(graph):
                    graph.run(*inputs)
        except Exception as error:
            failure = replace(compile_failure(error, log), backward=old.is_backward)
        finally:
            observer.thread.compiling = None
        example = {name: values.get(name, value) for name, value in compile.example.items()}
        return replace(compile, failure=failure, guards=(*compile.guards, *log.decisions), example=example)


def _outcome(run: Run, call: Call, old: Compile, new: Compile, node: Any) -> Outcome:
    message = f"Only {node.target} was lowered{'' if new.failure else ', which worked'}; nothing was compiled or run."
    if new.failure is None:
        return Outcome("ok", depth="node", message=message)
    found = outcome_of(
        replace(run, compiles=tuple(new if each.id == old.id else each for each in run.compiles)), call.number
    )
    faults = tuple(each for each in found.findings if each.kind == "error")
    return replace(found, findings=faults, depth="node", message=message, compiles=0)


class _Symbols:
    """Makes the values of the old graph again in a new `ShapeEnv`, whose symbols have other hints."""

    def __init__(self, start: _Start, env: Any, values: Mapping[str, Scalar]) -> None:
        self._start, self._env, self._values = start, env, values
        self._new: dict[Any, Any] = {}
        self._hints: dict[Any, Any] = {}

    def value(self, old: Any) -> Any:
        if isinstance(old, torch.SymInt):
            expr = old.node._expr
            while (replaced := expr.xreplace(self._start.replacements)) != expr:
                expr = replaced
            expr = expr.xreplace({symbol: self._symbol(symbol) for symbol in expr.free_symbols})
            return self._env.create_symintnode(expr, hint=int(expr.xreplace(self._hints)))
        if isinstance(old, torch.Tensor):
            return torch.empty_strided(
                self.value(old.shape), self.value(old.stride()), dtype=old.dtype, device=old.device
            )
        if isinstance(old, tuple | list):
            return [self.value(each) for each in old]
        if old is None or isinstance(old, int | float):
            return old
        raise NoSliceError(f"the node takes a {type(old).__name__}")

    def _symbol(self, old: Any) -> Any:
        if old not in self._new:
            hint = self._values.get(self._start.log.copier.variable(old))
            if type(hint) is not int:
                raise NoSliceError("the node has a size that does not follow from the arguments")
            source = self._start.graph._shape_env.var_to_sources[old][0]
            options = {"positive": True if old.is_positive else None, "do_not_specialize_zero_one": True}
            new = self._new[old] = self._env.create_symbol(hint, source, DimDynamic.DYNAMIC, **options)
            self._env.var_to_range[new], self._hints[new] = self._start.ranges[old], sympy.Integer(hint)
        return self._new[old]


def _slice(start: _Start, symbols: _Symbols) -> tuple[Any, list[Any]]:
    graph, copies = torch.fx.Graph(), {}
    for old in start.node.all_input_nodes:
        if "val" not in old.meta or isinstance(old.meta["val"], tuple | list):
            raise NoSliceError(f"the node takes {old.name}, which is not a tensor or a size")
        copies[old] = graph.placeholder(old.name)
        copies[old].meta["val"] = symbols.value(old.meta["val"])
    node = graph.node_copy(start.node, copies.__getitem__)
    node.meta.pop("eager_input_vals", None)
    node.meta["val"] = symbols.value(start.node.meta.get("val"))
    graph.output(())
    return torch.fx.GraphModule({}, graph), [each.meta["val"] for each in copies.values()]
