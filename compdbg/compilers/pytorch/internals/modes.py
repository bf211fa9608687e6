"""The state of torch that a call depends on besides its arguments, and the way to bring it back."""

import contextlib
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch
from torch._dynamo import config as dynamo_config
from torch._dynamo import eval_frame
from torch.utils._device import DeviceContext
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from compdbg.compilers.pytorch.internals import kernel_flags
from compdbg.compilers.pytorch.internals.options import changed_settings

_WRITING = ("torch._inductor.config:trace.", "torch.compiler.config:job_id", "torch._dynamo.config:caching_precompile")
"""These have torch write to the user's folders."""


@dataclass
class Modes:
    grad_enabled: bool = True
    inference: bool = False
    autocast: dict[str, Any] = field(default_factory=dict)
    default_dtype: Any = torch.float32
    threads: int = 1
    deterministic: bool = False
    stance: str | None = None
    config: dict[str, Any] = field(default_factory=dict)
    """The settings that were changed, by `module:name`."""
    flags: kernel_flags.Flags = ()
    default_device: str | None = None
    cuda_device: int | None = None
    skips_guards: bool = False
    forced_backend: Any = None
    """These two are the rest of the stance."""


def current_modes() -> Modes:
    """Those that decide what torch computes."""
    # `get_default_device` may make a tensor there.
    stack = torch.overrides._get_current_function_mode_stack()
    return Modes(
        torch.is_grad_enabled(),
        torch.is_inference_mode_enabled(),
        {device: torch.get_autocast_dtype(device) for device in ("cpu", "cuda") if torch.is_autocast_enabled(device)},
        torch.get_default_dtype(),
        torch.get_num_threads(),
        torch.are_deterministic_algorithms_enabled(),
        flags=kernel_flags.current(),
        default_device=next((str(mode.device) for mode in reversed(stack) if type(mode) is DeviceContext), None),
        cuda_device=torch.cuda.current_device() if torch.cuda.is_initialized() else None,
    )


def modes_within(context: Any) -> Modes:
    """Also those that decide how it compiles, as they are within a call that `context` compiles."""
    config = {name: value for name, value in changed_settings(context).items() if not name.startswith(_WRITING)}
    stance = eval_frame._stance
    return replace(
        current_modes(),
        stance=stance.stance,
        config=config,
        skips_guards=bool(stance.skip_guard_eval_unsafe),
        forced_backend=stance.backend,
    )


class Switch(NamedTuple):
    name: str
    words: str
    is_dispatch_mode: bool = False


def switch_against_compiling() -> Switch | None:
    """What keeps Dynamo from compiling anything just now."""
    if eval_frame._stance.stance == "force_eager":
        return Switch("force_eager", "the stance is `force_eager`")
    if dynamo_config.disable:
        return Switch("disable", "`torch._dynamo.config.disable` is set, as `TORCH_COMPILE_DISABLE=1` does")
    for mode in _get_current_dispatch_mode_stack():
        if not (mode.is_infra_mode() or mode.ignore_compile_internals()):
            name = type(mode).__name__.lstrip("_")
            return Switch(name, f"Dynamo compiles nothing under a dispatch mode, and `{name}` is one", True)
    return None


@contextlib.contextmanager
def entered(modes: Modes) -> Iterator[None]:
    """Afterwards all is as it was before, whatever the block has set."""
    outer = current_modes()
    with contextlib.ExitStack() as stack:
        stack.callback(_set_globals, outer)
        _set_globals(modes)
        if modes.cuda_device is not None and modes.cuda_device < torch.cuda.device_count():
            stack.enter_context(torch.cuda.device(modes.cuda_device))
        if modes.default_device != outer.default_device:
            stack.enter_context(torch.device(modes.default_device or "cpu"))
        for key, value in modes.config.items():
            module, _, name = key.partition(":")
            if name in getattr(sys.modules.get(module), "_config", ()):
                stack.enter_context(sys.modules[module].patch(name, value))
        stack.enter_context(torch.inference_mode(modes.inference))
        stack.enter_context(torch.set_grad_enabled(modes.grad_enabled))
        if modes.stance is not None:
            # torch refuses to force a backend under any other stance.
            forced = modes.forced_backend if modes.stance == "default" else None
            stance = torch.compiler.set_stance(
                modes.stance, skip_guard_eval_unsafe=modes.skips_guards, force_backend=forced
            )
            stack.enter_context(stance)
        for device in {"cpu", *modes.autocast, *outer.autocast}:
            stack.enter_context(torch.autocast(device, modes.autocast.get(device), enabled=device in modes.autocast))
        yield


def _set_globals(modes: Modes) -> None:
    torch.set_default_dtype(modes.default_dtype)
    if torch.get_num_threads() != modes.threads:
        torch.set_num_threads(modes.threads)
    if torch.are_deterministic_algorithms_enabled() != modes.deterministic:
        torch.use_deterministic_algorithms(modes.deterministic)
    kernel_flags.apply(modes.flags)
