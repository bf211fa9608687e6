"""Watches torch narrow a size's range, or put something in its place. Most guards on sizes are printed from those."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import sympy

from compdbg.compilers.pytorch.facts.sources import frames_of_compile
from compdbg.compilers.pytorch.internals import hooks, targets
from compdbg.compilers.pytorch.internals.hooks import After
from compdbg.compilers.pytorch.record.calls.observer import Observer
from compdbg.compilers.pytorch.record.compiles.compile_log import CompileLog
from compdbg.compilers.pytorch.record.compiles.guard_origins import note_decision

_SHAPES = "torch.fx.experimental.symbolic_shapes"
_VIEW = "the origins of guards"


class SizeHooks:
    def __init__(self, observer: Observer) -> None:
        self._observer = observer

    def install(self) -> None:
        self._observer.hooks.replace(f"{_SHAPES}:uninteresting_files", _VIEW, _with_our_wrappers)
        self._observer.hooks.observe(targets.RANGE, _VIEW, self._range)
        self._observer.hooks.observe(targets.REPLACEMENT, _VIEW, self._replacement)

    def _log_of(self, shape_env: Any, symbol: Any) -> CompileLog | None:
        """The compile whose inputs have this size. One from data gets no guard, and a mark comes before any source."""
        log = self._observer.thread.compiling
        return log if log and log.copier.shape_env is shape_env and shape_env.var_to_sources.get(symbol) else None

    def _range(self, shape_env: Any, symbol: Any, *args: Any, **kwargs: Any) -> After | None:
        log, old = self._log_of(shape_env, symbol), shape_env.var_to_range.get(symbol)
        if log is None or old is None:
            return None

        def after(result: Any, error: BaseException | None) -> None:
            new = shape_env.var_to_range[symbol]
            if new.lower != old.lower:
                _note(log, sympy.Le(new.lower, symbol, evaluate=False))
            if new.upper != old.upper:
                _note(log, sympy.Le(symbol, new.upper, evaluate=False))

        return after

    def _replacement(self, shape_env: Any, symbol: Any, target: Any, msg: str) -> After | None:
        # Whenever torch looks a symbol up, it shortens the chain of replacements, which decides nothing.
        log = None if msg == "find" else self._log_of(shape_env, symbol)
        if log is None or shape_env.replacements.get(symbol) == target:
            return None

        def after(result: Any, error: BaseException | None) -> None:
            if shape_env.replacements.get(symbol) == target:
                _note(log, sympy.Eq(symbol, target, evaluate=False))

        return after


def _note(log: CompileLog, condition: Any) -> None:
    log.narrowings.append(note_decision(condition, frames_of_compile(sys._getframe()), log.copier))


def _with_our_wrappers(original: Callable[[], set[str]]) -> Callable[[], set[str]]:
    """torch names the innermost interesting frame in its logs and in a guard's comment, which must not be ours."""
    return functools.cache(lambda: original() | {hooks.__file__})
