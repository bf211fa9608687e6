"""Watches Dynamo and AOTAutograd compile a frame."""

import inspect
import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch

from compdbg.compilers.pytorch.facts.sources import frames_above, frames_of_compile, place_of
from compdbg.compilers.pytorch.facts.stage_log import BACKWARD, JOINT
from compdbg.compilers.pytorch.facts.variables import values_of
from compdbg.compilers.pytorch.internals import targets
from compdbg.compilers.pytorch.internals.caches import cache_counts, results_since
from compdbg.compilers.pytorch.internals.dynamo import (
    CompileContext,
    TracingContext,
    cache_size,
    config,
    convert_frame,
    exc,
    native,
)
from compdbg.compilers.pytorch.internals.hooks import After, locate
from compdbg.compilers.pytorch.internals.options import compile_options, innermost_backend
from compdbg.compilers.pytorch.internals.scopes import Scope
from compdbg.compilers.pytorch.record.calls.observer import Observer
from compdbg.compilers.pytorch.record.compiles.blame import running_derivative
from compdbg.compilers.pytorch.record.compiles.break_outputs import read_exits
from compdbg.compilers.pytorch.record.compiles.compile_log import CompileLog, backend_name
from compdbg.compilers.pytorch.record.compiles.followed import Followed
from compdbg.compilers.pytorch.record.compiles.guard_origins import note_decision
from compdbg.compilers.pytorch.record.errors.compile_errors import compile_failure
from compdbg.model.kinds import TorchStage

_NO_GUARD_FAILS = "Unexpected recompilation"


