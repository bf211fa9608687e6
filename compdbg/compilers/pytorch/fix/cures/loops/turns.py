"""Makes the body of a loop over a tensor or a range into a function, which a helper then runs for each turn."""

import ast
import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from compdbg.compilers.pytorch.fix.case import Case, Line
from compdbg.compilers.pytorch.fix.change import Change
from compdbg.compilers.pytorch.fix.comments import indented
from compdbg.compilers.pytorch.fix.cures.terms import Terms, lengths_as_sizes, stored_in
from compdbg.compilers.pytorch.fix.source import SourceFile
from compdbg.compilers.pytorch.judge.statements import nodes_of

_LEAVING = ast.Break | ast.Continue | ast.Return | ast.Yield | ast.YieldFrom | ast.Await | ast.Global | ast.Nonlocal


class _Item(NamedTuple):
    """One variable of a loop."""

    name: str
    sequence: str
    """The tensor whose rows it takes."""
    is_number: bool = False

    @property
    def parameter(self) -> str:
        """A number comes as a tensor of one element."""
        return f"{self.name}_as_index" if self.is_number else self.name

    @property
    def rows(self) -> str:
        return f"{self.sequence}[:, None]" if self.is_number else self.sequence


class LoopHelper(NamedTuple):
    """A helper that runs the turns of a loop."""

    name: str
    source: str
    """Its definition, with a gap for its name."""
    is_in_order: bool
    """Only then can a turn hand a state to the next, or know its own number."""


def as_turns(case: Case, helper: LoopHelper) -> Iterator[tuple[Line, Change]]:
    """For each loop on the finding's line."""
    if (line := case.line_at(case.finding.source)) is None or line.file.indent_of(line.statement) is None:
        return
    file, terms = line.file, Terms(case, line)
    helper, turn = helper._replace(name=file.fresh_name(helper.name)), file.fresh_name("turn")
    if isinstance(line.statement, ast.For):
        changes = [_for_statement(file, terms, line.statement, helper, turn)]
    else:
        lists = (node for node in nodes_of(line.statement) if isinstance(node, ast.ListComp))
        changes = [_comprehension(line, terms, node, helper, turn) for node in lists]
    for change in filter(None, changes):
        yield line, file.with_shared_helper(helper.source.format(helper.name)) + change + Change(folds=True)


def _for_statement(file: SourceFile, terms: Terms, loop: ast.For, helper: LoopHelper, turn: str) -> Change | None:
    items = _items(file, terms, loop.target, loop.iter)
    if not items or loop.orelse or any(isinstance(node, _LEAVING) for node in ast.walk(loop)):
        return None
    if any(item.is_number and item.name in stored_in(loop.body) for item in items):
        return None
    own = set(ast.walk(loop))
    outside = [node for node in ast.walk(file.scope_of(loop)) if isinstance(node, ast.Name) and node not in own]
    later = {node.id for node in outside if node.lineno > loop.lineno and isinstance(node.ctx, ast.Load)}
    parameters = {node.arg for node in ast.walk(file.scope_of(loop)) if isinstance(node, ast.arg)}
    bound = parameters | {node.id for node in outside if node.lineno < loop.lineno and isinstance(node.ctx, ast.Store)}
    written, lists, names = _written_to(loop), _appended_to(loop), [item.name for item in items]
    state = [name for name in dict.fromkeys([*stored_in(loop.body), *written]) if name in bound and name not in names]
    # The helper's loop writes to a copy, which its caller and the owner of a row would not see.
    if {*written} - ({*state} - parameters) or ({*stored_in([loop])} - {*state}) & later:
        return None
    if (gathering := _gathering(file, loop, lists, outside)) is None or not (state or lists):
        return None
    starts, change = gathering
    indexed = _indexed(file, items, loop)
    if not helper.is_in_order and (state or _numbers(items, loop, indexed)):
        return None
    change = sum((file.replace(*each) for each in indexed.items()), change)
    results = ", ".join([*state, *(f"*{name}" for name in lists)])
    body = [*_numbers(items, loop, indexed), *map(file.on_one_line, starts), "...", f"return [{results}]"]
    run = f"[{', '.join([*state, *lists])}] = {_called(helper, turn, state, items)}"
    return change + file.with_body_in(loop, _defined(turn, state, items, body)) + file.insert_after(loop, [run])


