"""Translates the names in torch's guards, such as `L['kwargs']['ids'].size()[1]`, into the user's: `ids.size(1)`."""

import ast
import inspect
import re
from collections.abc import Mapping
from types import CodeType
from typing import Any

from compdbg.shapes import names
from compdbg.shapes.syntax import expression_in


def argument_names(code: CodeType) -> tuple[tuple[str, ...], str | None, str | None]:
    """The named parameters of a code object, then the names of its `*args` and its `**kwargs`."""
    arguments = inspect.getargs(code)
    return tuple(arguments.args), arguments.varargs, arguments.varkw


class Naming:
    """The names of one frame."""

    def __init__(self, code: CodeType | None = None, renames: Mapping[str, str] | None = None) -> None:
        """Without the code, as in a log, `self`, `args` and `kwargs` are taken to be what they usually are."""
        named, extra, self._keywords = argument_names(code) if code else (("self",), "args", "kwargs")
        free = code.co_freevars if code else ()
        self.tensors: set[str | None] = set()
        """The names that are known to be tensors."""
        self.arguments = tuple(name for name in (*named, extra, self._keywords) if name)
        self._locals = {*self.arguments, *free}
        self._renames = dict(renames or {})
        self._cache: dict[str, str | None] = {}
        self.state_roots = {self.rename(name) for name in free} | (
            {"self", "cls"} & {*named[:1], *self._renames.values()}
        )
        """What is reached through these is not an input: globals, closures, `self` and modules."""

    def is_state(self, name: str) -> bool:
        roots = self.state_roots
        return name in roots or any(name[: part.start()] in roots for part in re.finditer(r"[.\[]", name))

    def rename(self, name: str) -> str:
        """Names what a wrapper passes on in `*args` and `**kwargs` as the wrapped function does."""
        for old, new in self._renames.items():
            if names.is_under(name, old):
                return new + name[len(old) :]
        match = re.match(rf"{self._keywords}\['([^\W\d]\w*)'\]", name) if self._keywords else None
        return match[1] + name[match.end() :] if match and match[1] not in self._locals else name

    def of_source(self, source: Any) -> str | None:
        """The name of one of Dynamo's `Source` objects."""
        return self.of_text(source_text(source))

    def of_text(self, text: str) -> str | None:
        if text not in self._cache:
            self._cache[text] = self.of_syntax(node) if (node := expression_in(text)) else None
        return self._cache[text]

    def of_syntax(self, node: ast.expr) -> str | None:
        node = plain_syntax(node)
        root = node
        while isinstance(root, ast.Attribute | ast.Subscript | ast.Call):
            root = root.func if isinstance(root, ast.Call) else root.value
        name = names.name_of(node)
        if name is None or not isinstance(root, ast.Name) or root.id not in ("L", "G") or name == root.id:
            return None
        if root.id == "L":
            return self.rename(name)
        match = re.match(r"G\['(\w+)'\]", name)
        if match is None:
            return None
        own = f"globals()['{match[1]}']" if match[1] in self._locals else match[1]
        if own.startswith("__import_"):
            own = own.removeprefix("__import_").replace("_dot_", ".")
        # Each compile puts the builtins into the globals under a new number.
        own = re.sub(r"^__builtins_dict___\d+$", "__builtins__", own)
        self.state_roots.add(own)
        return own + name[match.end() :]


def source_text(source: Any) -> str:
    name = source.name
    return str(name() if callable(name) else name)


def plain_syntax(node: ast.expr) -> ast.expr:
    """A source without the helpers that Dynamo puts round plain lookups."""
    match node:
        case ast.Call(func=ast.Attribute(attr="item", value=ast.Call(func=ast.Name(id="___as_tensor"), args=[inner]))):
            return plain_syntax(inner)
        case ast.Call(func=ast.Name(id="___as_tensor" | "___from_numpy"), args=[inner]):
            return plain_syntax(inner)
        case ast.Call(func=ast.Attribute(attr="__getitem__"), args=[owner, key]):
            return ast.Subscript(plain_syntax(owner), key, ast.Load())
        case ast.Call(
            func=ast.Name(id="getattr") | ast.Attribute(attr="__getattribute__"),
            args=[owner, ast.Constant(value=str(attribute))],
        ):
            return ast.Attribute(plain_syntax(owner), attribute, ast.Load())
        case ast.Call(func=ast.Attribute() as method, args=arguments, keywords=keywords):
            return ast.Call(plain_syntax(method), arguments, keywords)
        case ast.Attribute(value=owner, attr=attribute):
            return ast.Attribute(plain_syntax(owner), attribute, ast.Load())
        case ast.Subscript(value=owner, slice=key):
            return ast.Subscript(plain_syntax(owner), key, ast.Load())
    return node
