"""One thing that went wrong, or cost time, as told to the user."""

from dataclasses import dataclass, field
from typing import Any

from compdbg.model.identity import Identity
from compdbg.model.kinds import FAULTS, Cause, Kind, OutlookState
from compdbg.model.source import Source
from compdbg.shapes import Expr, Scalar


@dataclass(frozen=True)
class Part:
    """One line of an expression that was split up."""

    name: str
    text: str
    """The right-hand side, written with the names of the later parts."""
    expr: Expr
    """The same in full, in the names of the frame."""
    value: Scalar = None


@dataclass(frozen=True)
class Expression:
    parts: tuple[Part, ...]
    """The whole expression first, then the parts that it names."""
    assumes: tuple[Expr, ...] = ()
    """The guards that it was derived under. Where one fails, a real compile may derive another expression."""
    assumes_text: str = ""
    """Those among them that pin its sizes, for reading."""


@dataclass(frozen=True)
class Finding:
    kind: Kind
    message: str
    """Quotes the compiler's own error, and the offending expression."""
    title: str = ""
    """One line: the kind, the stage, the op and the function."""
    explanation: str = ""
    """The cause, in plain sentences. Backticks mark code."""
    stage: str | None = None
    function: str | None = None
    compile: str | None = None
    call: int | None = None
    backward: bool = False
    op: str | None = None
    node: str | None = None
    source: Source | None = None
    related: tuple[Source, ...] = ()
    compiler_source: Source | None = None
    exception: str | None = None
    sizes: dict[str, Scalar] = field(default_factory=dict)
    values: dict[str, Scalar] = field(default_factory=dict)
    expressions: tuple[Expression, ...] = ()
    """Their variables are those of the frame of `compile`."""
    expr: Expr | None = None
    """The offending expression, or the guard at fault."""
    compiles: tuple[str, ...] = ()
    """All the compiles that have this one cause."""
    closest: str | None = None
    """For a recompile: the compile that came nearest to being reused."""
    guards: tuple[int, ...] = ()
    """The positions of the guards at fault, in `closest` if there is one, else in `compile`."""
    hints: tuple[str, ...] = ()
    """Things to try. None of them has been tested on this program."""
    traceback: str | None = None
    because: int | None = None
    """The position among the run's findings of the one that causes this one."""
    expected: bool = False
    """A healthy program does this once, or it is torch's own and harmless."""
    seconds: float | None = None
    """The compile time that it costs, with that of the findings that it causes."""
    callers: tuple[Source, ...] = ()
    """Where `source` is in a library: the lines that lead there from the user's own, outermost first."""
    outdated: bool = False
    """The code that it is about has been rewritten since, as happens in a notebook."""
    scope: str | None = None
    """Its function with the module, and the classes and functions around it, such as `models.Encoder.forward`."""
    subject: str | None = None
    """What it is about where `sizes` does not say, without values: the type of a break, or what a guard reads."""
    cause: Cause | None = None
    """Why it happens, where that is one of the known reasons. Cures are chosen by this and by `kind`."""
    said: str | None = None
    """The compiler's words alone, where `message` adds the expressions to them."""

    @property
    def identity(self) -> Identity:
        place = (self.source.file, self.source.line) if self.source else None
        where = Identity(self.kind, function=self.function, scope=self.scope, place=place)
        if self.kind in FAULTS:
            return where._replace(stage=self.stage, op=self.op, exception=self.exception, backward=self.backward)
        return where._replace(subjects=(self.subject, *self.sizes) if self.subject else tuple(self.sizes))

    @property
    def is_unexpected_break(self) -> bool:
        return self.kind == "graph_break" and not self.expected

    def is_same(self, other: "Finding") -> bool:
        """Whether another is this one, as it was earlier or is later in a recording that goes on."""
        mine, theirs = self.identity, other.identity
        same_events = self.call == other.call or not set(self.compiles).isdisjoint(other.compiles)
        return same_events and mine.place == theirs.place and mine.is_like(theirs)

    def sympy(self) -> Any:
        """The offending expression as a sympy expression in the user's names; None if there is none."""
        from compdbg.shapes.symbolic import to_sympy

        return None if self.expr is None else to_sympy(self.expr)


@dataclass(frozen=True)
class Outlook:
    """Where the compiles of a run are heading."""

    state: OutlookState = "unknown"
    message: str = ""
