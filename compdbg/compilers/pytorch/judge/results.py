"""What some calls gave and the state that they left, and how two such sets differ."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from compdbg.compilers.pytorch.check.arithmetic import Arithmetic
from compdbg.compilers.pytorch.check.copies import copy_of
from compdbg.compilers.pytorch.check.state import State
from compdbg.compilers.pytorch.check.tolerance import GRADIENT, Undecided, differences
from compdbg.compilers.pytorch.check.whole_call import numbers_in
from compdbg.compilers.pytorch.judge.evidence import Evidence
from compdbg.compilers.pytorch.runner.copy import samples
from compdbg.model.results.fix import Counterexample

UNPATCHED = "without the change"

MAX_DRIFT = 1e-4
"""As a share of the largest value of a tensor."""


@dataclass
class CallResults:
    values: dict[str, Any] = field(default_factory=dict)
    optional: set[str] = field(default_factory=set)
    """Code may keep a cache in eager mode alone, so state counts only where both runs have it."""
    functions: dict[str, str] = field(default_factory=dict)
    """For each value, what was called."""
    surprises: dict[str, set[str]] = field(default_factory=dict)
    """For each result, what code that takes it may stumble over, whatever its values are."""
    random: bool = False
    size: int = 0
    """In bytes."""

    def add_call(self, function: str, call: str, arguments: Mapping[str, Any], result: Any) -> None:
        for path, value in numbers_in(result):
            name = f"the result of {call}{f' at `{path}`' if path else ''}"
            self._add(function, name, value)
            self.surprises[name] = set(_surprises(value))
        for name, argument in arguments.items():
            for path, value in numbers_in(argument):
                self._add(function, f"`{name}{path}` after {call}", value, optional=True)

    def add_state(self, function: str, roots: Mapping[str, Any], when: str) -> None:
        for path, tensor in State(roots, strict=False).tensors.values():
            self._add(function, f"`{uncompiled(path)}` {when}", tensor, optional=True)

    def _add(self, function: str, name: str, value: Any, optional: bool = False) -> None:
        is_tensor = isinstance(value, torch.Tensor)
        if samples.is_distributed(value):
            # Each rank's own part is compared, which needs no process group.
            self._add(function, name, value.detach().to_local(), optional)
            if optional and value.is_leaf and value.grad is not None:
                self._add(function, GRADIENT + name, value.grad)
            return
        self.values[name], self.functions[name] = copy_of(value) if is_tensor else value, function
        self.size += value.numel() * value.element_size() if is_tensor else 0
        if optional:
            self.optional.add(name)
        if optional and is_tensor and value.is_leaf and value.grad is not None:
            self._add(function, GRADIENT + name, value.grad)

    def compare(
        self, actual: "CallResults", again: Callable[[Arithmetic], "CallResults"], compiled: "CallResults | None" = None
    ) -> Evidence:
        """Holds another run's results against these. `again` computes these anew, which tells rounding from error.

        `compiled` are those of the unpatched program when it is compiled.
        """
        called = set(self.functions.values()) & set(actual.functions.values())
        own = {**actual.functions, **self.functions}
        subjects = [
            name
            for name in {**self.values, **actual.values}
            if (name in self.values and name in actual.values)
            or (own[name] in called and name not in self.optional | actual.optional and not self._is_idle(name, actual))
        ]
        got, expected = alike(actual.values, self.values)
        if compiled:
            got |= {name: _without_drift(got.get(name), expected.get(name), compiled.values.get(name)) for name in got}
        try:
            found = differences(got, expected, subjects, lambda other: again(other).values, UNPATCHED)
        except Undecided as reason:
            return Evidence(uncompared=str(reason))
        lost = tuple(sorted(set(self.functions.values()) - called))
        if found:
            # Until a lost function is watched, another one's arguments may stand under the names of its own.
            counterexample = Counterexample(own[found[0].subject], "the recorded calls", found[0].text)
            return Evidence(counterexample=counterexample, uncompiled=lost)
        why = f"with it, the program has no results of `{lost[0]}` to compare" if lost else None
        return Evidence(compared=len(subjects), uncompared=why, uncompiled=lost)

    def new_surprise(self, patched: "CallResults") -> str | None:
        """How a result that has the same values may still fail the code after its call, as in `.numpy()`."""
        for name, known in self.surprises.items():
            if new := patched.surprises.get(name, set()) - known:
                return f"with it, {name} {min(new)}, and a replay does not run the code that takes that result"
        return None

    def _is_idle(self, name: str, actual: "CallResults") -> bool:
        """A gradient that only one run has. A graph gives zeros to the inputs that its result does not depend on."""
        if not name.startswith(GRADIENT):
            return False
        owner, gradient = name.removeprefix(GRADIENT), (self.values if name in self.values else actual.values)[name]
        return owner not in self.values or owner not in actual.values or not gradient.any()


def _without_drift(patched: Any, eager: Any, unpatched: Any) -> Any:
    """A slight drift that compiling has without the patch too is not the patch's doing, and no noise may explain it.

    A compiled Adam has one, since it corrects its bias in `float32` where eager mode uses Python's numbers.
    """
    values = (patched, eager, unpatched)
    if not all(isinstance(it, torch.Tensor) and it.is_floating_point() for it in values):
        return patched
    if len({(it.shape, it.dtype, it.device) for it in values}) > 1 or not patched.numel():
        return patched
    is_slight = (unpatched - eager).abs() <= MAX_DRIFT * eager.abs().nan_to_num(0, 0, 0).max()
    is_shared = (patched - unpatched).abs() < (patched - eager).abs()
    return torch.where(is_slight & is_shared, patched - (unpatched - eager), patched)


def _surprises(value: Any) -> Iterator[str]:
    if not isinstance(value, torch.Tensor):
        yield "is a number"
        return
    yield "is a tensor"
    if value.requires_grad:
        yield "requires a gradient"
    if value.layout is torch.strided and not value.is_nested and not value.is_contiguous():
        yield "is not contiguous"


def uncompiled(path: str) -> str:
    """A path through a compiled module, as it is through the plain one."""
    return path.replace("._orig_mod", "")


def alike(one: Mapping[str, Any], other: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The two, with a tensor in the place of a number wherever the other has a tensor of no dimensions."""

    def like(value: Any, model: Any) -> Any:
        if not (isinstance(value, int | float) and isinstance(model, torch.Tensor) and model.dim() == 0):
            return value
        return model.new_tensor(value) if model.is_floating_point() or not isinstance(value, float) else value

    return (
        {name: like(value, other.get(name)) for name, value in one.items()},
        {name: like(value, one.get(name)) for name, value in other.items()},
    )
