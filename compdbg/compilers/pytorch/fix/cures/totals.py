"""Keeps a running total in a tensor. As a number it breaks the graph, or else has each new value compiled for."""

import ast
from collections.abc import Iterator

from compdbg.compilers.pytorch.fix.case import Case
from compdbg.compilers.pytorch.fix.change import Change, Loss
from compdbg.compilers.pytorch.fix.cures.terms import Terms


def as_tensor_total(case: Case) -> Iterator[Change]:
    """`self.total += loss.item()` adds `loss.detach().double()`, and every reader gets `float(self.total)`."""
    if (line := case.line_at(case.finding.source)) is None:
        return
    file, terms = line.file, Terms(case, line)
    match line.statement:
        case ast.AugAssign(ast.Attribute(_, name) as total, ast.Add() | ast.Sub(), value):
            reading = value.left if isinstance(value, ast.BinOp) and isinstance(value.op, ast.Mult) else value
        case _:
            return
    match reading:
        case ast.Call(ast.Attribute(tensor, "item"), [], []) | ast.Call(ast.Name("float"), [ast.Name() as tensor], []):
            term = terms.of(tensor)
        case _:
            return
    factor = terms.of(value.right) if isinstance(value, ast.BinOp) else None
    is_scaled_plainly = reading is value or (factor is not None and not factor.is_tensor)
    if not (term and term.is_tensor and not term.shape and is_scaled_plainly):
        return
    nodes = list(case.all_nodes())
    uses = [(other, node) for other, node in nodes if isinstance(node, ast.Attribute) and node.attr == name]
    # Another object's attribute of that name need be no number, and one that is asked for by a string is not seen.
    stores = [next(other.ancestors(node)) for other, node in uses if isinstance(node.ctx, ast.Store)]
    if len(stores) < 2 or not all(store is line.statement or _sets_a_float(store) for store in stores):
        return
    if any(isinstance(node, ast.Constant) and node.value == name for _, node in nodes):
        return
    change = file.replace(reading, f"{file.as_owner(tensor)}.detach().double()") + Change(needs_rerun=True)
    for other, node in uses:
        change += other.replace(node, f"float({other.segment(node)})") if isinstance(node.ctx, ast.Load) else Change()
    yield change.described(
        f"keep `{ast.unparse(total)}` in a tensor, and make it a number where it is read",
        f"code outside your files that reads `{name}` gets a tensor; one more compile, once it has become one",
        Loss.A_COPY,
    )


def _sets_a_float(statement: ast.AST) -> bool:
    value = statement.value if isinstance(statement, ast.Assign | ast.AnnAssign) else None
    return isinstance(value, ast.Constant) and type(value.value) is float
