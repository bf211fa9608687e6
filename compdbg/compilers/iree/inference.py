"""Finds the shape of every value once some sizes are concrete, with the shape functions of IREE and of ONNX.

Each value with a `?` is passed to a function that does not exist. No pass can remove such a call, so after the passes
that refine types, its operand shows what became of the value.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

from compdbg.compilers.iree import logs, syntax, tools
from compdbg.compilers.iree.program import MlirProgram
from compdbg.compilers.iree.syntax import Block, Op, Pins, Shape, SsaValue
from compdbg.process.workers import EndedError, JobError

SECONDS = 60.0

_WITNESS = "compdbg.witness."
_CASTS = ("tensor.cast", "memref.cast", "torch.tensor_static_info_cast")
_FOR_TORCH = (
    *("--inline", "--torch-reify-shape-calculations", "--inline", "--torch-simplify-shape-calculations", "--cse"),
    *("--torch-simplify-shape-calculations", "--symbol-dce"),
)
_FOR_TENSORS = (
    "--inline",
    *("--canonicalize", "--resolve-shaped-type-result-dims") * 2,
    "--canonicalize",
    "--symbol-dce",
)


@dataclass(frozen=True)
class Inferred:
    shapes: dict[str, Shape] = field(default_factory=dict)
    """For the values that have a `?` in the program. One that is missing is no better known."""
    problem: str | None = None
    """Why the program is not valid at these sizes."""


def infer(program: MlirProgram, cases: Sequence[Pins], limit: float = SECONDS) -> list[Inferred]:
    if program.module is None or not cases:
        return [Inferred() for _ in cases]
    ops = list(program.module.walk())
    if any(op.title.startswith("onnx.") for op in ops):
        return _in_worker("onnx_shapes", program, cases, limit)
    dialects = {op.name.partition(".")[0] for op in ops}
    converting = [f"--iree-{each}-input-transformation-pipeline" for each in ("stablehlo", "tosa") if each in dialects]
    passes = _FOR_TORCH if "torch" in dialects else ("--inline", "--canonicalize", *converting, *_FOR_TENSORS)
    texts = [syntax.write(_watched(program.module, pins)) + program.resources for pins in cases]
    outputs = tools.opt_each(texts, *passes, *tools.GENERIC, "--mlir-print-debuginfo", limit=limit)
    found = [_read(output, program) for output in outputs]
    if converting and None in found:
        return _in_worker("verifier_shapes", program, cases, limit)
    if len(cases) == 1 and found[0] is None:
        return [Inferred(problem=_rejection(program, texts[0], passes, limit))]
    return [each or Inferred() for each in found]


def pinned_type(value: SsaValue, pins: Pins) -> str:
    shape = syntax.shape_of(value.type) or ()
    pinned = tuple(pins.get((value.name, dim), size) for dim, size in enumerate(shape))
    return value.type if pinned == shape else syntax.with_shape(value.type, pinned)


def cast_for(type: str) -> str:
    return _CASTS[2] if type.startswith("!torch.") else _CASTS[type.startswith("memref")]


def is_dynamic(value: SsaValue) -> bool:
    return "?" in value.type and None in (syntax.shape_of(value.type) or ())


def _in_worker(module: str, program: MlirProgram, cases: Sequence[Pins], limit: float) -> list[Inferred]:
    try:
        answers = tools.call(f"{module}:infer", program.module, program.resources, cases, limit=limit)
    except (EndedError, JobError):
        return [Inferred() for _ in cases]
    return [Inferred(*answer) for answer in answers]


def _rejection(program: MlirProgram, text: str, passes: Sequence[str], limit: float) -> str | None:
    """The verifier's complaint, unless it has one without the sizes too."""
    assert program.module is not None
    error = next(iter(logs.errors(tools.opt(text, *passes, limit=limit).stderr)), None)
    plain = syntax.write(_watched(program.module, {})) + program.resources
    return error.text if error and tools.opt(plain, *passes, limit=limit).status == 0 else None


def _watched(op: Op, pins: Pins, declared: list[Op] | None = None) -> Op:
    """A copy of the op with the pins and the witnesses in it."""
    own: list[Op] = []
    declared = own if op.name == "builtin.module" or declared is None else declared
    regions = [[_watched_block(block, pins, declared) for block in region] for region in op.regions]
    if own:
        regions[0][0].ops += own
    return replace(op, regions=regions)


