"""Follows what came out of a tensor's data through the frames that a graph break leads to.

`item` and `tolist` break the graph, and so does an op whose size depends on data. The next frame takes their result as
an input, and torch builds it into that frame's graph and guards in any spelling. So a number there is taken to come
from data unless it can be traced back to the source, to a size of a call, or to a weight.
"""

import itertools
import math
import operator
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping

from compdbg.formats.privacy.masks import NUMBER, number_of
from compdbg.model import Compile, Node, Run, Visit
from compdbg.shapes import Expr, Scalar, names, value_or_none, variables, walk

_PROPERTY = re.compile(r"\)$|\.(?:dtype|device|requires_grad|_marks|_id|_is_view)$|^(?:grad_enabled|training)$")
_EXTENT = re.compile(r"(?:\._base)?\.(?:(?:size|stride)\(\d+\)|storage_offset\(\))$")
_LENGTH = re.compile(r"len\((.*)\)")
ITEM = re.compile(r"(?:\[-?\d+\])+$")


def is_property(name: str, value: Scalar) -> bool:
    """Whether a variable is a size, a stride or the like, and not a value of the user's."""
    return not isinstance(value, str | float) and bool(_PROPERTY.search(name))


def owner_of(name: str) -> str:
    """The tensor that has this size or stride, or the list that has this length or item."""
    length = _LENGTH.fullmatch(name)
    return ITEM.sub("", length[1] if length else _EXTENT.sub("", name))


class Crossings:
    def __init__(self, run: Run, known: Iterable[float], stored: Collection[str], held: Collection[float]) -> None:
        """The code or the weights have the `known` numbers, calls began with `held` ones, and code sets `stored`."""
        self.names: dict[str, set[str]] = defaultdict(set)
        """For each frame, the numbers among its inputs that came out of a tensor, or from who knows where."""
        self.plain: set[float] = {0, 1, 2, *known}
        """The numbers that are known not to come from data."""
        self._numbers: set[float] = set()
        self._stored, self._held, self._run = stored, held, run
        self._is_broken = any(compile.breaks or compile.skipped for compile in run.compiles)
        self._first = {visit.frame for call in run.calls for visit in call.visits if visit.direct}
        self._first |= {call.visits[0].frame for call in run.calls if call.visits and call.rebuilt}
        self._tied = {(visit.frame, name) for call in run.calls for visit in call.visits for name in visit.bindings}
        waiting = dict(run.compile_by_id)
        for call in run.calls:
            self._trust(call.values)
            self.plain.update(size for each in call.inputs for size in _products(each.shape or ()))
        for call in run.calls:
            follows_data = False
            for visit in call.visits:
                self._take_visit(visit, follows_data)
                if compile := waiting.pop(visit.compile or "", None):
                    self._take_compile(compile, visit)
                follows_data |= bool(self.names.get(visit.frame))
        for compile in waiting.values():
            self._take_compile(compile, None)
        self.names = {frame: crossed for frame, crossed in self.names.items() if crossed}

    @property
    def numbers(self) -> set[float]:
        """Those that crossed, and those that were worked out from them."""
        return self._numbers - self.plain

    def _trust(self, values: Mapping[str, Scalar]) -> None:
        self.plain.update(
            abs(value) for name, value in values.items() if type(value) is int and is_property(name, value)
        )

    def _suspect(self, frame: str, name: str, value: Scalar) -> None:
        """A number that no input and no earlier graph accounts for."""
        # The frames that a call ran tell a lone flag in any case.
        if not isinstance(value, int | float) or (isinstance(value, bool) and not ITEM.search(name)):
            return
        if is_property(name, value):
            crossed = owner_of(name) != name and abs(value) not in self.plain
        else:
            crossed = name.startswith("___stack") or bool(ITEM.search(name)) or abs(value) not in self.plain
        if crossed:
            self.names[frame].add(name)
            self._numbers.add(abs(value))

    def _take_visit(self, visit: Visit, follows_data: bool) -> None:
        for name, value in visit.observed.items() if not visit.direct else ():
            self._suspect(visit.frame, name, value)
        # A size that was static in an earlier graph is bound to its value, wherever that graph had it from.
        for name, expr in visit.bindings.items() if follows_data else ():
            for number in numbers_in(expr):
                if abs(number) not in self.plain and self._may_be_new(name, visit):
                    self._suspect(visit.frame, name, number)

    def _may_be_new(self, name: str, visit: Visit) -> bool:
        compile = self._run.compile_by_id.get(visit.compile or "")
        return compile is None or name not in compile.state or self._is_assigned(name)

    def _is_assigned(self, name: str) -> bool:
        return "".join(re.findall(r"\w+", owner_of(name))[-1:]) in self._stored

    def _take_compile(self, compile: Compile, visit: Visit | None) -> None:
        frame = compile.frame
        is_later = self._is_broken and frame not in self._first
        pinned = {name: number for guard in compile.guards for name, number in _pinned(guard.expr)}
        hints = {name: symbol.example for symbol in compile.symbols for name in symbol.sources}
        given = dict(_input_sizes(compile))
        values = pinned | given | hints | compile.values
        # A log does not tell a frame's inputs from its attributes.
        state = {*compile.state, *(given.keys() - compile.example.keys() if self._run.calls else ())}
        resumes = compile.parent is not None or any(name.startswith("___stack") for name in values)
        # A log has no calls, so only the compiles tell which frames follow a break.
        follows_break = resumes or (is_later and bool(self._run.calls))
        for name, value in values.items():
            if name in state:
                if self._is_assigned(name) and self._was_stored(name, value, is_later):
                    self._suspect(frame, name, value)
            elif visit and name in visit.bindings and not isinstance(value, bool):
                continue
            elif is_property(name, value):
                if follows_break:
                    self._suspect(frame, name, value)
            elif (is_later or name.startswith("___stack")) and ((frame, name) not in self._tied or type(value) is bool):
                self._suspect(frame, name, 0 if value is None and name not in compile.example else value)
        crossed = self.names.get(frame, set())
        self._trust({name: value for name, value in values.items() if name not in crossed})
        self.plain.update(_size(value) for name, value in compile.state.items() if name not in crossed)
        self._take_graph(compile, crossed, values)
        for guard in compile.guards if crossed else ():
            if guard.cause in ("decision", "required") or not crossed.isdisjoint(variables(guard.expr or 0)):
                self._numbers.update(map(abs, numbers_in(guard.expr or 0)))

    def _was_stored(self, name: str, value: Scalar, is_later: bool) -> bool:
        """Whether an attribute or a global got this number after a graph break, in this call or an earlier one."""
        if (size := _size(value)) in self.plain:
            return False
        if is_property(name, value):
            return size in self._numbers or is_later
        return size in self._numbers or (is_later and bool(self._held) and size not in self._held)

    def _take_graph(self, compile: Compile, crossed: set[str], values: Mapping[str, Scalar]) -> None:
        """A node's sizes are plain if all that it is given is."""
        owners, derived = set(map(owner_of, crossed)), set[str]()
        for node in compile.graph.all_nodes():
            given = [number_of(number) for number in NUMBER.findall(node.args)]
            if node.kind == "input":
                is_plain = owner_of(node.op) not in owners and (bool(node.op) or not crossed)
            else:
                is_plain = derived.isdisjoint(node.inputs) and self.plain.issuperset(given)
            if is_plain or not crossed:
                self.plain.update(_extents(node, values))
            else:
                derived.add(node.name)
                self._numbers.update(_extents(node, values), given)


