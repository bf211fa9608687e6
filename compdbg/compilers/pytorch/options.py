"""The compiler's options that differ from their defaults."""

import sys

_MODULES = (
    "torch._dynamo.config",
    "torch._functorch.config",
    "torch._inductor.config",
    "torch.compiler.config",
    "torch.fx.experimental._config",
)


def changed_options() -> dict[str, str]:
    """By full name, each as Python source. Only plain values count: a function or a set cannot be shown faithfully."""
    changed = {}
    for module_name in _MODULES:
        module = sys.modules.get(module_name)
        for name, entry in getattr(module, "_config", {}).items():
            # Reading an option through the module would copy a mutable default, and warn if it is deprecated.
            override = getattr(entry, "user_override", None)
            value = override.get() if hasattr(override, "reset") else override
            if type(value) in (bool, int, float, str) and value != entry.default:
                changed[f"{module_name}.{name}"] = repr(value)
    return changed
