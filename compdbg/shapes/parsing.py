"""Reads expressions from guard source and from sympy's printed form, by syntax alone."""

import ast
from collections.abc import Callable, Sequence

from compdbg.shapes import names
from compdbg.shapes.evaluate import MATH_FUNCTIONS
from compdbg.shapes.expr import Expr, literal, unknown

MAX_LENGTH = 100_000
MAX_DEPTH = 100

_OPERATORS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
    ast.BitAnd: "bitand",
    ast.BitOr: "bitor",
    ast.BitXor: "bitxor",
    ast.And: "and",
    ast.Or: "or",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
}

_SPELLINGS = {
    "add": "Add",
    "mul": "Mul",
    "floordiv": "FloorDiv CleanDiv",
    "truediv": "IntTrueDiv FloatTrueDiv",
    "mod": "Mod PythonMod",
    "pow": "Pow PowByNatural FloatPow pow",
    "lshift": "LShift",
    "rshift": "RShift",
    "bitand": "BitwiseFn_bitwise_and",
    "bitor": "BitwiseFn_bitwise_or",
    "bitxor": "BitwiseFn_bitwise_xor",
    "eq": "Eq Equality",
    "ne": "Ne Unequality",
    "lt": "Lt StrictLessThan",
    "le": "Le LessThan",
    "gt": "Gt StrictGreaterThan",
    "ge": "Ge GreaterThan",
    "and": "And",
    "or": "Or",
    "not": "Not sym_not",
    "if": "Where sym_ite",
    "min": "Min min sym_min",
    "max": "Max max sym_max",
    "abs": "Abs abs",
    "floor": "FloorToInt",
    "ceil": "CeilToInt ceiling",
    "trunc": "TruncToInt int sym_int cast_symbool_to_symint_guardless",
    "round": "RoundToInt RoundDecimal round",
    "tofloat": "ToFloat float sym_float",
    "dense": "IsNonOverlappingAndDenseIndicator is_dense",
    "distinct": "distinct",
}
_FUNCTIONS = {
    **{prefix + name: name for name in MATH_FUNCTIONS for prefix in ("", "OpaqueUnaryFn_", "_sym_")},
    **{spelling: name for name, spellings in _SPELLINGS.items() for spelling in spellings.split()},
}
_CONSTANTS = {"math.inf": "inf", "inf": "inf", "oo": "inf", "int_oo": "inf", "math.nan": "nan", "nan": "nan"}

Namer = Callable[[ast.expr], str | None]


def operation(function: str, operands: Sequence[Expr]) -> Expr | None:
    """The expression for a call of one of torch's, sympy's or Python's functions; None for any other."""
    match function, operands:
        case "Identity", [value]:
            return value
        case "ModularIndexing", [value, divisor, modulus]:
            return ("mod", value if divisor == 1 else ("floordiv", value, divisor), modulus)
        case "CeilDiv", [value, divisor]:
            return ("floordiv", ("sub", ("add", value, divisor), 1), divisor)
        case "TruncToFloat", [value]:
            return ("tofloat", ("trunc", value))
        case "Where" | "sym_ite", _ if len(operands) != 3:
            return None
        case "Eq" | "Equality" | "Ne" | "Unequality", [left, right]:
            return comparison(_FUNCTIONS[function], left, right)
        case "Xor", [left, right]:
            return ("ne", left, right)
    return (_FUNCTIONS[function], *operands) if function in _FUNCTIONS and operands else None


def comparison(name: str, left: Expr, right: Expr) -> Expr:
    """Writes `6 == x` as `x == 6`, so that a pinned size has one form."""
    return (name, right, left) if name in ("eq", "ne") and isinstance(left, int) else (name, left, right)


def parse(text: str, namer: Namer = names.name_of) -> Expr:
    """The expression that the text spells. A part that cannot be read becomes `unknown`."""
    try:
        if len(text) <= MAX_LENGTH:
            return _convert(ast.parse(text.strip(), mode="eval").body, namer, 0)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        pass
    return unknown(text.strip())


def _convert(node: ast.expr, namer: Namer, depth: int) -> Expr:
    if depth > MAX_DEPTH:
        raise ValueError("nested too deeply")

    def convert(child: ast.expr) -> Expr:
        return _convert(child, namer, depth + 1)

    match node:
        case ast.Constant(value=None | bool() | int() | float() | str() as value):
            return literal(value)
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as number)):
            return literal(-number)
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return ("neg", convert(operand))
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            return ("not", convert(operand))
        case ast.BinOp(op=op, left=left, right=right) if type(op) in _OPERATORS:
            return (_OPERATORS[type(op)], convert(left), convert(right))
        case ast.BoolOp(op=connective, values=values):
            return (_OPERATORS[type(connective)], *map(convert, values))
        case ast.IfExp(test=test, body=body, orelse=orelse):
            return ("if", convert(test), convert(body), convert(orelse))
        case ast.Compare(left=left, ops=ops, comparators=rest) if all(type(op) in _OPERATORS for op in ops):
            sides = [convert(side) for side in (left, *rest)]
            links = [(_OPERATORS[type(op)], sides[i], sides[i + 1]) for i, op in enumerate(ops)]
            return comparison(*links[0]) if len(links) == 1 else ("and", *links)
        case ast.Call(func=ast.Name(id="float"), args=[ast.Constant(value="inf" | "-inf" | "nan" as special)]):
            return ("float", special)
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(value=ast.Name(id="math" | "torch"), attr=name)):
            if not node.keywords and (call := operation(name, [convert(arg) for arg in node.args])) is not None:
                return call
        case ast.Name() | ast.Attribute(value=ast.Name()) if ast.unparse(node) in _CONSTANTS:
            return ("float", _CONSTANTS[ast.unparse(node)])
    variable = namer(node)
    return unknown(ast.unparse(node)) if variable is None else variable
