"""The names by which a saved program refers to compdbg's own classes and functions.

Files hold these names, so they never change, and neither do the parameters of what they name. Modules are free to move.
"""

from typing import Any

from compdbg.compilers.pytorch.facts.forms import Form
from compdbg.compilers.pytorch.internals import modes
from compdbg.compilers.pytorch.internals.options import compile_with
from compdbg.compilers.pytorch.runner.copy import bytecode, layouts, loading, rebuilding, samples
from compdbg.compilers.pytorch.runner.copy.saved_call import SavedCall

NAMES: dict[str, Any] = {
    "SavedCall": SavedCall,
    "Modes": modes.Modes,
    "compiled": compile_with,
    "Corner": samples.Corner,
    "Form": Form,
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
    "joined_code": bytecode.joined,
    "joined_corner": layouts.joined_corner,
    "joined_form": layouts.joined_form,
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
