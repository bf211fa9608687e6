"""Writes the statements that make a call's arguments. A recording has the forms of tensors, not their values."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from compdbg.compilers.pytorch.facts.forms import MARKERS, Form, form_in
from compdbg.compilers.pytorch.facts.spelling import Names, UnwritableError, constant, is_device, is_dtype
from compdbg.compilers.pytorch.facts.variables import nested
from compdbg.model import Call
from compdbg.shapes.syntax import expression_in, keys_of


class Invocation(NamedTuple):
    setup: Sequence[str]
    arguments: str
    grad_enabled: bool = True


def make_tensor(variable: str, form: Form | None, is_parameter: bool = False) -> list[str]:
    """Floats are random. Integers are 1, which is a valid index and divisor, and truth values alternate."""
    if form is None or not is_dtype(form.dtype) or not (form.device is None or is_device(form.device)):
        raise UnwritableError(f"the recording lacks the sizes or the dtype of {variable}")
    plain, device = (
        form.is_contiguous or 0 in form.shape,
        "" if form.device in (None, "cpu") else f', device="{form.device}"',
    )
    code = _filled(form.shape if plain else [form.extent - form.offset], form.dtype, device)
    code += "" if plain else f".as_strided({form.shape}, {form.stride})"
    needs_grad = form.requires_grad and "int" not in form.dtype and form.dtype != "torch.bool"
    if is_parameter:
        code = f"torch.nn.Parameter({code}{'' if needs_grad else ', requires_grad=False'})"
    elif needs_grad:
        code += ".requires_grad_()"
    return [f"{variable} = {code}", *(f"torch._dynamo.{MARKERS[kind]}({variable}, {dim})" for kind, dim in form.marked)]


def invocation(call: Call, positional: Sequence[str], taken: frozenset[str]) -> Invocation:
    """`positional` are the function's parameters, and `taken` the names that the script already uses."""
    variables, setup, leaves = Names(taken), [], []
    made: dict[object, str] = {}
    for each in call.inputs:
        if not keys_of(expression_in(each.name[:1000])):
            raise UnwritableError("an argument has a name that is not Python")
        identity = call.values.get(f"{each.name}._id", each.name)
        if each.kind == "tensor" and identity not in made:
            made[identity] = variables.of(each.name, each.name)
            setup += make_tensor(made[identity], form_in(call.values, each.name))
        leaves.append((each.name, _Code(made[identity] if each.kind == "tensor" else constant(each.value))))
    given = nested(leaves, lambda **fields: _Code(f"types.SimpleNamespace({', '.join(_keywords(fields))})"))
    arguments = [repr(given.pop(name)) for name in list(itertools.takewhile(given.__contains__, positional))]
    arguments += [f"*{given.pop('args')!r}"] if "args" in given and "args" not in positional else []
    return Invocation(setup, ", ".join([*arguments, *_keywords(given)]), call.values.get("grad_enabled") is not False)


class _Code(str):
    """It stands as it is in the `repr` of a list or a dict."""

    __repr__ = str.__str__


def _keywords(values: Mapping[str, object]) -> list[str]:
    return [f"{name}={value!r}" for name, value in values.items()]


def _filled(shape: Sequence[int], dtype: str, device: str) -> str:
    sizes = ", ".join(map(str, shape)) or "()"
    if dtype == "torch.bool":
        return f"(torch.arange({math.prod(shape)}{device}) % 2 == 0).reshape({sizes}).clone()"
    if "int" in dtype:
        return f"torch.ones({sizes}, dtype={dtype}{device})"
    if "_" in dtype:
        return f"torch.randn({sizes}{device}).to({dtype})"
    return f"torch.randn({sizes}{'' if dtype == 'torch.float32' else f', dtype={dtype}'}{device})"
