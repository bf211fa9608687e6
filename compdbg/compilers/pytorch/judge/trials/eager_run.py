"""What a look at the program in eager mode tells the cures."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from compdbg.compilers.pytorch.judge.sites import Passing

LOSSES = {
    "binary_cross_entropy_with_logits": "BCEWithLogitsLoss",
    "cross_entropy": "CrossEntropyLoss",
    "huber_loss": "HuberLoss",
    "l1_loss": "L1Loss",
    "mse_loss": "MSELoss",
    "nll_loss": "NLLLoss",
    "smooth_l1_loss": "SmoothL1Loss",
}
"""torch's functions, each with its module. That is the `op` named `loss`, or `losses` if it does not reduce."""
EACH = "[*]"
"""In a path, it stands for every item of a list of like layers."""


class ModulePart(NamedTuple):
    """A module, with those within it."""

    path: str
    """Such as `[0].model`, for what follows the compiled module's name."""
    weights: int
    """How many tensors they are. Their sizes say less of its work, since a mere table may be largest."""
    is_torchs: bool = False
    """Its `forward` is torch's own."""
    file: str = ""
    """That of its `forward`. A mere container has none."""
    lines: range = range(0)
    children: tuple["ModulePart", ...] = ()
    method: str = "forward"
    """The one that is to be compiled."""

    @property
    def compiles_itself(self) -> bool:
        """The `compile` method of one of torch's own modules leaves out that module's `forward`."""
        return self.method == "forward" and not self.is_torchs


class Held(NamedTuple):
    """What a name, or a path such as `self.scale`, held when a line began."""

    kind: Literal["tensor", "value", "op", "builtin", "logging", "layer", "autograd", "other", "unknown"]
    """A `value` is a number, a string, None, a dtype or a device. An `op` is a function of torch's. A `layer` is a
    module of torch's that only computes a new tensor. An `autograd` function is one that never asks whether two
    arguments are one object. What is `unknown` was unbound, or cannot be read without running code."""
    name: str = ""
    """A tensor's dtype, a value's type, or a function's own name, whatever the line calls it. Another module
    of torch's has that of its `forward`, such as `MultiheadAttention.forward`."""
    is_scalar: bool = False
    is_strided: bool = False
    """It is not contiguous."""
    needs_grad: bool = False
    """For a module: one of its weights does."""
    has_history: bool = False
    """A gradient flows on from it to other tensors."""
    is_written: bool = False
    """Its memory was written to before the function's next line, by any code and under any name."""
    part: ModulePart | None = None
    """For a module that a line of the user's names. Its path starts with that name."""
    containers: frozenset[int] = frozenset()
    """For a list or a dict: its `id`, and those of the lists and dicts in it. Two names for one object share one."""


class Variable(NamedTuple):
    """A name of the user's, and the line that its function was running."""

    name: str
    file: str
    line: int


Variables = dict[tuple[str, int], dict[str, set[Held]]]


@dataclass(frozen=True)
class EagerRun:
    """What a worker saw of the program that a recording does not keep."""

    passing: Mapping[int, Passing] = field(default_factory=dict)
    """By call."""
    options: Mapping[str, object] = field(default_factory=dict)
    """`backend` (as a name), `dynamic`, `fullgraph`, and `keeps_assertions`, which is about that backend."""
    variables: Variables = field(default_factory=dict)
    """For a file and a line, what the names on it held. A line that branches has all the names of its function."""
    first_call_only: frozenset[tuple[str, int]] = frozenset()
    """The files and lines that the first call ran, and the second did not."""
    rejection: tuple[int, str] | None = None
    """The recorded call on which eager mode fails, and its error."""
    decomposable: frozenset[str] = frozenset()
    """The ops of the findings for which torch has a decomposition."""
    defined_at: tuple[str, int] | None = None
    """The file and the first line of the compiled function."""
    module: ModulePart | None = None
    """The one that was compiled, or whose method was."""
    method: str = "forward"
    """That method's name."""
    known_as: Variable | None = None
    """What held that module when it was first called."""
