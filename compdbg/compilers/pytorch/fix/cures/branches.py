"""Turns a branch on a tensor's value into an op, so that the graph stays whole."""

import ast
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from compdbg.compilers.pytorch.facts.messages import is_branch_on_tensor
from compdbg.compilers.pytorch.fix.case import Case, Line
from compdbg.compilers.pytorch.fix.change import Change, Loss, Side
from compdbg.compilers.pytorch.fix.comments import Comments, Part, indented
from compdbg.compilers.pytorch.fix.source import SourceFile

_FORCED = {
    "with its test true": "torch.ones((), dtype=torch.bool)",
    "with its test false": "torch.zeros((), dtype=torch.bool)",
}
_TOTAL = frozenset(
    {"abs", "clamp", "clip", "cos", "neg", "relu", "sigmoid", "sin", "tanh", "zeros_like", "ones_like"}
    | {"maximum", "minimum", "clone", "detach"}
)
"""Their values and their derivatives are finite wherever their arguments are."""


class _Choice(NamedTuple):
    """Each side is some assignments, after which `results` are what the branch gives."""

    lead: str
    """What stands before the chosen values: `return`, `a, b =` or nothing."""
    bodies: tuple[Sequence[ast.Assign], Sequence[ast.Assign]]
    results: tuple[ast.expr, ast.expr]
    absorbed: Sequence[ast.stmt] = ()
    """The statements after the `if`, where those are its other side."""


def branchless(case: Case) -> Iterator[Change]:
    line = case.line_at(case.finding.source)
    if line is None or not is_branch_on_tensor(case.finding.message) or line.file.indent_of(line.statement) is None:
        return
    file, statement = line.file, line.statement
    inline = [each for each in ast.walk(statement) if isinstance(each, ast.IfExp)]
    choice: _Choice | None
    if isinstance(statement, ast.If):
        branch: ast.If | ast.IfExp = statement
        choice = _choice(line)
        absorbed = choice.absorbed if choice else ()
        parts: list[Part] = [statement.test, *statement.body, *statement.orelse, *absorbed]
        comments = file.comments_of([statement, *absorbed], parts)
    elif len(inline) == 1 and not hasattr(statement, "body"):
        branch, choice = inline[0], _Choice("", ((), ()), (inline[0].body, inline[0].orelse))
        comments = file.comments_of(inline, [inline[0].body, inline[0].test, inline[0].orelse])
    else:
        return

    def written(text: str) -> Change:
        edit = file.overwrite(statement, text, absorbed) if branch is statement else file.replace(branch, text)
        return file.with_torch() + edit

    def both_ways(code: Callable[[str], str]) -> Change:
        return with_sides(file, branch.test, lambda test: written(code(test)))

    # With a flag of Python's among its parts, the test is no tensor in some calls, which only `torch.cond` allows.
    is_tensor = not isinstance(ast.parse(_as_tensor(file, branch.test), mode="eval").body, ast.BoolOp)
    if choice is None:
        if is_tensor and isinstance(statement, ast.If) and _only_updates([*statement.body, *statement.orelse]):
            yield both_ways(lambda test: _predicated(file, comments, statement, test)).described(
                f"run both sides at {line}, and keep one with `torch.where`",
                "both sides are computed in every call, and what they set must be tensors",
                Loss.A_COPY,
            )
        return
    if is_tensor and not any(choice.bodies) and all(map(is_total, choice.results)):
        values = [(result, file.segment(result)) for result in choice.results]

        def where(test: str) -> str:
            return f"{choice.lead} {comments.call('torch.where', [(branch.test, test), *values])}".lstrip()

        yield both_ways(where).described(
            f"choose with `torch.where` at {line}", "both sides are computed in every call", Loss.A_COPY
        )
    yield both_ways(lambda test: _cond(line, comments, choice, (branch.test, test))).described(
        f"choose with `torch.cond` at {line}",
        "both sides must give the same shape and dtype, and neither is fused with the code around it",
        Loss.AN_OPTIMIZATION,
    )


