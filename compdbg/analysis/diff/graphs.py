"""Compares the graphs of two compiles."""

import difflib
import re
from collections import Counter
from collections.abc import Iterator

from compdbg.analysis.diff.diff import Delta, GraphDiff
from compdbg.model import Compile, Graph, Node
from compdbg.shapes import Expr, show
from compdbg.shapes.expr import operands

MAX_PATCH_LINES = 400
_MAX_MATCHED = 6000
"""difflib is quadratic at worst. In a graph larger than this, a patch replaces all from the first difference on."""
_CONTEXT = 2
_UNORDERED = ("add", "mul", "eq", "ne", "and", "or", "min", "max")
_WORD = re.compile(r"\w+")


def normal_text(expr: Expr) -> str:
    """One text for all the orders in which a sum, a product or an equation can be written."""
    if not isinstance(expr, tuple) or not operands(expr):
        return show(expr)
    parts = [normal_text(part) for part in _flat(expr)]
    return f"{expr[0]}({','.join(sorted(parts) if expr[0] in _UNORDERED else parts)})"


def _flat(expr: tuple[Expr, ...]) -> Iterator[Expr]:
    for part in expr[1:]:
        nested = isinstance(part, tuple) and part[0] == expr[0] and expr[0] in ("add", "mul", "and", "or")
        yield from _flat(part) if nested and isinstance(part, tuple) else (part,)


def graph_diffs(before: Compile, after: Compile, alike: bool) -> Iterator[GraphDiff]:
    """`alike` says that both print their nodes in the same way."""
    earlier = {(s.title, s.backward): s.graph for s in before.stages if s.graph and not s.is_pass}
    later = {(s.title, s.backward): s for s in after.stages if s.graph and not s.is_pass}
    for key, stage in later.items():
        if key not in earlier or stage.graph is None:
            continue
        old, new = _Listed(earlier[key], alike), _Listed(stage.graph, alike)
        if old.keys != new.keys:
            names = (name for name in dict.fromkeys([*old.ops, *new.ops]) if old.ops[name] != new.ops[name])
            ops = tuple(Delta(name, old.ops[name], new.ops[name]) for name in names)
            yield GraphDiff(
                stage.name, stage.title, stage.backward, len(old.keys), len(new.keys), ops, _patch(old, new)
            )


class _Listed:
    """A graph's nodes as lines. One new node renames many after it, so they are compared without their names."""

    def __init__(self, graph: Graph, alike: bool) -> None:
        self.nodes = list(graph.all_nodes())
        self.ops = Counter(node.op for node in self.nodes if node.kind == "op")
        makers = {node.name: f"<{node.op if node.kind == 'op' else node.kind}>" for node in self.nodes}
        self.keys = [_key(node, makers, alike) for node in self.nodes]

    def lines(self, sign: str, start: int, end: int) -> list[str]:
        return [sign + _line(node) for node in self.nodes[start:end]]


def _key(node: Node, makers: dict[str, str], alike: bool) -> tuple[object, ...]:
    op = node.op if node.kind == "op" else ""
    if not alike:
        return node.kind, op
    words = _WORD.sub(
        lambda word: makers[word[0]] if word[0] in node.inputs and word[0] in makers else word[0], node.args
    )
    types = [
        (v.dtype, v.shape and tuple(map(normal_text, v.shape)), v.expr and normal_text(v.expr)) for v in node.values
    ]
    return node.kind, op, words, *types


def _line(node: Node) -> str:
    types = ", ".join(map(str, node.values))
    call = f"{node.op}({node.args[:200]})" if node.kind == "op" else f"{node.kind} {node.op or node.args[:200]}"
    return " ".join(f"{node.name}{': ' + types if types else ''} = {call}".split())


def _patch(old: _Listed, new: _Listed) -> str:
    lines: list[str] = []
    for group in _groups(old.keys, new.keys):
        (_, first, _, start, _), (_, _, last, _, end) = group[0], group[-1]
        lines.append(f"@@ -{first + 1},{last - first} +{start + 1},{end - start} @@")
        for tag, old_start, old_end, new_start, new_end in group:
            lines += old.lines("-", old_start, old_end) if tag != "equal" else []
            lines += new.lines(" " if tag == "equal" else "+", new_start, new_end)
    more = len(lines) - MAX_PATCH_LINES
    return "\n".join([*lines[:MAX_PATCH_LINES], *[f"@@ {more} more lines @@"] * (more > 0)])


def _groups(old: list[tuple[object, ...]], new: list[tuple[object, ...]]) -> list[list[tuple[str, int, int, int, int]]]:
    if max(len(old), len(new)) > _MAX_MATCHED:
        start = next((i for i, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new)))
        return [[("replace", start, len(old), start, len(new))]]
    return [
        list(group) for group in difflib.SequenceMatcher(None, old, new, autojunk=False).get_grouped_opcodes(_CONTEXT)
    ]
