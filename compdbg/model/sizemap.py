"""Ranges of sizes, partitioned by what happens at them."""

from dataclasses import dataclass, field

from compdbg.shapes import Expr, Scalar


@dataclass(frozen=True)
class Region:
    condition: str
    expr: Expr
    """True at exactly the points of the ranges that lie in this region."""
    count: int
    example: dict[str, Scalar] = field(default_factory=dict)
    compile: str | None = None
    outcome: str = "unknown"
    tried: int = 0


@dataclass(frozen=True)
class SizeMap:
    ranges: dict[str, tuple[int, int, int]] = field(default_factory=dict)
    """For each size, the start, stop and step of a Python `range`."""
    regions: tuple[Region, ...] = ()
    probes: int = 0
    function: str | None = None
    complete: bool = True
