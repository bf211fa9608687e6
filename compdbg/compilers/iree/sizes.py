"""Gives every `?` in a program a name: that of the value that first has it, such as `scores.size(1)`.

Types do not say which `?` are the same. So each size is made concrete in turn, to see which others follow it.
"""

import re
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest

from compdbg.compilers.iree import syntax
from compdbg.compilers.iree.inference import Inferred, infer, is_dynamic
from compdbg.compilers.iree.program import MlirProgram
from compdbg.compilers.iree.syntax import Op, Pins, SsaValue
from compdbg.model import Source
from compdbg.shapes import Expr, names, unknown

ValueDim = tuple[str, int]
"""A value and one of its dimensions."""

_SECONDS = 30.0
_MAX_ROUNDS = 6
_MAX_TRACED = 24
_READS_SHAPE = re.compile(r"\.(?:dim|size|size\.int|numel|Shape|Size|get_dimension_size|shape_of)$")
_COUNTS = re.compile(r"nonzero|unique|masked_select|compress|bincount|NonMaxSuppression|\.nms", re.IGNORECASE)
_INTEGER = re.compile(r"[su]?i(?:32|64)|index|!torch\.int|!torch\.list<int>")
_FIRST, _SECOND = 416, 608
"""Large enough for a deep network's strides, and unlike the constants that programs have."""


@dataclass(frozen=True)
class Size:
    """A size that follows from no other."""

    name: str
    places: tuple[ValueDim, ...]
    """Where it starts: one place, or several that the program declares equal."""
    kind: str
    """`input`, `data` (values in a tensor decide it) or `unknown` (no shape function gives it)."""
    lower: int | None = None
    upper: int | None = None
    source: Source | None = None
    op: str | None = None


@dataclass(frozen=True)
class Dimension:
    name: str
    """That of its size; or, if it is computed from sizes, that of the first value that has it."""
    sizes: tuple[str, ...]


@dataclass(frozen=True)
class Sizes:
    free: tuple[Size, ...] = ()
    dimensions: dict[str, tuple[Dimension | None, ...]] = field(default_factory=dict)
    """For each value that has a `?`, its dimensions; None for a static one."""

    def shape(self, value: SsaValue) -> tuple[Expr, ...] | None:
        shape, named = syntax.shape_of(value.type), self.dimensions.get(value.name, ())
        if shape is None:
            return None
        return tuple(
            each.name if each else unknown("?") if size is None else size for size, each in zip_longest(shape, named)
        )

    def reaching(self, op: Op) -> tuple[str, ...]:
        """The sizes behind the dynamic dimensions of an op's operands and results."""
        values = (value for inner in op.walk() for value in (*inner.operands, *inner.results))
        found = {
            name for value in values for each in self.dimensions.get(value.name, ()) if each for name in each.sizes
        }
        return tuple(size.name for size in self.free if size.name in found)


def pins_for(sizes: Iterable[Size], number: int) -> Pins:
    return {place: number for size in sizes for place in size.places}


def find(program: MlirProgram) -> Sizes:
    deadline = time.monotonic() + _SECONDS

    def run(cases: Sequence[Pins]) -> list[Inferred]:
        left = deadline - time.monotonic()
        return infer(program, cases, left) if left > 0 else [Inferred() for _ in cases]

    def movable() -> list[Size]:
        """A size that weights fix, say, can make the whole program invalid at any other number."""
        return [size for size in free if size.name not in alone or alone[size.name].shapes]

    free = _inputs(program)
    alone: dict[str, Inferred] = {}
    if not any(_places(program)):
        return Sizes()
    for turn in range(_MAX_ROUNDS + 1):
        fresh = [size for size in free if size.name not in alone][: _MAX_TRACED - len(alone)]
        *traces, base = run([*(pins_for([size], _FIRST) for size in fresh), pins_for(movable(), _SECOND)])
        alone.update(zip((size.name for size in fresh), traces, strict=True))
        if not all(each.shapes for each in traces):
            (base,) = run([pins_for(movable(), _SECOND)])
        more = list(_made_inside(program, free, base, everything=turn == _MAX_ROUNDS or time.monotonic() > deadline))
        free += more
        if not more:
            break
    joint = [place for place in _places(program) if _at(base, place) is not None]
    joint = [place for place in joint if all(_at(each, place) is None for each in alone.values())]
    traced = [size for size in movable() if size.name in alone] if joint else []
    cases = [pins_for((other for other in movable() if other is not size), _SECOND) for size in traced]
    *without, again = run([*cases, pins_for(movable(), _FIRST)]) if joint else [Inferred()]
    return _named(program, free, alone, base, again, dict(zip((size.name for size in traced), without, strict=True)))


