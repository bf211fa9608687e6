"""What an expression computes, as far as that follows from what its names held in eager mode.

A cure asks before it runs code that did not run, drops code that did, or makes a copy. An expression has a `Term` only
if it consists of known operations that have no effect and draw no random number. Of any other, nothing is assumed.
"""

import ast
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from compdbg.compilers.pytorch.fix.case import Case, Line
from compdbg.compilers.pytorch.fix.source import SourceFile
from compdbg.compilers.pytorch.judge.trials.eager_run import LOSSES, Held

_LINEAR = {"abs", "clamp", "clamp_max", "clamp_min", "clip", "clone", "maximum", "minimum", "neg", "relu", "add", "sub"}
"""Their derivatives are finite even at NaN, so a gradient of zero stays zero."""
_LINEAR |= {"nan_to_num"}
_SMOOTH = {"cos", "div", "exp", "expm1", "log", "log1p", "rsqrt", "sigmoid", "sin", "sqrt", "tanh", "gelu", "silu"}
_SMOOTH |= {"logsigmoid", "softplus"}
_TESTS = {"isfinite", "isinf", "isnan", "eq", "ge", "gt", "le", "lt", "ne", "logical_and", "logical_not", "logical_or"}
_FILLED = {"zeros_like", "ones_like"}
_ELEMENTWISE = {*_LINEAR, *_SMOOTH, *_TESTS, *_FILLED, "mul", "square"}
_EXTREMES = {"amax", "amin", "max", "min"}
_REDUCTIONS = {*_EXTREMES, "all", "any", "mean", "norm", "std", "sum", "var"}
_VIEWS = {
    "contiguous",
    "expand",
    "flatten",
    "permute",
    "reshape",
    "squeeze",
    "t",
    "transpose",
    "unsqueeze",
    "view",
    "[",
}
_OTHERS = {"bmm", "cat", "conv1d", "conv2d", "cumsum", "flip", "layer_norm", "linear", "log_softmax", "masked_fill"}
_OTHERS |= {"matmul", "pow", "remainder", "roll", "softmax", "stack", "where"}
_OTHERS |= {"cosine_similarity", "logcumsumexp", "logsumexp", "losses", "normalize"}
_UNTYPED = {"argmax", "count_nonzero", "cpu", "diagonal", "double", "float", "long", "prod", "to", "unique"}
"""They have no effect either, but may give another type, or their operand's own memory."""
_FACTORIES = {"arange", "eye", "full", "ones", "zeros", "new_zeros", "new_ones", "new_full", "tensor"}
_QUERIES = {"dim", "item", "numel", "size", "tolist", "device", "ndim", "shape"}
_BUILTINS = {"bool", "float", "int", "isinstance", "len", "repr", "round", "str"}
_BY_REDUCTION = {"'mean'": "loss", "'sum'": "loss", "'none'": "losses"}
_CHANGING = {"alpha", "inplace", "out", "rounding_mode", None}
"""Keywords with which an op does something else."""
_OPERATORS: dict[type, str] = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div", ast.USub: "neg"}
_OPERATORS |= {ast.MatMult: "matmul", ast.Pow: "pow", ast.Mod: "remainder", ast.FloorDiv: "remainder"}
_OPERATORS |= {ast.Not: "python"} | dict.fromkeys((ast.BitAnd, ast.BitOr, ast.BitXor, ast.Invert), "bitwise")


@dataclass(frozen=True)
class Term:
    dtype: str = ""
    """Empty if it is not known. For a value of Python's, its type."""
    is_tensor: bool = False
    shape: frozenset[str] = frozenset()
    """The code whose shapes broadcast to its own. A tensor with none has no dimensions."""
    aliases: frozenset[str] = frozenset()
    """The names whose memory it may share."""
    risks: frozenset[str] = frozenset()
    """What may make it raise an error. A risk is void where code that has the same one has just run."""
    flows_to: frozenset[str] = frozenset()
    """The names that get a gradient from it, if they need one."""
    is_linear: bool = True
    """It hands on a gradient of zero as zero, whatever the values are."""

    @property
    def is_float(self) -> bool:
        return self.is_tensor and "float" in self.dtype


