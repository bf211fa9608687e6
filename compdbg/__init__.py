"""An interactive debugger for torch.compile. Only the names in `__all__` are public."""

from typing import Any

from compdbg.api.recording import Recording, diff, inspect, load, postmortem, record
from compdbg.errors import CompdbgError

__all__ = ["CompdbgError", "Recording", "diff", "inspect", "load", "postmortem", "record"]


def load_ipython_extension(shell: Any) -> None:
    """Called by `%load_ext compdbg`."""
    from compdbg.magic import CompdbgMagics

    shell.register_magics(CompdbgMagics)
