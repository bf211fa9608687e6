"""Whether anything can tell a tensor from a copy of it, or code from the same code in another function."""

import ast
from collections.abc import Collection, Iterator

from compdbg.compilers.pytorch.fix.case import Case, Line
from compdbg.compilers.pytorch.fix.cures.terms import Terms, paths_in
from compdbg.compilers.pytorch.fix.source import SourceFile

_OF_MEMORY = ("as_strided", "data_ptr", "grad", "is_contiguous", "storage_offset", "stride", "untyped_storage")
_OF_FRAME = {"breakpoint", "dir", "eval", "exec", "locals", "super", "vars"}


def nodes_from(line: Line) -> list[ast.AST]:
    """What may run in a statement's function once the statement has begun. In a loop, that is all of the loop."""
    scope, start = line.file.scope_of(line.statement), line.statement.lineno
    for outer in line.file.ancestors(line.statement):
        if isinstance(outer, ast.For | ast.While) and line.file.scope_of(outer) is scope:
            start = outer.lineno
    return [node for node in ast.walk(scope) if getattr(node, "lineno", 0) >= start]


def tells_a_copy(case: Case, file: SourceFile, code: Collection[ast.AST], names: Collection[str]) -> bool:
    """Whether some code writes to the tensors that these names hold, or asks for their identity or their layout.

    The eager run shows writes by any means. On a line that did not run, any call but one of torch's may be one.
    """
    seen = {node: case.survey.variables.get((file.name, getattr(node, "lineno", 0))) for node in code}
    if any(held.is_written for found in seen.values() if found for name in names for held in found.get(name, ())):
        return True
    views = set(names)
    for step in sorted((node for node in code if isinstance(node, ast.Assign)), key=file.span):
        if not isinstance(step.value, ast.BinOp | ast.Compare) and views.intersection(paths_in(step.value)):
            views.update(paths_in(*step.targets))
    for node, found in seen.items():
        exposed = list(_exposed(node))
        if found is None and isinstance(node, ast.Call) and ast.unparse(node.func).split(".")[0] not in ("torch", "F"):
            exposed += [argument for argument in node.args if not isinstance(argument, ast.BinOp | ast.Compare)]
        if not set(names if found else views).isdisjoint(paths_in(*exposed)):
            return True
    return False


def _exposed(node: ast.AST) -> Iterator[ast.AST]:
    match node:
        case ast.AugAssign(target) | ast.Subscript(target, _, ast.Store()):
            yield target
        case ast.Attribute(owner, name) if name in _OF_MEMORY or name.endswith("_"):
            yield owner
        case ast.Call(callee, args, keywords):
            yield from (word.value for word in keywords if word.arg == "out")
            name = ast.unparse(callee).rpartition(".")[2]
            if name in (*_OF_MEMORY, "id") or name.endswith("_") or any(word.arg == "inplace" for word in keywords):
                yield from args[:1]
        case ast.Compare(left, [ast.Is() | ast.IsNot()], [right]) if not isinstance(right, ast.Constant):
            yield from (left, right)


def is_private(case: Case, line: Line, name: str) -> bool:
    """Whether the statements just before a line made the tensor that a name holds, and nothing else can reach it."""
    owner = next(line.file.ancestors(line.statement))
    block = next(block for _, block in ast.iter_fields(owner) if isinstance(block, list) and line.statement in block)
    read_later = {node.id for node in nodes_from(line) if isinstance(node, ast.Name)}
    sharing, outside = {name}, declared_outside(line)
    for statement in reversed(block[: block.index(line.statement)]):
        terms = Terms(case, Line(line.file, statement))
        match statement:
            case ast.Assign([ast.Name(target)], value) if target in sharing:
                if (term := terms.of(value)) is None or target in outside or (term.aliases - {name}) & read_later:
                    return False
                sharing = (sharing - {target}) | term.aliases
                if not sharing:
                    return True
            case _ if sharing.intersection(paths_in(statement)):
                term = terms.of(statement.value) if isinstance(statement, ast.Assign) else None
                if term is None or term.aliases & sharing or sharing.intersection(paths_in(*statement.targets)):
                    return False
    return False


def names_outside(line: Line, inside: Collection[ast.AST]) -> set[str | None]:
    """The variables and parameters that the rest of a line's function mentions."""
    nodes = (node for node in ast.walk(line.file.scope_of(line.statement)) if node not in inside)
    return {getattr(node, "id", None) or getattr(node, "arg", None) for node in nodes}


def declared_outside(line: Line) -> set[str]:
    """The names of a line's function that other functions can read: globals, and those that it shares with closures."""
    scope, names = line.file.scope_of(line.statement), set()
    for node in ast.walk(scope):
        if isinstance(node, ast.Global | ast.Nonlocal):
            names.update(node.names)
        elif isinstance(node, ast.Name) and line.file.scope_of(node) is not scope:
            names.add(node.id)
    return names


def reads_its_frame(code: ast.AST, stays_in_class: bool = False) -> bool:
    """Whether it would do something else in another function."""
    if any(isinstance(node, ast.Yield | ast.YieldFrom | ast.Await | ast.NamedExpr) for node in ast.walk(code)):
        return True
    # Python rewrites a private name by the class that it stands in.
    names = (path.rpartition(".")[2] for path in paths_in(code))
    calls = (node.func.id for node in ast.walk(code) if isinstance(node, ast.Call) and isinstance(node.func, ast.Name))
    if stays_in_class:
        return not (_OF_FRAME - {"super"}).isdisjoint(calls)
    return any(name.startswith("__") and not name.endswith("__") for name in names) or not _OF_FRAME.isdisjoint(calls)
