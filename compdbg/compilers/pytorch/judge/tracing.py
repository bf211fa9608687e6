"""Watches which lines of some files run."""

import contextlib
import sys
import threading
import traceback
from collections.abc import Callable, Collection, Container, Iterator
from types import FrameType
from typing import Any


@contextlib.contextmanager
def tracing(files: Container[str], look: Callable[[FrameType], object], running_too: bool = False) -> Iterator[None]:
    """Shows `look` each line that runs in these files. Within another such block, both see their lines.

    With `running_too`, so it does in the frames that have already begun, and in threads that start later.
    """
    outer = sys.gettrace()

    def enter(frame: FrameType, event: Any, argument: Any) -> Any:
        others = outer(frame, event, argument) if outer else None
        if frame.f_code.co_filename not in files:
            return others

        def step(frame: FrameType, event: Any, argument: Any) -> Any:
            if event == "line":
                look(frame)
            if others:
                others(frame, event, argument)
            return step

        return step

    sys.settrace(enter)
    if running_too:
        threading.settrace(enter)
        for frame, _ in traceback.walk_stack(sys._getframe()):
            if frame.f_code.co_filename in files:
                look(frame)
                frame.f_trace = enter(frame, "call", None)
    try:
        yield
    finally:
        sys.settrace(outer)


@contextlib.contextmanager
def lines_run(files: Collection[str], running_too: bool = False) -> Iterator[dict[tuple[str, int], None]]:
    """Each file and line that runs, with the one that ran last at the end."""
    lines: dict[tuple[str, int], None] = {}

    def note(frame: FrameType) -> None:
        line = frame.f_code.co_filename, frame.f_lineno
        lines[line] = lines.pop(line, None)

    with tracing(files, note, running_too):
        yield lines
