"""One finding, with all that is known of the program around it."""

from __future__ import annotations

import ast
import builtins
import contextlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from compdbg.compilers.pytorch import stacks
from compdbg.compilers.pytorch.fixing.change import Change, Survey
from compdbg.compilers.pytorch.fixing.source import Function, SourceFile
from compdbg.model import Call, Compile, Failure, Finding, Guard, Node, Run, Source

FAULTS = ("error", "crash", "wrong_result")
_MAX_LINES = 3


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
    survey: Survey

    @cached_property
    def files(self) -> dict[str, SourceFile]:
        """Those that are the user's to edit."""
        files = {}
        for name, text in self.texts.items():
            if stacks.is_users(name) and "-packages" not in name:
                with contextlib.suppress(SyntaxError, ValueError):
                    files[name] = SourceFile(name, text)
        return {name: file for name, file in files.items() if file.tree.body}

    @property
    def compile(self) -> Compile | None:
        return self.run.compile_by_id.get(self.finding.compile or "")

    @property
    def is_fault(self) -> bool:
        return self.finding.kind in FAULTS

    @property
    def failure(self) -> Failure | None:
        call = self.run.call_by_number.get(self.finding.call or 0)
        return (call.failure if call else None) or (self.compile.failure if self.compile else None)

    @property
    def guard(self) -> Guard | None:
        """The most telling of those at fault."""
        owner = self.run.compile_by_id.get(self.finding.closest or "") or self.compile
        return owner.guards[self.finding.guards[0]] if owner and self.finding.guards else None

    @property
    def nodes(self) -> tuple[Node, ...]:
        graphs = [stage.graph for stage in self.compile.stages if stage.graph] if self.compile else []
        return graphs[0].nodes if graphs else ()

    def line_at(self, source: Source | None) -> Line | None:
        file = self.files.get(source.file) if source else None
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
        words = {*re.findall(r"\w+", self.finding.message), *(self.finding.op or "").split(".")}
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

    def variables_at(self, line: Line) -> Mapping[str, str]:
        numbers = range(line.statement.lineno, (line.statement.end_lineno or 0) + 1)
        found = (self.survey.variables.get((line.file.name, number)) for number in numbers)
        return next((each for each in found if each is not None), {})

    def all_nodes(self) -> Iterator[tuple[SourceFile, ast.AST]]:
        return ((file, node) for file in self.files.values() for node in ast.walk(file.tree))

    @cached_property
    def call_sites(self) -> list[tuple[SourceFile, ast.Call]] | None:
        """None unless each recorded call can be told from the other calls on its line."""
        sites: dict[ast.Call, SourceFile] = {}
        for source in dict.fromkeys(call.source for call in self.calls):
            file = self.files.get(source.file) if source else None
            site = self._call_on(file, source.line) if file and source else None
            if file is None or site is None:
                return None
            # Calls like an earlier one were not kept, and may come from other lines.
            scope, callee = file.scope_of(site), ast.unparse(site.func)
            alike = [
                each for each in ast.walk(scope) if isinstance(each, ast.Call) and ast.unparse(each.func) == callee
            ]
            sites |= {each: file for each in alike if file.scope_of(each) is scope}
        return [(file, site) for site, file in sites.items()]

    def _call_on(self, file: SourceFile, line: int) -> ast.Call | None:
        calls = [
            node
            for node in ast.walk(file.tree)
            if isinstance(node, ast.Call) and node.lineno <= line <= (node.end_lineno or 0) and not _is_compile(node)
        ]
        compiled = {name for each, site in self._compile_sites for name in _names_for(each, site)}
        known = [each for each in calls if ast.unparse(each.func) in compiled or _is_compile(each.func)]
        plausible = [
            each
            for each in calls
            if isinstance(each.func, ast.Name | ast.Attribute)
            and not hasattr(builtins, root := ast.unparse(each.func).partition(".")[0])
            and root.isidentifier()
            and root != "torch"
            and len(each.args) + len(each.keywords) == len(self.survey.arguments)
        ]
        chosen = known or plausible
        return chosen[0] if len({ast.unparse(each.func) for each in chosen}) == 1 else None

    @cached_property
    def _compile_sites(self) -> list[tuple[SourceFile, ast.expr]]:
        sites: list[tuple[SourceFile, ast.expr]] = []
        for file, node in self.all_nodes():
            if isinstance(node, ast.Call) and _is_compile(node):
                sites.append((file, node))
            decorators = getattr(node, "decorator_list", ())
            sites += [(file, each) for each in decorators if ast.unparse(each) == "torch.compile"]
        return sites

    @cached_property
    def compile_site(self) -> tuple[SourceFile, ast.expr] | None:
        """The use of `torch.compile` that made the function, if only one can have."""
        callees = [site.func for _, site in self.call_sites or ()]
        names = set(self.calls[0].function.partition("#")[0].split(".")) - {"forward"}
        sites = self._compile_sites
        called = [
            (f, site) for f, site in sites if site in callees or _names_for(f, site) & {*map(ast.unparse, callees)}
        ]
        named = [
            (f, site) for f, site in sites if names & {*_names_for(f, site), *re.findall(r"\w+", ast.unparse(site))}
        ]
        return next((found[0] for found in (called, named, sites) if len(found) == 1), None)

    def with_setup(self, imports: str, statement: str) -> Change:
        """Adds a statement that runs before the first call."""
        sources = [self.calls[0].source, self.compile.source if self.compile else None]
        source = next((each for each in sources if each and each.file in self.files), None)
        if source is None:
            return Change(setup=(imports, statement), whole=False)
        file = self.files[source.file]
        return file.with_imports(imports) + file.with_setting(source.line, statement)

    def with_options(self, **options: bool) -> Change:
        """Changes keywords of `torch.compile`."""
        site = self.compile_site
        if site is None or any(each.arg is None for each in getattr(site[1], "keywords", ())):
            shown = ", ".join(f"{name}={value}" for name, value in options.items())
            return Change(shown=(f"torch.compile(..., {shown})",), whole=False, options=options)
        file, node = site
        call = node if isinstance(node, ast.Call) else ast.Call(node, [], [])
        keywords = {each.arg: file.segment(each.value) for each in call.keywords} | options
        given = [f"{name}={value}" for name, value in keywords.items() if (name, value) != ("fullgraph", False)]
        text = f"{file.segment(call.func)}({', '.join([*map(file.segment, call.args), *given])})"
        return file.replace(node, text) + Change(options=options)

    def with_caller(self, name: str, names: list[str], body: list[str], after: str = "") -> Change | None:
        """Has calls go through a helper, which runs `body` on the arguments that hold `names`, outside the graph."""
        roots = {_root(each) for each in names}
        arguments = self.survey.arguments
        if not roots <= set(arguments):
            return None
        used = arguments[: max(map(arguments.index, roots)) + 1]
        if not all(each.isidentifier() and each not in ("compiled", "args", "kwargs") for each in used):
            return None
        sites = self.call_sites or []
        name = sites[0][0].fresh_name(name) if sites else name
        passed = ", ".join([*used, "*args", "**kwargs"])
        lines = [f"def {name}(compiled, {passed}):", *body, f"return compiled({passed}){after}"]
        helper = "\n    ".join(lines)
        if not sites:
            return Change(setup=(helper,), shown=(f"{name}(compiled, ...)",), whole=False, caller=name)
        change = Change(caller=name)
        for file in dict.fromkeys(file for file, _ in sites):
            own = sorted((site for each, site in sites if each is file), key=file.span)
            change += file.with_helper(own[0], helper)
            for site in own:
                change += file.with_first_argument(site, name)
        return change


def _root(name: str) -> str:
    return name.partition(".")[0].partition("[")[0]


def _stores_into(node: ast.AST) -> bool:
    targets = node.targets if isinstance(node, ast.Assign) else [node.target] if isinstance(node, ast.AugAssign) else []
    return any(isinstance(each, ast.Subscript | ast.Attribute) for each in targets)


def _is_compile(node: ast.AST) -> bool:
    """`torch.compile(...)`, or `Module.compile`, which unlike `re.compile` has no positional argument."""
    if not isinstance(node, ast.Call) or not isinstance(node.func, ast.Attribute) or node.func.attr != "compile":
        return False
    return ast.unparse(node.func.value) == "torch" or not node.args


def _names_for(file: SourceFile, site: ast.expr) -> set[str]:
    """What the program calls the thing that a use of `torch.compile` gives."""
    match next(file.ancestors(site)), site:
        case ast.Assign(targets=targets), _:
            return {ast.unparse(each) for each in targets}
        case ast.FunctionDef(name=name), _:
            return {name}
        case ast.Expr(), ast.Call(func=ast.Attribute(value=module)):
            return {ast.unparse(module)}
    return set()
