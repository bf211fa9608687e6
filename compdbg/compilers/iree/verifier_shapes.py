"""Infers shapes by asking each op's verifier which sizes it accepts. It runs in a worker.

StableHLO and TOSA get their shapes from IREE only once all their ops are converted, so this serves where that fails.
"""

import re
from collections.abc import Sequence
from typing import Any

from iree.compiler import ir

from compdbg.compilers.iree import syntax
from compdbg.compilers.iree.syntax import Op, Pins, Shape, SsaValue

_UNLIKELY = 1_000_003


def infer(top: Op, resources: str, cases: Sequence[Pins]) -> list[tuple[dict[str, Shape], str | None]]:
    return [_shapes_at(top, resources, pins) for pins in cases]


def _shapes_at(top: Op, resources: str, pins: Pins) -> tuple[dict[str, Shape], str | None]:
    shapes: dict[str, Shape] = {}

    def retype(value: SsaValue, real: Any, shape: Shape) -> None:
        shapes[value.name] = shape
        real.set_type(ir.Type.parse(syntax.with_shape(value.type, shape)))

    def pin(value: SsaValue, real: Any) -> None:
        if None in (shape := syntax.shape_of(value.type) or ()):
            retype(value, real, tuple(pins.get((value.name, dim), size) for dim, size in enumerate(shape)))

    def objection(real: Any) -> str | None:
        try:
            real.verify()
        except ir.MLIRError as error:
            return str(error.error_diagnostics[0].message if error.error_diagnostics else error)
        return None

    def settle(op: Op, real: Any, value: SsaValue, result: Any, dim: int) -> None:
        """A size is known if the verifier rejects an unlikely one, and takes one that it or an operand suggests."""
        before = shapes[value.name]

        def objection_to(size: int) -> str | None:
            retype(value, result, (*before[:dim], size, *before[dim + 1 :]))
            return objection(real)

        said = objection_to(_UNLIKELY)
        suggested = [size for each in op.operands for size in shapes.get(each.name, ()) if size is not None]
        suggested += [int(number) for number in re.findall(r"\d{1,15}", said or "")]
        if said is None or not any(objection_to(size) is None for size in dict.fromkeys(suggested)):
            retype(value, result, before)

    def visit(op: Op, real: Any) -> str | None:
        blocks = zip(op.blocks(), (block for region in real.regions for block in region.blocks), strict=True)
        if op.name == "builtin.module" or op.is_function:
            problems = []
            for block, real_block in blocks:
                for value, argument in zip(block.arguments, real_block.arguments, strict=True):
                    pin(value, argument)
                problems += [
                    visit(each, other.operation) for each, other in zip(block.ops, real_block.operations, strict=True)
                ]
            return next(filter(None, problems), None)
        if op.name.partition(".")[0] not in ("stablehlo", "chlo", "tosa") or not op.results:
            return None
        for value, result in zip(op.results, real.results, strict=True):
            pin(value, result)
        if said := objection(real):
            return said
        for value, result in zip(op.results, real.results, strict=True):
            for dim in [dim for dim, size in enumerate(shapes.get(value.name, ())) if size is None]:
                settle(op, real, value, result, dim)
        return None

    with ir.Context():
        module = ir.Module.parse(syntax.write(top) + resources)
        return shapes, visit(top, module.operation)
