"""Finds the line at which Dynamo's graph stops doing what the user's code does."""

from __future__ import annotations

import contextlib
import linecache
import math
import re
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from types import FrameType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from compdbg.compilers.pytorch.check.graph_runs import GraphSpot, walk
from compdbg.compilers.pytorch.check.private_compiles import Piece
from compdbg.compilers.pytorch.check.whole_call import WholeCall
from compdbg.compilers.pytorch.facts import stacks
from compdbg.compilers.pytorch.facts.sources import frames_above, place_of, plain_name
from compdbg.compilers.pytorch.facts.stacks import Place
from compdbg.compilers.pytorch.internals.leaves import tensors_in
from compdbg.compilers.pytorch.internals.trees import tree_leaves

_APPLYING = ("autograd/function.py", "_functorch/autograd_function.py")
LineKey = tuple[str, int]
Digest = tuple[tuple[int, ...], float]
LinesRun = dict[Place, Place | None]
"""The lines that ran, in order, each with the one before it in the same function."""


@dataclass(frozen=True)
class Parting:
    place: Place | None = None
    node: GraphSpot | None = None
    branch: bool = False
    number: tuple[str, float] | None = None
    """The variable that `place` assigns, with its value in eager mode, if the graph has another at `used_at`."""
    used_at: Place | None = None
    hook: str | None = None
    """A module's hook that eager mode runs at `place`, and the graph lacks. It is defined at `used_at`."""
    rule: str | None = None
    """The same for a method of an `autograd.Function`, such as `jvp`."""


class _Spy(TorchFunctionMode):  # type: ignore[misc]
    """Notes the lines that eager mode runs, the numbers that each reads, and a digest of the tensors that it makes."""

    def __init__(self) -> None:
        super().__init__()
        self.path: LinesRun = {}
        self.digests: dict[LineKey, list[Digest]] = {}
        self.numbers: dict[LineKey, dict[str, tuple[float, Place]]] = {}
        """The local numbers when a line first ran, each with the line that had assigned it."""
        self.hooks: dict[Place, Place | None] = {}
        """The hooks of modules that ran, each with the line that called its module."""
        self.rules: dict[Place, Place | None] = {}
        """The same for the methods that autograd called on an `autograd.Function`."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        place = _users_line_above(sys._getframe(1))
        if place is not None:
            self.digests.setdefault(place[:2], []).extend(map(_digest, tensors_in(result)))
        return result

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        outer = sys.gettrace()
        sys.settrace(self._entered)
        try:
            with self:
                yield
        finally:
            sys.settrace(outer)

    def _entered(self, frame: FrameType, event: str, argument: Any) -> Any:
        previous: Place | None = None
        caller = frame.f_back
        within = stacks.in_torch(caller.f_code.co_filename) if caller else None
        if caller is not None and within and stacks.is_users(frame.f_code.co_filename):
            if (
                within == "nn/modules/module.py"
                and getattr(caller.f_locals.get("hook"), "__code__", None) is frame.f_code
            ):
                self.hooks[place_of(frame)] = _users_line_above(caller)
            elif within in _APPLYING and frame.f_code.co_name in ("jvp", "vmap", "backward"):
                self.rules[_header_of(frame)] = _users_line_above(caller)
        numbers: dict[str, tuple[float, Place | None]] = {}

        def stepped(frame: FrameType, event: str, argument: Any) -> Any:
            nonlocal previous
            if event == "line":
                for name, value in frame.f_locals.items():
                    if type(value) in (int, float) and (name not in numbers or numbers[name][0] != value):
                        numbers[name] = (value, previous)
                place = place_of(frame)
                if place not in self.path:
                    self.path[place] = previous
                    self.numbers[place[:2]] = {name: (value, at) for name, (value, at) in numbers.items() if at}
                previous = place
            return stepped

        return stepped if stacks.is_users(frame.f_code.co_filename) else None


def _users_line_above(frame: FrameType) -> Place | None:
    return stacks.users_place([place_of(each) for each in frames_above(frame)])


def _header_of(frame: FrameType) -> Place:
    """A function's first line is that of its decorator."""
    start = place_of(frame)
    lines = (start._replace(line=start.line + offset) for offset in range(5))
    return next((each for each in lines if "def " in linecache.getline(each.file, each.line)), start)


