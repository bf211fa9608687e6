"""Removes the guard round a term that has nothing to work on in some calls, as a loss has in a batch without labels.

The guarded code then runs in every call, and `torch.where` drops its result. `harmless` says which code may.
"""

import ast
import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from compdbg.compilers.pytorch.fix.case import Case, Line
from compdbg.compilers.pytorch.fix.change import Change, Loss
from compdbg.compilers.pytorch.fix.cures.branches import as_tensor, read_before_assigned, statements_after
from compdbg.compilers.pytorch.fix.cures.effects import is_logging, only_when_eager
from compdbg.compilers.pytorch.fix.cures.harmless import Harmless
from compdbg.compilers.pytorch.fix.cures.sharing import (
    declared_outside,
    names_outside,
    nodes_from,
    reads_its_frame,
    tells_a_copy,
)
from compdbg.compilers.pytorch.fix.cures.terms import Term, Terms, paths_in, stored_in

_COST = "the guarded code runs in every call, and gives a new tensor, of the wider type of the two sides"
_QUIET = "; compiled code prints nothing there"
_STARVED = "; what only it uses gets a gradient of zeros, not None"
_SPOILT = ", which turns into NaN further back if a value there is not finite"
_MEANS_SOME: dict[tuple[type, object], bool] = {(ast.Gt, 0): True, (ast.NotEq, 0): True, (ast.GtE, 1): True}
_MEANS_SOME |= {(ast.LtE, 0): False, (ast.Eq, 0): False, (ast.Lt, 1): False}


class _UnfitError(Exception):
    """Some guarded code cannot run in every call."""


@dataclass(frozen=True)
class _Guard:
    """A test of whether there is anything to work on."""

    tensor: str
    """As a boolean tensor, without any `not` before it."""
    means_some: bool
    """What that tensor says if it is true."""
    selector: str | None = None
    """An index that selects nothing where there is nothing."""
    is_negated: bool = False


def without_guard(case: Case) -> Iterator[Change]:
    """`if mask.any(): loss += x[mask].mean()` becomes `loss += torch.where(mask.any(), x[mask].mean(), 0)`."""
    line = case.line_at(case.finding.source)
    if line is None or not isinstance(branch := line.statement, ast.If) or line.file.indent_of(branch) is None:
        return
    last, owner = branch.body[-1], next(line.file.ancestors(branch))
    leaves = isinstance(last, ast.Return) or (isinstance(last, ast.Continue) and isinstance(owner, ast.For))
    later = statements_after(line) if leaves else []
    if (guard := _guard(line, Terms(case, line), branch.test)) is None or any(map(reads_its_frame, (branch, *later))):
        return
    try:
        unguarding = _Unguarding(case, line, branch, later, guard)
    except _UnfitError:
        return
    change = line.file.with_torch() + line.file.overwrite(branch, unguarding.text, later)
    yield (change + Change(assumes=f"what {line} skips is finite, and has valid labels")).described(
        f"compute what {line} guards in every call, and drop it where there is nothing",
        unguarding.cost,
        Loss.AN_OPTIMIZATION,
    )


def _guard(line: Line, terms: Terms, test: ast.expr) -> _Guard | None:
    match test:
        case ast.UnaryOp(ast.Not(), inner):
            found = _guard(line, terms, inner)
            return found and replace(found, is_negated=not found.is_negated)
        case ast.Compare(count, [operator], [ast.Constant(bound)]) if (type(operator), bound) in _MEANS_SOME:
            means_some, comparison = (
                _MEANS_SOME[type(operator), bound],
                ast.Compare(ast.Name(""), [operator], test.comparators),
            )
        case ast.Name() | ast.Call():
            count, means_some = test, terms.operation(test)[0] != "all"
            comparison = ast.Compare(ast.Name(""), [ast.NotEq()], [ast.Constant(0)])
        case _:
            return None
    if (term := terms.of(count)) is None or term.shape:
        return None
    tensor = as_tensor(line.file, terms, test) or f"torch.tensor({line.file.segment(count)}){ast.unparse(comparison)}"
    return _Guard(tensor, means_some, _selector(terms, count))


