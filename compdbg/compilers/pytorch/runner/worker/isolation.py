"""Keeps a worker's compiles away from the user's caches and logs, and makes a process that holds torch safe to fork."""

import contextlib
import logging
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import torch
import torch._inductor.compile_fx
from torch._dynamo import convert_frame
from torch._functorch._aot_autograd.autograd_cache import AOTAutogradCache
from torch._inductor import async_compile, codecache, cpu_vec_isa

from compdbg.compilers.pytorch.record.calls.dispatch import forget_frames_put_off
from compdbg.process import kernel_cache, serving
from compdbg.process.thread_pools import end_own_openmp_threads

_graphs: Path | None = None


def warm_up() -> bool:
    """Does once what every compile would otherwise begin with. Returns whether the process can be forked."""
    isolate()
    with contextlib.suppress(Exception):
        cpu_vec_isa.pick_vec_isa()
    with contextlib.suppress(Exception):
        codecache.torch_key()
    return sys.platform == "linux" and not torch.cuda.is_initialized()


def isolate() -> None:
    """Built kernels are named after their source, so all workers share them. Compiled graphs are not: their key leaves
    out patches to torch. So each process starts with a copy of its parent's graphs, and the first with none."""
    global _graphs
    for name in [name for name in os.environ if name.startswith(("TORCH_TRACE", "TORCH_COMPILE_JOB_ID"))]:
        del os.environ[name]
    logging.getLogger("torch.__trace").handlers.clear()
    folder = kernel_cache.claim() / "inductor"
    os.environ.update(TORCHINDUCTOR_CACHE_DIR=str(folder), TRITON_CACHE_DIR=str(folder / "triton"))
    if hasattr(codecache, "_HEADER_DIR"):
        codecache._HEADER_DIR = str(folder / "precompiled_headers")
        codecache._HEADER_LOCK_DIR = str(folder / "precompiled_headers" / "locks")
    inherited, _graphs = _graphs, serving.folder() / "graphs"
    if inherited is not None and inherited.is_dir() and inherited != _graphs:
        shutil.copytree(inherited, _graphs)
    codecache.FxGraphCache._get_tmp_dir = staticmethod(lambda: str(serving.folder() / "graphs" / "inductor"))
    AOTAutogradCache._get_tmp_dir = staticmethod(lambda: str(serving.folder() / "graphs" / "autograd"))
    codecache.FxGraphCache.get_remote_cache = AOTAutogradCache.get_remote_cache = staticmethod(lambda: None)
    torch._inductor.config.compile_threads = 1
    # The threads of an inherited pool stayed behind in the parent.
    async_compile.AsyncCompile.pool.cache_clear()


def forget_compiles() -> None:
    """In a fork of the process that was recorded."""
    torch._dynamo.reset()
    forget_frames_put_off()
    torch._inductor.utils.clear_caches()


@contextlib.contextmanager
def forking() -> Iterator[None]:
    """GNU OpenMP hangs in a child that inherits its threads. Ending them is harmless: it starts others when needed."""
    with convert_frame.compile_lock:
        end_own_openmp_threads()
        yield
