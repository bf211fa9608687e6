"""Notes which expressions of the user's compile a function and call it. A patch edits only those."""

import dis
import inspect
import itertools
import sys
import threading
import weakref
from types import CodeType, FrameType, FunctionType
from typing import Any

import torch

from compdbg.compilers.pytorch.facts import stacks
from compdbg.compilers.pytorch.facts.sources import Sources, place_of
from compdbg.compilers.pytorch.internals import targets
from compdbg.compilers.pytorch.internals.hooks import After, Hooks
from compdbg.compilers.pytorch.record.calls.call_log import KeptCall
from compdbg.compilers.pytorch.record.calls.observer import LiveCall
from compdbg.model.site import Caller, Site

_MODULE_CALLS = ("__call__", "_wrapped_call_impl", "_call_impl")
"""The frames by which torch's modules hand their arguments on as they are."""
_COMPILING = ("_optimize_assert", "optimize_assert", "_optimize", "optimize", "compile", "fn")
"""The frames from `torch.compile`, its decorator form or `Module.compile` down to where the context is made."""


class Callers:
    def __init__(self, hooks: Hooks, sources: Sources) -> None:
        self.found: dict[int, Caller] = {}
        self._sources = sources
        self._sites: dict[tuple[int, int], tuple[CodeType, Site | None]] = {}
        """By the identity of the code, which is held so that it stays taken. Equal code may lie in two files."""
        self._seen: set[tuple[str, int]] = set()
        self._compiled_at: weakref.WeakKeyDictionary[Any, Site | None] = weakref.WeakKeyDictionary()
        hooks.observe(targets.WRAPPING, "where functions are compiled", self._compiles)

    def note(self, number: int, kept: KeptCall, call: LiveCall) -> None:
        site = self._site(call.wrapper.f_back if call.wrapper else None, _MODULE_CALLS)
        if number == kept.number or (kept.function, id(site)) not in self._seen:
            self._seen.add((kept.function, id(site)))
            compiled_at = None if call.context is None else self._compiled_at.get(call.context)
            in_thread = threading.current_thread() is not threading.main_thread()
            self.found[number] = Caller(number, kept.number, site, compiled_at, in_thread)

    def _compiles(self, *args: Any, **kwargs: Any) -> After:
        frame: FrameType | None = sys._getframe()
        while frame is not None and not stacks.in_torch(frame.f_code.co_filename):
            frame = frame.f_back
        site = self._site(_above_wrappers(frame))

        def after(context: Any, error: BaseException | None) -> None:
            if error is None:
                self._compiled_at[context] = site

        return after

    def _site(self, frame: FrameType | None, passing: tuple[str, ...] = ()) -> Site | None:
        while frame is not None and frame.f_code.co_name in passing and stacks.in_torch(frame.f_code.co_filename):
            frame = frame.f_back
        if frame is None or not stacks.is_users(frame.f_code.co_filename):
            return None
        code, offset = frame.f_code, frame.f_lasti
        if (key := (id(code), offset)) not in self._sites:
            source = self._sources.at(place_of(frame)) if _is_call(code, offset) else None
            self._sites[key] = code, Site(source, _end(frame)) if source else None
        return self._sites[key][1]


def _above_wrappers(frame: FrameType | None) -> FrameType | None:
    """A library may have put a function of its own in the place of `torch.compile`, as Lightning does on import."""
    wrappers, function = set(), torch.compile
    while type(function) is FunctionType and function.__code__ not in wrappers:
        wrappers.add(function.__code__)
        function = vars(function).get("__wrapped__")
    while frame is not None and (frame.f_code in wrappers or _hands_on_options(frame.f_code)):
        frame = frame.f_back
    return frame


def _hands_on_options(code: CodeType) -> bool:
    """Besides torch's own frames, a library's `compile` that takes any keyword, as one that overrides a module's."""
    if stacks.in_torch(code.co_filename):
        return code.co_name in _COMPILING
    takes_any = bool(code.co_flags & inspect.CO_VARKEYWORDS)
    return code.co_name == "compile" and takes_any and stacks.is_installed(code.co_filename)


def _is_call(code: CodeType, offset: int) -> bool:
    """A loop over a `map` calls a function too, with no expression to show for it."""
    names = (dis.opname[each] for each in code.co_code[offset::-2])
    return next(name for name in names if name != "CACHE").startswith("CALL")


def _end(frame: FrameType) -> tuple[int, int] | None:
    if sys.version_info < (3, 11):
        # Its code has no columns. This library finds the expression by compiling the source again, which is slow.
        import executing

        running = executing.Source.executing(frame)
        node = running.decorator or running.node
        return node and (node.end_lineno, node.end_col_offset)
    _, line, _, column = next(itertools.islice(frame.f_code.co_positions(), frame.f_lasti // 2, None))
    return None if line is None or column is None else (line, column)
