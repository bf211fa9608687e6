"""What an AOTInductor package assumes of its inputs. Its C++ source has checks for that, which are off by default."""

import math
import re
import zipfile
from dataclasses import dataclass
from typing import Any

_CHECK = re.compile(r"static void check_input_\d+\(.*?\n\}", re.DOTALL)


@dataclass(frozen=True)
class AssumedInput:
    dtype: str
    sizes: dict[int, int]
    """Like the others, by dimension, and only where it is a constant."""
    bounds: dict[int, tuple[int, float]]
    strides: dict[int, int]
    reads_strides: bool
    """The code takes some stride from the input. Otherwise each follows from the sizes."""

    def other_form(self, tensor: Any) -> str | None:
        """Words for a dtype or a size that does not fit."""
        if (dtype := str(tensor.dtype).removeprefix("torch.")) != self.dtype:
            return f"has the dtype `{dtype}`, and the package was compiled for `{self.dtype}`"
        if tensor.dim() < (rank := max((*self.sizes, *self.bounds, *self.strides), default=-1) + 1):
            return f"has {tensor.dim()} dimensions, and the package was compiled for {rank}"
        for dim, size in enumerate(tensor.shape):
            least, most = self.bounds.get(dim, (0, math.inf))
            if size != self.sizes.get(dim, size):
                return f"has the size {size} in dimension {dim}, and the package was compiled for {self.sizes[dim]}"
            # Every dynamic size has 2 for its lower bound, and export lets 0 and 1 through all the same.
            if size > most or (least > 2 and size < least):
                bound = f"at most {most}" if size > most else f"at least {least}"
                return f"has the size {size} in dimension {dim}, and the package was compiled for {bound}"
        return None

    def other_strides(self, tensor: Any) -> tuple[int, ...] | None:
        """The strides that a tensor of its sizes would need, if it has others."""
        dims = sorted(range(tensor.dim()), key=lambda dim: (self.strides.get(dim, math.inf), -dim))
        needed, span = dict(self.strides), 1
        for dim in dims:
            needed.setdefault(dim, tensor.stride(dim) if self.reads_strides else span)
            span = max(span, needed[dim] * tensor.size(dim))
        wrong = [dim for dim in dims if tensor.size(dim) > 1 and tensor.stride(dim) != needed[dim]]
        # Of strides that are not constants, only the order is not known. It does not matter for one with gaps.
        is_sure = any(dim in self.strides for dim in wrong) or (wrong and _has_gaps(tensor))
        return tuple(needed[dim] for dim in range(tensor.dim())) if is_sure and tensor.numel() else None


def _has_gaps(tensor: Any) -> bool:
    """Or overlaps."""
    span = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return bool(span != tensor.numel())


def assumed_inputs(package: str, model: str) -> list[AssumedInput]:
    """For each tensor among its inputs. It is empty for a package without its source."""
    with zipfile.ZipFile(package) as archive:
        names = [each for each in archive.namelist() if re.search(rf"/{re.escape(model)}/[^/]*wrapper\.cpp$", each)]
        source = archive.read(names[0]).decode(errors="replace") if names else ""
    return [_assumed(check, source) for check in _CHECK.findall(source)]


def _assumed(check: str, source: str) -> AssumedInput:
    def numbers(pattern: str) -> dict[int, int]:
        return {int(each["dim"]): int(each["value"]) for each in re.finditer(pattern, check)}

    name, dtype = re.findall(r"(\w+)_expected_dtype = aoti_torch_dtype_(\w+)\(", check)[0]
    least, most = (numbers(rf"_size\[(?P<dim>\d+)\] {sign} (?P<value>\d+)\)") for sign in "<>")
    return AssumedInput(
        dtype,
        numbers(r"\((?P<value>\d+) != \w+_size\[(?P<dim>\d+)\]\)"),
        {dim: (least.get(dim, 0), most.get(dim, math.inf)) for dim in {*least, *most}},
        numbers(r"\((?P<value>\d+) != \w+_stride\[(?P<dim>\d+)\]\)"),
        re.search(rf"int64_t \w+ = {name}_stride\[", source) is not None,
    )
