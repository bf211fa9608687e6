"""Code that runs in a call which has no use for its result, and which may give it empty tensors.

It may raise no error there. It may compute NaN, as long as that reaches no gradient: so each tensor that needs one
comes in through a gate, whose backward pass selects where any other would multiply by zero.
"""

import ast
from collections.abc import Iterator

from compdbg.compilers.pytorch.fix.cures.terms import Terms, is_linear

_NEED_SOMETHING = {"amax", "amin", "max", "min", "remainder", "diagonal", "roll", "expand", "arange", "eye", "full"}
_SIZES = ("device", "dim", "len", "ndim", "numel", "shape", "size")


class Harmless:
    def __init__(self, terms: Terms, selector: str | None, gate: str) -> None:
        """`selector` is an index that selects nothing in such a call. `gate` is what follows a tensor to gate it."""
        self.terms, self._selector, self._gate = terms, selector, gate
        self._empty: set[str] = set()
        self._gated: set[str] = set()
        """The variables from which no gradient flows on, but through a gate or an empty selection."""

    def assign(self, name: str, value: ast.expr, is_chosen: bool) -> None:
        """One that `is_chosen` keeps its old value in such a call."""
        is_empty, is_gated = self._is_empty(value), {*self._open(value, True)} == {*self._open(value, False)}
        self._empty = self._empty | {name} if is_empty and not is_chosen else self._empty - {name}
        self._gated = self._gated | {name} if is_gated and not is_chosen else self._gated - {name}
        self.terms.assign(name, value)

    def rewritten(self, text: str) -> str | None:
        """An expression with its gates. None if it may do harm even so."""
        value = ast.parse(text, mode="eval").body
        if self.terms.of(value) is None or not self._is_safe(value):
            return None
        lines = text.split("\n")
        for node in sorted(self._open(value, False), key=lambda it: (it.end_lineno, it.end_col_offset), reverse=True):
            line, end = lines[(node.end_lineno or 0) - 1].encode(), node.end_col_offset
            lines[(node.end_lineno or 0) - 1] = f"{line[:end].decode()}{self._gate}{line[end:].decode()}"
        return "\n".join(lines)

    def _open(self, node: ast.expr, may_spoil: bool) -> Iterator[ast.expr]:
        """The tensors to which a gradient flows through an operation that may turn zero into NaN."""
        term, (name, operands) = self.terms.of(node), self.terms.operation(node)
        if term is None or not any(held.needs_grad for path in term.flows_to for held in self.terms.held(path)):
            return
        if isinstance(node, ast.Name | ast.Attribute):
            if may_spoil and ast.unparse(node) not in self._gated and self.terms.one(node).kind != "layer":
                yield node
        elif not self._selects_nothing(node):
            for operand in operands:
                yield from self._open(operand, may_spoil or not is_linear(name, node))

    def _selects_nothing(self, node: ast.AST) -> bool:
        return isinstance(node, ast.Subscript) and ast.unparse(node.slice) == self._selector

    def _is_empty(self, node: ast.expr) -> bool:
        """Whether it has no rows."""
        if isinstance(node, ast.Name):
            return node.id in self._empty
        name, operands = self.terms.operation(node)
        return self._selects_nothing(node) or (
            name in ("linear", "relu", "gelu") and any(map(self._is_empty, operands))
        )

    def _is_safe(self, node: ast.expr) -> bool:
        name, operands = self.terms.operation(node)
        terms, last = [*map(self.terms.of, operands)], [*map(ast.unparse, operands[-1:])]
        has_tensors = any(term and term.is_tensor for term in terms)
        match name:
            case "linear" if self.terms.one(operands[0]).kind == "layer":
                # Its weights have no gate.
                is_safe = self._is_empty(operands[1]) or not self.terms.needs_grad(operands[0])
            case "[" if terms[0] and terms[0].is_tensor:
                is_safe = all(map(self._is_in_range, getattr(operands[1], "elts", operands[1:])))
            case "view" | "reshape":
                is_safe = "-1" not in map(ast.unparse, operands[2:])
            case "argmax":
                is_safe = last in (["-1"], ["1"], ["2"])
            case "python":
                word = ast.unparse(getattr(node, "func", node)).rpartition(".")[2]
                is_safe = word in _SIZES or isinstance(node, ast.Slice)
            case "div" | "pow":
                is_safe = has_tensors
            case _:
                is_safe = name not in _NEED_SOMETHING
        return is_safe and all(map(self._is_safe, operands))

    def _is_in_range(self, index: ast.expr) -> bool:
        term, text = self.terms.of(index), ast.unparse(index)
        is_mask = term is not None and term.is_tensor and term.dtype == "bool"
        return is_mask or isinstance(index, ast.Slice) or text in ("None", "...", self._selector)
