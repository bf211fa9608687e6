"""Writes the text of a file with only the chosen statements. It is still Python, and each line keeps its number.

A comment marks each line that is not as the user has it, and the user's own comments never stay.
"""

import ast
import contextlib
import copy
import io
import itertools
import re
import tokenize
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from compdbg.formats.privacy.outline import Outline, first_line, lines_of
from compdbg.model.holdings import Plain

_CHANGED = "  # not saved in full"
_MARK = re.compile(r"\s*# not saved(?: in full|: lines? \d+(?: to \d+)?)$|^\s*#$", re.MULTILINE)

Judge = Callable[[ast.AST, Plain], Plain]
"""Gives what a file shows for the value of a literal."""


def is_excerpt(text: str) -> bool:
    return "# not saved" in text and any(mark[0].strip() != "#" for mark in _MARK.finditer(text))


def is_verbatim(line: str) -> bool:
    """Whether a line of an excerpt is the user's own."""
    return not _MARK.search(line.rstrip())


def code_of(line: str) -> str:
    """A line of an excerpt without its mark."""
    return _MARK.sub("", line.rstrip())


def excerpt(text: str, outline: Outline, kept: Collection[ast.AST], judge: Judge, exported: Collection[str]) -> str:
    """`exported` are the names that other files import, which a file still has to bind."""
    original = text.split("\n")
    lines = _without_comments(text)
    gone = set(_left_out(outline, kept, lines))
    numbers = {number for statement in gone for number in lines_of(statement)}
    shown = (statement for statement in outline.statements if statement.lineno not in numbers)
    literals = [literal for statement in shown for literal in _literals(outline, statement)]
    for literal in sorted(literals, key=lambda node: (node.lineno, node.col_offset), reverse=True):
        if (spelling := _respelled(literal, judge)) is not None:
            _overwrite(lines, literal, spelling)
    fillers = _fillers(outline, gone, exported)
    numbers.update(at for at, line in enumerate(lines, 1) if original[at - 1].strip() and not line.strip())
    for at, (line, was) in enumerate(zip(lines, original, strict=True)):
        if line != was and not line.endswith("\\"):
            lines[at] = line.rstrip() + _CHANGED
    for run in _runs(numbers, original):
        _mark(lines, run, fillers, original)
    return "\n".join(lines)


def _without_comments(text: str) -> list[str]:
    lines = text.split("\n")
    with contextlib.suppress(tokenize.TokenError, SyntaxError):
        for token in tokenize.generate_tokens(io.StringIO(text).readline):
            if token.type == tokenize.COMMENT:
                row, column = token.start
                lines[row - 1] = lines[row - 1][:column].rstrip()
    return lines


def _blocks(node: ast.AST) -> Iterator[list[ast.stmt]]:
    owners = (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ()))
    blocks = (getattr(owner, name, None) for owner in owners for name in ("body", "orelse", "finalbody"))
    return (block for block in blocks if block)


def _left_out(outline: Outline, kept: Collection[ast.AST], lines: list[str]) -> Iterator[ast.stmt]:
    """The outermost statements that go. One that shares a line with kept code stays, without its literals."""
    pending: list[ast.AST] = [outline.tree]
    while pending:
        for row in (row for block in _blocks(pending.pop()) for row in _rows(block)):
            line = lines[row[0].lineno - 1]
            is_magic = isinstance(row[0], ast.Pass) and line.lstrip()[:1] in ("%", "!")
            starts_line = not line.encode()[: row[0].col_offset].strip()
            if is_magic or (starts_line and not any(statement in kept for statement in row)):
                yield from row
            else:
                pending += row


def _rows(block: list[ast.stmt]) -> list[list[ast.stmt]]:
    """The statements of a block, with those together that semicolons join."""
    rows: list[list[ast.stmt]] = []
    for statement in block:
        if rows and rows[-1][-1].end_lineno == statement.lineno:
            rows[-1].append(statement)
        else:
            rows.append([statement])
    return rows