def with_sides(file: SourceFile, test: ast.expr, rewrite: Callable[[str], Change]) -> Change:
    """`rewrite` is given a test's text: the real one, and for the trials one that is always true, or always false."""
    sides = (
        Side(name, (file.with_torch() + file.replace(test, forced)).edits, rewrite(forced).edits)
        for name, forced in _FORCED.items()
    )
    return replace(rewrite(_as_tensor(file, test)), sides=tuple(sides))


def _as_tensor(file: SourceFile, test: ast.expr) -> str:
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        return f"torch.logical_not({file.segment(test.operand)})"
    if isinstance(test, ast.BoolOp) and all(any(isinstance(n, ast.Call) for n in ast.walk(it)) for it in test.values):
        joint, comments = f"torch.logical_{type(test.op).__name__.lower()}", file.comments_of([test], test.values)
        joined, *others = ((value, _as_tensor(file, value)) for value in test.values)
        for other in others:
            joined = (test, comments.call(joint, [joined, other]))
        return joined[1]
    return file.segment(test)


def _only_updates(body: Sequence[ast.stmt]) -> bool:
    """Whether all that these statements do is to give attributes values that are safe to compute."""

    def updates(statement: ast.stmt) -> bool:
        match statement:
            case ast.Assign([ast.Attribute(ast.Name())], value):
                return is_total(value)
            case ast.If(test, yes, no):
                return not any(isinstance(each, ast.Call) for each in ast.walk(test)) and _only_updates([*yes, *no])
        return False

    return all(map(updates, body))


def _predicated(file: SourceFile, comments: Comments, branch: ast.If, test: str) -> str:
    """`torch.cond` cannot set an attribute. So one side runs, is undone, and the other runs."""
    targets = (each.targets[0] for each in ast.walk(branch) if isinstance(each, ast.Assign))
    names = list(dict.fromkeys(map(ast.unparse, targets)))
    taken, before, chosen = (file.fresh_name(each) for each in ("is_taken", "before_branch", "if_taken"))
    state = f"[{', '.join(names)}]"
    lines = [comments.around(branch.test, f"{taken} = {test}"), f"{before} = {state}"]
    lines += [*_moved(file, comments, branch.body), f"{chosen} = {state}", f"{state} = {before}"]
    lines += _moved(file, comments, branch.orelse)
    return "\n".join([*lines, *(f"{it} = torch.where({taken}, {chosen}[{at}], {it})" for at, it in enumerate(names))])


def _moved(file: SourceFile, comments: Comments, body: Sequence[ast.stmt]) -> list[str]:
    return [comments.around(statement, file.segment(statement)) for statement in body]


def is_total(node: ast.expr) -> bool:
    """Whether a side is safe to run when it is not chosen. A NaN there would reach the gradients of the other."""
    match node:
        case ast.Name() | ast.Constant():
            return True
        case ast.UnaryOp(_, inner) | ast.Attribute(inner):
            return is_total(inner)
        case ast.BinOp(left, ast.Add() | ast.Sub() | ast.Mult(), right):
            return is_total(left) and is_total(right)
        case ast.BinOp(left, ast.Div(), ast.Constant(divisor)):
            return bool(divisor) and is_total(left)
        case ast.Call(ast.Attribute(ast.Name("torch"), "min" | "max"), [left, right], []):
            return is_total(left) and is_total(right)
        case ast.Call(ast.Attribute(owner, name), args, keywords) if name in _TOTAL:
            return all(map(is_total, (owner, *args, *(each.value for each in keywords))))
    return False


