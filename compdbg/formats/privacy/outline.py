"""The statements of one file or cell, with the names that each binds, reads and changes."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property, lru_cache

from compdbg.shapes.syntax import module_in

Function = ast.FunctionDef | ast.AsyncFunctionDef
Import = ast.Import | ast.ImportFrom
TORCH = "<torch>"
"""Stands among the names that a statement changes for torch's settings, registries and functions."""

_CONFIGURES_TORCH = re.compile(
    r"torch\.(?:_(?:dynamo|inductor|functorch|decomp)\.|fx\.|library\.|backends\.|utils\._pytree\.register"
    r"|compiler\.(?:allow_in_graph|substitute_in_graph|config)|export\.register|set_(?:float32|default))"
)


class Outline:
    """A statement's own parts are all but its blocks, so those of a function are its decorators and its signature."""

    def __init__(self, tree: ast.Module) -> None:
        self.tree = tree
        self.parents = {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}
        self.statements = [node for node in self.parents if isinstance(node, ast.stmt)]
        self.functions = [node for node in self.parents if isinstance(node, Function | ast.Lambda)]
        self.imported = dict(pair for statement in self.statements for pair in imports_of(statement))
        self.parts = {statement: list(_own_parts(statement)) for statement in self.statements}
        self.scopes = {statement: self._scope_of(statement) for statement in self.statements}
        self.binders: dict[tuple[ast.AST, str], list[ast.stmt]] = defaultdict(list)
        """By the function, class or module in which they bind a name."""
        self.members: dict[ast.AST, list[ast.stmt]] = defaultdict(list)
        for statement in self.statements:
            self.members[self.scopes[statement]].append(statement)
            for name in self.bound_by(statement):
                self.binders[self.scopes[statement], name].append(statement)

    def around(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self.parents:
            node = self.parents[node]
            yield node

    def statement_of(self, node: ast.AST) -> ast.stmt:
        return next(outer for outer in (node, *self.around(node)) if isinstance(outer, ast.stmt))

    def statement_at(self, line: int) -> ast.stmt | None:
        """The innermost one."""
        covering = (statement for statement in self.statements if line in lines_of(statement))
        return max(covering, key=lambda statement: (first_line(statement), statement.col_offset), default=None)

    def functions_at(self, line: int, name: str) -> list[Function | ast.Lambda]:
        """The function of this name that holds a line. One line cannot tell its lambdas apart."""
        covering = [function for function in self.functions if line in lines_of(function)]
        lambdas = [function for function in covering if isinstance(function, ast.Lambda)]
        is_nameless = not name or (name.startswith("<") and name != "<module>")
        if name == "<lambda>" or (is_nameless and lambdas):
            return [*lambdas]
        named = [each for each in covering if isinstance(each, Function) and (is_nameless or each.name == name)]
        return [max(named, key=first_line)] if named else []

    def scope_with(self, statement: ast.stmt, name: str) -> ast.AST:
        """The function or class whose variable a statement means by a name, or else the module."""
        own = self.scopes[statement]
        for scope in (own, *(outer for outer in self.around(own) if isinstance(outer, Function))):
            if (scope, name) in self.binders or name in _parameters(scope):
                is_global = any(isinstance(each, ast.Global) for each in self.binders.get((scope, name), ()))
                return self.tree if is_global else scope
        return self.tree

    def bound_by(self, statement: ast.stmt) -> set[str]:
        if isinstance(statement, Function | ast.ClassDef):
            return {statement.name}
        if isinstance(statement, ast.Global | ast.Nonlocal):
            return set(statement.names)
        stores = (part for part in self.parts[statement] if isinstance(part, ast.Name))
        names = {part.id for part in stores if isinstance(part.ctx, ast.Store) and not self._is_in_comprehension(part)}
        return names.union(name for name, _ in imports_of(statement))

    @cached_property
    def changes(self) -> dict[ast.stmt, set[str]]:
        return {statement: self._changed_by(statement) for statement in self.statements}

    @cached_property
    def callees(self) -> dict[ast.stmt, set[str]]:
        """The last names of all that each statement calls. `re.compile` is no compile of torch's."""
        found = {}
        for statement, parts in self.parts.items():
            called = (
                *(part.func for part in parts if type(part) is ast.Call),
                *getattr(statement, "decorator_list", ()),
            )
            paths = (path_of(callee, self.imported) for callee in called)
            found[statement] = {path.rpartition(".")[2] for path in paths if path != "re.compile"}
        return found

    @cached_property
    def mentions(self) -> dict[ast.stmt, set[str]]:
        """The variables and the attributes in each statement."""
        return {
            statement: {part.id for part in parts if type(part) is ast.Name}
            | {part.attr for part in parts if type(part) is ast.Attribute}
            for statement, parts in self.parts.items()
        }

    def _changed_by(self, statement: ast.stmt) -> set[str]:
        """The objects that it stores into or calls for an effect, by the names at their roots."""
        match statement:
            case ast.Expr(ast.Call(callee)):
                subjects, stores = [callee], False
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                subjects, stores = statement.decorator_list, False
            case ast.Global(names):
                return set(names)
            case _:
                parts = (part for part in self.parts[statement] if isinstance(part, ast.Attribute | ast.Subscript))
                subjects, stores = [part for part in parts if not isinstance(part.ctx, ast.Load)], True
        paths = [path_of(subject, self.imported) for subject in subjects]
        if any(_CONFIGURES_TORCH.match(path) or (stores and path.startswith("torch.")) for path in paths):
            return {TORCH}
        return {path_of(subject, {}).partition(".")[0] for subject in subjects}

    def _scope_of(self, node: ast.AST) -> ast.AST:
        return next((outer for outer in self.around(node) if isinstance(outer, Function | ast.ClassDef)), self.tree)

    def _is_in_comprehension(self, node: ast.AST) -> bool:
        return any(isinstance(outer, ast.comprehension) for outer in self.around(node))


@lru_cache(maxsize=320)
def outline_of(text: str) -> Outline | None:
    """None if this Python cannot read the text."""
    tree = module_in(text)
    return Outline(tree) if tree else None


def first_line(node: ast.stmt | ast.expr) -> int:
    """With its decorators, as in a code object."""
    return min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))