def _comprehension(line: Line, terms: Terms, made: ast.ListComp, helper: LoopHelper, turn: str) -> Change | None:
    file, (generator, *others) = line.file, made.generators
    items = _items(file, terms, generator.target, generator.iter)
    inner = any(isinstance(it, ast.Lambda | ast.ListComp | ast.GeneratorExp) for it in file.ancestors(made))
    if others or generator.ifs or inner or not items:
        return None
    indexed = _indexed(file, items, made.elt)
    if not helper.is_in_order and _numbers(items, made.elt, indexed):
        return None
    body = [*_numbers(items, made.elt, indexed), f"return [{file.segment_with(made.elt, indexed)}]"]
    defined = file.insert_before(line.statement, [_defined(turn, [], items, body)])
    joined = _joined(file, made, f"{_called(helper, turn, [], items)}[0]")
    return defined + joined if defined and joined else None


def _items(file: SourceFile, terms: Terms, target: ast.expr, source: ast.expr) -> list[_Item]:
    """Empty unless each variable takes the rows of a tensor or the numbers of a range."""

    def size(node: ast.expr) -> str:
        return file.segment_with(node, lengths_as_sizes(file, terms, node))

    match target, source:
        case ast.Name(name), ast.Call(ast.Name("range"), bounds, []):
            return [_Item(name, f"torch.arange({', '.join(map(size, bounds))}, device='cpu')", True)]
        case _, ast.Call(ast.Name("reversed"), [forwards], []):
            items = _items(file, terms, target, forwards)
            return [item._replace(sequence=f"{item.sequence}.flip(0)") for item in items]
        case ast.Tuple([ast.Name(name), rest]), ast.Call(ast.Name("enumerate"), [counted], []):
            items = _items(file, terms, rest, counted)
            return items and [_Item(name, f"torch.arange({items[0].sequence}.size(0), device='cpu')", True), *items]
        case ast.Tuple(targets), ast.Call(ast.Name("zip"), sources) if len(targets) == len(sources):
            parts = [_items(file, terms, *pair) for pair in zip(targets, sources, strict=True)]
            return [item for part in parts for item in part] if all(parts) else []
        case ast.Name(name), ast.Call(ast.Attribute(tensor, "unbind"), given, named) if _is_tensor(terms, tensor):
            dim = _dim(file, given, named)
            return [_Item(name, f"{file.as_owner(tensor)}.movedim({dim}, 0)")]
        case ast.Name(name), _ if _is_tensor(terms, source):
            return [_Item(name, file.as_owner(source))]
    return []


def _is_tensor(terms: Terms, node: ast.expr) -> bool:
    return bool((term := terms.of(node)) and term.is_tensor)


def _dim(file: SourceFile, given: Sequence[ast.expr], named: Sequence[ast.keyword]) -> str:
    return next(map(file.on_one_line, [*given, *(keyword.value for keyword in named)]), "0")


def _numbers(items: Sequence[_Item], code: ast.AST, indexed: Collection[ast.expr]) -> list[str]:
    """The lines that give it the numbers which it needs other than as indices."""
    gone = {part for node in indexed for part in ast.walk(node)}
    read = {it.id for it in ast.walk(code) if isinstance(it, ast.Name) and type(it.ctx) is ast.Load and it not in gone}
    return [f"{item.name} = {item.parameter}.item()" for item in items if item.is_number and item.name in read]


def _indexed(file: SourceFile, items: Sequence[_Item], code: ast.AST) -> dict[ast.expr, str]:
    """Other text for each `x[:, t]`. torch can neither train nor save a `scan` that selects by a number."""
    numbers = {item.name: item.parameter for item in items if item.is_number}
    found: dict[ast.expr, str] = {}
    for node in (node for node in ast.walk(code) if isinstance(node, ast.Subscript)):
        indices = [*map(ast.unparse, getattr(node.slice, "elts", [node.slice]))]
        picked = [(dim, index) for dim, index in enumerate(indices) if index != ":"]
        # New dimensions behind the index are added afterwards.
        widens = type(node.ctx) is ast.Load and {index for _, index in picked[1:]} == {"None"}
        rest = f"[{', '.join(it for dim, it in enumerate(indices) if dim != picked[0][0])}]" if widens else ""
        step = re.fullmatch(r"(\w+)( [+-] \d+)?", picked[0][1]) if len(picked) == 1 or widens else None
        owner = next(file.ancestors(node))
        if step and step[1] in numbers and not isinstance(owner, ast.Subscript) and _is_path(node.value):
            rows = file.as_owner(node.value) + (f".movedim({picked[0][0]}, 0)" if picked[0][0] else "")
            found[node] = f"{rows}[{numbers[step[1]]}{step[2] or ''}]{'[0]' * isinstance(node.ctx, ast.Load)}{rest}"
    return found


