"""Writes concrete sizes into the user's own text, so that lines keep their numbers and the change can be a patch."""

import re
from collections.abc import Iterator, Mapping, Sequence

from compdbg.compilers.iree import program as programs
from compdbg.compilers.iree import syntax
from compdbg.compilers.iree.inference import cast_for, pinned_type
from compdbg.compilers.iree.program import MlirProgram
from compdbg.compilers.iree.syntax import Op, Pins, Shape, SsaValue

NEW_LINE = "\r"
"""Ends a line that was added. MLIR reads it as a space, so the lines after it keep their numbers."""

Splice = tuple[int, int, str]

_TYPE = re.compile(rf"{syntax.STRING}|//.*|((?:!torch\.v?tensor|\btensor|\bmemref)<)")


def pinned(program: MlirProgram, pins: Pins, shapes: Mapping[str, Shape]) -> MlirProgram | None:
    """The program with the pins in it; None if neither way of writing them gives a valid one.

    The first changes every type that `shapes` has more on. Where an op then objects, as one that is handed its
    dynamic sizes does, the second changes only the pinned values, and casts them back for their users.
    """
    known = {(name, dim): size for name, shape in shapes.items() for dim, size in enumerate(shape) if size is not None}
    types = {name: pinned_type(value, {**known, **pins}) for name, value in program.values.items()}
    retyped = programs.read(program.file, _edited(program.text, _retyping(program, types)))
    if retyped.module and all(name in retyped.values and retyped.values[name].type == types[name] for name, _ in pins):
        return retyped
    edits = list(_casting(program, pins))
    if None in edits:
        return None
    cast = programs.read(program.file, _edited(program.text, filter(None, edits)))
    return cast if cast.module else None


def _edited(text: str, edits: Iterator[Splice]) -> str:
    pieces, done = [], 0
    for start, end, new in sorted(edits):
        pieces += [text[done:start], new]
        done = end
    return "".join([*pieces, text[done:]])


def _statements(program: MlirProgram) -> Iterator[tuple[Op, int, int]]:
    """Each op that is written out, with the text from its name up to the next op's."""
    starts = sorted((program.start_of(op.location) or 0, index, op) for index, op in enumerate(program.ops_at.values()))
    ends = [*(start for start, _, _ in starts[1:]), len(program.text.partition("\n{-#")[0])]
    return ((op, start, end) for (start, _, op), end in zip(starts, ends, strict=False))


def _types_in(text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    for found in _TYPE.finditer(text, start, end):
        if found[1]:
            yield found.start(), syntax.closing(text, found.end() - 1)


def _retyping(program: MlirProgram, types: Mapping[str, str]) -> Iterator[Splice]:
    assert program.module is not None
    parents = {block.ops[-1]: op for op in program.module.walk() for block in op.blocks() if block.ops}
    for op, start, end in _statements(program):
        written: dict[str, list[tuple[int, int]]] = {}
        for span in _types_in(program.bare, start, end):
            written.setdefault(_squeezed(program.bare[slice(*span)]), []).append(span)
        for type, spans in written.items():
            orders = _orders(op, parents.get(op)) if "?" in type else []
            options = [[types.get(v.name, v.type) for v in order if _squeezed(v.type) == type] for order in orders]
            chosen = next((each for each in options if len(each) == len(spans)), None)
            # A short form writes a type once for several values.
            chosen = chosen or next(([each[-1]] * len(spans) for each in options if each), [])
            yield from ((*span, new) for span, new in zip(spans, chosen, strict=False) if _squeezed(new) != type)
        if op.name == "tensor.empty" and (listed := re.compile(r"\(([^)]*)\)").search(program.bare, start, end)):
            old, new = (syntax.shape_of(each) or () for each in (op.results[0].type, types.get(op.results[0].name, "")))
            still = [after is None for before, after in zip(old, new, strict=False) if before is None]
            kept = [operand for operand, keep in zip(syntax.split(listed[1]), still, strict=False) if keep]
            yield listed.start(1), listed.end(1), ", ".join(kept)


def _orders(op: Op, parent: Op | None) -> list[Sequence[SsaValue]]:
    """The lists of values whose types a statement may spell, the likeliest first."""
    if op.is_function:
        returns = [block.ops[-1] for block in op.blocks() if block.ops and block.ops[-1].name.endswith(".return")]
        return [[*op.blocks()[0].arguments, *(returns[0].operands if returns else ())]]
    own = [*op.operands, *op.results]
    # The end of an op with a region stands after that region's last op.
    ends = [[*own, *parent.results], [*own, *parent.operands, *parent.results]] if parent else []
    return [*ends, own, op.operands, op.results] if not op.regions else [op.operands, own, op.results]


def _squeezed(type: str) -> str:
    return "".join(type.split())


def _casting(program: MlirProgram, pins: Pins) -> Iterator[Splice | None]:
    """None for a pin that cannot be written."""
    for function in program.entries:
        body = function.blocks()[0]
        for value in body.arguments:
            if (type := pinned_type(value, pins)) != value.type:
                start = program.start_of(value.location) or 0
                written = re.compile(r"(%[\w$.-]+)\s*:\s*(![\w$]+(?![\w$.<]))?").match(program.bare, start)
                span = next(_types_in(program.bare, start, len(program.bare)), None)
                if written is None or not (written[2] or span):
                    yield None
                    continue
                fixed = _renamed(written[1], "fixed")
                yield start, written.end() if written[2] or not span else span[1], f"{fixed}: {type}"
                yield _before(
                    program, body.ops[0], [f"{written[1]} = {cast_for(type)} {fixed} : {type} to {value.type}"]
                )
        for op, following in zip(body.ops, body.ops[1:], strict=False):
            for index, value in enumerate(op.results):
                if (type := pinned_type(value, pins)) != value.type:
                    listed = program.results_of(op)
                    found = list(re.compile(syntax.VALUE).finditer(program.text, *listed.span(1))) if listed else []
                    if len(found) != len(op.results):
                        yield None
                        continue
                    name, cast = found[index][0], cast_for(type)
                    free, fixed = _renamed(name, "free"), _renamed(name, "fixed")
                    yield *found[index].span(), free
                    casts = [
                        f"{fixed} = {cast} {free} : {value.type} to {type}",
                        f"{name} = {cast} {fixed} : {type} to {value.type}",
                    ]
                    yield _before(program, following, casts)


def _renamed(name: str, prefix: str) -> str:
    return f"%{prefix}_{name[1:]}"


def _before(program: MlirProgram, op: Op, statements: Sequence[str]) -> Splice | None:
    listed = program.results_of(op)
    start = listed.start() if listed else program.start_of(op.location)
    if start is None:
        return None
    indent = re.sub(r"\S", " ", program.text[program.text.rfind("\n", 0, start) + 1 : start])
    return start, start, "".join(f"{statement}{NEW_LINE}{indent}" for statement in statements)
