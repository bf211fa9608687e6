"""Finds the calls that ran eagerly although the program had compiled what they call."""

import sys
from collections.abc import Callable, Hashable
from types import CodeType, FrameType
from typing import Any

import torch

from compdbg.compilers.pytorch.facts import stacks
from compdbg.compilers.pytorch.facts.sources import frames_above, place_of
from compdbg.compilers.pytorch.internals import targets
from compdbg.compilers.pytorch.internals.dynamo import MODULE_CALL, eval_frame
from compdbg.compilers.pytorch.internals.hooks import After
from compdbg.compilers.pytorch.internals.modes import switch_against_compiling
from compdbg.compilers.pytorch.internals.uncompiled import never_compiled
from compdbg.compilers.pytorch.record.calls.call_log import KeptCall
from compdbg.compilers.pytorch.record.calls.entries import target_of
from compdbg.compilers.pytorch.record.calls.observer import LiveCall
from compdbg.compilers.pytorch.record.misuse.compiled_objects import (
    CompiledObject,
    CompiledObjects,
    self_of,
    users_line,
)
from compdbg.compilers.pytorch.record.misuse.glances import glance, look_away
from compdbg.compilers.pytorch.record.misuse.names import LISTINGS, unmatched
from compdbg.compilers.pytorch.record.recorder import Recorder, Watcher
from compdbg.model import Failure, Source
from compdbg.model.kinds import FailureCause

_VIEW = "calls that run eagerly"
_TRACERS = ("jit/", "onnx/", "fx/", "export/", "_export/", "_dynamo/", "autograd/")
"""These parts of torch run a plain module for ends of their own."""


