"""The names by which a saved program refers to compdbg's own classes and functions.

Files hold these names, so they never change, and neither do the parameters of what they name. Modules are free to move.
"""

from functools import cache
from typing import Any


@cache
def table() -> dict[str, Any]:
    # These modules write and read saved programs themselves.
    from compdbg.compilers.pytorch.replay.program import keeper, loading, modes, rebuilding, samples

    return {
        "SavedCall": keeper.SavedCall,
        "Modes": modes.Modes,
        "compiled": modes.compiled,
        "Corner": samples.Corner,
        "Form": samples.Form,
        "build": samples.build,
        "new_storage": samples.new_storage,
        "Loader": loading.Loader,
        "Loader.code": loading.Loader.code,
        "Loader.shared": loading.Loader.shared,
        "Loader.tensor": loading.Loader.tensor,
        "Missing": loading.Missing,
        "allowed_in_graph": loading.allowed_in_graph,
        "array_from": loading.array_from,
        "custom_op": loading.custom_op,
        "finish_tensor": loading.finish_tensor,
        "globals_of": loading.globals_of,
        "look_up": loading.look_up,
        "array_like": rebuilding.array_like,
        "attempt": rebuilding.attempt,
        "blank": rebuilding.blank,
        "fill": rebuilding.fill,
        "lengthen": rebuilding.lengthen,
        "restore": rebuilding.restore,
        "special_tensor": rebuilding.special_tensor,
        "storage_of": rebuilding.storage_of,
        "stretched": rebuilding.stretched,
    }


def named(name: str) -> Any:
    if name not in table():
        raise LookupError(f"the program needs {name!r}, which this compdbg lacks; upgrade compdbg")
    return table()[name]


def is_private(module: object) -> bool:
    return type(module) is str and module.startswith("compdbg.")