def _selector(terms: Terms, count: ast.expr) -> str | None:
    match count:
        case ast.Call(ast.Attribute(mask, "any" | "sum"), [], []) if terms.one(mask)[:2] == ("tensor", "bool"):
            return ast.unparse(mask)
        case ast.Call(ast.Attribute(index, "numel"), []) | ast.Call(ast.Name("len"), [index]):
            return ast.unparse(index)
    return None


class _Unguarding:
    """Writes the side for something, and then the side for nothing, which only hands on or makes a plain value."""

    def __init__(self, case: Case, line: Line, branch: ast.If, later: Sequence[ast.stmt], guard: _Guard) -> None:
        self._file, self._branch, self._guard, self._terms = line.file, branch, guard, Terms(case, line)
        first = branch.body[:-1] if later and isinstance(branch.body[-1], ast.Continue) else branch.body
        sides = [first, [*branch.orelse, *later]]
        self._some, self._nothing = sides if guard.means_some != guard.is_negated else sides[::-1]
        self._comments = line.file.comments_of([branch, *later], [branch.test, *sides[0], *sides[1]])
        self._logs = list(itertools.takewhile(functools.partial(is_logging, self._terms), self._nothing))
        """Eager mode keeps them, under a test of their own."""
        self._nothing = self._nothing[len(self._logs) :]
        self._inside = {node for step in (branch, *later) for node in ast.walk(step)}
        self._test = line.file.fresh_name("has_some" if guard.means_some else "has_none")
        gate = f".{'where' if guard.means_some else 'masked_fill'}({self._test}, 0)"
        self._harmless = Harmless(Terms(case, line), guard.selector, gate)
        self._chosen: set[str] = set()
        """The variables that get a new tensor, where a call may have left them as they were."""
        self._starved: set[str] = set()
        """The tensors that get a gradient from only one side."""

        lines = self._returning() if isinstance(branch.body[-1], ast.Return) else self._assigning()
        own = set(stored_in([*self._some, *self._nothing]))
        if own & (declared_outside(line) | {guard.selector}):
            raise _UnfitError
        if tells_a_copy(case, line.file, set(nodes_from(line)) - self._inside, self._chosen):
            raise _UnfitError
        if self._logs:
            has_none = f"not {self._test}" if guard.means_some else self._test
            lines.insert(0, only_when_eager(line.file, has_none, self._logs, self._comments))
        is_used = any(self._test in it for it in lines)
        heading = self._comments.around(branch.test, f"{self._test} = {guard.tensor}" if is_used else "").strip()
        moved = (self._comments.around(step, "").strip() for step in self._nothing)
        self.text = "\n".join(filter(None, [heading, *moved, *lines]))

    @property
    def cost(self) -> str:
        starving = [held for path in self._starved for held in self._terms.held(path) if held.needs_grad]
        return (
            _COST
            + _QUIET * bool(self._logs)
            + _STARVED * bool(starving)
            + _SPOILT * any(held.has_history for held in starving)
        )

    def _returning(self) -> list[str]:
        match self._some, self._nothing:
            case [*steps, ast.Return(ast.expr() as some) as last], [ast.Return(ast.expr() as nothing)]:
                if set(stored_in(steps)).intersection(paths_in(nothing)):
                    raise _UnfitError
                lines = [self._statement(step, {}) for step in steps]
                code = f"return {self._merged(some, nothing)}"
                return [*lines, self._comments.around(last, code)]
        raise _UnfitError

    def _assigning(self) -> list[str]:
        """A variable that matters afterwards, which may be in the next turn of a loop, has a value for either case."""
        kept = names_outside(Line(self._file, self._branch), self._inside)
        kept.update(read_before_assigned([step for step in self._some if isinstance(step, ast.Assign)]))
        assigned = [*stored_in(self._some)]
        otherwise: dict[str, ast.expr] = {name: ast.Name(name) for name in assigned if name in kept}
        for step in self._nothing:
            match step:
                case ast.Assign([ast.Name(name)], value) if assigned.count(name) == 1 and not {*assigned} & {
                    *paths_in(value)
                }:
                    otherwise[name] = value
                case _:
                    raise _UnfitError
        return [self._statement(step, otherwise) for step in self._some]

    def _statement(self, step: ast.stmt, otherwise: dict[str, ast.expr]) -> str:
        terms = self._harmless.terms
        match step:
            case ast.Assign([ast.Name(name)], value):
                text = self._merged(value, otherwise[name]) if name in otherwise else self._gated(value)
                self._chosen.update({name} & otherwise.keys())
                self._harmless.assign(name, value, name in otherwise)
                return self._comments.around(step, f"{name} = {text}")
            case ast.AugAssign(ast.Name(name) as target, ast.Add() | ast.Sub() as operator, value) if (
                ast.unparse(otherwise.get(name, target)) == name and (term := terms.of(target)) and not term.shape
            ):
                sign = "+" if isinstance(operator, ast.Add) else "-"
                return self._comments.around(step, f"{name} {sign}= {self._merged(value, ast.Constant(0))}")
            case ast.Assign([ast.Subscript(ast.Name(), index)], value) | ast.AugAssign(
                ast.Subscript(ast.Name(), index), ast.Add() | ast.Sub(), value
            ) if ast.unparse(index) == self._guard.selector:
                text, old = self._gated(value), self._file.segment(value)
                self._starved.update((terms.of(value) or Term()).flows_to)
                return self._comments.around(step, text.join(self._file.segment(step).rsplit(old, 1)))
        raise _UnfitError

    def _gated(self, value: ast.expr) -> str:
        if (text := self._harmless.rewritten(self._file.segment(value))) is None:
            raise _UnfitError
        return text

    def _merged(self, some: ast.expr, nothing: ast.expr) -> str:
        match some, nothing:
            case ast.Name(first), ast.Name(second) if first == second:
                return first
            case ast.Tuple(ours), ast.Tuple(theirs) if len(ours) == len(theirs) > 1:
                return f"({', '.join(map(self._merged, ours, theirs))})"
            case ast.Dict(keys, ours), ast.Dict(others, theirs) if self._spelt(keys) == self._spelt(others):
                return "{" + ", ".join(map("{}: {}".format, self._spelt(keys), map(self._merged, ours, theirs))) + "}"
        full, plain = self._harmless.terms.of(some), self._harmless.terms.of(nothing)
        # `torch.where` takes tensors and numbers, and would broadcast in silence.
        if not (full and plain and full.is_tensor and full.shape == plain.shape and plain.is_linear):
            raise _UnfitError
        if not plain.is_tensor and plain.dtype not in ("int", "float"):
            raise _UnfitError
        self._starved |= full.flows_to ^ plain.flows_to
        sides = [self._gated(some), self._plain(nothing)]
        return f"torch.where({self._test}, {', '.join(sides if self._guard.means_some else sides[::-1])})"

    def _plain(self, value: ast.expr) -> str:
        """A constant that asks for a gradient breaks the graph, and only served to let `backward` run."""
        self._gated(value)
        words = [word for word in getattr(value, "keywords", ()) if word.arg != "requires_grad"]
        if isinstance(value, ast.Call) and words != value.keywords:
            return ast.unparse(ast.Call(value.func, value.args, words))
        return self._file.segment(value)

    def _spelt(self, keys: Sequence[ast.expr | None]) -> list[str]:
        if not all(isinstance(key, ast.Constant) for key in keys):
            raise _UnfitError
        return [self._file.segment(key) for key in keys if key]
