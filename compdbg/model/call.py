"""One call of a compiled function."""

from dataclasses import dataclass, field

from compdbg.model.failure import Failure
from compdbg.model.kinds import CallOutcome, Dispatch, InputKind, OnMiss
from compdbg.model.source import Source
from compdbg.shapes import Expr, Scalar


@dataclass(frozen=True)
class Input:
    """A tensor or a plain value among the arguments, however deeply nested."""

    name: str
    kind: InputKind
    shape: tuple[int, ...] | None = None
    stride: tuple[int, ...] | None = None
    dtype: str | None = None
    device: str | None = None
    requires_grad: bool = False
    value: Scalar = None
    alias: str | None = None
    """The compiler's name for it where that differs from the user's, such as `args[0]`."""


@dataclass(frozen=True)
class Visit:
    """One frame that a call ran. A graph break makes a call run several."""

    frame: str
    compile: str | None = None
    """The compile that served it, or that failed or gave up on it; None if it ran eagerly."""
    bindings: dict[str, Expr] = field(default_factory=dict)
    """The frame's variables in terms of the call's. One that is missing is not known."""
    observed: dict[str, Scalar] = field(default_factory=dict)
    """Variables that could not be tied to the call's. They are known only for the very values of this call."""
    direct: bool = False
    """The frame takes the call's own arguments, so their names need no binding."""
    failed: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """For a compile of this frame, the positions of the guards that were seen to fail here, whatever the sizes."""
    unsure: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """The same for guards that a next call may pass or fail, as when this call changed what they read."""
    on_miss: OnMiss | None = None
    """As in the frame's `Cache`, where it differs for this call's function."""
    fed_by: str | None = None
    """An earlier function of the call that no guard covers, such as one that ran eagerly. At other values than the
    call's, it may hand this frame anything, or have another run in its place."""
    followed_by: str | None = None
    """The same for the call's last frame: that function may have one more run."""
    gap: bool = False
    """torch's stance kept a frame of the call from compiling, so the visits do not show all that a next call meets."""


@dataclass(frozen=True)
class Call:
    """A call, which also stands for all later ones with the same inputs that the same compiles served."""

    number: int
    """Counted from 1, over all compiled functions."""
    function: str
    inputs: tuple[Input, ...] = ()
    values: dict[str, Scalar] = field(default_factory=dict)
    """Every variable that guards can read from the call, such as `x.size(0)`, `x.dtype`, `k` and `grad_enabled`."""
    follows: dict[str, Expr] = field(default_factory=dict)
    """How strides and the like follow when sizes change. Each may use the ones before it."""
    outcome: CallOutcome = "reuse"
    compile: str | None = None
    """The compile of its first frame."""
    visits: tuple[Visit, ...] = ()
    count: int = 1
    last: int | None = None
    """The number of the last call that it stands for, if that is a later one."""
    seconds: float | None = None
    source: Source | None = None
    """The line that made the call."""
    rebuilt: bool = False
    """It was not observed, but rebuilt from a compile in the cache, so its number only gives the order."""
    failure: Failure | None = None
    """What went wrong while it ran. A failure to compile belongs to the compile."""
    failed_in: str | None = None
    """The compile whose code is at fault, if that is not the last one that the call ran."""
    dispatch: Dispatch = "guards"
    """How a next call of its function picks its code."""
    structure: str | None = None
    """Equal for calls that differ only in sizes and plain values, and not in modes or in the kinds of their inputs."""
