"""A change to the user's program."""

from __future__ import annotations

import enum
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from compdbg.compilers.pytorch.facts import stacks
from compdbg.model import Finding

if TYPE_CHECKING:
    from compdbg.compilers.pytorch.fix.edits import Edit


class Loss(enum.IntEnum):
    """What a change gives up, the least first."""

    NOTHING = enum.auto()
    A_COPY = enum.auto()
    AN_OPTIMIZATION = enum.auto()
    SOME_VALUES = enum.auto()
    SOME_SIZES = enum.auto()
    ONE_CALL = enum.auto()
    ONE_KERNEL = enum.auto()
    WASTED_WORK = enum.auto()
    ALL_BUT_THE_MODEL = enum.auto()
    ONE_LINE = enum.auto()
    ONE_GRAPH = enum.auto()
    ONE_FUNCTION = enum.auto()
    ALL_SIZES = enum.auto()
    A_HIGHER_LIMIT = enum.auto()

    @property
    def is_workaround(self) -> bool:
        """Whether a change that gives this up only compiles less, or raises a limit."""
        return Loss.ALL_BUT_THE_MODEL <= self <= Loss.ONE_FUNCTION or self in (Loss.ONE_KERNEL, Loss.A_HIGHER_LIMIT)


@dataclass(frozen=True)
class Change:
    summary: str = ""
    cost: str = ""
    loss: Loss = Loss.NOTHING
    setup: tuple[str, ...] = ()
    """The new top-level statements, for reading."""
    shown: tuple[str, ...] = ()
    """The other new code, for reading."""
    edits: tuple[Edit, ...] = ()
    whole: bool = True
    """False if some part has no known place in the user's text. Then there is no patch, and so nothing to try."""
    doubt: str | None = None
    """Why no trial could verify it."""
    forbids: tuple[tuple[tuple[str, int], ...], ...] = ()
    """Sizes that the program declares, and that it turns into an error. Eager mode has to reject them too."""
    assumes: str | None = None
    """What it takes for granted about the program's data. With an input that breaks it, it is offered unverified."""
    needs_rerun: bool = False
    """It edits what the program does before or between its calls, which a replay does not repeat."""
    folds: bool = False
    """It does in one operation what a loop did in many."""

    @property
    def in_library(self) -> bool:
        return any(stacks.is_installed(each.file) for each in self.edits)

    @property
    def code(self) -> str:
        parts = (*self.setup, *self.shown)
        text = "".join(f"\n{part}\n\n" if "def " in part else f"{part}\n" for part in parts)
        return text.strip("\n").replace("\n\n\n", "\n\n")

    def described(self, summary: str, cost: str, loss: Loss) -> Change:
        return replace(self, summary=summary, cost=cost, loss=loss)

    def includes(self, other: Change) -> bool:
        """Whether it does all that the other does."""
        return set(self.edits) >= set(other.edits)

    def __add__(self, other: Change) -> Change:
        return Change(
            ", and ".join(filter(None, (self.summary, other.summary))),
            "; ".join(dict.fromkeys(filter(None, f"{self.cost}; {other.cost}".split("; ")))),
            max(self.loss, other.loss),
            tuple(dict.fromkeys((*self.setup, *other.setup))),
            (*self.shown, *other.shown),
            tuple(dict.fromkeys((*self.edits, *other.edits))),
            self.whole and other.whole,
            self.doubt or other.doubt,
            (*self.forbids, *other.forbids),
            self.assumes or other.assumes,
            self.needs_rerun or other.needs_rerun,
            self.folds or other.folds,
        )


@dataclass(frozen=True)
class FixResult:
    """It is true if the change worked."""

    worked: bool
    findings: tuple[Finding, ...] = ()

    def __bool__(self) -> bool:
        return self.worked


Works = Callable[[Change], FixResult]
"""Tries a change."""
