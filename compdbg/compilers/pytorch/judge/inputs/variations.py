"""Makes inputs that were never recorded out of one that was. A recipe gives both sides of a patch the same."""

import itertools
import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch

from compdbg.compilers.pytorch.judge.inputs.constants import Constants
from compdbg.compilers.pytorch.runner.copy import samples
from compdbg.model.text import listed

MAX_INPUTS = 8
"""So many of a call's inputs are changed one by one. The others change only along with those of their kind."""
MAX_SIZE = 4096
MIXTURES = 48
WEIGHTS = "the weights"
"""It stands among the inputs for those that training changes."""


class _Way(NamedTuple):
    words: str
    change: Callable[[Any, Any], Any]
    """Given a copy of the values, and the step's amount."""


def _put(at: int) -> Callable[[Any, Any], Any]:
    def change(values: Any, amount: Any) -> Any:
        values.view(-1)[at] = amount
        return values

    return change


def _drawn(values: Any, seed: int) -> Any:
    """Integers stay within the range that was recorded, where they are valid as indices."""
    generator = torch.Generator().manual_seed(seed)
    if values.dtype is torch.bool:
        return torch.rand(values.shape, generator=generator) < 0.5
    if not (values.is_floating_point() or values.is_complex()):
        return torch.randint(min(int(values.min()), 0), int(values.max()) + 1, values.shape, generator=generator)
    size = float(values.abs().double().nan_to_num(0, 0, 0).mean()) or 1
    noise = (torch.rand if seed % 3 == 0 else torch.randn)(values.shape, generator=generator)
    return noise * size


def _redrawn(values: Any, seed: int) -> Any:
    """A negative integer may be a mark for padding, as -100 is among labels, and then those next to it mean nothing."""
    places = torch.randint(values.numel(), values.shape, generator=torch.Generator().manual_seed(seed))
    return values.view(-1)[places.to(values.device)]


def _spread(values: Any, seed: int) -> Any:
    generator = torch.Generator().manual_seed(seed)
    magnitudes = 10 ** (4 * torch.rand(values.shape, generator=generator) - 1)
    return torch.randn(values.shape, generator=generator) * magnitudes


_WAYS = {
    "scale": _Way("{} times {:.6g}", torch.mul),
    "add": _Way("{} plus {:.6g}", torch.add),
    "sign": _Way("every element of {} given the sign of {}", lambda values, sign: values.abs() * sign),
    "fill": _Way("{} set to {}", torch.full_like),
    "first": _Way("the first element of {} set to {}", _put(0)),
    "last": _Way("the last element of {} set to {}", _put(-1)),
    "alone": _Way("{} all zeros but for one {}", lambda values, amount: _put(0)(values.zero_(), amount)),
    "draw": _Way("random values in {}", _drawn),
    "redraw": _Way("random ones of its own values in {}", _redrawn),
    "spread": _Way("random values of either sign and of many magnitudes in {}", _spread),
    "invert": _Way("{} inverted", lambda values, _: values.logical_not()),
}


class Alteration(NamedTuple):
    """One change to some inputs."""

    way: str
    names: tuple[str, ...]
    amount: Any = None
    dims: tuple[tuple[str, int], ...] = ()
    """For the way `size`: each tensor, with the dimension that gets `amount` for its size."""

    def __str__(self) -> str:
        if self.way == "size":
            return f"{listed(f'{name}.size({dim})' for name, dim in self.dims)} set to {self.amount}"
        names = WEIGHTS if self.names == (WEIGHTS,) else listed(self.names, most=3)
        return _WAYS[self.way].words.format(names, self.amount)

    def applied(self, name: str, values: Any) -> Any:
        """A tensor's new values. Those that its type cannot hold leave it as it is."""
        if self.way == "size":
            shape = [self.amount if (name, dim) in self.dims else size for dim, size in enumerate(values.shape)]
            return samples.tiled(values, shape, vary=True).contiguous()
        try:
            changed = _WAYS[self.way].change(values.clone(memory_format=torch.contiguous_format), self.amount)
        except (RuntimeError, OverflowError, ValueError, IndexError):
            return values
        return torch.empty_like(values).copy_(changed)