class EagerRuns(Watcher):
    """A plain call is no fault where a compiled one runs in the same grad mode, since people compare the two."""

    def __init__(self) -> None:
        self._objects = CompiledObjects()
        self._glanced_at: set[tuple[CodeType, int]] = set()
        self._listed_at: set[tuple[CodeType, int]] = set()
        self._unused: set[CompiledObject] = set()
        self._pending: dict[CompiledObject, dict[Hashable, bool | None]] = {}
        """Each finding that a compiled call would withdraw, with the grad mode that it needs for that, if any."""
        self._skipped: dict[CodeType, tuple[str, Source | None]] = {}
        """The dispatch mode under which a function was called, and that call's line."""

    def started(self, recorder: Recorder) -> None:
        assert recorder.observer is not None
        self._recorder, self._thread, self._sources = (
            recorder,
            recorder.observer.thread,
            recorder.observer.cache.sources,
        )
        recorder.hooks.observe(targets.COMPILING, _VIEW, self._compiles)
        recorder.hooks.replace(targets.WRAPPERS_ATTRIBUTE, _VIEW, self._on_attribute)
        for target in targets.GRAD_MODES:
            recorder.hooks.replace(target, _VIEW, self._on_grad_mode)

    def stopped(self) -> None:
        look_away(self._look)
        look_away(self._look_at_names)

    def call_finished(self, number: int, kept: KeptCall | None, call: LiveCall) -> None:
        while self._unused:
            unused = self._unused.pop()
            self._recorder.set_failure((unused.name, unused.compiled_at), None)
        if kept is None or (compiled := self._objects.of(call.target)) is None:
            return
        grad = bool(call.ambient["grad_enabled"])
        if kept.outcome == "eager" and not call.compiles and self._switched_off(compiled, call, grad):
            return
        # Where Dynamo has tried, its own findings say what became of that.
        if grad not in compiled.ran:
            compiled.ran.add(grad)
            for key, needed in self._pending.get(compiled, {}).items():
                if needed in (None, grad):
                    self._recorder.set_failure(key, None)

    def _switched_off(self, compiled: CompiledObject, call: LiveCall, grad: bool) -> bool:
        switch, code = switch_against_compiling(), call.entry.code
        if switch is not None:
            line = users_line(self._sources, call.wrapper)
            if switch.is_dispatch_mode:
                self._skipped.setdefault(code, (switch.name, line))
            says = f"This call of `{compiled.name}` ran eagerly, because {switch.words}."
            self._report(compiled, "dispatch_mode" if switch.is_dispatch_mode else "switched_off", says, line, grad)
        elif code in self._skipped:
            mode, line = self._skipped.pop(code)
            for key in self._pending.pop(compiled, {}):
                self._recorder.set_failure(key, None)
            says = (
                f"This call of `{compiled.name}` was made under `{mode}`. Dynamo skips a function that it meets under "
                "a dispatch mode, and keeps to that, so the later calls ran eagerly too."
            )
            self._report(compiled, "dispatch_mode", says, line, grad, users_line(self._sources, call.wrapper), True)
        return switch is not None

    def _compiles(self, context: Any, function: Any) -> After | None:
        target = target_of(function)
        if self._is_busy() or (compiled := self._objects.of(target)) is None:
            return None
        compiled.has_wrapper |= isinstance(function, torch.nn.Module)
        compiled.compiled_at = users_line(self._sources)
        if _is_watched(compiled):
            self._glanced_at.clear()
            self._glance()
        return lambda result, error: None if error else compiled.results.add(result)

    def _on_attribute(self, original: Callable[..., Any]) -> Callable[..., Any]:
        def get_attribute(wrapper: Any, name: str) -> Any:
            __tracebackhide__ = True
            found = original(wrapper, name)
            if name != "_orig_mod" and self._recorder.hooks.active:
                self._recorder.hooks.safely(_VIEW, self._fetched, wrapper, found)
            return found

        return never_compiled(get_attribute, callees=False)

    def _fetched(self, wrapper: Any, found: Any) -> None:
        """The wrapper hands out the plain module's methods. It may be older than the recording."""
        if type(found).__name__ != "method" or type(wrapper.dynamo_ctx) is not eval_frame.OptimizeContext:
            return
        if found.__self__ is wrapper._orig_mod and (compiled := self._objects.of(found.__self__)):
            compiled.has_wrapper = True
            self._glance_once()

    def _on_grad_mode(self, original: Callable[..., Any]) -> Callable[..., Any]:
        """Evaluation begins by turning gradients off, and so does the optimizer's step before the next batch."""

        def init(context: Any, mode: bool = True) -> None:
            original(context, mode)
            if self._objects.by_identity and self._recorder.hooks.active:
                self._recorder.hooks.safely(_VIEW, self._glance_once)

        return never_compiled(init, callees=False)

    def _glance_once(self) -> None:
        """For each line of the program."""
        frame = None if self._is_busy() else sys._getframe().f_back
        while frame is not None and not stacks.is_users(frame.f_code.co_filename):
            frame = frame.f_back
        if frame is not None and (line := (frame.f_code, frame.f_lineno)) not in self._glanced_at:
            self._glanced_at.add(line)
            if any(map(_is_watched, list(self._objects.by_identity.values()))):
                self._glance()

    def _glance(self) -> None:
        glance(self._look)
        glance(self._look_at_names)

    def _look_at_names(self, frame: FrameType) -> bool:
        caller, hooks = frame.f_back, self._recorder.hooks
        if frame.f_code in LISTINGS and caller and (line := (caller.f_code, caller.f_lineno)) not in self._listed_at:
            self._listed_at.add(line)
            if hooks.active and stacks.is_users(caller.f_code.co_filename):
                hooks.safely(_VIEW, self._lists_names, frame, caller)
        return not hooks.active

    def _lists_names(self, frame: FrameType, caller: FrameType) -> None:
        if found := unmatched(frame, caller):
            line = self._sources.at(place_of(caller)._replace(line=found.line))
            self._recorder.set_failure(
                line, Failure("", "misuse", source=line, cause="prefixed_names", detail=found.says)
            )

    def _is_busy(self) -> bool:
        return self._thread.call is not None or self._thread.compiling is not None

    def _look(self, frame: FrameType) -> bool:
        if frame.f_code is not MODULE_CALL and frame.f_code not in self._objects.by_code:
            return False
        hooks = self._recorder.hooks
        return not hooks.active or self._is_busy() or hooks.safely(_VIEW, self._entered, frame) is not False

    def _entered(self, frame: FrameType) -> bool:
        """Whether there is no more to see."""
        stack, owner = frames_above(frame), self_of(frame)
        if any((stacks.in_torch(each.f_code.co_filename) or "").startswith(_TRACERS) for each in stack):
            return True
        if type(owner) is eval_frame.OptimizedModule:
            return False
        grad = torch.is_grad_enabled()
        for compiled in self._objects.by_code.get(frame.f_code, ()):
            if not compiled.is_module and compiled.owner in (None, id(owner)) and _is_watched(compiled):
                says = f"This line calls `{compiled.name}` itself, and not what `torch.compile` returned for it."
                self._report(compiled, "plain_call", _with_others(says, compiled), self._line_above(frame), grad)
                return True
            if (
                compiled.is_module
                and compiled.class_id == id(type(owner))
                and id(owner) not in self._objects.by_identity
            ):
                self._ran_another(compiled, frame, stack)
        within = [(each, self._objects.by_identity.get(id(self_of(each)))) for each in stack]
        entry, module = next((pair for pair in within if pair[1] and _is_method(pair[0])), (None, None))
        if entry is None or module is None:
            return False
        self._ran_eagerly(module, entry, grad, is_whole := module.owner == id(owner))
        return is_whole

    def _ran_another(self, module: CompiledObject, frame: FrameType, stack: list[FrameType]) -> None:
        """Any compiled call excuses it, and so does a class of torch's, of which a program has many."""
        is_within = any(id(self_of(each)) in self._objects.by_identity for each in stack)
        if not (is_within or self._recorder.calls.count or stacks.in_torch(frame.f_code.co_filename)):
            says = f"The `{module.name}` that is compiled here never ran. Another one did, such as a copy, and eagerly."
            self._report(module, "other_object", says, module.compiled_at, None, self._line_above(frame))
            self._unused.add(module)

    def _ran_eagerly(self, module: CompiledObject, entry: FrameType, grad: bool, is_whole: bool) -> None:
        method, line = entry.f_code.co_name, self._line_above(entry)
        if method in ("forward", "__call__") or entry.f_code is MODULE_CALL:
            caller = self._sources.at(stacks.users_place([place_of(each) for each in frames_above(entry.f_back)]))
            library = caller and caller.package
            who = f"At this line, `{library}`" if library else "This line"
            says = f"{who} runs the plain `{module.name}`, and not what `torch.compile` made of it."
            self._report(module, "library_call" if library else "plain_call", _with_others(says, module), line, grad)
            return
        says = f"Only a call of the compiled `{module.name}` itself runs compiled code. Its `{method}` "
        if is_whole:
            says += "calls the plain module, so this line ran eagerly."
            self._report(module, "other_method", says, line, grad, is_final=module.has_wrapper)
        else:
            self._report(
                module, "other_entry", says + "uses the layers directly, so this line ran eagerly.", line, None
            )

    def _line_above(self, frame: FrameType) -> Source | None:
        return users_line(self._sources, frame.f_back)

    def _report(
        self,
        compiled: CompiledObject,
        cause: FailureCause,
        says: str,
        line: Source | None,
        grad: bool | None,
        related: Source | None = None,
        is_final: bool = False,
    ) -> None:
        """Unless it is final, a compiled call in the mode `grad` excuses it. None stands for either mode."""
        if cause == "plain_call" and compiled.compiled_at and not compiled.ran and not compiled.results:
            says = f"What `torch.compile` returns here is not kept, so the plain `{compiled.name}` runs."
            line, related = compiled.compiled_at, line
        key, pending = (compiled.name, line), self._pending.setdefault(compiled, {})
        if is_final:
            pending.pop(key, None)
        elif compiled.ran if grad is None else grad in compiled.ran:
            return
        else:
            pending[key] = grad
        others = tuple(each for each in (related, compiled.compiled_at) if each and each != line)
        self._recorder.set_failure(key, Failure("", "misuse", source=line, related=others, cause=cause, detail=says))


def _is_watched(compiled: CompiledObject) -> bool:
    """A library may compile a function of its own, and know when to call which. So does torch, for `cond`."""
    return compiled.is_module or bool(compiled.code and not stacks.is_installed(compiled.code.co_filename))


def _is_method(frame: FrameType) -> bool:
    """Whether a frame whose first argument is a module runs a method of that, and so no function that is given one."""
    name = frame.f_code.co_name
    if frame.f_code is MODULE_CALL or name == "forward":
        return True
    has_it = any(name in vars(each) for each in type(self_of(frame)).__mro__)
    return has_it and name != "__init__" and not stacks.in_torch(frame.f_code.co_filename)


def _with_others(says: str, compiled: CompiledObject) -> str:
    """Only asked of one that has not run compiled in the present grad mode."""
    if not compiled.ran:
        return f"{says} So it ran eagerly."
    return (
        f"{says} So it ran eagerly, and only calls {'with' if True in compiled.ran else 'without'} gradients did not."
    )
