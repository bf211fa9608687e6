"""What a probe found."""

from dataclasses import dataclass, field

from compdbg.model.finding import Finding
from compdbg.shapes import Scalar


@dataclass(frozen=True)
class Outcome:
    outcome: str
    """`ok`, `error`, `crash`, `wrong_result`, `timeout`, `invalid` (eager mode rejects the sizes too) or `unknown`."""
    same_as_recorded: bool | None = None
    findings: tuple[Finding, ...] = ()
    values: dict[str, Scalar] = field(default_factory=dict)
    """The expressions of its findings, as the real compile derived them."""
    verified: bool = False
    """The worker first reproduced what was recorded."""
    function: str | None = None
    sizes: dict[str, Scalar] = field(default_factory=dict)
    mode: str = "replay"
    depth: str | None = None
    """How far it went."""
    message: str = ""
    seconds: float | None = None