class Terms:
    """Those of the expressions in one statement, which for an `if` include its sides."""

    def __init__(self, case: Case, line: Line) -> None:
        statement = line.statement
        last = (statement.test if isinstance(statement, ast.If) else statement).end_lineno or 0
        self._seen = [case.survey.variables.get((line.file.name, at), {}) for at in range(statement.lineno, last + 1)]
        self._assigned: dict[str, Term | None] = {}

    def held(self, path: str) -> set[Held]:
        return {held for names in self._seen for held in names.get(path, ())}

    def one(self, node: ast.expr) -> Held:
        """The kind and the name of what a path held, if they were always the same."""
        path = ast.unparse(node)
        kinds = {Held(*held[:3]) for held in self.held(path) if path.partition(".")[0] not in self._assigned}
        return kinds.pop() if len(kinds) == 1 else Held("unknown")

    def needs_grad(self, *code: ast.AST) -> bool:
        return any(held.needs_grad for path in paths_in(*code) for held in self.held(path))

    def is_inert(self, node: ast.expr) -> bool:
        """Whether it may be left out, or computed twice."""
        return all(map(self.is_inert, node.values)) if isinstance(node, ast.BoolOp) else self.of(node) is not None

    def assign(self, name: str, value: ast.expr) -> Term | None:
        """Later expressions see the new value."""
        self._assigned[name] = self.of(value)
        return self._assigned[name]

    def after(self, steps: Sequence[ast.Assign], result: ast.expr) -> Term | None:
        """That of `result`, once some variables have been assigned."""
        is_known = all(self.assign(ast.unparse(step.targets[0]), step.value) for step in steps)
        return self.of(result) if is_known else None

    def of(self, node: ast.expr) -> Term | None:
        held, text = self.one(node), ast.unparse(node)
        match node:
            case ast.Name(name) if name in self._assigned:
                return self._assigned[name]
            case ast.Constant(value):
                return Term(type(value).__name__)
            case _ if held.kind in ("tensor", "layer"):
                own = frozenset({text})
                flows_to = (
                    own if "float" in held.name or "complex" in held.name or held.kind == "layer" else frozenset()
                )
                return Term(held.name, True, frozenset() if held.is_scalar else own, own, flows_to=flows_to)
            case ast.Attribute(owner, "dtype") if self.of(owner):
                return Term("dtype")
            case _ if held.kind == "value":
                return Term(held.name)
            case ast.Compare(left, [ast.Is() | ast.IsNot()], [ast.Constant()]) if self.held(ast.unparse(left)):
                return Term("bool")
        name, operands = self.operation(node)
        terms = [term for operand in operands if (term := self.of(operand))]
        if not name or len(terms) < len(operands):
            return None
        return _applied(name, terms, node)

    def operation(self, node: ast.expr) -> tuple[str, list[ast.expr]]:
        """The name that torch has for it, or one of ours, and its operands. The name is empty if it is not known."""
        match node:
            case ast.BinOp(left, operator, right):
                return _OPERATORS.get(type(operator), ""), [left, right]
            case ast.UnaryOp(sign, operand):
                return _OPERATORS.get(type(sign), ""), [operand]
            case ast.Compare(left, [ast.Eq() | ast.NotEq() | ast.Lt() | ast.LtE() | ast.Gt() | ast.GtE()], [right]):
                return "eq", [left, right]
            case ast.Subscript(owner, index):
                return "[", [owner, index]
            case ast.Attribute(owner, name) if name in _QUERIES:
                return "python", [owner]
            case ast.Tuple() | ast.List() | ast.Slice() | ast.JoinedStr() | ast.FormattedValue():
                parts = [part for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr)]
                return "sequence" if isinstance(node, ast.Tuple | ast.List) else "python", parts
            case ast.Call(ast.Attribute(ast.Constant(str()), "format"), args, []):
                return "python", args
            case ast.Call(callee, args, keywords) if not _CHANGING & {word.arg for word in keywords}:
                held, given = self.one(callee), [*args, *(word.value for word in keywords)]
                if held.kind == "op" and held.name in LOSSES:
                    said = [ast.unparse(word.value) for word in keywords if word.arg == "reduction"] or ["'mean'"]
                    return _BY_REDUCTION.get(said[0], "") if len(args) <= 2 else "", given
                if held.kind in ("op", "layer"):
                    return (held.name, given) if held.kind == "op" else ("linear", [callee, *given])
                if held.kind == "builtin" and held.name in _BUILTINS:
                    return "python", given
                if isinstance(callee, ast.Attribute) and (term := self.of(callee.value)) and term.is_tensor:
                    return "python" if callee.attr in _QUERIES else callee.attr, [callee.value, *given]
        return "", []


