"""Finds the parts of a program that can be held against each other before and after a patch, and marks them.

A patch may change how a compiled function is called, as when it pads the arguments and cuts the result, or takes a
`print` out of the function and puts it behind the call. Then the function's own calls differ, and rightly so. What has
to stay the same is the user's code round the call:

| Unit | Where | Its inputs | Its result |
|---|---|---|---|
| An expression | The rest of the statement is unchanged | The arguments that both versions have | Its value |
| A region | Statements on the call's variables changed too | The variables that it reads | Those that it sets |
| A function | It was compiled, and no longer is | Its arguments | Its result |
"""

from __future__ import annotations

import ast
import copy
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from compdbg.compilers.pytorch.judge.patch import PatchedFile
from compdbg.compilers.pytorch.judge.sites import at_site, end_of, is_compile, parts_of
from compdbg.compilers.pytorch.judge.statements import (
    DEFINITIONS,
    Alignment,
    Block,
    blocks_of,
    counterpart,
    first_line,
    nodes_of,
)
from compdbg.model import Source
from compdbg.model.site import Site

PREFIX, MARKS = "_compdbg_", ("expression", "region", "function", "returned", "kept")
"""The names of the builtins that the marks call."""
Versions = tuple[Block, Block]
"""Some statements before a patch, and after it."""
_COPY = f"""
def {PREFIX}copy():
    goes_on = False
    for _ in (0,):
        goes_on = True
    return {PREFIX}kept(locals())
"""
"""A region's statements go to the top of this loop, where they can `continue` or `break`."""
_UNMOVABLE = (ast.Yield, ast.YieldFrom, ast.Await, ast.NamedExpr, ast.Global, ast.Nonlocal)


@dataclass(frozen=True)
class _Expression:
    label: str
    versions: tuple[ast.expr, ast.expr]
    holes: dict[str, tuple[list[ast.expr], list[ast.expr]]]
    """For each input, the nodes that stand for it in each version."""


@dataclass(frozen=True)
class _Region:
    label: str
    versions: Versions
    outputs: tuple[str, ...]
    arguments: list[tuple[ast.expr, ast.expr]]
    """The call's arguments that both versions compute alike from what is there before them. They count as inputs."""
    call: tuple[ast.expr, ast.expr] | None
    """The expression round the call, whose value is the result where no variable is."""
    is_followed: bool
    """Its block has more statements, which a `continue` or a `break` would skip."""


def marked(file: PatchedFile, sites: Iterable[Site], after: bool, uncompiled: Mapping[int, str]) -> ast.Module:
    """The text on one side of a patch, in which the units round these calls call the `MARKS`.

    `uncompiled` has the names of the functions that only the old text compiles, by their first lines there. They are
    marked on both sides, since the old program may call them uncompiled too, as a trainer does to evaluate.
    """
    aligned = Alignment(file.old, file.new)
    units: list[_Expression | _Region] = []
    taken: set[ast.AST] = set()
    for site in sorted({site for site in sites if site.source.file == file.name}, key=lambda site: site.end or (0, 0)):
        calls = [it for it in at_site(aligned.old, site) if isinstance(it, ast.Call) and not is_compile(it)]
        label = str(Source(file.name, site.source.line))
        label += f" ({count + 1})" if (count := sum(unit.label.partition(" (")[0] == label for unit in units)) else ""
        unit = _unit(aligned, calls[0], label) if len(calls) == 1 else None
        nodes = {node for version in unit.versions for node in _nodes(version)} if unit else set()
        if unit and taken.isdisjoint(nodes) and not any(map(_is_unmovable, nodes)):
            units.append(unit)
            taken |= nodes
    functions = (node for node in ast.walk(aligned.old) if isinstance(node, ast.FunctionDef))
    watched = {old: uncompiled[first_line(old)] for old in functions if first_line(old) in uncompiled}
    plain = {aligned.partner(old) if after else old: name for old, name in watched.items()}
    tree = aligned.new if after else aligned.old
    for unit in units:
        (_mark_expression if isinstance(unit, _Expression) else _mark_region)(tree, unit, after)  # type: ignore[arg-type]
    for new, name in plain.items():
        if isinstance(new, ast.FunctionDef):
            new.decorator_list.append(ast.copy_location(_call("function", ast.Constant(name)), new))
    return ast.fix_missing_locations(tree)


def _nodes(code: ast.AST | Block) -> Iterator[ast.AST]:
    parts = [code] if isinstance(code, ast.AST) else code
    return (node for part in parts for node in ast.walk(part) if isinstance(node, ast.expr | ast.stmt))


def _is_unmovable(node: ast.AST) -> bool:
    return isinstance(node, _UNMOVABLE) or getattr(node, "id", None) in ("super", "locals", "vars")


