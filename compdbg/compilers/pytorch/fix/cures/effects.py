"""Changes to what a function does besides computing: its logging, and what it hands to other code."""

import ast
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from compdbg.compilers.pytorch.fix.case import Case, Line
from compdbg.compilers.pytorch.fix.change import Change, Loss
from compdbg.compilers.pytorch.fix.comments import Comments, indented
from compdbg.compilers.pytorch.fix.cures.sharing import names_outside, reads_its_frame
from compdbg.compilers.pytorch.fix.cures.terms import Terms, paths_in
from compdbg.compilers.pytorch.fix.source import SourceFile
from compdbg.compilers.pytorch.judge.sites import is_compile
from compdbg.compilers.pytorch.judge.statements import Function

WHEN_EAGER = "not torch.compiler.is_compiling()"

_HELPERS_NAMES = {"compiled", "args", "kwargs"}
_LISTING = "torch._dynamo.config.{}_logging_functions.add({})"
_SHAPE = re.compile(r"[\w.]+\.(shape|size\(\))")
_LATER = "it prints later, and shows a tensor as the graph has left it"


def logging(case: Case) -> Iterator[Change]:
    """Lists the function that logs in a setting of Dynamo's, which serves wherever the line is, in a library too."""
    source = case.finding.source
    file = case.file_at(source)
    statement = file.statement_at(source.line) if file and source else None
    if file is None or statement is None:
        return
    terms = Terms(case, Line(file, statement))
    callees = (terms.one(node.func) for node in ast.walk(statement) if isinstance(node, ast.Call))
    for name in dict.fromkeys(callee.name for callee in callees if callee.kind == "logging"):
        if name == "print":
            for change in _printed_later(case):
                yield from dict.fromkeys((change, change + _shapes_as_text(case)))
        method, is_loggers = name.rpartition(".")[2], name.startswith("logging.Logger.")
        is_plain = name in ("print", "warnings.warn") and not any(
            map(_writes_a_file, _calls_of(case, name, case.texts))
        )
        if is_loggers or is_plain:
            what = f"the calls of a logger's `{method}`" if is_loggers else f"`{name}`"
            cost = f"what any compiled code logs with `{method}`, as at {source}, no longer prints"
            loss = Loss.AN_OPTIMIZATION if is_loggers else Loss.WASTED_WORK
            yield _listed(case, "ignore", name).described(f"leave {what} out of compiled code", cost, loss)


def _printed_later(case: Case) -> Iterator[Change]:
    """Dynamo drops the keywords of a call that it moves. So a helper holds them, for all calls that have the same."""
    if all(word.arg == "flush" for call in _calls_of(case, "print", case.texts) for word in call.keywords):
        summary = "let Dynamo move `print` to the end of the graph"
        yield _listed(case, "reorderable", "print").described(summary, _LATER, Loss.NOTHING)
    elif line := case.line_at(case.finding.source):
        file, alike = line.file, defaultdict(list)
        for call in _calls_of(case, "print", [file.name]):
            if isinstance(call.func, ast.Name) and all(
                it.arg and type(it.value) is ast.Constant for it in call.keywords
            ):
                alike["".join(f", {file.on_one_line(word)}" for word in call.keywords)].append(call)
        for at, (keywords, calls) in enumerate(alike.items()):
            if set(calls).isdisjoint(ast.walk(line.statement)):
                continue
            name = file.fresh_name(f"print_later{at + 1 if at else ''}")
            helper = f"@torch.compiler.disable\ndef {name}(*values):\n    print(*values{keywords})"
            helper += f"\n\n\n{_LISTING.format('reorderable', name)}"
            change = file.with_imports("import torch._dynamo") + file.with_helper(min(calls, key=file.span), helper)
            for call in calls:
                change += file.with_keywords(call, {word.arg or "": None for word in call.keywords}, name)
            summary = f"let Dynamo move the `print` at {line} to the end of the graph"
            yield change.described(summary, _LATER, Loss.NOTHING)


def _shapes_as_text(case: Case) -> Change:
    """Dynamo moves only tensors, constants and formatted strings. It formats a shape by making it static."""
    line, change = case.line_at(case.finding.source), Change()
    call = line.statement.value if line and isinstance(line.statement, ast.Expr) else None
    is_steady = all(finding.kind != "recompile" for finding in case.run.findings)
    for value in call.args if isinstance(call, ast.Call) and is_steady else ():
        if line and _SHAPE.fullmatch(text := line.file.on_one_line(value)):
            change += line.file.replace(value, f'f"{{{text}}}"')
    cost = "each new shape that it prints compiles again"
    return change.described("format its shapes as text", cost, Loss.NOTHING) if change.edits else change


def _calls_of(case: Case, function: str, among: Collection[str]) -> list[ast.Call]:
    """Those in every function that the compiled calls reach, whether or not their lines ran."""
    calls = [node for _, reached in case.reached(among) for node in ast.walk(reached) if isinstance(node, ast.Call)]
    return [
        call
        for call in dict.fromkeys(calls)
        if ast.unparse(call.func).rpartition(".")[2] == function.rpartition(".")[2]
    ]


def _writes_a_file(call: ast.Call) -> bool:
    targets = (word.value for word in call.keywords if word.arg in ("file", None))
    return any(ast.unparse(target) not in ("sys.stdout", "sys.stderr") for target in targets)


