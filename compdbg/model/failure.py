"""What a compiler reports about something that went wrong."""

from dataclasses import dataclass, field

from compdbg.model.kinds import FailureCause, Kind
from compdbg.model.source import Source
from compdbg.shapes import Expr


@dataclass(frozen=True)
class Failure:
    """The facts of an error, a crash or a wrong result. `diagnose` turns them into a finding."""

    message: str
    """The compiler's own words."""
    kind: Kind = "error"
    exception: str | None = None
    """The most telling exception class in the chain, or the signal."""
    stage: str | None = None
    backward: bool = False
    op: str | None = None
    node: str | None = None
    """The node at fault, in the last graph of the compile that goes in the same direction and has this name."""
    source: Source | None = None
    """The user's line that is to blame."""
    likely: bool = False
    """The facts narrow the blame to `source` and `related`, and `source` is only the likeliest of them."""
    related: tuple[Source, ...] = ()
    """Other lines of the user's that take part, such as the one that made a data-dependent size."""
    compiler_source: Source | None = None
    """The compiler's line that raised."""
    expressions: dict[str, Expr] = field(default_factory=dict)
    """The offending expressions, under the names that the compiler's code has for them."""
    cause: FailureCause | None = None
    detail: str | None = None
    """The cause in plain sentences, where only one who knows this compiler can tell it."""
    sizes: tuple[str, ...] | None = None
    """The sizes that reach the op at fault, where the compiler's data flow shows them."""
    hints: tuple[str, ...] | None = None
    """Things to try that suit this compiler, in place of the general ones."""
    correction: str | None = None
    """What a custom op should have declared: its schema, `mutates_args=...`, or the dtype of its result."""
    asserted: str | None = None
    """The condition of an `assert` that has no message, with the values in it."""
    traceback: str | None = None
    suppressed: bool = False
    """The compiler swallowed the error, and ran the code eagerly."""
    kernel: str | None = None
    """The Triton kernel that its words name."""
