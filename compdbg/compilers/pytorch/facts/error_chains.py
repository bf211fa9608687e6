"""Digs the first cause, and all the frames that led to it, out of torch's wrapped and shortened errors."""

import traceback
from dataclasses import dataclass
from types import FrameType

from compdbg.compilers.pytorch.facts import stacks
from compdbg.compilers.pytorch.facts.sources import frames_above, place_of
from compdbg.compilers.pytorch.facts.stacks import Place

_MAX_LINKS = 30


@dataclass(frozen=True)
class Chain:
    errors: tuple[BaseException, ...]
    """From the error that the user saw to the one that was raised first."""
    frames: tuple[FrameType, ...]
    """The whole stack of the first, outermost first, with the frames that torch cut from its traceback."""
    places: tuple[Place, ...]

    @property
    def root(self) -> BaseException:
        return self.errors[-1]

    def frame(self, path: str, function: str) -> FrameType | None:
        """The innermost frame of one of torch's functions."""
        pairs = zip(reversed(self.frames), reversed(self.places), strict=True)
        return next((f for f, p in pairs if p.function == function and stacks.in_torch(p.file) == path), None)

    def within_compile(self) -> "Chain":
        start = stacks.compile_start(self.places)
        return Chain(self.errors, self.frames[start:], self.places[start:])


def chain_of(error: BaseException) -> Chain:
    errors = [error]
    while len(errors) < _MAX_LINKS and (cause := _cause(errors[-1])) is not None and cause not in errors:
        errors.append(cause)
    traced = next((each for each in reversed(errors) if each.__traceback__ is not None), error)
    raised = list(traceback.walk_tb(traced.__traceback__))
    # A frame that has ended still knows its caller, but its own line number is where it ended.
    lines = {id(f): line for each in errors for f, line in traceback.walk_tb(each.__traceback__)}
    frames = [*(frames_above(raised[0][0].f_back) if raised else ()), *(frame for frame, _ in raised)]
    places = [place_of(frame)._replace(line=lines.get(id(frame), frame.f_lineno or 0)) for frame in frames]
    return Chain(tuple(errors), tuple(frames), tuple(places))


def _cause(error: BaseException) -> BaseException | None:
    """The error that this one only passes on. One that was merely being handled at the time is not that."""
    if type(error).__module__ == "triton.compiler.errors" and getattr(error, "error_message", None):
        return None  # It has its cause's words, and the kernel's line besides.
    wrapped = vars(error).get("inner_exception") or error.__cause__
    context = error.__context__
    if not isinstance(wrapped, BaseException) and context is not None:
        quoted = str(context).strip().partition("\n")[0]
        wrapped = context if quoted in str(error) and (quoted or type(context).__name__ in str(error)) else None
    if not isinstance(wrapped, BaseException):
        return None
    # An error from a child process, such as the C++ compiler, says less than the one that reports it.
    return None if type(wrapped).__module__ in ("subprocess", "concurrent.futures.process") else wrapped
