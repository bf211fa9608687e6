"""Reads the symbols of a ShapeEnv."""

import re
from collections.abc import Iterable, Mapping, Sequence

from compdbg.compilers.pytorch.facts.symbols import makers_in
from compdbg.compilers.pytorch.record.compiles.expressions import number
from compdbg.compilers.pytorch.record.compiles.graphs import Copier
from compdbg.model import Graph, Symbol
from compdbg.shapes import Expr, Scalar, variables

_FROM_DATA = re.compile(r"(?:u|zuf)\d+")


def read_symbols(copier: Copier, graph: Graph | None, example: Mapping[str, Scalar]) -> tuple[Symbol, ...]:
    env = copier.shape_env
    if env is None:
        return ()
    hints = getattr(env, "backed_var_to_val", None) or vars(env).get("var_to_val", {})
    makers = makers_in([graph] if graph else [])
    symbols = []
    for symbol, bounds in env.var_to_range.items():
        sources, unbacked = copier.symbol_sources(symbol), symbol not in hints
        maker = makers.get(str(symbol)) if not sources else None
        if not sources and maker is None:
            continue
        replacement = env.replacements.get(symbol)
        symbols.append(
            Symbol(
                name=str(symbol),
                sources=sources,
                lower=_bound(bounds.lower),
                upper=_bound(bounds.upper),
                example=example.get(sources[0]) if unbacked and sources else number(hints.get(symbol)),
                replacement=None if replacement is None else copier.expr(replacement),
                reason=None if sources else "data",
                source=maker.source if maker else None,
                op=maker.op if maker else None,
            )
        )
    return tuple(symbols)


def later_symbols(used: Iterable[Expr], known: Sequence[Symbol], graphs: Sequence[Graph]) -> tuple[Symbol, ...]:
    """The symbols for data among `used` that a stage after Dynamo made, as when it traced `item()` again."""
    new = [name for name in variables(("add", *used)) if _FROM_DATA.fullmatch(name)]
    new = [name for name in new if all(name != symbol.name for symbol in known)]
    makers = makers_in(graphs) if new else {}
    made = ((name, makers[name]) for name in new if name in makers)
    return tuple(Symbol(name, reason="data", source=node.source, op=node.op) for name, node in made)


def _bound(value: object) -> Scalar:
    return number(value) if getattr(value, "is_finite", False) and "oo" not in str(value) else None
