"""Inductor's caches and tables, as a worker uses them. The user's process imports none of this."""

import contextlib
import importlib
from collections.abc import Callable
from pathlib import Path

import torch
from torch._decomp import decomposition_table
from torch._functorch._aot_autograd.autograd_cache import AOTAutogradCache
from torch._inductor import async_compile, codecache, cpu_vec_isa

__all__ = ["decomposition_table"]


def warm_up() -> None:
    """Does once what every compile would otherwise begin with."""
    importlib.import_module("torch._inductor.compile_fx")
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
    from torch._inductor import decomposition

    decomposition.fast_random_decomps.cache_clear()


def lowers_assertions() -> bool:
    """Some releases decompose an assertion into nothing."""
    from torch._inductor import decomposition

    return torch.ops.aten._assert_async.msg not in decomposition.decompositions
