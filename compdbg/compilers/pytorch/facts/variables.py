"""The variables that guards read from the leaves of a call, and how they follow a change of size."""

import itertools
import types
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from compdbg.compilers.pytorch.facts.forms import Form, form_in
from compdbg.model import Call, Guard, Input
from compdbg.model.kinds import InputKind
from compdbg.shapes import Expr, Scalar, names, unknown, value_or_none
from compdbg.shapes.syntax import Key, expression_in, keys_of

_KINDS: dict[type, InputKind] = {bool: "bool", int: "int", float: "float", str: "str"}


_MAX_ITEMS = 1024


class Leaf(NamedTuple):
    name: str
    value: Any
    """A `Form`, or the plain value itself."""
    kind: InputKind
    identity: Any
    """The same for the same tensor, or for the same slot of the same container. It keeps neither alive."""


def call_of(function: str, leaves: Sequence[Leaf], ambient: Mapping[str, Scalar], renames: Mapping[str, str]) -> Call:
    """What the arguments say of a call. `renames` has the user's name for each that the compiler calls otherwise."""
    aliases = {new: old for old, new in renames.items()}
    inputs = tuple(replace(_input(leaf), alias=aliases.get(leaf.name)) for leaf in leaves)
    return Call(0, function, inputs, values_of(leaves) | dict(ambient), follows_of(leaves), "unfinished")


def _input(leaf: Leaf) -> Input:
    if leaf.kind != "tensor":
        return Input(leaf.name, leaf.kind, value=leaf.value)
    form = leaf.value
    device = form.device and str(form.device)
    return Input(leaf.name, "tensor", form.shape, form.stride, str(form.dtype), device, form.requires_grad)


def values_of(leaves: Iterable[Leaf]) -> dict[str, Scalar]:
    values: dict[str, Scalar] = {}
    numbers: dict[object, int] = {}
    for name, value, kind, identity in leaves:
        values |= (
            value.as_variables(name, numbers.setdefault(identity, len(numbers))) if kind == "tensor" else {name: value}
        )
    return values


def leaves_of(example: Mapping[str, Scalar], guards: Iterable[Guard]) -> dict[str, Leaf]:
    """The reverse of `values_of`: the inputs that a compile was made for, by name."""
    values = {**example, **marks_in(guards)}
    tensors = [name.removesuffix(".dim()") for name in values if name.endswith(".dim()")]
    found = {name: Leaf(name, form, "tensor", name) for name in tensors if (form := form_in(values, name))}
    for name, value in values.items():
        if name != "grad_enabled" and not any(names.is_under(name, tensor) for tensor in tensors):
            found[name] = Leaf(name, value, _KINDS.get(type(value), "none"), None)
    return found


def marks_in(guards: Iterable[Guard]) -> dict[str, Scalar]:
    """The marks that a compile's tensors had."""
    found: dict[str, Scalar] = {}
    for guard in guards:
        match guard.expr:
            case ("eq", ("bitor", str(marks), _), allowed) if marks.endswith("._marks"):
                found[marks] = value_or_none(allowed, {})
    return found


def nested(named: Iterable[tuple[str, Any]], namespace: Callable[..., Any] = types.SimpleNamespace) -> dict[str, Any]:
    """The arguments that hold these leaves, in the lists, dicts and objects that their names spell."""
    roots: _Branch = _Branch()
    for name, value in named:
        keys, branch = keys_of(expression_in(name[:1000])), roots
        for key in keys[:-1]:
            branch = inner if type(inner := branch.setdefault(key, _Branch())) is _Branch else _Branch()
        branch.update(dict.fromkeys(keys[-1:], value))

    def built(branch: Any) -> Any:
        if type(branch) is not _Branch:
            return branch
        items = {key: built(item) for (_, key), item in branch.items()}
        if all(is_attribute for is_attribute, _ in branch):
            return namespace(**items)
        is_list = all(type(key) is int and key < _MAX_ITEMS for key in items)
        return [items.get(index) for index in range(max(items) + 1)] if is_list else items

    return {name: built(branch) for (_, name), branch in roots.items()}


class _Branch(dict[Key, Any]):
    """A container that is still being filled."""


def follows_of(leaves: Sequence[Leaf]) -> dict[str, Expr]:
    follows: dict[str, Expr] = {}
    first_names: dict[object, str] = {}
    for index, leaf in enumerate(leaves):
        if leaf.kind != "tensor":
            continue
        layout, base = leaf.value, leaf.value.base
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


def _inner_first(layout: Form) -> list[int]:
    """Dimensions by rising stride. Of two with one stride, the one of size 1 lies inside the other."""
    dims = (dim for dim, stride in enumerate(layout.stride) if stride or layout.shape[dim] <= 1)
    return sorted(dims, key=lambda dim: (layout.stride[dim], layout.shape[dim] > 1, -dim))


def _strides(name: str, layout: Form) -> dict[str, Expr]:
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


def _base_sizes(name: str, view: Form, base: Form) -> dict[str, Expr]:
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
