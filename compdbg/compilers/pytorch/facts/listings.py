"""Finds each call of a kernel in the code that Inductor generated. It needs no torch, so it serves logs too."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from compdbg.model import Kernel, Listing

_BUFFER = re.compile(r"\b\w*buf\d+\b")
_DEFINITION = re.compile(r"(\w+) = async_compile\.(\w+)")
_FRAGMENT = re.compile(r"#   %(\w+) :.*= call_function")
_CALL = re.compile(r"\s+(?:\w*buf\d+ = )?([\w.]+?)(?:\.run)?\(")
_LIBRARIES = ("extern_kernels.", "torch.ops.", "aten.")


class _Call(NamedTuple):
    name: str
    line: int
    text: str

    @property
    def lines(self) -> tuple[tuple[int, int], ...]:
        return ((self.line, self.line),)

    def mentions(self, buffers: Sequence[str]) -> bool:
        return not set(re.findall(r"\w+", self.text)).isdisjoint(buffers)


def read_listing(text: str) -> Listing:
    """The calls that the text alone shows: those of generated kernels, and then those of a library's."""
    definitions, calls = _statements(text)
    kernels = []
    for name, defined in definitions.items():
        first, *later = [(*defined.lines, *call.lines) for call in calls.get(name, ())] or [defined.lines]
        # The comment above a definition lists the nodes of the first call only.
        kernels += [replace(defined, lines=first), *(Kernel(name, defined.kind, lines=lines) for lines in later)]
    libraries = (call for name in calls if name.startswith(_LIBRARIES) for call in calls[name])
    for call in sorted(libraries, key=lambda call: call.line):
        kind = "fallback" if call.name.startswith("torch.ops.") else "extern"
        written = re.findall(r"out=(?:reinterpret_tensor\()?(\w*buf\d+)", call.text) or _BUFFER.findall(call.text)
        kernels.append(Kernel(call.name, kind, (), tuple(written[:1]), call.lines))
    return Listing(text, "python", tuple(kernels))


def listing_of(text: str, kernels: Sequence[Kernel]) -> Listing:
    """The code with the lines of each call that Inductor was seen to make. Those of one name come in their order."""
    definitions, calls = _statements(text)
    found: dict[int, _Call] = {}
    for position, kernel in enumerate(kernels):
        # A buffer is written before it is read, so the first call to mention it is the one that writes it.
        if call := next((call for call in calls[kernel.name] if call.mentions(kernel.buffers)), None):
            calls[kernel.name].remove(call)
            found[position] = call
    left: defaultdict[str, list[int]] = defaultdict(list)
    for position, kernel in enumerate(kernels):
        if position not in found:
            left[kernel.name].append(position)
    for name, positions in left.items():
        # A call that writes no buffer is known by its order alone, which holds within one graph.
        if len(positions) == len(calls[name]) and len({kernels[position].subgraph for position in positions}) == 1:
            found.update(zip(positions, calls.pop(name), strict=True))

    def lines(name: str, call: _Call | None) -> tuple[tuple[int, int], ...]:
        return (definitions[name].lines if name in definitions else ()) + (call.lines if call else ())

    seen = [replace(kernel, lines=lines(kernel.name, found.get(position))) for position, kernel in enumerate(kernels)]
    unseen = [
        Kernel(name, defined.kind, lines=lines(name, call))
        for name, defined in definitions.items()
        for call in calls[name]
    ]
    return Listing(text, "python", (*seen, *unseen), exact=True)


def _statements(text: str) -> tuple[dict[str, Kernel], defaultdict[str, list[_Call]]]:
    """The definitions of kernels and the calls of anything, both by name."""
    definitions: dict[str, Kernel] = {}
    calls: defaultdict[str, list[_Call]] = defaultdict(list)
    commented: list[str] = []
    lines = enumerate(text.split("\n"), 1)
    for number, line in lines:
        if match := _DEFINITION.match(line):
            ends = (later for later, within in lines if within.startswith("'''"))
            span = (number, next(ends, number) if "'''" in line else number)
            kind = "cpp" if match[2].startswith("cpp") else "triton"
            definitions[match[1]], commented = Kernel(match[1], kind, tuple(commented), lines=(span,)), []
        elif match := _FRAGMENT.match(line):
            commented.append(match[1])
        elif match := _CALL.match(line):
            calls[match[1]].append(_Call(match[1], number, line))
    return definitions, calls
