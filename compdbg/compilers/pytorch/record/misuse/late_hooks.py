"""Finds a hook that was added to a layer after the compile. torch has no guard on that, so the hook never runs."""

import linecache
import re
import weakref
from dataclasses import dataclass
from types import FunctionType, MethodType
from typing import Any

import torch
from torch.utils.hooks import RemovableHandle

from compdbg.compilers.pytorch.facts import stacks
from compdbg.compilers.pytorch.facts.stacks import Place
from compdbg.compilers.pytorch.record.calls.call_log import KeptCall
from compdbg.compilers.pytorch.record.calls.observer import LiveCall
from compdbg.compilers.pytorch.record.compiles.compile_log import CompileLog
from compdbg.compilers.pytorch.record.recorder import Recorder, Watcher
from compdbg.model import Failure, Source

MAX_LOOKS = 32
"""For one compile. Some programs add and remove a hook on a tensor in every step."""
_TABLES = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
_SAYS = "This hook was added to `{}` after the compile. torch does not guard on hooks, so the call ran without it."


@dataclass
class _Seen:
    first: int
    """The number of the first hook that is newer than the compile. torch numbers all hooks in one row."""
    latest: int
    looks: int = 0


class LateHooks(Watcher):
    def __init__(self) -> None:
        self._seen: weakref.WeakKeyDictionary[CompileLog, _Seen] = weakref.WeakKeyDictionary()
        self._lines: set[Source | None] = set()

    def started(self, recorder: Recorder) -> None:
        assert recorder.observer is not None
        self._recorder, self._sources = recorder, recorder.observer.cache.sources

    def compile_finished(self, log: CompileLog) -> None:
        self._seen.setdefault(log, _Seen(RemovableHandle.next_id, RemovableHandle.next_id))

    def call_finished(self, number: int, kept: KeptCall | None, call: LiveCall) -> None:
        # After a graph break a layer may run eagerly, with its hooks.
        log = call.steps[0].log if len(call.steps) == 1 else None
        seen = self._seen.get(log) if log else None
        if log is None or seen is None or seen.latest == RemovableHandle.next_id or seen.looks >= MAX_LOOKS:
            return
        seen.latest, seen.looks = RemovableHandle.next_id, seen.looks + 1
        model = call.target.__self__ if type(call.target) is MethodType else call.target
        if log.code is None or log.breaks or call.error or not isinstance(model, torch.nn.Module):
            return
        for name, layer in torch.nn.Module.named_modules(model):
            late = [hook for table in _TABLES for key, hook in vars(layer)[table].items() if key >= seen.first]
            if name and late and _is_traced(name, log) and (place := _place_of(late[0])):
                self._lines.add(line := self._sources.at(place))
                failure = Failure("", "misuse", source=line, cause="unguarded_hook", detail=_SAYS.format(name))
                self._recorder.set_failure(line, failure)

    def stopped(self) -> None:
        """A comparison with eager mode tells more of the same."""
        if any(each.failure and each.failure.cause == "unguarded_hook" for each in self._recorder.calls.kept):
            for line in self._lines:
                self._recorder.set_failure(line, None)


def _is_traced(name: str, log: CompileLog) -> bool:
    """Whether a guard reads the layer, whose name is spelt as in `blocks.0.norm`."""
    read = (".".join(re.findall(r"\w+", each)) for known in log.guards for each in known.guard.reads)
    return any(f".{name}." in f"{each}." for each in read)


def _place_of(hook: Any) -> Place | None:
    """The line that registers it, or else its first. None for one of torch's own."""
    function = hook.__func__ if type(hook) is MethodType else hook
    code = function.__code__ if type(function) is FunctionType else None
    if code is None or not stacks.is_users(code.co_filename):
        return None
    registers = re.compile(rf"\.register_\w+_hook\((?:\w+\.)*{re.escape(code.co_name)}\b")
    lines = [at for at, text in enumerate(linecache.getlines(code.co_filename), 1) if registers.search(text)]
    return Place(code.co_filename, lines[0] if len(lines) == 1 else code.co_firstlineno, code.co_name)
