"""What the guards say about a call at chosen sizes."""

from dataclasses import dataclass, field

from compdbg.model.compile import Guard
from compdbg.model.kinds import Verdict
from compdbg.model.shown import Shown
from compdbg.model.text import listed
from compdbg.shapes import Scalar


@dataclass(frozen=True)
class Prediction(Shown):
    verdict: Verdict
    message: str
    """The verdict as a sentence."""
    compile: str | None = None
    """The compile that is reused, else the closest."""
    failed_guards: tuple[Guard, ...] = ()
    values: dict[str, Scalar] = field(default_factory=dict)
    """The findings' expressions at these sizes."""
    values_hold: bool | None = None
    """False if the sizes break a guard that the values were derived under."""
    broken_assumptions: tuple[str, ...] = ()
    """The guards that make `values_hold` false."""
    function: str | None = None
    sizes: dict[str, Scalar] = field(default_factory=dict)
    """The sizes that were set, and the strides that followed."""
    assumed_guards: tuple[Guard, ...] = field(default=(), repr=False)
    """The guards that no size decides, which are taken to be as in the last recorded call."""
    undecided: dict[str, str] = field(default_factory=dict)
    """The sizes that were left as recorded, since nothing has shown that they follow one that was set; with that."""

    def __str__(self) -> str:
        sizes = ", ".join(f"{name} = {value}" for name, value in self.sizes.items()) or "the last recorded sizes"
        label = "" if self.verdict == "unknown" else " (predicted)"
        lines = [f"{self.function} at {sizes}", f"{self.message}{label}"]
        for guard in self.failed_guards:
            origin = [f"added in {guard.stage}"] if guard.stage else []
            origin += [f"{guard.source}  {guard.source.text or ''}".rstrip()] if guard.source else []
            lines.append(f"  fails: {guard.text}" + (f"    ({', '.join(origin)})" if origin else ""))
        lines += [f"  {name} = {'unknown' if value is None else value}" for name, value in self.values.items()]
        if self.values_hold is False:
            broken = " and ".join(self.broken_assumptions)
            lines.append(
                f"  That expression no longer holds: it was derived under {broken}. A probe gives the true value."
            )
        if self.undecided:
            lines.append(
                f"  Leaves {listed(self.undecided, quoted=False)} as recorded: equal so far to a size that you set, "
                "but not shown to follow it. Set both, or probe to find out."
            )
        if self.assumed_guards:
            lines.append(f"  Assumes that {len(self.assumed_guards)} other guards, which no size decides, still pass.")
        return "\n".join(lines)
