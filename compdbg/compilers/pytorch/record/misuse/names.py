"""Finds a loop that picks weights by their names, and picks none since a compiled module's wrapper changes those."""

import ast
import contextlib
import linecache
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NamedTuple

import torch

from compdbg.compilers.pytorch.internals.dynamo import WRAPPED_KEY
from compdbg.compilers.pytorch.internals.scopes import Scope
from compdbg.compilers.pytorch.record.misuse.compiled_objects import self_of
from compdbg.shapes.syntax import constant_in, keys_of, module_in

_Module = torch.nn.Module
LISTINGS = frozenset(
    each.__code__
    for each in (_Module.named_parameters, _Module.named_buffers, _Module.named_modules, _Module.state_dict)
)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


class Unmatched(NamedTuple):
    line: int
    says: str


class _Choice(NamedTuple):
    node: ast.expr
    keys: list[str]
    fits: Callable[[str, str], bool]
    """Given a name and a key."""


def unmatched(listing: FrameType, caller: FrameType) -> Unmatched | None:
    """`listing` runs one of `LISTINGS` for a loop in `caller`."""
    module = self_of(listing)
    for variable, loop in _loops(caller, listing.f_code.co_name):
        for node, keys, fits in _choices(loop, variable, caller):
            names = _names(module)
            if any(fits(name, key) for name in names for key in keys):
                continue
            for name, key in ((name, key) for name in names for key in keys if fits(_plain(name), _plain(key))):
                says = (
                    f"The wrapper that `torch.compile` returns has `{WRAPPED_KEY}` in its names. So "
                    f"`{ast.unparse(node)}` finds none of them: the loop gives `{name}`, and this looks for `{key}`."
                )
                return Unmatched(node.lineno, says)
    return None


def _plain(name: str) -> str:
    return name.replace(WRAPPED_KEY, "")


def _names(module: Any, prefix: str = "") -> list[str]:
    """Of all that a module holds. Its own methods are not asked, since the user may have overridden them."""
    parts = vars(module)
    names = [prefix + name for table in ("_parameters", "_buffers", "_modules") for name in parts.get(table, ())]
    children = ((name, child) for name, child in parts.get("_modules", {}).items() if child is not None)
    return names + [each for name, child in children for each in _names(child, f"{prefix}{name}.")]


def _loops(caller: FrameType, method: str) -> Iterator[tuple[str, ast.AST]]:
    """Those at the caller's line that go over what the method gives, each with its variable for the name."""
    tree = module_in("".join(linecache.getlines(caller.f_code.co_filename, caller.f_globals)))
    for node in ast.walk(tree) if tree else ():
        if isinstance(node, ast.For):
            heads: list[ast.For | ast.comprehension] = [node]
            last = node.iter.end_lineno
        elif isinstance(node, _COMPREHENSIONS):
            heads, last = list(node.generators), node.end_lineno
        else:
            continue
        for head in heads if node.lineno <= caller.f_lineno <= (last or 0) else ():
            first = head.target.elts[0] if isinstance(head.target, ast.Tuple) else head.target
            if isinstance(first, ast.Name) and f".{method}()" in ast.unparse(head.iter):
                yield first.id, node


def _choices(loop: ast.AST, variable: str, caller: FrameType) -> Iterator[_Choice]:
    """None in a loop that takes its names apart or knows of the wrapper."""
    nodes = list(ast.walk(loop))
    methods = {it.attr for it in nodes if isinstance(it, ast.Attribute) and ast.unparse(it.value) == variable}
    stores = [it for it in nodes if isinstance(it, ast.Name) and it.id == variable and isinstance(it.ctx, ast.Store)]
    if methods - {"startswith", "endswith"} or len(stores) > 1 or WRAPPED_KEY[:-1] in ast.unparse(loop):
        return
    for node in nodes:
        match node:
            case ast.Call(ast.Attribute(ast.Name(name), "startswith"), [given]) if name == variable:
                yield _Choice(node, _texts(given, caller), str.startswith)
            case (
                ast.Compare(ast.Name(name), [ast.In() | ast.NotIn() | ast.Eq() | ast.NotEq()], [given])
                | ast.Subscript(given, ast.Name(name), ast.Load())
                | ast.Call(ast.Attribute(given, "get"), [ast.Name(name), *_])
            ) if name == variable:
                yield _Choice(node, _texts(given, caller), str.__eq__)


def _texts(node: ast.expr, caller: FrameType) -> list[str]:
    """The strings that an expression is or holds, as far as that shows without running any code."""
    value = constant_in(ast.unparse(node))
    if keys := keys_of(node):
        name, text = keys[0][1], ast.unparse(node)
        source = f"{'L' if name in caller.f_locals else 'G'}[{name!r}]{text[len(name) :]}"
        with contextlib.suppress(LookupError):
            value = Scope(caller.f_locals, caller.f_globals).look_up(source)
    base: Any = next((kind for kind in (dict, set, frozenset, list, tuple) if issubclass(type(value), kind)), None)
    return [each for each in (base.__iter__(value) if base else [value]) if type(each) is str]
