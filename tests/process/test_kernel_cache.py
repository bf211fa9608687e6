"""The cache of built kernels stays within its limit, and no worker loses a file that it may still load."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from compdbg import CompdbgError
from compdbg.process import kernel_cache

WORKER = """
import sys, uuid
from compdbg.process import kernel_cache
kernel_cache.MEASURE_SECONDS = 0
(kernel := kernel_cache.claim() / uuid.uuid4().hex).write_bytes(bytes(600_000))
print(kernel, flush=True)
sys.stdin.read()
"""


@contextmanager
def worker(cache):
    environment = os.environ | {"COMPDBG_CACHE_DIR": str(cache), "COMPDBG_CACHE_MB": "1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", WORKER], env=environment, text=True, **pipes) as process:
        yield Path(process.stdout.readline().strip())


def size_of(folder):
    return sum(each.stat().st_size for each in folder.rglob("*") if each.is_file())


def test_the_cache_is_shared_until_it_is_full_and_then_starts_again(tmp_path):
    (tmp_path / "notes.txt").write_text("the user's")
    kernels = []
    for _ in range(6):
        with worker(tmp_path) as kernel:
            kernels.append(kernel)
        assert size_of(tmp_path) < 1_300_000
    assert kernels[0].parent == kernels[1].parent != kernels[2].parent
    assert (tmp_path / "notes.txt").read_text() == "the user's"


def test_a_running_worker_keeps_its_kernels(tmp_path):
    with worker(tmp_path) as kernel:
        for _ in range(4):
            with worker(tmp_path):
                assert kernel.exists()
    with worker(tmp_path):
        assert not kernel.exists()


@pytest.mark.parametrize("text", ["0", "-1", "2GB"])
def test_a_bad_limit_is_refused(text, monkeypatch):
    monkeypatch.setenv("COMPDBG_CACHE_MB", text)
    with pytest.raises(CompdbgError, match="whole number of megabytes"):
        kernel_cache.limit()
