"""A trace of the 12-layer GPT-2: the size of its bundle, the time to its findings, and how both grow.

`python -m benchmarks.files [FOLDER]` keeps the trace in FOLDER, and uses the one that is already there.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PROGRAM = """\
import torch
from benchmarks.models import gpt2, tokens

model = torch.compile(gpt2())
with torch.no_grad():
    for length in (16, 24):
        model(tokens(2, length))
"""
COMPDBG = (sys.executable, "-m", "compdbg")
REPEATS = 3


def measure(*command: object) -> tuple[float, float]:
    """The seconds and the peak MiB of the quickest of a few runs."""
    runs = []
    for _ in range(REPEATS):
        started = time.perf_counter()
        child = subprocess.Popen([str(word) for word in command], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
        if status:
            raise SystemExit(f"{command} failed")
        runs.append((time.perf_counter() - started, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)))
    return min(runs)


def make_trace(folder: Path) -> Path:
    """One cold run, traced and recorded at once."""
    if not (folder / "live.compdbg").exists():
        (folder / "gpt2.py").write_text(PROGRAM)
        shutil.rmtree(folder / "trace", ignore_errors=True)
        environment = {**os.environ, "TORCH_TRACE": str(folder / "trace"), "PYTHONPATH": str(Path(__file__).parents[1])}
        command = [*COMPDBG, "run", "--cold", "-o", "live.compdbg", "gpt2.py"]
        subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
    return max((folder / "trace").iterdir(), key=lambda path: path.stat().st_size)


def repeat(trace: Path, times: int, target: Path) -> Path:
    """The trace of a program that compiles as many such models, each in frames of its own."""
    text = trace.read_text()
    with target.open("w") as file:
        for copy in range(times):
            file.write(re.sub(r'(?<="frame_id": )\d+', lambda match, copy=copy: str(int(match[0]) + 100 * copy), text))
    return target


def main(folder: Path) -> None:
    trace = make_trace(folder)
    size = trace.stat().st_size
    subprocess.run([*COMPDBG, "export", trace, "-o", folder / "traced.compdbg"], check=True, capture_output=True)
    print(f"trace: {size / 2**20:.1f} MiB")
    for name, origin in (("live", "recorded live"), ("traced", "made from the trace")):
        packed = (folder / f"{name}.compdbg").stat().st_size
        print(f"bundle {origin}: {packed / 2**10:.0f} KiB, {size / packed:.1f}x smaller (target 10x)")

    seconds, memory = measure(*COMPDBG, "report", trace)
    print(f"findings from the trace: {seconds:.2f} s, {memory:.0f} MiB")
    if tlparse := shutil.which("tlparse", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"):
        theirs, _ = measure(tlparse, trace, "-o", folder / "tlparse", "--overwrite", "--no-browser")
        print(f"tlparse: {theirs:.2f} s, so compdbg takes {seconds / theirs:.2f}x as long (target under 1x)")
    else:
        print("tlparse is not installed: pip install tlparse")

    large = repeat(trace, 10, folder / "large.log")
    later, more = measure(*COMPDBG, "report", large)
    print(
        f"a trace {large.stat().st_size / size:.1f}x the size: {later / seconds:.1f}x the time ({later:.1f} s), "
        f"{more / memory:.1f}x the memory ({more:.0f} MiB) (target at most 10x)"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        kept = Path(sys.argv[1] if len(sys.argv) > 1 else scratch).absolute()
        kept.mkdir(exist_ok=True)
        main(kept)
