"""Ctrl-C, and whatever else a signal handler raises, is the program's own error even where it lands in our code."""

import inspect
import operator
import os
import signal
import socket
import threading
import traceback
from collections.abc import Callable, Generator
from types import CodeType, FrameType
from typing import Any

from compdbg.compilers.pytorch.internals.uncompiled import never_compiled


def is_interruption(error: BaseException) -> bool:
    """Whether an error came out of a signal handler, as a timeout does."""
    handlers = {_code_of(signal.getsignal(number)) for number in signal.valid_signals()}
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    return any(frame.f_code in handlers or _was_given_a_signal(frame) for frame in frames)


def _code_of(handler: Any) -> CodeType | None:
    function = getattr(handler, "func", handler)
    return getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)


def _was_given_a_signal(frame: FrameType) -> bool:
    """A handler may have taken itself out by now, but it was given a number and the frame that it interrupted."""
    names, extra, _, values = inspect.getargvalues(frame)
    rest = values.get(extra or "")
    given = [*map(values.get, names), *(rest if type(rest) is tuple else ())]
    return len(given) > 1 and type(given[-2]) is int and given[-1] is frame.f_back


class Unraising(threading.local):
    """Calls a function for C++ code that aborts the process if its callback raises, and holds the error for later.

    A `try` in the function would not do: Python runs signal handlers as a function starts, before its first `try`.
    So a call goes, through C alone, to a generator that waits within one.
    """

    __call__: Any = property(operator.attrgetter("send"))
    held: BaseException | None = None

    @never_compiled
    def __init__(self, function: Callable[[Any], None]) -> None:
        receiver = self._receive(function)
        self._resume = receiver.send
        next(receiver)

    @never_compiled
    def _receive(self, function: Callable[[Any], None]) -> Generator[None, Any, None]:
        while True:
            try:
                while True:
                    self.send: Callable[[Any], object] = self._resume
                    argument = yield
                    # A signal handler or a finalizer may call compiled code from here, and a generator runs only once.
                    self.send = id
                    function(argument)
                    del argument
            except GeneratorExit:
                return
            except BaseException as error:
                self.held = error


class Arrivals:
    """Tells whether Ctrl-C was pressed, and leaves every signal handler as it is.

    torch drops an error in one of its Python guards, Ctrl-C included, and compiles again as if the guard had failed.
    Python notes each signal on its wakeup socket, which we use only where the program has none of its own.
    """

    def __init__(self) -> None:
        self._sockets: tuple[socket.socket, ...] = ()

    def listen(self) -> None:
        if threading.current_thread() is not threading.main_thread():
            return
        if (theirs := signal.set_wakeup_fd(-1)) != -1:
            signal.set_wakeup_fd(theirs)
            return
        self._sockets = socket.socketpair()
        for each in self._sockets:
            each.setblocking(False)
        signal.set_wakeup_fd(self._sockets[1].fileno(), warn_on_full_buffer=False)
        _listening.add(self)

    def close(self) -> None:
        if not self._sockets or threading.current_thread() is not threading.main_thread():
            return
        sockets, self._sockets = self._sockets, ()
        if (current := signal.set_wakeup_fd(-1)) == sockets[1].fileno():
            _listening.discard(self)
            for each in sockets:
                each.close()
        else:
            # Whoever took our place may put our socket back, so its number must not go to another file.
            signal.set_wakeup_fd(current)
            for each in sockets:
                each.detach()

    def pressed(self) -> bool:
        """Whether a `KeyboardInterrupt` was raised in this thread since it last asked."""
        if not self._sockets or threading.current_thread() is not threading.main_thread():
            return False
        try:
            numbers = self._sockets[0].recv(4096)
        except BlockingIOError:
            return False
        return signal.SIGINT in numbers and signal.getsignal(signal.SIGINT) is signal.default_int_handler


def _stop_listening() -> None:
    while _listening:
        _listening.pop().close()


_listening: set[Arrivals] = set()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_stop_listening)
