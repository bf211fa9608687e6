"""Turns a branch on a tensor's value into an op, so that the graph stays whole."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from compdbg.compilers.pytorch.fix.case import Case, Line
from compdbg.compilers.pytorch.fix.change import Change, Loss
from compdbg.compilers.pytorch.fix.comments import Comments, indented
from compdbg.compilers.pytorch.fix.cures.effects import is_logging, only_when_eager
from compdbg.compilers.pytorch.fix.cures.sharing import (
    declared_outside,
    names_outside,
    nodes_from,
    reads_its_frame,
    tells_a_copy,
)
from compdbg.compilers.pytorch.fix.cures.terms import Term, Terms, lengths_as_sizes, paths_in
from compdbg.compilers.pytorch.fix.source import SourceFile

_INNER_SCOPES = (ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_VIEWS_OF_ONE = ("chunk", "nonzero", "split", "tensor_split", "unbind", "where")
_MAKERS = (
    "clone",
    "full",
    "full_like",
    "new_full",
    "new_ones",
    "new_zeros",
    "ones",
    "ones_like",
    "zeros",
    "zeros_like",
)
_CHOOSE = """def {}(test, yes, no, operands=()):
    # In eager mode, torch.cond would compile its sides for each new size.
    return torch.cond(test, yes, no, operands) if torch.compiler.is_compiling() else (yes if test else no)(*operands)"""
"""For a module that is exported, and that the program may still call itself."""
_Step = ast.Assign | ast.For
"""An assignment to one variable or into its side's own copy, or a loop that carries a value from turn to turn."""


@dataclass(frozen=True)
class _Choice:
    """A branch whose sides are some assignments, after which `results` are what it gives."""

    line: Line
    branch: ast.If | ast.IfExp
    lead: str
    """What stands before the chosen values: `return`, `a, b =` or nothing."""
    bodies: tuple[Sequence[_Step], Sequence[_Step]]
    results: tuple[ast.expr, ast.expr]
    absorbed: Sequence[ast.stmt] = ()
    """The statements after the `if`, where those are its other side."""
    logs: Sequence[ast.stmt] = ()
    """Those of its first side that only log. Eager mode keeps them, under a test of their own."""

    @property
    def comments(self) -> Comments:
        branch, file = self.branch, self.line.file
        if isinstance(branch, ast.IfExp):
            return file.comments_of([branch], [branch.body, branch.test, branch.orelse])
        return file.comments_of([branch, *self.absorbed], [branch.test, *branch.body, *branch.orelse, *self.absorbed])

    def terms(self, case: Case) -> list[Term | None]:
        """None for a side with a loop, or one that writes into a tensor."""
        sides = ((body, [*_assignments(body)], result) for body, result in zip(self.bodies, self.results, strict=True))
        return [Terms(case, self.line).after(steps, end) if steps == [*body] else None for body, steps, end in sides]

    def written(self, text: str) -> Change:
        file = self.line.file
        if isinstance(self.branch, ast.IfExp):
            return file.with_torch() + file.replace(self.branch, text)
        if self.logs:
            logs = only_when_eager(file, f"({file.on_one_line(self.branch.test)})", self.logs, self.comments)
            text = f"{logs}\n{text}"
        return file.with_torch() + file.overwrite(self.branch, text, self.absorbed)


def with_where(case: Case) -> Iterator[Change]:
    """`y = a if test else b`, however it is spelt, becomes `y = torch.where(test, a, b)`.

    Both sides then run, so neither may raise, have an effect, or turn its gradient of zero into NaN. They have the same
    type and shape, since `torch.where` would promote and broadcast in silence.
    """
    if (choice := _choice(case)) is None or any(choice.bodies):
        return
    file, test, terms = choice.line.file, choice.branch.test, Terms(case, choice.line)
    first = terms.of(_without_item(terms, _parts(test)[0]))
    (yes, no), text = choice.terms(case), as_tensor(file, terms, test)
    if not (text and first and yes and no) or first.shape or not (yes.is_tensor and no.is_tensor and yes.dtype):
        return
    if (yes.dtype, yes.shape) != (no.dtype, no.shape) or not (yes.risks | no.risks) <= first.risks:
        return
    is_linear = yes.is_linear and no.is_linear
    if (not is_linear and terms.needs_grad(*choice.results)) or (costs := _what_changes(case, choice)) is None:
        return
    if not is_linear:
        costs += "; no gradient passes here, and if one ever does, the side that is not chosen can turn it into NaN"
    values = [(result, file.segment(result)) for result in choice.results]
    code = f"{choice.lead} {choice.comments.call('torch.where', [(test, text), *values])}".lstrip()
    yield choice.written(code).described(
        f"choose with `torch.where` at {choice.line}", f"both sides are computed in every call{costs}", Loss.A_COPY
    )


