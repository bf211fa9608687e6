"""Moves the statements of a step that can be compiled into a function of their own, and compiles only that."""

import ast
import itertools
from collections.abc import Iterable, Iterator, Sequence

from compdbg.compilers.pytorch.fix.case import Case, Line
from compdbg.compilers.pytorch.fix.change import Change, Loss
from compdbg.compilers.pytorch.fix.comments import indented
from compdbg.compilers.pytorch.fix.cures.models import avoided
from compdbg.compilers.pytorch.fix.cures.narrowing import (
    compiled_step,
    in_place_of_a_method,
    may_help,
    options_of,
    uncompiled,
)
from compdbg.compilers.pytorch.fix.cures.sharing import declared_outside, reads_its_frame
from compdbg.compilers.pytorch.fix.cures.terms import Terms, paths_in, stored_in
from compdbg.compilers.pytorch.fix.source import SourceFile, first_statement
from compdbg.compilers.pytorch.judge.sites import is_compile
from compdbg.compilers.pytorch.judge.statements import DEFINITIONS, Function
from compdbg.compilers.pytorch.judge.trials.eager_run import ModulePart

_SHARES = (ast.Global, ast.Nonlocal, ast.Lambda, DEFINITIONS)
_STAYS = (ast.Return, ast.Delete, ast.Import, ast.ImportFrom, *_SHARES)


def inner_statements(case: Case) -> Iterator[Change]:
    found = compiled_step(case)
    if not (found and may_help(case)) or not all(map(is_compile, found[1].decorator_list)):
        return
    file, step = found
    stops = {source.line for source in avoided(case) if source.file == file.name}
    body = step.body[step.body.index(first_statement(step)) :]

    def can_move(statement: ast.stmt) -> bool:
        is_clear = stops.isdisjoint(range(statement.lineno, (statement.end_lineno or 0) + 1))
        stays = any(isinstance(node, _STAYS) for node in ast.walk(statement))
        stays |= reads_its_frame(statement, stays_in_class=True)
        return is_clear and not stays and file.indent_of(statement) is not None

    runs = [list(run) for moves, run in itertools.groupby(body, can_move) if moves]
    run = max(runs, key=lambda each: _work_in(case, file, each), default=None)
    is_stopped = any(step.lineno <= line <= (step.end_lineno or 0) for line in stops)
    # Without a model in them, they have to be most of the step, or there is next to nothing left to compile.
    weights, work = _work_in(case, file, run or ())
    is_worthwhile = weights or 2 * work > _work_in(case, file, body)[1]
    if run and is_stopped and is_worthwhile and (moved := _moved(case, file, step, run)):
        lines = f"{Line(file, run[0])} to {run[-1].end_lineno}".removesuffix(f" to {run[0].lineno}")
        cost = f"the rest of `{step.name}` runs in eager mode, unfused"
        yield Change(f"compile only {lines}, in a new function", cost, Loss.ALL_BUT_THE_MODEL, needs_rerun=True) + moved


def _work_in(case: Case, file: SourceFile, run: Sequence[ast.stmt]) -> tuple[int, int]:
    """The weights of the modules that some statements call or hand on, and then their calls and operators."""
    weights = work = 0
    for statement in run:
        terms, nodes = Terms(case, Line(file, statement)), list(ast.walk(statement))
        parts = (part for node in nodes if isinstance(node, ast.Call) for part in (node.func, *node.args))
        weights += sum(held.part.weights for part in parts for held in terms.held(ast.unparse(part)) if held.part)
        work += sum(isinstance(node, ast.Call | ast.BinOp) for node in nodes)
    return weights, work


def _moved(case: Case, file: SourceFile, step: Function, run: Sequence[ast.stmt]) -> Change | None:
    """None unless each variable that goes in or comes out is sure to have a value."""
    at = step.body.index(run[0])
    before, after = step.body[:at], step.body[at + len(run) :]
    parameters = [node.arg for node in ast.walk(step.args) if isinstance(node, ast.arg)]
    stored = stored_in(run)
    outputs = [name for name in stored if name in paths_in(*after)]
    inputs = [name for name in dict.fromkeys([*parameters, *stored_in(before)]) if name in paths_in(*run)]
    is_sure = {*inputs} <= {*parameters, *_always_stored(before)} and {*outputs} <= {*inputs, *_always_stored(run)}
    # A comprehension reads them at once, where a closure may do so at any time.
    has_closure = any(isinstance(node, _SHARES) for statement in step.body for node in ast.walk(statement))
    is_shared = has_closure and not declared_outside(Line(file, run[0])).isdisjoint(stored)
    if not outputs or not is_sure or is_shared:
        return None
    name = file.fresh_name(f"{step.name}_graph")
    own = parameters[:1] if isinstance(next(file.ancestors(step)), ast.ClassDef) else []
    given, results = [each for each in inputs if each not in own], ", ".join(outputs)
    comments = file.comments_of(run, run)
    lines = [*(comments.around(statement, file.segment(statement)) for statement in run), f"return {results}"]
    decorators, compiled = _compiled_in_its_place(case, file, name, bool(own))
    header = f"def {name}({', '.join([*own, *given])}):"
    call = f"{results} = {'.'.join([*own, name])}({', '.join(given)})"
    function = file.with_sibling(step, "\n".join([*decorators, header, *map(indented, lines)]))
    called = file.insert_before(run[0], [call])
    return compiled and called and compiled + function + file.overwrite(run[0], "", run[1:]) + called


def _compiled_in_its_place(case: Case, file: SourceFile, name: str, is_method: bool) -> tuple[list[str], Change | None]:
    """The new function's decorators, and the other edits. A decorator cannot read the program's options or switches."""
    options = options_of(case)
    is_computed = any(isinstance(node, ast.Name) for node in ast.walk(ast.parse(f"(0)({options})")))
    if not is_computed and (change := uncompiled(case)):
        return [f"@torch.compile({options})".removesuffix("()")], change + file.with_torch()
    return [], in_place_of_a_method(case, [ModulePart("", 0, method=name)]) if is_method else None


def _always_stored(statements: Iterable[ast.stmt]) -> set[str]:
    found: set[str] = set()
    for statement in statements:
        match statement:
            case ast.Assign() | ast.AnnAssign(value=ast.expr()):
                found.update(stored_in([statement]))
            case ast.With(body=body):
                found |= _always_stored(body)
            case ast.If(_, yes, no):
                found |= _always_stored(yes) & _always_stored(no)
    return found
