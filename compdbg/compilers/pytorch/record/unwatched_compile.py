"""Reads a compile that failed with nobody watching, from what its error still holds."""

from types import CodeType
from typing import Any

import torch

from compdbg.compilers.pytorch.facts.error_chains import Chain
from compdbg.compilers.pytorch.facts.stage_log import LOWERED, Lowered
from compdbg.compilers.pytorch.facts.variables import values_of
from compdbg.compilers.pytorch.internals.dynamo import convert_frame
from compdbg.compilers.pytorch.internals.leaves import attributes
from compdbg.compilers.pytorch.internals.options import compile_options, innermost_backend
from compdbg.compilers.pytorch.internals.scopes import Scope
from compdbg.compilers.pytorch.record.calls.live_cache import LiveCache, past_reasons
from compdbg.compilers.pytorch.record.calls.observer import LiveCall
from compdbg.compilers.pytorch.record.compiles.compile_log import CompileLog, backend_name
from compdbg.compilers.pytorch.record.compiles.guard_origins import past_decisions
from compdbg.compilers.pytorch.record.compiles.lowerings import describe_lowering
from compdbg.compilers.pytorch.record.errors.compile_errors import compile_failure
from compdbg.model import Lowering


def failed_compile(error: BaseException, chain: Chain, call: LiveCall, cache: LiveCache) -> CompileLog | None:
    """Adds the compile to the call's steps. None if the error came from running code, not from compiling it."""
    compiling = chain.frame("_dynamo/convert_frame.py", "_compile")
    given = compiling.f_locals if compiling else {}
    output = _output_graph(chain)
    code = given.get("code") or (_code_of(output, call) if output is not None else None)
    code = code or (call.entry.code if "compile_id" in vars(error) else None)
    if code is None:
        return None
    frame = cache.frame(code, call.first_entry, given.get("locals"))
    rivals = cache.adopt(frame)
    log = cache.new_compile(frame, given.get("compile_id") or vars(error).get("compile_id") or "?", watched=False)
    backend = innermost_backend(call.context.callback)
    log.rivals, log.backend = rivals, backend_name(backend)
    log.dynamic = bool(call.context._dynamic) if hasattr(call.context, "_dynamic") else None
    if type(chain.errors[0]).__name__ == "FailOnRecompileLimitHit":
        log.skipped = "recompile_limit"
    log.take_reasons(past_reasons(code, log.torch_id))
    step = call.add_step(frame, log)
    leaves = frame.leaves(given["locals"]) if given else call.leaves if code is call.entry.code else []
    log.example = values_of(leaves) | {"grad_enabled": _grad_was_enabled(output)}
    log.options = compile_options(call.context)
    if given:
        call.follow()
        assert call.linker is not None
        call.linker.link(
            step, call.steps[-2] if len(call.steps) > 1 else None, Scope(given["locals"], given["globals"])
        )
    if output is not None:
        _take_graphs(log, output, chain)
    log.take_symbols()
    log.take_failure(compile_failure(error, log))
    log.copier.release()
    return log


def _output_graph(chain: Chain) -> Any:
    traces = [vars(each).get("_torch_dynamo_tracer_output") for each in chain.errors]
    if inner := chain.frame("_dynamo/convert_frame.py", "_compile_inner"):
        traces.append(inner.f_locals.get("tracer_output"))
    found = [getattr(trace, "output_graph_for_cleanup", None) for trace in traces]
    for frame in reversed(chain.frames) if not any(found) else ():
        holder = frame.f_locals.get("self")
        found += [each for each in (holder, attributes(holder).get("output")) if type(each).__name__ == "OutputGraph"]
    return next((output for output in found if output is not None), None)


def _code_of(output: Any, call: LiveCall) -> CodeType | None:
    """The frames of some errors are gone, but Dynamo still lists the code objects that it has seen."""
    seen = [*(each() for each in convert_frame.input_codes.seen), call.entry.code]
    fields = output.co_fields.items()
    return next((code for code in reversed(seen) if code and all(getattr(code, k) == v for k, v in fields)), None)


def _grad_was_enabled(output: Any) -> bool:
    """The mode of the call is over by now, but the guard on the global state tells how now differs from then."""
    then = getattr(output, "global_state_guard", None)
    return bool(torch.is_grad_enabled()) != (then is not None and "grad_mode" in then.reason())


def _take_graphs(log: CompileLog, output: Any, chain: Chain) -> None:
    log.copier.restart(output.shape_env)
    for code in output.tracing_context.traced_code:
        log.add_file(code.co_filename)
    backend = chain.frame("_dynamo/output_graph.py", "_call_user_compiler")
    if backend is not None:
        log.take_graph(backend.f_locals["gm"].graph, backend.f_locals["gm"])
    else:
        log.take_graph(output.root_tracer.graph)
    log.decisions = past_decisions(log.copier, log.files, log.stages.first_graph)
    lowering = chain.frame("_inductor/graph.py", "run") or chain.frame("_inductor/graph.py", "compile_to_module")
    if lowering is None:
        return
    graph = lowering.f_locals["self"]
    copy = log.copier.graph(graph.graph, graph.module)
    lowered = Lowered(log.stages.add("lowering", LOWERED, copy, backward=graph.is_backward), graph.is_backward)
    lowered.lowerings = {
        node.name: made for node, result in graph.env.items() if (made := describe_lowering(result, ()))
    }
    if failing := chain.frame("_inductor/graph.py", "run_node"):
        lowered.lowerings[failing.f_locals["n"].name] = Lowering("failed")
    log.stages.annotate(lowered)