def with_cond(case: Case) -> Iterator[Change]:
    """The same becomes `y = torch.cond(test, lambda: a, lambda: b)`, and longer sides become functions.

    Only the chosen side runs, and torch itself rejects sides that have effects or give unlike tensors.
    """
    if (choice := _choice(case)) is None:
        return
    file, terms, asked = choice.line.file, Terms(case, choice.line), choice.branch.test
    test = _with_flags(file, terms, asked)
    is_export = bool(case.compile and case.compile.backend == "export")
    is_symbolic = case.cause == "data_dependent" or (is_export and case.cause == "constraint")
    if test is None and is_symbolic and isinstance(asked, ast.Compare) and terms.of(asked):
        # A number that comes from data is symbolic, as an export's dynamic size is, and so is a test of it.
        test = file.segment_with(asked, lengths_as_sizes(file, terms, asked))
    if test and (costs := _what_changes(case, choice)) is not None:
        copies = [f"{name} = {name}.clone()" for name in _siblings(case, choice)]
        callee, helper = "torch.cond", Change()
        if is_export:
            callee = file.fresh_name("choose")
            helper = file.with_shared_helper(_CHOOSE.format(callee))
        yield (helper + choice.written("\n".join([*copies, _cond(choice, terms, test, callee)]))).described(
            f"choose with `torch.cond` at {choice.line}",
            "both sides must give the same shape and dtype, neither is fused with the code around it, "
            f"and on a GPU Inductor turns CUDA graphs off for this graph{costs}",
            Loss.AN_OPTIMIZATION,
        )


def _siblings(case: Case, choice: _Choice) -> list[str]:
    """`torch.cond` refuses tensors that share memory, as those do that one call of `chunk` or `nonzero` gives."""
    line, terms = choice.line, Terms(case, choice.line)
    read = set(paths_in(*choice.bodies[0], *choice.bodies[1], *choice.results))
    found = []
    for node in ast.walk(line.file.scope_of(line.statement)) if isinstance(choice.branch, ast.If) else ():
        match node:
            case ast.Assign([ast.Tuple(parts)], ast.Call(ast.Attribute(_, op))) if op in _VIEWS_OF_ONE:
                tensors = [ast.unparse(part) for part in parts if terms.one(part).kind == "tensor"]
                found += [name for name in tensors if name in read and name.isidentifier()][1:]
    return [] if tells_a_copy(case, line.file, set(nodes_from(line)), set(found)) else found


def _what_changes(case: Case, choice: _Choice) -> str | None:
    """What either op adds to the cost. None if the program could compute something else with it."""
    line, terms, (yes, no) = choice.line, Terms(case, choice.line), choice.terms(case)
    sides = [*choice.bodies[0], *choice.bodies[1], *choice.results]
    # The backward pass runs a side again, and sends zeros wherever that side sent nothing, as it does from a result
    # that is not used. Further back they become NaN, if that is what the branch guards against.
    if terms.needs_grad(*sides) and not (yes and no and yes.is_tensor):
        return None
    starved = set(paths_in(*sides)) - (yes.flows_to & no.flows_to if yes and no else set())
    starving = [held for path in starved for held in terms.held(path)]
    if any(held.has_history for held in starving):
        return None
    costs = "; compiled code prints nothing there" if choice.logs else ""
    if any(held.kind == "layer" or (held.kind == "tensor" and "float" in held.name) for held in starving):
        costs += "; in training, what only the other side uses gets a gradient of zeros, not None"
    values = [value for result in choice.results for value in getattr(result, "elts", [result])]
    shared = set(paths_in(*(value for value in values if isinstance(value, ast.Name))))
    if yes and no:
        shared = set(yes.aliases | no.aliases)
    if shared:
        costs += "; where a side gave a tensor as it was, it gives a copy"
        if isinstance(choice.branch, ast.IfExp) and not _is_followed(line.file, choice.branch):
            return None
    # The backward pass also tells a result from its copy, if that is written to.
    if shared or terms.needs_grad(*sides):
        shared |= set(paths_in(*(it for node in ast.walk(line.statement) for it in getattr(node, "targets", ()))))
    later = set(nodes_from(line)).difference(*map(ast.walk, sides))
    return None if tells_a_copy(case, line.file, later, shared) else costs


