"""torch's operators, the modes that they run under, and autograd's engine."""

from contextlib import AbstractContextManager
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

__all__ = ["TorchDispatchMode"]

OPERATORS = (torch._ops.OpOverload, torch._ops.OpOverloadPacket)


def without_torch_functions() -> AbstractContextManager[object]:
    """Keeps the `__torch_function__` of the user's modes and subclasses from running."""
    return torch._C.DisableTorchFunction()  # type: ignore[no-any-return]


def without_dispatch_modes() -> AbstractContextManager[object]:
    return _disable_current_modes()  # type: ignore[no-any-return]


def without_autocast() -> AbstractContextManager[object]:
    return torch._C._DisableAutocast()  # type: ignore[no-any-return]


def aten_names() -> set[str]:
    return {name[6:].partition(".")[0] for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::")}


def path_within_torch(value: Any) -> str | None:
    """That of an operator, or of a namespace of operators."""
    kind = type(value)
    if issubclass(kind, OPERATORS):
        return f"ops.{value}"
    if issubclass(kind, torch._ops.HigherOrderOperator):
        return f"ops.higher_order.{value.name()}"
    if issubclass(kind, torch._ops._OpNamespace | torch._ops._Ops):
        return str(value.__name__).removeprefix("torch.")
    return None


def is_custom(target: Any) -> bool:
    """Whether it is an operator that is not one of torch's own."""
    return isinstance(target, OPERATORS) and str(target).partition(".")[0] not in ("aten", "prims", "prim", "inductor")


def schema_of(op: Any) -> Any:
    return op._schema


def custom_op_name(value: Any) -> str | None:
    """That of what `torch.library.custom_op` has made."""
    return str(value._qualname) if issubclass(type(value), torch._library.custom_ops.CustomOpDef) else None


def custom_op_named(name: str) -> Any:
    return torch._library.custom_ops.OPDEFS.get(name)


def running_autograd_node() -> Any:
    return torch._C._current_autograd_node()


def next_autograd_number() -> int:
    return int(torch.autograd._get_sequence_nr())
