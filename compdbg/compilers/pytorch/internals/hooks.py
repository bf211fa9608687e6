"""Wraps torch's functions so that we see them run, and so that a fault of ours never reaches the user's program."""

import contextlib
import functools
import importlib
import warnings
from collections.abc import Callable
from types import FrameType, ModuleType
from typing import Any, TypeVar

from compdbg.compilers.pytorch.internals.interrupts import is_interruption
from compdbg.compilers.pytorch.internals.uncompiled import never_compiled
from compdbg.formats.prefixes import without_escapes

After = Callable[[Any, BaseException | None], None]
"""Told the result of a function, or what it raised."""
Before = Callable[..., After | None]
"""Given the arguments of a function that is about to run."""

T = TypeVar("T")


class Hooks:
    """A set of patches that are removed together."""

    def __init__(self, note: Callable[[str], None]) -> None:
        self.active = True
        self.views: dict[str, bool] = {}
        """For each view, whether torch has all the hooks that it needs."""
        self.faults: list[str] = []
        """The first and the latest of our own."""
        self._note = note
        self._undo = contextlib.ExitStack()

    @never_compiled
    def safely(self, view: str, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T | None:
        """Calls our own code. If it raises, the recording says which view suffers."""
        try:
            return function(*args, **kwargs)
        except Exception as error:
            if is_interruption(error):
                raise
            self.faults[1:] = [f"compdbg failed while recording {view}, which may be incomplete: {describe(error)}"]
            self._note(self.faults[-1])
            return None

    def observe(self, target: str, view: str, before: Before) -> None:
        """Calls `before` ahead of each run of `module:attribute`, and what it returns afterwards."""

        def make(original: Callable[..., Any]) -> Callable[..., Any]:
            def observed(*args: Any, **kwargs: Any) -> Any:
                __tracebackhide__ = True
                after = self.safely(view, before, *args, **kwargs) if self.active else None
                if after is None:
                    return original(*args, **kwargs)
                try:
                    result = original(*args, **kwargs)
                except BaseException as error:
                    self.safely(view, after, None, error)
                    raise
                self.safely(view, after, result, None)
                return result

            # What the original calls, such as the user's hooks in a backward pass, is compiled as it would have been.
            return never_compiled(observed, callees=False)

        self.replace(target, view, make)

    def replace(self, target: str, view: str, make: Callable[[Callable[..., Any]], Callable[..., Any]]) -> None:
        """Puts `make(original)` in the place of `module:attribute`. It must check `active`, and never raise."""
        found = locate(target)
        if found is None and self.views.get(view, True):
            self._note(f"This version of torch has no {target}, so the recording lacks {view}.")
        self.views[view] = self.views.get(view, True) and found is not None
        if found is None:
            return
        owner, name = found
        original, inherited = getattr(owner, name), name not in vars(owner)
        wrapper: Any = functools.wraps(original)(make(original))
        if isinstance(vars(owner).get(name), staticmethod):
            original, wrapper = vars(owner)[name], staticmethod(wrapper)

        def undo() -> None:
            # Where someone has since wrapped our wrapper, it has to stay; being inactive, it only passes calls on.
            if vars(owner).get(name) is not wrapper:
                return
            if inherited:
                delattr(owner, name)
            else:
                setattr(owner, name, original)

        self.on_removal(undo)
        setattr(owner, name, wrapper)

    def on_removal(self, undo: Callable[[], object]) -> None:
        self._undo.callback(undo)

    def remove(self) -> None:
        self.active = False
        self._undo.close()


def is_observing(frame: FrameType) -> bool:
    """Whether a frame is that of a function which `Hooks.observe` put round one of torch's."""
    return frame.f_code.co_name == "observed" and frame.f_globals is globals()


def locate(target: str) -> tuple[Any, str] | None:
    """The module or class that has `module:attribute`, and the attribute's name."""
    module, _, path = target.partition(":")
    *parents, name = path.split(".")
    try:
        owner = functools.reduce(getattr, parents, _import_quietly(module))
    except (ImportError, AttributeError):
        return None
    return (owner, name) if hasattr(owner, name) else None


def _import_quietly(module: str) -> ModuleType:
    """The program did not ask for this import, and may take warnings for errors.

    `catch_warnings` would drop the filters that the import adds, and show again what was to be shown once.
    """
    filters: Any = warnings.filters
    filters.insert(0, ignore := ("ignore", None, Warning, None, 0))
    try:
        return importlib.import_module(module)
    finally:
        filters[:] = [each for each in filters if each is not ignore]


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {without_escapes(str(error).partition(chr(10))[0])[:200]}"