class CompileHooks:
    def __init__(self, observer: Observer) -> None:
        self._observer = observer
        self._signature = inspect.signature(convert_frame._compile)
        self._lazy: dict[str, CompileLog] = {}

    def install(self) -> None:
        observe = self._observer.hooks.observe
        observe(targets.COMPILE, "compiles", self._compile)
        observe(targets.REJECTIONS, "recompiles", self._reasons)
        observe(targets.TRACE, "Dynamo's graph", self._trace)
        if locate(targets.OLD_BREAK):
            observe(targets.OLD_BREAK, "graph breaks", self._break_at)
        else:
            observe(targets.BREAK, "graph breaks", self._break)
        observe(targets.SUBGRAPH, "graph breaks", self._subgraph)
        observe(targets.BACKEND, "Dynamo's graph", self._backend)
        observe(targets.GUARDS, "times", self._guards)
        observe(targets.DECISION, "the origins of guards", self._decision)
        observe("torch.fx.traceback:set_grad_fn_seq_nr", "the lines of derivatives", self._derivative)
        observe(targets.JOINT_GRAPH, "AOTAutograd's graphs", self._joint)
        observe(targets.FORWARD_GRAPH, "AOTAutograd's graphs", self._forward)
        observe(targets.BACKWARD_GRAPH, "AOTAutograd's graphs", self._backward)

    @property
    def current(self) -> CompileLog | None:
        """The compile that this thread is working on. A backward graph may be compiled long after its frame."""
        running = self._observer.thread.compiling
        if running is not None:
            return running
        return self.with_id(CompileContext.current_compile_id())

    def running(self, compile_id: object = None) -> CompileLog | None:
        """For what happens only when a compile's code runs, which for a backward graph is on another thread."""
        call = self._observer.thread.call
        latest = next((step.log for step in reversed(call.steps) if step.log), None) if call else None
        return self.with_id(compile_id) or self.current or latest

    def with_id(self, compile_id: object) -> CompileLog | None:
        return self._lazy.get(str(compile_id))

    def _compile(self, *args: Any, **kwargs: Any) -> After | None:
        observer, given = self._observer, self._signature.bind(*args, **kwargs).arguments
        outer, call = observer.thread.compiling, observer.thread.call
        observer.spot_frames(False)
        if outer is not None:
            call = None
        frame = observer.cache.frame(given["code"], call.first_entry if call else None, given["locals"])
        rivals = observer.cache.adopt(frame)
        log = observer.cache.new_compile(frame, given["compile_id"])
        backend = innermost_backend(given["compiler_fn"])
        log.rivals, log.backend = rivals, backend_name(backend)
        log.options = compile_options(call.context if call else None)
        above = frames_above(sys._getframe())
        log.callers = [place_of(caller) for caller in above]
        log.extras["stack"] = observer.cache.sources.along(log.callers)[: -1 if frame.resumes else None]
        log.parent = observer.cache.broken_among(above)
        log.dynamic = not config.assume_static_by_default
        log.example = values_of(frame.leaves(given["locals"])) | {"grad_enabled": torch.is_grad_enabled()}
        if call is not None and not call.steps and frame.code is call.entry.code and call.entry.direct:
            log.example |= call.ambient
        met = frame.other_values(log.example, Scope(given["locals"], given["globals"]))
        log.state = {name: value for name, value in met.items() if frame.naming.is_state(name)}
        frame.limit = config.recompile_limit
        log.region = getattr(native, "get_eval_frame_isolate_recompiles_id", lambda: log.region)()
        if cache_size.exceeds_recompile_limit(given["cache_size"], given["compile_id"])[0]:
            log.skipped = "recompile_limit"
        for listener in observer.listeners:
            listener.compile_started(log, call)
        before = cache_counts()
        observer.thread.compiling = self._lazy[log.torch_id] = log
        log.stages.enter("trace")

        def after(result: Any, error: BaseException | None) -> None:
            observer.thread.compiling = outer
            log.stages.leave()
            log.disk_caches = results_since(before, given["code"])
            try:
                self._finish(log, given, backend, result, error)
                if call is not None and log.code is None and (log.skipped != "empty" or frame.code is call.entry.code):
                    step = call.add_step(frame, log)
                    if call.linker is not None:
                        call.linker.link(
                            step, call.parent_of(sys._getframe()), Scope(given["locals"], given["globals"])
                        )
            finally:
                log.copier.release()
                for listener in observer.listeners:
                    listener.compile_finished(log)
                observer.spot_frames(outer is None)

        return after

    def _finish(self, log: CompileLog, given: Mapping[str, Any], backend: Any, result: Any, error: Any) -> None:
        guarded, scope = getattr(result, "guarded_code", None), Scope(given["locals"], given["globals"])
        box = given.get("convert_frame_box")
        strict = given["one_graph"] or getattr(box, "error_on_graph_break", False)
        if guarded is not None:
            log.take_entry(guarded.code, guarded.guard_manager, backend, scope)
            log.extras["compiles_left"] = _compiles_left(given["cache_size"], given["compile_id"])
            self._observer.cache.remember(log, guarded.code)
        elif error is None or (isinstance(error, exc.Unsupported | exc.UserError) and not strict):
            if error is not None and not log.skipped and not log.breaks:
                log.take_break(error.msg, error.real_stack)
            log.outcome, log.skipped = "ok", log.skipped or ("graph_break" if log.breaks else "empty")
        elif isinstance(error, Exception):
            log.outcome = "error"
            log.take_symbols()
            suppressed = bool(config.suppress_errors) and not strict
            log.take_failure(replace(compile_failure(error, log), suppressed=suppressed))
        log.take_dicts(scope)

    def _reasons(self, *args: Any, **kwargs: Any) -> After | None:
        log = self.current

        def after(reasons: Any, error: BaseException | None) -> None:
            if any(_NO_GUARD_FAILS in reason for reason in reasons or ()) and self._observer.arrivals.pressed():
                raise KeyboardInterrupt
            if log is not None:
                log.take_reasons(reasons or ())

        return after

    def _trace(self, translator: Any) -> After | None:
        log = self._observer.thread.compiling
        if log is None:
            return None
        # A restarted attempt replaces the one before it, and has a ShapeEnv of its own.
        output = translator.output
        log.copier.restart(output.shape_env)
        log.stages.stages.clear()
        log.decisions.clear()
        log.narrowings.clear()
        log.assertions.clear()
        log.outputs = []

        def after(result: Any, error: BaseException | None) -> None:
            for code in output.tracing_context.traced_code:
                log.add_file(code.co_filename)
            if error is not None and not log.stages.stages and not isinstance(error, exc.RestartAnalysis):
                log.take_graph(output.root_tracer.graph, title="Dynamo graph, as far as it got")

        return after

    def _break(self, translator: Any, code_options: Any, reason: str = "", exc: Any = None, **kwargs: Any) -> None:
        self._break_at(code_options, getattr(exc, "msg", reason), user_stack=getattr(exc, "real_stack", None))

    def _break_at(self, code_options: Any, reason: str = "", exc_info: Any = None, user_stack: Any = None) -> None:
        log = self._observer.thread.compiling
        if log is not None and log.skipped is None:
            log.take_break(reason, user_stack or TracingContext.extract_stack())

    def _subgraph(self, output: Any, translator: Any, reason: Any = None, stack_pops: int = 0, **kwargs: Any) -> None:
        log = self._observer.thread.compiling
        if log is not None and reason is not None and reason.graph_break:
            if not log.breaks:
                log.take_break(reason.reason, reason.user_stack)
            log.exits = read_exits(translator, stack_pops, log.copier)

    def _backend(self, output: Any, module: Any, *args: Any, **kwargs: Any) -> After | None:
        log = self._observer.thread.compiling
        if log is None:
            return None
        log.take_graph(module.graph, module)
        log.followed = {False: Followed(module)}
        return timed(log, "backend")

    def _guards(self, *args: Any, **kwargs: Any) -> After | None:
        if (log := self._observer.thread.compiling) is None:
            return None
        for guard in (guard for each in args[1:3] for guard in getattr(each, "guards", ()) if guard.user_stack):
            log.copier.stacks.setdefault((guard.user_stack[-1].filename, guard.user_stack[-1].lineno), guard.user_stack)
        return timed(log, "guard")

    def _decision(self, shape_env: Any, prefix: str, condition: Any, *args: Any, **kwargs: Any) -> None:
        log = self._observer.thread.compiling
        if log is not None and log.ahead_of_time and log.copier.shape_env is None:
            log.copier.restart(shape_env)
        if log is not None and shape_env is log.copier.shape_env and prefix in ("eval", "runtime_assert"):
            notes = log.decisions if prefix == "eval" else log.assertions
            notes.append(note_decision(condition, frames_of_compile(sys._getframe()), log.copier))

    def _derivative(self, *args: Any) -> None:
        if (log := self._observer.thread.compiling) is not None:
            log.derivative = running_derivative()

    def _joint(self, module: Any, *args: Any, **kwargs: Any) -> None:
        if (log := self._observer.thread.compiling) is not None:
            log.take_module("aot", JOINT, module)

    def _forward(self, module: Any, *args: Any, **kwargs: Any) -> None:
        if (log := self._observer.thread.compiling) is not None:
            log.take_module("aot", "Forward graph", module)

    def _backward(self, module: Any, *args: Any, **kwargs: Any) -> After | None:
        log = self._observer.thread.compiling
        if log is None:
            return None
        log.take_module("aot", BACKWARD, module, backward=True)
        return timed(log, "aot", backward=True)


def timed(log: CompileLog, stage: TorchStage, backward: bool = False) -> After:
    log.stages.enter(stage, backward)
    return lambda result, error: log.stages.leave()


def _compiles_left(size: Any, compile_id: Any) -> int:
    """After the compile that began with a cache of this size. Both of torch's limits count."""
    in_all = max(getattr(size, "total_cache_entries_all_regions", 0), compile_id.frame_compile_id or 0)
    alike = size.num_cache_entries_with_same_id_matched_objs
    return max(0, int(min(config.recompile_limit - alike, config.accumulated_recompile_limit - in_all)) - 1)