def find_parting(call: WholeCall, pieces: Sequence[Piece], traced: LinesRun | None) -> Parting:
    """`traced` is the path that Dynamo took, if all of the call's compiles were watched."""
    spy = _Spy()
    call.rerun(watch=spy.watching)
    for start, called_at in (spy.hooks | spy.rules).items():
        if traced and not any((each.file, each.function) == (start.file, start.function) for each in traced):
            parting = Parting(called_at or start, used_at=start if called_at else None)
            return (
                replace(parting, hook=start.function) if start in spy.hooks else replace(parting, rule=start.function)
            )
    branch = traced and (_fork(spy.path, traced) or _fork(traced, spy.path))
    if branch:
        return Parting(branch, branch=True)
    for piece in pieces:
        if strays := _strays(piece, spy):
            return _wrong_number(piece, strays[0], spy) or Parting(_place(strays[0]), GraphSpot.of(strays[0]))
    return Parting()


def note_line(path: LinesRun, translator: Any, line: int) -> None:
    """Adds the line that Dynamo is about to trace."""
    code = translator.f_code
    if stacks.is_users(code.co_filename):
        name = plain_name(code.co_name)
        path.setdefault(Place(code.co_filename, line, name), Place(code.co_filename, translator.lineno, name))


def _fork(path: LinesRun, other: Collection[Place]) -> Place | None:
    """The condition after which `path` first takes a line that `other` never ran."""
    for place, previous in path.items():
        if place not in other and previous is not None and previous in other and _is_condition(previous):
            return previous
    return None


def _is_condition(place: Place) -> bool:
    words = linecache.getline(place.file, place.line).replace("(", " ").split()
    return bool({"if", "elif", "while", "for", "case", "and", "or"}.intersection(words))


def _strays(piece: Piece, spy: _Spy) -> list[Any]:
    """The nodes whose values eager mode never made on their lines."""
    found = []
    ran = {place[:2] for place in spy.path}

    def visit(node: Any, known: Any, compute: Callable[[], Any]) -> Any:
        value, place = compute(), _place(node)
        if place is not None and node.op != "placeholder" and isinstance(value, torch.Tensor):
            made = spy.digests.get(place[:2], [])
            if place[:2] not in ran or (made and not any(_alike(_digest(value), each) for each in made)):
                found.append(node)
        return value

    walk(piece.module, piece.inputs, visit)
    # torch's Python functions are one step to the spy and may be many nodes, of which only the last need match.
    return [node for node in found if all(_place(user) != _place(node) or user in found for user in node.users)]


def _wrong_number(piece: Piece, stray: Any, spy: _Spy) -> Parting | None:
    """Dynamo may work out a symbolic number without a node, so that its mistake shows only where that is used."""
    place = _place(stray)
    if place is None or not any(map(_is_number, stray.all_input_nodes)):
        return None
    used: list[Any] = []

    def visit(node: Any, known: Any, compute: Callable[[], Any]) -> Any:
        if _place(node) == place:
            used.extend(tree_leaves(torch.fx.map_arg((node.args, node.kwargs), known.get)))
        return compute()

    walk(piece.module, piece.inputs, visit)
    numbers = {each for each in used if isinstance(each, int | float)}
    numbers |= {each.item() for each in tensors_in(used) if each.dim() == 0}
    read = re.findall(r"(?<![.\w])\w+", linecache.getline(place.file, place.line))
    for name, (value, assigned) in spy.numbers.get(place[:2], {}).items():
        if name in read and value not in numbers:
            return Parting(assigned, GraphSpot.of(stray), number=(name, value), used_at=place)
    return None


def _is_number(node: Any) -> bool:
    """Dynamo hands a graph some numbers as tensors, such as those that it draws from Python's `random`."""
    value = node.meta.get("example_value")
    if isinstance(value, torch.Tensor):
        return bool(value.dim() == 0 and all(map(_is_number, node.all_input_nodes)))
    return isinstance(value, torch.SymInt | torch.SymFloat)


def _place(node: Any) -> Place | None:
    return stacks.users_place(stacks.parse_places(node.meta.get("stack_trace") or ""))


def _digest(tensor: Any) -> Digest:
    with torch.no_grad():
        values = (tensor.abs() if tensor.is_complex() else tensor).to_dense().flatten().double().nan_to_num(1, 2, 3)
        weights = torch.arange(1, values.numel() + 1, dtype=torch.float64, device=values.device).sqrt()
        return tuple(tensor.shape), float(values @ weights)


def _alike(a: Digest, b: Digest) -> bool:
    return a[0] == b[0] and math.isclose(a[1], b[1], rel_tol=1e-5, abs_tol=1e-7)
