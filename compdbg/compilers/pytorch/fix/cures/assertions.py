"""Answers the compiler's questions about data with `torch._check`, one after the other."""

import ast
import re
from collections.abc import Iterator

from compdbg.compilers.pytorch.fix.case import Case, Line
from compdbg.compilers.pytorch.fix.change import Change, Loss, Works
from compdbg.model import Node, Value
from compdbg.model.text import listed
from compdbg.shapes import Expr, show, substitute, variables

MAX_TRIALS = 8

_OPPOSITES: dict[type[ast.cmpop], type[ast.cmpop]] = {ast.Eq: ast.NotEq, ast.Lt: ast.GtE, ast.Gt: ast.LtE}
_OPPOSITES |= {opposite: each for each, opposite in _OPPOSITES.items()}

Stated = tuple[tuple[Line, str], ...]
"""Conditions, each with the line before which it stands."""


def applies(case: Case) -> bool:
    return bool(case.blamed) and any(_answers(case, case.blamed[0], case.finding.expr))


def search(case: Case, works: Works) -> Change | None:
    """A trial shows which of a question's two answers the data give, and whether another question follows."""
    pending: list[Stated] = [((case.blamed[0], each),) for each in _answers(case, case.blamed[0], case.finding.expr)]
    for _ in range(MAX_TRIALS):
        if not pending:
            break
        stated = pending.pop(0)
        change = _change(stated)
        if change is None:
            continue
        attempt = works(change)
        if attempt:
            return change
        following = next((each for each in attempt.findings[:1] if each.cause == "data_dependent"), None)
        if following and (line := case.line_at(following.source)):
            answers = [(line, each) for each in _answers(case, line, following.expr)]
            # A question that comes again was not settled by either answer.
            pending[:0] = [(*stated, each) for each in answers if set(stated).isdisjoint(answers)]
    return None


def _change(stated: Stated) -> Change | None:
    change = Change()
    for line in dict.fromkeys(line for line, _ in stated):
        checks = [f"torch._check({condition})" for place, condition in stated if place == line]
        if (inserted := line.file.insert_before(line.statement, checks)) is None:
            return None
        change += line.file.with_torch() + Change(shown=(f"# before {line}:",)) + inserted
    conditions = listed(condition for _, condition in stated)
    return (change + Change(assumes=conditions)).described(
        f"state that {conditions}", "a call for which that is false raises an error", Loss.SOME_VALUES
    )


def _answers(case: Case, line: Line, expr: Expr | None) -> Iterator[str]:
    """No and yes, in the names that the line's function has for the values."""
    asked = [line.statement.test] if isinstance(line.statement, ast.If) else []
    if expr is not None:
        spelt = substitute(_without_factor(expr), _spellings(case, line))
        if not any(re.fullmatch(r"(?:u|zuf)\d+", name) for name in variables(spelt)):
            asked.append(ast.parse(show(spelt), mode="eval").body)
    tests = [each for each in asked if isinstance(each, ast.Compare) and len(each.ops) == 1]
    for test in [each for each in tests if type(each.ops[0]) in _OPPOSITES][:1]:
        (right,) = test.comparators
        for answer in (ast.Compare(test.left, [_OPPOSITES[type(test.ops[0])]()], test.comparators), test):
            # To assert that a value is the very one that was recorded would cure nothing.
            pins = isinstance(answer.ops[0], ast.Eq) and isinstance(right, ast.Constant)
            if not pins or (isinstance(answer.left, ast.BinOp) and isinstance(answer.left.op, ast.Mod)):
                yield ast.unparse(ast.Compare(_as_typed(line, test.left), answer.ops, [_as_typed(line, right)]))


def _as_typed(line: Line, operand: ast.expr) -> ast.expr:
    """`ast.unparse` writes a name as it is, so a name carries the user's own spelling."""
    needs_brackets = ast.unparse(ast.Compare(operand, [ast.Eq()], [ast.Name("_")])) != f"{ast.unparse(operand)} == _"
    text = line.file.on_one_line(operand)
    return ast.Name(f"({text})" if needs_brackets else text)


def _without_factor(expr: Expr) -> Expr:
    """torch asks whether `8 * u0 == 0` where it means `u0 == 0`."""
    match expr:
        case (test, ("mul", int(factor), rest), 0) if factor > 0 and _is_test(expr):
            return (test, rest, 0)
    return expr


def _spellings(case: Case, line: Line) -> dict[Expr, str]:
    """The symbolic numbers and sizes that the function's variables hold at a line. Of two names, the later wins."""
    graphs = [stage.graph for stage in (case.compile.stages if case.compile else ()) if stage.graph]
    held: dict[str, list[Value]] = {}
    for name in line.file.locals_at(line.statement):
        # Dynamo names a tensor's node after the first variable that holds it, which an argument often shares.
        held[name] = [value for node in case.nodes if node.name == name for value in node.values[:1]]
    for statement in _assignments_before(line):
        target = statement.targets[0]
        names = [ast.unparse(each) for each in (target.elts if isinstance(target, ast.Tuple) else [target])]
        results = [_results([n for n in graph.nodes if _is_from(n, line, statement)], len(names)) for graph in graphs]
        for position, name in enumerate(names):
            held.pop(name, None)
            held[name] = [values[position] for values in results if values]
    spellings: dict[Expr, str] = {}
    for numbers in (False, True):
        for name, values in held.items():
            for value in values:
                sizes = {size: f"{name}.size({dim})" for dim, size in reversed([*enumerate(value.shape or ())])}
                found = {value.expr or 0: name} if numbers else sizes
                spellings |= {expr: text for expr, text in found.items() if variables(expr)}
    return spellings


def _assignments_before(line: Line) -> list[ast.Assign]:
    scope = line.file.scope_of(line.statement)
    found = [each for each in ast.walk(scope) if isinstance(each, ast.Assign) and each.lineno < line.statement.lineno]
    return sorted((each for each in found if line.file.scope_of(each) is scope), key=lambda each: each.lineno)


def _is_from(node: Node, line: Line, statement: ast.stmt) -> bool:
    source, last = node.source, statement.end_lineno or 0
    return bool(source and source.file == line.file.name and statement.lineno <= source.line <= last)


def _results(nodes: list[Node], count: int) -> list[Value]:
    """What a statement's nodes leave in its `count` targets, without the compiler's own queries and assertions."""
    made = [
        node for node in nodes if len(node.values) == 1 and "sym_size" not in node.op and "sym_stride" not in node.op
    ]
    values = [node.values[0] for node in made if not _is_test(node.values[0].expr)]
    return values[-count:] if len(values) >= count else []


def _is_test(expr: Expr | None) -> bool:
    return isinstance(expr, bool) or (isinstance(expr, tuple) and expr[0] in ("eq", "ne", "lt", "le", "gt", "ge"))
