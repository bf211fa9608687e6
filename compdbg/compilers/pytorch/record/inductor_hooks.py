"""Watches Inductor change, lower and generate code for a graph."""

import itertools
import operator
import weakref
from dataclasses import replace
from typing import Any

from compdbg.compilers.pytorch.facts.listings import listing_of
from compdbg.compilers.pytorch.facts.stage_log import Lowered
from compdbg.compilers.pytorch.record.access.hooks import After, describe
from compdbg.compilers.pytorch.record.calls.observer import Observer
from compdbg.compilers.pytorch.record.compile_hooks import CompileHooks, timed
from compdbg.compilers.pytorch.record.compiles import lowerings
from compdbg.compilers.pytorch.record.errors.compile_errors import compile_failure
from compdbg.model import Lowering

_GRAPH = "torch._inductor.graph:GraphLowering"
_PASS = "torch.fx.passes.graph_transform_observer:GraphTransformObserver"
_PARTS = operator.attrgetter("target", "_args", "_kwargs")
_PROVENANCE = "set_kernel_post_grad_provenance_tracing"


class InductorHooks:
    def __init__(self, observer: Observer, compiles: CompileHooks) -> None:
        self._observer = observer
        self._compiles = compiles
        self._lowered: weakref.WeakKeyDictionary[Any, Lowered] = weakref.WeakKeyDictionary()
        self._seen: weakref.WeakKeyDictionary[Any, list[int]] = weakref.WeakKeyDictionary()

    def install(self) -> None:
        observe = self._observer.hooks.observe
        observe("torch._inductor.compile_fx:_compile_fx_inner", "Inductor's stages", self._inductor)
        observe(f"{_PASS}.__enter__", "Inductor's passes", self._pass_starts)
        observe(f"{_PASS}.__exit__", "Inductor's passes", self._pass_ends)
        observe(f"{_GRAPH}.run", "Inductor's graph", self._graph)
        observe(f"{_GRAPH}.run_node", "the lowerings", self._node)
        observe(f"{_GRAPH}.compile_to_module", "times", self._module)
        observe(f"{_GRAPH}.codegen", "the generated code", self._codegen)
        observe("torch._inductor.output_code:CompiledFxGraph.after_deserialization", "cached code", self._cached)
        # Each code generator has imported the function under its own name.
        for module in ("debug", "codegen.cpp", "codegen.triton"):
            observe(f"torch._inductor.{module}:{_PROVENANCE}", "the nodes of kernels", self._kernel)

    def _inductor(self, module: Any, *args: Any, **kwargs: Any) -> After | None:
        log = self._compiles.current
        if log is None:
            return None
        lazy, backward = self._observer.thread.compiling is None, bool(kwargs.get("is_backward"))
        if lazy:
            # torch tries a backward graph early and hides its failure, so this may be the second attempt.
            stages = log.stages.stages
            stages[:] = [stage for stage in stages if not stage.backward or stage.name == "aot"]
        log.stages.enter("lowering", backward)
        self._observer.hooks.safely("Inductor's passes", self._take_step, module, "between passes")

        def after(result: Any, error: BaseException | None) -> None:
            log.stages.leave()
            if isinstance(error, Exception) and lazy:
                log.take_failure(compile_failure(error, log))
            log.dormant = describe(error) if isinstance(error, Exception) and backward and not lazy else None
            for listener in self._observer.listeners if lazy else ():
                listener.compile_finished(log)

        return after

    def _pass_starts(self, observer: Any) -> None:
        self._take_step(observer.gm, "between passes")

    def _pass_ends(self, observer: Any, *error: Any) -> None:
        self._take_step(observer.gm, observer.passname)

    def _take_step(self, owner: Any, title: str) -> None:
        """Keeps the graph if it has changed since we last saw it."""
        log, graph = self._compiles.current, getattr(owner, "graph", owner)
        if log is None:
            return
        # By identity: `==` on a SymInt among a node's arguments would add a guard.
        nodes = list(graph.nodes)
        now = list(map(id, itertools.chain(nodes, *map(_PARTS, nodes))))
        if self._seen.setdefault(graph, now) != now:
            self._seen[graph] = now
            log.stages.add("lowering", title, log.copier.graph(graph), backward=log.stages.backward, is_pass=True)

    def _graph(self, graph: Any, *inputs: Any) -> After | None:
        log = self._compiles.current
        if log is None or getattr(graph, "parent", None) is not None:
            return None
        backward = log.stages.backward
        position = log.stages.add(
            "lowering", "Post-grad graph", log.copier.graph(graph.graph, graph.module), backward=backward
        )
        lowered = self._lowered[graph] = Lowered(position, backward)
        return lambda result, error: log.stages.annotate(lowered, lowerings.buffers_by_node(graph))

    def _node(self, graph: Any, node: Any) -> After | None:
        lowered = self._lowered.get(graph)
        if lowered is None or node.op == "output":
            return None
        count = len(graph.operations)

        def after(result: Any, error: BaseException | None) -> None:
            made = Lowering("failed") if error else lowerings.describe_lowering(result, graph.operations[count:])
            if made is not None:
                lowered.lowerings[node.name] = made

        return after

    def _module(self, graph: Any) -> After | None:
        log = self._compiles.current
        return None if log is None else timed(log, "codegen")

    def _kernel(self, schedule: Any, name: str, *args: Any, **kwargs: Any) -> None:
        from torch._inductor.virtualized import V

        lowered = self._lowered.get(V.graph) if isinstance(schedule, list | tuple) else None
        if lowered is not None:
            lowered.kernels.append(lowerings.scheduled_kernel(name, schedule))

    def _codegen(self, graph: Any) -> After | None:
        log, lowered = self._compiles.current, self._lowered.get(graph)
        if log is None or lowered is None:
            return None

        def after(result: Any, error: BaseException | None) -> None:
            code = getattr(result[0], "value", result[0]) if result else None
            if isinstance(code, str):
                listing = listing_of(code, [*lowered.kernels, *lowerings.library_calls(graph)])
                listing = replace(listing, language="cpp") if graph.aot_mode else listing
                log.stages.add("codegen", "Generated code", listing=listing, backward=lowered.backward)

        return after

    def _cached(self, compiled: Any, *args: Any) -> None:
        log = self._compiles.current
        if log is not None and isinstance(compiled.source_code, str):
            listing = listing_of(compiled.source_code, ())
            backward = bool(compiled.fx_kwargs.get("is_backward"))
            log.stages.add("codegen", "Generated code, from the disk cache", listing=listing, backward=backward)