def _is_followed(file: SourceFile, value: ast.expr) -> bool:
    """Whether a value goes only where a write to it would be seen, or into a list that is only ever joined."""
    match user := next(file.ancestors(value)):
        case ast.Return() | ast.BinOp() | ast.Assign([ast.Name()]):
            return True
        case ast.Call(ast.Attribute(ast.Name(name), "append")):
            uses = (it for it in ast.walk(file.scope_of(user)) if getattr(it, "id", getattr(it, "arg", None)) == name)
            return all(_only_gathers(file, use) for use in uses)
    return False


def _only_gathers(file: SourceFile, use: ast.AST) -> bool:
    match next(file.ancestors(use)):
        case ast.Attribute(_, "append"):
            return True
        case ast.Call(callee):
            return ast.unparse(callee) in ("torch.stack", "torch.cat")
    start = file.statement_of(use)
    return isinstance(start, ast.Assign) and len(start.targets) == 1 and not any(paths_in(start.value))


def as_tensor(file: SourceFile, terms: Terms, test: ast.expr, negated: bool = False) -> str | None:
    """A test as one boolean tensor. None if it has a flag of Python's, or a part that an earlier one may protect."""
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        return as_tensor(file, terms, test.operand, not negated)
    test = _without_item(terms, test)
    text = _joined(file, terms, test) if isinstance(test, ast.BoolOp) else file.segment(test)
    term = terms.of(test)
    if text is None or (term and not term.is_tensor):
        return None
    if negated:
        return f"torch.logical_not({text})"
    return f"{file.bracketed(test)} != 0" if term and term.dtype != "bool" else text


def _without_item(terms: Terms, test: ast.expr) -> ast.expr:
    """`x.item()` and `x.item() > 1` without their `.item()`, where a tensor compares just as its number does."""
    match test:
        case ast.Call(ast.Attribute(value, "item"), [], []) if (term := terms.of(value)) and term.is_tensor:
            return test if term.shape else value
        case ast.Compare(left, [_] as operators, [ast.Constant(int() | float() as bound) as right]):
            # Such a number is exact even in `bfloat16` and `int8`, to which torch would round it.
            if bound in (0.5, *range(128)) and (value := _without_item(terms, left)) is not left:
                return ast.copy_location(ast.Compare(value, operators, [right]), test)
    return test


def _joined(file: SourceFile, terms: Terms, test: ast.BoolOp) -> str | None:
    """Every part then runs, so each may raise only what the first would have."""
    first = terms.of(_parts(test)[0])
    for part in map(terms.of, _parts(test)):
        if not (first and part and part.is_tensor and not part.shape and part.risks <= first.risks):
            return None
    joint, comments = f"torch.logical_{type(test.op).__name__.lower()}", file.comments_of([test], test.values)
    joined, *others = parts = [(value, as_tensor(file, terms, value) or "") for value in test.values]
    for other in others:
        joined = (test, comments.call(joint, [joined, other]))
    return joined[1] if all(text for _, text in parts) else None


def _with_flags(file: SourceFile, terms: Terms, test: ast.expr) -> str | None:
    """`torch.cond` also takes a `bool`, so the flags that open a test stay, and still protect what follows them."""
    if not isinstance(test, ast.BoolOp):
        return as_tensor(file, terms, test)
    flags, rest = [], list(test.values)
    while rest[1:] and all((term := terms.of(part)) and not term.is_tensor for part in _parts(rest[0])):
        is_bool = (term := terms.of(rest[0])) is not None and term.dtype == "bool"
        flags.append(file.segment(rest.pop(0)) if is_bool else f"bool({file.segment(rest.pop(0))})")
    if not flags:
        return as_tensor(file, terms, test)
    last = as_tensor(file, terms, rest[0]) if len(rest) == 1 and not isinstance(rest[0], ast.IfExp) else None
    return last and f" {type(test.op).__name__.lower()} ".join([*flags, last])


