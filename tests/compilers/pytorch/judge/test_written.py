"""The watch on a program's files leaves the compiler's own alone."""

import subprocess
import sys

PROGRAM = """from torch._inductor.codecache import write_atomic
from compdbg.compilers.pytorch.judge.trials.written import WrittenFiles

watch = WrittenFiles()
write_atomic("early.py", "kernel = 1")
assert not watch.end().written
write_atomic("late.py", "kernel = 2")
"""


def test_a_kernel_is_written_whole_and_is_no_result(tmp_path):
    """An empty one would stay in the cache, and fail every later trial that compiles the same graph."""
    (tmp_path / "job.py").write_text(PROGRAM)
    subprocess.run([sys.executable, "job.py"], cwd=tmp_path, check=True)
    assert (tmp_path / "late.py").read_text() == "kernel = 2"
