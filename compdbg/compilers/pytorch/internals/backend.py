"""The settings and the state of torch's default backend, as far as they can be had without importing Inductor."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch._functorch import config as autograd_config
from torch._inductor import config

from compdbg.compilers.pytorch.internals import targets
from compdbg.compilers.pytorch.internals.hooks import Hooks

InductorWrapper = torch._TorchCompileInductorWrapper

_DISK_CACHES = (
    (config, "fx_graph_cache"),
    (config, "fx_graph_remote_cache"),
    (autograd_config, "enable_autograd_cache"),
)


@contextlib.contextmanager
def without_disk_caches() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for module, name in _DISK_CACHES:
            stack.enter_context(module.patch(name, False))
        yield


def force_disk_caches_off() -> contextlib.ExitStack:
    """In every thread, and whatever the program sets. Closing the result undoes it."""
    undo = contextlib.ExitStack()
    for entry in (module._config[name] for module, name in _DISK_CACHES):
        undo.callback(setattr, entry, "env_value_force", entry.env_value_force)
        entry.env_value_force = False
    return undo


def leave_out_backends() -> None:
    """From now on each compile of this process ends with Dynamo's graph. An export needs its backend, and keeps it."""

    def before(output: Any, *_: Any) -> None:
        if not output.export:
            output.compiler_fn = torch._dynamo.lookup_backend("eager")

    Hooks(lambda note: None).observe(targets.BACKEND, "graphs", before)


def cache_folders() -> list[str]:
    from torch._inductor.runtime import cache_dir_utils

    return [cache_dir_utils.cache_dir(), cache_dir_utils.default_cache_dir()]


def build_without_a_pool() -> None:
    config.compile_threads = 1


def draw_as_eager_mode() -> None:
    config.fallback_random = True


def rounding_as_eager_mode() -> Any:
    return config.patch(emulate_precision_casts=True)


def asks_for_cuda_graphs() -> bool:
    return bool(config.triton.cudagraphs)


def without_replays() -> Any:
    """Within it, code that has CUDA graphs launches the same kernels line by line, as it does to warm them up."""
    return config.patch("triton.force_cudagraphs_warmup", True)


def graph_being_lowered() -> Any:
    from torch._inductor.virtualized import V

    return V.graph