def _watched_block(block: Block, pins: Pins, declared: list[Op]) -> Block:
    def watch(values: list[SsaValue], is_result: bool) -> tuple[list[SsaValue], list[Op]]:
        defined, after = [], []
        for value in values:
            type = pinned_type(value, pins)
            fixed = SsaValue(f"{value.name}.fixed", type, value.location)
            # torch's ops take any result type; the others must keep theirs, and be cast.
            free = SsaValue(f"{value.name}.free", value.type) if is_result and not type.startswith("!torch.") else fixed
            defined.append(value if type == value.type else free)
            if type != value.type:
                after += [Op(cast_for(type), [free], [fixed])] * (free is not fixed) + [
                    Op(cast_for(type), [fixed], [value])
                ]
            if is_dynamic(value):
                name = f"{_WITNESS}{value.name[1:]}"
                symbol = {"sym_name": f'"{name}"', "sym_visibility": '"private"'}
                declared.append(Op("func.func", [], [], {"function_type": f"({value.type}) -> ()", **symbol}, {}, [[]]))
                after.append(Op("func.call", [value], properties={"callee": f"@{name}"}))
        return defined, after

    arguments, ops = watch(block.arguments, is_result=False)
    for op in block.ops:
        results, after = watch(op.results, is_result=True)
        ops += [replace(_watched(op, pins, declared), results=results), *after]
    return Block(block.label, arguments, ops)


def _read(output: str, program: MlirProgram) -> Inferred | None:
    if (top := tools.parse(output)) is None:
        return None
    ops = list(top.walk())
    makers = {value.name: op for op in ops for value in op.results}
    seen: dict[str, list[Shape]] = {}
    for op in ops:
        if name := op.settings().get("callee", "").partition(_WITNESS)[2]:
            views = [shape for value in _before_casts(op.operands[0], makers) if (shape := syntax.shape_of(value.type))]
            best = tuple(
                next((size for size in sizes if size is not None), None) for sizes in zip(*views, strict=False)
            )
            seen.setdefault(f"%{name}", []).append(best)
    # A function that is called twice has its values twice.
    shapes = {
        name: tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*each, strict=False))
        for name, each in seen.items()
    }
    return Inferred(
        shapes, next(chain(_torch_objections(ops, makers, program), _linalg_objections(ops, program)), None)
    )


def _before_casts(value: SsaValue, makers: Mapping[str, Op]) -> Iterator[SsaValue]:
    yield value
    if (op := makers.get(value.name)) and op.name in _CASTS:
        yield from _before_casts(op.operands[0], makers)


def _torch_objections(ops: Sequence[Op], makers: Mapping[str, Op], program: MlirProgram) -> Iterator[str]:
    """The checks in torch's shape functions that fail whatever the other sizes are."""
    for calculation in (op for op in ops if op.name == "torch.shape.calculate"):
        for op in (op for block in calculation.regions[1] for op in block.ops):
            if op.name == "torch.prim.RaiseException":
                inner, source = calculation.blocks()[0].ops[0], program.source_of(calculation.location)
                said = _spelled(makers.get(op.operands[0].name), makers).removeprefix("AssertionError: ")
                types = ", ".join(value.type for value in inner.operands if syntax.shape_of(value.type) is not None)
                yield f"{inner.title}{f' at {source}' * bool(source)} does not accept {types}{f': {said}' * bool(said)}"


def _linalg_objections(ops: Sequence[Op], program: MlirProgram) -> Iterator[str]:
    """linalg's verifier compares the sizes that share a loop only once every loop of the op is static."""
    for op in (op for op in ops if op.name.startswith("linalg.")):
        lengths: dict[str, int] = {}
        maps = syntax.split(op.settings().get("indexing_maps", "[]")[1:-1])
        for value, indexing in zip(op.operands, maps, strict=False):
            loops = syntax.split(indexing.partition("-> (")[2][:-2])
            for loop, size in zip(loops, syntax.shape_of(value.type) or (), strict=False):
                if re.fullmatch(r"d\d+", loop) and size is not None and lengths.setdefault(loop, size) != size:
                    source = program.source_of(op.location)
                    yield f"{op.name}{f' at {source}' * bool(source)} needs {lengths[loop]} and {size} to be equal"


def _spelled(op: Op | None, makers: Mapping[str, Op]) -> str:
    """The text of an error message that torch's ops put together."""
    if op is None:
        return "?"
    parts = [_spelled(makers.get(value.name), makers) for value in op.operands] if "str" in op.results[0].type else []
    if op.name == "torch.aten.format":
        rest = iter(parts[1:])
        return re.sub(r"\{\}", lambda _: next(rest, "?"), parts[0])
    if op.name.startswith("torch.constant."):
        return op.settings().get("value", "?").removesuffix(" : i64").strip('"')
    return "".join(parts) if op.name == "torch.aten.add.str" else "?"