def _named(
    program: MlirProgram,
    free: Sequence[Size],
    alone: dict[str, Inferred],
    base: Inferred,
    again: Inferred,
    without: dict[str, Inferred],
) -> Sizes:
    own = {place: size.name for size in free for place in size.places}
    doubtful = {size.name for size in free if size.kind == "unknown"}
    makers = {value.name: op for function in program.entries for op in function.walk() for value in op.results}
    known: dict[tuple[object, ...], str] = {}
    found: dict[ValueDim, Dimension] = {}
    for place in _places(program):
        name = names.size(program.names[place[0]], place[1])
        behind = tuple(size for size, each in alone.items() if _at(each, place) is not None)
        first = _at(alone[behind[0]], place) if behind else _at(again, place)
        if not behind and _at(base, place) is not None:
            behind = tuple(size for size, each in without.items() if each.shapes and _at(each, place) is None)
        if place in own:
            # Where no shape function tells, it may well follow from the sizes that go into its op.
            used = {value.name for value in makers[place[0]].operands} if own[place] in doubtful else ()
            before = (size for (value, _), each in found.items() if value in used for size in each.sizes)
            name, behind = own[place], tuple(dict.fromkeys((*before, own[place])))
        elif first == _at(base, place):
            behind = ()  # It is a constant that the type does not show.
        elif behind and first is not None:
            # Of sizes that have to be equal, as in a sum of two tensors, the first gives its name.
            same = (first, _at(base, place)) == (_FIRST, _SECOND)
            name = behind[0] if same else known.setdefault((behind, first, _at(base, place)), name)
        found[place] = Dimension(name, behind)
    ranks = {value: len(syntax.shape_of(program.values[value].type) or ()) for value, _ in found}
    return Sizes(
        tuple(free), {value: tuple(found.get((value, dim)) for dim in range(rank)) for value, rank in ranks.items()}
    )


def _at(inferred: Inferred, place: ValueDim) -> int | None:
    shape = inferred.shapes.get(place[0], ())
    return shape[place[1]] if place[1] < len(shape) else None


def _dynamic(value: SsaValue) -> list[ValueDim]:
    return [(value.name, dim) for dim, size in enumerate(syntax.shape_of(value.type) or ()) if size is None]


def _places(program: MlirProgram) -> Iterator[ValueDim]:
    return (place for value in program.values.values() if is_dynamic(value) for place in _dynamic(value))


def _can_be_sizes(value: SsaValue) -> bool:
    """An integer, or a few of them, as opposed to a tensor of token ids."""
    shape = syntax.shape_of(value.type) or ()
    return bool(_INTEGER.fullmatch(syntax.element_of(value.type))) and len(shape) < 2 and None not in shape


def _inputs(program: MlirProgram) -> list[Size]:
    """The dynamic dimensions of the arguments; as one size where torch's or ONNX's exporter says that they are."""
    found: dict[object, Size] = {}
    stated = {
        name: line
        for line in re.findall(r"^// same size: (.*)", program.text, re.MULTILINE)
        for name in line.split(", ")
    }
    for function in program.entries:
        symbols = dict(_bound_symbols(function))
        for value in function.blocks()[0].arguments:
            for place in _dynamic(value):
                name, symbol = names.size(program.names[value.name], place[1]), symbols.get(place)
                bounds = [
                    symbol.settings().get(key, "").split(" ")[0] if symbol else "" for key in ("min_val", "max_val")
                ]
                lower, upper = (int(text) if text.isdigit() and int(text) < 2**53 else None for text in bounds)
                key = symbol or stated.get(name, name)
                size = found.get(key, Size(name, (), "input", lower, upper, program.source_of(value.location)))
                found[key] = replace(size, places=(*size.places, place))
    return list(found.values())


def _bound_symbols(function: Op) -> Iterator[tuple[ValueDim, Op]]:
    ops = function.blocks()[0].ops
    symbols = {op.results[0].name: op for op in ops if op.name == "torch.symbolic_int"}
    for op in (op for op in ops if op.name == "torch.bind_symbolic_shape"):
        listed = op.settings().get("shape_expressions", "").partition("-> (")[2][:-2]
        for dim, text in enumerate(syntax.split(listed)):
            if re.fullmatch(r"s\d+", text) and (symbol := symbols.get(op.operands[1 + int(text[1:])].name)):
                yield (op.operands[0].name, dim), symbol


def _made_inside(program: MlirProgram, free: Sequence[Size], base: Inferred, everything: bool) -> Iterator[Size]:
    """The dimensions that stay open when all known sizes are concrete, but not those that may follow from others."""
    taken = {place for size in free for place in size.places}
    for function in program.entries:
        body = function.blocks()[0]
        waiting: set[str] = set()
        doubtful = {value for size in free if size.kind == "unknown" for value, _ in size.places}
        from_data = {value.name for value in body.arguments}
        for op in body.ops:
            used = [value for inner in op.walk() for value in inner.operands]
            open_places = [
                p for value in op.results for p in _dynamic(value) if _at(base, p) is None and p not in taken
            ]
            blocked = any(value.name in waiting for value in used)
            if open_places or blocked:
                waiting.update(value.name for value in op.results)
            if any(value.name in from_data for value in used) and not _READS_SHAPE.search(op.title):
                from_data.update(value.name for value in op.results)
            numbers = any(value.name in from_data and _can_be_sizes(value) for value in used)
            if in_doubt := any(value.name in doubtful for value in used):
                doubtful.update(value.name for value in op.results)
            kind = (
                "data"
                if not (blocked or in_doubt) and base.shapes and (numbers or _COUNTS.search(op.title))
                else "unknown"
            )
            for place in open_places if everything or not blocked else ():
                name = names.size(program.names[place[0]], place[1])
                yield Size(name, (place,), kind, source=program.source_of(op.location), op=op.title)
