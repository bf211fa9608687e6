"""Ranges of sizes, partitioned by what happens at them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from compdbg.errors import CompdbgError
from compdbg.model.kinds import ProbeOutcome, Verdict
from compdbg.model.shown import Shown
from compdbg.model.text import counted, listed, printable
from compdbg.shapes import Expr, Scalar, names, show, truth

T = TypeVar("T")


@dataclass(frozen=True)
class Region:
    condition: str
    expr: Expr
    """True at exactly the points of the ranges that lie in this region."""
    count: int
    example: dict[str, Scalar] = field(default_factory=dict)
    compile: str | None = None
    """The recorded compile that serves it."""
    outcome: ProbeOutcome = "unknown"
    """As for a probe. It is proven only at the points that were tried."""
    tried: int = 0
    verdict: Verdict = "unknown"
    """What a call here does after the recorded ones."""
    compiles: int = 0
    """How many compiles were made in it."""
    message: str = ""
    """The fault, or why the outcome is not known."""


@dataclass(frozen=True)
class SizeMap(Shown):
    ranges: dict[str, tuple[int, int, int]] = field(default_factory=dict)
    """For each size, the start, stop and step of a Python `range`."""
    regions: tuple[Region, ...] = ()
    probes: int = 0
    """The compiles that were made, besides those of the recorded calls. The frames of one call count as one."""
    function: str | None = None
    complete: bool = True
    fixed: dict[str, Scalar] = field(default_factory=dict)
    """What was set to one value for all points."""
    tied: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """For a size of the ranges, the others that have its value at every point."""
    verified: bool = False
    """The workers first reproduced what was recorded."""
    message: str = ""
    """Why it is not complete, or not verified."""
    follows: dict[str, Expr] = field(default_factory=dict)
    """The sizes that moved along with those of the ranges, in terms of those."""
    listed: dict[str, tuple[Scalar, ...]] = field(default_factory=dict)
    """The values of a size that no range can give. Its entry in `ranges` counts their positions."""

    def side(self, name: str) -> Sequence[Any]:
        return self.listed.get(name) or range(*self.ranges[name])

    def at(self, sizes: Mapping[str, Any]) -> Region:
        """The region of a point, which needs a value for each size of the ranges."""
        axis_of = {each: name for name in self.ranges for each in (name, *self.tied.get(name, ()))}
        point: dict[str, Scalar] = {}
        for given, value in checked_sizes(sizes).items():
            name = names.canonical(str(given)) or str(given)
            if name in self.fixed and self.fixed[name] == value:
                continue
            if name not in axis_of:
                raise CompdbgError(f"{given!r} is not a size of this map, which has {', '.join(self.ranges)}")
            side = self.side(axis_of[name])
            number = int(value) if hasattr(value, "__index__") else value if axis_of[name] in self.listed else None
            if number is None or number not in side or point.get(axis_of[name], value) != value:
                raise CompdbgError(f"{given} = {value!r} lies outside this map, which has {_span(side)}")
            point[axis_of[name]] = side[side.index(number)]
        if missing := [name for name in self.ranges if name not in point]:
            raise CompdbgError(f"a point of this map needs a value for {missing[0]}")
        found = next((region for region in self.regions if truth(region.expr, point)), None)
        if found is None:
            raise CompdbgError("no region of this map holds that point")
        return found

    def __str__(self) -> str:
        sides = ", ".join(f"{name} in {_span(self.side(name))}" for name in self.ranges)
        fixed = "".join(f", {name} = {value}" for name, value in self.fixed.items())
        facts = [counted(len(self.regions), "region"), counted(self.probes, "compile")]
        facts += ["verified" if self.verified else "not verified", *([] if self.complete else ["incomplete"])]
        lines = [f"{self.function} over {sides}{fixed} ({', '.join(facts)})", *filter(None, [self.message])]
        if self.follows:
            lines.append(f"with {listed((f'{name} = {show(each)}' for name, each in self.follows.items()), False, 4)}")
        for region in self.regions:
            lines += [f"  {region.condition}", f"      {_summary(region)}"]
            lines += [f"      {region.message}"] if region.message else []
        if any(region.tried < region.count and region.outcome != "unknown" for region in self.regions):
            guarded = any(region.verdict != "unknown" for region in self.regions)
            lines.append(
                "Guards prove which compile serves a point. " * guarded
                + "An outcome is proven only where it was tried."
            )
        return printable("\n".join(lines))


def _summary(region: Region) -> str:
    new = "needs a new compile" if region.compiles <= 1 else f"needed {region.compiles} new compiles"
    served = {"reuse": f"reuses compile {region.compile}", "recompile": new, "eager": "runs eagerly"}.get(
        region.verdict
    )
    tried = f"tried {region.tried} of {counted(region.count, 'point')}"
    return "; ".join(filter(None, [region.outcome.replace("_", " "), served, tried]))


def _span(side: Sequence[Scalar]) -> str:
    if not isinstance(side, range):
        return listed(side, quoted=False, most=12)
    return f"{side[0]}..{side[-1]}" + (f" by {side.step}" if side.step != 1 else "") if side else "nothing"


def checked_sizes(sizes: Mapping[str, T]) -> Mapping[str, T]:
    if not isinstance(sizes, Mapping):
        raise CompdbgError(f"sizes must be a dict such as {{'x.size(0)': 8}}, not a {type(sizes).__name__}")
    return sizes
