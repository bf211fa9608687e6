"""Splits a long expression into named parts, each with its value."""

import string
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from compdbg.model import Expression, Guard, Part
from compdbg.shapes import Expr, Scalar, show, substitute, value_or_none, variables, walk
from compdbg.shapes.expr import operands

WIDTH = 64
_LETTERS = string.ascii_lowercase[:8]


def expression(name: str, expr: Expr, values: Mapping[str, Scalar], guards: Sequence[Guard] = ()) -> Expression:
    """`guards` are those that had been made when the compiler derived it."""
    used = set(variables(expr))
    letters = (letter for letter in _LETTERS if letter not in used and letter != name)
    named: dict[Expr, Expr] = dict(zip(_worth_naming(expr), letters, strict=False))

    def part(label: str, whole: Expr) -> Part:
        others = {key: value for key, value in named.items() if key != whole}
        return Part(label, show(substitute(whole, others)), whole, value_or_none(whole, values))

    assumed = [guard.expr for guard in guards if guard.kind == "shape" and guard.expr is not None]
    pins = [each for each in assumed if each != expr and _pins(each) and used.issuperset(variables(each))]
    return Expression(
        parts=(part(name, expr), *(part(str(letter), whole) for whole, letter in named.items())),
        assumes=tuple(dict.fromkeys(assumed)),
        assumes_text=" and ".join(sorted(set(map(show, pins)))),
    )


def _pins(expr: Expr) -> bool:
    return isinstance(expr, tuple) and expr[0] == "eq" and not (variables(expr[1]) and variables(expr[2]))


def _worth_naming(expr: Expr) -> list[Expr]:
    """The largest parts that come twice; then, while a line is too long, its operands."""
    counts = Counter(part for part in walk(expr) if operands(part))

    def repeated(whole: Expr) -> Iterator[Expr]:
        for part in operands(whole):
            if counts[part] > 1 and len(show(part)) > 12:
                yield part
            else:
                yield from repeated(part)

    chosen = list(dict.fromkeys(repeated(expr))) if len(show(expr)) > WIDTH // 2 else []
    pending = [expr, *chosen]
    while pending:
        whole = pending.pop(0)
        short = {part: "a" for part in chosen if part != whole}
        if len(show(substitute(whole, short))) > WIDTH:
            long = [part for part in operands(whole) if operands(part) and part not in chosen and len(show(part)) > 16]
            chosen += long
            pending += long
    order = list(walk(expr))
    return sorted(dict.fromkeys(chosen), key=order.index)
