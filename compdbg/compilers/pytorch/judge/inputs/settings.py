"""Finds the numbers that a changed function reads besides its arguments, and lets a run give them other values.

A recorded call can hide a wrong edit behind a parameter that it leaves at its default, an attribute that is 0 or 1, or
a counter that is still small. So a changed function starts with a line for each of them:

    def forward(self, x, scale=1.0):
        scale = parameter("scale", scale, 1.0)
        attribute("self.steps", self, "steps", True)
"""

import ast
import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from compdbg.compilers.pytorch.judge.statements import Alignment, Function, nodes_of

_FLOATS = (0.37, 3.0, 0.01)
_COUNTS = (1000, 1_000_003)


class _Settings:
    """Outside `watched_settings` it does nothing, so that Dynamo can trace it."""

    def __init__(self) -> None:
        self.undo: contextlib.ExitStack | None = None
        self.given: Mapping[str, float] = {}
        self.offered: dict[str, Sequence[float]] = {}

    def parameter(self, name: str, value: Any, default: float) -> Any:
        if self.undo is None or type(value) is not type(default) or value != default:
            return value
        self.offered[name] = _FLOATS if type(value) is float else (value + 1, 0)
        return self.given.get(name, value)

    def attribute(self, path: str, owner: Any, name: str, counts: bool) -> None:
        if self.undo is None:
            return
        own = getattr(owner, "__dict__", {})
        holder = next((it for it in (own, own.get("_buffers", {})) if name in it), {})
        value = holder.get(name)
        is_scalar = isinstance(value, torch.Tensor) and value.numel() == 1
        if counts and (type(value) is int or is_scalar):
            self.offered[path] = _COUNTS
        elif type(value) is float and value in (0, 1):
            self.offered[path] = _FLOATS
        if path in self.given and (is_scalar or type(value) in (int, float)):
            self.undo.callback(holder.__setitem__, name, value)
            holder[name] = torch.full_like(value, self.given[path]) if is_scalar else self.given[path]


_settings = _Settings()
SETTING_TAPS = {"_compdbg_parameter": _settings.parameter, "_compdbg_attribute": _settings.attribute}


@contextlib.contextmanager
def watched_settings(given: Mapping[str, float]) -> Iterator[dict[str, Sequence[float]]]:
    """Gives each setting that was met, with the values that are worth trying."""
    _settings.given, _settings.offered = given, {}
    with contextlib.ExitStack() as undo:
        _settings.undo = undo
        try:
            yield _settings.offered
        finally:
            _settings.undo = None


def add_settings(tree: ast.Module, aligned: Alignment, after: bool) -> None:
    """`tree` is the text on one side of a patch. Both sides get the same lines."""
    functions = {(node.name, node.lineno): node for node in ast.walk(tree) if isinstance(node, Function)}
    for old, new in aligned.paired.items():
        if isinstance(old, Function) and isinstance(new, Function):
            own = new if after else old
            if function := functions.get((own.name, own.lineno)):
                lines = ast.parse("\n".join(_lines_for(old, new, aligned))).body
                for node in (node for line in lines for node in ast.walk(line)):
                    ast.copy_location(node, function.body[0])
                function.body[:0] = lines


def _lines_for(old: Function, new: Function, aligned: Alignment) -> Iterator[str]:
    within = set(ast.walk(old))
    read = [node for statement in aligned.changed[0] if statement in within for node in nodes_of(statement)]
    if not read:
        return
    names = {node.id for node in read if isinstance(node, ast.Name)}
    for name, default in sorted(_defaults(old).items() & _defaults(new).items()):
        if name in names:
            yield f"{name} = _compdbg_parameter({name!r}, {name}, {default!r})"
    if not all(function.args.args and function.args.args[0].arg == "self" for function in (old, new)):
        return
    # What the patch sets may have another meaning now, and what it adds may be computed from any of the others.
    changed = [node for side in aligned.changed for statement in side for node in nodes_of(statement)]
    if not _attributes(list(ast.walk(new))) <= _attributes(list(ast.walk(aligned.old))):
        return
    redefined = _attributes([node for node in changed if isinstance(getattr(node, "ctx", None), ast.Store)])
    counters = _attributes([node.target for node in within if isinstance(node, ast.AugAssign)])
    for name in sorted(_attributes(read) - (redefined - counters)):
        yield f"_compdbg_attribute('self.{name}', self, {name!r}, {name in counters})"


def _defaults(function: Function) -> dict[str, float]:
    given = function.args
    pairs = [*zip([*given.posonlyargs, *given.args][::-1], given.defaults[::-1], strict=False)]
    found = {}
    for parameter, default in [*pairs, *zip(given.kwonlyargs, given.kw_defaults, strict=True)]:
        with contextlib.suppress(ValueError):
            if default and type(value := ast.literal_eval(default)) in (int, float):
                found[parameter.arg] = value
    return found


def _attributes(nodes: Sequence[ast.AST]) -> set[str]:
    return {it.attr for it in nodes if isinstance(it, ast.Attribute) and getattr(it.value, "id", None) == "self"}
