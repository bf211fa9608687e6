"""Writes one node of Dynamo's graph as Python.

A graph may come from anybody's file, so nothing in it is copied. Its op must be one of torch's or Python's that
compute, and its arguments are parsed and written anew from nodes, numbers and a fixed set of words.
"""

import ast
import re
from collections.abc import Callable
from types import EllipsisType

from compdbg.compilers.pytorch.facts.spelling import UnwritableError, constant, is_device, is_dtype
from compdbg.model import Node
from compdbg.shapes.evaluate import MATH_FUNCTIONS
from compdbg.shapes.syntax import expression_in

# fmt: off
_INFIX = {
    "add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "**", "matmul": "@",
    "lshift": "<<", "rshift": ">>", "and_": "&", "or_": "|", "xor": "^",
    "eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">=",
}
# fmt: on
_OPERATORS = {*(f"i{name.rstrip('_')}" for name in _INFIX), "neg", "pos", "invert", "not_", "abs"}
_FUNCTION = re.compile(
    r"torch\.(?:nn\.functional\.|linalg\.|fft\.|special\.|functional\.|_C\._(?:linalg|fft|special|nn)\.)?[a-z]\w*"
    r"|torch\._(?:check|check_is_size|assert|assert_async|softmax|log_softmax|int_mm|scaled_mm|weight_norm|foreach_\w+)"
    r"|torch\._C\._set_grad_enabled|torch\.amp\.autocast_mode\._(?:enter|exit)_autocast"
    r"|(?:aten|prims)\.(?:(?!__)\w+|__i?(?:and|or|xor|[lr]shift)__)(?:\.(?!_)\w+)?"
)
_EFFECTS = re.compile(
    r"load|save|file|import|compile|jit|hub|fork|print|numpy|storage|register|hook|share|apply|map|\bset_(?!$)|\binit|\bpin_"
)
_ATTRIBUTES = ("T", "mT", "H", "mH", "data", "shape", "real", "imag", "values", "indices", "dtype", "device")
_CONSTANTS = re.compile(r"torch\.(?:strided|channels_last(?:_3d)?|(?:contiguous|preserve)_format)")
_WORDS = re.compile(
    r"none|mean|sum|batchmean|prod|amax|amin|max|min|add|multiply|nearest(?:-exact)?|(?:bi|tri)?linear|bicubic|area"
    r"|reflect(?:ion)?|replicate|circular|constant|zeros|border|tanh|floor|trunc|same|valid|ij|xy|fro|nuc|ortho"
    r"|forward|backward|left|right|lower|higher|midpoint|reduced|complete|[LUr]"
    r"|[a-zA-Z. ]{0,20}(?:,[a-zA-Z. ]{0,20}){0,8}->[a-zA-Z. ]{0,20}"
)

NodeNamer = Callable[[str], str | None]
"""Gives the code for the node of a name; None if there is no such node."""


def node_code(node: Node, variable: str, name_of: NodeNamer) -> str:
    """A statement that computes the node."""
    args, keywords = _arguments(node, name_of)
    module, _, name = node.op.rpartition(".")
    if module == "operator" and not keywords:
        if name == "setitem" and len(args) == 3:
            return f"{args[0]}[{_index(node, name_of)}] = {args[2]}"
        if name == "getitem" and len(args) == 2:
            return f"{variable} = {args[0]}[{_index(node, name_of)}]"
        if name in _INFIX and len(args) == 2:
            left = f"({args[0]})" if args[0].startswith("-") else args[0]
            return f"{variable} = {left} {_INFIX[name]} {args[1]}"
    if node.op == "builtins.getattr":
        attribute = next((each for each in _ATTRIBUTES if node.args.endswith(f", {each!r}")), None)
        if attribute is not None and len(args) == 2:
            return f"{variable} = {args[0]}.{attribute}"
    if not module and args and node.inputs and re.fullmatch(r"[a-z]\w*", name, re.ASCII) and not _EFFECTS.search(name):
        return f"{variable} = {args[0]}.{name}({', '.join([*args[1:], *keywords])})"
    return f"{variable} = {_function(node.op)}({', '.join([*args, *keywords])})"


def _function(op: str) -> str:
    module, _, name = op.rpartition(".")
    if (module == "operator" and name in _OPERATORS) or (module == "math" and name in (*MATH_FUNCTIONS, "pow")):
        return op
    if module == "builtins" and name in ("abs", "min", "max", "round", "int", "float", "bool"):
        return name
    if op.isascii() and _FUNCTION.fullmatch(op) and not _EFFECTS.search(op):
        return op if op.startswith("torch.") else f"torch.ops.{op}"
    raise UnwritableError(f"the graph calls {op[:80] or 'something'}, which is not one of torch's own ops")


def _parsed(node: Node) -> ast.Call:
    tree = expression_in(f"f({node.args})")
    if not (isinstance(tree, ast.Call) and isinstance(tree.func, ast.Name)):
        raise UnwritableError(f"the recording lacks the arguments of {node.name[:80]}")
    return tree


def _arguments(node: Node, name_of: NodeNamer) -> tuple[list[str], list[str]]:
    call = _parsed(node)
    if not all(re.fullmatch(r"[a-zA-Z]\w*", each.arg or "", re.ASCII) for each in call.keywords):
        raise UnwritableError(f"the recording lacks the arguments of {node.name[:80]}")
    return [_value(each, name_of) for each in call.args], [f"{k.arg}={_value(k.value, name_of)}" for k in call.keywords]


def _index(node: Node, name_of: NodeNamer) -> str:
    def part(item: ast.expr) -> str:
        match item:
            case ast.Call(ast.Name("slice"), [_, _, _] as ends):
                start, stop, step = ("" if (text := _value(end, name_of)) == "None" else text for end in ends)
                return f"{start}:{stop}:{step}".removesuffix(":")
        return _value(item, name_of)

    key = _parsed(node).args[1]
    return ", ".join(map(part, key.elts)) if isinstance(key, ast.Tuple) and len(key.elts) > 1 else part(key)


def _value(node: ast.expr, name_of: NodeNamer, depth: int = 0) -> str:
    def items(parts: list[ast.expr]) -> str:
        return ", ".join(_value(part, name_of, depth + 1) for part in parts)

    match node if depth < 20 else None:
        case ast.Name(name) if code := name_of(name):
            return code
        case ast.Name("inf" | "nan" as special):
            return f'float("{special}")'
        case ast.Name("Ellipsis") | ast.Constant(EllipsisType()):
            return "..."
        case ast.Constant(str(text)):
            # Any other text is the message of a check.
            return repr(text) if _WORDS.fullmatch(text) or is_device(text) else "'...'"
        case ast.Constant(None | bool() | int() | float() as number):
            return constant(number)
        case ast.UnaryOp(ast.USub(), operand):
            return f"-{items([operand])}"
        case ast.List(parts):
            return f"[{items(parts)}]"
        case ast.Tuple(parts):
            return f"({items(parts)}{',' * (len(parts) == 1)})"
        case ast.Call(ast.Name("slice"), parts, []):
            return f"slice({items(parts)})"
        case ast.Call(ast.Name("device"), [], keywords):
            return f"torch.device({items([each.value for each in keywords])})"
        case ast.Attribute(ast.Name("torch"), name) if is_dtype(f"torch.{name}") or _CONSTANTS.fullmatch(
            f"torch.{name}"
        ):
            return f"torch.{name}"
    raise UnwritableError("an argument in the graph is neither a node nor a plain value")
