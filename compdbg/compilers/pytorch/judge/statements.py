"""Lines up the statements of a file before and after a patch, and so tells which of them the patch changes."""

from __future__ import annotations

import ast
import difflib
import re
from collections.abc import Collection, Iterator, Sequence

DEFINITIONS = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
Function = ast.FunctionDef | ast.AsyncFunctionDef
Block = Sequence[ast.stmt]
FAKE_KERNEL = re.compile(r"register_fake|impl_abstract|['\"]Meta['\"]")
"""A word with which a statement registers a custom op's fake kernel."""


class Alignment:
    """A statement is `kept` if nothing in it changed, and is `paired` with the one that it became, if any.

    A compound statement counts as changed only for its header. The statements within it count by themselves.
    """

    def __init__(self, old: str, new: str) -> None:
        self.old, self.new = ast.parse(old), ast.parse(new)
        self.paired: dict[ast.stmt, ast.stmt] = {}
        self.removed: list[ast.stmt] = []
        self.added: list[ast.stmt] = []
        self.modified: list[ast.stmt] = []
        """Old statements whose own text differs from that of their partners."""
        self.blocks: list[tuple[Block, Block]] = []
        """The bodies of paired statements, where anything in them differs."""
        self._align(self.old.body, self.new.body)

    @property
    def changed(self) -> tuple[list[ast.stmt], list[ast.stmt]]:
        """In the old text, and in the new."""
        return [*self.removed, *self.modified], [*self.added, *(self.paired[old] for old in self.modified)]

    def partner(self, old: ast.AST) -> ast.stmt | None:
        """What a statement has become, however deep within a kept one it lies."""
        for outer, other in self.paired.items():
            if outer is old:
                return other
            if _holds(outer, old) and ast.dump(outer) == ast.dump(other):
                twins = zip(ast.walk(outer), ast.walk(other), strict=True)
                return next((twin for node, twin in twins if node is old and isinstance(twin, ast.stmt)), None)
        return None

    def _align(self, old: Block, new: Block) -> None:
        matcher = difflib.SequenceMatcher(None, [*map(ast.dump, old)], [*map(ast.dump, new)], False)
        if matcher.a != matcher.b:  # type: ignore[attr-defined]
            self.blocks.append((old, new))
        for kind, start, end, new_start, new_end in matcher.get_opcodes():
            if kind == "equal":
                self.paired.update(zip(old[start:end], new[new_start:new_end], strict=True))
            else:
                self._pair(old[start:end], new[new_start:new_end])

    def _pair(self, old: Block, new: Block) -> None:
        matcher = difflib.SequenceMatcher(None, [*map(_role, old)], [*map(_role, new)], False)
        pairs = {
            old[at + step]: new[to + step] for at, to, size in matcher.get_matching_blocks() for step in range(size)
        }
        self.paired.update(pairs)
        for before, after in pairs.items():
            if [*map(ast.dump, header_of(before))] != [*map(ast.dump, header_of(after))] or not blocks_of(before):
                self.modified.append(before)
            for blocks in zip(blocks_of(before), blocks_of(after), strict=True):
                self._align(*blocks)
        gone, come = [it for it in old if it not in pairs], [it for it in new if it not in pairs.values()]
        # What has only moved as a whole, as into a `with` block, is the same within.
        moved = set.intersection(*({ast.dump(it) for it in _within(side, ())} for side in (gone, come)))
        self.removed += _within(gone, moved)
        self.added += _within(come, moved)


def _role(statement: ast.stmt) -> tuple[object, ...]:
    """What two versions of one statement have in common."""
    targets = getattr(statement, "targets", ())
    return type(statement), getattr(statement, "name", None), len(blocks_of(statement)), *map(ast.dump, targets)


def _within(statements: Block, closed: Collection[str]) -> Iterator[ast.stmt]:
    for statement in statements:
        yield statement
        if not closed or ast.dump(statement) not in closed:
            for block in blocks_of(statement):
                yield from _within(block, closed)


def _holds(outer: ast.stmt, inner: ast.AST) -> bool:
    return first_line(outer) <= getattr(inner, "lineno", 0) <= (outer.end_lineno or 0) and inner in ast.walk(outer)


def blocks_of(statement: ast.AST) -> list[Block]:
    clauses = [*getattr(statement, "handlers", ()), *getattr(statement, "cases", ())]
    own = [getattr(statement, name) for name in ("body", "orelse", "finalbody") if hasattr(statement, name)]
    return [*own, *(clause.body for clause in clauses)]


def header_of(statement: ast.AST) -> list[ast.AST]:
    """Its parts other than the statements within it."""
    parts: list[ast.AST] = []
    for child in ast.iter_child_nodes(statement):
        if isinstance(child, ast.ExceptHandler | ast.match_case):
            parts += header_of(child)
        elif not isinstance(child, ast.stmt):
            parts.append(child)
    return parts


def nodes_of(statement: ast.stmt) -> Iterator[ast.AST]:
    """All the nodes of its header."""
    return (node for part in header_of(statement) for node in ast.walk(part))


def first_line(statement: ast.stmt) -> int:
    """With its decorators, as in a code object."""
    return min([statement.lineno, *(decorator.lineno for decorator in getattr(statement, "decorator_list", ()))])


def own_lines(statement: ast.stmt) -> range:
    """Those of its header."""
    inner = [first_line(block[0]) - 1 for block in blocks_of(statement) if block]
    return range(first_line(statement), max(min(inner, default=statement.end_lineno or 0), statement.lineno) + 1)


def does_nothing(statement: ast.stmt) -> bool:
    """Whether Python may have no code for it."""
    match statement:
        case ast.Expr(ast.Constant()) | ast.AnnAssign(value=None) | ast.Pass() | ast.Global() | ast.Nonlocal():
            return True
    return False


def counterpart(old: ast.stmt, new: ast.stmt, node: ast.expr) -> tuple[ast.expr, ast.expr] | None:
    """The smallest expression round `node` outside which two statements are the same, and what it has become."""
    found: tuple[ast.expr, ast.expr] | None = None
    before: ast.AST = old
    after: ast.AST = new
    while before is not node and type(before) is type(after):
        mine, theirs = header_of(before), header_of(after)
        at = next((index for index, child in enumerate(mine) if node in ast.walk(child)), None)
        if at is None or len(mine) != len(theirs) or _without(before, mine[at]) != _without(after, theirs[at]):
            break
        is_callee = isinstance(before, ast.Call) and mine[at] is before.func and mine[at] is not node
        before, after = mine[at], theirs[at]
        if isinstance(before, ast.expr) and isinstance(after, ast.expr) and not is_callee:
            found = before, after
    return found


def _without(node: ast.AST, child: ast.AST) -> list[object]:
    plain = [value for _, value in ast.iter_fields(node) if isinstance(value, str | int)]
    return [*plain, *(ast.dump(part) for part in header_of(node) if part is not child)]
