"""Opens a debugger inside the compiler."""

import bdb
from collections.abc import Callable
from types import TracebackType
from typing import Any

from compdbg.compilers.pytorch.facts import stacks
from compdbg.compilers.pytorch.facts.error_chains import chain_of
from compdbg.compilers.pytorch.internals import targets
from compdbg.compilers.pytorch.record.compiles.graphs import target_name
from compdbg.compilers.pytorch.record.recorder import Recorder, Watcher


def compilers_traceback(error: BaseException) -> TracebackType | None:
    """The whole stack of an error's first cause, ending at the compiler's line that failed rather than in sympy."""
    chain = chain_of(error)
    asked = [index for index, place in enumerate(chain.places) if stacks.is_compilers(place)]
    entry = None
    for index in reversed(range(asked[-1] + 1 if asked else len(chain.frames))):
        frame = chain.frames[index]
        entry = TracebackType(entry, frame, max(frame.f_lasti, 0), chain.places[index].line)
    return entry


class Breakpoint(Watcher):
    """Stops in a debugger each time that Inductor is about to lower an op."""

    def __init__(self, op: str, make_debugger: Callable[[], bdb.Bdb]) -> None:
        self.hits = 0
        self.seen: dict[str, None] = {}
        self._op = op.removeprefix("torch.ops.")
        self._make_debugger = make_debugger

    def started(self, recorder: Recorder) -> None:
        def make(original: Callable[..., Any]) -> Callable[..., Any]:
            def call_function(graph: Any, target: Any, *rest: Any) -> Any:
                name = target_name(target)
                self.seen[name] = None
                if not recorder.hooks.active or f".{self._op}." not in f".{name}.":
                    return original(graph, target, *rest)
                return self._stop_in(original, graph, target, *rest)

            return call_function

        recorder.hooks.replace(f"{targets.LOWERING}.call_function", "breakpoints", make)

    def _stop_in(self, function: Callable[..., Any], *args: Any) -> Any:
        self.hits += 1
        debugger, quits = self._make_debugger(), []
        set_quit = debugger.set_quit
        debugger.set_quit = lambda: (quits.append(True), set_quit())[1]  # type: ignore[method-assign, func-returns-value]
        result = debugger.runcall(function, *args)
        if quits:
            # `runcall` returns None after `quit`, which Inductor would take for the op's result.
            raise KeyboardInterrupt
        return result