def _applied(name: str, operands: Sequence[Term], node: ast.expr) -> Term | None:
    def joined(field: str) -> frozenset[str]:
        return frozenset().union(*(getattr(operand, field) for operand in operands))

    is_tensor, own = any(operand.is_tensor for operand in operands), frozenset({ast.unparse(node)})
    keeps_zero = all(operand.is_linear for operand in operands)
    term = Term(_dtype(name, operands), is_tensor, joined("shape"), frozenset(), joined("risks"), joined("flows_to"))
    if name == "sequence":
        return replace(term, is_tensor=False, aliases=joined("aliases"), is_linear=keeps_zero)
    is_in_place = name in ("relu", "silu") and len(operands) > 1
    holds_tensors = any(operand.aliases or operand.flows_to for operand in operands if not operand.is_tensor)
    if is_in_place or (holds_tensors and name not in ("python", "cat", "stack")):
        return None
    if name == "python" or (name == "[" and not is_tensor):
        return Term("bool" if isinstance(node, ast.UnaryOp) else "", risks=term.risks | own)
    if name in _TESTS or name in _FILLED or name in ("all", "any", "bitwise", "detach", *_FACTORIES):
        term, keeps_zero = replace(term, flows_to=frozenset()), True
    elif not is_linear(name, node):
        keeps_zero = not term.flows_to
    term = replace(term, is_linear=keeps_zero)
    if name in _ELEMENTWISE or name == "bitwise":
        # Python raises where torch gives an infinity.
        return replace(term, risks=term.risks | own) if name == "div" and not is_tensor else term
    if name in _REDUCTIONS and len(operands) == 1:
        empty = {f"an empty {code}" for code in term.shape} if name in _EXTREMES else set()
        return replace(term, shape=frozenset(), risks=term.risks | empty)
    if name == "tensor" and operands in ([Term("float")], [Term("int")]):
        return Term("float32" if operands[0].dtype == "float" else "int64", is_tensor=True)
    if name == "loss" or _makes_a_scalar(name, node):
        return replace(term, is_tensor=True, shape=frozenset(), risks=term.risks | own)
    if name == "detach":
        return replace(term, aliases=joined("aliases"))
    if name not in {*_REDUCTIONS, *_VIEWS, *_OTHERS, *_UNTYPED, *_FACTORIES}:
        return None
    is_tensor = is_tensor or isinstance(node, ast.Call)
    aliases = joined("aliases") if name in _VIEWS | _UNTYPED else frozenset()
    return replace(
        term, is_tensor=is_tensor, shape=own if is_tensor else frozenset(), aliases=aliases, risks=term.risks | own
    )


def _makes_a_scalar(name: str, node: ast.expr) -> bool:
    match node:
        case ast.Call(_, [ast.Constant(), *_]):
            return name == "tensor"
        case ast.Call(_, [ast.Tuple([]) | ast.List([]), *_]):
            return name in _FACTORIES - {"tensor"}
    return False


def is_linear(name: str, node: ast.expr) -> bool:
    """Whether an operation hands on a gradient of zero as zero, whatever its operands are."""
    return name in (*_LINEAR, "mean", "sum") or _scales(name, node)


def _scales(name: str, node: ast.expr) -> bool:
    """Whether it multiplies or divides by a number that is written out, and so is neither infinite nor NaN."""
    if not isinstance(node, ast.BinOp) or name not in ("mul", "div"):
        return False
    factors = [node.right] if name == "div" else [node.left, node.right]
    numbers = (getattr(getattr(factor, "operand", factor), "value", None) for factor in factors)
    return any(isinstance(it, int | float) and (1e-30 < it < 1e30 or (it, name) == (0, "mul")) for it in numbers)


def _dtype(name: str, operands: Sequence[Term]) -> str:
    """Only where torch's rules of promotion leave no doubt."""
    if name in _TESTS or name in ("all", "any"):
        return "bool"
    tensors = {operand.dtype for operand in operands if operand.is_tensor}
    numbers = {operand.dtype for operand in operands if not operand.is_tensor}
    floats = {dtype for dtype in tensors if "float" in dtype}
    if name in _VIEWS and name != "view":
        return operands[0].dtype if operands[0].is_tensor else ""
    if (
        name in _UNTYPED
        or "" in tensors
        or "dtype" in numbers
        or any("complex" in dtype for dtype in tensors | numbers)
    ):
        return ""
    if not tensors:
        return "int" if numbers == {"int"} and name in ("add", "sub", "mul", "neg") else ""
    if len(floats) == 1:
        # Autocast changes the type of what is not elementwise, and widens some functions of half precision.
        (dtype,) = floats
        is_kept = name in _LINEAR or name in (*_FILLED, "mul", "div", "detach") or "16" not in dtype
        return dtype if is_kept and name not in ("bmm", "conv1d", "conv2d", "linear", "matmul") else ""
    is_exact = name in _LINEAR or name in (*_FILLED, *_EXTREMES, "mul", "bitwise", "detach")
    is_promoted = numbers - {"bool"} if tensors == {"bool"} else numbers - {"bool", "int"}
    return tensors.pop() if len(tensors) == 1 and is_exact and not is_promoted else ""


def paths_in(*code: ast.AST) -> Iterator[str]:
    """The names that some code mentions, each also with its attributes."""
    return (ast.unparse(node) for part in code for node in ast.walk(part) if isinstance(node, ast.Name | ast.Attribute))


def lengths_as_sizes(file: SourceFile, terms: Terms, code: ast.AST) -> dict[ast.expr, str]:
    """Other text for each `len` of a tensor. In an export, `len` asks for a constant."""
    calls = (it for it in ast.walk(code) if isinstance(it, ast.Call) and ast.unparse(it.func) == "len" and it.args)
    return {it: f"{file.as_owner(it.args[0])}.size(0)" for it in calls if terms.one(it.args[0]).kind == "tensor"}


def stored_in(code: Iterable[ast.AST]) -> list[str]:
    """The variables that some code assigns to, but for those of comprehensions, which are their own."""
    nodes = [node for part in code for node in ast.walk(part)]
    own = {it for node in nodes if isinstance(node, ast.comprehension) for it in ast.walk(node.target)}
    names = (node for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))
    return list(dict.fromkeys(node.id for node in names if node not in own))
