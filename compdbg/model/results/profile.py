"""Where the time of one call goes."""

from dataclasses import dataclass, field

from compdbg.model.kinds import Speed
from compdbg.model.shown import Shown
from compdbg.model.source import Source
from compdbg.model.text import duration, listed, printable, wrapped
from compdbg.shapes import Scalar

_MAX_SHOWN = 10


@dataclass(frozen=True)
class KernelTime:
    """One row of a compiled call, such as one of the calls of a kernel. No moment of the call is in two rows."""

    name: str
    kind: str
    """As for a `Kernel`; or `op` for a node that runs as in eager mode, `eager` for the code between graphs, `guards`,
    `wrappers`, or `autograd` for a backward pass outside the compiled graphs."""
    seconds: float
    backward: bool = False
    sources: tuple[Source, ...] = ()
    compile: str | None = None


@dataclass(frozen=True)
class LineTime:
    source: Source
    seconds: float
    backward_seconds: float = 0.0
    """The part of `seconds` that is spent in the backward pass."""
    estimated: bool = False
    """Some of it is a share of a kernel that other lines have too, going by the work of their operations."""


@dataclass(frozen=True)
class Profile(Shown):
    function: str
    sizes: dict[str, Scalar] = field(default_factory=dict)
    eager_seconds: float | None = None
    compiled_seconds: float | None = None
    """Both are medians, for one call."""
    eager_spread: float | None = None
    compiled_spread: float | None = None
    """Both are the distance between the quartiles."""
    verdict: Speed = "unknown"
    compile_seconds: float | None = None
    repaid_after: int | None = None
    """None unless the compiled call is faster."""
    kernels: tuple[KernelTime, ...] = ()
    lines: tuple[LineTime, ...] = ()
    backward: bool = False
    """Each call was followed by a backward pass, which the times include."""
    verified: bool = False
    message: str = ""

    @property
    def headline(self) -> str:
        if not (self.eager_seconds and self.compiled_seconds):
            return "no time is known"
        ratio = self.eager_seconds / self.compiled_seconds
        if self.verdict == "faster":
            repaid = f", which repays the compile after {self.repaid_after:,} calls" if self.repaid_after else ""
            return f"compiled is {ratio:.2f}x as fast{repaid}"
        return f"compiled takes {1 / ratio:.2f}x as long" if self.verdict == "slower" else "no measurable difference"

    def __str__(self) -> str:
        sizes = ", ".join(f"{name} = {value}" for name, value in self.sizes.items()) or "the last recorded sizes"
        head = [f"{self.function} at {sizes}{', with backward' if self.backward else ''}: {self.headline}"]
        if self.eager_seconds and self.compiled_seconds:
            head += [
                f"  eager     {duration(self.eager_seconds):>9} ± {duration((self.eager_spread or 0) / 2)}",
                f"  compiled  {duration(self.compiled_seconds):>9} ± {duration((self.compiled_spread or 0) / 2)}",
            ]
        lines = [
            f"{self._time(each.seconds, each.estimated)}  {each.source.place}  {each.source.text or ''}".rstrip()
            + (f"  ({duration(each.backward_seconds)} backward)" if each.backward_seconds else "")
            for each in self.lines[:_MAX_SHOWN]
        ]
        kernels = [
            f"{self._time(each.seconds)}  {each.name[:60]}{' (backward)' if each.backward else ''}"
            + (f"  from {listed(each.sources, quoted=False)}" if each.sources else "")
            for each in self.kernels[:_MAX_SHOWN]
        ]
        shares = (
            ["~ marks a share of a fused kernel, which is an estimate"]
            if any(each.estimated for each in self.lines[:_MAX_SHOWN])
            else []
        )
        blocks = [
            head,
            ["slowest lines:", *lines, *shares] if lines else [],
            ["slowest kernels:", *kernels] if kernels else [],
        ]
        return printable("\n\n".join(filter(None, [*map("\n".join, blocks), wrapped(self.message)])))

    def _time(self, seconds: float, estimated: bool = False) -> str:
        share = seconds / sum(each.seconds for each in self.kernels)
        return f"  {('~' if estimated else '') + duration(seconds):>9} {share:4.0%}"
