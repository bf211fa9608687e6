"""Sketches a reproducer from the user's own function, for faults that its graph does not hold, as in tracing."""

import ast
import copy
import re
import sys
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from compdbg.compilers.pytorch.facts.invocations import invocation
from compdbg.compilers.pytorch.facts.spelling import UnwritableError, constant, is_device, is_dtype
from compdbg.compilers.pytorch.reproduce.goal import Goal
from compdbg.compilers.pytorch.reproduce.script import MAX_CALLS, Body, Sketch
from compdbg.formats.privacy.outline import imports_of
from compdbg.model import Call, Compile, Run, Source
from compdbg.shapes import Scalar, variables
from compdbg.shapes.syntax import module_in

_PATCH = re.compile(r"torch\.(?:_(?:inductor|functorch|decomp)\.|fx\.|library\.|backends\.|set_(?:float32|default))")
_ASSIGNABLE = re.compile(r"[A-Za-z_]\w*(?:\.[A-Za-z_]\w*|\[\d+\]|\['\w+'\])*", re.ASCII)
_MOVES = ("to", "cuda", "cpu", "half", "bfloat16", "float", "double", "eval")
_USUAL = {
    "torch": "import torch",
    "nn": "from torch import nn",
    "F": "import torch.nn.functional as F",
    "math": "import math",
}
"""For a notebook, of which a recording keeps only the cells that were traced."""


@dataclass(frozen=True)
class _Material:
    statements: tuple[ast.stmt, ...]
    """The top level of the user's files, and after it whatever has to be lifted there."""
    patches: frozenset[int]
    """The positions of the statements that change torch."""
    function: ast.FunctionDef
    constructor: ast.expr | None
    backend: str | None
    calls: tuple[Call, ...]
    states: tuple[Mapping[str, Scalar], ...]
    """For each call, the attributes and globals that have to be set before it."""
    placement: str
    """What moves a new module to the device and the dtype of the recorded one."""


def sketch_from_source(run: Run, goal: Goal) -> Sketch:
    call = goal.call
    first = run.compile_by_id.get(call.compile or "") if call else None
    source = first.source if first else None
    if call is None or first is None or source is None or source.file not in run.files:
        raise UnwritableError("the recording has no source of it")
    own = (file for file in run.files if file == source.file or "-packages" not in file)
    trees = {file: module_in(run.files[file]) or ast.Module([], []) for file in own}
    statements = [each for file in sorted(trees, key=lambda file: file == source.file) for each in trees[file].body]
    function, owner = _find(trees[source.file], source)
    function.decorator_list = [each for each in function.decorator_list if "compile" not in ast.unparse(each)]
    statements += [owner or function] * ((owner or function) not in statements)
    imported = dict(pair for each in statements for pair in imports_of(each))
    patches = frozenset(index for index, each in enumerate(statements) if _is_patch(each, imported))
    backend = (
        first.backend if any(isinstance(s, ast.FunctionDef) and s.name == first.backend for s in statements) else None
    )
    earlier = [each for each in run.calls if each.function == call.function and each.number < call.number]
    calls = (*[each for each in earlier if each.outcome == "compile"][-MAX_CALLS + 1 :], call)
    states: tuple[Mapping[str, Scalar], ...] = ({},) * len(calls)
    closest = run.compile_by_id.get(goal.finding.closest or "") if goal.finding else None
    if closest and closest.call in run.call_by_number and (changed := _changed_state(goal, closest)):
        # The same inputs twice, so that nothing else can be why it recompiles.
        calls, states = (run.call_by_number[closest.call or 0],) * 2, changed
    constructor = _constructor(owner, function, statements) if owner else None
    placement = _placement(first) if owner and any("Module" in ast.unparse(each) for each in owner.bases) else ""
    material = _Material(tuple(statements), patches, function, constructor, backend, calls, states, placement)
    needed = _needed(material, statements, patches)
    pieces = [*patches, *(_place(index, inner) for index in needed for inner in _inner_statements(statements[index]))]
    return Sketch("statement", (tuple(pieces),), tuple(range(len(calls))), partial(_body, material))


