"""The global state that a computation reads: the random generators, and torch's modes."""

import contextlib
import random
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from compdbg.compilers.pytorch.check.effects import no_effects
from compdbg.compilers.pytorch.check.sandbox import owns_process
from compdbg.compilers.pytorch.check.sharing import shared
from compdbg.compilers.pytorch.internals.modes import Modes, current_modes, entered


@dataclass(frozen=True, eq=False)
class Generators:
    torch_states: tuple[Any, ...]
    python: Any
    numpy: Any

    @classmethod
    def now(cls) -> "Generators":
        numpy = sys.modules.get("numpy.random")
        cuda = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
        return cls((torch.get_rng_state(), *cuda), random.getstate(), numpy.get_state() if numpy else None)

    def unchanged(self) -> bool:
        now = Generators.now()
        return (
            all(map(torch.equal, self.torch_states, now.torch_states))
            and self.python == now.python
            and (self.numpy is None or _plain(self.numpy) == _plain(now.numpy))
        )

    def restore(self) -> None:
        assert owns_process()
        if self.unchanged():
            return
        torch.set_rng_state(self.torch_states[0])
        if torch.cuda.is_initialized():
            torch.cuda.set_rng_state_all(self.torch_states[1:])
        random.setstate(self.python)
        if self.numpy is not None:
            sys.modules["numpy.random"].set_state(self.numpy)


def _plain(numpy_state: Any) -> list[Any]:
    return [each.tobytes() if hasattr(each, "tobytes") else each for each in numpy_state]


@dataclass(frozen=True, eq=False)
class Ambient:
    generators: Generators = field(default_factory=Generators.now)
    modes: Modes = field(default_factory=current_modes)

    @contextlib.contextmanager
    def again(self) -> Iterator[None]:
        """Brings this state back for a while. Whatever the block does to it is undone, and it may not write.

        In the program's own process nothing is brought back that another thread sees, and the block may not use it.
        """
        if not owns_process():
            with shared(self.modes):
                yield
            return
        outer = Generators.now()
        try:
            with entered(self.modes):
                self.generators.restore()
                # Autocast's cache would keep our copies of the weights alive. Leaving the modes turns it on again.
                torch.set_autocast_cache_enabled(False)
                with no_effects():
                    yield
        finally:
            outer.restore()