def _listed(case: Case, kind: str, function: str) -> Change:
    change = case.with_setup("import torch._dynamo", _LISTING.format(kind, function))
    if "." not in function or not change.edits:
        return change
    return case.files[change.edits[-1].file].with_imports(f"import {function.partition('.')[0]}") + change


def is_logging(terms: Terms, statement: ast.stmt) -> bool:
    match statement:
        case ast.Expr(ast.Call(callee, args, keywords) as call) if terms.one(callee).kind == "logging":
            given = [*args, *(word.value for word in keywords)]
            is_read = all(terms.is_inert(it) or terms.one(it).kind != "unknown" for it in given)
            return is_read and not _writes_a_file(call)
    return False


def only_when_eager(file: SourceFile, test: str, logs: Sequence[ast.stmt], comments: Comments) -> str:
    """The statements that log, under a test that compiled code skips."""
    body = (indented(comments.around(statement, file.segment(statement))) for statement in logs)
    return "\n".join([f"if {WHEN_EAGER} and {test}:", *body])


def without_test(case: Case) -> Iterator[Change]:
    """`if test: log(...)` becomes `if not torch.compiler.is_compiling() and (test): log(...)`."""
    line = case.line_at(case.finding.source)
    if line is None or not isinstance(branch := line.statement, ast.If) or branch.orelse:
        return
    file, terms, inside = line.file, Terms(case, line), set(ast.walk(branch))
    outside = [node for node in ast.walk(file.scope_of(branch)) if node not in inside]
    if any(isinstance(node, ast.Global | ast.Nonlocal) for node in outside):
        return
    elsewhere = names_outside(line, inside)

    def only_logs(statement: ast.stmt) -> bool:
        match statement:
            case ast.Assign([ast.Name(name)], value) if name not in elsewhere:
                return terms.assign(name, value) is not None
            case ast.AugAssign(ast.Name(name) as target, ast.Add(), value) if name not in elsewhere:
                return (term := terms.of(target)) is not None and not term.is_tensor and terms.is_inert(value)
            case ast.If(test, yes, no):
                return terms.is_inert(test) and all(map(only_logs, (*yes, *no)))
        return is_logging(terms, statement)

    if only_logs(branch):
        guarded = f"{WHEN_EAGER} and {file.bracketed(branch.test)}"
        yield (file.with_torch() + file.replace(branch.test, guarded)).described(
            f"skip the test at {line}, which only leads to logging, in compiled code",
            "compiled code no longer makes that test, and prints nothing there, nor fails there on an empty tensor",
            Loss.AN_OPTIMIZATION,
        )


def moved_out(case: Case) -> Iterator[Change]:
    """A last statement that only hands the result or an argument to something else runs after the call."""
    line = case.line_at(case.finding.source)
    if line is None or case.frame is None or not case.is_first_frame or line.file.indent_of(line.statement) is None:
        return
    file, function = case.frame
    match function.body[-2:]:
        case [ast.Expr(ast.Call()) as effect, ast.Return(ast.Name(result))] if effect is line.statement:
            read = {path for path in paths_in(effect) if path.isidentifier()} - {result}
        case _:
            return
    if not _can_follow(line, function, read) or result in _HELPERS_NAMES or not _is_only_compiled(case, function):
        return
    comments = file.comments_of([effect], heading=True)
    end = f"{result} = {{}}\n{comments.around(effect, file.segment(effect))}\nreturn {result}"
    if change := case.with_caller("call_and_keep", sorted(read & file.locals_at(effect)), [], end):
        yield (file.overwrite(effect, "") + change).described(
            f"move {line} out of the compiled function, to after its call", "that line runs in eager mode", Loss.A_COPY
        )


def _can_follow(line: Line, function: Function, read: set[str]) -> bool:
    """Whether the statement ends every call, and would find the same values and modes outside the function."""
    inside = [node for statement in function.body for node in ast.walk(statement)]
    exits = [node for node in inside if isinstance(node, ast.Return | ast.Yield | ast.YieldFrom)]
    assigned = {node.id for node in inside if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load)}
    assigned |= {node.name for node in inside if isinstance(node, Function | ast.ClassDef)}
    return (
        isinstance(function, ast.FunctionDef)
        and function in line.file.tree.body
        and all(map(is_compile, function.decorator_list))
        and len(exits) == 1
        and read.isdisjoint(assigned | _HELPERS_NAMES)
        and not reads_its_frame(line.statement)
    )


def _is_only_compiled(case: Case, function: Function) -> bool:
    """Any other use of the function, or of the name that it is compiled under, would lose the statement."""
    calls = [place.call for place in case.located if place.call]
    if not all(file.is_cell or function in file.tree.body for file, _ in calls):
        return False
    compiles = [place.compile for place in case.located if place.compile]
    names = {function.name, *(ast.unparse(call.func).rpartition(".")[2] for _, call in calls)}
    for file, site in compiles:
        user = next(file.ancestors(site))
        is_named = isinstance(user, ast.Assign) and all(ast.unparse(target) in names for target in user.targets)
        if not (is_named or user is function or any(user is call for _, call in calls)):
            return False
    known = {call.func for _, call in calls} | {node for _, site in compiles for node in ast.walk(site)}
    uses = (node for _, node in case.all_nodes() if isinstance(getattr(node, "ctx", None), ast.Load))
    return all(node in known for node in uses if (getattr(node, "id", None) or getattr(node, "attr", None)) in names)
