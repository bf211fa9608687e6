"""Finds frames and compiles in Dynamo's cache, including those that were made before anybody watched."""

import gc
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from types import CodeType, FrameType, FunctionType, MethodType
from typing import Any

import torch

from compdbg.compilers.pytorch.facts import messages, stacks
from compdbg.compilers.pytorch.facts.naming import Naming
from compdbg.compilers.pytorch.facts.sources import Sources, places_in, plain_name
from compdbg.compilers.pytorch.facts.stacks import Place
from compdbg.compilers.pytorch.internals.dynamo import (
    all_cache_entries,
    convert_frame,
    eval_frame,
    guard_failures,
    orig_code_map,
)
from compdbg.compilers.pytorch.internals.leaves import attributes
from compdbg.compilers.pytorch.record.calls.dispatch import is_skipped
from compdbg.compilers.pytorch.record.calls.entries import Entry, wrapper_entry
from compdbg.compilers.pytorch.record.compiles.compile_log import CompileLog, FrameLog
from compdbg.compilers.pytorch.record.compiles.graphs import Copier, value_of
from compdbg.compilers.pytorch.record.compiles.guard_origins import past_decisions
from compdbg.model import GraphBreak


class LiveCache:
    """The frames that we have met, and their compiles."""

    def __init__(self) -> None:
        self.sources = Sources()
        self._frames: dict[tuple[int, int], FrameLog] = {}
        self._variants: dict[FrameLog, Any] = {}
        self._by_code: dict[int, CompileLog] = {}

    def known_frame(self, entry: Entry) -> FrameLog | None:
        return self._frames.get((id(entry.code), id(entry.variant)))

    def frame(self, code: CodeType, entry: Entry | None = None, given: Mapping[str, Any] | None = None) -> FrameLog:
        """The log of a code object that runs within a call of `entry`. `given` are the locals that it starts with."""
        own = entry if entry is not None and entry.code is code else wrapper_entry(code, given or {})
        key = (id(code), id(own.variant if own else None))
        if key not in self._frames:
            title = (
                own.name if own else plain_name(getattr(code, "co_qualname", code.co_name)).rpartition("<locals>.")[2]
            )
            place = Place(code.co_filename, code.co_firstlineno, title)
            function = title.rpartition(".")[2] if own and own.variant else plain_name(code.co_name)
            frame = FrameLog(code, function, self.sources.at(place), Naming(code, own.renames if own else None))
            frame.kin = next((other.kin for other in self._frames.values() if other.code is code), [])
            self._frames[key] = frame
            self._variants[frame] = own.variant if own else None
        return self._frames[key]

    def new_compile(self, frame: FrameLog, torch_id: object, watched: bool = True) -> CompileLog:
        log = CompileLog(str(torch_id), frame=frame, copier=Copier(frame.naming, self.sources), watched=watched)
        log.add_file(frame.code.co_filename)
        frame.compiles.append(log)
        frame.kin.append(log)
        return log

    def compiles(self) -> list[CompileLog]:
        return [log for frame in self._frames.values() for log in frame.compiles]

    def serving(self, frame: FrameLog) -> list[CompileLog]:
        """What a call like the last one could reuse. An entry dies with an object that it guards, such as the model
        at the end of a script, and that must not change the answer."""
        if is_skipped(frame):
            return []
        alive = self.adopt(frame)
        listed = {str(entry.compile_id) for entry in all_cache_entries(frame.code)}
        dead = [
            log
            for log in frame.alive
            if log not in alive and log.torch_id in listed - {each.torch_id for each in alive}
        ]
        return [*frame.alive, *(log for log in alive if log not in frame.alive)] if dead else alive

    def is_given_up(self, code: CodeType) -> bool:
        return any(frame.code is code and is_skipped(frame) for frame in self._frames.values())

    def remember(self, log: CompileLog, code: CodeType) -> None:
        self._by_code[id(code)] = log

    def known(self, code: CodeType) -> CompileLog | None:
        """The compile that produced this rewritten code, if we have met it."""
        log = self._by_code.get(id(code))
        return log if log is not None and log.code is not None and log.code() is code else None

    def broken_among(self, frames: Sequence[FrameType]) -> CompileLog | None:
        """The innermost compile on a stack that ended in a graph break, or that Dynamo gave up for one."""
        last = (frame.kin[-1] for frame in self._frames.values() if frame.kin)
        skipped = {id(log.frame.code): log for log in last if log.skipped == "graph_break"}
        logs = (self.known(frame.f_code) or skipped.get(id(frame.f_code)) for frame in reversed(frames))
        return next((log for log in logs if log is not None and log.breaks), None)

    def find(self, code: CodeType, entry: Entry | None) -> CompileLog | None:
        """The same, for a compile that may have been made earlier."""
        if self.known(code) is None and (original := orig_code_map.get(code)) is not None:
            self.adopt(self.frame(original, entry), code)
        return self.known(code)

    def adopt(self, frame: FrameLog, wanted: CodeType | None = None) -> list[CompileLog]:
        """Reads the entries of a frame that are new to us. Returns them all, in the order in which they are tried."""
        entries = cache_entries(frame.code)
        for entry in sorted(entries, key=lambda each: each.compile_id.frame_compile_id or 0):
            if self.known(entry.code) is None and (entry.code is wanted or _may_serve(entry, self._variants[frame])):
                self._read(frame, entry)
        logs = (self.known(entry.code) for entry in entries)
        return [log for log in logs if log is not None and log.frame is frame]

    def _read(self, frame: FrameLog, entry: Any) -> None:
        earlier = [log for log in frame.compiles if not log.watched]
        log = self.new_compile(frame, entry.compile_id, watched=False)
        log.rivals = earlier
        backend: Any = getattr(entry, "backend", None)
        log.dynamic = bool(backend.dynamic) if hasattr(backend, "dynamic") else None
        module = graph_module(entry)
        if module is not None:
            log.copier.shape_env = shape_env_of(module.graph)
            log.take_graph(module.graph, module)
            for node in module.graph.nodes:
                for place in stacks.parse_places(node.meta.get("stack_trace") or ""):
                    log.add_file(place.file)
            log.decisions = past_decisions(log.copier, log.files, log.stages.first_graph)
        reason = getattr(module, "compile_subgraph_reason", None)
        if reason is not None and reason.graph_break:
            found = messages.graph_break(reason.reason, self.sources.users(reason.user_stack))
            log.breaks.append(replace(found, wrapper=stacks.wrapper_at_work(places_in(reason.user_stack))))
        elif any(name.startswith("__resume_at") for name in entry.code.co_names):
            log.breaks.append(GraphBreak("Graph break", explanation="The cache does not keep its line or its reason."))
        log.take_entry(entry.code, entry.guard_manager, backend)
        log.region = getattr(entry, "isolate_recompiles_id", log.region)
        log.take_reasons(past_reasons(frame.code, log.torch_id))
        log.copier.release()
        self.remember(log, entry.code)


