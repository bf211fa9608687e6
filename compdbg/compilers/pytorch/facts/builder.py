"""Builds the compiles of a run. The hooks of a recording and the readers of a log fill in the same builder."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from compdbg.compilers.pytorch.facts import messages
from compdbg.compilers.pytorch.facts.guard_facts import conflicts_of, pinned_values, read_guards
from compdbg.compilers.pytorch.facts.guard_text import RawGuard, ReadGuard
from compdbg.compilers.pytorch.facts.naming import Naming
from compdbg.compilers.pytorch.facts.rejections import NotReused, closest_first
from compdbg.compilers.pytorch.facts.size_reasons import with_size_reasons
from compdbg.compilers.pytorch.facts.stacks import Place
from compdbg.compilers.pytorch.facts.stage_log import StageLog
from compdbg.model import Compile, Failure, GraphBreak, Guard, Run, Source, Symbol
from compdbg.model.compile import CacheBypass
from compdbg.model.kinds import CacheResult, CompileOutcome, Origin, Skipped
from compdbg.model.text import listed
from compdbg.shapes import Scalar

if TYPE_CHECKING:
    from typing_extensions import Self

MAX_RIVALS = 256
"""Dynamo's own limit for one frame."""


@dataclass(eq=False)
class CompileBuilder:
    """A field that `Compile` has too means the same here."""

    torch_id: str
    frame: Hashable
    naming: Naming = field(default_factory=Naming)
    function: str = ""
    source: Source | None = None
    outcome: CompileOutcome = "unfinished"
    skipped: Skipped | None = None
    reads_sizes: bool = False
    backend: str | None = None
    options: dict[str, str] = field(default_factory=dict)
    dynamic: bool | None = None
    """Whether sizes were symbolic by default; None if that is not known."""
    parent: Self | None = None
    disk_caches: dict[str, CacheResult] = field(default_factory=dict)
    stages: StageLog = field(default_factory=StageLog)
    files: list[str] = field(default_factory=list)
    """The user's files that were traced."""
    decisions: list[Guard] = field(default_factory=list)
    """The guards on sizes, as they were added."""
    narrowings: list[Guard] = field(default_factory=list)
    """The bounds and replacements that torch drew from those, as it set them. Only a watched compile has any."""
    guards: list[ReadGuard] = field(default_factory=list)
    guards_known: bool = False
    symbols: tuple[Symbol, ...] = ()
    declared: dict[str, str] = field(default_factory=dict)
    """The size that each `torch.export.Dim` stands for, by its name."""
    example: dict[str, Scalar] = field(default_factory=dict)
    state: dict[str, Scalar] = field(default_factory=dict)
    rivals: list[Self] = field(default_factory=list)
    reasons: Sequence[str] = ()
    rejected: dict[Any, tuple[str, tuple[int, ...]]] = field(default_factory=dict)
    """For each compile that torch would not reuse for it: torch's words, and the guards that those name."""
    dicts: dict[str, Sequence[str]] = field(default_factory=dict)
    """As `rejections.Dicts`. Only a recording can see them."""
    breaks: list[GraphBreak] = field(default_factory=list)
    failure: Failure | None = None
    dormant: str | None = None
    """An error in the backward graph that torch holds back until the graph is needed."""
    extras: dict[str, Any] = field(default_factory=dict)
    """The fields of `Compile` that only one kind of source can tell."""

    @property
    def values(self) -> dict[str, Scalar]:
        return self.state | self.example

    @property
    def cache(self) -> CacheResult | None:
        """Whether compiled code came from disk. A hit in AOTAutograd's cache brings Inductor's code along."""
        return self.disk_caches.get("lowering") or ("hit" if self.disk_caches.get("aot") == "hit" else None)

    @property
    def origins(self) -> list[Guard]:
        """All that a final guard on sizes can come from."""
        return [*self.narrowings, *self.decisions]

    def add_break(self, found: GraphBreak) -> None:
        if all(found.source != known.source for known in self.breaks):
            self.breaks.append(found)

    def take_guards(self, raws: Sequence[RawGuard], source_at: Callable[[Place | None], Source | None]) -> None:
        self.guards = read_guards(raws, self.naming, source_at, self.files, self.origins, self.values, self.symbols)

    def split_values(self) -> dict[str, Scalar]:
        """Keeps the state that its guards pin, and returns the same for its inputs."""
        values = pinned_values([read.guard for read in self.guards], self.values)
        self.state = {name: value for name, value in values.items() if self.naming.is_state(name)}
        return {name: value for name, value in values.items() if name not in self.state}

    def build(self, run: RunBuilder, siblings: Sequence[Self], call: int | None) -> Compile:
        others = [each for each in siblings if each is not self]
        conflicts = {run.ids[each]: found for each in others if (found := conflicts_of(self.guards, each.guards))}
        rejected = [
            NotReused(run.ids[rival], rival.guards, rival.dicts, *self.rejected[rival])
            for rival in reversed(others)
            if rival in self.rejected
        ]
        built = Compile(
            id=run.ids[self],
            function=self.function,
            frame=run.frames[self.frame],
            outcome=self.outcome,
            seconds=self.stages.seconds,
            cache=self.cache,
            disk_caches=dict(self.disk_caches),
            call=call,
            source=self.source,
            backend=self.backend,
            options=self.options,
            stages=self.stages.timed(),
            # dynamic=True makes a symbol of every float in a module, such as each `eps`, and then pins nearly all.
            symbols=tuple(s for s in self.symbols if type(s.example) is not float or set(s.sources) - set(self.state)),
            guards=tuple(read.guard for read in self.guards),
            guards_known=self.guards_known,
            example=dict(self.example),
            state=dict(self.state),
            conflicts=conflicts,
            rivals=tuple(run.ids[rival] for rival in self.rivals if rival in run.ids),
            reasons=tuple(map(messages.essence, self.reasons)),
            rejections=closest_first(rejected, self.guards, self.dicts, self.values),
            breaks=() if self.skipped == "recompile_limit" else tuple(self.breaks),
            skipped=self.skipped,
            reads_sizes=bool(self.skipped) and self.reads_sizes,
            failure=self.failure,
            parent=run.ids.get(self.parent) if self.parent else None,
            **self.extras,
        )
        earlier = itertools.takewhile(lambda each: each is not self, siblings)
        return with_size_reasons(built, [each.values for each in earlier], self.dynamic)