def _cond(line: Line, comments: Comments, choice: _Choice, test: tuple[Part, str]) -> str:
    """`test` is the old node and its new text."""
    file, sides = line.file, list(zip(choice.bodies, choice.results, strict=True))
    if not any(choice.bodies):
        lambdas = [(result, f"lambda: {_fresh(file, result, body)}") for body, result in sides]
        return f"{choice.lead} {comments.call('torch.cond', [test, *lambdas])}".lstrip()
    # A function cannot read an outer variable that it also assigns to, so those are handed in.
    operands = ", ".join(dict.fromkeys(name for body in choice.bodies for name in _read_before_assigned(body)))
    names = [file.fresh_name(f"{side}_{line.statement.lineno}") for side in ("if_true", "if_false")]
    functions = []
    for name, (body, result) in zip(names, sides, strict=True):
        lines = [*_moved(file, comments, body), comments.around(result, f"return {_fresh(file, result, body)}")]
        functions += [f"def {name}({operands}):", *map(indented, lines)]
    given = f", ({operands},)" if operands else ""
    call = f"{choice.lead} torch.cond({test[1]}, {', '.join(names)}{given})"
    return "\n".join([*functions, comments.around(test[0], call)])


def _fresh(file: SourceFile, result: ast.expr, body: Sequence[ast.Assign]) -> str:
    """Neither side of `torch.cond` may return a tensor that was made outside it."""
    if isinstance(result, ast.Tuple):
        return f"({', '.join(_fresh(file, value, body) for value in result.elts)})"
    is_outer = isinstance(result, ast.Name) and result.id not in _assigned(body)
    return f"{file.segment(result)}.clone()" if is_outer else file.segment(result)


def _assigned(body: Sequence[ast.Assign]) -> list[str]:
    return list(dict.fromkeys(ast.unparse(each.targets[0]) for each in body))


def _read_before_assigned(body: Sequence[ast.Assign]) -> Iterator[str]:
    for at, statement in enumerate(body):
        read = (each.id for each in ast.walk(statement.value) if isinstance(each, ast.Name))
        yield from (name for name in read if name in _assigned(body) and name not in _assigned(body[:at]))


def _choice(line: Line) -> _Choice | None:
    """Only where each side assigns to variables and nothing else, and both return a value or neither does."""
    statement = line.statement
    assert isinstance(statement, ast.If)
    siblings = getattr(next(line.file.ancestors(statement)), "body", [])
    returns = isinstance(statement.body[-1], ast.Return)
    absorbed = (
        siblings[siblings.index(statement) + 1 :] if returns and not statement.orelse and statement in siblings else []
    )
    yes, no = (_side(each, returns) for each in (statement.body, statement.orelse or absorbed))
    if yes is None or no is None:
        return None
    if yes[1] and no[1]:
        return _Choice("return", (yes[0], no[0]), (yes[1], no[1]), absorbed)
    inside = set(ast.walk(statement))
    outside = {n.id for n in ast.walk(line.file.scope_of(statement)) if isinstance(n, ast.Name) and n not in inside}
    if not (kept := [name for name in _assigned([*yes[0], *no[0]]) if name in outside]):
        return None
    result = ast.parse(", ".join(kept), mode="eval").body
    if len(kept) == 1 and all(len(each) <= 1 and _assigned(each) in ([], kept) for each in (yes[0], no[0])):
        first, second = (each[0].value if each else result for each in (yes[0], no[0]))
        return _Choice(f"{kept[0]} =", ((), ()), (first, second))
    return _Choice(f"{', '.join(kept)} =", (yes[0], no[0]), (result, result))


def _side(body: Sequence[ast.stmt], returns: bool) -> tuple[list[ast.Assign], ast.expr | None] | None:
    """Its assignments, and what it returns."""
    result = body[-1].value if returns and body and isinstance(body[-1], ast.Return) else None
    rest = body[:-1] if result else body
    plain = [each for each in rest if isinstance(each, ast.Assign) and [*map(type, each.targets)] == [ast.Name]]
    return (plain, result) if len(plain) == len(rest) and returns == (result is not None) else None
