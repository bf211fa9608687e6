"""Changes to what a function does besides computing: its logging, its checks, and what it stores elsewhere."""

import ast
import re
from collections.abc import Iterator, Sequence

from compdbg.compilers.pytorch.facts.messages import is_branch_on_tensor
from compdbg.compilers.pytorch.fix.case import Case, Line
from compdbg.compilers.pytorch.fix.change import Change, Loss
from compdbg.compilers.pytorch.fix.source import Function, SourceFile

_CONFIG = "torch._dynamo.config"
_AS_AN_OP = "it raises a `RuntimeError` with a fixed message, and on a GPU ends the process"
_LOGS = re.compile(r"(?:debug|info|warn|error|critical|exception)\w*|log")


def logging(case: Case) -> Iterator[Change]:
    """A setting serves wherever the line is, in a library too."""
    source, said = case.finding.source, case.finding.message
    file = case.file_at(source) if case.finding.stage == "trace" else None
    statement = file.statement_at(source.line) if file and source else None
    called = [ast.unparse(each.func) for each in ast.walk(statement or ast.Pass()) if isinstance(each, ast.Call)]
    methods = [name for each in called if _LOGS.fullmatch(name := each.rpartition(".")[2])]
    if "logging.Logger" in said and methods:
        yield _listed(case, "ignore", f"logging.Logger.{methods[0]}").described(
            f"leave the calls of a logger's `{methods[0]}` out of compiled code",
            f"what compiled code logs with `{methods[0]}`, as at {source}, no longer prints",
            Loss.AN_OPTIMIZATION,
        )
    for name in ("print", "warnings.warn"):
        if f"`{name}`" in said or (name in called and name.rpartition(".")[2] in said):
            yield _listed(case, "reorderable", name).described(
                f"let Dynamo move `{name}` to the end of the graph",
                "it prints later, and after any mutation",
                Loss.NOTHING,
            )
            yield _listed(case, "ignore", name).described(
                f"leave `{name}` out of compiled code",
                f"what compiled code prints with it, as at {source}, no longer prints",
                Loss.WASTED_WORK,
            )


def _listed(case: Case, kind: str, function: str) -> Change:
    change = case.with_setup("import torch._dynamo", f"{_CONFIG}.{kind}_logging_functions.add({function})")
    if "." not in function or not change.edits:
        return change
    return case.files[change.edits[-1].file].with_imports(f"import {function.partition('.')[0]}") + change


def within_branches(case: Case) -> Iterator[Change]:
    """An `if` on a tensor that only raises or only logs computes nothing, so it needs no second side."""
    line = case.line_at(case.finding.source)
    if line is None or not is_branch_on_tensor(case.finding.message):
        return
    statement, file = line.statement, line.file
    if file.indent_of(statement) is None:
        return
    match statement:
        # Dynamo puts an `assert` in the graph by itself, unless an `and` in it has to branch.
        case ast.Assert(ast.BoolOp(ast.And(), tests), said):
            comments, ending = file.comments_of([statement], tests), f", {file.segment(said)}" if said else ""
            checks = (comments.around(test, f"assert {file.segment(test)}{ending}") for test in tests)
            yield file.overwrite(statement, "\n".join(checks)).described(
                f"assert each condition at {line} by itself", _AS_AN_OP, Loss.AN_OPTIMIZATION
            )
    if not isinstance(statement, ast.If) or statement.orelse:
        return
    match statement.body, statement.test:
        case [ast.Raise(error)], ast.Compare() | ast.Call() | ast.UnaryOp(ast.Not()):
            holds = f"torch.logical_not({file.segment(statement.test)})"
            if isinstance(statement.test, ast.UnaryOp):
                holds = file.segment(statement.test.operand)
            message = _message_in(file, error or statement) or repr(file.on_one_line(statement.test))
            comments = file.comments_of([statement], [statement.test, *statement.body])
            check = comments.call("torch._assert_async", [(statement.test, holds), (statement.body[0], message)])
            yield (file.with_torch() + file.overwrite(statement, check)).described(
                f"make the check at {line} within the graph",
                _AS_AN_OP,
                Loss.AN_OPTIMIZATION,
            )
        case body, _ if _only_logs(file, statement, body):
            guarded = f"not torch.compiler.is_compiling() and {file.bracketed(statement.test)}"
            yield (file.with_torch() + file.replace(statement.test, guarded)).described(
                f"skip the test at {line}, which only leads to logging, in compiled code",
                "compiled code no longer prints that",
                Loss.AN_OPTIMIZATION,
            )


