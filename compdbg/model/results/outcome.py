"""What a probe found."""

from dataclasses import dataclass, field

from compdbg.model.finding import Finding
from compdbg.model.kinds import Mode, ProbeOutcome
from compdbg.model.shown import Shown
from compdbg.model.text import describe, printable
from compdbg.shapes import Scalar


@dataclass(frozen=True)
class Outcome(Shown):
    outcome: ProbeOutcome
    """`invalid` means that eager mode rejects the sizes too."""
    same_as_recorded: bool | None = None
    """It has a fault that the recording has too, or neither has one."""
    findings: tuple[Finding, ...] = ()
    values: dict[str, Scalar] = field(default_factory=dict)
    """The expressions of its findings, as the real compile derived them."""
    verified: bool = False
    """The worker first reproduced what was recorded."""
    function: str | None = None
    sizes: dict[str, Scalar] = field(default_factory=dict)
    mode: Mode = "replay"
    depth: str | None = None
    """How far it went: `eager` (nothing was compiled), `node` (one node was lowered), or the last stage
    reached, which is `runtime` if the compiled code ran."""
    message: str = ""
    seconds: float | None = None
    compiles: int = 0
    """How many the call made."""

    def __str__(self) -> str:
        sizes = ", ".join(f"{name} = {value}" for name, value in self.sizes.items()) or "the last recorded sizes"
        facts = ["verified" if self.verified else "not verified", f"{self.mode} mode"]
        facts += [f"reached {self.depth}"] if self.depth else []
        same = {True: ", as recorded", False: ", unlike the recording", None: ""}[self.same_as_recorded]
        head = f"{self.function} at {sizes}: {self.outcome.replace('_', ' ')}{same} ({', '.join(facts)})"
        return "\n\n".join([printable(f"{head}\n{self.message}".strip()), *map(describe, self.findings)])
