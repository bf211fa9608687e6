"""Watches `torch.export` and AOTInductor, which compile a module without a call of a compiled function."""

import itertools
import sys
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch

from compdbg.compilers.pytorch.facts import stacks
from compdbg.compilers.pytorch.facts.error_chains import chain_of
from compdbg.compilers.pytorch.facts.guard_text import ReadGuard
from compdbg.compilers.pytorch.facts.sources import frames_above, place_of
from compdbg.compilers.pytorch.facts.stacks import Place
from compdbg.compilers.pytorch.facts.variables import values_of
from compdbg.compilers.pytorch.internals import targets
from compdbg.compilers.pytorch.internals.hooks import After
from compdbg.compilers.pytorch.internals.leaves import find_leaves, members_of
from compdbg.compilers.pytorch.record.calls.entries import entry_of
from compdbg.compilers.pytorch.record.calls.live_cache import shape_env_of
from compdbg.compilers.pytorch.record.calls.observer import Observer
from compdbg.compilers.pytorch.record.compiles.compile_log import CompileLog, Exported
from compdbg.compilers.pytorch.record.errors.export_errors import export_failure
from compdbg.model.kinds import TorchStage


class ExportHooks:
    def __init__(self, observer: Observer) -> None:
        self._observer = observer
        self._numbers = itertools.count()
        self._has_exported = False
        self._loaded: weakref.WeakSet[Any] = weakref.WeakSet()

    def install(self) -> None:
        self._observer.hooks.observe(targets.EXPORT, "torch.export", self._export)
        self._observer.hooks.observe(targets.PROGRAM_AS_MODULE, "loaded exports", self._as_module)

    def install_for_inductor(self) -> None:
        self._observer.hooks.observe(targets.AHEAD_OF_TIME, "AOTInductor", self._ahead_of_time)

    def _export(self, mod: Any, args: tuple[Any, ...], kwargs: Any = None, *rest: Any, **options: Any) -> After | None:
        if self._observer.thread.compiling is not None:
            return None
        entry, self._has_exported = entry_of(mod.__call__), True
        given = entry.bind(args, kwargs or {})
        leaves = find_leaves(given)
        # Each of export's tracers reaches the arguments through a wrapper of its own.
        renames = {f"args[0][{index}]": name for index, name in enumerate(list(given)[: len(args)])}
        renames |= {f"args[1][{name!r}]": name for name in kwargs or ()}
        renames |= {f"flat_args[{index}]": leaf.name for index, leaf in enumerate(leaves)}
        log = self._begin(replace(entry, variant=object(), renames=renames), "export", "trace")
        log.example = values_of(leaves)
        shapes = rest[0] if rest else options.get("dynamic_shapes")
        named = dict(zip(given, shapes, strict=False)) if isinstance(shapes, tuple | list) else shapes or {}
        dims = [pair for name in named for pair in _dims_in(name, named[name])]
        log.declared = {dim.__name__: size for size, dim in reversed(dims) if hasattr(dim, "__name__")}
        places = [place_of(frame) for frame in frames_above(sys._getframe())]
        log.extras["stack"] = self._observer.cache.sources.along(places)
        how = {"strict": options.get("strict", False), "direct": _is_called_directly(places)}

        def after(result: Any, error: BaseException | None) -> None:
            try:
                if error is None:
                    log.copier.restart(shape_env_of(result.graph))
                    log.stages.add("aot", "Exported graph", log.copier.graph(result.graph, result.graph_module))
                elif not log.stages.first_graph and (traced := _traced_before(error)):
                    log.stages.add("trace", "Graph, as far as it got", log.copier.graph(traced.graph, traced))
            finally:
                ranges = [
                    [size, *(getattr(dim, key, None) for key in ("__name__", "min", "max"))] for size, dim in dims
                ]
                plain = [[each if type(each) in (str, int) else None for each in row] for row in ranges]
                log.exported = Exported(mod, given, len(args), {**how, "dims": plain}, result)
                self._end(log, error)
                log.exported = None

        return after

    def _as_module(self, program: Any, *args: Any, **kwargs: Any) -> None:
        """A program that was exported elsewhere, and loaded here, stands for its export. It has that one's example."""
        if self._has_exported or self._observer.thread.compiling is not None or program in self._loaded:
            return
        self._loaded.add(program)
        names = program.module_call_graph[0].signature.forward_arg_names or ()
        if program.example_inputs is None or len(names) < len(values := program.example_inputs[0]):
            return
        given = dict(zip(names, values, strict=False)) | program.example_inputs[1]
        log = self._begin(
            replace(entry_of(program.graph_module.__call__), name="forward", variant=object()), "export", "aot"
        )
        try:
            log.example = values_of(find_leaves(given))
            log.extras["stack"] = self._observer.cache.sources.along([*map(place_of, frames_above(sys._getframe()))])
            self._take_input(log, program.graph, program.graph_module)
        finally:
            log.exported = Exported(None, given, len(values), {}, program)
            self._end(log, None)
            log.exported = None

    def _ahead_of_time(self, module: Any, *args: Any, **kwargs: Any) -> After | None:
        if self._observer.thread.compiling is not None:
            return None
        graph = module.graph
        log = self._begin(replace(entry_of(module.__call__), variant=object()), "aoti", "aot")
        self._observer.hooks.safely("AOTInductor", self._take_input, log, graph, module)
        return lambda result, error: self._end(log, error)

    def _take_input(self, log: CompileLog, graph: Any, module: Any) -> None:
        log.copier.restart(shape_env_of(graph))
        log.stages.add("aot", "Exported graph", log.copier.graph(graph, module))

    def _begin(self, entry: Any, backend: str, stage: TorchStage) -> CompileLog:
        cache = self._observer.cache
        log = cache.new_compile(cache.frame(entry.code, entry), f"{backend}/{next(self._numbers)}")
        log.backend, log.ahead_of_time = backend, True
        for listener in self._observer.listeners:
            listener.compile_started(log, None)
        log.stages.enter(stage)
        self._observer.thread.compiling = log
        return log

    def _end(self, log: CompileLog, error: BaseException | None) -> None:
        self._observer.thread.compiling = None
        log.stages.leave()
        log.take_symbols()
        log.guards = [ReadGuard(decision) for decision in log.decisions]
        if error is None:
            log.outcome = "ok"
        elif isinstance(error, Exception):
            log.outcome, log.failure = "error", export_failure(error, log)
        log.copier.release()
        for listener in self._observer.listeners:
            listener.compile_finished(log)


