"""A short look at the functions that a thread enters outside compiled calls.

No hook on a module or its class shows that it runs eagerly without also changing what Dynamo traces. A profile
function does, but it slows Python down, so it ends with the next compiled call or after some milliseconds.
"""

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from compdbg.compilers.pytorch.internals.uncompiled import never_compiled

MAX_EVENTS = 40_000

Looker = Callable[[FrameType], bool]
"""Told of each frame as it is entered, until it says that it has seen enough."""


class _Glance:
    def __init__(self) -> None:
        self.lookers: list[Looker] = []
        self.left = MAX_EVENTS

    @never_compiled
    def event(self, frame: FrameType, event: str, result: Any) -> None:
        self.left -= 1
        if event == "call":
            if frame.f_code.co_name == "compile_wrapper":
                self.left = 0
            for looker in self.lookers:
                if looker(frame):
                    self.lookers = [each for each in self.lookers if each is not looker]
        if self.left <= 0 or not self.lookers:
            sys.setprofile(None)


def glance(looker: Looker) -> None:
    """Does nothing while the user's own profiler is on."""
    if (current := _current()) is None and sys.getprofile() is not None:
        return
    current = current or _Glance()
    current.lookers, current.left = list(dict.fromkeys([*current.lookers, looker])), MAX_EVENTS
    sys.setprofile(current.event)


def look_away(looker: Looker) -> None:
    if (current := _current()) is not None:
        current.lookers = [each for each in current.lookers if each != looker]
        if not current.lookers:
            sys.setprofile(None)


def _current() -> _Glance | None:
    owner = getattr(sys.getprofile(), "__self__", None)
    return owner if type(owner) is _Glance else None
