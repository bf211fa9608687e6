"""Finds the numbers at which a program is likely to do something else: thresholds, bounds and special ids."""

import ast
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

import torch

from compdbg.compilers.pytorch.judge.patch import Patch
from compdbg.compilers.pytorch.judge.statements import nodes_of

MAX_CONSTANTS = 12
_COMPARISONS = frozenset(("eq", "ne", "lt", "le", "gt", "ge", "clamp", "clip", "clamp_min", "clamp_max"))


class Constants(NamedTuple):
    ranked: list[float]
    compared: Collection[float]
    """Those that something is compared with."""


class Comparisons(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Gathers the numbers that tensors are compared with, wherever those come from."""

    def __init__(self) -> None:
        super().__init__()
        self.numbers: dict[float, None] = {}

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(function, "__name__", "").strip("_") in _COMPARISONS:
            self.numbers |= dict.fromkeys(it for it in (*args, *(kwargs or {}).values()) if type(it) in (int, float))
        return function(*args, **(kwargs or {}))


def constants_for(patch: Patch, observed: Collection[float]) -> Constants:
    """First those that only one side of the patch names, then those that were `observed` in comparisons."""
    sides = [[node for file in patch for it in file.alignment.changed[at] for node in nodes_of(it)] for at in (0, 1)]
    old, new = ([*_numbers(side)] for side in sides)
    comparisons = (node for side in sides for node in side if isinstance(node, ast.Compare))
    written = {number for node in comparisons for number in _numbers(ast.walk(node))}

    def rank(number: float) -> tuple[bool, bool, bool]:
        return (number in old) == (number in new), number not in written, number not in observed

    return Constants(sorted(dict.fromkeys([*old, *new, *observed]), key=rank)[:MAX_CONSTANTS], {*written, *observed})


def _numbers(nodes: Iterable[ast.AST]) -> Iterator[float]:
    for node in nodes:
        match node:
            case ast.Constant(int(number) | float(number)) if type(number) is not bool:
                yield number
            case ast.UnaryOp(ast.USub(), ast.Constant(int(number) | float(number))):
                yield -number
