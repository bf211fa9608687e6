"""Finds the op at which eager mode raises on a call that gave a result when compiled."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from compdbg.compilers.pytorch.check.graph_runs import GraphSpot, walk
from compdbg.compilers.pytorch.check.images import is_about_resizing
from compdbg.compilers.pytorch.check.private_compiles import Piece
from compdbg.compilers.pytorch.internals.hooks import describe
from compdbg.process import confinement


@dataclass(frozen=True)
class Refusal:
    error: str
    graph: int
    """Its position among the graphs that the call ran."""
    node: GraphSpot


def find_refusal(error: BaseException | None, pieces: Sequence[Piece]) -> Refusal | None:
    """Eager mode's error counts only if an op of a graph raises the same, and not for being confined."""
    if error is not None and (confinement.obstacle([error]) or is_about_resizing(error)):
        return None
    reached: list[Any] = []

    def visit(node: Any, _: Any, compute: Callable[[], Any]) -> Any:
        reached.append(node)
        return compute()

    for position, piece in enumerate(pieces):
        try:
            walk(piece.module, piece.inputs, visit)
        except Exception as own:
            is_same = type(own) is type(error) and str(error) in str(own)
            if is_same and not isinstance(own, torch.OutOfMemoryError) and (node := GraphSpot.of(reached[-1])):
                return Refusal(describe(error or own), position, node)
    return None
