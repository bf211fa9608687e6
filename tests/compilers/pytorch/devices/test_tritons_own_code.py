"""Triton itself, as far as it runs without a GPU."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest

APART = Path(__file__).parents[4] / ".triton"
IS_INSTALLED = importlib.util.find_spec("triton") is not None
pytestmark = pytest.mark.skipif(not (IS_INSTALLED or APART.is_dir()), reason="needs Triton, which `make test` installs")


def printed_by(text, folder, *arguments):
    (folder / "job.py").write_text(text)
    path = [os.environ.get("PYTHONPATH", ""), *([] if IS_INSTALLED else [str(APART)])]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, path))}
    command = [sys.executable, "job.py", *arguments]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


KERNELS = """
import torch
import triton
import triton.language as tl

import compdbg

FACTOR = tl.constexpr(3)
unrelated = torch.nn.Linear(3, 3)

@triton.jit
def scaled(value):
    return value * FACTOR

@triton.autotune([triton.Config({"BLOCK": 64}), triton.Config({"BLOCK": 256})], key=[])
@triton.jit(do_not_specialize=["count"])
def scale(pointer, count, BLOCK: tl.constexpr):
    tl.store(pointer, scaled(tl.load(pointer)))

def built():
    source = triton.compiler.ASTSource(scale.fn, {"pointer": "*fp32", "count": "i32"}, {"BLOCK": 64})
    return triton.compile(source, triton.backends.compiler.GPUTarget("cuda", 90, 32))

@torch.compiler.disable
def inspect(x):
    if len(x) > 2:
        assert not scale.fn.device_caches, "it has the handles of another process"
        assert "unrelated" not in scale.fn.__globals__
        assert [each.kwargs for each in scale.configs] == [{"BLOCK": 64}, {"BLOCK": 256}]
        assert scale.fn.params[1].do_not_specialize
        assert "mul.f32" in built().asm["ptx"]

def f(x):
    inspect(x)
    return x + 1

# What one launch leaves behind.
scale.fn.device_caches[0] = ({"key": built()}, {}, None, None, None)
with compdbg.record() as recording:
    torch.compile(f, backend="eager")(torch.ones(2))
recording.save("job.compdbg", values=True)
probe = compdbg.load("job.compdbg", trust=True).probe({"x.size(0)": 3})
print(probe.outcome, probe.verified, probe.message)
"""


@pytest.mark.slow
def test_a_worker_makes_the_users_kernel_anew_and_can_build_it(tmp_path):
    assert printed_by(KERNELS, tmp_path)[-1].startswith("ok True")


CONFINED = """
import multiprocessing
import os
import sys

from triton.runtime.cache import get_cache_manager

from compdbg.process.confinement import landlock

os.mkdir(ours := os.path.abspath("ours"))
os.environ.update(TRITON_CACHE_DIR=ours, TMPDIR=ours)
try:
    version = min(landlock._version(), int(sys.argv[1]))
except OSError:
    sys.exit(print("no Landlock"))
landlock._version = lambda: version
landlock.enter([ours])

print(open(get_cache_manager("ab" * 32).put(b"cubin", "kernel.cubin")).read())
os.makedirs("ours/a/checkpoint")
open("ours/a/checkpoint/weights", "w").close()
os.rename("ours/a/checkpoint", "ours/last")
print(os.listdir("ours/a"), os.listdir("ours/last"))

def add():
    for _ in range(2000):
        with count.get_lock():
            count.value += 1

forking = multiprocessing.get_context("fork")
count, children = forking.Value("i"), [forking.Process(target=add) for _ in range(2)]
for step in ("start", "join"):
    for child in children:
        getattr(child, step)()
print(count.value)

for source, target in (("job.py", "ours/job.py"), ("ours/last", "last")):
    try:
        os.replace(source, target)
    except OSError:
        print("refused")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="Landlock is Linux's")
@pytest.mark.parametrize("version", ["1", "99"])
def test_under_landlock_triton_fills_its_cache_and_forks_share_a_lock(version, tmp_path):
    if (printed := printed_by(CONFINED, tmp_path, version)) == ["no Landlock"]:
        pytest.skip("this kernel has no Landlock")
    assert printed == ["cubin", "[] ['weights']", "4000", "refused", "refused"]
    assert sorted(os.listdir(tmp_path)) == ["job.py", "ours"]
    assert (tmp_path / "ours/last/weights").exists()
