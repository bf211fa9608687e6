"""Size expressions: plain data that is parsed, evaluated and printed without running any text as code."""

from compdbg.shapes.evaluate import UndefinedError, UnknownError, evaluate, truth, value_or_none
from compdbg.shapes.expr import Expr, Scalar, conjuncts, literal, substitute, unknown, variables, walk
from compdbg.shapes.printing import show

__all__ = [
    "Expr",
    "Scalar",
    "UndefinedError",
    "UnknownError",
    "conjuncts",
    "evaluate",
    "literal",
    "show",
    "substitute",
    "truth",
    "unknown",
    "value_or_none",
    "variables",
    "walk",
]
