"""A `dynamic_shapes`, with the example inputs that it needs, as the Python that a patch adds."""

import textwrap
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from compdbg.model.text import listed

_HELPER = """def {name}(mod, args, kwargs=None, **options):
{body}
    return torch.export.export(mod, args, kwargs, dynamic_shapes=shapes, **options)"""


class Root(NamedTuple):
    """A size that is free to vary. Others may follow it."""

    least: int
    most: int | None
    example: int


class Follower(NamedTuple):
    """`scale * root + offset`."""

    root: str
    scale: int = 1
    offset: int = 0

    def __str__(self) -> str:
        offset = f" {'+' if self.offset > 0 else '-'} {abs(self.offset)}" if self.offset else ""
        return (f"{self.scale} * " if self.scale != 1 else "") + self.root + offset


@dataclass(frozen=True)
class Specification:
    roots: dict[str, Root]
    sizes: dict[str, Follower | None]
    """The dynamic ones, by the user's names. None leaves it to torch, which then checks a relation at run time."""
    layout: Any
    """The arguments' containers, with each tensor as a `Slot`."""
    examples: dict[str, int] = field(default_factory=dict)
    """The sizes at which the example inputs have to differ from the program's."""

    def helper(self, name: str) -> str:
        resizing = self._resizing()
        resizing = resizing and ["args, kwargs = list(args), dict(kwargs or {})", *resizing, "args = tuple(args)"]
        lines = [*self._dims(), *resizing, f"shapes = {self._spelt(self.layout)}"]
        return _HELPER.format(name=name, body=textwrap.indent("\n".join(lines), "    "))

    def maker(self, name: str) -> str:
        """A function that only gives the `dynamic_shapes`, for a library that exports by itself."""
        lines = [*self._dims(), f"return {self._spelt(self.layout)}"]
        return f"def {name}():\n" + textwrap.indent("\n".join(lines), "    ")

    def resizer(self, name: str) -> str | None:
        """A function that gives such a library the example. None if one of its keywords would have to change."""
        if any(line.startswith("kwargs") for line in self._resizing()):
            return None
        lines = ["args = [args] if torch.is_tensor(args) else list(args)", *self._resizing(), "return tuple(args)"]
        return f"def {name}(args):\n" + textwrap.indent("\n".join(lines), "    ")

    def _dims(self) -> list[str]:
        return [
            f'{root} = torch.export.Dim("{root}", min={least}{"" if most is None else f", max={most}"})'
            for root, (least, most, _) in self.roots.items()
        ]

    def _spelt(self, part: Any) -> str:
        if isinstance(part, Slot):
            own = ((dim, f"{part.name}.size({dim})") for dim in range(part.rank))
            dims = [f"{dim}: {self.sizes[size] or 'torch.export.Dim.AUTO'}" for dim, size in own if size in self.sizes]
            return f"{{{', '.join(dims)}}}" if dims else "None"
        if isinstance(part, dict):
            return f"{{{', '.join(f'{key!r}: {self._spelt(each)}' for key, each in part.items())}}}"
        if isinstance(part, list | tuple):
            items = "".join(f"{self._spelt(each)}, " for each in part)
            return f"[{items[:-2]}]" if isinstance(part, list) else f"({items[: -1 if len(part) == 1 else -2]})"
        return "None"

    def _resizing(self) -> list[str]:
        lines = []
        for slot in (each for each in self.layout.values() if isinstance(each, Slot)):
            for dim in range(slot.rank):
                if (size := self.examples.get(f"{slot.name}.size({dim})")) is not None:
                    place = slot.place
                    lines.append(f"{place} = {place}.index_select({dim}, torch.arange({size}) % {place}.size({dim}))")
        return lines

    def __str__(self) -> str:
        ranges = []
        for root, (least, most, _) in self.roots.items():
            own = [
                size if it == Follower(root) else f"{size} = {it}"
                for size, it in self.sizes.items()
                if it and it.root == root
            ]
            ranges.append(f"`{least} <= {root}{'' if most is None else f' <= {most}'}` for {listed(own)}")
        if checked := [size for size, it in self.sizes.items() if it is None]:
            ranges.append(f"{listed(checked)} left to torch")
        examples = listed(f"{name} = {size}" for name, size in self.examples.items())
        return f"export with {'; '.join(ranges) or 'static sizes'}" + (
            f", from an example with {examples}" if examples else ""
        )


@dataclass(frozen=True)
class Slot:
    """A tensor among the arguments."""

    name: str
    rank: int
    place: str
    """The expression for it within the helper, if it is an argument itself."""
