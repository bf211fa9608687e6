"""Finds what goes wrong as a compiled object is saved, loaded or copied, or taken for the plain one."""

import re
import traceback
import weakref
from typing import Any

import torch

from compdbg.compilers.pytorch.facts import stacks
from compdbg.compilers.pytorch.facts.blame.surroundings import explained
from compdbg.compilers.pytorch.facts.sources import frames_above, place_of
from compdbg.compilers.pytorch.internals import targets
from compdbg.compilers.pytorch.internals.dynamo import WRAPPED_KEY, compiled_by, eval_frame
from compdbg.compilers.pytorch.internals.hooks import After
from compdbg.compilers.pytorch.record.calls.observer import LiveCall
from compdbg.compilers.pytorch.record.misuse.compiled_objects import self_of, users_line
from compdbg.compilers.pytorch.record.misuse.wrappers import mistaken_for_original
from compdbg.compilers.pytorch.record.recorder import Recorder, Watcher
from compdbg.model import Failure, Source
from compdbg.model.kinds import FailureCause
from compdbg.model.text import counted

_VIEW = "copies and checkpoints"
_NEAR_FRAMES = 3
_OTHER_TRACERS = ("jit/", "fx/_symbolic_trace.py")
_IN_PLACE = "Give that code the uncompiled object. `module.compile()` compiles a module in place, and keeps its class."


class Copies(Watcher):
    def __init__(self) -> None:
        self._copied_at: dict[int, Source | None] = {}
        """By the identity of each live copy of a module that holds a compiled method of its original."""
        self._compiled_at: dict[tuple[str, int], Source | None] = {}
        """For each function that `torch.compile` has returned, by its name and address, as pickle's error has them."""
        self._given: weakref.WeakKeyDictionary[Any, type] = weakref.WeakKeyDictionary()
        self._refused: tuple[int, str] | None = None
        """The identity of the error of the latest strict load that the wrapper's keys failed, and our words for it."""

    def started(self, recorder: Recorder) -> None:
        assert recorder.observer is not None
        self._recorder, self._sources = recorder, recorder.observer.cache.sources
        recorder.hooks.observe(targets.COMPILING, _VIEW, self._compiles)
        recorder.hooks.observe(targets.LOADING_WEIGHTS, _VIEW, self._loads)
        recorder.hooks.observe(targets.COPYING_MODULE, _VIEW, self._copies)

    def _compiles(self, context: Any, function: Any) -> After | None:
        def after(wrapper: Any, error: BaseException | None) -> None:
            if compiled_by(wrapper) is not None:
                self._compiled_at[wrapper.__qualname__, id(wrapper)] = users_line(self._sources)
                self._given[wrapper] = type(function)

        return after

    def _loads(self, module: torch.nn.Module, state_dict: Any, *args: Any, **kwargs: Any) -> After:
        def after(result: Any, error: BaseException | None) -> None:
            missing, unexpected = result if error is None else _keys_in(error)
            says, plain = _mismatch(missing, unexpected), _plain(module)
            if error is not None:
                self._refused = (id(error), says) if says else None
            elif says is None and not missing:
                self._recorder.set_failure(id(plain), None)
            elif says is not None:
                says += " With `strict=False` that is no error, so those weights keep the values that they had."
                line = users_line(self._sources)
                self._recorder.set_failure(
                    id(plain), Failure("", "misuse", source=line, cause="prefixed_keys", detail=says)
                )

        return after

    def _copies(self, module: torch.nn.Module, state: dict[str, Any]) -> None:
        """`deepcopy` takes a function as it is, and a compiled method is a function that holds its object."""
        for value in state.values():
            original = getattr(compiled_by(value), "__self__", None)
            is_like = type(original) is type(module) and original is not module
            if is_like and vars(original).get("_parameters") is not state.get("_parameters"):
                self._copied_at[id(module)] = users_line(self._sources)
                weakref.finalize(module, self._copied_at.pop, id(module), None)

    def call_started(self, number: int, call: LiveCall) -> None:
        if not self._copied_at or (original := getattr(call.target, "__self__", None)) is None:
            return
        for frame in frames_above(call.wrapper)[-_NEAR_FRAMES:]:
            if type(copy := self_of(frame)) is type(original) and copy is not original and id(copy) in self._copied_at:
                says = (
                    f"This copy of `{type(copy).__name__}` has the compiled `{call.target.__name__}` of the original, "
                    "to which that is still bound. So calling the copy runs the original's weights, and never its own."
                )
                line, called = self._copied_at.pop(id(copy)), users_line(self._sources, frame.f_back)
                related = (called,) if called else ()
                failure = Failure("", "misuse", source=line, related=related, cause="shared_weights", detail=says)
                self._recorder.set_failure(line, failure)

    def error_escaped(self, error: BaseException) -> None:
        walked = list(traceback.walk_tb(error.__traceback__))
        places = [place_of(frame)._replace(line=line) for frame, line in walked]
        # An error from within a compiled call is that call's.
        is_compiled = any(place.function == "compile_wrapper" for place in places)
        cause: FailureCause
        related: Source | None = None
        hints: tuple[str, ...] | None = None
        if self._refused and self._refused[0] == id(error) and _mismatch(*_keys_in(error)):
            cause, says = "prefixed_keys", self._refused[1]
        elif (function := _unpicklable(error)) in self._compiled_at:
            cause, related = "pickled", self._compiled_at[function]
            says = (
                f"pickle saves a function by its name, and `{function[0]}` names the plain one, not what "
                "`torch.compile` made of it. `torch.save` and starting a process with `spawn` both use pickle."
            )
        elif _meets_other_tracer([frame for frame, _ in walked]):
            cause, says = "traced_again", "`torch.jit` and `torch.fx` cannot take what `torch.compile` returns."
        elif isinstance(error, TypeError) and not is_compiled and (known := _not_forwarded(error)):
            cause, says, hints = "not_forwarded", known.detail or "", known.hints
        elif not is_compiled and (name := _prefixed_name(error, [frame for frame, _ in walked])):
            cause = "prefixed_names"
            says = (
                f"The wrapper that `torch.compile` returns has `{WRAPPED_KEY}` in its names. The code that raised this "
                f"error was working with such names, as `{name}`, so that is the likely cause."
            )
        elif walked and not is_compiled and (mistaken := mistaken_for_original(error, *walked[-1], self._given)):
            places[-1] = places[-1]._replace(line=mistaken[0])
            cause, says, hints = "not_forwarded", mistaken[1], (_IN_PLACE,)
        else:
            return
        line = self._sources.at(stacks.own_place(places))
        failure = Failure(
            f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:300]}",
            exception=type(error).__name__,
            source=line,
            related=(related,) if related else (),
            cause=cause,
            detail=says,
            hints=hints,
        )
        self._recorder.set_failure(line, failure)


