"""What a look at one eager call tells the cures."""

import contextlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from types import FrameType
from typing import Any

import torch
from torch._decomp import decomposition_table

from compdbg.compilers.pytorch.judge.tracing import tracing


def plain_options(options: Mapping[str, Any]) -> dict[str, object]:
    backend = options["backend"] if isinstance(options["backend"], str) else None
    return {"backend": backend, "dynamic": options.get("dynamic"), "fullgraph": options.get("fullgraph")}


def blocks_in(target: Any) -> str | None:
    """The path of the list of like layers that holds most of a module's weights."""
    lists = {
        path: sum(weight.numel() for weight in each.parameters())
        for path, each in (target.named_modules() if isinstance(target, torch.nn.Module) else ())
        if isinstance(each, torch.nn.ModuleList | torch.nn.Sequential) and len(each) > 1 == len(set(map(type, each)))
    }
    return max(lists, key=lists.__getitem__, default=None)


def decomposable(ops: Iterable[str | None]) -> frozenset[str]:
    return frozenset(map(str, decomposition_table)).intersection(filter(None, ops))


@contextlib.contextmanager
def variables_seen(files: Collection[str], found: dict[tuple[str, int], dict[str, str]]) -> Iterator[None]:
    """Fills `found` as `EagerRun.variables` has it."""

    def look(frame: FrameType) -> None:
        kinds = found.setdefault((frame.f_code.co_filename, frame.f_lineno), {})
        for name, value in frame.f_locals.items():
            if type(value) is int:
                kinds.setdefault(name, "int")
            elif isinstance(value, torch.Tensor) and value.layout is torch.strided and not value.is_contiguous():
                kinds[name] = "strided"

    with tracing(files, look):
        yield
