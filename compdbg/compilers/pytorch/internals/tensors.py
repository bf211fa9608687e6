"""Reads what a real tensor is like."""

from contextlib import AbstractContextManager
from typing import Any

import torch

from compdbg.compilers.pytorch.facts.forms import MARKS, Form, mark_bit

_new: Any = tuple.__new__
_MARK_KEYS = ("_dynamo_", "_has_dynamo_", "_specialize_on")


def is_strided(tensor: Any) -> bool:
    """A sparse or a nested tensor has no plain sizes and strides."""
    return tensor.layout is torch.strided and not (tensor.is_nested or tensor._has_symbolic_sizes_strides)


def is_plain(tensor: Any) -> bool:
    """Whether its form and its values say all about it."""
    dispatches = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    return is_strided(tensor) and not (dispatches or tensor.is_quantized)


def form_of(tensor: Any) -> Form:
    base, own = tensor._base, object.__getattribute__(tensor, "__dict__")
    base = (
        Form(tuple(base.shape), base.stride(), base.storage_offset()) if base is not None and is_strided(base) else None
    )
    marks = own and sum(mark_bit(k, dim) for k in MARKS for dim in own.get(f"_dynamo_{k}_indices", ()) if dim >= 0)
    layout = tuple(tensor.shape), tensor.stride(), tensor.storage_offset(), tensor.dtype, tensor.device
    form: Form = _new(Form, (*layout, tensor.requires_grad, tensor.is_leaf, tensor.is_inference(), marks or 0, base))
    return form


def storage_id(tensor: Any) -> int:
    return int(tensor.untyped_storage()._cdata) if torch._C._has_storage(tensor) else id(tensor)


def version_of(tensor: Any) -> int | None:
    """It grows with each write. A tensor that was made under `inference_mode` has none."""
    return None if tensor.is_inference() else int(tensor._version)


def has_own_storage(tensor: Any) -> bool:
    """Within `vmap` and its like, a tensor only wraps another."""
    return bool(torch._C._has_storage(tensor)) and not torch._C._functorch.is_functorch_wrapped_tensor(tensor)


def is_copied_on_write(tensor: Any) -> bool:
    return bool(torch._C._is_cow_tensor(tensor))


def as_subclass(tensor: Any, kind: type) -> Any:
    """Runs no code of the subclass's."""
    return torch.Tensor._make_subclass(kind, tensor, tensor.requires_grad)


def reduced(tensor: Any, protocol: int) -> Any:
    """As `__reduce_ex__` does, without the tensor's attributes."""
    return torch.Tensor._reduce_ex_internal(tensor, protocol)


def printed_briefly() -> AbstractContextManager[object]:
    return torch._tensor_str.printoptions(threshold=24, edgeitems=2, linewidth=100)  # type: ignore[no-any-return]


def marks_on(tensor: Any) -> dict[str, Any]:
    """The attributes that `mark_dynamic` and its like have given it."""
    return {key: value for key, value in vars(tensor).items() if type(key) is str and key.startswith(_MARK_KEYS)}


def strip_marks(tensor: Any) -> None:
    for key in marks_on(tensor):
        del vars(tensor)[key]


def with_history(tensor: Any) -> tuple[Any, Any]:
    """Makes a tensor the result of an op, which unlike a leaf may be changed in place. The second gets its gradient."""
    leaf = tensor.new_zeros(()).expand(tensor.shape).requires_grad_()
    with torch.enable_grad():
        return _Computed.apply(tensor, leaf), leaf


class _Computed(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, tensor: Any, leaf: Any) -> Any:
        context.mark_dirty(tensor)
        return tensor

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        return None, gradient