def _parts(test: ast.expr) -> list[ast.expr]:
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        return _parts(test.operand)
    return [part for value in test.values for part in _parts(value)] if isinstance(test, ast.BoolOp) else [test]


def _cond(choice: _Choice, terms: Terms, test: str, callee: str) -> str:
    file, comments, sides = choice.line.file, choice.comments, list(zip(choice.bodies, choice.results, strict=True))
    if not any(choice.bodies):
        lambdas = [(result, f"lambda: {_fresh(file, terms, result, body)}") for body, result in sides]
        return f"{choice.lead} {comments.call(callee, [(choice.branch.test, test), *lambdas])}".lstrip()
    # A function cannot read an outer variable that it also assigns to, so those are handed in.
    operands = ", ".join(dict.fromkeys(name for body in choice.bodies for name in read_before_assigned(body)))
    names = [file.fresh_name(f"{side}_{choice.branch.lineno}") for side in ("if_true", "if_false")]
    functions = []
    for name, (body, result) in zip(names, sides, strict=True):
        lines = [comments.around(statement, file.segment(statement)) for statement in body]
        lines.append(comments.around(result, f"return {_fresh(file, terms, result, body)}"))
        functions += [f"def {name}({operands}):", *map(indented, lines)]
    given = f", ({operands},)" if operands else ""
    call = f"{choice.lead} {callee}({test}, {', '.join(names)}{given})"
    return "\n".join([*functions, comments.around(choice.branch.test, call)])


def _fresh(file: SourceFile, terms: Terms, result: ast.expr, body: Sequence[_Step]) -> str:
    """Neither side of `torch.cond` may return a tensor that was made outside it.

    Nor can an exported one be saved if it has a constant, as `torch.tensor(0.0)` makes.
    """
    match result:
        case ast.Call(callee, [number], keywords) if ast.unparse(callee) == "torch.tensor":
            if (term := terms.of(number)) and not term.is_tensor and term.dtype in ("bool", "int", "float"):
                return f"torch.full((), {', '.join([file.segment(number), *map(file.on_one_line, keywords)])})"
    if isinstance(result, ast.Tuple):
        return f"({', '.join(_fresh(file, terms, value, body) for value in result.elts)})"
    is_outer = isinstance(result, ast.Name) and result.id not in _assigned(body)
    return f"{file.segment(result)}.clone()" if is_outer else file.segment(result)


def _assignments(body: Sequence[ast.stmt]) -> Iterator[ast.Assign]:
    """Those to variables."""
    nodes = (node for step in body for node in ast.walk(step) if isinstance(node, ast.Assign))
    return (node for node in nodes if not isinstance(node.targets[0], ast.Subscript))


def _assigned(body: Sequence[_Step]) -> list[str]:
    return list(dict.fromkeys(ast.unparse(step.targets[0]) for step in _assignments(body)))


def read_before_assigned(body: Sequence[_Step]) -> Iterator[str]:
    for at, step in enumerate(body):
        unset = set(_assigned(body)).difference(_assigned(body[:at]))
        if isinstance(step, ast.For):
            inner = [*_assignments(step.body)]
            read = [*(it for it in paths_in(*inner) if it not in _assigned(inner)), *paths_in(step.iter)]
            read += read_before_assigned(inner)
        else:
            read = [*paths_in(step.value, *(it for it in step.targets if isinstance(it, ast.Subscript)))]
        yield from (name for name in read if name in unset)


def _choice(case: Case) -> _Choice | None:
    line = case.line_at(case.finding.source)
    if line is None or line.file.indent_of(statement := line.statement) is None:
        return None
    inline = [node for node in ast.walk(statement) if isinstance(node, ast.IfExp)]
    choice = None
    if isinstance(statement, ast.If):
        choice = _of_statement(line, statement, _logs_in(Terms(case, line), statement))
    elif len(inline) == 1 and not hasattr(statement, "body"):
        is_nested = any(isinstance(outer, _INNER_SCOPES) for outer in line.file.ancestors(inline[0]))
        choice = None if is_nested else _Choice(line, inline[0], "", ((), ()), (inline[0].body, inline[0].orelse))
    return None if choice is None or any(map(reads_its_frame, (statement, *choice.absorbed))) else choice


