"""Reads the guards of a compile from its cache entry."""

from collections.abc import Iterator
from typing import Any

import torch

from compdbg.compilers.pytorch.facts.claims import split_code
from compdbg.compilers.pytorch.facts.guard_text import RawGuard, split_comment
from compdbg.compilers.pytorch.facts.naming import Naming


def raw_guards(manager: Any, naming: Naming) -> list[RawGuard]:
    """The leaves of a guard manager, in the order in which they run. Tells `naming` of the modules that it meets."""
    found = dict.fromkeys(_leaves(manager.root, naming))
    for guard in manager.root.get_epilogue_lambda_guards():
        for part in guard.verbose_code_parts():
            aliasing = split_code(split_comment(part)[0], " is ")[1]
            found[RawGuard("OBJECT_ALIASING" if aliasing else "SHAPE", "L", (part,))] = None
    naming.tensors.update(naming.of_text(raw.source) for raw in found if raw.check == "TENSOR_MATCH")
    return sorted(found, key=lambda raw: raw.check == "NATIVE_SHAPE")


def _leaves(manager: Any, naming: Naming) -> Iterator[RawGuard]:
    source = manager.get_source()
    kind = manager.get_type_of_guarded_value() if hasattr(manager, "get_type_of_guarded_value") else None
    if isinstance(kind, type) and issubclass(kind, torch.nn.Module | torch.optim.Optimizer):
        naming.state_roots.add(naming.of_text(source) or source)
    for guard in manager.get_leaf_guards():
        check, parts = type(guard).__name__, tuple(guard.verbose_code_parts())
        # A guard on several values hangs under each of them.
        shared = check in ("NO_TENSOR_ALIASING", "OBJECT_ALIASING", "SYMBOLIC_SHAPE_GUARD", "STORAGE_OVERLAPPING")
        yield RawGuard("NATIVE_SHAPE" if check == "SYMBOLIC_SHAPE_GUARD" else check, "L" if shared else source, parts)
    pairs = manager.get_key_value_managers().values() if hasattr(manager, "get_key_value_managers") else ()
    for child in (*(each for pair in pairs for each in pair if each is not None), *manager.get_child_managers()):
        yield from _leaves(child, naming)
