"""Reads the arguments of a compiled frame, and the outputs of its graph, with a short-lived profile function.

Nothing else gives the locals of a frame that hits the cache. Only a call with new inputs pays for it.
"""

import sys
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from compdbg.compilers.pytorch.facts import bytecode, stacks
from compdbg.compilers.pytorch.internals.dynamo import orig_code_map
from compdbg.compilers.pytorch.internals.hooks import Hooks
from compdbg.compilers.pytorch.internals.scopes import Scope
from compdbg.compilers.pytorch.internals.uncompiled import never_compiled
from compdbg.compilers.pytorch.record.calls.bindings import Linker, LiveVisit
from compdbg.compilers.pytorch.record.calls.unguarded import Unguarded


class Peek:
    """Watches one frame, and then hands over to `afterwards`."""

    def __init__(
        self,
        hooks: Hooks,
        linker: Linker,
        step: LiveVisit,
        code: CodeType,
        parent_of: Callable[[FrameType | None], LiveVisit | None],
        afterwards: Callable[..., None] | None,
        unguarded: Unguarded | None,
    ) -> None:
        self._hooks, self._linker, self._step, self._code = hooks, linker, step, code
        self._parent_of, self._afterwards, self._unguarded = parent_of, afterwards, unguarded

    @never_compiled
    def event(self, frame: FrameType, event: str, result: Any) -> None:
        if frame.f_code is self._code:
            if event == "return" or (event == "call" and not self._hooks.safely("calls", self._arrived, frame)):
                sys.setprofile(self._afterwards)
        elif frame.f_back is not None and frame.f_back.f_code is self._code and event == "return":
            in_dynamo = stacks.in_torch(frame.f_code.co_filename) == "_dynamo/eval_frame.py"
            if in_dynamo and isinstance(result, tuple | list):
                sys.setprofile(self._afterwards)
                self._hooks.safely("calls", self._linker.take_outputs, self._step, result)

    def _arrived(self, frame: FrameType) -> bool:
        """Links the frame's inputs, and says whether it runs a graph that a later frame may follow."""
        step, log = self._step, self._step.log
        self._linker.link(step, self._parent_of(frame.f_back), Scope(frame.f_locals, frame.f_globals))
        if log is None or (step.direct and not log.breaks):
            return False
        if self._unguarded is not None:
            self._unguarded.arrives(step, frame)
        return bytecode.has_graph(self._code)


class Spotter:
    """Notices compiled frames on a torch that does not announce them."""

    def __init__(self, announce: Callable[[CodeType], None], unguarded: Unguarded | None) -> None:
        self._announce, self._unguarded = announce, unguarded

    def event(self, frame: FrameType, event: str, result: Any) -> None:
        if not (event == "call" and self._spots(frame)) and self._unguarded is not None:
            self._unguarded.event(frame, event, result)

    never_compiled(event, callees=False)

    @never_compiled
    def _spots(self, frame: FrameType) -> bool:
        if frame.f_code not in orig_code_map:
            return False
        sys.setprofile(None)
        self._announce(frame.f_code)
        peek = sys.getprofile()
        if peek is None:
            sys.setprofile(self.event)
        else:
            peek(frame, "call", None)
        return True


def stop_peeking() -> None:
    if is_ours(sys.getprofile()):
        sys.setprofile(None)


def is_idle() -> bool:
    """Whether a frame can be watched: neither the user's profiler nor another frame's `Peek` is on."""
    profile = sys.getprofile()
    return profile is None or type(getattr(profile, "__self__", None)) in (Spotter, Unguarded)


def is_ours(profile: object) -> bool:
    return type(getattr(profile, "__self__", None)) in (Peek, Spotter, Unguarded)
