"""Puts what a program saves in a binary file into lines of text, which are then compared like those that it prints."""

import hashlib
import io
import string
import sys
import zipfile
from collections.abc import Iterator
from typing import Any

import torch

from compdbg.compilers.pytorch.check.whole_call import numbers_in
from compdbg.compilers.pytorch.internals.leaves import ends_of
from compdbg.compilers.pytorch.internals.tensors import is_strided
from compdbg.compilers.pytorch.runner.copy import samples

_PARTS = 8
"""A tensor is summed in so many, which keeps a change of a few elements from being lost among the others."""
_LETTERS = str.maketrans(string.digits, "ghijklmnop")
"""A digest must not read as numbers, which may differ by rounding."""


def values_as_text(saved: Any) -> str:
    saved = saved.state_dict() if isinstance(saved, torch.nn.Module) else saved
    lines = [(path, " ".join(_figures(value))) for path, value in numbers_in(saved)]
    lines += [(path, repr(end)) for path, end, *_ in ends_of(saved) if type(end) is str]
    return "".join(f"{path or 'value'}: {text}\n" for path, text in lines)


def bytes_as_text(content: bytes) -> str:
    """NumPy's files by their values. Any other is only known to be the same if all its bytes are."""
    numpy = sys.modules.get("numpy")
    if numpy and content.startswith((b"\x93NUMPY", b"PK")):
        try:
            loaded = numpy.load(io.BytesIO(content))
            if text := values_as_text(loaded if isinstance(loaded, numpy.ndarray) else dict(loaded)):
                return text
        except (ValueError, EOFError, zipfile.BadZipFile):
            pass
    return hashlib.sha256(content).hexdigest().translate(_LETTERS)


def _figures(value: Any) -> Iterator[str]:
    """A tensor of no dimensions counts as its number, as a learning rate may be either."""
    if type(value) is torch.Tensor and value.dim() == 0 and not (value.is_meta or value.is_complex()):
        value = value.item()
    if not isinstance(value, torch.Tensor):
        yield f"{value:.4e}" if isinstance(value, float) else str(int(value))
        return
    yield f"{value.dtype} {list(value.shape)}"
    tensor = value.detach().to_local() if samples.is_distributed(value) else value.detach()
    if type(tensor) is not torch.Tensor or tensor.is_meta or tensor.is_quantized or not is_strided(tensor):
        return
    for part in (torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor).flatten().chunk(_PARTS):
        numbers = part.to("cpu", torch.float64)
        # The weights tell an order from another. The signs are kept apart, since a sum that cancels is mostly rounding.
        weighted = numbers * (1 + torch.arange(len(numbers), dtype=torch.float64, device="cpu").mul(0.618).frac())
        yield from (f"{float(side.clamp(min=0).sum()):.4e}" for side in (weighted, -weighted))
