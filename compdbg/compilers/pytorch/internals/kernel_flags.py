"""The global flags by which torch chooses its kernels and their precision, as `torch.backends` sets them."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import torch

Flags = tuple[tuple[str, Any], ...]
"""Names and values, in the order in which they are set."""

_PAIRED = (
    *("float32_matmul_precision", "cudnn_allow_tf32", "onednn_allow_tf32"),
    *("cudnn_enabled", "cudnn_benchmark", "cudnn_deterministic"),
    *("mkldnn_enabled", "mkldnn_deterministic", "nnpack_enabled"),
    *("cublas_allow_fp16_reduced_precision_reduction", "cublas_allow_bf16_reduced_precision_reduction"),
    *("cublas_allow_fp16_accumulation", "math_sdp_allow_fp16_bf16_reduction", "sdp_priority_order"),
    "deterministic_fill_uninitialized_memory",
)
"""Each has a `_get_` and a `_set_` in `torch._C`."""
_ATTENTION = ("flash", "mem_efficient", "math", "cudnn", "overrideable")
_PRECISIONS = (
    *(("generic", "all"), ("cuda", "all"), ("mkldnn", "all")),
    *((backend, op) for backend in ("cuda", "mkldnn") for op in ("matmul", "conv", "rnn")),
)
"""Each inherits from those before it, and the older flags for TF32 set some of them."""
_DROPPED = {"tf32": 13, "high": 13, "bf16": 16, "medium": 16}


@functools.cache
def _accessors() -> dict[str, tuple[Callable[[], Any], Callable[..., Any]]]:
    """Those that this torch has."""
    names: dict[str, tuple[str, ...]] = {name: (f"_get_{name}", f"_set_{name}") for name in _PAIRED}
    names |= {f"sdp.{name}": (f"_get_{name}_sdp_enabled", f"_set_sdp_use_{name}") for name in _ATTENTION}
    names |= {".".join(key): ("_get_fp32_precision_getter", "_set_fp32_precision_setter", *key) for key in _PRECISIONS}
    found: dict[str, tuple[Callable[[], Any], Callable[..., Any]]] = {
        name: (functools.partial(getattr(torch._C, get), *key), functools.partial(getattr(torch._C, put), *key))
        for name, (get, put, *key) in names.items()
        if hasattr(torch._C, get) and hasattr(torch._C, put)
    }
    found["mha_fastpath"] = (torch.backends.mha.get_fastpath_enabled, torch.backends.mha.set_fastpath_enabled)
    found["deterministic"] = (
        lambda: (torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()),
        lambda on, warn_only: torch._C._set_deterministic_algorithms(on, warn_only=warn_only),
    )
    return found


def _read(name: str) -> Any:
    """None if this torch lacks it. An older flag for TF32 also refuses to be read where a newer one contradicts it."""
    with contextlib.suppress(RuntimeError, KeyError):
        return _accessors()[name][0]()
    return None


def current() -> Flags:
    return tuple((name, value) for name in _accessors() if (value := _read(name)) is not None)


def apply(flags: Flags) -> None:
    """Sets those that differ. Flags from another version of torch count as far as they have the same form."""
    for name, value in flags:
        if name in _accessors() and (now := _read(name)) != value and type(now) in (type(value), type(None)):
            _accessors()[name][1](*(value if isinstance(value, tuple) else [value]))


def dropped_bits(device: str, convolution: bool) -> int:
    """How many of a float32 operand's last bits a matrix product or a convolution is allowed to ignore."""
    backend = "cuda" if device == "cuda" else "mkldnn"
    # A compiler may turn a convolution into a matrix product.
    allowed = [_read(f"{backend}.matmul") or _read("float32_matmul_precision")]
    if convolution:
        older = "tf32" if device == "cuda" and _read("cudnn_allow_tf32") else None
        allowed += [_read(f"{backend}.{op}") or older for op in ("conv", "rnn")]
    return max(_DROPPED.get(each, 0) for each in allowed)
