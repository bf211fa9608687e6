"""What a look at the program in eager mode tells the cures."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from compdbg.compilers.pytorch.judge.sites import Passing


@dataclass(frozen=True)
class EagerRun:
    """What a worker saw of the program that a recording does not keep."""

    passing: Mapping[int, Passing] = field(default_factory=dict)
    """By call."""
    options: Mapping[str, object] = field(default_factory=dict)
    """`backend` (as a name), `dynamic` and `fullgraph`."""
    variables: Mapping[tuple[str, int], Mapping[str, str]] = field(default_factory=dict)
    """For a file and a line, whether each local is a `strided` tensor (not contiguous) or an `int` there."""
    result_shapes: Mapping[int, tuple[int, ...]] = field(default_factory=dict)
    """By call, where the result is one tensor."""
    rejection: tuple[int, str] | None = None
    """The recorded call on which eager mode fails, and its error."""
    blocks: str | None = None
    """The path of the list of like layers that holds most of the compiled module's weights."""
    decomposable: frozenset[str] = frozenset()
    """The ops of the findings for which torch has a decomposition."""