def numbers_in(expr: Expr) -> Iterator[int | float]:
    for part in walk(expr):
        if type(part) is int:
            yield part
        elif isinstance(part, tuple) and part[0] in ("int", "float"):
            yield number_of(part[1])


def _pinned(expr: Expr | None) -> Iterator[tuple[str, Scalar]]:
    """Each variable of a guard, with its value where the guard gives that."""
    match expr:
        case ("eq", str(name), other) if not variables(other):
            yield name, next(numbers_in(other), None) if type(other) is not bool else other
        case _:
            yield from ((name, None) for name in variables(expr or 0))


def _size(value: Scalar) -> float:
    return abs(value) if isinstance(value, int | float) else 0


def _products(shape: Iterable[Expr]) -> Iterator[int]:
    """The sizes, and those of any view that merges the first dimensions or the last."""
    sizes = [size for size in shape if type(size) is int]
    yield from (*sizes, *itertools.accumulate(sizes, operator.mul), *itertools.accumulate(sizes[::-1], operator.mul))


def _input_sizes(compile: Compile) -> Iterator[tuple[str, Scalar]]:
    """The static sizes of the tensors that its graph is given. No variable has those of a module's attributes."""
    for node in compile.graph.nodes:
        shape = node.values[0].shape if node.kind == "input" and node.op and node.values else None
        yield from ((names.size(node.op, dim), size) for dim, size in enumerate(shape or ()) if type(size) is int)


def _extents(node: Node, values: Mapping[str, Scalar]) -> Iterator[float]:
    for value in node.values:
        yield from (_size(value_or_none(size, values)) for size in value.shape or ())
        yield from _products(value.shape or ())
        exprs = (*(value.shape or ()), *(value.stride or ()), value.expr or 0)
        yield from (abs(number) for expr in exprs for number in numbers_in(expr) if math.isfinite(number))
