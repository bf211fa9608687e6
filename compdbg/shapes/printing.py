"""Prints expressions as the Python that a user would write."""

from compdbg.shapes.expr import Expr

_CONDITIONAL, _NOT, _COMPARISON, _PRODUCT, _NEGATION, _POWER, _ATOM = 0, 3, 4, 10, 11, 12, 13

_INFIX = {
    "or": ("or", 1),
    "and": ("and", 2),
    "eq": ("==", _COMPARISON),
    "ne": ("!=", _COMPARISON),
    "lt": ("<", _COMPARISON),
    "le": ("<=", _COMPARISON),
    "gt": (">", _COMPARISON),
    "ge": (">=", _COMPARISON),
    "bitor": ("|", 5),
    "bitxor": ("^", 6),
    "bitand": ("&", 7),
    "lshift": ("<<", 8),
    "rshift": (">>", 8),
    "add": ("+", 9),
    "sub": ("-", 9),
    "mul": ("*", _PRODUCT),
    "truediv": ("/", _PRODUCT),
    "floordiv": ("//", _PRODUCT),
    "mod": ("%", _PRODUCT),
    "pow": ("**", _POWER),
}
_CALLS = {"trunc": "int", "tofloat": "float", "dense": "is_dense"}
_DIVISIONS = ("truediv", "floordiv", "mod")


def show(expr: Expr) -> str:
    return _show(expr)[0]


def _show(expr: Expr) -> tuple[str, int]:
    """The text, and how tightly it binds."""
    if not isinstance(expr, tuple):
        return str(expr), _NEGATION if isinstance(expr, int) and expr < 0 else _ATOM
    head, *rest = expr
    if head in _INFIX:
        return _infix(head, rest)
    if head in ("int", "float"):
        return rest[0], _NEGATION if rest[0].startswith("-") else _ATOM
    if head == "str":
        return (rest[0] if rest[0].startswith("torch.") else repr(rest[0])), _ATOM
    if head == "none":
        return "None", _ATOM
    if head == "unknown":
        return rest[0], _CONDITIONAL
    if head == "neg":
        return f"-{_operand(rest[0], _POWER)}", _NEGATION
    if head == "not":
        return f"not {_operand(rest[0], _NEGATION)}", _NOT
    if head == "if":
        condition, then, otherwise = (_operand(part, _CONDITIONAL + 1) for part in rest)
        return f"{then} if {condition} else {otherwise}", _CONDITIONAL
    return f"{_CALLS.get(head, head)}({', '.join(map(show, rest))})", _ATOM


def _infix(head: str, parts: list[Expr]) -> tuple[str, int]:
    sign, level = _INFIX[head]
    first = parts[0]
    # Python would read `a // b * c` rightly, but people often do not.
    mixed = level == _PRODUCT and isinstance(first, tuple) and first[0] in (*_DIVISIONS, "mul") and first[0] != head
    left = level + 1 if mixed or level in (_COMPARISON, _POWER) else level
    texts = [_operand(first, left), *(_operand(part, level + 1) for part in parts[1:])]
    tight = head == "pow" or (head == "mul" and len(parts) == 2 and isinstance(first, int))
    return (sign if tight else f" {sign} ").join(texts), level


def _operand(expr: Expr, least: int) -> str:
    text, level = _show(expr)
    return text if level >= least else f"({text})"
