"""Finds statements in one of the user's files or cells, and makes edits that keep the rest of its text as it is."""

from __future__ import annotations

import ast
import itertools
import re
import textwrap
from collections.abc import Iterator

from compdbg.compilers.pytorch.fixing.change import Change, Edit
from compdbg.model import Source

Function = ast.FunctionDef | ast.AsyncFunctionDef
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


class SourceFile:
    def __init__(self, name: str, text: str) -> None:
        """Raises `SyntaxError` or `ValueError` if the text is not Python."""
        self.name, self.text = name, text
        self.tree = ast.parse(text)
        self._lines = text.split("\n")
        self._starts = [0, *itertools.accumulate(len(line) + 1 for line in self._lines)]
        self._parents = {child: node for node in ast.walk(self.tree) for child in ast.iter_child_nodes(node)}

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self._parents:
            node = self._parents[node]
            yield node

    def scope_of(self, node: ast.AST) -> ast.AST:
        return next((each for each in self.ancestors(node) if isinstance(each, _SCOPES)), self.tree)

    def statement_at(self, line: int) -> ast.stmt | None:
        """The innermost one."""
        around = [n for n in ast.walk(self.tree) if isinstance(n, ast.stmt) and n.lineno <= line <= (n.end_lineno or 0)]
        return max(around, key=lambda node: (node.lineno, node.col_offset), default=None)

    def functions(self) -> list[Function]:
        return [node for node in ast.walk(self.tree) if isinstance(node, Function)]

    def function_around(self, line: int) -> Function | None:
        around = [each for each in self.functions() if first_line(each) <= line <= (each.end_lineno or 0)]
        return max(around, key=first_line, default=None)

    def locals_at(self, node: ast.AST) -> set[str]:
        """The names that the functions around a node bind."""
        inside = [each for scope in self.ancestors(node) if isinstance(scope, _SCOPES) for each in ast.walk(scope)]
        names = {each.arg for each in inside if isinstance(each, ast.arg)}
        names |= {each.id for each in inside if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)}
        return names | {(each.asname or each.name).partition(".")[0] for each in inside if isinstance(each, ast.alias)}

    def span(self, node: ast.stmt | ast.expr | ast.keyword) -> tuple[int, int]:
        def offset(line: int, column: int) -> int:
            return self._starts[line - 1] + len(self._lines[line - 1].encode()[:column].decode())

        return offset(node.lineno, node.col_offset), offset(node.end_lineno or 0, node.end_col_offset or 0)

    def segment(self, node: ast.stmt | ast.expr) -> str:
        """On one line, so that it can stand anywhere."""
        return self.text[slice(*self.span(node))] if node.lineno == node.end_lineno else ast.unparse(node)

    def indent_of(self, statement: ast.stmt) -> str | None:
        """None if something else comes before it on its line, or it is an `elif`."""
        line = self._lines[statement.lineno - 1].encode()
        before, rest = line[: statement.col_offset].decode(), line[statement.col_offset :]
        return None if before.strip() or rest.startswith(b"elif") else before

    def replace(self, node: ast.stmt | ast.expr | ast.keyword, text: str) -> Change:
        """Shows the statement that it is in, or the first line of a compound one."""
        start, end = self.span(node)
        owner = next(each for each in (node, *self.ancestors(node)) if isinstance(each, ast.stmt))
        first, last = (node.lineno, node.end_lineno) if hasattr(owner, "body") else (owner.lineno, owner.end_lineno)
        shown = self.text[self._starts[first - 1] : start] + text + self.text[end : self._starts[last or first] - 1]
        shown = textwrap.dedent(shown) + "\n    ..." * (hasattr(owner, "body") and shown.rstrip().endswith(":"))
        return Change(shown=(f"# at {Source(self.name, first)}:\n{shown}",), edits=(Edit(self.name, start, end, text),))

    def overwrite(self, statement: ast.stmt, text: str) -> Change:
        """Replaces a whole statement, with any blocks that it has."""
        shown = f"# in place of {Source(self.name, statement.lineno)} to {statement.end_lineno}:\n{text}"
        return Change(shown=(shown,), edits=(Edit(self.name, *self.span(statement), text),))

    def with_first_argument(self, call: ast.Call, function: str) -> Change:
        """`f(x)` becomes `function(f, x)`. The arguments stay as they are, since they may hold other edits."""
        start, end = self.span(call)[0], self.span(call.func)[1]
        bracket = self.text.index("(", end)
        shown = self.replace(
            call, f"{function}({self.text[start:bracket]}, {self.text[bracket + 1 : self.span(call)[1]]}"
        )
        spaced = ", " if self.text[bracket + 1] != "\n" else ","
        edits = Edit(self.name, start, start, f"{function}("), Edit(self.name, bracket, bracket + 1, spaced)
        return Change(shown=shown.shown, edits=edits)

    def insert_before(self, statement: ast.stmt, lines: list[str]) -> Change | None:
        indent = self.indent_of(statement)
        if indent is None:
            return None
        at = self._starts[first_line(statement) - 1]
        edit = Edit(self.name, at, at, "".join(f"{indent}{line}\n" for line in lines))
        return Change(shown=tuple(lines), edits=(edit,))

    def within(self, statement: ast.stmt, header: str) -> Change | None:
        """Puts a statement into a `with` block."""
        indent = self.indent_of(statement)
        if indent is None or hasattr(statement, "body"):
            return None
        step = "\t" if "\t" in indent else "    "
        return self.replace(statement, f"{header}\n{indent}{step}{self.segment(statement)}")

    def with_imports(self, *statements: str) -> Change:
        """Puts those that it lacks after the imports at the top."""
        body = self.tree.body
        head = list(itertools.takewhile(_is_preliminary, body))
        at = self._starts[head[-1].end_lineno or 0] if head else self._starts[first_line(body[0]) - 1]
        new = [each for each in statements if each not in map(ast.unparse, head)]
        return Change(setup=tuple(new), edits=tuple(Edit(self.name, at, at, f"{each}\n") for each in new))

    def with_torch(self) -> Change:
        aliases = [each for node in self.tree.body if isinstance(node, ast.Import) for each in node.names]
        imported = any(each.asname is None and each.name.partition(".")[0] == "torch" for each in aliases)
        # A cell that uses torch has it from an earlier one.
        used = any(isinstance(node, ast.Name) and node.id == "torch" for node in ast.walk(self.tree))
        return Change() if imported or (used and self.name.startswith("In[")) else self.with_imports("import torch")

    def with_setting(self, line: int, code: str) -> Change:
        """Puts a statement as late as it can be and still run before a line, so that the program cannot undo it."""
        body = self.tree.body
        top = next((each for each in body if line <= (each.end_lineno or 0)), body[-1])
        is_main = isinstance(body[-1], ast.If) and "__name__" in ast.unparse(body[-1].test)
        is_definition = isinstance(top, Function | ast.ClassDef)
        only_definitions = not any(isinstance(each, ast.Expr | ast.For | ast.With) for each in body[body.index(top) :])
        return self.with_helper(body[-1] if is_main and is_definition and only_definitions else top, code)

    def with_helper(self, user: ast.AST, code: str) -> Change:
        """Puts code before the top-level statement that uses it."""
        top = next(each for each in (user, *self.ancestors(user)) if each in self.tree.body)
        assert isinstance(top, ast.stmt)
        line = first_line(top) - 1
        while line > 1 and self._lines[line - 1].startswith("#"):
            line -= 1
        blank = "\n\n" if "\n" in code else "\n"
        gap = blank if line and self._lines[line - 1].strip() else ""
        edit = Edit(self.name, self._starts[line], self._starts[line], f"{gap}{code}\n{blank}")
        return self.with_torch() + Change(setup=(code,), edits=(edit,))

    def fresh_name(self, wanted: str) -> str:
        taken = set(re.findall(r"\w+", self.text))
        return next(name for n in itertools.count(1) if (name := wanted if n == 1 else f"{wanted}_{n}") not in taken)


def first_line(statement: ast.stmt) -> int:
    """With its decorators, as in a code object."""
    return min([statement.lineno, *(each.lineno for each in getattr(statement, "decorator_list", ()))])


def first_statement(function: Function) -> ast.stmt:
    return next((each for each in function.body if not _is_docstring(each)), function.body[-1])


def _is_docstring(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def _is_preliminary(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Import | ast.ImportFrom) or _is_docstring(statement)