def lines_of(node: ast.stmt | ast.expr) -> range:
    return range(first_line(node), (node.end_lineno or node.lineno) + 1)


def imports_of(statement: ast.stmt) -> Iterator[tuple[str, str]]:
    """The names that an import binds, each with what it stands for."""
    if isinstance(statement, ast.Import):
        for alias in statement.names:
            yield (alias.asname, alias.name) if alias.asname else (alias.name.partition(".")[0],) * 2
    elif isinstance(statement, ast.ImportFrom):
        module = "." * statement.level + (statement.module or "")
        yield from ((alias.asname or alias.name, f"{module}.{alias.name}") for alias in statement.names)


def path_of(node: ast.AST, imported: Mapping[str, str]) -> str:
    """The names and attributes of an expression such as `a.b[0].c()`, with an import spelled out."""
    names: list[str] = []
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        if isinstance(node, ast.Attribute):
            names.append(node.attr)
        node = node.func if isinstance(node, ast.Call) else node.value
    return ".".join([imported.get(node.id, node.id) if isinstance(node, ast.Name) else "", *reversed(names)])


def is_remark(statement: ast.stmt) -> bool:
    """Whether it is a docstring, or another string that stands alone."""
    return isinstance(statement, ast.Expr) and type(getattr(statement.value, "value", None)) in (str, bytes)


def _own_parts(statement: ast.stmt) -> Iterator[ast.AST]:
    pending = list(ast.iter_child_nodes(statement))
    while pending:
        if not isinstance(node := pending.pop(), ast.stmt):
            yield node
            pending += ast.iter_child_nodes(node)


def _parameters(scope: ast.AST) -> list[str]:
    given = ast.iter_child_nodes(scope.args) if isinstance(scope, Function) else ()
    return [parameter.arg for parameter in given if isinstance(parameter, ast.arg)]
