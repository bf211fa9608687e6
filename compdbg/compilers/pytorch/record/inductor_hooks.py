"""Watches Inductor change, lower and generate code for a graph."""

import functools
import re
import time
import weakref
from dataclasses import replace
from typing import Any, NamedTuple

from compdbg.compilers.pytorch.facts.cache_keys import key_parts
from compdbg.compilers.pytorch.facts.listings import listing_of, read_listing
from compdbg.compilers.pytorch.facts.stage_log import BACKWARD, LOWERED, Lowered
from compdbg.compilers.pytorch.internals import targets
from compdbg.compilers.pytorch.internals.backend import graph_being_lowered
from compdbg.compilers.pytorch.internals.hooks import After, describe, locate
from compdbg.compilers.pytorch.record.calls.observer import Observer
from compdbg.compilers.pytorch.record.compile_hooks import CompileHooks, timed
from compdbg.compilers.pytorch.record.compiles import lowerings
from compdbg.compilers.pytorch.record.compiles.compile_log import CompileLog
from compdbg.compilers.pytorch.record.compiles.followed import Followed
from compdbg.compilers.pytorch.record.compiles.kernels import Work
from compdbg.compilers.pytorch.record.errors.compile_errors import compile_failure
from compdbg.model import Lowering
from compdbg.model.compile import AUTOTUNING

_PASS = "torch.fx.passes.graph_transform_observer:GraphTransformObserver"


class _Watched(NamedTuple):
    """What we know of one `GraphLowering`."""

    lowered: Lowered
    work: Work


