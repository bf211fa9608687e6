"""What torch would do with a sequence of calls."""

import textwrap
from collections.abc import Mapping
from dataclasses import dataclass, field

from compdbg.model.kinds import Mode, ProbeOutcome
from compdbg.model.shown import Shown
from compdbg.model.text import counted, listed, printable, wrapped
from compdbg.shapes import Scalar

_MAX_SHOWN = 12


@dataclass(frozen=True)
class CompilingRow:
    row: int
    sizes: dict[str, Scalar]
    compiles: int = 1
    """A call with graph breaks makes several."""
    seconds: float = 0.0
    cause: str = ""


@dataclass(frozen=True)
class FailingRows:
    """The rows that fail in one way."""

    outcome: ProbeOutcome
    """`invalid` means that eager mode rejects them too."""
    message: str
    rows: tuple[int, ...]
    sizes: dict[str, Scalar]
    """Those of the first."""


@dataclass(frozen=True)
class Buckets:
    """The sizes to pad to, for one number of compiles."""

    compiles: int
    sizes: dict[str, tuple[int, ...]]
    wasted: float
    """The share of the padded elements that are padding."""

    def __str__(self) -> str:
        sides = "; ".join(f"{name} to {', '.join(map(str, each))}" for name, each in self.sizes.items())
        return f"{counted(self.compiles, 'compile')}, {self.wasted:.0%} wasted: pad {sides}"


@dataclass(frozen=True)
class Demand:
    """One of the traffic's distinct calls."""

    sizes: dict[str, Scalar]
    rows: int


@dataclass(frozen=True)
class Forecast(Shown):
    function: str
    rows: int
    mode: Mode = "fresh"
    compiles: tuple[CompilingRow, ...] = ()
    eager_at: tuple[int, ...] = field(default=(), repr=False)
    """The rows that no compile fits, once torch has reached its limit."""
    failures: tuple[FailingRows, ...] = ()
    warmup: tuple[dict[str, Scalar], ...] = ()
    """The sizes of the calls, in order, after which the traffic compiles nothing."""
    warmup_code: str | None = None
    buckets: tuple[Buckets, ...] = ()
    traffic: tuple[Demand, ...] = field(default=(), repr=False)
    """The most frequent calls."""
    verified: bool = False
    """The worker reproduced the recording, and after the warm-up had run there, the traffic compiled nothing."""
    complete: bool = True
    message: str = ""
    """What it assumes, and why it is not verified or not complete."""

    @property
    def compiles_at(self) -> tuple[int, ...]:
        return tuple(each.row for each in self.compiles)

    @property
    def seconds(self) -> float:
        return round(sum(each.seconds for each in self.compiles), 3)

    @property
    def headline(self) -> str:
        start = "from an empty cache" if self.mode == "fresh" else "after the recorded calls"
        facts = [f"{counted(sum(each.compiles for each in self.compiles), 'compile')} ({self.seconds:.1f} s)"]
        facts += [f"{len(self.eager_at):,} run eagerly"] if self.eager_at else []
        facts += [f"{sum(len(each.rows) for each in self.failures):,} fail"] if self.failures else []
        state = "verified" if self.verified else "not verified" if self.complete else "incomplete"
        return f"{self.function} over {counted(self.rows, 'call')}, {start}: {', '.join(facts)} ({state})"

    def __str__(self) -> str:
        rows = [
            f"  row {each.row:,} compiles ({each.seconds:.1f} s) at {_spelt(each.sizes)}"
            + (f"\n      {each.cause}" if each.cause else "")
            for each in self.compiles[:_MAX_SHOWN]
        ]
        if self.compiles[_MAX_SHOWN:]:
            rows.append(f"  and {counted(len(self.compiles) - _MAX_SHOWN, 'more row')}")
        if self.eager_at:
            rows.append(f"  row {self.eager_at[0]:,} is the first that no compile fits and that runs eagerly")
        for each in self.failures:
            which = f"row{'s' if each.rows[1:] else ''} {listed(each.rows, quoted=False)}"
            rows.append(f"  {which}: {each.outcome}, as at {_spelt(each.sizes)}\n      {each.message}")
        blocks = [self.headline, "\n".join(rows)]
        if self.warmup:
            code = self.warmup_code or "\n".join(map(_spelt, self.warmup))
            blocks.append(f"warm up with {counted(len(self.warmup), 'call')}:\n{textwrap.indent(code, '  ')}")
        if self.buckets:
            few = [each for each in self.buckets if each.compiles.bit_count() == 1 or each is self.buckets[-1]]
            blocks.append("\n".join(["for static shapes or CUDA graphs:", *(f"  {each}" for each in few)]))
        return printable("\n\n".join(filter(None, [*blocks, wrapped(self.message)])))


def _spelt(sizes: Mapping[str, Scalar]) -> str:
    return ", ".join(f"{name} = {value}" for name, value in sizes.items()) or "the last recorded sizes"
