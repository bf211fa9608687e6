"""Lays each moment of a call on the line that is running: one of generated code, of an FX graph, or of the user's.

torch's profiler does not see a C++ kernel unless that is built another way, and gives all calls of `mm` one name.
"""

import contextlib
import statistics
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any, NamedTuple

from compdbg.compilers.pytorch.facts import stacks
from compdbg.compilers.pytorch.internals.backend import without_replays
from compdbg.compilers.pytorch.internals.uncompiled import never_compiled

_MACHINERY = ("_dynamo/", "_functorch/", "_inductor/")


class Owner(NamedTuple):
    sort: str
    """`generated`, `fx`, `eager`, `wrappers` or `autograd`."""
    backward: bool
    file: str = ""
    line: int = 0
    function: str = ""
    compile: str | None = None


class Stopwatch:
    def __init__(self, codes: Mapping[CodeType, str], clock: Callable[[], float]) -> None:
        """`codes` has the compile of each rewritten frame."""
        self._compiles = {id(code): compile for code, compile in codes.items()}
        self._clock = clock
        self._calls: list[dict[Owner, float]] = []
        self._stack: list[Owner] = []
        self._contexts: dict[int, str | None] = {}
        """The compile of each of autograd's contexts in this call, by which a backward graph is known."""
        self._since = 0.0

    @contextlib.contextmanager
    def running(self, backward: bool) -> Iterator[None]:
        if not backward:
            self._calls.append(defaultdict(float))
            self._contexts.clear()
        self._stack = [Owner("autograd" if backward else "wrappers", backward)]
        with without_replays():
            before, self._since = sys.gettrace(), self._clock()
            sys.settrace(self._entered)
            try:
                yield
            finally:
                sys.settrace(before)
                self._charge()

    def medians(self) -> dict[Owner, float]:
        owners = dict.fromkeys(owner for call in self._calls for owner in call)
        return {owner: statistics.median(call.get(owner, 0.0) for call in self._calls) for owner in owners}

    def _charge(self) -> None:
        self._calls[-1][self._stack[-1]] += self._clock() - self._since

    @never_compiled
    def _entered(self, frame: FrameType, event: str, argument: Any) -> Any:
        code, outer = frame.f_code, self._stack[-1]
        sort = _sort_of(code.co_filename)
        # What a kernel or a node calls, such as Triton's launcher or a custom op, is its own time.
        if sort is None or (sort != "generated" and outer.sort in ("generated", "fx") and sort != "fx"):
            return None
        compile = self._compiles.get(id(code), outer.compile)
        if sort == "wrappers" and code.co_name in ("forward", "backward") and code.co_varnames[:1] == ("ctx",):
            context = id(frame.f_locals["ctx"])
            if code.co_name == "forward":
                self._contexts[context] = compile
            compile = self._contexts.get(context, compile)
        if sort == "wrappers" == outer.sort and compile == outer.compile:
            return None
        self._charge()
        place = ("", 0, "") if sort == "wrappers" else (code.co_filename, frame.f_lineno, code.co_name)
        self._stack.append(Owner(sort, outer.backward, *place, compile))
        frame.f_trace_lines = sort != "wrappers"
        self._since = self._clock()
        return self._moved

    @never_compiled
    def _moved(self, frame: FrameType, event: str, argument: Any) -> Any:
        self._charge()
        if event == "return":
            self._stack.pop()
        elif event == "line":
            self._stack[-1] = self._stack[-1]._replace(line=frame.f_lineno)
        self._since = self._clock()
        return self._moved


@lru_cache(maxsize=4096)
def _sort_of(file: str) -> str | None:
    if stacks.is_generated(file):
        return "generated"
    if file.startswith("<eval_with_key>"):
        return "fx"
    if (stacks.in_torch(file) or "").startswith(_MACHINERY):
        return "wrappers"
    if file == "<string>":
        return None  # Such code, which torch writes for its wrappers too, counts for the line that runs it.
    return "eager" if stacks.is_users(file) else None
