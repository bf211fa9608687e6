"""Edits of the user's source. LibCST applies them, and keeps comments, layout and indentation as they are."""

from __future__ import annotations

import functools
import sys
import threading
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Literal

import libcst as cst
from libcst import matchers
from libcst.metadata import MetadataWrapper, PositionProvider

from compdbg.compilers.pytorch.fix.comments import comments_lost
from compdbg.compilers.pytorch.judge.patch import PatchedFile, Position
from compdbg.errors import CompdbgError

EditKind = Literal[
    "replace",
    "through",
    "keyword",
    "decorate",
    "undecorate",
    "overwrite",
    "within",
    "instead",
    "before",
    "after",
    "above",
    "below",
]
_ON_STATEMENTS = ("decorate", "overwrite", "within", "instead", "before", "after", "above", "below")
_NOTHING, _SPACE, _LINE_END = cst.SimpleWhitespace(""), cst.SimpleWhitespace(" "), cst.ParenthesizedWhitespace
_IMPORT = matchers.SimpleStatementLine([matchers.Import() | matchers.ImportFrom()])
_GAP = matchers.SimpleStatementLine([matchers.Expr(matchers.Ellipsis())])
_STACK_BYTES, _MAX_DEPTH = 1 << 28, 100_000


class UneditableError(CompdbgError):
    """LibCST cannot take one of the files that a change would edit. Its message is one line."""


@dataclass(frozen=True)
class Edit:
    """A change to the expression or statement that spans from `start` to `end`.

    | EditKind | `code` |
    |---|---|
    | `replace` | takes the place of an expression, or of a statement within its line |
    | `through` | names a function that a call goes through: `f(x)` becomes `code(f, x)` |
    | `keyword` | is `name=value` for a call, or `name=` to take that keyword away |
    | `decorate` | becomes a function's outermost decorator |
    | `undecorate` | is empty: the decorator goes |
    | `overwrite` | takes the place of a statement with all its blocks |
    | `within` | is the `with` line of a block round a statement |
    | `instead` | is a compound statement in place of another, whose body stands for its line `...` |
    | `before`, `after` | stands next to a statement |
    | `above` | stands before a definition or a top-level statement and its comments, between blank lines |
    | `below` | stands after a top-level statement and all that goes `after` it, set off by a blank line |
    """

    file: str
    kind: EditKind
    start: Position
    end: Position
    code: str


def patched(texts: Mapping[str, str], edits: Sequence[Edit]) -> tuple[PatchedFile, ...]:
    files = dict.fromkeys(edit.file for edit in edits)
    return tuple(_with_room(file, texts[file], [edit for edit in edits if edit.file == file]) for file in files)


def _with_room(file: str, text: str, edits: Sequence[Edit]) -> PatchedFile:
    """LibCST recurses for each piece of a string and each term of a sum, in Python and in native code.

    A depth that Python compiles can overflow an ordinary stack there, so a thread with a large one does the work.
    """
    limit, stack = sys.getrecursionlimit(), threading.stack_size(_STACK_BYTES)
    try:
        sys.setrecursionlimit(max(limit, _MAX_DEPTH))
        with ThreadPoolExecutor(1) as thread:
            if (error := thread.submit(_parsed, text).exception()) is None:
                return thread.submit(_patched, file, text, edits).result()
    finally:
        sys.setrecursionlimit(limit)
        threading.stack_size(stack)
    near = f" near line {error.raw_line}" if isinstance(error, cst.ParserSyntaxError) else ""
    raise UneditableError(f"{file} cannot be patched: LibCST, which makes the edits, cannot read it{near}")


def _patched(file: str, text: str, edits: Sequence[Edit]) -> PatchedFile:
    module, spans = _parsed(text)
    editor = _Editor(spans, edits, Counter())
    new = module.visit(editor)
    # One edit may take along the comments that another removes, so only the whole result shows which are lost.
    if lost := comments_lost(text, new.code):
        editor = _Editor(spans, edits, lost)
        new = module.visit(editor)
    placed = _spans(new, new.code)
    moved = {spans[old][1]: placed[node][1] for old, node in editor.became.items() if node in placed}
    return PatchedFile(file, text, new.code, moved)


@functools.lru_cache(maxsize=8)
def _parsed(text: str) -> tuple[cst.Module, dict[cst.CSTNode, tuple[Position, Position]]]:
    module = cst.parse_module(text)
    return module, _spans(module, text)


