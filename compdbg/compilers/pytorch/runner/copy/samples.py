"""Keeps a corner of a tensor, and makes tensors of any size from it."""

import math
import random
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch

from compdbg.compilers.pytorch.facts.forms import Form
from compdbg.compilers.pytorch.internals.dispatcher import without_dispatch_modes, without_torch_functions
from compdbg.compilers.pytorch.internals.tensors import with_history
from compdbg.compilers.pytorch.runner.copy.program import Arrival
from compdbg.compilers.pytorch.runner.copy.transfers import Transfer
from compdbg.errors import CompdbgError


class Corner(NamedTuple):
    shape: tuple[int, ...]
    start: int
    """Where its bytes lie among the values that were kept."""
    kind: str
    """What a stand-in has to be like: `signed`, `positive`, `weight`, `zero` or `one`."""


@contextmanager
def unobserved() -> Iterator[None]:
    """Keeps our own work on tensors from the user's modes and tensor subclasses."""
    with without_torch_functions(), without_dispatch_modes():
        yield


def take_corner(tensor: Any, limit: int, values: bytearray, arriving: list[Arrival]) -> Corner:
    """Appends at most `limit` bytes of the tensor to `values`. Halving the longest side leaves some of every side.

    To read a device's memory would make the program wait for it. So those bytes only get their room, and arrive later.
    """
    shape = list(tensor.shape)
    while math.prod(shape) > max(limit // tensor.element_size(), 1):
        longest = shape.index(max(shape))
        shape[longest] = (shape[longest] + 1) // 2
    if not math.prod(shape) or tensor.is_meta or (tensor.is_cuda and torch.cuda.is_current_stream_capturing()):
        return Corner(tuple(shape), -1, "signed")
    buffer = bytearray(math.prod(shape) * tensor.element_size())
    part, is_weight = tensor.detach()[tuple(slice(size) for size in shape)], isinstance(tensor, torch.nn.Parameter)
    if (fetch := _sent_home(part)) is not None:
        arriving.append(Arrival(len(values), fetch))
        kind = "weight" if is_weight and part.dim() > 1 else "positive" if part.is_floating_point() else "one"
    else:
        kind = _kind(torch.frombuffer(buffer, dtype=tensor.dtype).view(shape).copy_(part), is_weight)
    corner = Corner(tuple(shape), len(values), kind)
    values += buffer
    return corner


def _sent_home(part: Any) -> Callable[[bool], bytes | None] | None:
    return Transfer(part).fetch if part.is_cuda else None


def _kind(values: Any, is_weight: bool) -> str:
    if values.is_complex():
        return "signed"
    least, most = map(float, values.reshape(-1)[:4096].to(torch.float64).aminmax())
    if values.is_floating_point():
        return "positive" if least >= 0 else "weight" if is_weight else "signed"
    return "one" if least > 0 or most == 1 or (values.dtype is torch.bool and values.any()) else "zero"


def corner_values(corner: Corner, dtype: Any, values: bytes | None) -> Any:
    if values is None or corner.start < 0:
        return stand_in(corner.shape, dtype, corner.kind)
    end = corner.start + math.prod(corner.shape) * dtype.itemsize
    return torch.frombuffer(bytearray(values[corner.start : end]), dtype=dtype).view(corner.shape)


def stand_in(shape: Sequence[int], dtype: Any, kind: str = "signed") -> Any:
    """Values that are valid wherever the real ones were: as indices, divisors, probabilities or masks."""
    if not (dtype.is_floating_point or dtype.is_complex):
        return torch.full(shape, kind == "one" or (dtype is torch.bool and kind != "zero"), dtype=dtype, device="cpu")
    noise = _noise(shape)
    if kind == "positive":
        return (0.05 + 0.9 * noise).to(dtype)
    return ((2 * noise - 1) * (max(shape[-1], 1) ** -0.5 if kind == "weight" and shape else 2)).to(dtype)


def differentiable(results: Iterable[Any]) -> list[Any]:
    """Those among a call's results that a backward pass can start from, each once."""
    return [*{id(result): result for result in results if getattr(result, "requires_grad", False)}.values()]


def gradients_for(outputs: Sequence[Any]) -> list[Any]:
    return [
        torch.ones_like(output) if is_distributed(output) else stand_in(output.shape, output.dtype).to(output.device)
        for output in outputs
    ]


def is_distributed(tensor: Any) -> bool:
    return isinstance(tensor, getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", ()))


def seed() -> None:
    """`torch.manual_seed` would take longer than most calls, on the devices that are not in use."""
    torch.default_generator.manual_seed(0)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed_all(0)
    random.seed(0)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(0)


def generators() -> int:
    """Where the random generators stand. Only hashes of numbers are the same in every process."""
    states = [torch.get_rng_state(), *(torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else ())]
    numpy = sys.modules.get("numpy")
    others = random.getstate()[1], numpy.random.get_state()[2] if numpy else 0
    return hash((*(tuple(state.view(torch.int64).tolist()) for state in states), others))


def _noise(shape: Sequence[int]) -> Any:
    generator = torch.Generator().manual_seed(math.prod(shape))
    return torch.rand(tuple(shape), generator=generator, dtype=torch.float32, device="cpu")


def tiled(values: Any, shape: Sequence[int], vary: bool = False) -> Any:
    """Repeats or cuts the values, so that token ids and masks stay valid.

    `vary` changes repeated measurements a little: exact copies would tie in a sort, and hide a wrong index.
    """
    if not values.numel():
        return stand_in(shape, values.dtype)
    grows = any(size > old for size, old in zip(shape, values.shape, strict=True))
    measured = vary and grows and values.is_floating_point() and values.element_size() > 1
    measured = measured and bool((values != values.round()).any())
    is_mask = vary and values.dim() > 0 and shape[-1] < values.shape[-1] and _is_mask(values)
    for dim in sorted(range(len(shape)), key=lambda dim: shape[dim] / values.shape[dim]):
        if shape[dim] <= values.shape[dim]:
            values = values.narrow(dim, 0, shape[dim])
        else:
            values = values.index_select(dim, torch.arange(shape[dim], device=values.device) % values.shape[dim])
    if is_mask and shape[-1]:
        # Of a row that was padded on the left, only the padding may be left.
        values = values.clone()
        values[..., -1] |= ~values.any(-1) if values.dtype is torch.bool else (values.sum(-1) == 0).to(values.dtype)
    return values * (1 - _noise(shape) / 16).to(values) if measured else values


def _is_mask(values: Any) -> bool:
    """It holds only zeros and ones, and lets something through in every row."""
    if values.dtype not in (torch.bool, torch.uint8, torch.int32, torch.int64):
        return False
    return bool(((values == 0) | (values == 1)).all() and values.any(-1).all())


def new_storage(device: Any) -> Any:
    """An empty one, which grows to hold the tensors that are built in it."""
    _require(device)
    return torch.UntypedStorage(0, device=device)


def _require(device: Any) -> None:
    """Another device would compile other code, and that would say nothing about the recorded one."""
    device = torch.device(device)
    count = 1 if device.type in ("cpu", "meta") else torch.get_device_module(device).device_count()
    if (device.index or 0) >= count:
        raise CompdbgError(
            f"this recording was made on {device}, and running it needs that GPU, which this machine lacks; "
            "its findings and `whatif` work here"
        )


def _make_room(storage: Any, needed: int) -> None:
    """Doubling keeps the cost linear where many weights lie one after another in a flat buffer."""
    if (had := storage.nbytes()) < needed:
        if not storage.resizable():
            storage._swap_data_ptr_(storage.clone())
        storage.resize_(max(needed, 2 * had))
        torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)[had:].zero_()


def build(form: Form, values: Any = None, base: Any = None, vary: bool = False, storage: Any = None) -> Any:
    """A tensor of this form: a view of `base`, or else one that lies in `storage`. Without values it holds zeros."""
    with torch.inference_mode(form.inference), torch.enable_grad():
        if base is not None:
            storage = base.untyped_storage()
        elif storage is None:
            storage = new_storage(form.device)
        _make_room(storage, form.extent * form.dtype.itemsize)
        tensor = torch.empty(0, dtype=form.dtype, device=form.device)
        tensor.set_(storage, form.offset, form.shape, form.stride)
        if values is not None and all(form.shape):
            # A broadcast dimension holds one element, however long it is.
            stored = [size if step else 1 for size, step in zip(form.shape, form.stride, strict=True)]
            tensor.as_strided(stored, form.stride, form.offset).copy_(tiled(values, stored, vary))
        if base is not None:
            with torch.set_grad_enabled(form.requires_grad):
                tensor = base.as_strided(form.shape, form.stride, form.offset)
        if not form.requires_grad or tensor.requires_grad:
            return tensor
        if form.is_leaf:
            return tensor.requires_grad_()
        return with_history(tensor)[0]