@dataclass(frozen=True)
class Variation:
    call: str
    """The recorded call that it starts from."""
    steps: tuple[Alteration, ...] = ()
    forced: tuple[tuple[str, bool], ...] = ()
    """Tests that are decided whatever the data say. No real input is known to do that."""
    settings: tuple[tuple[str, float], ...] = ()
    """Other values for numbers that are no arguments of the call. The program is not known to have them."""
    earlier_calls: int = 0
    """How often the same call has been made just before, from the state that the recorded one found."""
    flips_training: bool = False
    is_compiling: bool = True
    """What `torch.compiler.is_compiling()` answers."""

    def __str__(self) -> str:
        parts = [
            *map(str, self.steps),
            *(f"`{text}` taken to be {value}" for text, value in (*self.forced, *self.settings)),
        ]
        if self.earlier_calls:
            parts.append(f"{self.earlier_calls} like calls before it")
        if self.flips_training:
            parts.append("`train()` and `eval()` swapped")
        if not self.is_compiling:
            parts.append("compiling turned off")
        return f"{self.call} with {', and '.join(parts)}" if parts else self.call

    @property
    def is_recorded(self) -> bool:
        return self == Variation(self.call)

    @property
    def is_real(self) -> bool:
        """Whether some caller could make this call of the program as it is."""
        return not (self.forced or self.settings)

    @property
    def is_finite(self) -> bool:
        return all(step.amount is None or math.isfinite(step.amount) for step in self.steps)

    @property
    def keeps_guards(self) -> bool:
        """Whether the compile of the recorded call is likely to serve it."""
        return all(step.way != "size" for step in self.steps) and self == Variation(self.call, self.steps)


def variations(
    call: str, inputs: Mapping[str, Any], constants: Constants, trains: bool, in_range: bool = False
) -> list[Variation]:
    """The most telling first. `inputs` has a tensor for each number too. `in_range` keeps integers valid as indices."""
    usable = {name: values for name, values in inputs.items() if values.numel()}
    floats = tuple(name for name, values in usable.items() if values.is_floating_point() or values.is_complex())
    ladders = [list(_steps(name, usable[name], constants, in_range)) for name in list(usable)[:MAX_INPUTS]]
    if len(floats) > 1:
        ladders.append(list(_float_steps(floats, constants.ranked)))
    ladders.append(sizes := list(_size_steps(usable, constants.ranked)))
    if trains:
        ladders.append(
            [
                Alteration("scale", (WEIGHTS,), 30),
                Alteration("first", (WEIGHTS,), math.nan),
                Alteration("scale", (WEIGHTS,), 0),
            ]
        )
    rungs = itertools.zip_longest(*ladders)
    steps = list(dict.fromkeys(_plainly(step, usable) for rung in rungs for step in rung if step))
    plain = Variation(call)
    found = [plain, *(Variation(call, (step,)) for step in steps)]
    found[2:2] = [replace(plain, flips_training=True), replace(plain, is_compiling=False)]
    chooser = random.Random(0)
    for count in range(MIXTURES if steps else 0):
        first = chooser.choice(sizes if sizes and count % 3 == 0 else steps)
        found.insert(12 + 3 * count, Variation(call, (first, chooser.choice(steps)), flips_training=count % 8 == 1))
    return list(dict.fromkeys(found))


def _plainly(step: Alteration, inputs: Mapping[str, Any]) -> Alteration:
    """A number has no first or last element, and a random one is best told by its value."""
    value = inputs.get(step.names[0]) if len(step.names) == 1 else None
    if value is None or value.dim() or value.is_complex() or step.way in ("scale", "add", "invert"):
        return step
    return Alteration("fill", step.names, step.applied(step.names[0], value).item())