def _spans(module: cst.Module, text: str) -> dict[cst.CSTNode, tuple[Position, Position]]:
    """With columns in bytes, as `ast` and code objects count them."""
    lines = [*text.split("\n"), ""]

    def position(at: Any) -> Position:
        return at.line, len(lines[at.line - 1][: at.column].encode())

    ranges = MetadataWrapper(module, unsafe_skip_copy=True).resolve(PositionProvider)
    kinds = cst.BaseExpression | cst.BaseSmallStatement | cst.BaseStatement
    return {node: (position(at.start), position(at.end)) for node, at in ranges.items() if isinstance(node, kinds)}


class _Editor(cst.CSTTransformer):
    def __init__(
        self, spans: Mapping[cst.CSTNode, tuple[Position, Position]], edits: Iterable[Edit], lost: Counter[str]
    ) -> None:
        """`lost` are the comments that the edits would drop. Each is put back next to the statement that had it."""
        self._lost = lost
        self.became: dict[cst.CSTNode, cst.CSTNode] = {}
        """What each call and each decorator has become."""
        self._edits: dict[cst.CSTNode, list[Edit]] = {}
        for edit in edits:
            self._edits.setdefault(_target(spans, edit), []).append(edit)

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        edits = self._edits.get(original_node, [])
        if isinstance(original_node, cst.BaseStatement):
            new = _statements(updated_node, edits) if edits else [updated_node]
            new = self._with_lost_comments(original_node, new) if self._lost else new
            return new[0] if len(new) == 1 else cst.FlattenSentinel(new)
        for edit in (edit for edit in edits if edit.kind != "undecorate"):
            updated_node = _expression(updated_node, edit)
        if isinstance(original_node, cst.Decorator):
            if any(edit.kind == "undecorate" for edit in self._edits.get(original_node.decorator, ())):
                return cst.RemoveFromParent()
            self.became[original_node.decorator] = updated_node.decorator
        elif isinstance(original_node, cst.Call):
            self.became[original_node] = updated_node
        return updated_node

    def _with_lost_comments(self, old: Any, new: list[Any]) -> list[Any]:
        """Those that closed one of the statement's blocks go below the new statements, and the others above."""
        before = _comments(old)
        dropped = self._lost & (
            Counter(comment.value for comment in before)
            - Counter(comment.value for statement in new for comment in _comments(statement))
        )
        self._lost -= dropped
        above: list[Any] = []
        below: list[Any] = []
        closing = _closing_comments(old)
        for comment in reversed(before):
            if dropped[comment.value]:
                dropped[comment.value] -= 1
                (below if comment in closing else above).insert(0, cst.EmptyLine(comment=comment))
        if above and new:
            return [new[0].with_changes(leading_lines=[*new[0].leading_lines, *above]), *new[1:], *below]
        return [*above, *new, *below]


def _comments(node: cst.CSTNode) -> list[Any]:
    return list(matchers.findall(node, matchers.Comment()))


def _closing_comments(statement: Any) -> list[Any]:
    """The comments after the last line of code in a statement's last block."""
    while orelse := getattr(statement, "orelse", None):
        statement = orelse
    if not isinstance(block := getattr(statement, "body", None), cst.IndentedBlock):
        return []
    return [*_closing_comments(block.body[-1]), *(line.comment for line in block.footer)]


def _target(spans: Mapping[cst.CSTNode, tuple[Position, Position]], edit: Edit) -> cst.CSTNode:
    """`ast` counts the brackets of a tuple or a generator as part of it, so a node may lie just within the span."""
    if edit.kind in _ON_STATEMENTS:
        around = [
            n for n, (start, end) in spans.items() if isinstance(n, cst.BaseStatement) and start <= edit.start < end
        ]
        return max(around, key=lambda node: spans[node][0])
    inside = [
        node
        for node, (start, end) in spans.items()
        if edit.start <= start and end <= edit.end and not isinstance(node, cst.BaseStatement | cst.Expr)
    ]
    first = min(spans[node][0] for node in inside)
    return max((node for node in inside if spans[node][0] == first), key=lambda node: spans[node][1])


def _expression(node: Any, edit: Edit) -> Any:
    if edit.kind == "through":
        return _with_arguments(node.with_changes(func=cst.Name(edit.code)), [cst.Arg(node.func), *node.args], node.args)
    if edit.kind == "keyword":
        return with_keyword(node if isinstance(node, cst.Call) else cst.Call(node), *edit.code.split("=", 1))
    if isinstance(node, cst.BaseSmallStatement):
        return cst.Expr(cst.parse_expression(edit.code), node.semicolon)
    # LibCST counts the brackets round an expression as part of it. They stay, with the comments in them.
    new, own = cst.parse_expression(edit.code), int(isinstance(node, cst.Tuple | cst.GeneratorExp))
    return new.with_changes(lpar=[*node.lpar[: len(node.lpar) - own], *new.lpar], rpar=[*new.rpar, *node.rpar[own:]])


