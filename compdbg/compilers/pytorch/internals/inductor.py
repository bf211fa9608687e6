"""The parts of Inductor that a worker uses. Importing them is slow, so the user's process does not."""

import contextlib
from collections.abc import Callable
from pathlib import Path

import torch
import torch._inductor.compile_fx
from torch._decomp import decomposition_table
from torch._functorch._aot_autograd.autograd_cache import AOTAutogradCache
from torch._inductor import async_compile, codecache, config, cpu_vec_isa, decomposition
from torch._inductor.graph import GraphLowering
from torch._inductor.virtualized import V

__all__ = ["GraphLowering", "V", "config", "decomposition_table"]


def warm_up() -> None:
    """Does once what every compile would otherwise begin with."""
    with contextlib.suppress(Exception):
        cpu_vec_isa.pick_vec_isa()
    with contextlib.suppress(Exception):
        codecache.torch_key()


def move_caches(kernels: Path, graphs: Callable[[], Path]) -> None:
    """Moves those that no environment variable reaches, and turns the remote ones off."""
    if hasattr(codecache, "_HEADER_DIR"):
        codecache._HEADER_DIR = str(kernels / "precompiled_headers")
        codecache._HEADER_LOCK_DIR = str(kernels / "precompiled_headers" / "locks")
    codecache.FxGraphCache._get_tmp_dir = staticmethod(lambda: str(graphs() / "inductor"))
    AOTAutogradCache._get_tmp_dir = staticmethod(lambda: str(graphs() / "autograd"))
    codecache.FxGraphCache.get_remote_cache = AOTAutogradCache.get_remote_cache = staticmethod(lambda: None)


def drop_thread_pool() -> None:
    """The threads of an inherited pool stayed behind in the parent."""
    async_compile.AsyncCompile.pool.cache_clear()


def clear_memory_caches() -> None:
    torch._inductor.utils.clear_caches()


def clear_disk_caches() -> None:
    codecache.FxGraphCache.clear()
    AOTAutogradCache.clear()


def thaw_decompositions() -> None:
    """The first compile freezes their table."""
    decomposition.fast_random_decomps.cache_clear()


def lowers_assertions() -> bool:
    """Some releases decompose an assertion into nothing."""
    return torch.ops.aten._assert_async.msg not in decomposition.decompositions
