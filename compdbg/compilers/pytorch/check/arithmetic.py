"""Other ways to do eager mode's arithmetic, which show how much of a difference rounding can explain."""

import functools
import re
from typing import Any

import torch

from compdbg.compilers.pytorch.internals import kernel_flags
from compdbg.compilers.pytorch.internals.dispatcher import TorchDispatchMode
from compdbg.compilers.pytorch.internals.leaves import tensors_in
from compdbg.compilers.pytorch.internals.tensors import storage_id
from compdbg.compilers.pytorch.internals.trees import tree_map_only

_aten = torch.ops.aten
_UNINITIALIZED = (_aten.empty, _aten.empty_like, _aten.empty_strided, _aten.new_empty, _aten.new_empty_strided)
_NOISE = {
    torch.bfloat16: (torch.int16, 2),
    torch.float16: (torch.int16, 2),
    torch.float32: (torch.int32, 6),
    torch.float64: (torch.int64, 24),
}
"""For each type, the integer of its width, and how many of its last bits count as noise."""
_AT_ONCE = 1 << 20
"""So many elements get their noise together, which takes ten times their memory."""
_PRODUCT = re.compile(
    r"_?(?:(?:add|addb|b|badd)?mm_?$|addmm_activation|grouped_mm|matmul|linear|bilinear|trilinear|einsum|tensordot"
    r"|euclidean_dist|cdist|scaled_dot_product|native_multi_head_attention|transformer_encoder_layer)"
)
_CONVOLUTION = re.compile(r"_?(?:cudnn_|mkldnn_)?(?:conv(?:\dd|_transpose|olution)|rnn|lstm|gru)")
"""The ops whose kernels may round their float32 operands to TF32 or bfloat16."""


def noise_level(dtype: Any) -> float:
    """The largest relative change that `Noisy` makes to one value."""
    return float(torch.finfo(dtype).eps * 2 ** _NOISE.get(dtype, (None, 0))[1])


