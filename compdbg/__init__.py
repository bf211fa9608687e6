"""An interactive debugger for torch.compile. Only the names in `__all__` are public."""

from typing import TYPE_CHECKING, Any

from compdbg.errors import CompdbgError

if TYPE_CHECKING:
    from compdbg.api.opening import inspect, load, postmortem, record
    from compdbg.api.recording import Recording, diff

__all__ = ["CompdbgError", "Recording", "diff", "inspect", "load", "postmortem", "record"]


def __getattr__(name: str) -> Any:
    """Every pytest run and every worker imports this package, so the interface is loaded only when it is used."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from compdbg.api import opening, recording

    return getattr(opening if hasattr(opening, name) else recording, name)


def __dir__() -> list[str]:
    return __all__


def load_ipython_extension(shell: Any) -> None:
    """Called by `%load_ext compdbg`."""
    from compdbg.magic.magics import CompdbgMagics

    shell.register_magics(CompdbgMagics)


def unload_ipython_extension(shell: Any) -> None:
    """Called by `%unload_ext compdbg` and `%reload_ext compdbg`."""
    shell.magics_manager.registry["CompdbgMagics"].close()