def _placement(compile: Compile) -> str:
    """From the weights that the graph was given, wherever the program moved them."""
    weights = [
        each
        for node in compile.graph.nodes
        if node.kind == "input" and node.op.startswith("self.")
        for each in node.values
    ]
    devices = {each.device for each in weights if each.shape and is_device(each.device)}
    dtypes = {each.dtype for each in weights if each.shape and is_dtype(each.dtype) and "float" in str(each.dtype)}
    given = [f'"{each}"' for each in devices if len(devices) == 1 and each != "cpu"]
    given += [str(each) for each in dtypes if len(dtypes) == 1 and each != "torch.float32"]
    return f".to({', '.join(given)})" if given else ""


def _changed_state(goal: Goal, closest: Compile) -> tuple[Mapping[str, Scalar], ...]:
    """The values before and after, where a recompile is for attributes or globals, which no argument carries."""
    if goal.kind != "recompile" or goal.compile is None or goal.guard is None or goal.guard.kind != "value":
        return ()
    both = (closest.state, goal.compile.state)
    names = [name for name in variables(goal.guard.expr or 0) if all(name in each for each in both)]
    names = [name for name in names if _ASSIGNABLE.fullmatch(name) and not name.endswith(".training")]
    return tuple({name: each[name] for name in names} for each in both) if names else ()


def _find(tree: ast.Module, source: Source) -> tuple[ast.FunctionDef, ast.ClassDef | None]:
    for parent in ast.walk(tree):
        for node in ast.iter_child_nodes(parent):
            if isinstance(node, ast.FunctionDef) and source.line in (
                node.lineno,
                *(d.lineno for d in node.decorator_list),
            ):
                return node, parent if isinstance(parent, ast.ClassDef) else None
    raise UnwritableError("the recording's source does not define it with `def`")


def _constructor(owner: ast.ClassDef, function: ast.FunctionDef, statements: Sequence[ast.stmt]) -> ast.expr:
    """The user's own call of the class, and from that the method."""
    calls = (node for each in statements for node in ast.walk(each) if isinstance(node, ast.Call))
    made = next(
        (each for each in calls if ast.unparse(each.func) == owner.name), ast.Call(ast.Name(owner.name), [], [])
    )
    return made if function.name in ("forward", "__call__") else ast.Attribute(made, function.name)


def _is_patch(statement: ast.stmt, imported: Mapping[str, str]) -> bool:
    match statement:
        case ast.Assign([ast.Attribute() | ast.Subscript() as subject]) | ast.Expr(ast.Call(subject)):
            subjects: Sequence[ast.expr] = [subject]
        case ast.FunctionDef():
            subjects = statement.decorator_list
        case _:
            subjects = []
    paths = (re.sub(r"^\w+", lambda root: imported.get(root[0], "?"), ast.unparse(each)) for each in subjects)
    return any(_PATCH.match(path) for path in paths)


def _binds(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return {statement.name}
    if isinstance(statement, ast.Assign | ast.AnnAssign):
        return {
            node.id for node in ast.walk(statement) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
        }
    return {name for name, _ in imports_of(statement)}


def _reads(node: ast.AST) -> set[str]:
    """The global names that it may read."""
    if isinstance(node, ast.Name):
        return {node.id} if not isinstance(getattr(node, "ctx", None), ast.Store) else set()
    found = {name for child in ast.iter_child_nodes(node) for name in _reads(child)}
    if isinstance(node, ast.FunctionDef | ast.Lambda):
        inner = list(ast.walk(node))
        found -= {each.arg for each in inner if isinstance(each, ast.arg)}
        found -= {each.id for each in inner if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)}
    return found


def _needed(material: _Material, statements: Sequence[ast.stmt], patches: frozenset[int]) -> list[int]:
    """The positions of the statements that the function needs. Of two that bind a name, the later one counts."""
    binders: dict[str, int] = {}
    for index, statement in enumerate(statements):
        # A name that is imported from another of the user's files is defined there.
        known = {name for name, path in imports_of(statement) if name in binders and not _is_available(path)}
        binders.update(dict.fromkeys(_binds(statement) - known, index))
    roots = _reads(material.constructor) if material.constructor else {material.function.name}
    found = list(dict.fromkeys([*patches, *(binders[name] for name in (*roots, material.backend) if name in binders)]))
    for index in found:
        found += [i for i in {binders[name] for name in _reads(statements[index]) if name in binders} if i not in found]
        moved = (
            at for at, each in enumerate(statements) if at > index and _moved_by(each) in _binds(statements[index])
        )
        found += [at for at in moved if at not in found]
    return sorted(found)