class Arithmetic(TorchDispatchMode):  # type: ignore[misc]
    """It works below autograd, so it covers the backward pass too."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self.may_defer = True
        self.deferred: set[int] = set()
        """The storages of the inputs that are converted anew for each op that reads them."""

    def defer(self, tensor: Any) -> Any:
        """In the place of `convert`, for weights that would take too much memory if all were converted at once."""
        self.deferred.add(storage_id(tensor))
        return tensor

    def _refuse_deferred_writes(self, op: Any, args: Any, kwargs: Any) -> None:
        """Such a write would go to a copy, and be lost."""
        if self.deferred and hasattr(op, "_schema"):
            written = tensors_in(written_by(op, args, kwargs or {}))
            if not self.deferred.isdisjoint(map(storage_id, written)):
                raise RuntimeError(f"{op} writes to an input that was not converted")

    def convert(self, tensor: Any) -> Any:
        """A copy of an input, as this arithmetic holds it."""
        raise NotImplementedError


class Wide(Arithmetic):
    """Computes everything in float64, whatever the code casts to."""

    def convert(self, tensor: Any) -> Any:
        return tensor.to(torch.float64 if tensor.is_floating_point() else tensor.dtype, copy=True)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if _is_view(op) and op is not _aten.lift_fresh.default:
            return op(*args, **(kwargs or {}))
        self._refuse_deferred_writes(op, args, kwargs)
        args, kwargs = tree_map_only((torch.Tensor, torch.dtype), _widened, (args, kwargs or {}))
        return tree_map_only(torch.Tensor, _widened, op(*args, **kwargs))


def _widened(value: Any) -> Any:
    if isinstance(value, torch.dtype):
        return torch.float64 if value.is_floating_point else value
    return value.double() if value.is_floating_point() else value


class Noisy(Arithmetic):
    """Replaces the last bits of every result, as another order of operations would.

    The new bits are a function of the others, so equal values stay equal and a value that is only moved is not changed
    again: `x == x.max()` still holds somewhere. An odd seed errs the other way from the even one before it.
    """

    def __init__(self, seed: int) -> None:
        super().__init__()
        self._seed = seed

    def convert(self, tensor: Any) -> Any:
        if tensor.is_complex() and not tensor.is_conj():
            return torch.view_as_complex(self.convert(torch.view_as_real(tensor)))
        if tensor.dtype not in _NOISE or tensor.layout is not torch.strided or tensor.is_nested:
            return tensor.clone()
        return self._scrambled(tensor, _NOISE[tensor.dtype][1], 0.125 / torch.finfo(tensor.dtype).eps)

    def _as_read(self, tensor: Any) -> Any:
        return self.convert(tensor) if storage_id(tensor) in self.deferred else tensor

    def _scrambled(self, tensor: Any, bits: int, exact_below: float, biased: bool = False) -> Any:
        """Whole numbers below `exact_below` stay as they are. If `biased`, all others move the same way."""
        if tensor.numel() > _AT_ONCE:
            whole = torch.empty_like(tensor)
            dim = max((dim for dim, size in enumerate(tensor.shape) if size > 1), key=tensor.stride)
            step = max(1, _AT_ONCE * tensor.size(dim) // tensor.numel())
            for part, place in zip(tensor.split(step, dim), whole.split(step, dim), strict=True):
                place.copy_(self._scrambled(part, bits, exact_below, biased))
            return whole
        integer, mask = _NOISE[tensor.dtype][0], (1 << bits) - 1
        kept = tensor.view(integer).long() >> bits
        mixed = (kept + self._seed // 2 * 0x632BE5AB) * 0x2545F4914F6CDD1D
        low = 0 if biased else ((mixed ^ (mixed >> 29)) * 0x1B03738712FAD5C9 >> 32) & mask
        noisy = (kept << bits | (mask - low if self._seed % 2 else low)).to(integer).view(tensor.dtype)
        counted = (tensor == tensor.round()) & (tensor.abs() < exact_below)
        return torch.empty_like(tensor).copy_(torch.where(counted | ~tensor.isfinite(), tensor, noisy))

    def _garbage(self, dtype: Any) -> float:
        """What uninitialized memory holds in this run. Between them, the runs span all that it could."""
        if not dtype.is_floating_point:
            return self._seed % 2
        return (torch.nan, 1, torch.finfo(dtype).max, torch.finfo(dtype).min)[self._seed % 4]

    def _as_operand(self, convolution: bool, tensor: Any) -> Any:
        """Either side may use TF32 alone. Some kernels cut the bits off, an error that no long sum averages out."""
        plain = tensor.dtype is torch.float32 and tensor.layout is torch.strided and not tensor.is_nested
        bits = kernel_flags.dropped_bits(tensor.device.type, convolution) if plain else 0
        return self._scrambled(tensor, bits, 2 ** (24 - bits), biased=self._seed < 2) if bits else tensor

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = op.__name__.partition(".")[0]
        if self.deferred and not _is_view(op):
            self._refuse_deferred_writes(op, args, kwargs)
            args, kwargs = tree_map_only(torch.Tensor, self._as_read, (args, kwargs))
        if (convolution := bool(_CONVOLUTION.match(name))) or _PRODUCT.match(name):
            first = int(name.endswith("_"))
            rounded = tree_map_only(torch.Tensor, functools.partial(self._as_operand, convolution), args[first:])
            args = (*args[:first], *rounded)
        result = op(*args, **(kwargs or {}))
        if _is_view(op) or not hasattr(op, "_schema"):
            return result
        if op.overloadpacket in _UNINITIALIZED:
            return result.fill_(self._garbage(result.dtype))
        if op._schema.is_mutable:
            written = args[0] if args and op._schema.arguments[0].is_write else ()
            tree_map_only(torch.Tensor, lambda tensor: tensor.copy_(self.convert(tensor)), written)
            return result
        return tree_map_only(torch.Tensor, self.convert, result)


def written_by(op: Any, args: Any, kwargs: dict[str, Any]) -> list[Any]:
    """The arguments that an op changes. Batch norm's schema does not own up to its running statistics."""
    parameters = op._schema.arguments
    given = dict(zip((parameter.name for parameter in parameters), args, strict=False)) | kwargs
    return [given.get(each.name) for each in parameters if each.is_write or each.name.startswith("running_")]


def _is_view(op: Any) -> bool:
    return bool(getattr(op, "is_view", False)) or torch.Tag.inplace_view in getattr(op, "tags", ())
