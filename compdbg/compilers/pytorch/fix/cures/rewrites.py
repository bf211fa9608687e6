"""Other ways to write what a line computes."""

import ast
from collections.abc import Iterator

import libcst as cst

from compdbg.compilers.pytorch.fix.case import Case, Line
from compdbg.compilers.pytorch.fix.change import Change, Loss
from compdbg.compilers.pytorch.fix.edits import with_keyword
from compdbg.compilers.pytorch.fix.source import SourceFile

_MAX_WRITES = 3
_NO_TWIN = ("requires_grad_", "copy_", "zero_", "fill_", "resize_", "set_", "normal_", "uniform_", "detach_")


def out_of_place(case: Case) -> Iterator[Change]:
    """The writes of the blamed function, the blamed ones first. A trial tells whether anything else saw the write."""
    if not case.is_fault or not case.blamed:
        return
    file, blamed = case.blamed[0].file, [each.statement for each in case.blamed]
    others = [each for each in ast.walk(file.scope_of(blamed[0])) if isinstance(each, ast.stmt)]
    lines = (Line(file, each) for each in dict.fromkeys([*(each for each in blamed if each in others), *others]))
    writes = [(line, texts) for line in lines if (texts := _without_write(file, line.statement))]
    for line, texts in writes[:_MAX_WRITES]:
        if file.indent_of(line.statement) is not None:
            for how, text in zip(("out of place", "out of place, and copy its result back"), texts, strict=False):
                yield file.overwrite(line.statement, text).described(
                    f"make the write at {line} {how}", "one more tensor, unless Inductor fuses it", Loss.A_COPY
                )


def _without_write(file: SourceFile, statement: ast.stmt) -> list[str]:
    match statement:
        case ast.AugAssign(ast.Name(name) as target, op, value):
            result = file.operation(target, op, value)
        case ast.Assign([ast.Subscript(ast.Name(name))]) | ast.AugAssign(ast.Subscript(ast.Name(name))):
            return [f"{name} = {name}.clone()\n{file.segment(statement)}"]
        case ast.Expr(value) if isinstance(root := _written(value), ast.Name) and root is not value:
            name, result = root.id, _functional(file.segment(value))
        case ast.Assign() | ast.Return() if (changed := _functional(old := file.segment(statement))) != old:
            return [changed]
        case _:
            return []
    return [f"{name} = {result}", f"{name}.copy_({result})"]


def _is_in_place(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_") and name not in _NO_TWIN


def _written(node: ast.expr) -> ast.expr:
    """The tensor at the start of a chain of in-place methods."""
    match node:
        case ast.Call(ast.Attribute(owner, name)) if _is_in_place(name):
            return _written(owner)
    return node


def _functional(code: str) -> str:
    return cst.parse_module(code).visit(_WithoutWrites()).code


class _WithoutWrites(cst.CSTTransformer):
    def leave_Call(self, original_node: cst.Call, updated_node: cst.Call) -> cst.Call:  # noqa: N802
        call, callee = updated_node, updated_node.func
        if any(argument.keyword and argument.keyword.value == "inplace" for argument in call.args):
            call = with_keyword(call, "inplace", "")
        if isinstance(callee, cst.Attribute) and _is_in_place(callee.attr.value):
            call = call.with_changes(func=callee.with_changes(attr=cst.Name(callee.attr.value[:-1])))
        return call


def distinct_inputs(case: Case) -> Iterator[Change]:
    """Dynamo cannot trace an autograd function that is given one tensor twice. A view is another tensor."""
    line = case.line_at(case.finding.source)
    if line is None or "duplicate tensor input" not in case.finding.message:
        return
    change = Change()
    for call in ast.walk(line.statement):
        if isinstance(call, ast.Call) and getattr(call.func, "attr", None) == "apply":
            given = [each.id if isinstance(each, ast.Name) else None for each in call.args]
            for at, name in enumerate(given):
                if name and name in given[:at]:
                    change += line.file.replace(call.args[at], f"{name}.view_as({name})")
    if change.edits:
        yield change.described(f"pass a view where {line} passes one tensor twice", "none", Loss.NOTHING)


def plain_division(case: Case) -> Iterator[Change]:
    """`torch.div` makes a tensor of two sizes, and a size that is read back from a tensor counts as data."""
    line = case.line_at(case.finding.source)
    if line is None or case.finding.stage != "trace":
        return
    change, scope = Change(), line.file.scope_of(line.statement)
    for node in ast.walk(scope):
        match node:
            case ast.Call(callee, [left, right], [ast.keyword("rounding_mode", ast.Constant("floor" | "trunc"))]):
                own = line.file.statement_at(node.lineno)
                kinds = case.variables_at(Line(line.file, own)) if own else {}
                numbers = {name for name, kind in kinds.items() if kind == "int"}
                if ast.unparse(callee) == "torch.div" and _is_size(left, numbers) and _is_size(right, numbers):
                    text = line.file.operation(left, ast.FloorDiv(), right)
                    is_operand = isinstance(next(line.file.ancestors(node)), ast.BinOp | ast.UnaryOp | ast.Attribute)
                    change += line.file.replace(node, f"({text})" if is_operand else text)
    if change.edits:
        yield change.described(
            f"divide sizes with `//` in `{getattr(scope, 'name', 'the function')}`",
            "none, since sizes are not negative",
            Loss.NOTHING,
        )


def _is_size(node: ast.expr, numbers: set[str]) -> bool:
    match node:
        case ast.Constant(int()) | ast.Call(ast.Attribute(_, "size") | ast.Name("len")):
            return True
        case ast.Subscript(ast.Attribute(_, "shape")):
            return True
        case ast.BinOp(left, ast.Add() | ast.Mult(), right):
            return _is_size(left, numbers) and _is_size(right, numbers)
    return isinstance(node, ast.Name) and node.id in numbers