def _fillers(outline: Outline, gone: set[ast.stmt], exported: Collection[str]) -> dict[int, str]:
    """What has to stand on the first line of a statement that goes, so that the rest can still be imported."""
    targets: dict[int, list[str]] = {}
    for statement in gone:
        parent = outline.parents[statement]
        block = next(block for block in _blocks(parent) if statement in block)
        if (
            statement is block[0]
            and gone.issuperset(block)
            and parent is not outline.tree
            and not _is_elif(outline, statement)
        ):
            targets[first_line(statement)] = []
    for name in sorted(exported):
        binders = outline.binders.get((outline.tree, name), ())
        holders = [
            next((node for node in (binder, *outline.around(binder)) if node in gone), None) for binder in binders
        ]
        if holders and all(holders) and isinstance(first := holders[0], ast.stmt) and not _is_elif(outline, first):
            targets.setdefault(first_line(first), []).append(name)
    return {line: " = ".join([*names, "..."]) for line, names in targets.items()}


def _is_elif(outline: Outline, statement: ast.stmt) -> bool:
    parent = outline.parents[statement]
    return isinstance(parent, ast.If) and parent.col_offset == statement.col_offset


def marked_excerpt(text: str, kept: Mapping[int, str]) -> str:
    """For a text that is not Python. `kept` has what stays of each line, by its number."""
    original = text.split("\n")
    lines = [kept.get(number, "") for number in range(1, len(original) + 1)]
    for number, line in kept.items():
        if line != original[number - 1] and is_verbatim(original[number - 1]):
            lines[number - 1] = line.rstrip() + _CHANGED
    gone = {number for number, line in enumerate(original, 1) if line.strip() and number not in kept}
    for run in _runs(gone, original):
        _mark(lines, run, {}, original)
    return "\n".join(lines)


def _runs(numbers: set[int], lines: list[str]) -> Iterator[list[int]]:
    """The lines that go, grouped where only blank lines lie between them."""
    counted = (number for number, line in enumerate(lines, 1) if number in numbers or line.strip())
    return (list(run) for goes, run in itertools.groupby(counted, numbers.__contains__) if goes)


def _mark(lines: list[str], run: list[int], fillers: Mapping[int, str], original: list[str]) -> None:
    extent = f"line {run[0]}" if len(run) == 1 else f"lines {run[0]} to {run[-1]}"
    indent = _indent(original[run[0] - 1])
    for number in run:
        own = _indent(original[number - 1])
        if number in fillers:
            lines[number - 1] = own + fillers[number] + (f"  # not saved: {extent}" if number == run[0] else _CHANGED)
        else:
            lines[number - 1] = f"{indent}# not saved: {extent}" if number == run[0] else f"{indent}#"


def _indent(line: str) -> str:
    return line[: len(line) - len(line.lstrip())]


def _literals(outline: Outline, statement: ast.stmt) -> Iterator[ast.expr]:
    """An f-string counts as one, since only Python 3.12 knows where its parts lie."""
    for part in outline.parts[statement]:
        is_literal = type(part) in (ast.Constant, ast.JoinedStr)
        if is_literal and not any(isinstance(outer, ast.JoinedStr) for outer in outline.around(part)):
            yield part  # type: ignore[misc]


def _respelled(literal: ast.expr, judge: Judge) -> str | None:
    """None if it may stay as it is."""
    constants = (node for node in ast.walk(literal) if isinstance(node, ast.Constant))
    changed: dict[int, Any] = {}
    for node in constants:
        value = node.value.imag if isinstance(node.value, complex) else node.value
        if isinstance(value, Plain) and (shown := judge(node, value)) != value:
            changed[id(node)] = ast.Constant(shown)
    return ast.unparse(copy.deepcopy(literal, changed)) if changed else None


def _overwrite(lines: list[str], literal: ast.expr, spelling: str) -> None:
    """What follows keeps its column, by which a recording knows a call."""
    first, last, end = literal.lineno - 1, lines_of(literal)[-1] - 1, literal.end_col_offset or 0
    head, tail = lines[first].encode()[: literal.col_offset].decode(), lines[last].encode()[end:].decode()
    if first == last:
        room = end - literal.col_offset
        spelling = spelling if len(spelling.encode()) <= room else repr("*" * (room - 2))
        lines[first] = head + spelling + " " * (room - len(spelling.encode())) + tail
    else:
        lines[first : last + 1] = [f"{head}({spelling}", *[""] * (last - first - 1), ")".rjust(end) + tail]
