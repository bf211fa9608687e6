"""The user's names for sizes: `x.size(2)`, `batch['ids'].stride(0)`, `self.proj.weight`, `k`."""

import ast
import re

from compdbg.shapes.syntax import expression_in

_PROPERTY = re.compile(r"(.+)\.(size|stride)\((-?\d+)\)")
_REGISTRIES = ("_modules", "_parameters", "_buffers", "__dict__")


def size(tensor: str, dim: int) -> str:
    return f"{tensor}.size({dim})"


def stride(tensor: str, dim: int) -> str:
    return f"{tensor}.stride({dim})"


def split(name: str) -> tuple[str, str, int] | None:
    """`x.size(2)` as `("x", "size", 2)`; None for a name that is not a size or a stride."""
    match = _PROPERTY.fullmatch(name)
    return (match[1], match[2], int(match[3])) if match else None


def is_under(name: str, root: str) -> bool:
    """Whether a name is `root` itself, or reached from it."""
    return name.startswith(root) and name[len(root) : len(root) + 1] in ("", ".", "[")


def is_bookkeeping(name: str) -> bool:
    """Whether a variable tells a tensor's identity, its marks or the tensor that it is a view of."""
    return name.endswith(("._id", "._marks", "._is_view")) or "._base." in name


def canonical(text: str) -> str | None:
    """The one spelling of a name, which may be written as in Python or as in torch's logs."""
    return name_of(node) if (node := expression_in(text)) else None


def name_of(node: ast.expr) -> str | None:
    """The name that a piece of syntax spells, or None if it is not a name."""
    match node:
        case ast.Name(id=name):
            return name
        case ast.Subscript(value=ast.Name(id="L"), slice=ast.Constant(value=str(name))):
            return name
        case ast.Subscript(value=ast.Call(func=ast.Attribute(attr="size" | "stride" as kind, value=owner), args=[])):
            return _join(owner, _key(node.slice), f".{kind}({{}})")
        case ast.Subscript(value=ast.Attribute(attr="shape", value=owner)):
            return _join(owner, _key(node.slice), ".size({})")
        case ast.Subscript(value=ast.Attribute(attr=registry, value=owner), slice=ast.Constant(value=str(key))) if (
            registry in _REGISTRIES
        ):
            return _join(owner, key, "[{}]" if key.isdigit() else ".{}")
        case ast.Subscript(value=owner):
            return _join(owner, _key(node.slice), "[{}]")
        case ast.Call(func=ast.Attribute(attr="size" | "stride" as kind, value=owner), args=[dim], keywords=[]):
            return _join(owner, _key(dim), f".{kind}({{}})")
        case ast.Call(func=ast.Attribute(attr="storage_offset" | "dim" as method, value=owner), args=[], keywords=[]):
            return _join(owner, method, ".{}()")
        case ast.Attribute(value=owner, attr=attribute):
            return _join(owner, attribute, ".{}")
    return None


def _key(node: ast.expr) -> str | None:
    match node:
        case ast.Constant(value=str() | int() as key):
            return repr(key)
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int(key))):
            return str(-key)
    return None


def _join(owner: ast.expr, key: str | None, template: str) -> str | None:
    base = name_of(owner)
    return None if base is None or key is None else base + template.format(key)
