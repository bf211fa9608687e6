"""Reads Python text that may come from anybody's file. Nothing in it is run, and what cannot be read gives None."""

import ast
import re
import warnings
from typing import Any

_UNREADABLE = (SyntaxError, ValueError, TypeError, RecursionError, MemoryError)

Key = tuple[bool, Any]
"""One step from an object to a part of it: whether it takes an attribute, and its name or subscript."""


def expression_in(text: str) -> ast.expr | None:
    try:
        return ast.parse(text.strip(), mode="eval").body
    except _UNREADABLE:
        return None


def constant_in(text: str, default: object = None) -> Any:
    try:
        return ast.literal_eval(text)
    except _UNREADABLE:
        return default


def value_in(text: str) -> object:
    """A value as people type it: `8`, `2,3`, `2x3`, `true`. Any other word is itself."""
    if re.fullmatch(r"[1-9]\d*(x\d+)+", text):
        text = text.replace("x", ",")
    word = float(text) if text in ("inf", "-inf", "nan") else text
    return constant_in({"true": "True", "false": "False"}.get(text.lower(), text), default=word)


def module_in(text: str) -> ast.Module | None:
    """A cell's magics are left out, and its lines keep their numbers."""
    for candidate in (text, re.sub(r"(?m)^([ \t]*)[%!].*", r"\1pass", text)):
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return ast.parse(candidate)
        except _UNREADABLE:
            continue
    return None


def nodes_on(line: str) -> list[ast.AST]:
    """All the syntax of one line of a function, which may open a block."""
    tree = module_in(f"{line.removeprefix('el')} pass" if line.endswith(":") else line)
    return list(ast.walk(tree)) if tree else []


def keys_of(node: ast.expr | None) -> tuple[Key, ...]:
    """The way to `a.b['c']`, with `a` as the first attribute. It is empty for any other sort of expression."""
    keys: list[Key] = []
    while True:
        match node:
            case ast.Name(name):
                return ((True, name), *reversed(keys))
            case ast.Attribute(node, name):
                keys.append((True, name))
            case ast.Subscript(node, ast.Constant(key)):
                keys.append((False, key))
            case _:
                return ()
