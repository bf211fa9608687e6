"""What some calls gave and the state that they left, and how two such sets differ."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from compdbg.compilers.pytorch.check.arithmetic import Arithmetic
from compdbg.compilers.pytorch.check.copies import Uncomparable
from compdbg.compilers.pytorch.check.state import State
from compdbg.compilers.pytorch.check.tolerance import GRADIENT, Undecided, differences
from compdbg.compilers.pytorch.check.whole_call import numbers_in


@dataclass
class CallResults:
    values: dict[str, Any] = field(default_factory=dict)
    optional: set[str] = field(default_factory=set)
    """Code may keep a cache in eager mode alone, so state counts only where both runs have it."""
    random: bool = False

    def add_call(self, call: str, arguments: Mapping[str, Any], result: Any) -> None:
        for path, value in numbers_in(result):
            self.add(f"the result of {call}{f' at `{path}`' if path else ''}", value)
        for name, argument in arguments.items():
            for path, value in numbers_in(argument):
                self.add(f"`{name}{path}` after {call}", value, optional=True)

    def add_state(self, target: Any, when: str = "after the last call") -> None:
        try:
            tensors = list(State({"self": target}).tensors.values())
        except Uncomparable:
            module = getattr(target, "__self__", target)
            named = module.state_dict(prefix="self.", keep_vars=True) if isinstance(module, torch.nn.Module) else {}
            tensors = list(named.items())
        for path, tensor in tensors:
            self.add(f"`{path}` {when}", tensor, optional=True)

    def add(self, name: str, value: Any, optional: bool = False) -> None:
        is_tensor = isinstance(value, torch.Tensor)
        self.values[name] = value.detach().clone() if is_tensor else value
        if optional:
            self.optional.add(name)
        if optional and is_tensor and value.is_leaf and value.grad is not None:
            self.add(GRADIENT + name, value.grad)

    def subjects(self, actual: "CallResults") -> list[str]:
        """Of these results, those that another run has to match."""
        return [name for name in self.values if name in actual.values or name not in self.optional]

    def change_in(self, actual: "CallResults", again: Callable[[Arithmetic], "CallResults"]) -> str | None:
        """`again` computes these results anew in another arithmetic, which tells rounding from error.

        Where it does not, this raises `Undecided`.
        """
        found = differences(actual.values, self.values, self.subjects(actual), lambda other: again(other).values)
        return f"it changes what the program computes: {found[0].text}" if found else None

    def objection_to(self, actual: "CallResults", again: Callable[[Arithmetic], "CallResults"]) -> str | None:
        """None only if the results are known to agree."""
        try:
            return self.change_in(actual, again)
        except Undecided as reason:
            return f"it may change what the program computes: {reason}"
