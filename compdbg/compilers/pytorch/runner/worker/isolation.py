"""Keeps a worker's compiles away from the user's caches and logs, and makes a process that holds torch safe to fork."""

import contextlib
import logging
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import torch

from compdbg.compilers.pytorch.internals import backend, inductor
from compdbg.compilers.pytorch.internals.dynamo import convert_frame
from compdbg.compilers.pytorch.record.calls.dispatch import forget_frames_put_off
from compdbg.process import kernel_cache, serving
from compdbg.process.thread_pools import end_own_openmp_threads

_graphs: Path | None = None


def warm_up() -> bool:
    """Does once what every compile would otherwise begin with. Returns whether the process can be forked."""
    isolate()
    inductor.warm_up()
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
    inherited, _graphs = _graphs, serving.folder() / "graphs"
    if inherited is not None and inherited.is_dir() and inherited != _graphs:
        shutil.copytree(inherited, _graphs)
    inductor.move_caches(folder, lambda: serving.folder() / "graphs")
    backend.build_without_a_pool()
    inductor.drop_thread_pool()


def forget_compiles() -> None:
    """In a fork of the process that was recorded."""
    torch.compiler.reset()
    forget_frames_put_off()
    inductor.clear_memory_caches()


@contextlib.contextmanager
def forking() -> Iterator[None]:
    """GNU OpenMP hangs in a child that inherits its threads. Ending them is harmless: it starts others when needed."""
    with convert_frame.compile_lock:
        end_own_openmp_threads()
        yield