def _unit(aligned: Alignment, call: ast.Call, label: str) -> _Expression | _Region | None:
    old = next(it for it in ast.walk(aligned.old) if isinstance(it, ast.stmt) and call in nodes_of(it))
    new = aligned.partner(old)
    versions = counterpart(old, new, call) if new else None
    blocks = next((pair for pair in aligned.blocks if old in pair[0]), None)
    region = _region(aligned, blocks, old, call) if blocks and not blocks_of(old) else None
    if blocks and region and (versions is None or max(map(len, region)) > 1):
        outputs, is_followed = _outputs(aligned, region, old), region[0][-1] is not blocks[0][-1]
        return _Region(label, region, outputs, _arguments(call, region), versions, is_followed)
    return versions and _Expression(label, versions, _holes(call, *versions))


def _holes(call: ast.Call, old: ast.expr, new: ast.expr) -> dict[str, tuple[list[ast.expr], list[ast.expr]]]:
    """Two arguments with one text may have two values, unless they are plain variables."""
    holes: dict[str, tuple[list[ast.expr], list[ast.expr]]] = {}
    outermost = [part for it in ast.walk(new) if isinstance(it, ast.Call) for part in parts_of(it)]
    free = [node for node in (*outermost, *_nodes(new)) if isinstance(node, ast.expr)]
    labels = [f"args[{at}]" for at in range(len(call.args))] + [it.arg or "kwargs" for it in call.keywords]
    inside: set[ast.AST] = set()
    for label, part in zip(labels, parts_of(call), strict=True):
        twin = next((node for node in free if node not in inside and ast.dump(node) == ast.dump(part)), None)
        if twin is not None and not isinstance(part, ast.Name):
            holes[label] = [part], [twin]
            inside.update(ast.walk(part), ast.walk(twin))
    bound = _names(_nodes([old, new]), ast.Store) | {it.arg for it in ast.walk(new) if isinstance(it, ast.arg)}  # type: ignore[list-item]
    read = [[it for it in _nodes(version) if isinstance(it, ast.Name) and it not in inside] for version in (old, new)]
    for name in dict.fromkeys(node.id for side in read for node in side if node.id not in {*bound, *holes}):
        before, after = ([node for node in side if node.id == name] for side in read)
        holes[name] = [*before], [*after]
    return holes


def _names(nodes: Iterable[ast.AST], context: Any = ast.expr_context) -> set[str]:
    return {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, context)}


def _region(aligned: Alignment, blocks: Versions, site: ast.stmt, call: ast.Call) -> Versions | None:
    """From the first to the last statement that changed, and that shares a variable with the call's own."""
    gaps, callee = _gaps(aligned, blocks, site), ast.dump(call.func)
    beside = next([blocks[1][index] for index in new] for old, new in gaps if blocks[0].index(site) in old)
    own = [site, *(statement for statement in beside if callee in map(ast.dump, _nodes(statement)))]
    variables = _names(_nodes(aligned.old), ast.Store) | _names(_nodes(aligned.new), ast.Store)
    variables |= {node.arg for node in ast.walk(aligned.old) if isinstance(node, ast.arg)}
    shared = (_names(_nodes(own)) & variables) - _names(_nodes(call.func))

    def belongs(statement: ast.stmt) -> bool:
        is_code = not isinstance(statement, DEFINITIONS | ast.Import | ast.ImportFrom)
        return statement in own or (is_code and not shared.isdisjoint(_names(_nodes(statement))))

    # A variable that only one version has, such as a new name for a value, ties in the statements that read it.
    lone = _names(_nodes(blocks[0]), ast.Store) ^ _names(_nodes(blocks[1]), ast.Store)
    for statement in (blocks[at][n] for gap in gaps for at in (0, 1) for n in gap[at]):
        shared |= _names(_nodes(statement), ast.Store) & lone if belongs(statement) else set()
    gaps = [gap for gap in gaps if any(belongs(blocks[at][n]) for at in (0, 1) for n in gap[at])]
    found = []
    for side, block in enumerate(blocks):
        first, last = gaps[0][side], gaps[-1][side]
        start = next((index for index in first if belongs(block[index])), first.stop)
        stop = next((index + 1 for index in reversed(last) if belongs(block[index])), last.start)
        found.append(block[start:stop])
    has_definition = any(isinstance(statement, DEFINITIONS) for version in found for statement in version)
    return (found[0], found[1]) if all(found) and not has_definition else None


def _gaps(aligned: Alignment, blocks: Versions, site: ast.stmt) -> list[tuple[range, range]]:
    """In both versions, the positions between the statements that are unchanged. The site counts as changed."""
    old, new = blocks
    anchors = [(-1, -1)]
    for index, statement in enumerate(old):
        partner = aligned.paired.get(statement)
        if partner and statement is not site and ast.dump(partner) == ast.dump(statement):
            anchors.append((index, new.index(partner)))
    pairs = itertools.pairwise([*anchors, (len(old), len(new))])
    return [(range(start[0] + 1, stop[0]), range(start[1] + 1, stop[1])) for start, stop in pairs]


