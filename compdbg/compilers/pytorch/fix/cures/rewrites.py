"""Other ways to write what a line computes."""

import ast
import itertools
from collections.abc import Iterator

import libcst as cst

from compdbg.compilers.pytorch.fix.case import Case, Line
from compdbg.compilers.pytorch.fix.change import Change, Loss
from compdbg.compilers.pytorch.fix.cures.sharing import is_private, nodes_from
from compdbg.compilers.pytorch.fix.cures.terms import Terms, paths_in
from compdbg.compilers.pytorch.fix.edits import with_keyword

_MAX_CHANGES = 6
_A_TENSOR = "one more tensor, unless Inductor fuses it"


def out_of_place(case: Case) -> Iterator[Change]:
    """`x += y` becomes `x = x + y` if nothing else can see `x`, and `x.copy_(x + y)` in any case.

    It takes the writes of the blamed function, the blamed ones first.
    """
    if not case.blamed:
        return
    file, blamed = case.blamed[0].file, [line.statement for line in case.blamed]
    others = [node for node in ast.walk(file.scope_of(blamed[0])) if isinstance(node, ast.stmt)]
    ordered = dict.fromkeys([*(statement for statement in blamed if statement in others), *others])
    lines = (Line(file, statement) for statement in ordered if file.indent_of(statement) is not None)
    yield from itertools.islice((change for line in lines for change in _without_write(case, line)), _MAX_CHANGES)


def _without_write(case: Case, line: Line) -> Iterator[Change]:
    file, statement, terms = line.file, line.statement, Terms(case, line)

    def change(text: str, how: str = "out of place", cost: str = _A_TENSOR) -> Change:
        return file.overwrite(statement, text).described(f"make the write at {line} {how}", cost, Loss.A_COPY)

    written: ast.expr
    match statement:
        case ast.Assign([ast.Subscript(ast.Name(name))]) | ast.AugAssign(ast.Subscript(ast.Name(name))):
            if is_private(case, line, name):
                yield change(f"{name} = {name}.clone()\n{file.segment(statement)}")
            return
        case ast.AugAssign(ast.Name() as target, operator, value):
            written, code = target, file.operation(target, operator, value)
        case ast.Expr(value) | ast.Assign(_, value) | ast.Return(ast.expr() as value) if _written(value) is not value:
            tree = cst.parse_expression(file.segment(value))
            written, code = _written(value), cst.Module([]).code_for_node(_functional(tree, len([*_links(value)])))
        case _:
            return
    name, result = ast.unparse(written), ast.parse(code, mode="eval").body
    before, after = terms.of(written), terms.of(result)
    # A write keeps its tensor's type, and each later link of a chain reads what the earlier ones wrote.
    is_chain = isinstance(statement, ast.AugAssign) or [*paths_in(value)].count(name) <= 1
    if not (before and after and before.is_tensor and before.dtype and before.dtype == after.dtype and is_chain):
        return
    cost = _A_TENSOR
    if not after.shape <= before.shape:
        cost += "; an operand that is too large for it is broadcast, where it raised an error"
    is_own = isinstance(written, ast.Name) and is_private(case, line, name)
    if isinstance(statement, ast.Assign | ast.Return):
        own = set(ast.walk(statement))
        is_rebound = [*paths_in(*getattr(statement, "targets", ()))] == [name]
        is_read_later = name in paths_in(
            *(node for node in nodes_from(line) if isinstance(node, ast.Name) and node not in own)
        )
        if not before.aliases or (is_own and (is_rebound or not is_read_later)):
            yield file.replace(value, code).described(f"make the write at {line} out of place", cost, Loss.A_COPY)
    elif isinstance(written, ast.Name):
        if is_own:
            yield change(f"{name} = {code}", cost=cost)
        # The backward pass of any other op may read what the copy overwrites.
        is_sum = isinstance(statement, ast.AugAssign) and after.is_linear and name not in paths_in(value)
        if is_sum or not terms.needs_grad(statement):
            yield change(f"{name}.copy_({code})", "out of place, and copy its result back")


def _links(node: ast.expr) -> Iterator[tuple[ast.Call, ast.expr]]:
    """The calls of a chain that write in place, the last first, each with the tensor that it writes to."""
    match node:
        case ast.Call(_, [written, *_], words) if "inplace=True" in map(ast.unparse, words):
            pass
        case ast.Call(ast.Attribute(written, name)) if name.endswith("_") and not name.startswith("_"):
            pass
        case _:
            return
    yield node, written
    yield from _links(written)


def _written(node: ast.expr) -> ast.expr:
    return [node, *(written for _, written in _links(node))][-1]


def _functional(node: cst.BaseExpression, links: int) -> cst.BaseExpression:
    """A chain with the twins of its last links, which write nothing."""
    if not links or not isinstance(node, cst.Call):
        return node
    if any(argument.keyword and argument.keyword.value == "inplace" for argument in node.args):
        first, *others = (node := with_keyword(node, "inplace", "")).args
        return node.with_changes(args=[first.with_changes(value=_functional(first.value, links - 1)), *others])
    callee = cst.ensure_type(node.func, cst.Attribute)
    twin = cst.Name(callee.attr.value.removesuffix("_"))
    return node.with_changes(func=callee.with_changes(value=_functional(callee.value, links - 1), attr=twin))


def distinct_inputs(case: Case) -> Iterator[Change]:
    """`F.apply(x, x)` becomes `F.apply(x, x.view_as(x))`, since Dynamo cannot trace one tensor that is given twice."""
    if (line := case.line_at(case.finding.source)) is None:
        return
    change, terms = Change(), Terms(case, line)
    for call in ast.walk(line.statement):
        match call:
            case ast.Call(ast.Attribute(function, "apply"), args) if terms.one(function).kind == "autograd":
                given = [ast.unparse(argument) for argument in args]
                for at, name in enumerate(given):
                    if name in given[:at] and terms.one(args[at]).kind == "tensor":
                        change += line.file.replace(args[at], f"{name}.view_as({name})")
    if change.edits:
        yield change.described(f"pass a view where {line} passes one tensor twice", "none", Loss.NOTHING)
