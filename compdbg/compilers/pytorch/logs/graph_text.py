"""Reads an FX graph back from the Python that torch prints for it, by syntax alone."""

import ast
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from compdbg.compilers.pytorch.logs import frames
from compdbg.model import Graph, Node, Source, Value
from compdbg.model.kinds import NodeKind
from compdbg.shapes import Expr

MAX_ARGUMENT_TEXT = 4000
MAX_NESTING = 32
_MAX_STATEMENT = 200_000

_CLASS = re.compile(r"class (\S{1,200})\(torch\.nn\.Module\):$")
_ASSIGNMENT = re.compile(r'(\w+)(?:: (?:"([^"]*)"|([^="]*?)))? = (.*)')
_DECLARATION = re.compile(r'(\w+) ?: ("[^"]*"|\w+\[[^\]]*\]|Sym\([^:]*\)(?=, |\):|;|$)|[\w.]+)|(\w+)')
_CALL = re.compile(r"([\w.]+)\((.*)\)")
_FILE = re.compile(r"File: (.{1,1000}?):(\d{1,9})(?: in (\S+))?, code: ?(.*)")
_WORD = re.compile(r"""'[^']*'|"[^"]*"|\.\w+|\w+=(?!=)|(\w+)""")
_TENSOR = re.compile(r"(\w+)\[([^\]]*)\](?:\[([^\]]*)\])?([a-z][\w:]*)?")
_POSITION = re.compile(r"# PlainAOTInput\(idx=(\d{1,9})\)")
_SPELLINGS = (
    ("torch.ops.higher_order.", "torch.ops.higher_order."),
    ("torch.ops.", ""),
    ("self.", ""),
    ("torch_Tensor_", ""),
    ("torch._C._nn.", "torch.nn.functional."),
    ("math_", "math."),
    ("_operator_", "operator."),
)
_FAMILIES = {"f": "float", "bf": "bfloat", "i": "int", "u": "uint", "c": "complex"}
# fmt: off
_OPERATORS: dict[type, str] = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv", ast.Mod: "mod",
    ast.Pow: "pow", ast.MatMult: "matmul", ast.LShift: "lshift", ast.RShift: "rshift", ast.BitAnd: "and_",
    ast.BitOr: "or_", ast.BitXor: "xor", ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert", ast.Not: "not_",
    ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge",
}
# fmt: on


def placeholder_key(text: str) -> str:
    """The same for a source, such as `L['x'][0]`, and for the name of its placeholder, `L_x_0_`."""
    return re.sub(r"[^a-z0-9]+", "_", text.lower()).strip("_")


@dataclass
class _Scope:
    """One `class` of the text."""

    name: str
    indent: int
    nodes: dict[str, Node] = field(default_factory=dict)
    children: dict[str, "_Scope"] = field(default_factory=dict)
    source: Source | None = None

    def graph(self) -> Graph:
        unique = {node.name: node for node in self.nodes.values()}.values()
        nodes = tuple(map(self._linked, unique) if self.children else unique)
        return Graph(nodes, {name: child.graph() for name, child in self.children.items()})

    def _linked(self, node: Node) -> Node:
        targets = (each.op for each in (node, *map(self.nodes.get, node.inputs)) if each and each.kind != "input")
        runs = tuple(name for name in targets if name in self.children)
        return replace(node, subgraphs=runs) if runs and node.kind == "op" else node


