"""Passes on to a script the signals that only its launcher got. It is run by its path, and imports no compdbg.

Nothing tells a process whether a signal was sent to it or to its whole group. This one is in the same group with all
signals blocked, so a signal that is pending here has reached the script too. Standard input has a byte for each
signal that the launcher gets, and ends if the launcher is killed.
"""

import contextlib
import os
import signal
import sys
import time

_SPREAD_SECONDS = 0.1
"""A job scheduler signals the processes of a job one after another."""


def relay(script: int) -> None:
    last_seen: dict[int, float] = {}
    while numbers := os.read(0, 256):
        arrived = time.monotonic()
        if not signal.sigpending().issuperset(numbers):
            time.sleep(_SPREAD_SECONDS)
        for number in numbers:
            if number in signal.sigpending():
                last_seen[signal.sigwait([number])] = time.monotonic()
            elif number not in last_seen or arrived - last_seen[number] > _SPREAD_SECONDS:
                os.kill(script, number)
    os.kill(script, signal.SIGKILL)


if __name__ == "__main__":
    with contextlib.suppress(ProcessLookupError):
        relay(int(sys.argv[1]))
