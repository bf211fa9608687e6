"""The global state that a computation reads: random generators, grad mode, autocast and the kernels' flags."""

import contextlib
import io
import logging
import random
import sys
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from compdbg.compilers.pytorch.check.effects import no_effects
from compdbg.compilers.pytorch.record.access import kernel_flags

_DEVICES = ("cpu", "cuda")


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
        if self.unchanged():
            return
        torch.set_rng_state(self.torch_states[0])
        torch.cuda.set_rng_state_all(self.torch_states[1:])
        random.setstate(self.python)
        if self.numpy is not None:
            sys.modules["numpy.random"].set_state(self.numpy)


def _plain(numpy_state: Any) -> list[Any]:
    return [each.tobytes() if hasattr(each, "tobytes") else each for each in numpy_state]


@dataclass(frozen=True, eq=False)
class Ambient:
    generators: Generators
    grad: bool
    inference: bool
    autocast: tuple[tuple[bool, Any], ...]
    flags: kernel_flags.Flags

    @classmethod
    def now(cls) -> "Ambient":
        autocast = tuple((torch.is_autocast_enabled(each), torch.get_autocast_dtype(each)) for each in _DEVICES)
        modes = torch.is_grad_enabled(), torch.is_inference_mode_enabled()
        return cls(Generators.now(), *modes, autocast, kernel_flags.current())

    @contextlib.contextmanager
    def again(self) -> Iterator[None]:
        """Brings this state back for a while. Whatever the block does to it is undone, and it may not write."""
        outer, cached = Ambient.now(), torch.is_autocast_cache_enabled()
        try:
            with torch.inference_mode(self.inference):
                self._apply()
                # Autocast's cache would keep our copies of the weights alive.
                torch.set_autocast_cache_enabled(False)
                with no_effects():
                    yield
        finally:
            outer._apply()
            torch.set_autocast_cache_enabled(cached)

    def _apply(self) -> None:
        self.generators.restore()
        kernel_flags.apply(self.flags)
        torch._C._set_grad_enabled(self.grad)
        for device, (enabled, dtype) in zip(_DEVICES, self.autocast, strict=True):
            torch.set_autocast_enabled(device, enabled)
            torch.set_autocast_dtype(device, dtype)


@contextlib.contextmanager
def silence() -> Iterator[None]:
    """The user has already seen what their code prints, logs and warns of."""
    level, sink = logging.root.manager.disable, io.StringIO()
    # `catch_warnings` would have warnings that show once show again after each call.
    show, warnings.showwarning = warnings.showwarning, lambda *args, **kwargs: None
    logging.disable(logging.CRITICAL)
    try:
        with contextlib.redirect_stdout(sink), contextlib.redirect_stderr(sink):
            yield
    finally:
        logging.disable(level)
        warnings.showwarning = show