def _moved_by(statement: ast.stmt) -> str | None:
    """The name of the module that a statement such as `model.cuda().half()` moves."""
    node = statement.value if isinstance(statement, ast.Expr) else None
    while isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in _MOVES:
        if isinstance(node := node.func.value, ast.Name):
            return node.id
    return None


def _is_available(path: str) -> bool:
    """sympy comes with torch."""
    return path.partition(".")[0] in (*sys.stdlib_module_names, "torch", "sympy")


def _inner_statements(statement: ast.stmt) -> Iterator[ast.stmt]:
    functions = (node for node in ast.walk(statement) if isinstance(node, ast.FunctionDef))
    inner = (node for each in functions for node in ast.walk(each) if isinstance(node, ast.stmt) and node is not each)
    return iter(dict.fromkeys(inner))


def _place(index: int, statement: ast.stmt) -> tuple[int, int, int]:
    return index, statement.lineno, statement.col_offset


def _cut(index: int, statement: ast.stmt, kept: set[Hashable]) -> ast.stmt:
    statement = copy.deepcopy(statement)
    gone = {id(each) for each in _inner_statements(statement) if _place(index, each) not in kept}
    for node in ast.walk(statement):
        for field in ("body", "orelse", "finalbody"):
            block = getattr(node, field, None)
            if isinstance(block, list) and block:
                block[:] = [each for each in block if id(each) not in gone] or [ast.Pass()] * (field != "orelse")
    return statement


def _body(material: _Material, pieces: Sequence[Hashable], calls: Sequence[int]) -> Body:
    kept = set(pieces)
    statements = [_cut(index, each, kept) for index, each in enumerate(material.statements)]
    needed = [statements[index] for index in _needed(material, statements, material.patches & kept)]
    used = {name for each in (*needed, material.constructor) if each for name in _reads(each)}
    imports, definitions = [], []
    for statement in needed:
        if not isinstance(statement, ast.Import | ast.ImportFrom):
            definitions.append(ast.unparse(statement))
            continue
        wanted = [pair for pair in zip(statement.names, imports_of(statement), strict=True) if pair[1][0] in used]
        if missing := [path for _, (_, path) in wanted if not _is_available(path)]:
            raise UnwritableError(f"its source needs {missing[0][:80]}")
        statement.names = [alias for alias, _ in wanted]
        imports.append(ast.unparse(statement))
    bound = {name for each in needed for name in _binds(each)}
    imports += [line for name, line in _USUAL.items() if name in used - bound]
    target = material.function.name
    if material.constructor is not None:
        mode = ".eval()" * (
            material.calls[-1].values.get("training") is False and isinstance(material.constructor, ast.Call)
        )
        made_by = material.constructor
        instance, method = (made_by.value, f".{made_by.attr}") if isinstance(made_by, ast.Attribute) else (made_by, "")
        definitions.append(f"target = {ast.unparse(instance)}{material.placement}{mode}{method}")
        target = "target"
    positional = [each.arg for each in (*material.function.args.posonlyargs, *material.function.args.args)]
    made = [
        invocation(material.calls[i], positional[material.constructor is not None :], frozenset(bound)) for i in calls
    ]
    owner = "target" if isinstance(material.constructor, ast.Call) else "target.__self__"
    for position, index in enumerate(calls):
        state = material.states[index].items()
        assignments = [f"{re.sub(r'^self(?=[.[])', owner, name)} = {constant(value)}" for name, value in state]
        made[position] = made[position]._replace(setup=[*assignments, *made[position].setup])
    imports += ["import types"] * any("types.SimpleNamespace(" in each.arguments for each in made)
    return Body(imports, "\n\n\n".join(definitions), target, made, len(kept), material.backend)