def _is_called_directly(places: Sequence[Place]) -> bool:
    """Whether the user's line calls `torch.export.export`, as opposed to a library that does so for them."""
    own = [at for at, place in enumerate(places) if stacks.is_users(place.file) and not stacks.is_installed(place.file)]
    callee = places[own[-1] + 1] if own else None
    return callee is None or (stacks.in_torch(callee.file), callee.function) == ("export/__init__.py", "export")


def _traced_before(error: BaseException) -> Any:
    """The graph that export had made when it failed."""
    chain = chain_of(error)
    frames = (frame for frame, place in zip(chain.frames, chain.places, strict=True) if stacks.in_torch(place.file))
    graphs = [each for frame in frames if isinstance(each := frame.f_locals.get("gm"), torch.fx.GraphModule)]
    return graphs[-1] if graphs else None


def _dims_in(name: str, shapes: Any) -> Iterator[tuple[str, Any]]:
    """Each size that a part of `dynamic_shapes` leaves dynamic, with its `Dim`."""
    for suffix, item in members_of(shapes) if type(shapes) in (dict, tuple, list) else ():
        if type(item).__module__ != "torch.export.dynamic_shapes":
            yield from _dims_in(name + suffix, item)
        elif item != getattr(torch.export.Dim, "STATIC", None):
            yield f"{name}.size({suffix[1:-1]})", item
