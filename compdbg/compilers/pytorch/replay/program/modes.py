"""What a call depends on besides its arguments: the options of `torch.compile`, torch's settings and its modes."""

import contextlib
import inspect
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch._dynamo import eval_frame
from torch.utils._device import DeviceContext

from compdbg.compilers.pytorch.record.access import kernel_flags
from compdbg.compilers.pytorch.record.access.options import backend_wrappers, is_fullgraph, overrides

_SET_BY_DYNAMIC = ("torch._dynamo.config:assume_static_by_default", "torch._dynamo.config:automatic_dynamic_shapes")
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
    stance: str = "default"
    config: dict[str, Any] = field(default_factory=dict)
    """The settings that were changed, by `module:name`."""
    flags: kernel_flags.Flags = ()
    default_device: str | None = None
    cuda_device: int | None = None


def compile_keywords(context: Any) -> dict[str, Any]:
    """The keywords for `torch.compile` that give a context like this one."""
    chain = backend_wrappers(context)
    backend = chain[-1]
    options: dict[str, Any] = {"backend": backend, "dynamic": context._dynamic}
    if isinstance(backend, torch._TorchCompileInductorWrapper):
        options |= {"backend": "inductor", "options": dict(backend.config)}
    elif isinstance(backend, torch._TorchCompileWrapper):
        name = backend.compiler_name
        built_in = getattr(backend.compiler_fn, "__module__", "").startswith("torch.")
        registered = torch._dynamo.backends.registry._COMPILER_FNS.get(name) is backend.compiler_fn
        options |= {"backend": name if built_in and registered else backend.compiler_fn, **backend.kwargs}
    if guard_filter := getattr(getattr(context, "_hooks", None), "guard_filter_fn", None):
        options["options"] = {**options.get("options", {}), "guard_filter_fn": guard_filter}
    options |= {
        "fullgraph": is_fullgraph(context),
        "recompile_limit": next(filter(None, (getattr(each, "_recompile_limit", None) for each in chain)), None),
        "isolate_recompiles": getattr(context, "_isolate_recompiles_id", -1) >= 0,
        "shapes_spec": getattr(context, "_shapes_spec", None),
    }
    return {name: value for name, value in options.items() if name in ("dynamic", "backend") or value}


def compiled(target: Any, options: Mapping[str, Any]) -> Any:
    """`torch.compile`, without the keywords that this version of torch does not know."""
    known = inspect.signature(torch.compile).parameters
    # torch takes its own keys out of the dict that it is given.
    copied = {name: dict(value) if name == "options" else value for name, value in options.items() if name in known}
    return torch.compile(target, **copied)


def current_modes(context: Any) -> Modes:
    """As they are within a call that `context` compiles."""
    own = _SET_BY_DYNAMIC if context._dynamic is not None else ()
    devices = [device for device in ("cpu", "cuda") if torch.is_autocast_enabled(device)]
    # `get_default_device` may make a tensor there.
    stack = torch.overrides._get_current_function_mode_stack()
    return Modes(
        torch.is_grad_enabled(),
        torch.is_inference_mode_enabled(),
        {device: torch.get_autocast_dtype(device) for device in devices},
        torch.get_default_dtype(),
        torch.get_num_threads(),
        torch.are_deterministic_algorithms_enabled(),
        eval_frame._stance.stance,
        {name: value for name, value in _changed_settings() if name not in own and not name.startswith(_WRITING)},
        kernel_flags.current(),
        next((str(mode.device) for mode in reversed(stack) if type(mode) is DeviceContext), None),
        torch.cuda.current_device() if torch.cuda.is_initialized() else None,
    )


def _changed_settings() -> Iterator[tuple[str, Any]]:
    for module, name, value, default in overrides():
        if type(value) is not type(default) or value != default:
            yield f"{module}:{name}", value


@contextlib.contextmanager
def entered(modes: Modes) -> Iterator[None]:
    torch.set_default_dtype(modes.default_dtype)
    if torch.get_num_threads() != modes.threads:
        torch.set_num_threads(modes.threads)
    if torch.are_deterministic_algorithms_enabled() != modes.deterministic:
        torch.use_deterministic_algorithms(modes.deterministic)
    kernel_flags.apply(modes.flags)
    with contextlib.ExitStack() as stack:
        if modes.cuda_device is not None and modes.cuda_device < torch.cuda.device_count():
            stack.enter_context(torch.cuda.device(modes.cuda_device))
        if modes.default_device is not None:
            stack.enter_context(torch.device(modes.default_device))
        for key, value in modes.config.items():
            module, _, name = key.partition(":")
            if name in getattr(sys.modules.get(module), "_config", ()):
                stack.enter_context(sys.modules[module].patch(name, value))
        stack.enter_context(torch.inference_mode(modes.inference))
        stack.enter_context(torch.set_grad_enabled(modes.grad_enabled))
        stack.enter_context(torch.compiler.set_stance(modes.stance))
        for device in {"cpu", *modes.autocast}:
            stack.enter_context(torch.autocast(device, modes.autocast.get(device), enabled=device in modes.autocast))
        yield
