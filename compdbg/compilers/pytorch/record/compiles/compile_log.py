"""What is known about one frame and each of its compiles, while it is being collected."""

from __future__ import annotations

import contextlib
import dis
import inspect
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import CodeType
from typing import Any, NamedTuple

import torch

from compdbg.compilers.pytorch.facts import messages, stacks
from compdbg.compilers.pytorch.facts.builder import CompileBuilder, RunBuilder
from compdbg.compilers.pytorch.facts.causes import cause_at
from compdbg.compilers.pytorch.facts.claims import Question
from compdbg.compilers.pytorch.facts.guard_facts import guards_reached
from compdbg.compilers.pytorch.facts.guard_text import ReadGuard
from compdbg.compilers.pytorch.facts.naming import Naming
from compdbg.compilers.pytorch.facts.rejections import guards_named, split_reason
from compdbg.compilers.pytorch.facts.sources import places_in
from compdbg.compilers.pytorch.facts.variables import Leaf, values_of
from compdbg.compilers.pytorch.internals.leaves import MAX_LEAVES, find_leaves
from compdbg.compilers.pytorch.internals.scopes import Scope
from compdbg.compilers.pytorch.record.compiles.break_outputs import Exits, read_outputs
from compdbg.compilers.pytorch.record.compiles.followed import Followed
from compdbg.compilers.pytorch.record.compiles.graphs import Copier
from compdbg.compilers.pytorch.record.compiles.guards import grad_mode_of, raw_guards
from compdbg.compilers.pytorch.record.compiles.symbols import read_symbols
from compdbg.model import Call, Compile, Failure, Guard, Listing, Source
from compdbg.model.kinds import TorchStage
from compdbg.shapes import Expr, Scalar, show, unknown, variables

SHARED_REGION = -1
"""Where cache entries go unless `isolate_recompiles` is given. Calls of any region may reuse them."""
_SIZE_READERS = frozenset({"size", "shape", "len", "numel", "stride", "split", "chunk", "unbind", "is_contiguous"})


@dataclass(eq=False)
class FrameLog:
    """A code object that Dynamo compiles."""

    code: CodeType
    function: str
    source: Source | None
    naming: Naming
    compiles: list[CompileLog] = field(default_factory=list)
    kin: list[CompileLog] = field(default_factory=list)
    """The compiles of its code object, which a decorator shares among the functions that it wraps."""
    alive: list[CompileLog] = field(default_factory=list)
    """Its cache, as the last call that was kept left it."""
    backends: list[Any] = field(default_factory=list)
    limit: int | None = None
    """The recompile limit, as its last compile met it."""
    readable: set[Question] = field(default_factory=set)
    """What its guards ask, where we were seen to get the same answer as torch."""
    agreed: dict[Question, str] | None = None
    """What all its compiles ask alike, so that it holds wherever one of them serves."""

    @property
    def resumes(self) -> bool:
        return self.code.co_name.startswith("torch_dynamo_resume_in")

    def leaves(self, frame_locals: Mapping[str, Any]) -> list[Leaf]:
        """The frame's inputs, under the user's names."""
        naming = self.naming
        roots = {
            name: frame_locals[name] for name in naming.arguments if name in frame_locals and not naming.is_state(name)
        }
        return [leaf._replace(name=naming.rename(leaf.name)) for leaf in find_leaves(roots)]

    def answers(self, served: CompileLog | None, scope: Scope) -> dict[Question, str | None]:
        """The answers on which its compiles may differ, as the frame starts in `scope`."""
        if served is not None and served.code is not None and not served.has_served:
            served.has_served, needed = True, served.answers
            self.readable.update(each for each, answer in needed.items() if scope.answer(each) == answer)
            self.agreed = needed if self.agreed is None else dict(self.agreed.items() & needed.items())
        contested = self.readable.difference(self.agreed or ()) if served and served.code else self.readable
        return {each: scope.answer(each) for each in contested}

    def other_values(self, known: Mapping[str, Scalar], scope: Scope) -> dict[str, Scalar]:
        """What the guards of its compiles read beyond the `known` leaves, such as a module's growing cache."""
        values: dict[str, Scalar] = {}
        for name, source in {name: source for log in self.compiles for name, source in log.reads.items()}.items():
            if name not in known and f"{name}.dim()" not in known:
                with contextlib.suppress(LookupError):
                    values |= values_of(find_leaves({name: scope.look_up(source)}))
        return values

    def backend_guard(self, backend: Any) -> ReadGuard:
        """A cache entry serves only calls with an equal backend and options, which no guard of torch's says."""
        equal = (
            known is backend or (type(known).__module__ == "torch" and known == backend) for known in self.backends
        )
        number = next((index for index, same in enumerate(equal) if same), len(self.backends))
        self.backends[number:] = self.backends[number:] or [backend]
        text = f"the backend is {backend_name(backend)}, with the same options"
        return ReadGuard(
            Guard(text, "global", stage="trace"), "", ((Question("backend", ""), str(number)),), ("backend",)
        )


