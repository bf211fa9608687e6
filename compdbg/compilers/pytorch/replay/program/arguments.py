"""Gives the arguments of a call other sizes, and makes up arguments where only their sizes are known."""

import ast
import contextlib
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from compdbg.compilers.pytorch.facts.guard_text import MARKS, mark_bit
from compdbg.compilers.pytorch.facts.variables import Leaf, values_of
from compdbg.compilers.pytorch.record.access.leaves import find_leaves, members_of
from compdbg.compilers.pytorch.replay.program import samples
from compdbg.compilers.pytorch.replay.program.loading import as_kind
from compdbg.errors import CompdbgError
from compdbg.shapes import Scalar, names

Factory = Callable[[tuple[int, ...]], Any]

_MARKERS = {"dynamic": "mark_dynamic", "weak_dynamic": "maybe_mark_dynamic", "static": "mark_static"}


def resized(roots: Mapping[str, Any], values: Mapping[str, Scalar], factories: Mapping[str, Factory]) -> dict[str, Any]:
    """The arguments, by name, with the sizes, strides and numbers in `values`. They are changed in place."""
    leaves = find_leaves(roots)
    now = values_of(leaves)
    made: dict[Scalar, Any] = {}

    def change(leaf: Leaf, old: Any) -> Any:
        if leaf.kind != "tensor":
            return values.get(leaf.name, old)
        same = values.get(f"{leaf.name}._id", leaf.name)
        if same not in made or made[same].dtype != _dtype(values.get(f"{leaf.name}.dtype", old.dtype)):
            own = [name for name in {*now, *values} if name.startswith(f"{leaf.name}.") and not name.endswith("._id")]
            unchanged = all(values.get(name, now.get(name)) == now.get(name) for name in own)
            taken = any(old is each for each in made.values())
            factory = factories.get(leaf.name)
            keep = unchanged and not taken and factory is None
            made[same] = old if keep else _tensor(leaf.name, old, {**now, **values}, values, factory)
        return made[same]

    by_name = {leaf.name: leaf for leaf in leaves}
    return {name: _mapped(name, value, by_name, change) for name, value in roots.items()}


def without_marks(roots: Mapping[str, Any]) -> None:
    """`dynamic=False` does not undo `mark_dynamic`."""

    def strip(leaf: Leaf, value: Any) -> Any:
        if leaf.kind == "tensor":
            _strip_marks(value)
        return value

    by_name = {leaf.name: leaf for leaf in find_leaves(roots)}
    for name, value in roots.items():
        _mapped(name, value, by_name, strip)


def _strip_marks(tensor: Any) -> None:
    for key in [key for key in vars(tensor) if key.startswith(("_dynamo_", "_has_dynamo_", "_specialize_on"))]:
        del vars(tensor)[key]


def _mapped(name: str, value: Any, leaves: Mapping[str, Leaf], change: Callable[[Leaf, Any], Any]) -> Any:
    if name in leaves:
        return change(leaves[name], value)
    if not any(names.is_under(each, name) for each in leaves):
        return value
    members = list(members_of(value))
    new = [_mapped(name + suffix, item, leaves, change) for suffix, item in members]
    if all(item is old for item, (_, old) in zip(new, members, strict=True)):
        return value
    if isinstance(value, tuple):
        return value._make(new) if hasattr(value, "_make") else type(value)(new)
    for item, (suffix, _) in zip(new, members, strict=True):
        if suffix.startswith("."):
            object.__setattr__(value, suffix[1:], item)
        else:
            value[ast.literal_eval(suffix[1:-1])] = item
    return value


def _dtype(name: object) -> Any:
    return getattr(torch, str(name).removeprefix("torch."))


def _layout(name: str, values: Mapping[str, Any], rank: int) -> tuple[Any, Any, int] | None:
    shape, stride = (tuple(values.get(spell(name, dim)) for dim in range(rank)) for spell in (names.size, names.stride))
    return None if None in shape or None in stride else (shape, stride, values.get(f"{name}.storage_offset()", 0))


