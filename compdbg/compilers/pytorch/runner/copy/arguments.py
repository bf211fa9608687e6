"""Gives the arguments of a call other sizes, and makes up arguments where only their sizes are known."""

import ast
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from compdbg.compilers.pytorch.facts.forms import MARKERS, Form, form_in
from compdbg.compilers.pytorch.facts.variables import Leaf, nested, values_of
from compdbg.compilers.pytorch.internals import dynamo
from compdbg.compilers.pytorch.internals.leaves import find_leaves, members_of
from compdbg.compilers.pytorch.internals.tensors import form_of, strip_marks
from compdbg.compilers.pytorch.runner.copy import samples
from compdbg.compilers.pytorch.runner.copy.loading import as_kind
from compdbg.errors import CompdbgError
from compdbg.shapes import Scalar, names

Factory = Callable[[tuple[int, ...]], Any]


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

    return with_leaves(roots, leaves, change)


def with_leaves(roots: Mapping[str, Any], leaves: Sequence[Leaf], change: Callable[[Leaf, Any], Any]) -> dict[str, Any]:
    """The arguments with what `change` makes of each of these leaves. Their containers are changed in place."""
    by_name = {leaf.name: leaf for leaf in leaves}
    return {name: _mapped(name, value, by_name, change) for name, value in roots.items()}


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


def _tensor(name: str, old: Any, values: Mapping[str, Any], given: Mapping[str, Any], factory: Factory | None) -> Any:
    form, before = form_in(values, name), form_of(old)
    assert form is not None
    if samples.is_distributed(old):
        return _distributed(old, factory(form.shape) if factory else samples.tiled(old.to_local().detach(), form.shape))
    form = form._replace(
        dtype=_dtype(form.dtype), device=torch.device(form.device), is_leaf=old.is_leaf, inference=before.inference
    )
    if form.requires_grad and not (form.dtype.is_floating_point or form.dtype.is_complex):
        raise CompdbgError(f"{name} cannot require a gradient as a tensor of {form.dtype}")
    content = old.detach() if old.dim() == len(form.shape) else samples.stand_in(form.shape, form.dtype)
    is_view, base = values[f"{name}._is_view"], None
    only_moves = form.offset != before.offset and form == before._replace(offset=form.offset, base=form.base)
    if is_view and only_moves and old._base is not None:
        # It stays in its base, where it may come to overlap another argument.
        base, content = old._base, content.clone()
    elif is_view:
        # Where the new sizes no longer fit the recorded base, any base that is large enough will do.
        fitting = form.base and form_in(given, f"{name}._base", len(form.base.shape))
        layout = (fitting or Form((form.extent,), (1,)))[:3]
        from_leaf, needs_grad = old._base is None or old._base.is_leaf, form.requires_grad and not old.is_leaf
        base = samples.build(Form(*layout, form.dtype, form.device, needs_grad, from_leaf, form.inference))
    if factory is not None:
        content = factory(form.shape)
        if not isinstance(content, torch.Tensor) or tuple(content.shape) != form.shape:
            raise CompdbgError(
                f"the function for {name} must return a tensor of the shape {form.shape} that it is given"
            )
    tensor = as_kind(samples.build(form, content.detach(), base, vary=True), type(old))
    vars(tensor).update(vars(old))
    if form.marks != before.marks:
        strip_marks(tensor)
        for kind, dim in form.marked:
            strictness = {"strict": True} if kind == "strict_unbacked" else {}
            operator.attrgetter(MARKERS[kind])(dynamo.PACKAGE)(tensor, dim, **strictness)
    return tensor


def _distributed(old: Any, whole: Any) -> Any:
    """Each rank takes its own part of the whole, so that none has to be asked."""
    from torch.distributed.tensor import distribute_tensor

    tensor = distribute_tensor(whole.contiguous(), old.device_mesh, old.placements, src_data_rank=None)
    return tensor.detach().requires_grad_(old.requires_grad)


def made_up(leaves: Sequence[Leaf]) -> dict[str, Any]:
    """Arguments with these leaves, by name. The tensors are tiny; `resized` gives them their sizes."""

    def tiny(form: Form) -> Any:
        return samples.stand_in(
            [min(size, 16 if len(form.shape) < 4 else 4) for size in form.shape], _dtype(form.dtype)
        )

    return nested((leaf.name, tiny(leaf.value) if leaf.kind == "tensor" else leaf.value) for leaf in leaves)
