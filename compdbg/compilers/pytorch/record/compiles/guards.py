"""Reads the guards of a compile from its cache entry."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from compdbg.compilers.pytorch.facts.guard_text import RawGuard, raw_guard
from compdbg.compilers.pytorch.facts.naming import Naming
from compdbg.compilers.pytorch.internals.scopes import Scope


def raw_guards(manager: Any, naming: Naming, scope: Scope | None = None) -> list[RawGuard]:
    """The leaves of a guard manager, in the order in which they run. Tells `naming` of the modules that it meets.

    `scope` is the frame that it was just made for, where that is at hand.
    """
    last = (part for guard in manager.root.get_epilogue_lambda_guards() for part in guard.verbose_code_parts())
    return [
        *dict.fromkeys([*_leaves(manager.root, naming, scope), *(raw_guard("", "", (part,), True) for part in last)])
    ]


def _leaves(manager: Any, naming: Naming, scope: Scope | None) -> Iterator[RawGuard]:
    source = manager.get_source()
    kind = manager.get_type_of_guarded_value() if hasattr(manager, "get_type_of_guarded_value") else None
    if isinstance(kind, type) and issubclass(kind, torch.nn.Module | torch.optim.Optimizer):
        naming.state_roots.add(naming.of_text(source) or source)
    for guard in manager.get_leaf_guards():
        yield raw_guard(type(guard).__name__, source, tuple(guard.verbose_code_parts()))
    if scope is not None and hasattr(manager, "get_key_value_managers"):
        # The manager of a dict that is read in order checks its length by itself, and does not tell which it needs.
        with contextlib.suppress(LookupError, TypeError):
            yield RawGuard("DICT_LENGTH", source, (f"len({source}) == {dict.__len__(scope.look_up(source))}",))
    pairs = manager.get_key_value_managers().values() if hasattr(manager, "get_key_value_managers") else ()
    for child in (*(each for pair in pairs for each in pair if each is not None), *manager.get_child_managers()):
        yield from _leaves(child, naming, scope)


def grad_mode_of(manager: Any) -> dict[str, bool]:
    """An older torch does not say which mode a guard needs, so both are tried. Empty if other global state differs."""
    guards = [each for each in manager.root.get_leaf_guards() if type(each).__name__ == "GLOBAL_STATE"]
    for mode in (True, False) if guards else ():
        with torch.set_grad_enabled(mode):
            if guards[0]({}):
                return {"grad_enabled": mode}
    return {}
