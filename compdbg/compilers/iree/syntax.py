"""MLIR's ops as plain data, and their generic form, in which every op is spelled alike and has all its types."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

Shape = tuple[int | None, ...]
"""None stands for `?`."""

Pins = Mapping[tuple[str, int], int]
"""Concrete sizes, by value and dimension."""

STRING = r'"[^"\\\n]*(?:\\.[^"\\\n]*)*"'
VALUE = r"%[\w$.-]+(?:#\d+)?"
_TOKEN = re.compile(rf"{STRING}|->|>=|<=|[()\[\]{{}}<>,]|(?<= ):(?= )")
_TORCH = re.compile(r"(!torch\.v?tensor<\[)([\d?,]*)(\],(.+)>)")
_BUILTIN = re.compile(r"((?:tensor|memref|vector)<)((?:(?:\d+|\?)x)*)(([a-z!][^,]*?)(?:, .*)?>)")
_PLACE = re.compile(rf"({STRING}):(\d+):(\d+)")


@dataclass
class SsaValue:
    name: str
    """Unique in its program, such as `%v3` or, for one of several results, `%v3_1`."""
    type: str
    location: str = ""


@dataclass
class Block:
    label: str
    arguments: list[SsaValue] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)


@dataclass(eq=False)
class Op:
    name: str
    operands: list[SsaValue] = field(default_factory=list)
    results: list[SsaValue] = field(default_factory=list)
    properties: dict[str, str] = field(default_factory=dict)
    attributes: dict[str, str] = field(default_factory=dict)
    regions: list[list[Block]] = field(default_factory=list)
    location: str = ""
    successors: list[str] = field(default_factory=list)

    def walk(self) -> Iterator[Op]:
        """Itself, then all that it holds."""
        yield self
        for block in self.blocks():
            for op in block.ops:
                yield from op.walk()

    def blocks(self) -> list[Block]:
        return [block for region in self.regions for block in region]

    def settings(self) -> dict[str, str]:
        return self.properties | self.attributes

    @property
    def title(self) -> str:
        """Its name; for an op that only wraps another's name, as ONNX's are imported, that name."""
        return self.settings().get("name", self.name).strip('"') if self.name == "torch.operator" else self.name

    @property
    def symbol(self) -> str | None:
        return self.settings().get("sym_name", "").strip('"') or None

    @property
    def is_function(self) -> bool:
        return "function_type" in self.settings() and bool(self.blocks())


def split(text: str, separator: str = ",") -> list[str]:
    """Splits at the separators that stand within no bracket and no string."""
    parts, depth, start = [], 0, 0
    for token in _TOKEN.finditer(text):
        depth += (token[0] in ("(", "[", "{", "<")) - (token[0] in (")", "]", "}", ">"))
        if depth == 0 and token[0] == separator:
            parts.append(text[start : token.start()].strip())
            start = token.end()
    return [*parts, text[start:].strip()] if parts or text.strip() else []


def closing(text: str, start: int) -> int:
    """The position after the bracket that closes the one at `start`."""
    depth = 0
    for token in _TOKEN.finditer(text, start):
        depth += (token[0] in ("(", "[", "{", "<")) - (token[0] in (")", "]", "}", ">"))
        if depth == 0:
            return token.end()
    return len(text)


def shape_of(type: str) -> Shape | None:
    """None for a type that has no shape, or no rank."""
    found = _TORCH.fullmatch(type) or _BUILTIN.fullmatch(type)
    return tuple(None if size == "?" else int(size) for size in re.findall(r"\d+|\?", found[2])) if found else None


def element_of(type: str) -> str:
    found = _TORCH.fullmatch(type) or _BUILTIN.fullmatch(type)
    return found[4] if found else type


def with_shape(type: str, shape: Shape) -> str:
    sizes = ["?" if size is None else str(size) for size in shape]
    if found := _TORCH.fullmatch(type):
        return found[1] + ",".join(sizes) + found[3]
    found = _BUILTIN.fullmatch(type)
    return found[1] + "".join(f"{size}x" for size in sizes) + found[3] if found else type


def place_of(location: str) -> tuple[str, int, int] | None:
    """The first file, line and column in a location."""
    found = _PLACE.search(location)
    return (found[1][1:-1], int(found[2]), int(found[3])) if found else None


def resources_of(text: str) -> str:
    """The section after the ops, which holds large constants."""
    return "".join(text.partition("\n{-#")[1:])


def write(op: Op) -> str:
    return "\n".join(_lines(op))


def _lines(op: Op) -> Iterator[str]:
    settings = op.settings()
    if op.is_function:
        # A function's type repeats those of its arguments and of what it returns.
        last = [block.ops[-1] for block in op.blocks() if block.ops and block.ops[-1].name.endswith(".return")]
        returned = _types(last[0].operands) if last else split(settings["function_type"], "->")[-1]
        settings["function_type"] = f"{_types(op.blocks()[0].arguments)} -> {returned}"
    properties, attributes = (
        ", ".join(f'"{key}" = {settings[key]}' for key in keys) for keys in (op.properties, op.attributes)
    )
    head = f"{', '.join(value.name for value in op.results)} = " if op.results else ""
    head += f'"{op.name}"({", ".join(value.name for value in op.operands)})'
    head += (f"[{', '.join(op.successors)}]" if op.successors else "") + (f" <{{{properties}}}>" if properties else "")
    for index, region in enumerate(op.regions):
        yield "}, {" if index else f"{head} ({{"
        for block in region:
            yield f"{block.label}({', '.join(f'{each.name}: {each.type}{each.location}' for each in block.arguments)}):"
            for inner in block.ops:
                yield from _lines(inner)
    signature = f"{_types(op.operands)} -> {_types(op.results)}"
    yield f"{'})' if op.regions else head} {{{attributes}}} : {signature}{op.location}"


def _types(values: Sequence[SsaValue]) -> str:
    return f"({', '.join(value.type for value in values)})"
