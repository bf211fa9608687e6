"""Reads MLIR's generic form with IREE's bindings. It is imported only by the worker of `tools.call`."""

import io
from itertools import count
from typing import Any

from iree.compiler import ir

from compdbg.compilers.iree.syntax import Block, Op, SsaValue, closing, split


def parse(text: str) -> Op | None:
    """The outermost op; None if the text is not MLIR."""
    # This context knows no dialect, so it takes what no verifier would: part of a program, or a failed pass's IR.
    with ir.Context.__base__() as context:
        context.allow_unregistered_dialects = True
        try:
            module = ir.Module.parse(text)
        except ir.MLIRError:
            return None
        return _Reader(module.operation).op(module.operation)


class _Reader:
    def __init__(self, top: Any) -> None:
        self._state = ir.AsmState(top, use_local_scope=True)
        self._names = _names_in(top)

    def op(self, op: Any) -> Op:
        return Op(
            op.name,
            [SsaValue(self._names[each], str(each.type)) for each in op.operands],
            [SsaValue(self._names[each], str(each.type)) for each in op.results],
            self._properties(op),
            {each.name: str(each.attr) for each in map(op.attributes.__getitem__, range(len(op.attributes)))},
            [[self._block(block) for block in region] for region in op.regions],
            f" {op.location}",
            [self._names[each] for each in op.successors],
        )

    def _block(self, block: Any) -> Block:
        arguments = [SsaValue(self._names[each], str(each.type), f" {each.location}") for each in block.arguments]
        return Block(self._names[block], arguments, [self.op(each.operation) for each in block])

    def _properties(self, op: Any) -> dict[str, str]:
        """The bindings cannot list those of an op that they do not know, but they print them after its operands."""
        op.print(self._state, printed := io.StringIO())
        head = printed.getvalue().partition("\n")[0]
        start = head.find(" ", head.find("]" if len(op.successors) else ")")) + 1
        entries = split(head[start + 2 : closing(head, start) - 2]) if head.startswith("<{", start) else []
        return {key.strip('"'): value or "unit" for key, _, value in (each.partition(" = ") for each in entries)}


def _names_in(top: Any) -> dict[Any, str]:
    """For every value and block. Bundles hold these names, so they follow `--mlir-print-unique-ssa-ids` for good."""
    names: dict[Any, str] = {}
    values, arguments, pending = count(), count(), list(top.regions)
    while pending:
        for position, block in enumerate(pending.pop()):
            names[block] = f"^bb{position}"
            for each in block.arguments:
                names[each] = f"%v{next(values)}" if position else f"%varg{next(arguments)}"
            for op in (each.operation for each in block):
                results = list(op.results)
                name = f"%v{next(values)}" if results else ""
                names |= {each: f"{name}_{index}" if results[1:] else name for index, each in enumerate(results)}
                pending += op.regions
    return names
