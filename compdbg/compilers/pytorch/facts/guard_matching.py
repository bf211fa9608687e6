"""Matches final guards with the decisions that added them. It needs no torch, so it serves logs too."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from compdbg.compilers.pytorch.facts import stacks
from compdbg.compilers.pytorch.facts.stacks import Place
from compdbg.model import Guard, Symbol
from compdbg.shapes import Expr, Scalar, substitute, truth, variables, walk
from compdbg.shapes.expr import operands


def place_in_comment(comment: str, files: Sequence[str]) -> Place | None:
    """The user's line in a guard's comment. torch shortens the path, so it is matched with the traced files."""
    match = re.search(r"# +(\S[^#]*?):(\d+) in (\S+)", comment)
    file = next((file for file in files if file.endswith(match[1])), None) if match else None
    return Place(file, int(match[2]), match[3]) if match and file and stacks.is_users(file) else None


def with_origin(
    guard: Guard, decisions: Sequence[Guard], example: Mapping[str, Scalar], symbols: Sequence[Symbol] = ()
) -> Guard:
    origin = None if guard.expr is None else origin_of(guard.expr, decisions, example, symbols)
    if origin is None:
        return guard
    return replace(origin, text=guard.text, kind=guard.kind, expr=guard.expr, fatal=guard.fatal)


def origin_of(
    expr: Expr, decisions: Sequence[Guard], example: Mapping[str, Scalar], symbols: Sequence[Symbol] = ()
) -> Guard | None:
    """The decision that says the same; failing that, the first that fails with the guard just beside the example."""
    # A decision names a symbol by its first source, and a guard by any of them.
    expr = substitute(expr, {source: symbol.sources[0] for symbol in symbols for source in symbol.sources})
    own, form = set(variables(expr)), _unordered(expr)
    related = [each for each in decisions if each.expr is not None and own.intersection(variables(each.expr))]
    origin = next((each for each in related if _unordered(each.expr or 0) == form), None)
    if origin is None and related:
        points = list(_counterexamples(expr, example))
        misses = [sum(truth(each.expr or True, point) is False for point in points) for each in related]
        origin = related[misses.index(max(misses))] if max(misses) else None
    return origin


def _unordered(expr: Expr) -> Expr:
    """One form for all the ways to write a sum or a product."""
    if not (isinstance(expr, tuple) and operands(expr)):
        return expr
    head, parts = expr[0], [_unordered(part) for part in expr[1:]]
    if head not in ("add", "mul"):
        return (head, *parts)
    flat = [each for part in parts for each in (part[1:] if isinstance(part, tuple) and part[0] == head else [part])]
    return (head, *sorted(flat, key=repr))


def _counterexamples(expr: Expr, example: Mapping[str, Scalar]) -> Iterator[dict[str, Scalar]]:
    """For each variable, the nearest values below and above the example's at which the guard fails."""
    constants = [part for part in walk(expr) if type(part) is int]
    for name in variables(expr):
        value = example.get(name)
        if not isinstance(value, int | float):
            continue
        near = {centre + step for centre in (value, *constants) for step in range(-3, 4)} | {value * 2, value * 1000}
        least = 2 if ".size(" in name else -(2**63)
        for side in (
            sorted((n for n in near if least <= n < value), reverse=True),
            sorted(n for n in near if n > value),
        ):
            points = ({**example, name: number} for number in side)
            if point := next((point for point in points if truth(expr, point) is False), None):
                yield point
