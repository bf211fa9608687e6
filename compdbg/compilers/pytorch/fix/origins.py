"""Finds in the user's text the sites that a recording saw."""

import ast
import contextlib
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from compdbg.compilers.pytorch.facts import stacks
from compdbg.compilers.pytorch.fix.change import Change
from compdbg.compilers.pytorch.fix.source import SourceFile
from compdbg.compilers.pytorch.judge.sites import (
    At,
    CallSites,
    Passing,
    at_site,
    bound_count,
    calls_in,
    end_of,
    is_compile,
    is_mark,
    parts_of,
)
from compdbg.compilers.pytorch.judge.statements import Function
from compdbg.compilers.pytorch.judge.trials.trials import Placed, Trials
from compdbg.model import Call, Run, Source
from compdbg.model.site import Caller, Site

_UNCONDITIONAL = (ast.Call, ast.keyword, ast.Attribute, ast.Subscript, ast.BinOp, ast.UnaryOp, ast.Tuple)


@dataclass(frozen=True)
class Located:
    """The expressions of one call."""

    number: int
    kept: int
    """The recorded call whose arguments it has."""
    call: tuple[SourceFile, ast.Call] | None
    compile: tuple[SourceFile, ast.expr] | None
    compile_is_guessed: bool = False

    @property
    def origin(self) -> CallSites:
        call, compile = (each and At(each[0].name, end_of(each[1])) for each in (self.call, self.compile))
        return CallSites(call, compile, tuple(At(file.name, end_of(node)) for file, node in self.marks))

    @property
    def marks(self) -> list[tuple[SourceFile, ast.Call]]:
        """The statements before the call that mark one of its arguments, since that was last assigned to."""
        if self.call is None:
            return []
        file, call = self.call
        scope, given = file.scope_of(call), {ast.dump(each) for each in parts_of(call)}
        earlier = [n for n in ast.walk(scope) if isinstance(n, ast.expr) and end_of(n) < (call.lineno, call.col_offset)]
        earlier = [each for each in earlier if file.scope_of(each) is scope]
        stores = [each for each in earlier if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)]
        found = []
        for mark in sorted((each for each in earlier if isinstance(each, ast.Call) and is_mark(each)), key=end_of):
            marked = [each for first in mark.args[:1] for each in ast.walk(first)]
            names = {each.id for each in marked if isinstance(each, ast.Name)}
            outdated = any(each.id in names and end_of(each) > end_of(mark) for each in stores)
            if not outdated and any(ast.dump(each) in given for each in marked if not isinstance(each, ast.Constant)):
                found.append((file, mark))
        return found


@lru_cache(maxsize=32)
def parsed(name: str, text: str) -> SourceFile | None:
    with contextlib.suppress(SyntaxError, ValueError):
        file = SourceFile(name, text)
        return file if file.tree.body else None
    return None


def users_files(texts: Mapping[str, str]) -> dict[str, SourceFile]:
    own = (name for name in texts if stacks.is_users(name) and not stacks.is_installed(name))
    return {name: file for name in own if (file := parsed(name, texts[name]))}


def cover_sites(trials: Trials, run: Run, function: str) -> None:
    """Has the trials run every expression from which a function is called."""

    def placed() -> list[Placed]:
        calls = [call for call in run.calls if call.function == function]
        passing = trials.survey(function).passing
        located = locate(run, calls, users_files(trials.texts), passing) if passing else []
        return [Placed(call.number, call.kept, call.origin) for call in located]

    trials.cover(function, placed)


def locate(
    run: Run, calls: Sequence[Call], files: Mapping[str, SourceFile], passing: Mapping[int, Passing]
) -> list[Located]:
    """One for each call that was seen, and one for each like expression that the recording did not reach."""
    numbers = {call.number for call in calls}
    callers = [each for each in run.callers if each.kept in numbers]
    seen = {each.call for each in callers}
    # A post-mortem knows only the line, and so does a call that was split off from those like it.
    callers += [Caller(call.number, call.number) for call in calls if call.number not in seen]
    found = []
    for caller in callers:
        call = run.call_by_number[caller.kept]
        site = caller.site if caller.call in seen else Site(call.source) if call.source else None
        made = _call_at(files, site, passing.get(caller.kept) or passing[max(passing)], caller.call in seen)
        compile = _compile_at(files, caller.compiled_at) if caller.compiled_at else _decorator(run, call, files)
        guess = _named(files, made[1]) if made and not compile and not caller.compiled_at else None
        is_inline = bool(guess and made and guess[1] is made[1].func)
        found.append(Located(caller.call, caller.kept, made, compile or guess, bool(guess) and not is_inline))
    return [*found, *_not_reached(found, passing, run.call_count)]


