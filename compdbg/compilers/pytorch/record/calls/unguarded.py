"""Notices what a call does between its compiled frames, where no guard says how that depends on the sizes.

Code that runs eagerly may look at a size, and then return another function, set an attribute or call something else.
So what follows it is known only for the values of that very call. Two kinds of code are let through: that which only
passes its locals on, and torch's and Python's own, whose tensors and numbers `bindings.py` leaves untied.
"""

import re
import weakref
from collections.abc import Callable, Sequence
from types import CodeType, FrameType
from typing import Any

import torch

from compdbg.compilers.pytorch.facts import bytecode, stacks
from compdbg.compilers.pytorch.facts.sources import plain_name
from compdbg.compilers.pytorch.internals.dynamo import native, orig_code_map
from compdbg.compilers.pytorch.internals.hooks import Hooks
from compdbg.compilers.pytorch.internals.leaves import find_leaves
from compdbg.compilers.pytorch.internals.uncompiled import never_compiled
from compdbg.compilers.pytorch.record.calls.bindings import LiveVisit
from compdbg.compilers.pytorch.record.calls.live_cache import LiveCache
from compdbg.compilers.pytorch.record.compiles.compile_log import CompileLog

_LEAVES = (torch.Tensor, int, float, str, type(None))
_LAST_WORD = re.compile(r"([^\W\d]\w*)[\W\d]*$")


def _remembered(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Unlike `functools.cache`, this keeps no code or compile alive."""
    known: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
    return lambda key: known[key] if key in known else known.setdefault(key, function(key))


def _state_read(log: CompileLog) -> set[str]:
    """The last words in the names of the tensors and numbers that a compile's guards read among its state."""
    tensors = (name for read in log.guards if read.guard.topic == "form" for name in read.guard.reads)
    state = (name for name in (*log.reads, *tensors) if log.naming.is_state(name))
    return {match[1] for name in state if (match := _LAST_WORD.search(name))}


_is_blind = _remembered(lambda code: bytecode.is_blind(code, lambda name: hasattr(torch.Tensor, name)))
_makes_calls = _remembered(bytecode.makes_calls)
_names_stored = _remembered(bytecode.names_stored)
_state_words = _remembered(_state_read)


class Unguarded:
    """Watches one call, as a profile function that is on while no graph runs and nothing is compiled."""

    def __init__(self, hooks: Hooks, cache: LiveCache, entry: CodeType) -> None:
        self.feeder: str | None = None
        """The first function that may have handed anything at all to the frames after it."""
        self.ran_eagerly = False
        """A frame after the first ran without a compile, although Dynamo had not given it up."""
        self._hooks, self._cache, self._entry = hooks, cache, entry
        self._latest: LiveVisit | None = None
        self._has_eager_caller = False
        self._stored: dict[str, str] = {}
        """The function that may have written to each name."""

    def event(self, frame: FrameType, event: str, argument: Any) -> None:
        # Dynamo is off while it checks guards, within our own hooks, and under `torch.compiler.disable`.
        if event in ("call", "c_call") and native.get_eval_frame_callback() is not None:
            self._judge_safely(frame, argument)

    # torch would switch Dynamo off for a function whose callees are never compiled, and so hide whether it was on.
    never_compiled(event, callees=False)

    @never_compiled
    def _judge_safely(self, frame: FrameType, builtin: Any) -> None:
        if builtin is None:
            self._hooks.safely("calls", self._frame_starts, frame)
        else:
            self._hooks.safely("calls", self._builtin_starts, frame.f_code, builtin)

    def finish(self, steps: Sequence[LiveVisit]) -> None:
        """Eager code that makes calls may, at other sizes, make one more, which Dynamo would compile."""
        for step in steps:
            step.watched, step.among_eager = True, self.ran_eagerly
        if steps and self._has_eager_caller:
            steps[-1].followed_by = self.feeder

    def arrives(self, step: LiveVisit, frame: FrameType) -> None:
        """A compiled frame starts."""
        self._take_result(frame)
        if self._stored and self.feeder is None:
            read = (word for log in step.frame.compiles if log.code for word in _state_words(log))
            self.feeder = next((self._stored[word] for word in read if word in self._stored), None)
        step.fed_by, self._latest = self.feeder, step
        self._stored |= dict.fromkeys(_names_stored(frame.f_code), step.frame.function)

    def _frame_starts(self, frame: FrameType) -> None:
        code = frame.f_code
        if stacks.in_torch(code.co_filename) == "_dynamo/eval_frame.py" and code.co_name == "_fn":
            self.feeder = self.feeder or _name_of(frame.f_locals.get("fn"))
        elif stacks.is_users(code.co_filename):
            if not (self.ran_eagerly or code is self._entry or self._cache.is_given_up(code)):
                self.ran_eagerly = _deals_with_tensors(frame)
            self._take_result(frame)
            if not _is_blind(code) or not self._stored.keys().isdisjoint(code.co_names):
                self.feeder = self.feeder or plain_name(code.co_name)
            self._has_eager_caller |= _makes_calls(code)

    def _builtin_starts(self, caller: CodeType, builtin: Any) -> None:
        if not stacks.is_users(caller.co_filename) or builtin is print:
            return
        name = builtin.__name__
        is_in_place = name.endswith("_") and issubclass(type(builtin.__self__), torch.Tensor)
        if is_in_place or caller not in orig_code_map:
            self.feeder = self.feeder or plain_name(caller.co_name)

    def _take_result(self, frame: FrameType) -> None:
        """What an op at a graph break returns may be a list or an object, of which no guard says how it is made."""
        log, caller = self._latest.log if self._latest else None, frame.f_back
        if log and log.code and caller and caller.f_code is log.code():
            stack = [name for name in frame.f_code.co_varnames[: frame.f_code.co_argcount] if "___stack" in name]
            if stack and not issubclass(type(frame.f_locals.get(stack[-1])), _LEAVES):
                self.feeder = self.feeder or log.function


def _deals_with_tensors(frame: FrameType) -> bool:
    """Dynamo compiles no other frame."""
    given = dict(frame.f_locals)
    has_module = any(issubclass(type(value), torch.nn.Module) for value in given.values())
    return has_module or "torch" in frame.f_code.co_names or any(leaf.kind == "tensor" for leaf in find_leaves(given))


def _name_of(function: Any) -> str:
    """It runs no `__getattr__` of the user's."""
    kind = type(function)
    return str(function.__name__) if kind.__module__ == "builtins" and kind is not type else kind.__name__