def _is_path(node: ast.expr) -> bool:
    return all(isinstance(part, ast.Name | ast.Attribute | ast.Load) for part in ast.walk(node))


def _defined(turn: str, state: Sequence[str], items: Sequence[_Item], body: Sequence[str]) -> str:
    parameters = [*state, *(item.parameter for item in items)]
    return "\n".join([f"def {turn}({', '.join(parameters)}):", *map(indented, body)])


def _called(helper: LoopHelper, turn: str, state: Sequence[str], items: Sequence[_Item]) -> str:
    carried = [f"[{', '.join(state)}]"] if helper.is_in_order else []
    return f"{helper.name}({', '.join([turn, *carried, *(item.rows for item in items)])})"


def _written_to(loop: ast.For) -> list[str]:
    """The variables whose tensors it changes in place."""
    stores = (node for node in ast.walk(loop) if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store))
    updates = (node.target for node in ast.walk(loop) if isinstance(node, ast.AugAssign))
    return [ast.unparse(target).partition("[")[0] for target in (*stores, *updates)]


def _appended_to(loop: ast.For) -> list[str]:
    """The lists that get one element in each turn."""
    lists = []
    for statement in loop.body:
        match statement:
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), "append"), [_])):
                lists.append(name)
    return lists


def _gathering(
    file: SourceFile, loop: ast.For, lists: Sequence[str], outside: Sequence[ast.Name]
) -> tuple[list[ast.stmt], Change] | None:
    """The statements that make the lists, which move into the turn, and the edits for their being tensors after it.

    None unless each starts empty, and is then only appended to and joined.
    """
    if sorted(it.id for it in ast.walk(loop) if isinstance(it, ast.Name) and it.id in lists) != sorted({*lists}):
        return None
    starts: dict[ast.stmt, None] = {}
    change = Change()
    for name in (name for name in outside if name.id in lists):
        statement = file.statement_of(name)
        if name.lineno > loop.lineno and (joined := _joined(file, name, name.id)):
            change += joined
        elif name.lineno < loop.lineno and _makes_only(statement, lists):
            starts[statement] = None
        else:
            return None
    siblings = {next(file.ancestors(it)) for it in (loop, *starts)}
    if len(siblings) > 1 or sorted(stored_in(starts)) != sorted(lists):
        return None
    return [*starts], sum((file.overwrite(start, "") for start in starts), change)


def _makes_only(statement: ast.stmt, lists: Sequence[str]) -> bool:
    if not isinstance(statement, ast.Assign | ast.AnnAssign) or statement.value is None:
        return False
    values = statement.value.elts if isinstance(statement.value, ast.Tuple) else [statement.value]
    names = stored_in([statement])
    return {*names} <= {*lists} and [*map(ast.unparse, values)] == ["[]"] * len(names)


def _joined(file: SourceFile, pieces: ast.expr, stacked: str) -> Change | None:
    """For the call of `torch.stack` or `torch.cat` round some pieces, which `stacked` has along its first dimension."""
    match next(file.ancestors(pieces)):
        case ast.Call(callee, [first, *given], named) as call if first is pieces and len([*given, *named]) < 2:
            name, dim = ast.unparse(callee), _dim(file, given, named)
        case _:
            return None
    moved = stacked if dim == "0" else f"{stacked}.movedim(0, {dim}).contiguous()"
    if name == "torch.cat" and dim.isdigit():
        return file.replace(call, f"{moved}.flatten({dim}, {int(dim) + 1})")
    return file.replace(call, moved) if name == "torch.stack" else None
