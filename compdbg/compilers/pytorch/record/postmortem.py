"""Builds a run with no recording: from the frames of an error, or from the cache of a compiled function."""

import itertools
import traceback
from collections.abc import Sequence
from dataclasses import replace
from types import CodeType, FrameType

from compdbg.compilers.pytorch.facts import stacks
from compdbg.compilers.pytorch.facts.error_chains import Chain, chain_of
from compdbg.compilers.pytorch.facts.sources import place_of
from compdbg.compilers.pytorch.facts.stacks import Place
from compdbg.compilers.pytorch.internals.dynamo import convert_frame
from compdbg.compilers.pytorch.internals.hooks import Hooks
from compdbg.compilers.pytorch.record.cached_calls import describe_compiled, rebuild_calls
from compdbg.compilers.pytorch.record.calls.call_log import KeptCall
from compdbg.compilers.pytorch.record.calls.dispatch import options_of
from compdbg.compilers.pytorch.record.calls.live_cache import LiveCache, cache_entries
from compdbg.compilers.pytorch.record.calls.observer import LiveCall, describe_call
from compdbg.compilers.pytorch.record.compiles.compile_log import CompileLog
from compdbg.compilers.pytorch.record.errors.backward_errors import backward_compile_id
from compdbg.compilers.pytorch.record.errors.compile_errors import compile_failure
from compdbg.compilers.pytorch.record.errors.runtime_errors import ran_compiled_code, runtime_failure
from compdbg.compilers.pytorch.record.recorder import Watcher
from compdbg.compilers.pytorch.record.snapshot import snapshot
from compdbg.compilers.pytorch.record.unwatched_compile import failed_compile
from compdbg.errors import CompdbgError
from compdbg.model import Run
from compdbg.model.kinds import Origin

_REBUILT = "No recording was on, so the earlier calls were rebuilt from the cache, one for each compile."


def is_compile_error(error: BaseException) -> bool:
    """Whether an error came out of a compiled function or its backward graph."""
    chain = chain_of(error)
    return isinstance(error, Exception) and (_wrapper_frame(chain) is not None or ran_compiled_code(chain))


def explain(error: BaseException, watchers: Sequence[Watcher] = ()) -> Run:
    if not is_compile_error(error):
        raise CompdbgError(f"this {type(error).__name__} did not come from a function that torch.compile runs")
    chain, cache = chain_of(error), LiveCache()
    wrapper = _wrapper_frame(chain)
    if wrapper is None:
        return _explain_backward(error, chain, cache, watchers)
    call = describe_call(wrapper)
    for frame in chain.frames:
        if (served := cache.find(frame.f_code, call.first_entry)) is not None:
            call.add_step(served.frame, served)
    failed = failed_compile(error, chain, call, cache)
    logs = [step.log for step in call.steps if step.log]
    # The modes that were on during the call are over by now, but its first compile knows them.
    if logs and "grad_enabled" in logs[0].example:
        call.ambient["grad_enabled"] = logs[0].example["grad_enabled"]
    calls = rebuild_calls(call, cache)
    caller = cache.sources.at(stacks.users_place(_callers(error, wrapper)))
    last = KeptCall(len(calls) + 1, call.entry.name, call.entry, call.leaves, call.ambient, call.steps, caller, "error")
    if failed is None:
        last.failure = runtime_failure(chain, logs, cache.sources)
    return _run("postmortem", cache, call, [*calls, last], {failed: last.number} if failed else {}, watchers)


def inspect_cache(compiled: object, watchers: Sequence[Watcher] = ()) -> Run:
    call, cache = describe_compiled(compiled), LiveCache()
    if call is None:
        raise CompdbgError(f"this {type(compiled).__name__} is not a function or module that torch.compile made")
    calls = rebuild_calls(call, cache)
    if not calls:
        raise CompdbgError(f"the cache holds nothing for {call.entry.name}: it has not been called, or never compiled")
    return _run("cache", cache, call, calls, {}, watchers)


def _run(
    origin: Origin,
    cache: LiveCache,
    call: LiveCall | None,
    calls: Sequence[KeptCall],
    failed: dict[CompileLog, int | None],
    watchers: Sequence[Watcher],
) -> Run:
    notes = [_REBUILT] if any(each.rebuilt for each in calls) else []
    made: dict[CompileLog, int | None] = {log: None for log in cache.compiles() if log not in failed}
    made |= {each.steps[0].log: each.number for each in calls if each.rebuilt and each.steps[0].log}
    hooks = Hooks(notes.append)
    for kept in calls:
        kept.options = {options_of(call and call.context)}
    for watcher in watchers if call else ():
        for kept in calls:
            hooks.safely(type(watcher).__name__, watcher.call_kept, kept, call)
        hooks.safely(type(watcher).__name__, watcher.stopped)
    return snapshot(origin, cache, calls, made | failed, len(calls)).with_notes(notes)


def _wrapper_frame(chain: Chain) -> FrameType | None:
    shown = [frame for frame, _ in traceback.walk_tb(chain.errors[0].__traceback__)]
    return next((frame for frame in (*chain.frames, *shown) if _is_wrapper(frame.f_code)), None)


def _callers(error: BaseException, wrapper: FrameType) -> list[Place]:
    """The traceback, down to the compiled call."""
    entries = itertools.takewhile(lambda entry: entry[0] is not wrapper, traceback.walk_tb(error.__traceback__))
    return [place_of(frame)._replace(line=line) for frame, line in entries]


def _is_wrapper(code: CodeType) -> bool:
    return code.co_name == "compile_wrapper" and stacks.in_torch(code.co_filename) == "_dynamo/eval_frame.py"


def _explain_backward(error: BaseException, chain: Chain, cache: LiveCache, watchers: Sequence[Watcher]) -> Run:
    """The forward call is over, so only the id of its compile is left to go by."""
    compile_id = backward_compile_id(chain)
    codes = [code for each in convert_frame.input_codes.seen if (code := each()) is not None]
    code = next((code for code in codes if any(str(e.compile_id) == compile_id for e in cache_entries(code))), None)
    if code is None:
        return Run("postmortem", failures=(runtime_failure(chain, [], cache.sources),))
    in_reach = (
        value
        for frame in reversed(chain.frames)
        if stacks.is_users(frame.f_code.co_filename)
        for value in frame.f_locals.values()
    )
    call = next((call for call in map(describe_compiled, list(in_reach)) if call and call.entry.code is code), None)
    frame = cache.frame(code, call.entry if call else None)
    calls = rebuild_calls(call, cache) if call else []
    log = next(log for log in cache.adopt(frame) if log.torch_id == compile_id)
    own = next((each for each in calls if each.steps[0].log is log), None)
    if stacks.stage_of(chain.places) is not None:
        log.take_failure(compile_failure(error, log))
    elif own is not None:
        own.failure = runtime_failure(chain, [log], cache.sources)
    run = _run("postmortem", cache, call, calls, {}, watchers)
    return run if log.failure or own else replace(run, failures=(runtime_failure(chain, [log], cache.sources),))
