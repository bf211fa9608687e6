"""One finding, with all that is known of the program around it."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from compdbg.compilers.pytorch.facts import causes, stacks
from compdbg.compilers.pytorch.fix.callees import may_call_others
from compdbg.compilers.pytorch.fix.change import Change
from compdbg.compilers.pytorch.fix.comments import indented
from compdbg.compilers.pytorch.fix.handed_on import SETTINGS_FOR, Asking, asking, with_option
from compdbg.compilers.pytorch.fix.origins import Located, before_call, locate, parsed, users_files
from compdbg.compilers.pytorch.fix.source import SourceFile
from compdbg.compilers.pytorch.judge.sites import bound_count
from compdbg.compilers.pytorch.judge.statements import Function
from compdbg.compilers.pytorch.judge.trials.eager_run import EagerRun
from compdbg.model import FAULTS, Call, Compile, Failure, Finding, GraphBreak, Guard, Node, Run, Source
from compdbg.model.kinds import Cause
from compdbg.model.site import Caller, Site

_MAX_LINES = 3
_MAX_SITES = 3
"""With more calls than this, one helper reads better than the same lines before each."""


@dataclass(frozen=True)
class Line:
    file: SourceFile
    statement: ast.stmt

    def __str__(self) -> str:
        return str(Source(self.file.name, self.statement.lineno))


@dataclass(frozen=True)
class Case:
    run: Run
    finding: Finding
    calls: tuple[Call, ...]
    """Of the function that has the finding."""
    texts: Mapping[str, str]
    survey: EagerRun
    original: Case | None = None
    """Where `run` is that of a trial: the same function's case as the user ran it, which knows its callers."""
    with_libraries: bool = False
    """The lines of installed packages that the finding blames may be changed too."""
    is_narrowed: bool = False
    """The trial compiled only the model. No line of the user's own text calls that, or compiles it."""

    @cached_property
    def files(self) -> dict[str, SourceFile]:
        """Those that are the user's to edit."""
        if self.original is not None:
            return self.original.files
        return users_files(self.texts)

    def file_at(self, source: Source | None) -> SourceFile | None:
        """Also that of a library, whether or not it may be changed."""
        if source is None or not stacks.is_users(source.file):
            return None
        return self.files.get(source.file) or parsed(source.file, self.texts.get(source.file, ""))

    @property
    def compile(self) -> Compile | None:
        return self.run.compile_by_id.get(self.finding.compile or "")

    @property
    def is_fault(self) -> bool:
        return self.finding.kind in FAULTS

    @property
    def leaves_code_cached(self) -> bool:
        """Whether the code at fault was compiled to the end, so that torch's disk caches can serve it again."""
        is_compile_error = self.finding.kind == "error" and self.finding.stage != "runtime"
        return self.survey.options.get("backend") == "inductor" and self.is_fault and not is_compile_error

    @property
    def failure(self) -> Failure | None:
        call = self.run.call_by_number.get(self.finding.call or 0)
        return (call.failure if call else None) or (self.compile.failure if self.compile else None)

    @cached_property
    def cause(self) -> Cause | None:
        """A file that was saved without causes still has torch's words, and the guards."""
        if self.finding.cause or self.finding.kind not in ("error", "graph_break"):
            return self.finding.cause or (self.guard.cause if self.guard and not self.is_fault else None)
        return next(filter(None, map(causes.cause_of, self._said)), None)

    @property
    def named_settings(self) -> dict[str, bool]:
        """The switches that torch suggests for this finding."""
        return causes.settings_in(self._said)

    @property
    def breaks(self) -> list[GraphBreak]:
        """Those at the finding's line."""
        return [it for compile in self.run.compiles for it in compile.breaks if it.source == self.finding.source]

    @property
    def _said(self) -> list[str]:
        """torch's own words about the finding."""
        if self.finding.kind == "graph_break":
            reasons = [f"{found.reason}. {found.explanation}" for found in self.breaks]
            return [*reasons, *(hint for found in self.breaks for hint in found.hints)]
        if self.finding.kind == "error" and self.failure:
            return [self.failure.message, (self.failure.traceback or "").rpartition('\n  File "')[2]]
        rejections = self.compile.rejections if self.compile and not self.is_fault else ()
        return [rejection.reason for rejection in rejections if rejection.compile == self.finding.closest]

    @property
    def guard(self) -> Guard | None:
        """The most telling of those at fault."""
        owner = self.run.compile_by_id.get(self.finding.closest or "") or self.compile
        return owner.guards[self.finding.guards[0]] if owner and self.finding.guards else None

    @property
    def nodes(self) -> tuple[Node, ...]:
        return self.compile.graph.nodes if self.compile else ()

    def line_at(self, source: Source | None) -> Line | None:
        may_edit = source and (source.file in self.files or (self.with_libraries and source.package != "torch"))
        file = self.file_at(source) if may_edit else None
        statement = file.statement_at(source.line) if file and source else None
        in_function = file and statement and isinstance(file.scope_of(statement), Function)
        return Line(file, statement) if file and statement and in_function else None

    @cached_property
    def blamed(self) -> list[Line]:
        """The lines to change, the likeliest first."""
        named = [self.line_at(each) for each in (self.finding.source, *self.finding.related)]
        # An error with no stage was raised in the user's own backend, whose line is not one of the model's.
        if not self.is_fault or (any(named) and (self.finding.stage or self.finding.kind != "error")):
            return list(dict.fromkeys(each for each in named if each))[:_MAX_LINES]
        words = {*re.findall(r"\w+", "".join(self._said[:1])), *(self.finding.op or "").split(".")}
        ops = [(node.op.rpartition(".")[2], self.line_at(node.source)) for node in self.nodes if node.kind == "op"]
        mentioned = [line for op, line in ops if line and op in words]
        lines = [line for _, line in reversed(ops) if line]
        guesses = mentioned or sorted(lines, key=lambda line: not _stores_into(line.statement))
        return list(dict.fromkeys(guesses))[:_MAX_LINES]

    @cached_property
    def frame(self) -> tuple[SourceFile, Function] | None:
        """The function whose compile has the finding."""
        source = self.compile.source if self.compile else None
        file = self.files.get(source.file) if source else None
        function = file.function_around(source.line) if file and source else None
        return (
            (file, function) if file and function and self.compile and function.name == self.compile.function else None
        )

    @property
    def is_first_frame(self) -> bool:
        """Whether the compile's names are those of the call."""
        frame = self.compile.frame if self.compile else None
        return any(call.visits and call.visits[0].frame == frame for call in self.calls) or frame is None

    def all_nodes(self) -> Iterator[tuple[SourceFile, ast.AST]]:
        return ((file, node) for file in self.files.values() for node in ast.walk(file.tree))

    def reached(self, among: Collection[str]) -> Iterator[tuple[SourceFile, Function]]:
        """The functions of some files that the compiled calls entered."""
        for name in dict.fromkeys(name for name, _ in self.survey.variables if name in among):
            file = self.file_at(Source(name, 1))
            for function in file.functions() if file else ():
                if file and any((name, step.lineno) in self.survey.variables for step in function.body):
                    yield file, function

    @cached_property
    def located(self) -> list[Located]:
        if self.original is not None:
            return [] if self.is_narrowed else self.original.located
        return locate(self.run, self.calls, self.files, self.survey.passing)

    @property
    def holder(self) -> tuple[str, Line] | None:
        """The user's name for the compiled module, and their statement that was running when it was first called."""
        variable = self.survey.known_as
        file = self.files.get(variable.file) if variable else None
        running = file.statement_at(variable.line) if file and variable else None
        return (variable.name, Line(file, running)) if variable and file and running else None

    def with_setup(self, imports: str, statement: str) -> Change:
        """Adds a statement that runs before the first call."""
        first = (self.original or self).calls[0]
        leading = [each.stack[0] for each in (self.original or self).run.compiles_of(first)[:1] if each.stack]
        sources = [first.source, *leading, self.compile.source if self.compile else None]
        source = next((each for each in sources if each and each.file in self.files), None)
        if source is None:
            return Change(setup=(imports, statement), whole=False)
        in_thread = any(each.in_thread for each in self._callers(own=True))
        doubt = "torch may not apply the main thread's settings in another." if in_thread else None
        return self.files[source.file].with_setting(source.line, statement, imports) + Change(doubt=doubt)

    def _callers(self, own: bool) -> list[Caller]:
        case = self.original or self
        numbers = {call.number for call in case.calls}
        return [each for each in case.run.callers if (each.kept in numbers) == own]

    def _if_shared(self, site_of: Callable[[Caller], Site | None]) -> Change:
        """A trial runs an edited site for this function alone."""
        shared = ({site_of(each) for each in self._callers(own)} for own in (True, False))
        site = next(filter(None, set.intersection(*shared)), None)
        return Change(doubt=f"{site.source} also serves functions that were not tried with it." if site else None)

    @property
    def _library(self) -> str | None:
        """The one that calls `torch.compile` for the program."""
        sites = (each.compiled_at for each in self._callers(own=True))
        return next((site.source.package for site in sites if site and site.source.package), None)

    @cached_property
    def asked(self) -> Asking | None:
        """How the program asks that library to."""
        return None if self.located[0].compile else asking(self.files.values(), self._library)

    def with_options(self, **options: object) -> Change:
        """Changes keywords of `torch.compile`. None takes one away."""
        change = Change()
        if self._library or self.is_narrowed:
            return sum((self._from_afar(*option) for option in options.items()), change)
        for site in dict.fromkeys(each.compile for each in self.located):
            if site is None or any(each.arg is None for each in getattr(site[1], "keywords", ())):
                return Change(whole=False)
            change += site[0].with_keywords(site[1], options)
        guessed = any(each.compile_is_guessed for each in self.located)
        doubt = "`torch.compile` ran before the recording, so the line that it changes may not be the one that did."
        return change + Change(doubt=doubt if guessed else None) + self._if_shared(lambda each: each.compiled_at)

    def _from_afar(self, name: str, value: object) -> Change:
        seen = (self.original or self).survey.options.get(name)
        if not self.is_narrowed and (change := with_option(self.files.values(), name, seen, value)):
            return change
        setting = SETTINGS_FOR.get((name, value)) if seen is None and isinstance(value, bool) else None
        return self.with_setup("import torch._dynamo.config", setting) if setting else Change(whole=False)

    def with_caller(self, name: str, names: list[str], body: list[str], end: str = "return {}") -> Change | None:
        """Has calls go through a helper, which runs `body` on the arguments that hold `names`, outside the graph.

        `end` has the helper's last lines, with braces for the call.
        """
        sites = [each.call for each in self.located if each.call]
        signature = self._signature({root_of(each) for each in names})
        if len(sites) < len(self.located) or signature is None:
            return None
        name = sites[0][0].fresh_name(name)
        lines = "\n".join([*body, end.replace("{}", f"compiled({signature[1]})", 1)])
        change = Change()
        for file in dict.fromkeys(file for file, _ in sites):
            own = sorted({site for each, site in sites if each is file}, key=file.span)
            change += file.with_helper(own[0], f"def {name}(compiled, {signature[0]}):\n{indented(lines)}")
            for site in own:
                change += file.with_first_argument(site, name)
        return change + self._if_calling_others(sites)

    def before_calls(self, lines: list[str]) -> Change | None:
        """Puts statements about the function's parameters before each call, in the caller's own names for them."""
        sites = {found.call: self.survey.passing.get(found.kept) for found in self.located}
        change = Change()
        for site, passing in sites.items():
            inserted = before_call(*site, passing, lines) if site and passing else None
            if inserted is None or len(sites) > _MAX_SITES:
                return None
            change += inserted
        return change + self._if_calling_others([site for site in sites if site]) if sites else None

    def _if_calling_others(self, sites: list[tuple[SourceFile, ast.Call]]) -> Change:
        unsure = [Source(file.name, site.lineno) for file, site in sites if may_call_others(self.files, file, site)]
        doubt = f"{unsure[0]} may call something else too, which was not tried with it." if unsure else None
        return self._if_shared(lambda each: each.site) + Change(doubt=doubt)

    def _signature(self, wanted: set[str]) -> tuple[str, str] | None:
        """A helper's parameters, and how it hands them on: by position only where every call passes them so."""
        ways = []
        for each in self.located:
            if each.call and (passing := self.survey.passing.get(each.kept)):
                ways.append((passing.positional[bound_count(each.call[1], passing) :], passing.keywords))
        if not ways or not all(wanted <= {*positional, *keywords} for positional, keywords in ways):
            return None
        shortest, longest = (pick((positional for positional, _ in ways), key=len) for pick in (min, max))
        if wanted <= set(shortest):
            first, named, rest = shortest[: max(map(shortest.index, wanted), default=-1) + 1], [], ["*args", "**kwargs"]
        else:
            first, rest = shortest, ["**kwargs"]
            named = [*longest[len(first) :], *sorted(wanted - set(longest))]
        if not all(each.isidentifier() and each not in ("compiled", "args", "kwargs") for each in (*first, *named)):
            return None
        return ", ".join([*first, *named, *rest]), ", ".join([*first, *(f"{each}={each}" for each in named), *rest])


def root_of(name: str) -> str:
    return name.partition(".")[0].partition("[")[0]


def _stores_into(node: ast.AST) -> bool:
    targets = node.targets if isinstance(node, ast.Assign) else [node.target] if isinstance(node, ast.AugAssign) else []
    return any(isinstance(each, ast.Subscript | ast.Attribute) for each in targets)