def cache_entries(code: CodeType) -> list[Any]:
    """The entries of a code object that can still match. One whose guarded object has died stays, without code."""
    return [entry for entry in all_cache_entries(code) if isinstance(entry.code, CodeType)]


def resumed_codes(log: CompileLog) -> list[CodeType]:
    """The code objects in which a compile goes on after its graph break."""
    code = log.code() if log.code else None
    entry = next((each for each in cache_entries(log.frame.code) if each.code is code), None)
    if entry is None:
        return []
    scope = _globals(entry)
    found = [scope.get(name) for name in entry.code.co_names if name.startswith("__resume_at")]
    codes = [*(getattr(each, "__code__", each) for each in found), *entry.code.co_consts]
    return [each for each in codes if isinstance(each, CodeType) and each.co_name.startswith("torch_dynamo_resume_in")]


def _globals(entry: Any) -> Mapping[str, Any]:
    scope: Mapping[str, Any] = (entry.guard_manager.global_scope or {}).get("G", {})
    return scope


def _may_serve(entry: Any, variant: Any) -> bool:
    """In code that many functions share, whether an entry was made for the class or function at hand."""
    return variant is None or any(str(id(variant)) in part for part in _root_parts(entry))


def _root_parts(entry: Any) -> list[str]:
    children = entry.guard_manager.root.get_child_managers()
    managers = [*children, *(each for child in children for each in child.get_child_managers())]
    return [part for manager in managers for guard in manager.get_leaf_guards() for part in guard.verbose_code_parts()]


def graph_module(entry: Any) -> Any:
    """Dynamo's graph. Backends keep it through a bound method, such as `forward` or `named_parameters`."""
    scope = _globals(entry)
    for name in entry.code.co_names:
        if name.startswith("__compiled_fn") and name in scope:
            function = eval_frame.innermost_fn(scope[name])
            for each in itertools.chain([function], attributes(scope[name]).values(), _captured(function)):
                owner = each.__self__ if isinstance(each, MethodType) else each
                if isinstance(owner, torch.fx.GraphModule) and hasattr(owner, "compile_subgraph_reason"):
                    return owner
    return None


def _captured(function: Any) -> Iterator[Any]:
    for cell in function.__closure__ or () if isinstance(function, FunctionType) else ():
        yield from gc.get_referents(cell)


def shape_env_of(graph: Any) -> Any:
    for node in graph.nodes:
        value = value_of(node)
        env = getattr(getattr(value, "fake_mode", None) or getattr(value, "node", None), "shape_env", None)
        if env is not None:
            return env
    return None


def past_reasons(code: CodeType, torch_id: str) -> list[str]:
    """What torch said at the miss that led to a compile. It keeps one list for a frame, with each miss's reasons."""
    frame, _, number = torch_id.rpartition("/")
    if not (frame.isdigit() and number.isdigit()):
        return []
    by_entry: dict[int, list[str]] = {}
    for reason in guard_failures.get(code, ()):
        if (entry := reason.partition(":")[0].removeprefix(f"{frame}/")).isdigit():
            by_entry.setdefault(int(entry), []).append(reason)
    # Only where an entry has a reason for every later compile is it sure which is whose.
    count = convert_frame.FRAME_COMPILE_COUNTER.get(int(frame), 0)
    whole = {entry: each for entry, each in by_entry.items() if len(each) == count - entry - 1 and int(number) < count}
    return [each[int(number) - entry - 1] for entry, each in whole.items() if entry < int(number)][::-1]
