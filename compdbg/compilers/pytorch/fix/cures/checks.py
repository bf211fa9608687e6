"""Moves a check of a tensor's value into the graph, where it needs no branch."""

import ast
import builtins
import re
from collections.abc import Iterator

from compdbg.compilers.pytorch.fix.case import Case, Line
from compdbg.compilers.pytorch.fix.change import Change, Loss
from compdbg.compilers.pytorch.fix.cures.branches import as_tensor
from compdbg.compilers.pytorch.fix.cures.terms import Terms
from compdbg.compilers.pytorch.fix.source import SourceFile
from compdbg.compilers.pytorch.judge.trials.eager_run import Held

_COST = (
    "a failed check raises a `RuntimeError` with a fixed message, and later lines may have run by then; "
    "on a GPU, or in a parallel kernel, it ends the process"
)
_CAUGHT_BY_PYTHON = (StopIteration, StopAsyncIteration, AttributeError, LookupError, NotImplementedError)
"""These end a loop, or have `getattr` or a library fall back, with no `try` in the program."""
_CATCHERS = ("suppress", "raises", "assertRaises", "assertRaisesRegex")


def in_graph(case: Case) -> Iterator[Change]:
    """`if bad: raise ValueError("why")` becomes `torch._assert_async(torch.logical_not(bad), "why")`.

    So does `assert not bad`. Dynamo moves only a plain `assert` with a constant message by itself, and an export none.
    """
    if (line := case.line_at(case.finding.source)) is None:
        return
    file, statement, terms = line.file, line.statement, Terms(case, line)
    match statement:
        case ast.If(test, [ast.Raise(ast.Call(error, given, []), None)], []):
            pass
        case ast.If(test, [ast.Raise(ast.Name() as error, None)], []):
            given = []
        case ast.Assert(test, said):
            given = [said] if said else []
        case _:
            return
    is_assert = isinstance(statement, ast.Assert)
    raised = Held("builtin", "AssertionError") if is_assert else terms.one(error)
    if raised.kind != "builtin" or not all(map(terms.of, given)) or not _may_move(case, line, raised.name):
        return
    if (holds := as_tensor(file, terms, test, negated=not is_assert)) is None:
        return
    failure = getattr(statement, "body", given)
    comments, message = file.comments_of([statement], [test, *failure]), _message(file, given, test)
    check = comments.call("torch._assert_async", [(test, holds), (next(iter(failure), ast.Constant("")), message)])
    yield (file.with_torch() + file.overwrite(statement, check)).described(
        f"make the check at {line} within the graph", _COST, Loss.AN_OPTIMIZATION
    )


def split_assert(case: Case) -> Iterator[Change]:
    """`assert a and b` becomes two asserts, which Dynamo puts in the graph by itself, since neither has to branch."""
    if (line := case.line_at(case.finding.source)) is None:
        return
    file, statement = line.file, line.statement
    match statement:
        case ast.Assert(ast.BoolOp(ast.And(), tests), ast.Constant() | None as said) if _may_move(
            case, line, "AssertionError"
        ):
            comments, ending = file.comments_of([statement], tests), f", {file.segment(said)}" if said else ""
            checks = (comments.around(test, f"assert {file.segment(test)}{ending}") for test in tests)
            yield file.overwrite(statement, "\n".join(checks)).described(
                f"assert each condition at {line} by itself", _COST, Loss.AN_OPTIMIZATION
            )


def _may_move(case: Case, line: Line, name: str) -> bool:
    """The backend has to keep the check, and nothing may catch its error, either as it is or as it will be."""
    raised = getattr(builtins, name)
    if not isinstance(raised, type) or not issubclass(raised, Exception) or issubclass(raised, _CAUGHT_BY_PYTHON):
        return False
    if line.file.indent_of(line.statement) is None or not case.survey.options.get("keeps_assertions"):
        return False
    # Any handler of the user's may be round a call that was not recorded. Of a library's, those on the way here count.
    around = [*(node for _, node in case.all_nodes()), *line.file.ancestors(line.statement)]
    stacks = [case.finding.callers, *(stack for it in case.run.compiles for stack in (it.stack, *it.routes))]
    for source in {source for stack in stacks for source in stack}:
        if (file := case.file_at(source)) and (statement := file.statement_at(source.line)):
            around += file.ancestors(statement)
    caught = [getattr(builtins, ast.unparse(kind), BaseException) for node in around for kind in _caught_by(node)]
    return not any(kind in (*raised.__mro__, RuntimeError) for kind in caught)


def _caught_by(node: ast.AST) -> Iterator[ast.expr]:
    kinds = []
    if isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] in _CATCHERS:
        kinds = node.args
    elif isinstance(node, ast.With):
        kinds = [kind for item in node.items for kind in _caught_by(item.context_expr)]
    elif hasattr(node, "handlers") and any(
        isinstance(part, ast.Call | ast.Raise | ast.Assert) for part in _tried(node)
    ):
        kinds = [handler.type or ast.Name("BaseException") for handler in node.handlers]
    for kind in kinds:
        yield from kind.elts if isinstance(kind, ast.Tuple) else [kind]


def _tried(node: ast.AST) -> Iterator[ast.AST]:
    return (part for statement in getattr(node, "body", ()) for part in ast.walk(statement))


def _message(file: SourceFile, given: list[ast.expr], test: ast.expr) -> str:
    """A literal. Inductor pastes its text into C++ as it is, so that has no quotes, backslashes or line ends."""
    parts = (node for argument in given for node in ast.walk(argument) if isinstance(node, ast.Constant))
    first = next((node for node in parts if isinstance(node.value, str)), None)
    text = str(first.value) if first else file.on_one_line(test)
    plain = " ".join(re.sub(r'["\\]', "'", text).split())
    return file.segment(first) if first and first in given and plain == text else f'"{plain}"'
