"""The options of `torch.compile`, and the settings of the compiler that differ from their defaults."""

import inspect
import sys
from collections.abc import Mapping
from typing import Any

import torch
from torch.utils._config_module import _UNSET_SENTINEL

_PLAIN = (bool, int, float, str)

_MODULES = (
    "torch._dynamo.config",
    "torch._functorch.config",
    "torch._inductor.config",
    "torch.compiler.config",
    "torch.fx.experimental._config",
)


def changed_settings(context: Any = None) -> dict[str, Any]:
    """By `module:name`. `context` is what `torch.compile` made of its keywords, within a call that it compiles."""
    # `dynamic=` works by setting these for the length of a call.
    implied = (
        () if getattr(context, "_dynamic", None) is None else ("automatic_dynamic_shapes", "assume_static_by_default")
    )
    found = {}
    for module in _MODULES:
        for name, entry in getattr(sys.modules.get(module), "_config", {}).items():
            # Reading a setting through the module would copy a mutable default, and warn if it is deprecated.
            value = entry.user_override.get() if hasattr(entry.user_override, "reset") else entry.user_override
            if value is not _UNSET_SENTINEL and name not in implied and value != entry.default:
                found[f"{module}:{name}"] = value
    return found


def changed_options(context: Any = None) -> dict[str, str]:
    """The same by full name, as Python source. A function or a set cannot be shown faithfully, and is left out."""
    return {
        name.replace(":", "."): repr(each) for name, each in changed_settings(context).items() if type(each) in _PLAIN
    }


def compile_options(context: Any) -> dict[str, str]:
    """The plain keywords of `torch.compile` and the settings in force, as `Compile.options` has them."""
    given = compile_keywords(context) if context is not None else {}
    given["options"] = {key: each for key, each in given.get("options", {}).items() if type(each) in _PLAIN} or None
    shown = {name: repr(given[name]) for name in ("dynamic", "fullgraph", "options") if given.get(name) is not None}
    return shown | changed_options(context)


def compile_keywords(context: Any) -> dict[str, Any]:
    """The keywords for `torch.compile` that give a context like this one."""
    chain = backend_wrappers(context)
    backend = chain[-1]
    options: dict[str, Any] = {"backend": backend, "dynamic": getattr(context, "_dynamic", None)}
    if isinstance(backend, torch._TorchCompileInductorWrapper):
        options |= {"backend": "inductor", "options": dict(backend.config)}
    elif isinstance(backend, torch._TorchCompileWrapper):
        name = backend.compiler_name
        built_in = getattr(backend.compiler_fn, "__module__", "").startswith("torch.")
        registered = torch._dynamo.backends.registry._COMPILER_FNS.get(name) is backend.compiler_fn
        options |= {"backend": name if built_in and registered else backend.compiler_fn, **backend.kwargs}
    if guard_filter := getattr(getattr(context, "_hooks", None), "guard_filter_fn", None):
        options["options"] = {**options.get("options", {}), "guard_filter_fn": guard_filter}
    limits = (getattr(each, "_recompile_limit", None) for each in chain)
    options |= {
        "fullgraph": is_fullgraph(context),
        "recompile_limit": next((each for each in limits if each is not None), None),
        "isolate_recompiles": getattr(context, "_isolate_recompiles_id", -1) >= 0,
        "shapes_spec": getattr(context, "_shapes_spec", None),
    }
    return {
        name: value
        for name, value in options.items()
        if name in ("dynamic", "backend") or (value is not None and value is not False)
    }


def compile_with(target: Any, options: Mapping[str, Any]) -> Any:
    """`torch.compile`, without the keywords that this version of torch does not know."""
    known = inspect.signature(torch.compile).parameters
    # torch takes its own keys out of the dict that it is given.
    copied = {name: dict(value) if name == "options" else value for name, value in options.items() if name in known}
    return torch.compile(target, **copied)


def without_backend(options: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords for a compile that ends with Dynamo's graph."""
    return {name: each for name, each in options.items() if name not in ("options", "mode")} | {"backend": "eager"}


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