class GraphReader:
    """Reads the graphs of one compile. `inputs` has the user's names by `placeholder_key`."""

    def __init__(self, expression: Callable[[str], Expr], inputs: Mapping[str, str]) -> None:
        self._expression = expression
        self._inputs = inputs
        self._positions: list[str] = []
        self._values: dict[str | None, tuple[Value, ...]] = {None: ()}
        self._sources: dict[str, Source | None] = {}

    def read(self, text: str) -> Graph | None:
        scopes: list[_Scope] = []
        lines = iter(text.split("\n"))
        for raw in lines:
            line = raw.strip()
            if not line or len(line) > _MAX_STATEMENT:
                continue
            if line[0] == "#":
                if scopes and ("File: " in line or "No stacktrace" in line):
                    scopes[-1].source = self._source(line)
            elif line[-2:] == "):" and (opened := _CLASS.search(line)):
                _open(scopes, _Scope(opened[1], len(raw) - len(raw.lstrip())))
            elif line.startswith("def forward("):
                scopes = scopes or [_Scope("", 0)]
                for part in _continued(line.removeprefix("def forward("), lines, line.endswith("(")):
                    self._declare(scopes[-1], part)
            elif scopes and "output" not in scopes[-1].nodes:
                self._statement(scopes[-1], line, lines)
        graph = scopes[0].graph() if scopes and scopes[0].nodes else None
        if graph is not None and not self._positions:
            self._positions = [node.op for node in graph.nodes if node.kind == "input"]
        return graph

    def _statement(self, scope: _Scope, line: str, lines: Iterator[str]) -> None:
        if line.startswith("return "):
            parts = _continued(line.removeprefix("return "), lines, line.endswith(("(", "[")))
            text = " ".join(part.partition("  # ")[0] for part in parts).replace("( ", "(").replace(", )", ",)")
            scope.nodes["output"] = Node("output", "output", "", text[:MAX_ARGUMENT_TEXT], _reads(text, scope))
        elif match := _ASSIGNMENT.match(line):
            name, code = match[1], match[4].partition(";  ")[0]
            declared = scope.nodes.get(code)
            if declared is not None and declared.kind == "input":
                # Dynamo gives each input a second name, which is the node's own.
                scope.nodes[code] = scope.nodes[name] = replace(declared, name=name)
            elif code != "None":
                self._add(scope, name, match[2] or match[3], _operation(code, scope))
        elif "tree_flatten_spec" in line:
            # A joint graph takes two lists, and then names their items.
            items = re.findall(r"\w+", line.partition("=")[0])
            scope.nodes = {name: scope.nodes.get(name) or Node(name, "input") for name in items}
        elif "=" not in line.partition("  # ")[0] and ': "' in line:
            self._declare(scope, line)
        elif result := re.search(r";  (\w+) = (?!None)\w+(?:;|$)", line):
            self._add(scope, result[1], None, _mutation(line[: result.start()]))

    def _add(self, scope: _Scope, name: str, annotation: str | None, operation: tuple[NodeKind, str, str]) -> None:
        kind, op, args = operation
        inputs = _reads(args, scope)
        scope.nodes[name] = Node(
            name, kind, op, args[:MAX_ARGUMENT_TEXT], inputs, self._typed(annotation), scope.source
        )

    def _declare(self, scope: _Scope, line: str) -> None:
        position = _POSITION.search(line)
        for match in _DECLARATION.finditer(line.partition("  # ")[0]):
            name, values = match[1] or match[3], self._typed((match[2] or "").strip('"'))
            if name == "self":
                continue
            op = self._inputs.get(placeholder_key(name), "")
            if position is not None and int(position[1]) < len(self._positions):
                op = self._positions[int(position[1])]
            elif not op and values and isinstance(values[0].expr, str):
                op = values[0].expr
            scope.nodes[name] = Node(name, "input", op, values=values)

    def _typed(self, annotation: str | None) -> tuple[Value, ...]:
        if annotation not in self._values:
            self._values[annotation] = self._parse_type(annotation or "")
        return self._values[annotation]

    def _parse_type(self, text: str) -> tuple[Value, ...]:
        if text.startswith("Sym(") and text.endswith(")"):
            return (Value(expr=self._expression(text[4:-1])),)
        match = _TENSOR.fullmatch(text)
        if match is None:
            return ()
        shape, stride = (
            None if part is None else tuple(map(self._expression, _split(part))) for part in match.groups()[1:3]
        )
        return (Value(_dtype(match[1]), shape, stride, match[4]),)

    def _source(self, comment: str) -> Source | None:
        if comment not in self._sources:
            match = _FILE.search(comment)
            found = [frames.frame(match[1], int(match[2]), match[3], match[4])] if match else []
            self._sources[comment] = frames.users_frame(found)
        return self._sources[comment]


