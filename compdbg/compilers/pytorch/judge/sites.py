"""The expressions outside the compiled code that a recorded call came from. A trial runs them as they are patched."""

from __future__ import annotations

import ast
import builtins
import itertools
from dataclasses import dataclass
from typing import NamedTuple

from compdbg.compilers.pytorch.judge.patch import Position
from compdbg.model.site import Site

_MARKERS = ("mark_dynamic", "maybe_mark_dynamic", "mark_static", "mark_unbacked")


class At(NamedTuple):
    """A call or a decorator in the unpatched text."""

    file: str
    end: Position


@dataclass(frozen=True)
class CallSites:
    """Where one call was made, where its function was compiled, and where its arguments were marked."""

    call: At | None = None
    compile: At | None = None
    marks: tuple[At, ...] = ()


class Passing(NamedTuple):
    """The names of a call's arguments."""

    positional: tuple[str, ...]
    keywords: tuple[str, ...]


def end_of(node: ast.expr | ast.stmt) -> Position:
    return node.end_lineno or 0, node.end_col_offset or 0


def calls_in(tree: ast.AST) -> dict[Position, ast.expr]:
    """The calls and the decorators, by where they end."""
    found: dict[Position, ast.expr] = {}
    for node in ast.walk(tree):
        own = [node] if isinstance(node, ast.Call) else getattr(node, "decorator_list", ())
        found |= {end_of(each): each for each in own}
    return found


def at_site(tree: ast.AST, site: Site) -> list[ast.expr]:
    """Where only the line is known, all that may be meant."""
    calls, line = calls_in(tree), site.source.line
    if site.end is not None:
        return [calls[site.end]] if site.end in calls else []
    found = [each for each in calls.values() if each.lineno <= line <= (each.end_lineno or 0)]
    # Python 3.10 applies a decorator on the line of the `def`.
    return found or [
        each for n in ast.walk(tree) if getattr(n, "lineno", 0) == line for each in getattr(n, "decorator_list", ())
    ]


def is_compile(node: ast.AST) -> bool:
    """`torch.compile`, called or not, or `Module.compile()`, which unlike `re.compile` has no positional argument."""
    function = node.func if isinstance(node, ast.Call) else node
    if not isinstance(function, ast.Attribute) or function.attr != "compile":
        return False
    return ast.unparse(function.value) == "torch" or (isinstance(node, ast.Call) and not node.args)


def is_mark(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] == "mark_dynamic"


def any_mark_in(statement: ast.stmt) -> ast.Call | None:
    """The call, if a statement marks a size in any way."""
    match statement:
        case ast.Expr(ast.Call(ast.Attribute(_, name) | ast.Name(name)) as call) if name in _MARKERS:
            return call
    return None


def marks_just_before(tree: ast.AST, call: ast.expr | None) -> list[ast.Call]:
    """Those that stand between a call's statement and any other statement before it."""
    parts = (getattr(node, part, None) for node in ast.walk(tree) for part in ("body", "orelse", "finalbody"))
    for block in (part for part in parts if isinstance(part, list)):
        for at, statement in enumerate(block):
            if not hasattr(statement, "body") and any(node is call for node in ast.walk(statement)):
                return list(filter(None, itertools.takewhile(bool, map(any_mark_in, reversed(block[:at])))))[::-1]
    return []


def bound_count(call: ast.Call, passing: Passing) -> int | None:
    """How many arguments the callee brings along, as a method does `self`. None if the text cannot make such a call."""
    named = {each.arg for each in call.keywords}
    if not (named - {None} <= set(passing.keywords) if None in named else named == set(passing.keywords)):
        return None
    # In `list(map(compiled, rows))`, it is `list` that is running when the function is called.
    if isinstance(call.func, ast.Name) and hasattr(builtins, call.func.id):
        return None
    plain = sum(not isinstance(each, ast.Starred) for each in call.args)
    spare = len(passing.positional) - plain
    is_method = spare > 0 and passing.positional[0] in ("self", "cls")
    # What `*` unpacks may hold `self`, or the callee may bring it.
    fits = spare >= 0 and not is_method if plain < len(call.args) else spare == is_method
    return int(is_method) if fits else None


def parts_of(call: ast.Call) -> list[ast.expr]:
    """The expressions of its arguments, without their stars and names."""
    values = (each.value if isinstance(each, ast.Starred) else each for each in call.args)
    return [*values, *(each.value for each in call.keywords)]
