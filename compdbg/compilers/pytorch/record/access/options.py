"""The compiler's options that differ from their defaults."""

import sys
from collections.abc import Iterator
from typing import Any

from torch.utils._config_module import _UNSET_SENTINEL

_PLAIN = (bool, int, float, str)

_MODULES = (
    "torch._dynamo.config",
    "torch._functorch.config",
    "torch._inductor.config",
    "torch.compiler.config",
    "torch.fx.experimental._config",
)


def changed_options() -> dict[str, str]:
    """By full name, each as Python source. Only plain values count: a function or a set cannot be shown faithfully."""
    return {
        f"{module}.{name}": repr(value)
        for module, name, value, default in overrides()
        if type(value) in _PLAIN and value != default
    }


def overrides() -> Iterator[tuple[str, str, Any, Any]]:
    """Each option that somebody has set: its module, its name, its value and its default."""
    for module in _MODULES:
        for name, entry in getattr(sys.modules.get(module), "_config", {}).items():
            # Reading an option through the module would copy a mutable default, and warn if it is deprecated.
            override = entry.user_override
            value = override.get() if hasattr(override, "reset") else override
            if value is not _UNSET_SENTINEL:
                yield module, name, value, entry.default


def compile_options(context: Any, backend: Any) -> dict[str, str]:
    """What `torch.compile` was given, and the options that are in force. `context` is what it made of its keywords."""
    dynamic = getattr(context, "_dynamic", None)
    settings = getattr(backend, "config", None) or getattr(backend, "kwargs", {}).get("options")
    plain = {k: v for k, v in settings.items() if type(v) in _PLAIN} if isinstance(settings, dict) else None
    given = {"dynamic": dynamic, "fullgraph": is_fullgraph(context) or None, "options": plain or None}
    # `dynamic=` works by setting these for the length of a call.
    implied = ("automatic_dynamic_shapes", "assume_static_by_default") if dynamic is not None else ()
    in_force = {name: value for name, value in changed_options().items() if not name.endswith(implied)}
    return {name: repr(value) for name, value in given.items() if value is not None} | in_force


def is_fullgraph(context: Any) -> bool:
    """Older versions keep that only on one of the wrappers round the backend."""
    if context is None or hasattr(context, "fullgraph"):
        return bool(context and context.fullgraph)
    return any(getattr(each, "_one_graph", False) for each in backend_wrappers(context))


def backend_wrappers(context: Any) -> list[Any]:
    """From Dynamo's callback down to the backend itself."""
    chain = [context.callback]
    link = "_torchdynamo_orig_backend"
    # Older versions link the wrappers round a backend as they do those round a function.
    link = link if hasattr(context.callback, link) else "_torchdynamo_orig_callable"
    while inner := getattr(chain[-1], "__dict__", {}).get(link):
        chain.append(inner)
    return chain


def innermost_backend(backend: Any) -> Any:
    """The backend as a cache entry holds it, without Dynamo's wrappers."""
    eval_frame = sys.modules["torch._dynamo.eval_frame"]
    return getattr(eval_frame, "innermost_backend", eval_frame.innermost_fn)(backend)
