"""Finds a new branch in the program's loop that always goes one way, as one does that waits for a later step.

The search for an input cannot reach the code between the calls, so only the program's own run can try its sides.
"""

import ast
import builtins
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from compdbg.compilers.pytorch.judge.inputs import taps
from compdbg.compilers.pytorch.judge.patch import Patch, PatchedFile
from compdbg.compilers.pytorch.judge.statements import nodes_of
from compdbg.model import Source

Turns = Counter[tuple[str, int, int, bool | None]]
"""How often the test at a file, a line and a column gave each answer. None counts its runs within the search."""


def _new_tests(file: PatchedFile) -> Iterator[ast.expr]:
    def tests(statements: Iterable[ast.stmt]) -> list[ast.expr]:
        nodes = (node for statement in statements for node in (statement, *nodes_of(statement)))
        return [node.test for node in nodes if isinstance(node, ast.If | ast.IfExp)]

    old, new = map(tests, file.alignment.changed)
    return (test for test in new if ast.dump(test) not in map(ast.dump, old))


def with_turns(file: PatchedFile, tree: ast.Module) -> ast.Module:
    """Has the new tests in a patched file's tree count their answers."""
    places = {(test.lineno, test.col_offset) for test in _new_tests(file)}
    for node in ast.walk(tree):
        if isinstance(node, ast.If | ast.IfExp) and (place := (node.test.lineno, node.test.col_offset)) in places:
            given = [ast.Constant(file.name), *map(ast.Constant, place), node.test]
            node.test = ast.copy_location(ast.Call(ast.Name("_compdbg_turn", ast.Load()), given, []), node.test)
    return ast.fix_missing_locations(tree)


def count_turns() -> Turns:
    """Lets this process run such a tree."""
    turns = Turns()

    def turn(file: str, line: int, column: int, value: Any) -> Any:
        if taps.is_watching():
            turns[file, line, column, None] += 1
        elif not torch.compiler.is_dynamo_compiling():
            turns[file, line, column, value := bool(value)] += 1
        return value

    vars(builtins)["_compdbg_turn"] = turn
    return turns


def one_sided(patch: Patch, turns: Turns) -> Iterator[str]:
    for file in patch:
        for test in _new_tests(file):
            yes, no, searched = (turns[file.name, test.lineno, test.col_offset, it] for it in (True, False, None))
            if yes + no > 1 and not (searched or (yes and no)):
                where, answer = Source(file.name, file.old_line(test.lineno)), "true" if yes else "false"
                yield f"`{ast.unparse(test)}`, at {where}, was always {answer}, so its other side is untried"