class Identifiers:
    """What compiles and frames are called. Runs that are built with the same ones can be joined."""

    def __init__(self) -> None:
        self._seen: Counter[str] = Counter()
        self._compiles: dict[CompileBuilder, str] = {}
        self._frames: dict[Hashable, str] = {}

    def of_compile(self, compile: CompileBuilder) -> str:
        """torch's ids start again in each process and after `torch._dynamo.reset()`."""
        if compile not in self._compiles:
            self._seen[compile.torch_id] += 1
            count = self._seen[compile.torch_id]
            self._compiles[compile] = compile.torch_id + (f"#{count}" if count > 1 else "")
        return self._compiles[compile]

    def of_frame(self, frame: Hashable) -> str:
        return self._frames.setdefault(frame, str(len(self._frames)))


class RunBuilder:
    def __init__(
        self, compiles: Sequence[CompileBuilder], frames: Iterable[Hashable] = (), names: Identifiers | None = None
    ) -> None:
        names = names or Identifiers()
        self.ids = {each: names.of_compile(each) for each in compiles}
        self._siblings: dict[Hashable, list[CompileBuilder]] = {frame: [] for frame in frames}
        for each in compiles:
            self._siblings.setdefault(each.frame, []).append(each)
        self.frames = {frame: names.of_frame(frame) for frame in self._siblings}

    def listed(self, compiles: Iterable[CompileBuilder]) -> str:
        return listed((self.ids[each] for each in compiles), quoted=False, most=8)

    def build(self, origin: Origin, made: Mapping[Any, int | None], **parts: Any) -> Run:
        """`made` has the compiles that belong to this run and not only to its caches, with the call that made each."""
        compiles = (each.build(self, self._siblings[each.frame][-MAX_RIVALS:], made.get(each)) for each in self.ids)
        return Run(origin, compiles=tuple(compiles), notes=tuple(self._notes(made)), **parts)

    def _notes(self, made: Mapping[CompileBuilder, int | None]) -> Iterator[str]:
        if hits := self.listed(each for each in made if each.cache == "hit"):
            yield (
                f"A disk cache served compile {hits}, which hides Inductor's graphs and its guards' origins. "
                "A recording with `--cold` shows them."
            )
        bypassed: dict[CacheBypass, list[CompileBuilder]] = {}
        for each in made:
            for bypass in each.extras.get("bypasses", ()):
                bypassed.setdefault(bypass, []).append(each)
        for bypass, compiles in bypassed.items():
            if not bypass.is_users:
                where = f", at {bypass.source}" if bypass.source else ""
                yield (
                    f"{bypass.owner}'s disk cache does not keep compile {self.listed(compiles)}, so each start makes "
                    f"it again: {bypass.reason}{where}."
                )
        for each in made:
            if each.dormant and each.failure is None:
                yield f"The backward graph of compile {self.ids[each]} failed, but was not needed: {each.dormant}"
