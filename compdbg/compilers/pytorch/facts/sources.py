"""Turns places in running code into sources, with their text."""

import linecache
import re
import sys
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from compdbg.compilers.pytorch.facts import stacks
from compdbg.compilers.pytorch.facts.stacks import Place
from compdbg.model import Source

MAX_FILE_CHARACTERS = 1_000_000
_RESUMES = "torch_dynamo_resume_in_"
_RESUMED = re.compile(rf"{_RESUMES}|_at_\d+")


class Sources:
    """Makes sources, and keeps the text of the user's files as it was then."""

    def __init__(self) -> None:
        self.files: dict[str, str] = {}
        self.modules: dict[str, str] = {}
        self._made: dict[Place, Source] = {}
        self._traces: dict[str, Source | None] = {}

    def at(self, place: Place | None) -> Source | None:
        if place is None:
            return None
        if place not in self._made:
            label = _label(place.file)
            if stacks.is_users(place.file) and label not in self.files:
                text = "".join(linecache.getlines(place.file))
                if 0 < len(text) <= MAX_FILE_CHARACTERS:
                    self.files[label] = text
                    self.modules[label] = _module_of(place.file) if label == place.file else "__main__"
            line = linecache.getline(place.file, place.line).strip()
            self._made[place] = Source(
                label, place.line, line or None, plain_name(place.function), stacks.package_of(place.file)
            )
        return self._made[place]

    def users(self, summaries: Iterable[Any] | None) -> Source | None:
        """The user's innermost line in a `traceback.StackSummary`."""
        return self.at(stacks.users_place(places_in(summaries)))

    def along(self, places: Iterable[Place]) -> tuple[Source, ...]:
        """The program's lines on a stack, from the innermost that is in no library."""
        own = [place for place in places if stacks.is_users(place.file)]
        # A frame that has handed over at a graph break is still on the stack, but did not call what follows.
        shown = [
            place for place, after in pairwise([*own, None]) if place and not (after and _RESUMES in after.function)
        ]
        start = max((index for index, place in enumerate(shown) if not stacks.is_installed(place.file)), default=0)
        return tuple(filter(None, map(self.at, shown[start:])))

    def in_trace(self, text: str | None) -> Source | None:
        """The user's innermost line in a node's `stack_trace`."""
        if text and text not in self._traces:
            self._traces[text] = self.at(stacks.users_place(stacks.parse_places(text)))
        return self._traces[text] if text else None


def places_in(stack: Any) -> list[Place]:
    """From a `traceback.StackSummary`, or a node's `stack_trace`."""
    if isinstance(stack, str):
        return stacks.parse_places(stack)
    return [Place(each.filename, each.lineno or 0, each.name) for each in stack or ()]


def plain_name(function: str) -> str:
    """A function's name without what Dynamo adds when it resumes after a graph break."""
    return _RESUMED.sub("", function) if _RESUMES in function else function


def frames_above(frame: FrameType | None) -> list[FrameType]:
    """A frame and its callers, outermost first."""
    frames = []
    while frame is not None:
        frames.append(frame)
        frame = frame.f_back
    return frames[::-1]


def frames_of_compile(frame: FrameType | None) -> list[FrameType]:
    """The same, from where the innermost compile begins."""
    frames = []
    while frame is not None:
        frames.append(frame)
        code = frame.f_code
        if code.co_name in stacks.COMPILE_STARTS and stacks.starts_compile(code.co_filename, code.co_name):
            break
        frame = frame.f_back
    return frames[::-1]


def place_of(frame: FrameType) -> Place:
    return Place(frame.f_code.co_filename, frame.f_lineno or 0, frame.f_code.co_name)


def _label(file: str) -> str:
    """A notebook cell's label; a path within torch from `torch/` on; any other path as it is."""
    if path := stacks.in_torch(file):
        return f"torch/{path}"
    count = cell_of(file)
    return file if count is None else f"In[{count}]"


def _module_of(file: str) -> str:
    """The name under which a file was imported. One that was only run, as by `runpy`, goes by its own."""
    # Reading an attribute of a lazy module in the usual way would load it.
    modules = (module for module in list(sys.modules.values()) if issubclass(type(module), ModuleType))
    scopes = (object.__getattribute__(module, "__dict__") for module in modules)
    name = next((scope.get("__name__") for scope in scopes if scope.get("__file__") == file), None)
    return "__main__" if name == "__mp_main__" else name or Path(file).stem


def running_shell() -> Any:
    """IPython's, if there is one."""
    return sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None


def cell_of(file: str) -> int | None:
    """The number of the notebook cell that IPython gave this file name."""
    return getattr(getattr(running_shell(), "compile", None), "_filename_map", {}).get(file)
