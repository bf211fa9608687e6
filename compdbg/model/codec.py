"""The model as JSON that a browser reads without loss. A field at its default is left out."""

import math
import sys
from collections.abc import Callable
from functools import cache
from typing import Any, Literal, TypeVar, get_args, get_origin

import cattrs
import cattrs.v

from compdbg.errors import CompdbgError
from compdbg.shapes import Expr, Scalar, evaluate, literal
from compdbg.shapes.evaluate import MAX_BITS
from compdbg.shapes.expr import LEAVES
from compdbg.shapes.parsing import MAX_DEPTH

T = TypeVar("T")
MAX_NESTING = 2 * MAX_DEPTH


def to_json(value: object) -> Any:
    """Dicts, lists, tuples and plain values, ready for `json.dumps`."""
    return _converter().unstructure(value)


def from_json(data: object, kind: type[T]) -> T:
    """Checks the types as it reads, and ignores keys that it does not know."""
    try:
        return _converter().structure(data, kind)
    except (cattrs.BaseValidationError, TypeError, ValueError, AttributeError, RecursionError) as error:
        problem = " ".join(cattrs.transform_error(error, format_exception=_describe)[0].split())
        raise CompdbgError(f"the data is not a valid {kind.__name__.lower()}: {problem[:300]}") from None


class _LimitError(ValueError):
    """Its own words say more than the name of the type that was expected."""


def _describe(error: BaseException, kind: type | None) -> str:
    return str(error) if isinstance(error, _LimitError) else cattrs.v.format_exception(error, kind)


def _bounded(value: T, finite: bool = True) -> T:
    if isinstance(value, int) and value.bit_length() > MAX_BITS:
        raise _LimitError(f"a number is wider than the limit of {MAX_BITS} bits")
    if finite and isinstance(value, float) and not math.isfinite(value):
        raise _LimitError("a number is not finite")
    return value


def _read_expr(data: object, depth: int = 0) -> Expr:
    if isinstance(data, bool | int | str):
        return _bounded(data)
    if depth > MAX_NESTING:
        raise _LimitError(f"an expression is nested more than the limit of {MAX_NESTING} deep")
    if not (isinstance(data, list | tuple) and data and isinstance(data[0], str)):
        raise ValueError("not an expression")
    head, *rest = data
    if head not in LEAVES:
        if not rest or (head == "if" and len(rest) != 3):
            raise ValueError("an operation without its operands")
        return (head, *(_read_expr(operand, depth + 1) for operand in rest))
    if [type(item) for item in rest] != ([] if head == "none" else [str]):
        raise ValueError("not a literal")
    if head != "unknown":
        _bounded(evaluate((head, *rest), {}), finite=False)
    return (head, *rest)


def _read_scalar(data: object, _: object) -> Scalar:
    if data is None or isinstance(data, bool | int | float | str):
        return _bounded(data)
    if isinstance(data, list | tuple) and data and data[0] in ("int", "float"):
        return evaluate(_read_expr(data), {})
    raise ValueError("not a plain value")


def _exactly(*kinds: type) -> Callable[[Any, Any], Any]:
    def read(data: object, _: object) -> Any:
        if type(data) not in kinds:
            raise ValueError(f"not of type {kinds[0].__name__}")
        return _bounded(data)

    return read


def _read_float(data: object, _: object) -> float:
    if isinstance(data, bool) or not isinstance(data, int | float) or abs(data) > sys.float_info.max:
        raise ValueError("not a float")
    return _bounded(data)


def _is_literal(kind: object) -> bool:
    return get_origin(kind) is Literal


def _is_union(*members: object) -> Callable[[Any], bool]:
    return lambda kind: set(get_args(kind)) == set(members)


@cache
def _converter() -> cattrs.Converter:
    converter = cattrs.Converter(omit_if_default=True)
    for kind in (str, int, bool):
        converter.register_structure_hook(kind, _exactly(kind))
    converter.register_structure_hook(float, _read_float)
    # A later release may add a word to one of the sets in `kinds.py`, and needs no new format version for that.
    converter.register_structure_hook_func(_is_literal, _exactly(str))
    is_scalar, is_expr = _is_union(*get_args(Scalar)), _is_union(*get_args(Expr))
    is_optional_expr = _is_union(*get_args(Expr), type(None))
    converter.register_structure_hook_func(is_scalar, _read_scalar)
    converter.register_unstructure_hook_func(is_scalar, lambda v: literal(v) if isinstance(v, int | float) else v)
    converter.register_structure_hook_func(is_expr, lambda data, _: _read_expr(data))
    converter.register_structure_hook_func(is_optional_expr, lambda data, _: None if data is None else _read_expr(data))
    converter.register_unstructure_hook_func(lambda kind: is_expr(kind) or is_optional_expr(kind), lambda expr: expr)
    return converter