def with_keyword(call: cst.Call, name: str, value: str) -> cst.Call:
    """An empty value takes the keyword away."""
    arguments: list[cst.Arg] = []
    for each in call.args:
        if each.keyword is None or each.keyword.value != name:
            arguments.append(each)
        elif value:
            arguments.append(each.with_changes(value=cst.parse_expression(value)))
            value = ""
    if value:
        arguments.append(cst.Arg(cst.parse_expression(value), cst.Name(name), cst.AssignEqual(_NOTHING, _NOTHING)))
    return _with_arguments(call, arguments, call.args)


def _with_arguments(call: cst.Call, arguments: list[cst.Arg], old: Sequence[cst.Arg]) -> cst.Call:
    """Where arguments have lines of their own, so does a new one. Each keeps its comment, and the bracket its place."""
    if not old or not arguments:
        return call.with_changes(args=arguments)
    closing, has_comma = _gap_after(old[-1]), isinstance(old[-1].comma, cst.Comma)
    between = call.whitespace_before_args if isinstance(call.whitespace_before_args, _LINE_END) else _SPACE

    def followed_by(gap: Any, argument: cst.Arg, comma: bool) -> cst.Arg:
        own = _gap_after(argument)
        if isinstance(gap, _LINE_END):
            ending = own if isinstance(own, _LINE_END) else _LINE_END()
            gap = gap.with_changes(first_line=ending.first_line, empty_lines=ending.empty_lines)
        elif _comments(own):
            gap = own
        if comma:
            return argument.with_changes(comma=cst.Comma(whitespace_after=gap), whitespace_after_arg=_NOTHING)
        return argument.with_changes(comma=cst.MaybeSentinel.DEFAULT, whitespace_after_arg=gap)

    earlier = [each if each in old[:-1] else followed_by(between, each, True) for each in arguments[:-1]]
    return call.with_changes(args=[*earlier, followed_by(closing, arguments[-1], has_comma)])


def _gap_after(argument: cst.Arg) -> Any:
    after_comma = getattr(argument.comma, "whitespace_after", _NOTHING)
    return argument.whitespace_after_arg if after_comma.empty else after_comma


def _statements(statement: Any, edits: Sequence[Edit]) -> list[Any]:
    def of(kind: EditKind) -> list[Any]:
        return [each for edit in edits if edit.kind == kind for each in _parse(edit.code)]

    leading, own = list(statement.leading_lines), [statement.with_changes(leading_lines=())]
    for edit in edits:
        if edit.kind == "decorate":
            own = [own[0].with_changes(decorators=[cst.Decorator(cst.parse_expression(edit.code)), *own[0].decorators])]
        elif edit.kind == "within":
            own = [_parse(f"{edit.code} pass")[0].with_changes(body=cst.IndentedBlock(own))]
        elif edit.kind == "instead":
            own = [_with_body(_parse(edit.code)[0], own[0].body)]
        elif edit.kind == "overwrite":
            own = _parse(edit.code)
            leading += [line for first in own[:1] for line in first.leading_lines]
    below, gap = of("below"), 2 if isinstance(statement, cst.ClassDef | cst.FunctionDef) else 1
    below[:1] = [first.with_changes(leading_lines=[cst.EmptyLine()] * gap) for first in below[:1]]
    before, above = of("before"), of("above")
    # An import that opens a file belongs over a helper that does.
    imports = [each for each in before if above and matchers.matches(each, _IMPORT)]
    result = [*(each for each in before if each not in imports), *own, *of("after"), *below]
    if above:
        blank = [cst.EmptyLine(indent=False)] * (2 if any(isinstance(each, cst.FunctionDef) for each in above) else 1)
        split = max((index + 1 for index, line in enumerate(leading) if line.comment is None), default=0)
        above = [each.with_changes(leading_lines=blank) for each in above]
        if split or not imports:
            above[0] = above[0].with_changes(leading_lines=leading[:split])
        leading = [*blank, *leading[split:]]
    return [*imports, *above, *(each.with_changes(leading_lines=leading) for each in result[:1]), *result[1:]]


def _with_body(statement: Any, block: Any) -> Any:
    lines = [new for line in statement.body.body for new in (block.body if matchers.matches(line, _GAP) else [line])]
    return statement.with_changes(body=block.with_changes(body=lines))


def _parse(code: str) -> list[Any]:
    """Its blocks and line ends have no style of their own, so they take that of the file."""
    # Without a statement before them, comments at its top would count as the module's.
    return list(cst.parse_module(f"pass\n{code}\n").body[1:])
