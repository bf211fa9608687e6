"""A change to the user's program: as edits of its text, and as what a replay of its calls has to do differently."""

from __future__ import annotations

import enum
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from compdbg.model import Call, Finding, Run


class Loss(enum.IntEnum):
    """What a change gives up, the least first."""

    NOTHING = enum.auto()
    A_COPY = enum.auto()
    AN_OPTIMIZATION = enum.auto()
    SOME_VALUES = enum.auto()
    SOME_SIZES = enum.auto()
    ONE_KERNEL = enum.auto()
    WASTED_WORK = enum.auto()
    ONE_LINE = enum.auto()
    ONE_GRAPH = enum.auto()
    ONE_FUNCTION = enum.auto()
    ALL_SIZES = enum.auto()


@dataclass(frozen=True)
class Edit:
    file: str
    start: int
    end: int
    text: str


@dataclass(frozen=True)
class Change:
    summary: str = ""
    cost: str = ""
    loss: Loss = Loss.NOTHING
    setup: tuple[str, ...] = ()
    """The new top-level statements: imports, settings and helpers."""
    shown: tuple[str, ...] = ()
    """The other new code, for reading."""
    edits: tuple[Edit, ...] = ()
    whole: bool = True
    """The edits make all of the change. If not, the source of some part is not known, and there is no patch."""

    # A replay runs the edited functions and `setup`, but not the code that compiled and called them.
    # The rest stands for the edits to that.
    options: Mapping[str, object] = field(default_factory=dict)
    """Keywords of `torch.compile`."""
    settings: tuple[str, ...] = ()
    """Assignments to torch's settings that take the place of the recorded ones."""
    caller: str | None = None
    """The helper that calls now go through."""
    reshapes: bool = False
    """That helper changes values, so that it has to be compared with eager mode too."""
    weak_marks: bool = False
    mark_range: tuple[int, int, int] | None = None
    """A dimension, and the bounds that its marks now have."""
    disabled: tuple[str, int] | None = None
    """The file and the first line of a function that is now decorated with `torch.compiler.disable`."""

    @property
    def code(self) -> str:
        parts = (*self.setup, *self.shown)
        text = "".join(f"\n{part}\n\n" if "def " in part else f"{part}\n" for part in parts)
        return text.strip("\n").replace("\n\n\n", "\n\n")

    def described(self, summary: str, cost: str, loss: Loss) -> Change:
        return replace(self, summary=summary, cost=cost, loss=loss)

    def includes(self, other: Change) -> bool:
        """Whether it does all that the other does."""
        made = {*self.edits, *self.setup, *self.settings, *self.options.items()}
        return made >= {*other.edits, *other.setup, *other.settings, *other.options.items()}

    def __add__(self, other: Change) -> Change:
        return Change(
            ", and ".join(filter(None, (self.summary, other.summary))),
            "; ".join(filter(None, (self.cost, other.cost))),
            max(self.loss, other.loss),
            tuple(dict.fromkeys((*self.setup, *other.setup))),
            (*self.shown, *other.shown),
            tuple(dict.fromkeys((*self.edits, *other.edits))),
            self.whole and other.whole,
            {**self.options, **other.options},
            (*self.settings, *other.settings),
            self.caller or other.caller,
            self.reshapes or other.reshapes,
            self.weak_marks or other.weak_marks,
            self.mark_range or other.mark_range,
            self.disabled or other.disabled,
        )


def edited(texts: Mapping[str, str], edits: tuple[Edit, ...]) -> dict[str, str]:
    """The new text of each file that changes. Insertions at one place keep their order."""
    new: dict[str, str] = {}
    for edit in sorted(edits, key=lambda each: (each.start, each.end))[::-1]:
        text = new.get(edit.file, texts[edit.file])
        new[edit.file] = text[: edit.start] + edit.text + text[edit.end :]
    return new


@dataclass(frozen=True)
class Survey:
    """What a worker saw of the program that a recording does not keep."""

    arguments: tuple[str, ...] = ()
    """The names of those that every call passes, in order."""
    options: Mapping[str, object] = field(default_factory=dict)
    """`backend` (as a name), `dynamic` and `fullgraph`."""
    variables: Mapping[tuple[str, int], Mapping[str, str]] = field(default_factory=dict)
    """For a file and a line, whether each local is a `tensor`, a `strided` one (not contiguous) or an `int` there."""
    result_shapes: Mapping[int, tuple[int, ...]] = field(default_factory=dict)
    """By call, where the result is one tensor."""
    rejection: str | None = None
    """How eager mode fails on a recorded call."""


@dataclass(frozen=True)
class Trial:
    """What came of making the recorded calls with a change. Calls have their recorded numbers."""

    trouble: str | None = None
    findings: tuple[Finding, ...] = ()
    compiled_at: tuple[int, ...] = ()
    """The call that made each compile."""
    eager: tuple[int, ...] = ()
    """The calls that no compiled graph took part in, or whose first frame was left to eager mode."""
    compared: Mapping[int, str] = field(default_factory=dict)
    """As in `Checker.compared`."""
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Attempt:
    """It is true if the change worked."""

    worked: bool
    findings: tuple[Finding, ...] = ()

    def __bool__(self) -> bool:
        return self.worked


Works = Callable[[Change], Attempt]
"""Tries a change."""


def runs_graph(run: Run, call: Call) -> bool:
    compiles = [run.compile_by_id.get(visit.compile or "") for visit in call.visits]
    if not compiles or compiles[0] is None or compiles[0].skipped in ("graph_break", "recompile_limit"):
        return False
    graphs = [stage.graph for each in compiles if each and not each.skipped for stage in each.stages[:1] if stage.graph]
    nodes = (node for graph in graphs for node in graph.all_nodes() if node.kind == "op")
    return any(value.shape is not None for node in nodes for value in node.values)