def _steps(name: str, values: Any, constants: Constants, in_range: bool) -> Iterator[Alteration]:
    own = (name,)
    if values.is_floating_point() or values.is_complex():
        yield from _float_steps(own, constants.ranked)
        return
    least, most = int(values.min()), int(values.max())
    draw, least = ("redraw", 0) if in_range and least < 0 else ("draw", least)
    yield from (
        Alteration(draw, own, 1),
        Alteration("fill", own, 0),
        Alteration("fill", own, 1),
        Alteration(draw, own, 2),
    )
    if values.dtype is torch.bool:
        yield from (
            Alteration("invert", own),
            Alteration("alone", own, 1),
            Alteration("last", own, 0),
            Alteration("first", own, 0),
        )
        return
    is_mask = least >= 0 and most == 1 and (values.dim() > 1 or least == 0)
    # On a GPU a bad index spoils the process.
    keeps_range = in_range or is_mask or values.device.type != "cpu"
    if not values.dim() and values.device.type == "cpu":
        # A step or an epoch, which a schedule holds against a bound that no tensor is compared with.
        yield Alteration("fill", own, 100_003)
    if not keeps_range:
        yield from (Alteration("spread", own, 1), Alteration("spread", own, 2))
        yield from (Alteration("scale", own, -1), Alteration("last", own, 10 * most + 1000), Alteration("add", own, 1))
        yield from (
            Alteration("first", own, -1),
            Alteration("add", own, -1),
            Alteration("scale", own, 3),
            Alteration("add", own, -2 * most - 1),
        )
    yield from (Alteration("alone", own, most), Alteration("last", own, 0), Alteration("first", own, 0))
    for constant in constants.ranked:
        for number in (int(constant) + offset for offset in (0, 1, -1) if math.isfinite(constant)):
            if not keeps_range or least <= number <= most or (is_mask and number == constant in constants.compared):
                yield from (Alteration("last", own, number), Alteration("fill", own, number))


def _float_steps(names: tuple[str, ...], constants: Sequence[float]) -> Iterator[Alteration]:
    first = [("draw", 1), ("scale", -1), ("fill", 0), ("last", math.nan), ("scale", 1000), ("first", math.inf)]
    first += [("scale", 1e-3), ("sign", -1), ("sign", 1), ("last", -math.inf), ("draw", 2), ("first", 0), ("scale", 10)]
    for way, amount in (*first, ("spread", 1), ("spread", 2)):
        yield Alteration(way, names, float(amount) if way == "scale" else amount)
    for constant in constants:
        yield from (Alteration(way, names, constant) for way in ("fill", "last", "alone"))
        yield from (Alteration("last", names, constant * factor) for factor in (1.01, 0.99, -1))
    later = [("scale", float(factor)) for factor in (1, 0.1, 1e-6, 1e6, -1000, 0, 3, 0.3, 100, -10, -1e-3)]
    later += [("draw", 3), ("first", math.nan), ("add", 1), ("add", -1), ("fill", 1), ("fill", 0.5), ("fill", -2.5)]
    for way, amount in later:
        yield Alteration(way, names, amount)


def _size_steps(tensors: Mapping[str, Any], constants: Sequence[float]) -> Iterator[Alteration]:
    """Sizes that are equal may have to be, so they move together. They may also be so by chance."""
    groups: dict[tuple[int, int | None], list[tuple[str, int]]] = {}
    for name, values in tensors.items():
        for dim, size in enumerate(values.shape):
            groups.setdefault((size, None), []).append((name, dim))
            groups.setdefault((size, dim), []).append((name, dim))
    named = [int(n) + offset for n in constants if 1 < n < MAX_SIZE and n == int(n) for offset in (0, 1)]
    for rung in range(4 + len(named)):
        for (size, _), dims in groups.items():
            new = (size + 1, 1, 2 * size + 1, size - 1, *named)[rung]
            largest = max(tensors[name].numel() // size * new for name, _ in dims)
            if 0 < new != size and (new <= 2 * size + 1 or largest <= MAX_SIZE**2 // 16):
                yield Alteration("size", tuple(dict.fromkeys(name for name, _ in dims)), new, tuple(dims))


def between(one: Variation, other: Variation) -> Variation:
    """Halfway between two that scale the same inputs."""
    low, high = one.steps[0].amount, other.steps[0].amount
    middle = math.copysign(math.sqrt(low * high), low) if low * high > 0 else (low + high) / 2
    return replace(one, steps=(one.steps[0]._replace(amount=middle),))
