"""The errors that compdbg raises for bad input."""


class CompdbgError(Exception):
    """Bad input or usage. The message is one line that names the cause."""
