"""Turns an `if` on a tensor's value into an op, so that the graph stays whole."""

import ast
from collections.abc import Iterator
from typing import NamedTuple

from compdbg.compilers.pytorch.facts.messages import is_branch_on_tensor
from compdbg.compilers.pytorch.fix.case import Case, Line
from compdbg.compilers.pytorch.fix.change import Change, Loss


class _Choice(NamedTuple):
    lead: str
    """What stands before the chosen value: `return` or `name =`."""
    yes: ast.expr
    no: ast.expr
    absorbed: ast.stmt | None = None
    """The statement after the `if`, where that is its other side."""


def branchless(case: Case) -> Iterator[Change]:
    line = case.line_at(case.finding.source)
    if line is None or not is_branch_on_tensor(case.finding.message):
        return
    statement, file = line.statement, line.file
    if not isinstance(statement, ast.If) or file.indent_of(statement) is None or (choice := _choice(line)) is None:
        return
    test, sides = ast.unparse(statement.test), (choice.yes, choice.no)
    # Neither side of `torch.cond` may return a tensor that was made outside it.
    lambdas = [f"lambda: {ast.unparse(each)}{'.clone()' * isinstance(each, ast.Name)}" for each in sides]
    text = f"{choice.lead} torch.cond({test}, {', '.join(lambdas)})"
    yield (file.with_torch() + file.overwrite(statement, text, choice.absorbed)).described(
        f"choose with `torch.cond` at {line}",
        "both sides must give the same shape and dtype, and neither is fused with the code around it",
        Loss.AN_OPTIMIZATION,
    )


def _choice(line: Line) -> _Choice | None:
    """Only where each side is one statement, which returns a value or assigns to the same variable."""
    statement = line.statement
    assert isinstance(statement, ast.If)
    siblings = getattr(next(line.file.ancestors(statement)), "body", [])
    following = siblings[siblings.index(statement) + 1 :][:1] if statement in siblings else []
    match statement.body, statement.orelse, following:
        case [ast.Return(ast.expr() as yes)], [ast.Return(ast.expr() as no)], _:
            return _Choice("return", yes, no)
        case [ast.Return(ast.expr() as yes)], [], [ast.Return(ast.expr() as no) as after]:
            return _Choice("return", yes, no, after)
        case [ast.Assign([ast.Name(name)], yes)], [], _:
            return _Choice(f"{name} =", yes, ast.Name(name))
        case [ast.Assign([ast.Name(name)], yes)], [ast.Assign([ast.Name(other)], no)], _ if name == other:
            return _Choice(f"{name} =", yes, no)
    return None