def _arguments(call: ast.Call, region: Versions) -> list[tuple[ast.expr, ast.expr]]:
    set_within = _names(_nodes([*region[0], *region[1]]), ast.Store)
    found = []
    for part in parts_of(call):
        twins = [node for node in _nodes(region[1]) if isinstance(node, ast.expr) and ast.dump(node) == ast.dump(part)]
        is_computed = not isinstance(part, ast.Name | ast.Constant)
        if is_computed and len(twins) == 1 and set_within.isdisjoint(_names(_nodes(part))):
            found.append((part, twins[0]))
    return found if len({twin for _, twin in found}) == len(found) else []


def _outputs(aligned: Alignment, region: Versions, site: ast.stmt) -> tuple[str, ...]:
    """The variables that the region sets, and that the call gives, later code reads or the next round starts from."""
    set_by = [_names(_nodes(version), ast.Store) for version in region]
    later = []
    for tree, version in zip((aligned.old, aligned.new), region, strict=True):
        scopes: list[ast.AST] = [
            it for it in ast.walk(tree) if isinstance(it, DEFINITIONS) and version[0] in ast.walk(it)
        ]
        rest = (node for node in _nodes((scopes or [tree])[-1]) if node.lineno > end_of(version[-1])[0])  # type: ignore[attr-defined]
        later.append(_names(rest, ast.Load))
    kept = _names(nodes_of(site), ast.Store) | set(_inputs(region[0]))
    return tuple(sorted(((set_by[0] | set_by[1]) & later[0] & later[1]) | (set_by[0] & set_by[1] & kept)))


def _inputs(statements: Block) -> list[str]:
    """The names that may be read before they are set."""
    found: list[str] = []
    known: set[str] = set()
    for statement in statements:
        is_sure = isinstance(statement, ast.Assign | ast.AnnAssign)
        read = _names(_nodes(statement), ast.Load if is_sure else ast.expr_context)
        found += sorted(read - known)
        known |= read | _names(_nodes(statement), ast.Store)
    return found


def _call(method: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(PREFIX + method, ast.Load()), list(arguments), [])


def _parameters(names: Sequence[str]) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


class _Replacing(ast.NodeTransformer):
    def __init__(self, replacements: dict[Any, Any]) -> None:
        self._replacements = replacements

    def visit(self, node: ast.AST) -> Any:
        return self._replacements[node] if node in self._replacements else self.generic_visit(node)


def _mark_expression(tree: ast.Module, unit: _Expression, after: bool) -> None:
    """`f(x, g())` becomes `expression(label, lambda a, b, c: a(b, c), {"f": f, "x": x, "args[1]": g()})`."""
    version = unit.versions[after]
    ordered = [(label, nodes) for label, nodes in unit.holes.items() if nodes[after]]
    extras: Any = tuple(label for label, nodes in ordered if not all(nodes))
    names = [f"_input_{at}" for at in range(len(ordered))]
    stand_ins = {
        node: ast.copy_location(ast.Name(name, ast.Load()), node)
        for name, (_, nodes) in zip(names, ordered, strict=True)
        for node in nodes[after]
    }
    given = ast.Dict([ast.Constant(label) for label, _ in ordered], [nodes[after][0] for _, nodes in ordered])
    function = ast.Lambda(_parameters(names), ast.Constant(None))
    _Replacing(
        {
            version: ast.copy_location(
                _call("expression", ast.Constant(unit.label), function, given, ast.Constant(extras)), version
            )
        }
    ).visit(tree)
    function.body = _Replacing(stand_ins).visit(version)


def _mark_region(tree: ast.Module, unit: _Region, after: bool) -> None:
    """The statements run where they stand, within a `with`. A function above them has a copy, for other inputs."""
    computed = []
    for at, versions in enumerate(unit.arguments):
        node, name = versions[after], f"argument_{at}_of_the_call"
        _Replacing({node: ast.copy_location(ast.Name(name, ast.Load()), node)}).visit(tree)
        computed.append(ast.copy_location(ast.Assign([ast.Name(name, ast.Store())], node), node))
    statements, inputs = list(unit.versions[after]), _inputs(unit.versions[after])
    kept = unit.outputs
    if unit.call and not kept:
        node, kept = unit.call[after], ("value_of_the_call",)
        _Replacing({node: ast.copy_location(ast.NamedExpr(ast.Name(kept[0], ast.Store()), node), node)}).visit(tree)
    names, outputs = (ast.Constant(tuple(it)) for it in (inputs, kept))  # type: ignore[arg-type]
    function: Any = ast.parse(_COPY).body[0]
    for part in _nodes(function):
        ast.copy_location(part, statements[0])
    function.args, function.body[1].body[:0] = _parameters(inputs), copy.deepcopy(statements)
    function.body[2].value.args.append(ast.Constant((*kept, "goes_on") if unit.is_followed else kept))  # type: ignore[arg-type]
    for part in _nodes(statements):
        if isinstance(part, ast.Return) and part.value:
            part.value = _call("returned", part.value)
    opening = _call("region", ast.Constant(unit.label), ast.Name(function.name, ast.Load()), names, outputs)
    block = ast.copy_location(ast.With([ast.withitem(opening)], statements), statements[0])
    _Replacing({**dict.fromkeys(statements), statements[0]: [*computed, function, block]}).visit(tree)
