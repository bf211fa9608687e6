"""Finds the lines that only keep numbers, as a meter's do, and whose state no other compiled code needs."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from compdbg.compilers.pytorch.fix.case import Case, Line
from compdbg.compilers.pytorch.fix.cures.terms import Terms, stored_in
from compdbg.compilers.pytorch.fix.source import SourceFile
from compdbg.compilers.pytorch.judge.statements import Function

BUILTINS = ("abs", "float", "int", "len", "max", "min", "round", "sum")
OF_CONTAINERS = ("append", "get")


@dataclass
class Ledger:
    """What some lines read and write, by the names that they have for it."""

    variables: set[str] = field(default_factory=set)
    attributes: set[str] = field(default_factory=set)

    def mentions_in(self, code: ast.AST) -> Iterator[ast.AST]:
        """A field such as `sum` is not the method of that name. A string may be meant for `getattr`."""
        callees = {node.func for node in ast.walk(code) if isinstance(node, ast.Call)}
        for node in ast.walk(code):
            match node:
                case ast.Name(name) if name in self.variables:
                    yield node
                case ast.Attribute(_, name) | ast.Constant(str(name)) if name in self.attributes:
                    yield from {node} - callees


def holder_of(statement: ast.stmt) -> ast.Name | ast.Attribute | None:
    """What a statement stores into, or calls a method of."""
    match statement:
        case ast.AugAssign(target) | ast.Assign([target]) if not isinstance(target, ast.Name):
            holder: ast.expr = target
        case ast.Expr(ast.Call(ast.Attribute(owner))):
            holder = owner
        case _:
            return None
    while isinstance(holder, ast.Subscript):
        holder = holder.value
    return holder if isinstance(holder, ast.Name | ast.Attribute) else None


def last_name(code: ast.AST) -> str:
    return ast.unparse(code).rpartition(".")[2]


def counting_with(case: Case, first: Line) -> tuple[list[Line], Ledger] | None:
    """The lines within reach of compiled calls that share state with this one. None if one does more than count."""
    lines, state, inside = [first], Ledger(), set[ast.AST]()
    reached = list(case.reached(case.texts))
    for line in lines:
        if line.statement in inside:
            continue
        holder, methods = holder_of(line.statement), _methods_called(line.statement, reached)
        if holder is None or methods is None or not all(map(_only_counts, methods)):
            return None
        (state.variables if isinstance(holder, ast.Name) else state.attributes).add(last_name(holder))
        inside.update(node for method in methods for node in ast.walk(method))
        state.attributes.update(node.attr for node in inside if isinstance(node, ast.Attribute))
        for file, function in reached:
            found = (Line(file, file.statement_of(node)) for node in state.mentions_in(function))
            lines += [other for other in dict.fromkeys(found) if other not in lines]
    own = [line for line in lines if line.statement not in inside]
    if any(_has_another_name(case, line, state) for line in own):
        return None
    return sorted(own, key=lambda line: line.statement.lineno), state


def _has_another_name(case: Case, line: Line, state: Ledger) -> bool:
    """Whether compiled calls were seen to hold the line's list or dict in some other variable too."""
    holder = holder_of(line.statement)
    own = {id for held in Terms(case, line).held(ast.unparse(holder) if holder else "") for id in held.containers}
    seen = (pair for names in case.survey.variables.values() for pair in names.items()) if own else ()
    others = (kinds for path, kinds in seen if path.rpartition(".")[2] not in state.variables | state.attributes)
    return any(own & held.containers for kinds in others for held in kinds)


def _methods_called(statement: ast.stmt, reached: Sequence[tuple[SourceFile, Function]]) -> list[Function] | None:
    """Those that ran and that have the callee's name. None if the statement calls one that is not known."""
    match statement:
        case ast.Expr(ast.Call(ast.Attribute(_, name))):
            methods = [function for _, function in reached if function.name == name]
            return methods if methods or name == "append" else None
    return []


def _only_counts(method: Function) -> bool:
    """Whether it does arithmetic on its parameters and its object's own fields, and nothing else."""
    parameters = [node.arg for node in ast.walk(method.args) if isinstance(node, ast.arg)]

    def is_plain(node: ast.AST) -> bool:
        match node:
            case ast.Name(name):
                return name in (*parameters, *BUILTINS, *stored_in(method.body))
            case ast.Attribute(owner, name):
                return name in OF_CONTAINERS or [ast.unparse(owner)] == parameters[:1]
            case ast.Call(callee):
                return last_name(callee) in (BUILTINS if isinstance(callee, ast.Name) else OF_CONTAINERS)
        return not isinstance(node, ast.stmt) or isinstance(node, ast.Assign | ast.AugAssign | ast.If | ast.Expr)

    return not method.decorator_list and all(is_plain(node) for step in method.body for node in ast.walk(step))