class InductorHooks:
    def __init__(self, observer: Observer, compiles: CompileHooks) -> None:
        self._observer = observer
        self._compiles = compiles
        self._graphs: weakref.WeakKeyDictionary[Any, _Watched] = weakref.WeakKeyDictionary()
        self._passes: list[str] = []
        """Those that are running, outermost first. torch compiles one graph at a time."""

    def install(self) -> None:
        observe = self._observer.hooks.observe
        observe(targets.INDUCTOR, "Inductor's stages", self._inductor)
        observe(f"{_PASS}.__enter__", "Inductor's passes", self._observer_enters)
        observe(f"{_PASS}.__exit__", "Inductor's passes", lambda observer, *error: self._pass_ends(observer.gm))
        for target in filter(locate, targets.UNNAMED_PASSES):
            observe(target, "Inductor's passes", functools.partial(self._unnamed_pass, target.partition(":")[2]))
        observe(f"{targets.LOWERING}.run", "Inductor's graph", self._graph)
        observe(f"{targets.LOWERING}.run_node", "the lowerings", self._node)
        observe(targets.INLINING, "the nodes of kernels", self._inlining)
        observe(f"{targets.LOWERING}.compile_to_module", "times", self._module)
        observe(f"{targets.LOWERING}.codegen", "the generated code", self._codegen)
        observe(targets.CACHED_CODE, "cached code", self._cached)
        observe(targets.CACHE_KEY, "the keys of the cache", self._key)
        observe(targets.AUTOTUNING, "autotuning", self._autotuning)
        for target in targets.KERNEL_CALLS:
            observe(target, "the nodes of kernels", self._kernel)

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
        if backward not in log.followed or not log.followed[backward].holds(module):
            self._observer.hooks.safely("Inductor's passes", self._take_copy, log, module, backward)

        def after(result: Any, error: BaseException | None) -> None:
            log.stages.leave()
            if isinstance(error, Exception) and lazy:
                log.take_failure(compile_failure(error, log))
            log.dormant = describe(error) if isinstance(error, Exception) and backward and not lazy else None
            for listener in self._observer.listeners if lazy else ():
                listener.compile_finished(log)

        return after

    def _take_copy(self, log: CompileLog, module: Any, backward: bool) -> None:
        """Inductor is given a copy of a backward graph, and on an older torch a graph that we have not seen."""
        if any(stage.name == "aot" and stage.graph and stage.backward == backward for stage in log.stages.stages):
            log.followed[backward] = Followed(module)
        else:
            log.take_module("aot", BACKWARD if backward else "Forward graph", module, backward)

    def _observer_enters(self, observer: Any) -> None:
        self._pass_starts(observer.gm, observer.passname)

    def _unnamed_pass(self, name: str, owner: Any, *args: Any, **kwargs: Any) -> After:
        self._pass_starts(owner, name)
        return lambda result, error: self._pass_ends(owner)

    def _pass_starts(self, owner: Any, name: str) -> None:
        outer = self._passes[-1] if self._passes else None
        # A set of patterns that has no name of its own goes by that of the pass which applies it.
        self._passes.append(outer if outer and name == "pattern_matcher" else name)
        self._take_step(owner, outer or f"Graph before {name}", is_pass=outer is not None)

    def _pass_ends(self, owner: Any) -> None:
        if self._passes:
            self._take_step(owner, self._passes.pop(), is_pass=True)

    def _take_step(self, owner: Any, title: str, is_pass: bool) -> None:
        """Keeps the whole graph if it has changed since we last saw it."""
        log = self._compiles.current
        followed = log.followed.get(log.stages.backward) if log else None
        if log and followed and followed.holds(owner) and followed.has_changed() and (module := followed.module()):
            copy = log.copier.graph(module.graph, module)
            log.stages.add("lowering", title, copy, backward=log.stages.backward, is_pass=is_pass)

    def _graph(self, graph: Any, *inputs: Any) -> After | None:
        log, parent = self._compiles.current, getattr(graph, "parent", None)
        if log is None:
            return None
        if parent is None:
            backward = log.stages.backward
            position = log.stages.add(
                "lowering", LOWERED, log.copier.graph(graph.graph, graph.module), backward=backward
            )
            lowered = Lowered(position, backward)
        else:
            outer = self._graphs.get(parent)
            key = next((name for name, child in parent.module.named_children() if child is graph.module), None)
            if outer is None or key is None:
                return None
            lowered = Lowered(outer.lowered.position, outer.lowered.backward, (*outer.lowered.path, key))
        work = Work(lowered.path)
        self._graphs[graph] = _Watched(lowered, work)

        def after(result: Any, error: BaseException | None) -> None:
            log.stages.annotate(lowered)
            if error is None:
                work.take_operations(graph)

        return after

    def _node(self, graph: Any, node: Any) -> After | None:
        watched = self._graphs.get(graph)
        if watched is None or node.op == "output" or node.graph is not graph.graph:
            return None
        count = len(graph.operations)

        def after(result: Any, error: BaseException | None) -> None:
            made = Lowering("failed") if error else lowerings.describe_lowering(result, graph.operations[count:])
            if made is not None:
                watched.lowered.lowerings[node.name] = made

        return after

    def _module(self, graph: Any) -> After | None:
        log = self._compiles.current
        return None if log is None else timed(log, "codegen")

    def _inlining(self, loops: Any) -> None:
        if watched := self._graphs.get(graph := graph_being_lowered()):
            watched.work.take_inlinable(graph, loops)

    def _kernel(self, scheduled: Any, name: str, *args: Any, **kwargs: Any) -> None:
        if watched := self._graphs.get(graph_being_lowered()):
            watched.work.take_call(name, scheduled)

    def _codegen(self, graph: Any) -> After | None:
        log, watched = self._compiles.current, self._graphs.get(graph)
        if log is None or watched is None:
            return None
        # A wrapper in C++ for a GPU is generated twice.
        watched.work.forget_calls()

        def after(result: Any, error: BaseException | None) -> None:
            code = getattr(result[0], "value", result[0]) if result else None
            if isinstance(code, str):
                self._take_code(log, graph, code)

        return None if watched.lowered.path else after

    def _take_code(self, log: CompileLog, root: Any, code: str) -> None:
        """The code of a graph holds that of its subgraphs too."""
        words, kernels = set(re.findall(r"\w+", code)), []
        for graph, (lowered, work) in self._graphs.items():
            if _root_of(graph) is root:
                calls, buffers = work.calls(graph, words)
                kernels += calls
                log.stages.annotate(lowered, buffers)
        listing = listing_of(code, kernels)
        listing = replace(listing, language="cpp") if root.aot_mode else listing
        log.stages.add("codegen", "Generated code", listing=listing, backward=self._graphs[root].lowered.backward)

    def _key(self, *args: Any, **kwargs: Any) -> After | None:
        if (log := self._compiles.current) is None or "cache_key" in log.extras:
            return None
        return lambda result, error: log.extras.update(cache_key=key_parts(result[1]) if result else {})

    def _autotuning(self, selector: Any, name: str, choices: Any, *args: Any, **kwargs: Any) -> After | None:
        if (log := self._compiles.current) is None or len(choices) < 2:
            return None
        metrics, started = log.extras.setdefault("metrics", {}), time.perf_counter()

        def after(result: Any, error: BaseException | None) -> None:
            metrics[AUTOTUNING] = metrics.get(AUTOTUNING, 0) + round((time.perf_counter() - started) * 1e6)

        return after

    def _cached(self, compiled: Any, *args: Any) -> None:
        log = self._compiles.current
        if log is not None and isinstance(compiled.source_code, str):
            listing = read_listing(compiled.source_code)
            backward = bool(compiled.fx_kwargs.get("is_backward"))
            log.stages.add("codegen", "Generated code, from the disk cache", listing=listing, backward=backward)


def _root_of(graph: Any) -> Any:
    parent = getattr(graph, "parent", None)
    return graph if parent is None else _root_of(parent)