def _not_forwarded(error: TypeError) -> Failure | None:
    """An error for what the wrapper of a module lacks."""
    found = explained(Failure(""), "", f"TypeError: {error}")
    return found if found.cause == "not_forwarded" else None


def _prefixed_name(error: BaseException, frames: list[Any]) -> str | None:
    """One that the code held as it failed to find something."""
    is_miss = isinstance(error, KeyError) or re.search(
        r"not found|[Nn]o\b.{0,40}[Mm]atch", f"{type(error)} {error}"[:2000]
    )
    if not is_miss:
        return None
    held = [each for frame in frames[-2:] for each in frame.f_locals.values()]
    texts = [*error.args, *held, *(item for each in held if type(each) in (list, set, dict) for item in each)]
    return next((it for it in texts if type(it) is str and WRAPPED_KEY in it and re.fullmatch(r"[\w.]+", it)), None)


def _unpicklable(error: BaseException) -> tuple[str, int]:
    """The name and address of the function that pickle refused."""
    is_pickles = type(error).__name__ == "PicklingError"
    found = re.search(r"<function (\S+) at (0x[0-9a-fA-F]+)>", str(error)) if is_pickles else None
    return (found[1], int(found[2], 16)) if found else ("", 0)


def _plain(module: torch.nn.Module) -> torch.nn.Module:
    return module._orig_mod if type(module) is eval_frame.OptimizedModule else module


def _keys_in(error: BaseException) -> tuple[list[str], list[str]]:
    """The missing and the unexpected keys, from the frame of `load_state_dict`."""
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    own = [each for each in frames if stacks.in_torch(each.f_code.co_filename) == "nn/modules/module.py"]
    names = own[-1].f_locals if own else {}
    return names.get("missing_keys", []), names.get("unexpected_keys", [])


def _mismatch(missing: list[str], unexpected: list[str]) -> str | None:
    """Words for the keys that differ only in the wrapper's part."""
    wanted = {key.replace(WRAPPED_KEY, ""): key for key in missing}
    pairs = [(key, wanted[plain]) for key in unexpected if (plain := key.replace(WRAPPED_KEY, "")) in wanted]
    if not pairs:
        return None
    saved, needed = pairs[0]
    was_wrapped = saved.count(WRAPPED_KEY) > needed.count(WRAPPED_KEY)
    how = "was saved from" if was_wrapped else "is loaded into"
    return (
        f"The checkpoint {how} the wrapper that `torch.compile` returns, whose keys have `{WRAPPED_KEY}` in them. So "
        f"the load misses {counted(len(pairs), 'key')}: it has `{saved}`, and the model needs `{needed}`."
    )


def _meets_other_tracer(frames: list[Any]) -> bool:
    """Whether the error comes from within one of torch's older tracers, as that is at a compiled object."""
    paths = [stacks.in_torch(frame.f_code.co_filename) or "" for frame in frames]
    if not any(path.startswith(_OTHER_TRACERS) for path in paths):
        return False
    tracers = (frame for frame, path in zip(frames, paths, strict=True) if path.startswith(_OTHER_TRACERS))
    has_wrapper = any(type(each) is eval_frame.OptimizedModule for it in tracers for each in it.f_locals.values())
    return has_wrapper or frames[-1].f_code.co_name == "compile_wrapper"
