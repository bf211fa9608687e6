"""The variables that guards read from the leaves of a call, and how they follow a change of size."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from compdbg.model import Guard, Input
from compdbg.shapes import Expr, Scalar, names, unknown, value_or_none

_KINDS = {bool: "bool", int: "int", float: "float", str: "str"}


class Layout(NamedTuple):
    shape: tuple[int, ...]
    stride: tuple[int, ...]


class Tensor(NamedTuple):
    """What guards can read of a tensor."""

    layout: Layout
    dtype: Any
    device: Any
    requires_grad: bool
    marks: int
    base: Layout | None


class Leaf(NamedTuple):
    name: str
    value: Any
    """A `Tensor`, or the plain value itself."""
    kind: str
    identity: Any
    """The same for the same tensor, or for the same slot of the same container. It keeps neither alive."""
    offset: int = 0
    base_offset: int = 0


def input_of(leaf: Leaf, alias: str | None = None) -> Input:
    if leaf.kind != "tensor":
        return Input(leaf.name, leaf.kind, value=leaf.value, alias=alias)
    facts = leaf.value
    return Input(
        leaf.name,
        "tensor",
        facts.layout.shape,
        facts.layout.stride,
        str(facts.dtype),
        str(facts.device),
        facts.requires_grad,
        alias=alias,
    )


def values_of(leaves: Iterable[Leaf]) -> dict[str, Scalar]:
    """`x._marks` has a bit for each mark on `x`, and `x._id` is equal for two names of one tensor."""
    values: dict[str, Scalar] = {}
    numbers: dict[object, int] = {}
    for leaf in leaves:
        if leaf.kind != "tensor":
            values[leaf.name] = leaf.value
            continue
        name, facts = leaf.name, leaf.value
        values.update(_layout_values(name, facts.layout, leaf.offset))
        values[f"{name}.dim()"] = len(facts.layout.shape)
        values[f"{name}.dtype"] = str(facts.dtype)
        values[f"{name}.device"] = str(facts.device)
        values[f"{name}.requires_grad"] = facts.requires_grad
        values[f"{name}._marks"] = facts.marks
        values[f"{name}._id"] = numbers.setdefault(leaf.identity, len(numbers))
        values[f"{name}._is_view"] = facts.base is not None
        if facts.base is not None:
            values.update(_layout_values(f"{name}._base", facts.base, leaf.base_offset))
    return values


def _layout_values(name: str, layout: Layout, offset: int) -> dict[str, Scalar]:
    return {
        **{names.size(name, dim): size for dim, size in enumerate(layout.shape)},
        **{names.stride(name, dim): stride for dim, stride in enumerate(layout.stride)},
        f"{name}.storage_offset()": offset,
    }


def leaves_of(example: Mapping[str, Scalar], guards: Iterable[Guard]) -> dict[str, Leaf]:
    """The reverse of `values_of`: the inputs that a compile was made for, by name."""
    values = dict(example)
    for guard in guards:
        match guard.expr:
            case ("eq", ("bitor", str(marks), _), allowed) if marks.endswith("._marks"):
                values[marks] = value_or_none(allowed, {})
    tensors = [name.removesuffix(".dim()") for name in values if name.endswith(".dim()")]
    found = {name: leaf for name in tensors if (leaf := _tensor(name, values))}
    for name, value in values.items():
        if name != "grad_enabled" and not any(names.is_under(name, tensor) for tensor in tensors):
            found[name] = Leaf(name, value, _KINDS.get(type(value), "none"), None)
    return found


def _tensor(name: str, values: Mapping[str, Any]) -> Leaf | None:
    rank = values[f"{name}.dim()"]
    layout = _layout(name, rank, values)
    if layout is None:
        return None
    base_rank = sum(each.startswith(f"{name}._base.size(") for each in values)
    facts = Tensor(
        layout,
        values.get(f"{name}.dtype"),
        values.get(f"{name}.device"),
        values.get(f"{name}.requires_grad", False),
        values.get(f"{name}._marks", 0),
        _layout(f"{name}._base", base_rank, values) if base_rank else None,
    )
    return Leaf(name, facts, "tensor", name, values.get(f"{name}.storage_offset()", 0))


def _layout(name: str, rank: int, values: Mapping[str, Any]) -> Layout | None:
    shape, stride = (tuple(values.get(spell(name, dim)) for dim in range(rank)) for spell in (names.size, names.stride))
    return None if None in shape or None in stride else Layout(shape, stride)  # type: ignore[arg-type]


def follows_of(leaves: Sequence[Leaf]) -> dict[str, Expr]:
    follows: dict[str, Expr] = {}
    first_names: dict[object, str] = {}
    for index, leaf in enumerate(leaves):
        if leaf.kind != "tensor":
            continue
        layout, base = leaf.value.layout, leaf.value.base
        follows.update(_strides(leaf.name, layout))
        if base is not None:
            follows.update(_base_sizes(leaf.name, layout, base))
            follows.update(_strides(f"{leaf.name}._base", base))
        first = first_names.setdefault(leaf.identity, leaf.name)
        if first != leaf.name and layout.shape:
            # One tensor passed twice stays one only while both names have the same sizes.
            same = [("eq", names.size(first, dim), names.size(leaf.name, dim)) for dim in range(len(layout.shape))]
            follows[f"{leaf.name}._id"] = ("if", ("and", *same), f"{first}._id", -1 - index)
    return follows


def _inner_first(layout: Layout) -> list[int]:
    """Dimensions by rising stride. Of two with one stride, the one of size 1 lies inside the other."""
    dims = (dim for dim, stride in enumerate(layout.stride) if stride or layout.shape[dim] <= 1)
    return sorted(dims, key=lambda dim: (layout.stride[dim], layout.shape[dim] > 1, -dim))


def _strides(name: str, layout: Layout) -> dict[str, Expr]:
    """Strides in the recorded order. A whole step, as in `x[:, ::2]`, is kept, and so is a broadcast."""
    follows: dict[str, Expr] = {}
    order = _inner_first(layout)
    for inner, dim in itertools.pairwise(order):
        span = layout.stride[inner] * max(layout.shape[inner], 1)
        stride, size = names.stride(name, inner), names.size(name, inner)
        formula: Expr = ("mul", stride, ("max", size, 1))
        if span and layout.stride[dim] > span and layout.stride[dim] % span == 0:
            formula = ("mul", layout.stride[dim] // span, formula)
        elif layout.stride[dim] != span:
            unchanged = ("and", ("eq", stride, layout.stride[inner]), ("eq", size, layout.shape[inner]))
            formula = ("if", unchanged, layout.stride[dim], formula)
        follows[names.stride(name, dim)] = formula
    return follows


def _base_sizes(name: str, view: Layout, base: Layout) -> dict[str, Expr]:
    """A base follows its view where the view spans it, as after a transpose, and stays while a slice fits in it."""
    unchanged = ("and", True, *(("eq", names.size(name, dim), size) for dim, size in enumerate(view.shape)))
    lost = unknown(f"the tensor that {name} is a view of")
    follows: dict[str, Expr] = {
        names.size(f"{name}._base", dim): ("if", unchanged, size, lost) for dim, size in enumerate(base.shape)
    }
    view_order, base_order = _inner_first(view), _inner_first(base)
    pairs = list(zip(view_order, base_order, strict=False))
    if len(view.shape) != len(base.shape) or len(view_order) != len(base_order):
        return follows
    if any(not base.stride[b] or view.stride[v] % base.stride[b] for v, b in pairs):
        return follows
    steps = [view.stride[v] // base.stride[b] for v, b in pairs]
    if any((view.shape[v] - 1) * step >= max(base.shape[b], 1) for (v, b), step in zip(pairs, steps, strict=True)):
        return follows
    for position, ((v, b), step) in enumerate(zip(pairs, steps, strict=True)):
        size = names.size(name, v)
        formula: Expr = ("mul", step, size)
        if view.shape[v] * step != base.shape[b]:
            # Only the outermost dimension can change without moving the strides of the others.
            fits = ("le", formula, base.shape[b]) if position == len(pairs) - 1 else ("eq", size, view.shape[v])
            formula = ("if", ("or", fits, ("eq", size, view.shape[v])), base.shape[b], lost)
        follows[names.size(f"{name}._base", b)] = formula
    return follows
