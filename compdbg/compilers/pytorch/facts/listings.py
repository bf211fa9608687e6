"""Finds each kernel in the code that Inductor generated. It needs no torch, so it serves logs too."""

import re
from collections.abc import Mapping, Sequence

from compdbg.model import Kernel, Listing

_BUFFER = re.compile(r"\bbuf\d+\b")


def listing_of(text: str, kernels: Sequence[Kernel]) -> Listing:
    """The generated code, with the lines of each kernel."""
    definitions: dict[str, tuple[int, int]] = {}
    calls: dict[str, list[int]] = {}
    writes: dict[tuple[str, str], int] = {}
    opened: tuple[str, int] | None = None
    for number, line in enumerate(text.split("\n"), 1):
        if opened is not None:
            if line.startswith("'''"):
                definitions[opened[0]], opened = (opened[1], number), None
        elif match := re.match(r"(\w+) = async_compile\.", line):
            opened = (match[1], number)
        elif match := re.match(r"\s+(?:(buf\d+) = )?([\w.]+?)(?:\.run)?\(", line):
            calls.setdefault(match[2], []).append(number)
            if target := re.search(r"out=(?:reinterpret_tensor\()?(buf\d+)", line) or _BUFFER.search(line):
                writes.setdefault((match[2], target[target.lastindex or 0]), number)
    return Listing(text, "python", tuple(_placed(kernel, definitions, calls, writes) for kernel in kernels))


def _placed(
    kernel: Kernel,
    definitions: Mapping[str, tuple[int, int]],
    calls: Mapping[str, list[int]],
    writes: Mapping[tuple[str, str], int],
) -> Kernel:
    if kernel.name in definitions:
        lines = [definitions[kernel.name], *((number, number) for number in calls.get(kernel.name, ()))]
    else:
        found = [writes[kernel.name, buffer] for buffer in kernel.buffers if (kernel.name, buffer) in writes]
        only = calls.get(kernel.name, []) if len(calls.get(kernel.name, ())) == 1 else []
        lines = [(number, number) for number in found or only]
    return Kernel(kernel.name, kernel.kind, kernel.nodes, kernel.buffers, tuple(lines))