def _open(scopes: list[_Scope], scope: _Scope) -> None:
    while len(scopes) > 1 and (scopes[-1].indent >= scope.indent or len(scopes) >= MAX_NESTING):
        scopes.pop()
    if scopes:
        scopes[-1].children[scope.name] = scope
    scopes.append(scope)


def _continued(first: str, lines: Iterator[str], is_open: bool) -> Iterator[str]:
    """The lines of a statement that torch spread over several."""
    yield first
    for line in map(str.strip, lines) if is_open else ():
        yield line
        if line.startswith((")", "]")):
            return


def _reads(args: str, scope: _Scope) -> tuple[str, ...]:
    nodes = scope.nodes
    return tuple({nodes[word].name: None for word in _WORD.findall(args) if word in nodes})


def _operation(code: str, scope: _Scope) -> tuple[NodeKind, str, str]:
    """The kind, the op and the arguments of a node, spelled as in a live recording."""
    call = _CALL.fullmatch(code)
    if call is None:
        return ("constant", code[5:], "") if re.fullmatch(r"self\.[\w.]+", code) else ("op", *_operator(code))
    target, args = call[1], call[2].replace(" = ", "=")
    owner, _, method = target.partition(".")
    if owner in scope.nodes and method:
        return "op", method, f"{owner}, {args}" if args else owner
    for printed, spelled in _SPELLINGS:
        if target.startswith(printed):
            return "op", spelled + target.removeprefix(printed), args
    return "op", target if method or "_" in target else f"builtins.{target}", args


def _operator(code: str) -> tuple[str, str]:
    match _syntax(code):
        case ast.Expr(ast.BinOp(left, op, right) | ast.Compare(left, [op], [right])) if type(op) in _OPERATORS:
            return f"operator.{_OPERATORS[type(op)]}", _joined(left, right)
        case ast.Expr(ast.UnaryOp(sign, operand)):
            return f"operator.{_OPERATORS[type(sign)]}", _joined(operand)
        case ast.Expr(ast.Subscript(owner, key)):
            return "operator.getitem", _joined(owner, key)
        case ast.Expr(ast.Attribute(owner, attribute)):
            return "builtins.getattr", _joined(owner, ast.Constant(attribute))
    return "", code


def _mutation(code: str) -> tuple[NodeKind, str, str]:
    match _syntax(code):
        case ast.Assign([ast.Subscript(owner, key)], value):
            return "op", "operator.setitem", _joined(owner, key, value)
        case ast.AugAssign(target, op, value):
            return "op", f"operator.i{_OPERATORS[type(op)].rstrip('_')}", _joined(target, value)
    return "op", "", code


def _syntax(code: str) -> ast.stmt | None:
    try:
        return ast.parse(code).body[0] if len(code) <= MAX_ARGUMENT_TEXT and code.count("(") < 150 else None
    except (SyntaxError, ValueError, IndexError, RecursionError, MemoryError):
        return None


def _joined(*parts: ast.expr) -> str:
    try:
        return ", ".join(map(ast.unparse, parts))
    except (RecursionError, ValueError):
        return ""


def _split(text: str) -> Iterator[str]:
    """At the commas that are in no bracket."""
    item, depth = [], 0
    for piece in text.split(",") if text.strip() else ():
        item.append(piece)
        depth += piece.count("(") - piece.count(")")
        if depth <= 0:
            yield ",".join(item).strip()
            item, depth = [], 0


def _dtype(short: str) -> str:
    match = re.fullmatch(r"(bf|f|i|u|c)(\d+)(\w*)", short)
    if match is None:
        return "torch.bool" if short == "b8" else short
    return f"torch.{_FAMILIES[match[1]]}{match[2]}{'_' * bool(match[3])}{match[3]}"
