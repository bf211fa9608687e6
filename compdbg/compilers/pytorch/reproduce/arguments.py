"""Writes the arguments of a recorded call, with the lists, dicts and objects that held its tensors."""

import ast
from collections.abc import Sequence
from typing import NamedTuple

from compdbg.compilers.pytorch.reproduce.inputs import make_tensor, spec_of
from compdbg.compilers.pytorch.reproduce.script import Invocation
from compdbg.compilers.pytorch.reproduce.spelling import Names, UnwritableError, constant
from compdbg.model import Call

_MAX_ITEMS = 1024


class _Attribute(NamedTuple):
    name: str


Tree = dict[object, "Tree | str"]
"""A container by its keys. A leaf is the code of its value."""


def invocation(call: Call, positional: Sequence[str], taken: frozenset[str]) -> Invocation:
    """`positional` are the function's parameters, and `taken` the names that the script already uses."""
    variables, setup = Names(taken), []
    roots: Tree = {}
    made: dict[object, str] = {}
    for each in call.inputs:
        spec = spec_of(each.name, call.values) if each.kind == "tensor" else None
        identity = call.values.get(f"{each.name}._id", each.name)
        if spec is not None and identity not in made:
            made[identity] = variables.of(each.name, each.name)
            setup += make_tensor(made[identity], spec)
        _put(roots, _path(each.name), constant(each.value) if spec is None else made[identity])
    given = {key.name: _code(value) for key, value in roots.items() if isinstance(key, _Attribute)}
    arguments = []
    for name in positional:
        if name not in given:
            break
        arguments.append(given.pop(name))
    arguments += [f"*{given.pop('args')}"] if "args" in given and "args" not in positional else []
    arguments += [f"{name}={code}" for name, code in given.items()]
    return Invocation(setup, ", ".join(arguments), call.values.get("grad_enabled") is not False)


def _path(name: str) -> list[object]:
    """A name is parsed, so each of its parts is an identifier, a number or a string."""
    try:
        node = ast.parse(name[:1000], mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise UnwritableError("an argument has a name that is not Python") from None
    path: list[object] = []
    while True:
        match node:
            case ast.Name(root):
                return [_Attribute(root), *path]
            case ast.Attribute(owner, attribute):
                node, path = owner, [_Attribute(attribute), *path]
            case ast.Subscript(owner, ast.Constant(int() | str() as key)):
                node, path = owner, [key, *path]
            case _:
                raise UnwritableError("an argument has a name that is not Python")


def _put(tree: Tree, path: Sequence[object], code: str) -> None:
    for key in path[:-1]:
        branch = tree.setdefault(key, {})
        if isinstance(branch, str):
            return
        tree = branch
    tree[path[-1]] = code


def _code(tree: Tree | str) -> str:
    if isinstance(tree, str):
        return tree
    items = {key: _code(value) for key, value in tree.items()}
    if all(isinstance(key, _Attribute) for key in items):
        fields = (f"{key.name}={code}" for key, code in items.items() if isinstance(key, _Attribute))
        return f"types.SimpleNamespace({', '.join(fields)})"
    positions = [key for key in items if isinstance(key, int) and key < _MAX_ITEMS]
    if len(positions) == len(items):
        return f"[{', '.join(items.get(index, 'None') for index in range(max(positions) + 1))}]"
    pairs = (f"{constant(key)}: {code}" for key, code in items.items() if isinstance(key, int | str))
    return f"{{{', '.join(pairs)}}}"
