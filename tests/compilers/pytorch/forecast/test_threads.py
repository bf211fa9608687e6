"""Threads that call at once can make torch miss a compile that fits. Plain torch judges the warm-up for them."""

import json
import subprocess
import sys

import pytest

from tests.compilers.pytorch.logs.support import load
from tests.support import cli, only_on

pytestmark = [only_on("2.13", because="the program shows its fault"), pytest.mark.slow]

SERVICE = """import sys
from concurrent.futures import ThreadPoolExecutor
import torch

def parity(x):
    return x + 1 if x.size(0) * x.size(1) % 2 else x - 1

compiled = torch.compile(parity, backend="eager", dynamic=True)
requests = [torch.ones(3, 5), torch.ones(4, 5), torch.ones(1, 5), torch.ones(1, 4)]
if not sys.argv[1:]:
    with ThreadPoolExecutor(1) as pool:
        list(pool.map(compiled, requests))
else:
    __import__(sys.argv[1]).warm_up(compiled)
    torch.compiler.set_stance("fail_on_recompile")
    sys.setswitchinterval(1e-6)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda first: [compiled(requests[(first + n) % 4]) for n in range(30_000)], range(3)))
"""


def test_no_thread_misses_a_compile_after_the_warm_up_and_without_its_end_the_miss_is_explained(tmp_path):
    (tmp_path / "serve.py").write_text(SERVICE)
    assert cli("run", "--traffic", "sizes.csv", "serve.py", cwd=tmp_path).returncode == 0
    answer = cli("forecast", "serve.compdbg", "--calls", "sizes.csv", "--trust", "--json", cwd=tmp_path)
    code = json.loads(answer.stdout)["warmup_code"]
    (tmp_path / "whole.py").write_text(code)
    (tmp_path / "cut.py").write_text(code.partition("    # torch moves")[0])
    whole, cut = (
        subprocess.run([sys.executable, "serve.py", name], cwd=tmp_path, capture_output=True, text=True, check=False)
        for name in ("whole", "cut")
    )

    assert whole.returncode == 0, whole.stderr
    (finding,) = load(tmp_path, cut.stderr).findings
    assert "torch missed a compile that fits" in finding.title
    assert "_set_lru_cache(False)" in finding.hints[0]
