"""The names by which a saved program refers to compdbg's own classes and functions.

Files hold the keys, so those never change, and neither do the parameters of what they name. When a module moves, only
the paths here do.
"""

import pkgutil
from functools import cache
from typing import Any

_PACKAGE = "compdbg.compilers.pytorch.probing"
_MODULES = {
    "keeper": ("SavedCall",),
    "modes": ("Modes", "compiled"),
    "samples": ("Corner", "Form", "build", "new_storage"),
    "loading": (
        "Loader",
        "Loader.code",
        "Loader.shared",
        "Loader.tensor",
        "Missing",
        "allowed_in_graph",
        "array_from",
        "custom_op",
        "finish_tensor",
        "globals_of",
        "look_up",
    ),
    "rebuilding": (
        "array_like",
        "attempt",
        "blank",
        "fill",
        "lengthen",
        "restore",
        "special_tensor",
        "storage_of",
        "stretched",
    ),
}
_PATHS = {name: f"{_PACKAGE}.{module}:{name}" for module, names in _MODULES.items() for name in names}

FIRST_RELEASE = "compdbg.compilers.pytorch.probing."
"""The first release wrote the same names, each after a module of this package."""


def named(name: str) -> Any:
    if name not in _PATHS:
        raise LookupError(f"the program needs {name!r}, which this compdbg lacks; upgrade compdbg")
    return pkgutil.resolve_name(_PATHS[name])


@cache
def names_by_id() -> dict[int, str]:
    return {id(named(name)): name for name in _PATHS}
