"""Reads and writes MLIR's generic form, in which every op is spelled alike and has all its types."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

Shape = tuple[int | None, ...]
"""None stands for `?`."""

STRING = r'"[^"\\\n]*(?:\\.[^"\\\n]*)*"'
VALUE = r"%[\w$.-]+(?:#\d+)?"
_TOKEN = re.compile(rf"{STRING}|->|>=|<=|[()\[\]{{}}<>,]|(?<= ):(?= )")
_HEAD = re.compile(r'(?:(%[^=":]+)(?::(\d+))? = )?"([^"]+)"\(([^)]*)\)')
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
    label: str | None = None
    arguments: list[SsaValue] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)


@dataclass(eq=False)
class Op:
    name: str
    operands: list[SsaValue] = field(default_factory=list)
    results: list[SsaValue] = field(default_factory=list)
    properties: str = ""
    """Its successors too."""
    attributes: str = ""
    regions: list[list[Block]] = field(default_factory=list)
    location: str = ""

    def walk(self) -> Iterator[Op]:
        """Itself, then all that it holds."""
        yield self
        for block in self.blocks():
            for op in block.ops:
                yield from op.walk()

    def blocks(self) -> list[Block]:
        return [block for region in self.regions for block in region]

    def settings(self) -> dict[str, str]:
        """Its properties and attributes, each as text."""
        inner = (self.properties.partition("<{")[2][:-2], self.attributes[1:-1])
        pairs = (entry.partition(" = ") for text in inner for entry in split(text))
        return {key.strip('"'): value for key, _, value in pairs}

    @property
    def title(self) -> str:
        """Its name; for an op that only wraps another's name, as ONNX's are imported, that name."""
        return self.settings().get("name", self.name).strip('"') if self.name == "torch.operator" else self.name

    @property
    def symbol(self) -> str | None:
        return self.settings().get("sym_name", "").strip('"') or None

    @property
    def is_function(self) -> bool:
        return "function_type = " in self.properties + self.attributes and bool(self.blocks())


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


def parse(text: str) -> Op:
    """The outermost op of what MLIR printed with `tools.GENERIC`. Raises ValueError for any other text."""
    top = Op("", regions=[[Block()]])
    open_ops = [top]
    try:
        for line in map(str.strip, text.partition("\n{-#")[0].split("\n")):
            if line and not line.startswith(("#", "!", "//")):
                _read_line(line, open_ops)
        (op,) = top.blocks()[0].ops
    except IndexError:
        raise ValueError("not MLIR's generic form") from None
    return op


def resources_of(text: str) -> str:
    """The section after the ops, which holds large constants."""
    return "".join(text.partition("\n{-#")[1:])


def write(op: Op, types: Mapping[str, str] | None = None) -> str:
    """`types` gives some values another type."""
    return "\n".join(_lines(op, types or {}))


def _read_line(line: str, open_ops: list[Op]) -> None:
    holder = open_ops[-1]
    if line == "}, {":
        holder.regions.append([])
    elif line.startswith("})"):
        _read_tail(open_ops.pop(), line[2:])
    elif line.startswith("^"):
        label = re.split(r"[(:]", line, maxsplit=1)[0]
        listed = line[len(label) + 1 : closing(line, len(label)) - 1] if line[len(label)] == "(" else ""
        holder.regions[-1].append(Block(label, list(map(_argument, split(listed)))))
    elif head := _HEAD.match(line):
        names = [f"{head[1]}#{index}" for index in range(int(head[2]))] if head[2] else split(head[1] or "")
        operands, results = ([SsaValue(_unique(name), "") for name in each] for each in (split(head[4]), names))
        op = Op(head[3], operands, results)
        if not holder.regions[-1]:
            holder.regions[-1].append(Block())
        holder.regions[-1][-1].ops.append(op)
        rest = line[head.end() :]
        end = closing(rest, 0) if rest.startswith("[") else 0
        end = closing(rest, end + 1) if rest.startswith(" <{", end) else end
        op.properties = rest[:end]
        if rest[end:] == " ({":
            op.regions.append([])
            open_ops.append(op)
        else:
            _read_tail(op, rest[end:])
    else:
        raise ValueError(f"not MLIR's generic form: {line[:80]}")


def _read_tail(op: Op, text: str) -> None:
    *attributes, signature = split(text, ":")
    op.attributes = "".join(attributes)
    signature, op.location = _located(signature)
    inputs, outputs = split(signature, "->")
    for values, listed in ((op.operands, inputs), (op.results, outputs)):
        for value, type in zip(values, split(listed[1:-1]) if listed.startswith("(") else [listed], strict=True):
            value.type = type


def _argument(text: str) -> SsaValue:
    name, _, rest = text.partition(": ")
    return SsaValue(_unique(name), *_located(rest))


def _located(text: str) -> tuple[str, str]:
    before, found, location = text.partition(" loc(")
    return before, found + location


def _unique(name: str) -> str:
    return f"%v{name[1:].removeprefix('v').replace('#', '_')}"


def _lines(op: Op, types: Mapping[str, str]) -> Iterator[str]:
    def typed(values: Sequence[SsaValue]) -> str:
        return f"({', '.join(types.get(value.name, value.type) for value in values)})"

    results = f"{', '.join(value.name for value in op.results)} = " if op.results else ""
    head = f'{results}"{op.name}"({", ".join(value.name for value in op.operands)}){op.properties}'
    tail = f" {op.attributes} : {typed(op.operands)} -> {typed(op.results)}{op.location}"
    if op.is_function:
        # A function's type repeats those of its arguments and of what it returns.
        old = op.settings()["function_type"]
        last = [block.ops[-1] for block in op.blocks() if block.ops and block.ops[-1].name.endswith(".return")]
        new = f"{typed(op.blocks()[0].arguments)} -> {typed(last[0].operands) if last else split(old, '->')[-1]}"
        head, tail = (each.replace(f"function_type = {old}", f"function_type = {new}") for each in (head, tail))
    for index, region in enumerate(op.regions):
        yield "}, {" if index else f"{head} ({{"
        for block in region:
            if block.label:
                listed = (f"{each.name}: {types.get(each.name, each.type)}{each.location}" for each in block.arguments)
                yield f"{block.label}({', '.join(listed)}):"
            for inner in block.ops:
                yield from _lines(inner, types)
    yield ("})" if op.regions else head) + tail
