"""Other ways to write a line that pins a size. Dynamo follows each of these, but an export runs them as Python."""

import ast
from collections.abc import Iterator

from compdbg.compilers.pytorch.fix.case import Case, Line
from compdbg.compilers.pytorch.fix.change import Change, Loss
from compdbg.compilers.pytorch.fix.cures.terms import Terms, lengths_as_sizes
from compdbg.compilers.pytorch.fix.source import SourceFile
from compdbg.compilers.pytorch.judge.statements import nodes_of


def symbolic_sizes(case: Case) -> Iterator[Change]:
    """Python's functions ask for a number, which makes a size a constant. Each has a twin that keeps it symbolic."""
    if (line := case.line_at(case.finding.source)) is None:
        return
    file, change, terms = line.file, Change(), Terms(case, line)
    for call in (node for node in nodes_of(line.statement) if isinstance(node, ast.Call) and not node.keywords):
        change += _with_twin(file, terms, call)
    if change.edits:
        yield change.described(f"keep the number at {line} symbolic", "", Loss.NOTHING)


def _with_twin(file: SourceFile, terms: Terms, call: ast.Call) -> Change:
    held, given = terms.one(call.func), [terms.of(argument) for argument in call.args]
    are_tensors, are_numbers = (all(term and term.is_tensor is it for term in given) for it in (True, False))

    def renamed(name: str) -> Change:
        return file.with_torch() + file.replace(call.func, f"torch.{name}")

    match held.name if held.kind == "builtin" else ast.unparse(call.func), call.args:
        case "len", _ if size := lengths_as_sizes(file, terms, call).get(call):
            return file.replace(call, size)
        case "int", [
            ast.Subscript(ast.Attribute(tensor, "shape")) | ast.Call(ast.Attribute(tensor, "size"), [_]) as number
        ] if terms.one(tensor).kind == "tensor":
            return file.replace(call, file.segment(number))
        case "int" | "float" as name, [tensor] if are_tensors:
            return file.with_torch() + file.replace(call, f"torch.sym_{name}({file.as_owner(tensor)}.item())")
        case "int" | "float" as name, [_] if are_numbers:
            return renamed(f"sym_{name}")
        case "math.sqrt" | "np.sqrt" | "numpy.sqrt", [_] if are_numbers:
            return renamed("sym_sqrt")
    return Change()


def one_algorithm(case: Case) -> Iterator[Change]:
    """`torch.cdist` turns to a product of matrices above 25 rows, unless it is told which way to take."""
    if (line := case.line_at(case.finding.source)) is None:
        return
    terms, change = Terms(case, line), Change()
    for call in (node for node in nodes_of(line.statement) if isinstance(node, ast.Call)):
        is_open = len(call.args) <= 3 and all(word.arg not in (None, "compute_mode") for word in call.keywords)
        if is_open and terms.one(call.func)[:2] == ("op", "cdist"):
            change += line.file.with_keywords(call, {"compute_mode": '"donot_use_mm_for_euclid_dist"'})
    if change.edits:
        cost = "large inputs take longer, and lose less to rounding"
        yield change.described(f"compute the distances at {line} in one way at every size", cost, Loss.AN_OPTIMIZATION)


def padded_always(case: Case) -> Iterator[Change]:
    """`if rest: x = F.pad(x, (0, 4 - rest))` loses its test, and pads by `(4 - rest) % 4`, which may be nothing."""
    line = case.line_at(case.finding.source)
    match line and line.statement:
        case ast.If(test, body, []) as branch if line and line.file.indent_of(branch) is not None:
            file, terms, tested = line.file, Terms(case, line), _tested(test)
        case _:
            return
    lines = []
    for statement in body:
        match statement:
            case ast.Assign([target], ast.Call(callee, [padded, ast.Tuple(amounts) | ast.List(amounts), *_]) as call):
                is_pad = terms.one(callee)[:2] == ("op", "pad") and ast.unparse(target) == ast.unparse(padded)
            case _:
                return
        spelt = [_or_nothing(line, amount, tested) for amount in amounts]
        if not (is_pad and all(spelt)):
            return
        rest = [*map(file.on_one_line, call.args[2:]), *map(file.on_one_line, call.keywords)]
        given = ", ".join([file.on_one_line(padded), f"({', '.join(map(str, spelt))})", *rest])
        lines.append(f"{file.on_one_line(target)} = {file.on_one_line(callee)}({given})")
    yield (file.with_torch() + file.overwrite(branch, "\n".join(lines))).described(
        f"pad at {line} without asking whether there is anything to add", "a copy where there is not", Loss.A_COPY
    )


def _tested(test: ast.expr) -> list[ast.expr]:
    """The test is false only if none of these is above zero."""
    match test:
        case ast.BoolOp(ast.Or(), values):
            return [part for value in values for part in _tested(value)]
        case ast.Compare(left, [ast.Gt() | ast.NotEq()], [ast.Constant(0)]):
            return [left]
    return [test]


def _or_nothing(line: Line, amount: ast.expr, tested: list[ast.expr]) -> str | None:
    """An amount that is the same where the test holds, and zero where it does not."""
    text, moduli = line.file.on_one_line(amount), {ast.unparse(it): _modulus(line, it) for it in tested}
    match amount, tested:
        case ast.Constant(0), _:
            return text
        case _ if moduli.get(ast.unparse(amount)):
            return text
        case ast.BinOp(whole, ast.Sub(), rest), [_] if moduli.get(ast.unparse(rest)) == ast.unparse(whole):
            return line.file.operation(amount, ast.Mod(), whole)
        case ast.BinOp(whole, ast.Sub(), have), [ast.Compare(left, [ast.Lt()], [right])]:
            is_lack = [*map(ast.unparse, (have, whole))] == [*map(ast.unparse, (left, right))]
            return f"torch.sym_max({text}, 0)" if is_lack else None
    return None


def _modulus(line: Line, value: ast.expr) -> str | None:
    """`k`, for `n % k` or a variable that holds nothing else."""
    if isinstance(value, ast.Name):
        stores = [
            next(line.file.ancestors(node))
            for node in ast.walk(line.file.scope_of(line.statement))
            if isinstance(node, ast.Name) and node.id == value.id and isinstance(node.ctx, ast.Store)
        ]
        value = stores[0].value if len(stores) == 1 and isinstance(stores[0], ast.Assign) else value
    return ast.unparse(value.right) if isinstance(value, ast.BinOp) and isinstance(value.op, ast.Mod) else None