def backend_name(backend: Any) -> str:
    return str(getattr(backend, "compiler_name", None) or getattr(backend, "__name__", None) or type(backend).__name__)


class Exported(NamedTuple):
    """A call of `torch.export`. Nothing may hold it afterwards, since it holds the user's arguments."""

    module: Any
    """None for a program that was loaded."""
    arguments: dict[str, Any]
    positional: int
    options: dict[str, Any]
    """`strict`, and `dims`: each size that was declared dynamic, with the name and the bounds of its `Dim`."""
    program: Any = None
    """What it returned."""


@dataclass(eq=False, kw_only=True)
class CompileLog(CompileBuilder):
    frame: FrameLog
    copier: Copier
    watched: bool = True
    """False for one that was found in the cache."""
    callers: Sequence[stacks.Place] = ()
    """The whole stack above its frame, with torch's own lines."""
    ahead_of_time: bool = False
    """It comes from `torch.export` or AOTInductor, so it has no cache entry."""
    example_call: Call | None = None
    """Of an export that worked."""
    assertions: list[Guard] = field(default_factory=list)
    """What was assumed about sizes from data, to be checked at run time."""
    reads: dict[str, str] = field(default_factory=dict)
    """The sources of the tensors and numbers that its guards can evaluate, by their names."""
    rejected_for: set[int] = field(default_factory=set)
    """The positions of its own guards that torch has ever named as its reason for a recompile."""
    answers: dict[Question, str] = field(default_factory=dict)
    asking: dict[Question, list[int]] = field(default_factory=dict)
    """The positions of the guards that need each of those answers."""
    has_served: bool = False
    exported: Exported | None = None
    """Only while the watchers are told that it has ended."""
    followed: dict[bool, Followed] = field(default_factory=dict)
    """The latest graph, by whether it goes backward."""
    region: int = SHARED_REGION
    exits: Exits = field(default_factory=Exits)
    outputs: list[dict[str, Expr]] = field(default_factory=list)
    derivative: tuple[str, str] | None = None
    """The derivative that AOTAutograd traced last, and the stack of its forward op."""
    code: weakref.ref[CodeType] | None = None
    """The rewritten code, which identifies its cache entry. Holding it would keep the entry's graph alive."""

    def __post_init__(self) -> None:
        self.naming, self.function, self.source = self.frame.naming, self.frame.function, self.frame.source
        self.reads_sizes = not _SIZE_READERS.isdisjoint(self.frame.code.co_names)

    def take_graph(self, graph: Any, owner: Any = None, title: str = "Dynamo graph") -> None:
        self.stages.add("trace", title, self.copier.graph(graph, owner))
        self.outputs = read_outputs(graph, self.copier)

    def take_module(self, stage: TorchStage, title: str, module: Any, backward: bool = False) -> None:
        """Keeps a graph that later passes will change."""
        self.stages.add(stage, title, self.copier.graph(module.graph, module), backward=backward)
        self.followed[backward] = Followed(module)

    def take_symbols(self) -> None:
        self.symbols = read_symbols(self.copier, self.stages.first_graph, self.example)
        hints = {source: symbol.example for symbol in self.symbols for source in symbol.sources}
        self.state = {name: value for name, value in hints.items() if value is not None} | self.state

    def take_entry(self, code: CodeType, manager: Any, backend: Any, scope: Scope | None = None) -> None:
        """Reads a finished compile from the parts of its cache entry."""
        self.code, self.outcome, self.backend = weakref.ref(code), "ok", backend and backend_name(backend)
        self.take_symbols()
        raws = raw_guards(manager, self.naming, scope)
        self.take_guards(raws, self.copier.sources.at)
        inputs, used = self.split_values(), {name for read in self.guards for name in variables(read.guard.expr or 0)}
        self.guards[:0] = [self.frame.backend_guard(backend)] if backend else []
        # A `guard_filter_fn` may have dropped the guard on the global state.
        if "grad_enabled" not in used and any(raw.check == "GLOBAL_STATE" for raw in raws):
            inputs |= {} if self.watched else grad_mode_of(manager)
            self.guards.append(self._grad_guard(inputs.get("grad_enabled")))
        self.example, self.guards_known = self.example or inputs, True
        self.extras["branches"] = sum(name.startswith("__resume_at") for name in code.co_names) > 1
        for index, read in enumerate(self.guards):
            self.answers.update(read.claims)
            for question, _ in read.claims:
                self.asking.setdefault(question, []).append(index)
        used |= {name.removesuffix(".dim()") for name in used}
        used |= {
            name for read in self.guards if read.guard.kind == "value" and read.guard.expr for name in read.guard.reads
        }
        self.reads = {name: raw.source for raw in raws if (name := self.naming.of_text(raw.source)) in used and name}
        self.stages.add("trace", "Rewritten bytecode", listing=Listing(_disassemble(code), "bytecode"))

    def _grad_guard(self, passing: Scalar) -> ReadGuard:
        """For a torch that does not say what its guard on the global state holds."""
        mode = self.example.get("grad_enabled", torch.is_grad_enabled()) if passing is None else passing
        same: Expr = ("eq", "grad_enabled", bool(mode))
        expr = (
            same
            if self.watched or passing is not None
            else ("or", same, unknown("the grad mode that it was compiled in"))
        )
        return ReadGuard(Guard(show(same), "global", expr, "trace"), keys=("global grad_mode",))

    def take_reasons(self, reasons: Sequence[str]) -> None:
        """Reads torch's account of why no entry would do. It covers dead entries too, and those of other functions."""
        entries = {log.torch_id: log for log in self.frame.kin if log.code is not None and log is not self}
        for reason in reasons:
            id, words, _ = split_reason(reason)
            if (log := entries.get(id or "")) is not None and log.frame is self.frame:
                self.rejected[log] = words, guards_named(words, log.guards)
                log.rejected_for.update(self.rejected[log][1])
        # Built-in modules share one code object, so torch takes a second kind of module for a recompile.
        if self.rejected or self.skipped:
            self.reasons = tuple(reasons)

    def take_failure(self, failure: Failure) -> None:
        self.outcome, self.failure = "error", failure
        if not self.guards_known:
            self.state = {name: value for name, value in self.state.items() if self.naming.is_state(name)}
            self.guards = guards_reached(self.example, self.symbols, self.stages.first_graph, self.decisions)
            self.guards_known = self.copier.shape_env is not None

    def take_break(self, reason: str, stack: Any) -> None:
        innermost = self.copier.sources.at(next(reversed(places_in(stack)), None))
        found = messages.graph_break(reason, self.copier.line_of(stack))
        within_torch = innermost if innermost and innermost.package == "torch" else None
        wrapper = stacks.wrapper_at_work([*self.callers, *places_in(stack)])
        cause = cause_at(within_torch) or found.cause
        self.add_break(replace(found, compiler_source=within_torch, wrapper=wrapper, cause=cause))

    def take_dicts(self, scope: Scope) -> None:
        """Notes the keys of the dicts whose length the frame's guards read. The frame has not run yet."""
        sources = {question.source for question in self.answers if question.asks == "length"}
        for source in sources.union(*(rival.dicts for rival in self.rejected)):
            with contextlib.suppress(LookupError):
                held = scope.look_up(source)
                if issubclass(type(held), dict) and dict.__len__(held) <= MAX_LEAVES:
                    items = (f"{source}[{key!r}]" for key in dict.keys(held) if type(key) is str)
                    self.dicts[source] = [name for item in items if (name := self.naming.of_text(item))]

    def build(self, run: RunBuilder, siblings: Sequence[Any], call: int | None) -> Compile:
        built, parent = super().build(run, siblings, call), self.parent
        rejected = (built.guards[index] for index in self.rejected_for)
        pins = (guard for guard in built.guards if guard.cause == "decision")
        blamed = {each.source for each in (*built.breaks, built.failure, *rejected, *pins) if each and each.source}
        traced = (self.copier.stacks.get((each.file, each.line)) for each in sorted(blamed, key=str) if each.package)
        return replace(
            built,
            aliases=parent.exits.aliases if parent and self.frame.resumes else {},
            routes=tuple(self.copier.sources.along(places_in(stack)) for stack in traced if stack),
        )

    def add_file(self, file: str) -> None:
        if file not in self.files and stacks.is_users(file):
            self.files.append(file)


def _disassemble(code: CodeType) -> str:
    """As `dis` prints it, but without calling `repr` on a constant of the user's."""
    plain = (int, float, str, bytes, bool, type(None), torch.dtype)

    def is_plain(value: object) -> bool:
        return type(value) in plain or (type(value) is tuple and all(map(is_plain, value)))

    constants = tuple(
        each if is_plain(each) else f"<{each.co_name if inspect.iscode(each) else type(each).__name__}>"
        for each in code.co_consts
    )
    return dis.Bytecode(code.replace(co_consts=constants)).dis()
