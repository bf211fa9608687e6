"""Says how a process ended."""

import contextlib
import signal

SIGNAL_WORDS = {
    "Segmentation fault": "SIGSEGV",
    "Floating point exception": "SIGFPE",
    "Floating-point exception": "SIGFPE",
    "Aborted": "SIGABRT",
    "Bus error": "SIGBUS",
    "Illegal instruction": "SIGILL",
}
"""As a shell or `faulthandler` tells of a fatal signal."""
_MEANINGS = {
    "SIGFPE": "an integer division by zero in machine code",
    "SIGSEGV": "a read or write outside its memory",
    "SIGBUS": "a read or write outside its memory",
    "SIGABRT": "an assertion or an uncaught exception in machine code",
    "SIGILL": "an instruction that this processor lacks",
    "SIGKILL": "which the system sends when memory runs out",
}


def signal_name(status: int | None) -> str | None:
    with contextlib.suppress(ValueError):
        return signal.Signals(-status).name if status and status < 0 else None
    return f"signal {-(status or 0)}"


def manner(status: int | None) -> str:
    """Such as `died of SIGFPE, an integer division by zero in machine code`."""
    name = signal_name(status)
    if name is None:
        return "ended" if status is None else f"exited with status {status}"
    return f"died of {name}" + (f", {_MEANINGS[name]}" if name in _MEANINGS else "")