def _logs_in(terms: Terms, statement: ast.If) -> list[ast.stmt]:
    """They will run before the rest of their side, so they may read nothing that it has assigned."""
    assigned: set[str] = set()
    logs = []
    for step in statement.body if terms.is_inert(statement.test) else ():
        logs += [step] if is_logging(terms, step) and assigned.isdisjoint(paths_in(step)) else []
        assigned.update(paths_in(*getattr(step, "targets", ())))
    return logs


def _of_statement(line: Line, statement: ast.If, logs: Sequence[ast.stmt]) -> _Choice | None:
    """Only where each side assigns to the function's own variables, and both return a value or neither does."""
    first_side = [step for step in statement.body if step not in logs]
    returns = isinstance(statement.body[-1], ast.Return)
    absorbed = statements_after(line) if returns and not statement.orelse else []
    yes, no = (_side(body, returns) for body in (first_side, statement.orelse or absorbed))
    if yes is None or no is None or declared_outside(line).intersection(_assigned([*yes[0], *no[0]])):
        return None
    if yes[1] and no[1]:
        return _Choice(line, statement, "return", (yes[0], no[0]), (yes[1], no[1]), absorbed, logs)
    outside = names_outside(line, set(ast.walk(statement)))
    loops = [step for step in (*yes[0], *no[0]) if isinstance(step, ast.For)]
    kept = [name for name in _assigned([*yes[0], *no[0]]) if name in outside]
    # A loop may make no turn, so only the value that it carries can be seen after it.
    inner = [part for loop in loops for part in (loop.target, *(it.targets[0] for it in _assignments(loop.body[:-1])))]
    if not kept or outside.intersection(paths_in(*inner)):
        return None
    result = ast.parse(", ".join(kept), mode="eval").body
    if (
        len(kept) == 1
        and not loops
        and all(len(body) <= 1 and _assigned(body) in ([], kept) for body in (yes[0], no[0]))
    ):
        first, second = (next(_assignments(body)).value if body else result for body in (yes[0], no[0]))
        return _Choice(line, statement, f"{kept[0]} =", ((), ()), (first, second), logs=logs)
    return _Choice(line, statement, f"{', '.join(kept)} =", (yes[0], no[0]), (result, result), logs=logs)


def statements_after(line: Line) -> list[ast.stmt]:
    siblings = getattr(next(line.file.ancestors(line.statement)), "body", [])
    return siblings[siblings.index(line.statement) + 1 :] if line.statement in siblings else []


def _only_assigns(step: ast.stmt) -> bool:
    match step:
        case ast.For(_, _, [*temporaries, ast.Assign([ast.Name(carried)], value)] as body, []):
            is_carried = carried in paths_in(value, *temporaries)
            return is_carried and all(isinstance(inner, ast.Assign) and _only_assigns(inner) for inner in body)
    return isinstance(step, ast.Assign) and [*map(type, step.targets)] == [ast.Name]


def _fills_a_copy(step: ast.stmt, earlier: Sequence[ast.stmt]) -> bool:
    """`x[i] = y`, where its side has last assigned a new tensor to `x`. No code outside the side sees that write."""
    match step:
        case ast.Assign([ast.Subscript(ast.Name(name))]):
            made = [it.value for it in _assignments(earlier) if ast.unparse(it.targets[0]) == name]
            return bool(made) and isinstance(made[-1], ast.Call) and getattr(made[-1].func, "attr", "") in _MAKERS
    return False


def _side(body: Sequence[ast.stmt], returns: bool) -> tuple[list[_Step], ast.expr | None] | None:
    """Its assignments, and what it returns."""
    result = body[-1].value if returns and body and isinstance(body[-1], ast.Return) else None
    rest = body[:-1] if result else body
    steps = (step for at, step in enumerate(rest) if _only_assigns(step) or _fills_a_copy(step, rest[:at]))
    plain = [step for step in steps if isinstance(step, _Step)]
    return (plain, result) if len(plain) == len(rest) and returns == (result is not None) else None
