"""Blames the lines that did arithmetic on sizes. It needs no torch, so it serves logs too."""

from collections.abc import Sequence
from dataclasses import replace

from compdbg.compilers.pytorch.facts import messages
from compdbg.compilers.pytorch.facts.blame.code_errors import arithmetic_in
from compdbg.model import Failure, Graph, Node, Symbol
from compdbg.shapes import Expr, variables, walk


def with_scalar_lines(
    failure: Failure, graph: Graph | None, symbols: Sequence[Symbol], output: str, at_hand: Sequence[Expr] = ()
) -> Failure:
    """Adds the lines whose arithmetic made the offending expression. Code generation has often no other to blame.

    `output` is the error's whole text, and `at_hand` are the expressions that its innermost frames were given.
    """
    scalars = [
        node for node in (graph.all_nodes() if graph else ()) if node.kind == "op" and node.source and _scalar(node)
    ]
    makers: list[Node] = []
    if failure.cause == "bad_code":
        complaint, code = messages.compiler_error(output) or ("", "")
        makers = arithmetic_in(code, complaint, scalars)
    elif failure.stage != "trace":
        suspects = [*failure.expressions.values(), *at_hand]
        parts = [part for expr in suspects[:6] for part in walk(expr) if isinstance(part, tuple) and variables(part)]
        makers = [node for part in parts for node in scalars if _scalar(node) == part]
    if makers and failure.stage == "codegen":
        expressions = failure.expressions or {"value": _scalar(makers[0])}
        related = filter(None, (failure.source, *failure.related))
        failure = replace(failure, source=makers[0].source, related=tuple(related), expressions=expressions)
        if failure.cause == "bad_code":
            failure = replace(failure, op=None, node=None, related=(), likely=False)
    elif failure.stage == "codegen":
        failure = replace(failure, likely=bool(failure.related))
    used = {name for expr in failure.expressions.values() for name in variables(expr)}
    made = [*(node.source for node in makers[:1]), *(symbol.source for symbol in symbols if symbol.name in used)]
    lines = dict.fromkeys(line for line in (*failure.related, *made) if line and line != failure.source)
    return replace(failure, related=tuple(lines)[:4])


def _scalar(node: Node) -> tuple[Expr, ...]:
    """The arithmetic that a node computes; empty for a tensor or a plain size."""
    expr = node.values[0].expr if len(node.values) == 1 else None
    return expr if isinstance(expr, tuple) else ()