def _tensor(name: str, old: Any, values: Mapping[str, Any], given: Mapping[str, Any], factory: Factory | None) -> Any:
    layout = _layout(name, values, values[f"{name}.dim()"])
    assert layout is not None
    dtype, grad = _dtype(values[f"{name}.dtype"]), values[f"{name}.requires_grad"]
    if grad and not (dtype.is_floating_point or dtype.is_complex):
        raise CompdbgError(f"{name} cannot require a gradient as a tensor of {dtype}")
    form = samples.Form(*layout, dtype, values[f"{name}.device"], grad, old.is_leaf, old.is_inference())
    content = old.detach() if old.dim() == len(form.shape) else samples.stand_in(form.shape, dtype)
    base = None
    if values[f"{name}._is_view"] and _only_moves(old, form):
        base, content = old._base, content.clone()
    elif values[f"{name}._is_view"]:
        rank = sum(each.startswith(f"{name}._base.stride(") for each in values)
        # Where the new sizes no longer fit the recorded base, any base that is large enough will do.
        shape, stride, offset = (rank and _layout(f"{name}._base", given, rank)) or (
            (samples.extent(*layout),),
            (1,),
            0,
        )
        from_leaf = old._base is None or old._base.is_leaf
        base_form = form._replace(shape=shape, stride=stride, offset=offset, is_leaf=from_leaf)
        base = samples.build(base_form._replace(requires_grad=grad and not old.is_leaf))
    if factory is not None:
        content = factory(form.shape)
        if not isinstance(content, torch.Tensor) or tuple(content.shape) != form.shape:
            raise CompdbgError(
                f"the function for {name} must return a tensor of the shape {form.shape} that it is given"
            )
    tensor = as_kind(samples.build(form, content.detach(), base, vary=True), type(old))
    vars(tensor).update(vars(old))
    if values[f"{name}._marks"] != values_of(find_leaves({name: old}))[f"{name}._marks"]:
        _mark(tensor, values[f"{name}._marks"])
    return tensor


def _only_moves(view: Any, form: samples.Form) -> bool:
    """Such a view stays in its base, where it may come to overlap another argument."""
    before = samples.form_of(view)
    return view._base is not None and form.offset != before.offset and form == before._replace(offset=form.offset)


def _mark(tensor: Any, marks: int) -> None:
    _strip_marks(tensor)
    for kind in MARKS:
        for dim in (dim for dim in range(tensor.dim()) if marks & mark_bit(kind, dim)):
            if kind in _MARKERS:
                getattr(torch._dynamo, _MARKERS[kind])(tensor, dim)
            else:
                torch._dynamo.decorators.mark_unbacked(tensor, dim, strict=kind == "strict_unbacked")


def made_up(leaves: Sequence[Leaf]) -> dict[str, Any]:
    """Arguments with these leaves, by name. The tensors are tiny; `resized` gives them their sizes."""
    tree: dict[Any, Any] = {}
    for leaf in leaves:
        value = leaf.value
        if leaf.kind == "tensor":
            shape = [min(size, 16 if len(value.layout.shape) < 4 else 4) for size in value.layout.shape]
            value = samples.stand_in(shape, _dtype(value.dtype))
        with contextlib.suppress(SyntaxError, ValueError, AttributeError, TypeError):
            *path, last = _path(ast.parse(leaf.name, mode="eval").body)
            branch = tree
            for step in path:
                branch = branch.setdefault(step, {})
            branch[last] = value
    return {name: _container(branch) for (_, name), branch in tree.items()}


def _path(node: ast.expr) -> list[tuple[str, Any]]:
    match node:
        case ast.Name(id=name):
            return [(".", name)]
        case ast.Attribute(value=owner, attr=name):
            return [*_path(owner), (".", name)]
        case ast.Subscript(value=owner, slice=ast.Constant(value=key)):
            return [*_path(owner), ("[", key)]
    raise ValueError("not the name of an argument")


def _container(branch: Any) -> Any:
    if type(branch) is not dict:
        return branch
    items = {key: _container(item) for (_, key), item in branch.items()}
    if any(kind == "." for kind, _ in branch):
        return types.SimpleNamespace(**{str(key): item for key, item in items.items()})
    return [items.get(index) for index in range(max(items) + 1)] if all(type(key) is int for key in items) else items