def before_call(file: SourceFile, call: ast.Call, passing: Passing, lines: Sequence[str]) -> Change | None:
    """`lines` are calls whose first argument is one of the callee's parameters, or lies within one.

    None unless the call is made once by its statement, with variables that can be read just before that.
    """
    around = list(itertools.takewhile(lambda node: not isinstance(node, ast.stmt), file.ancestors(call)))
    statement = next(node for node in file.ancestors(call) if isinstance(node, ast.stmt))
    if hasattr(statement, "body") or not all(isinstance(node, _UNCONDITIONAL) for node in around):
        return None
    variables, spelt = variables_given(call, passing), []
    for line in lines:
        parameter = re.search(r"\((\w+)", line)
        if parameter is None or parameter[1] not in variables:
            return None
        spelt.append(line[: parameter.start(1)] + variables[parameter[1]] + line[parameter.end() :])
    inserted = file.insert_before(statement, spelt)
    where = Change(shown=(f"# before {Source(file.name, statement.lineno)}:",))
    return inserted and file.with_torch() + where + inserted


def variables_given(call: ast.Call, passing: Passing) -> dict[str, str]:
    """The caller's own names for the parameters."""
    plain = itertools.takewhile(lambda node: not isinstance(node, ast.Starred), call.args)
    given = dict(zip(passing.positional[bound_count(call, passing) :], plain, strict=False))
    given |= {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}
    # An item of a tensor, or a property, would be another object each time that it is read.
    variables = {name: value.id for name, value in given.items() if isinstance(value, ast.Name)}
    match [keyword.value for keyword in call.keywords if keyword.arg is None]:
        case [ast.Name(unpacked)]:
            variables |= {name: f'{unpacked}["{name}"]' for name in passing.keywords if name not in given}
    return variables


def _call_at(
    files: Mapping[str, SourceFile], site: Site | None, passing: Passing, is_direct: bool
) -> tuple[SourceFile, ast.Call] | None:
    file = files.get(site.source.file) if site else None
    if file is None or site is None:
        return None
    calls = [each for each in at_site(file.tree, site) if isinstance(each, ast.Call) and not is_compile(each)]
    calls = [each for each in calls if bound_count(each, passing) is not None]
    if len(calls) > 1 or not is_direct:
        calls = [each for each in calls if _named(files, each)]
    return (file, calls[0]) if len(calls) == 1 else None


def _compile_at(files: Mapping[str, SourceFile], site: Site) -> tuple[SourceFile, ast.expr] | None:
    file = files.get(site.source.file)
    found = at_site(file.tree, site) if file else []
    # Where the very expression is known, it may have torch under any name.
    found = [each for each in found if is_compile(each) or (site.end and _last_name(each) == "compile")]
    return (file, found[0]) if file and len(found) == 1 else None


def _last_name(node: ast.expr) -> str:
    return ast.unparse(node.func if isinstance(node, ast.Call) else node).rpartition(".")[2]


def _decorator(run: Run, call: Call, files: Mapping[str, SourceFile]) -> tuple[SourceFile, ast.expr] | None:
    compile = run.compile_by_id.get(call.compile or "")
    file = files.get(compile.source.file) if compile and compile.source else None
    function = file.function_around(compile.source.line) if file and compile and compile.source else None
    found = [each for each in function.decorator_list if is_compile(each)] if function else []
    return (file, found[0]) if file and len(found) == 1 else None


def _named(files: Mapping[str, SourceFile], call: ast.Call) -> tuple[SourceFile, ast.expr] | None:
    """The one use of `torch.compile` whose result goes by the name that is called."""
    callee, found = ast.unparse(call.func), []
    for file in files.values():
        for node in (each for each in calls_in(file.tree).values() if is_compile(each)):
            if node is call.func:
                return file, node
            found += [(file, node)] if callee in _names_for(file, node) else []
    return found[0] if len(found) == 1 else None


def _names_for(file: SourceFile, site: ast.expr) -> set[str]:
    match next(file.ancestors(site)), site:
        case ast.Assign(targets=targets), _:
            return {ast.unparse(each) for each in targets}
        case ast.Expr(), ast.Call(func=ast.Attribute(value=module)):
            return {ast.unparse(module)}
        case parent, _ if isinstance(parent, Function):
            return {parent.name}
    return set()


def _not_reached(found: Sequence[Located], passing: Mapping[int, Passing], count: int) -> Iterator[Located]:
    """A program that failed has more calls to make. The same callee in the same function stands for them."""
    taken = {each.call[1] for each in found if each.call}
    for seen in reversed(found):
        if seen.call is None or seen.kept not in passing:
            continue
        file, call = seen.call
        scope, callee = file.scope_of(call), ast.dump(call.func)
        for node in ast.walk(scope):
            is_alike = isinstance(node, ast.Call) and ast.dump(node.func) == callee and file.scope_of(node) is scope
            if not is_alike or not isinstance(node, ast.Call) or node in taken or is_compile(node.func):
                continue
            if end_of(node) > end_of(call) and bound_count(node, passing[seen.kept]) is not None:
                taken.add(node)
                count += 1
                yield replace(seen, number=count, call=(file, node))