def _message_in(file: SourceFile, code: ast.AST) -> str | None:
    """The first string within some code, as a literal. A piece of an f-string has no text of its own."""
    for node in ast.walk(code):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            is_piece = any(isinstance(owner, ast.JoinedStr) for owner in file.ancestors(node))
            return repr(node.value) if is_piece else file.segment(node)
    return None


def _only_logs(file: SourceFile, branch: ast.If, body: Sequence[ast.stmt]) -> bool:
    inside = set(ast.walk(branch))
    elsewhere = {
        each.id for each in ast.walk(file.scope_of(branch)) if isinstance(each, ast.Name) and each not in inside
    }

    def only_logs(statement: ast.stmt) -> bool:
        match statement:
            case ast.Expr(ast.Call(ast.Name("print"))):
                return True
            case ast.Expr(ast.Call(ast.Attribute(owner, method))):
                # A tensor has a `log` and no other method of these names.
                return bool(_LOGS.fullmatch(method)) and method != "log" and not isinstance(owner, ast.Call)
            case ast.Assign([ast.Name(name)], text) | ast.AugAssign(ast.Name(name), _, text):
                return name not in elsewhere and isinstance(text, ast.Constant | ast.JoinedStr)
            case ast.If(_, yes, no):
                return all(map(only_logs, (*yes, *no)))
        return False

    return all(map(only_logs, body))


def moved_out(case: Case) -> Iterator[Change]:
    """A last statement that only hands the result or an argument to something else can run after the call."""
    line = case.line_at(case.finding.source)
    if case.is_fault or line is None or case.frame is None or not case.is_first_frame:
        return
    file, function = case.frame
    if file.indent_of(line.statement) is None:
        return
    match function.body[-2:]:
        case [ast.Expr(ast.Call()) as effect, ast.Return(ast.Name(result))] if effect is line.statement:
            if (change := _after_call(case, line, function, result)) is not None and _is_only_compiled(case, function):
                yield (file.overwrite(effect, "") + change).described(
                    f"move {line} out of the compiled function, to after its call",
                    "that line runs in eager mode",
                    Loss.A_COPY,
                )


def _after_call(case: Case, line: Line, function: Function, result: str) -> Change | None:
    names = [each for each in ast.walk(function) if isinstance(each, ast.Name)]
    assigned = {each.id for each in names if isinstance(each.ctx, ast.Store)}
    read = {each.id for each in ast.walk(line.statement) if isinstance(each, ast.Name)} - {result}
    in_one_file = all(each.call and each.call[0] is line.file for each in case.located)
    in_cells = line.file.name.startswith("In[")
    if read & assigned or line.file.scope_of(function) is not line.file.tree or not (in_one_file or in_cells):
        return None
    comments = line.file.comments_of([line.statement], heading=True)
    end = f"{result} = {{}}\n{comments.around(line.statement, line.file.segment(line.statement))}\nreturn {result}"
    return case.with_caller("call_and_keep", sorted(read & line.file.locals_at(line.statement)), [], end)


def _is_only_compiled(case: Case, function: Function) -> bool:
    """Any other caller would lose the statement."""
    sites = [site[1] for each in case.located for site in (each.call, each.compile) if site]
    known = {node for site in sites for node in ast.walk(site)}
    return all(node in known for _, node in case.all_nodes() if getattr(node, "id", None) == function.name)
