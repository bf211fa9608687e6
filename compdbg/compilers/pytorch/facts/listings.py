"""Finds each kernel in the code that Inductor generated. It needs no torch, so it serves logs too."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from compdbg.model import Kernel, Listing

_BUFFER = re.compile(r"\b\w*buf\d+\b")
_DEFINITION = re.compile(r"^(\w+) = async_compile\.(triton|cpp)", re.MULTILINE)
_FRAGMENT = re.compile(r"^#   %(\w+) :.*= call_function", re.MULTILINE)
_CALL = re.compile(r"\s+(?:\w*buf\d+ = )?([\w.]+?)(?:\.run)?\(")
_LIBRARIES = ("extern_kernels.", "torch.ops.", "aten.")


def kernels_in(text: str) -> list[Kernel]:
    """Those that the text alone shows: each definition, and then each call of a library's, with its line."""
    kernels, start = [], 0
    for match in _DEFINITION.finditer(text):
        # The comment above a Triton kernel lists its nodes.
        kernels.append(Kernel(match[1], match[2], tuple(_FRAGMENT.findall(text, start, match.start()))))
        start = match.end()
    for span, name, buffer in _statements(text):
        if name.startswith(_LIBRARIES):
            kind = "fallback" if name.startswith("torch.ops.") else "extern"
            kernels.append(Kernel(name, kind, (), (buffer,) if buffer else (), (span,)))
    return kernels


def listing_of(text: str, kernels: Sequence[Kernel]) -> Listing:
    """The generated code, with the lines of each kernel."""
    spans: dict[str, list[tuple[int, int]]] = {}
    writes: dict[tuple[str, str | None], tuple[int, int]] = {}
    for span, name, buffer in _statements(text):
        spans.setdefault(name, []).append(span)
        writes.setdefault((name, buffer), span)
    return Listing(text, "python", tuple(_placed(each, spans.get(each.name, []), writes) for each in kernels))


def _statements(text: str) -> Iterator[tuple[tuple[int, int], str, str | None]]:
    """The lines and the name of each definition and each call, and the buffer that a call writes."""
    opened: tuple[str, int] | None = None
    for number, line in enumerate(text.split("\n"), 1):
        if opened is not None:
            if line.startswith("'''"):
                yield (opened[1], number), opened[0], None
                opened = None
        elif match := re.match(r"(\w+) = async_compile\.", line):
            opened = (match[1], number)
        elif match := _CALL.match(line):
            target = re.search(r"out=(?:reinterpret_tensor\()?(\w*buf\d+)", line) or _BUFFER.search(line)
            yield (number, number), match[1], target[target.lastindex or 0] if target else None


def _placed(
    kernel: Kernel, spans: Sequence[tuple[int, int]], writes: Mapping[tuple[str, str | None], tuple[int, int]]
) -> Kernel:
    if kernel.kind in ("extern", "fallback"):
        found = [writes[kernel.name, buffer] for buffer in kernel.buffers if (kernel.name, buffer) in writes]
        spans = kernel.lines or found or (spans if len(spans) == 1 else ())
    return replace(kernel, lines=tuple(spans))
