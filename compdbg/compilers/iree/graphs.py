"""Turns ops into the model's graph. Regions are flattened, and fold in the viewer as modules do."""

import re
from collections import Counter
from dataclasses import dataclass, field

from compdbg import model
from compdbg.compilers.iree import syntax, weights
from compdbg.compilers.iree.program import MlirProgram
from compdbg.compilers.iree.sizes import Sizes
from compdbg.compilers.iree.syntax import Op, SsaValue

_MAX_ARGUMENTS = 160
_UNSHOWN = ("name", "operandSegmentSizes", "resultSegmentSizes", "fastmath", "overflowFlags")


def graph_of(top: Op, program: MlirProgram, sizes: Sizes) -> model.Graph:
    builder = _Builder(program, sizes, top is program.module, {*program.names.values()})
    builder.visit(top, ())
    return model.Graph(tuple(builder.nodes))


def node_name(program: MlirProgram, op: Op) -> str | None:
    """The name of one of the user's ops in every graph in which it is still as the user wrote it."""
    return program.names.get(op.results[0].name) if op.results else None


@dataclass
class _Builder:
    program: MlirProgram
    sizes: Sizes
    is_users: bool
    reserved: set[str]
    nodes: list[model.Node] = field(default_factory=list)
    made_by: dict[str, str] = field(default_factory=dict)
    used: set[str] = field(default_factory=set)
    counts: Counter[str] = field(default_factory=Counter)

    def visit(self, op: Op, path: tuple[str, ...]) -> None:
        if op.regions and not op.operands and not op.results and (op.symbol or op.name == "builtin.module"):
            inner = self._within(path, op.symbol) if op.is_function else path
            for block in op.blocks():
                self._arguments(block.arguments, inner, op.is_function and block is op.blocks()[0])
                for each in block.ops:
                    self.visit(each, inner)
            return
        users = self.program.op_at(op.location)
        written = users if users and users.title == op.title and _types(users) == _types(op) else None
        name = self._name(node_name(self.program, written) if written else None, op.title)
        inner = self._within(path, name) if op.regions else path
        # The body of a named linalg op says nothing that its name does not.
        blocks = op.blocks() if not op.name.startswith("linalg.") or op.name == "linalg.generic" else []
        for block in blocks:
            self._arguments(block.arguments, inner, False)
            for each in block.ops:
                if each is not block.ops[-1] or not each.name.endswith("yield"):
                    self.visit(each, inner)
        yielded = [
            value
            for block in blocks
            for each in block.ops[-1:]
            if each.name.endswith("yield")
            for value in each.operands
        ]
        operands = [self.made_by.get(value.name, value.name) for value in op.operands]
        settings = [
            key if text == "unit" else f"{key}={text}" for key, text in op.settings().items() if key not in _UNSHOWN
        ]
        arguments = weights.hidden(", ".join([*operands, *settings]))
        origin = node_name(self.program, users) if users and not self.is_users else None
        self.nodes.append(
            model.Node(
                name=name,
                kind="output" if op.name.endswith(".return") else "constant" if _is_constant(op) else "op",
                op=op.title,
                args=arguments[: _MAX_ARGUMENTS - 1] + "…" if len(arguments) > _MAX_ARGUMENTS else arguments,
                inputs=tuple(
                    dict.fromkeys(self.made_by[v.name] for v in (*op.operands, *yielded) if v.name in self.made_by)
                ),
                values=tuple(
                    map(self._value, written.results if written else op.results, [bool(written)] * len(op.results))
                ),
                source=self._source(op.location),
                module=inner,
                origins=(origin,) if origin else (),
            )
        )
        self.made_by.update((value.name, name) for value in op.results)

    def _arguments(self, values: list[SsaValue], path: tuple[str, ...], of_function: bool) -> None:
        inputs = {each.location: each for op in self.program.functions for each in op.blocks()[0].arguments}
        for value in values:
            users = value if self.is_users else inputs.get(value.location) if of_function else None
            label = self.program.names.get(users.name) if users else None
            name = self.made_by[value.name] = self._name(label, "arg")
            same = users if users and users.type == value.type else None
            values_of = (self._value(same or value, same is not None),)
            self.nodes.append(
                model.Node(
                    name, "input", label or "", values=values_of, source=self._source(value.location), module=path
                )
            )

    def _within(self, path: tuple[str, ...], name: str | None) -> tuple[str, ...]:
        return (*path, ".".join([*path[-1:], name or "_"]))

    def _name(self, wanted: str | None, op: str) -> str:
        stem = re.sub(r"\W", "_", op.removeprefix("torch.").partition(".")[2] or op)
        name = wanted
        while name is None or name in self.used or (name != wanted and name in self.reserved):
            self.counts[stem] += 1
            name, wanted = f"{stem}_{self.counts[stem]}", None
        self.used.add(name)
        return name

    def _value(self, value: SsaValue, is_users: bool) -> model.Value:
        shape = (self.sizes if is_users else Sizes()).shape(value)
        return model.Value(dtype=syntax.element_of(value.type)[:80], shape=shape)

    def _source(self, location: str) -> model.Source | None:
        """Without its text, which the recording holds once, in the file."""
        place = self.program.source_of(location)
        return model.Source(place.file, place.line, place.text if self.is_users else None) if place else None


def _types(op: Op) -> list[str]:
    return [value.type for value in op.results]


def _is_constant(op: Op) -> bool:
    return not op.operands and bool(re.search(r"(?i)\.(?:constant\b|const\b|literal$)", op.title))
