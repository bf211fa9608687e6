"""Finds statements in one of the user's files or cells, and says how to edit them."""

from __future__ import annotations

import ast
import functools
import itertools
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence

from compdbg.compilers.pytorch.fix.change import Change
from compdbg.compilers.pytorch.fix.comments import Comment, Comments, Part, comments_in, indented, reindented
from compdbg.compilers.pytorch.fix.edits import Edit, EditKind
from compdbg.compilers.pytorch.judge.sites import end_of, is_compile
from compdbg.compilers.pytorch.judge.statements import DEFINITIONS, Function, first_line
from compdbg.model import Source
from compdbg.shapes.syntax import expression_in

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_MAX_ARGUMENTS_SHOWN = 6


class SourceFile:
    def __init__(self, name: str, text: str) -> None:
        """Raises `SyntaxError` or `ValueError` if the text is not Python."""
        self.name, self.text, self.is_cell = name, text, name.startswith("In[")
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

    def outermost_loop(self, node: ast.AST) -> ast.stmt | None:
        """Of those round a node in its own function."""
        around = (it for it in self.ancestors(node) if self.scope_of(it) is self.scope_of(node))
        return [None, *(it for it in around if isinstance(it, ast.For | ast.While))][-1]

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

    def segment(self, node: Part) -> str:
        """A node as the user wrote it, with the comments within it. An expression can stand as a value or argument."""
        text = self._text_of(node)
        if isinstance(node, ast.stmt | ast.Starred):
            return text
        is_bare_tuple = isinstance(node, ast.Tuple) and not isinstance(expression_in(f"{text}[0]"), ast.Subscript)
        return f"({text})" if is_bare_tuple or expression_in(text) is None else text

    def segment_with(self, code: Part, replacements: Mapping[ast.expr, str]) -> str:
        """With other text for some of its parts, none of which is within another."""
        start, end = self.span(code)
        text, margin = self.text[start:end], self._margin(self.statement_of(code).lineno)
        for part in sorted(replacements, key=self.span, reverse=True):
            first, last = (offset - start for offset in self.span(part))
            text = text[:first] + replacements[part] + text[last:]
        return reindented(text, lambda line: line.removeprefix(margin))

    def bracketed(self, node: ast.expr) -> str:
        return f"({self._text_of(node)})"

    def as_owner(self, node: ast.expr) -> str:
        """Such that a dot can follow it."""
        is_atom = isinstance(node, ast.Name | ast.Attribute | ast.Call | ast.Subscript)
        return self.segment(node) if is_atom else self.bracketed(node)

    def on_one_line(self, node: Part | ast.keyword) -> str:
        """For reading, and for a copy of code that stays where it is. Code that moves needs `segment`."""
        is_short = node in self._parents and node.lineno == node.end_lineno
        return self.text[slice(*self.span(node))] if is_short else ast.unparse(node)

    def operation(self, left: ast.expr, operator: ast.operator, right: ast.expr) -> str:
        """`left` and `right` as the user wrote them, in brackets where the operator needs that."""
        plain = ast.unparse(ast.BinOp(left, operator, right))
        texts = (
            self.bracketed(side) if f"({ast.unparse(side)})" in plain else self.segment(side) for side in (left, right)
        )
        return ast.unparse(ast.BinOp(ast.Name(next(texts)), operator, ast.Name(next(texts))))

    def _text_of(self, node: Part) -> str:
        """Its later lines are indented as if its statement were not. A node that a cure has made is written out."""
        if node not in self._parents:
            return ast.unparse(node)
        text = self.segment_with(node, {})
        return text.removeprefix("el") if isinstance(node, ast.If) else text

    def _margin(self, number: int) -> str:
        return self._lines[number - 1].removesuffix(self._lines[number - 1].lstrip())

    def statement_of(self, node: ast.AST) -> ast.stmt:
        return next(owner for owner in (node, *self.ancestors(node)) if isinstance(owner, ast.stmt))

    @functools.cached_property
    def _comments(self) -> list[Comment]:
        return comments_in(self.text)

    def comments_of(self, whole: Sequence[Part], parts: Sequence[Part] = (), heading: bool = False) -> Comments:
        """The comments that go when one expression or a run of statements does, shared out among its `parts`.

        With `heading`, also those on the lines just above it.
        """
        start, end = (whole[0].lineno, whole[0].col_offset), end_of(whole[-1])
        if isinstance(whole[-1], ast.stmt):
            end = (end[0] + 1, 0)
        while heading and any(comment.at == (start[0] - 1, start[1]) for comment in self._comments):
            start = (start[0] - 1, start[1])
        return Comments([comment for comment in self._comments if start <= comment.at < end], parts or whole)

    def indent_of(self, statement: ast.stmt) -> str | None:
        """None if something else comes before it on its line, or it is an `elif`."""
        line = self._lines[statement.lineno - 1].encode()
        before, rest = line[: statement.col_offset].decode(), line[statement.col_offset :]
        return None if before.strip() or rest.startswith(b"elif") else before

    def replace(self, node: ast.stmt | ast.expr, text: str) -> Change:
        return self._shown(node, text) + self._edit("replace", node, text)

    def with_keywords(self, call: ast.expr, keywords: Mapping[str, object], function: str | None = None) -> Change:
        """None takes a keyword away. A decorator that is no call becomes one. `function` is a new callee."""
        callee, old = (call.func, call) if isinstance(call, ast.Call) else (call, ast.Call(call, [], []))
        merged = {each.arg: self.on_one_line(each.value) for each in old.keywords} | dict(keywords)
        given = [*map(self.on_one_line, old.args)]
        given += [f"{name}={value}" for name, value in merged.items() if value is not None]
        called = function or self.on_one_line(callee)
        if len(given) > _MAX_ARGUMENTS_SHOWN and None not in keywords.values():
            own = ", ".join(f"{name}={value}" for name, value in keywords.items())
            change = Change(shown=(f"# at {Source(self.name, call.lineno)}:\n{called}(..., {own})",))
        else:
            change = self._shown(call, f"{called}({', '.join(given)})")
        for name, value in keywords.items():
            change += self._edit("keyword", call, f"{name}={'' if value is None else value}")
        return change + self._edit("replace", callee, function) if function else change

    def overwrite(self, statement: ast.stmt, text: str, following: Sequence[ast.stmt] = ()) -> Change:
        """Replaces a whole statement, with any blocks that it has, and those that follow it."""
        last = (statement, *following)[-1]
        # An edit replaces whole lines, so what follows a semicolon is written again.
        rest = [
            other
            for other in ast.iter_child_nodes(self._parents[last])
            if isinstance(other, ast.stmt) and other.lineno == last.end_lineno and end_of(other) > end_of(last)
        ]
        if text := "\n".join(filter(None, [text, *map(self.segment, rest)])):
            text = self.comments_of([statement]).around(statement, text)
        where = f"{Source(self.name, statement.lineno)} to {last.end_lineno}".removesuffix(f" to {statement.lineno}")
        change = Change(shown=(f"# in place of {where}:\n{text}" if text else f"# delete {where}",))
        change += self._edit("overwrite", statement, text)
        return sum((self._edit("overwrite", each, "") for each in following), change)

    def with_first_argument(self, call: ast.Call, function: str) -> Change:
        """`f(x)` becomes `function(f, x)`."""
        given = [self.on_one_line(call.func), *map(self.on_one_line, call.args), *map(self.on_one_line, call.keywords)]
        return self._shown(call, f"{function}({', '.join(given)})") + self._edit("through", call, function)

    def insert_before(self, statement: ast.stmt, lines: list[str]) -> Change | None:
        if self.indent_of(statement) is None:
            return None
        return Change(shown=tuple(lines)) + self._edit("before", statement, "\n".join(lines))

    def decorated(self, function: Function, decorator: str) -> Change:
        return Change(shown=(f"@{decorator}\ndef {function.name}(...):",)) + self._edit("decorate", function, decorator)

    def undecorated(self, decorator: ast.expr) -> Change:
        shown = Change(shown=(f"# delete {Source(self.name, decorator.lineno)}",))
        return shown + self._edit("undecorate", decorator, "")

    def insert_after(self, statement: ast.stmt, lines: list[str]) -> Change:
        return Change(shown=tuple(lines)) + self._edit("after", statement, "\n".join(lines))

    def within(self, statement: ast.stmt, header: str) -> Change | None:
        """Puts a statement into a `with` block."""
        if self.indent_of(statement) is None or hasattr(statement, "body"):
            return None
        shown = self._shown(statement, f"{header}\n{indented(self.segment(statement))}")
        return shown + self._edit("within", statement, header)

    def with_body_in(self, statement: ast.stmt, code: str) -> Change:
        """Moves a block to the line `...` of other code. Other edits within it still apply."""
        shown = f"# in place of {Source(self.name, statement.lineno)}, with its body for the dots:\n{code}"
        return Change(shown=(shown,)) + self._edit("instead", statement, code)

    def with_imports(self, *statements: str) -> Change:
        """Puts those that it lacks after its own imports of torch, before which it may set the environment."""
        head, change = self._head(), Change()
        known = [*map(ast.unparse, self.tree.body[: self.tree.body.index(head[-1]) + 1])] if head else []
        for each in (each for each in statements if each not in known):
            edit = self._edit("after", head[-1], each) if head else self._edit("before", self.tree.body[0], each)
            change += Change(setup=(each,)) + edit
        return change

    def with_import_from(self, other: SourceFile, name: str) -> Change | None:
        """Just after its own import of that file, which may depend on the lines above. None if it has none."""
        path = "." + other.name.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        for top in self.tree.body:
            modules = [alias.name for alias in top.names] if isinstance(top, ast.Import) else []
            modules += ["." * top.level + top.module] if isinstance(top, ast.ImportFrom) and top.module else []
            for module in (each for each in modules if path.endswith(f".{each.lstrip('.')}")):
                return self.insert_after(top, [f"from {module} import {name}"])
        return None

    def _head(self) -> list[ast.stmt]:
        body = self.tree.body
        first = next((index for index, each in enumerate(body) if _imports_torch(each)), 0)
        return list(itertools.takewhile(_is_preliminary, body[first:]))

    def with_torch(self) -> Change:
        aliases = [each for node in self._head() if isinstance(node, ast.Import) for each in node.names]
        imported = any(each.asname is None and each.name.partition(".")[0] == "torch" for each in aliases)
        # A cell that uses torch has it from an earlier one.
        used = any(isinstance(node, ast.Name) and node.id == "torch" for node in ast.walk(self.tree))
        return Change() if imported or (used and self.is_cell) else self.with_imports("import torch")

    def with_setting(self, line: int, code: str, *imports: str) -> Change:
        """Puts a statement beside `torch.compile` or after the imports, where it runs before a line does.

        It comes after whatever the file does to the compiler, which could undo it.
        """
        body = self.tree.body
        start = next((at for at, top in enumerate(body) if line <= (top.end_lineno or 0)), len(body) - 1)
        defined = {top.name for top in body if isinstance(top, DEFINITIONS)}
        running = [at for at, top in enumerate(body) if not isinstance(top, DEFINITIONS)]
        callers = (at for at in running if at == start or (at > start and _names_in(body[at]) & defined))
        end = next(callers, len(body))
        last = max((at for at in range(end) if _is_preliminary(body[at]) or self._may_undo(body[at])), default=-1)
        later = [body[at] for at in running if last < at <= end]
        compiling = [top for top in later if not hasattr(top, "body") and any(map(is_compile, ast.walk(top)))]
        binds_torch = any(each.startswith("import torch") for each in imports)
        change = self.with_imports(*imports) + (Change() if binds_torch else self.with_torch())
        if compiling or last < 0 or (later and not _is_preliminary(body[last])):
            return change + self._above((compiling or (later if last >= 0 else body))[0], code)
        return change + self.with_statement_below(body[last], code)

    def with_statement_below(self, top: ast.stmt, code: str) -> Change:
        return Change(setup=(code,)) + self._edit("below", top, code)

    def _may_undo(self, top: ast.stmt) -> bool:
        """Whether a top-level statement reaches into the compiler, or is a call that is made only for its effect."""
        parts = top.decorator_list if isinstance(top, DEFINITIONS) else [top]
        used = {name for part in parts for name in _names_in(part)}
        parts = [*parts, *(function for function in self.functions() if function.name in used)]
        imports = (node for node in self.tree.body if isinstance(node, ast.Import | ast.ImportFrom))
        private = {
            alias.asname or alias.name
            for node in imports
            for alias in node.names
            if "torch._" in f"{getattr(node, 'module', '')}.{alias.name}"
        }
        nodes = (node for part in parts for node in ast.walk(part))
        if any(getattr(node, "id", None) in private or _is_compilers(node) for node in nodes):
            return True
        return isinstance(top, ast.Expr) and isinstance(top.value, ast.Call) and not used & {"torch", "print"}

    def with_helper(self, user: ast.AST, code: str) -> Change:
        return self.with_torch() + self._above(user, code)

    def with_shared_helper(self, code: str) -> Change:
        """It goes above the first function, so that all the changes that need it make the same edit."""
        return self.with_helper(min(self.functions(), key=first_line), code)

    def with_sibling(self, function: Function, code: str) -> Change:
        """Defines another function just before this one, in the same class or scope."""
        return Change(setup=(code,)) + self._edit("above", function, code)

    def _above(self, user: ast.AST, code: str) -> Change:
        """Puts code before the top-level statement that uses it, but not before torch is imported."""
        top = next(each for each in (user, *self.ancestors(user)) if each in self.tree.body)
        assert isinstance(top, ast.stmt)
        if (head := self._head()) and top.lineno < head[-1].lineno:
            return Change(setup=(code,)) + self._edit("after", head[-1], code)
        return Change(setup=(code,)) + self._edit("above", top, code)

    def fresh_name(self, wanted: str) -> str:
        taken = set(re.findall(r"\w+", self.text))
        return next(name for n in itertools.count(1) if (name := wanted if n == 1 else f"{wanted}_{n}") not in taken)

    def _edit(self, kind: EditKind, node: ast.stmt | ast.expr, code: str) -> Change:
        return Change(edits=(Edit(self.name, kind, (node.lineno, node.col_offset), end_of(node), code),))

    def _shown(self, node: ast.stmt | ast.expr, text: str) -> Change:
        """The statement that a node is in, or the first line of a compound one, with a text in the node's place."""
        start, end = self.span(node)
        owner = self.statement_of(node)
        text = reindented(text, lambda line: self._margin(owner.lineno) + line)
        first, last = (node.lineno, node.end_lineno) if hasattr(owner, "body") else (owner.lineno, owner.end_lineno)
        shown = self.text[self._starts[first - 1] : start] + text + self.text[end : self._starts[last or first] - 1]
        shown = textwrap.dedent(shown) + "\n    ..." * (hasattr(owner, "body") and shown.rstrip().endswith(":"))
        return Change(shown=(f"# at {Source(self.name, first)}:\n{shown}",))


def first_statement(function: Function) -> ast.stmt:
    return next((each for each in function.body if not _is_docstring(each)), function.body[-1])


def _names_in(code: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(code) if isinstance(node, ast.Name)}


def _is_compilers(node: ast.AST) -> bool:
    """As in `torch._inductor` or `torch._dynamo.config`."""
    match node:
        case ast.Attribute(_, "_inductor") | ast.Attribute(ast.Attribute(), "config"):
            return "torch" in _names_in(node)
    return False


def _is_docstring(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def _imports_torch(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.ImportFrom):
        return (statement.module or "").partition(".")[0] == "torch"
    return isinstance(statement, ast.Import) and any(each.name.partition(".")[0] == "torch" for each in statement.names)


def _is_preliminary(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Import | ast.ImportFrom) or _is_docstring(statement)
