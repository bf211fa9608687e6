"""Has a loop that stops early on a tensor's value run to its end, with its results held still from then on."""

import ast
from collections.abc import Iterable, Iterator

from compdbg.compilers.pytorch.facts.messages import is_branch_on_tensor
from compdbg.compilers.pytorch.fix.case import Case
from compdbg.compilers.pytorch.fix.change import Change, Loss
from compdbg.compilers.pytorch.fix.comments import indented
from compdbg.compilers.pytorch.fix.cures.branches import is_total, with_sides


def without_exit(case: Case) -> Iterator[Change]:
    line = case.line_at(case.finding.source)
    if line is None or not is_branch_on_tensor(case.finding.message):
        return
    file, branch = line.file, line.statement
    if not isinstance(loop := next(file.ancestors(branch)), ast.For):
        return
    match branch, loop:
        case ast.If(test, [ast.Break()], []), ast.For(ast.Name(counter), ast.Call(ast.Name("range")), body, []):
            steps = [each for each in body if isinstance(each, ast.Assign) and [*map(type, each.targets)] == [ast.Name]]
        case _:
            return
    inside = set(ast.walk(loop))
    outside = _names(each for each in ast.walk(file.scope_of(branch)) if each not in inside)
    if len(steps) != len(body) - 1 or counter in outside:
        return
    carried = outside.intersection(ast.unparse(each.targets[0]) for each in steps)
    first = steps[: body.index(branch)]
    # Steps that only repeat what they did in the round that would have been the last are safe whatever they call.
    repeats = not _names(node for each in first for node in ast.walk(each)) & {counter} and not any(
        ast.unparse(each.targets[0]) in carried for each in first
    )
    if not all(is_total(each.value) for each in steps[len(first) * repeats :]):
        return
    going, comments = file.fresh_name("is_going"), file.comments_of([loop], [loop.iter, *body])

    def rewrite(text: str) -> Change:
        def held(statement: ast.stmt) -> str:
            if not isinstance(statement, ast.Assign):
                return f"{going} = {going} & torch.logical_not({text})"
            if (name := ast.unparse(statement.targets[0])) not in carried:
                return file.segment(statement)
            return f"{name} = torch.where({going}, {file.segment(statement.value)}, {name})"

        lines = [
            f"{going} = torch.ones((), dtype=torch.bool)",
            comments.around(loop.iter, f"for {counter} in {file.segment(loop.iter)}:"),
            *(indented(comments.around(statement, held(statement))) for statement in body),
        ]
        return file.with_torch() + file.overwrite(loop, "\n".join(lines))

    yield with_sides(file, test, rewrite).described(
        f"run the loop to its end, and hold its results still once the test at {line} is true",
        "every round is computed in every call",
        Loss.AN_OPTIMIZATION,
    )


def _names(nodes: Iterable[ast.AST]) -> set[str]:
    return {
        each.id if isinstance(each, ast.Name) else each.arg for each in nodes if isinstance(each, ast.Name | ast.arg)
    }
