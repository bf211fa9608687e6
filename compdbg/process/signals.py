"""Lets a script get each signal once, as if its launcher were not there."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

_PASSED_ON = ("HUP", "INT", "QUIT", "TERM", "USR1", "USR2", "ALRM", "ABRT", "WINCH", "URG", "PWR", "XCPU")


def _numbers() -> list[int]:
    named = [getattr(signal, f"SIG{name}") for name in _PASSED_ON if hasattr(signal, f"SIG{name}")]
    return [*named, *range(getattr(signal, "SIGRTMIN", 1), getattr(signal, "SIGRTMAX", 0) + 1)]


@contextlib.contextmanager
def signals_held(also_ignored: bool = False) -> Iterator[list[int]]:
    """No signal ends this process meanwhile. The list gets those that arrive.

    A signal that is ignored, as under `nohup`, is left so by default, since a child inherits that.
    """
    arrived: list[int] = []
    left = (None,) if also_ignored else (None, signal.SIG_IGN)
    numbers = _numbers() if threading.current_thread() is threading.main_thread() else []
    previous = {
        number: signal.signal(number, lambda number, frame: arrived.append(number))
        for number in numbers
        if signal.getsignal(number) not in left
    }
    try:
        yield arrived
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


@contextlib.contextmanager
def signals_relayed(words: Sequence[str], heard: list[int]) -> Iterator[Callable[[int], None]]:
    """Gives a function to tell the script's process id to, as soon as it has one. `words` are its command's.

    At the end `heard` gets the signals that came, except those that the script was started to ignore.
    """
    if threading.current_thread() is not threading.main_thread():
        yield lambda pid: None
        return
    with contextlib.ExitStack() as stack:
        reader, writer = os.pipe()
        stack.callback(os.close, reader)
        stack.callback(os.close, writer)
        os.set_blocking(writer, False)
        stack.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(writer, warn_on_full_buffer=False))
        ignored = {number for number in _numbers() if signal.getsignal(number) is signal.SIG_IGN}
        early = stack.enter_context(signals_held())

        def relay_to(pid: int) -> None:
            later = stack.enter_context(signals_held(also_ignored=True))
            stack.callback(lambda: heard.extend(number for number in (*early, *later) if number not in ignored))
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, _numbers())
            try:
                # A pattern for `pkill -f` matches this command if it matches the script's.
                command = [sys.executable, "-I", "-S", "signal_relay.py", str(pid), *words]
                witness = subprocess.Popen(command, cwd=Path(__file__).parent, stdin=reader, stdout=subprocess.DEVNULL)
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            stack.callback(witness.wait)
            stack.callback(witness.kill)

        yield relay_to
