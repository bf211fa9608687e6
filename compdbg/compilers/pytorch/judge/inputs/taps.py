"""Watches the tests of a patched file's branches, and can decide them where no input does.

`if x.sum() > 0:` runs as `if taps.test("x.sum() > 0", x.sum() > 0):`. A test goes by its text, so one that a patch has
moved into `torch.where` is decided alike on both sides.
"""

import ast
import builtins
import contextlib
import copy
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch

from compdbg.compilers.pytorch.judge.inputs.settings import SETTING_TAPS, add_settings
from compdbg.compilers.pytorch.judge.patch import Lines, Patch, PatchedFile
from compdbg.compilers.pytorch.judge.statements import blocks_of, nodes_of, own_lines


class _Taps:
    """Outside `watched` it hands each value on as it is, so that Dynamo can trace it."""

    def __init__(self) -> None:
        self.is_on = False
        self.forced: Mapping[str, bool] = {}
        self.taken: set[tuple[str, bool]] = set()

    def test(self, text: str, value: Any) -> Any:
        if not self.is_on:
            return value
        truth = self.forced.get(text, bool(value))
        self.taken.add((text, truth))
        return truth

    def value(self, text: str, value: Any) -> Any:
        if not self.is_on or text not in self.forced:
            return value
        truth = self.forced[text]
        return torch.full_like(value, truth, dtype=torch.bool) if isinstance(value, torch.Tensor) else truth


_taps = _Taps()


@contextlib.contextmanager
def watched(forced: Mapping[str, bool]) -> Iterator[set[tuple[str, bool]]]:
    """Gives each test that ran, with its answers."""
    _taps.is_on, _taps.forced, _taps.taken = True, forced, set()
    try:
        yield _taps.taken
    finally:
        _taps.is_on = False


def is_watching() -> bool:
    return _taps.is_on


def offer_taps() -> None:
    """Lets this process run tapped code. Of the builtins, Dynamo follows only those that can be called."""
    vars(builtins).update(SETTING_TAPS, _compdbg_test=_taps.test, _compdbg_value=_taps.value)


def tapped(file: PatchedFile, after: bool, tree: ast.Module | None = None) -> ast.Module:
    """The text on one side of the patch, with taps in its functions. `tree` is that text, if it is to be reused."""
    offer_taps()
    aligned = file.alignment
    own = aligned.new if after else aligned.old
    known = {text for statement in aligned.changed[0] for text in _conditions(statement)}
    changed = {line for statement in aligned.changed[after] for line in own_lines(statement)}
    tree = tree or copy.deepcopy(own)
    tests = set(_tests_in(ast.walk(tree)))

    class Tapping(ast.NodeTransformer):
        depth = 0

        def visit(self, node: ast.AST) -> ast.AST:
            is_read = isinstance(node, ast.expr) and isinstance(getattr(node, "ctx", ast.Load()), ast.Load)
            is_wanted = self.depth and is_read and (node in tests or getattr(node, "lineno", 0) in changed)
            text = ast.unparse(node) if is_wanted else ""
            is_function = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
            self.depth += is_function
            self.generic_visit(node)
            self.depth -= is_function
            if not isinstance(node, ast.expr) or not text or (node not in tests and text not in known):
                return node
            tap = ast.Name("_compdbg_test" if node in tests else "_compdbg_value", ast.Load())
            return ast.copy_location(ast.Call(tap, [ast.Constant(text), node], []), node)

    Tapping().visit(tree)
    add_settings(tree, aligned, after)
    return ast.fix_missing_locations(tree)


def _tests_in(nodes: Iterable[ast.AST]) -> Iterator[ast.expr]:
    """The parts of conditions that are each asked for a yes or a no."""

    def parts(test: ast.expr) -> Iterator[ast.expr]:
        match test:
            case ast.BoolOp(_, values):
                yield from (part for value in values for part in parts(value))
            case ast.UnaryOp(ast.Not(), operand):
                yield from parts(operand)
            case ast.Constant():
                return
            case _:
                yield test

    for node in nodes:
        if isinstance(node, ast.If | ast.IfExp | ast.While | ast.Assert):
            yield from parts(node.test)


def _conditions(statement: ast.stmt) -> set[str]:
    """Not that of a loop, which would never end."""
    own = () if isinstance(statement, ast.While) else (statement,)
    return {ast.unparse(test) for test in _tests_in((*own, *nodes_of(statement)))}


def worth_deciding(patch: Patch, ran: Lines) -> set[str]:
    """The tests that a patch changes, and those that keep a change from running."""
    tests: set[str] = set()
    for file in patch:
        aligned = file.alignment
        tests.update(*map(_conditions, aligned.changed[0]))
        unreached = [old for old, _ in aligned.blocks if not any((file.name, it.lineno) in ran for it in old)]
        for statement in aligned.paired:
            if any(block is old for block in blocks_of(statement) for old in unreached):
                tests |= _conditions(statement)
    return tests
