"""Fixes, forecasts and profiles, each beside the program's own run.

python -m benchmarks.answers [fixes] [forecast] [profiles] [functions]
"""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

from benchmarks.probes import timed
from benchmarks.traffic import MODELS
from compdbg.api.opening import record_program
from compdbg.model.options import RecordOptions
from tests.compilers.pytorch.profile import dominated
from tests.models import architectures

T5 = f"""import sys
sys.path.insert(0, {str(Path(architectures.__file__).parent)!r})
import torch
from architectures import batch, build

model = build("t5")
compiled = torch.compile(model, backend="eager")
with torch.no_grad():
    for length in (11, 19):
        compiled(**batch(model, 3, length))
"""
FUNCTIONS = """import torch
for number in range({}):
    exec(f"def step{{number}}(x): return x.sin() + {{number}}")
    torch.compile(globals()[f"step{{number}}"], backend="eager")(torch.ones(3))
"""
CALLS, SAMPLE = 100_000, 300


def fixes() -> None:
    Path("t5.py").write_text(T5)
    own, _ = timed(subprocess.run, [sys.executable, "t5.py"], check=True)
    for whole, target in ((False, 2), (True, 10)):
        recording, verified = record_program("t5.py", (), RecordOptions(to_probe=True)).recording, []
        started = time.perf_counter()
        found = recording.advise(
            all=whole, progress=lambda text, at=verified: "Verified" in text and at.append(time.perf_counter())
        )
        seconds = (time.perf_counter() if whole else verified[0]) - started
        assert found[0].verified, found
        title = "one patch for all" if whole else "first verified fix"
        print(f"{title:26}{seconds:7.1f} s   {seconds / own:.1f}x the program's {own:.1f} s (target {target}x)")


def forecast() -> None:
    """The time of all the calls is estimated from a sample of them, and from the compiles."""
    workload = MODELS["bert"]._replace(
        build=lambda: architectures.build("bert", hidden_size=512, intermediate_size=2048)
    )
    rows, recording = workload.traffic(CALLS), workload.recording()
    seconds, found = timed(recording.forecast, rows)
    assert found.verified, found
    compiled = torch.compile(workload.build(), backend="eager")
    for sizes in found.warmup:
        workload.call(compiled, sizes)
    made = CALLS * statistics.mean(timed(workload.call, compiled, row)[0] for row in rows[:SAMPLE]) + found.seconds
    print(
        f"forecast of {CALLS:,} calls {seconds:7.1f} s   {made / seconds:.0f}x faster than {made:.0f} s (target 100x)"
    )


def profiles() -> None:
    for name in dominated.PROGRAMS:
        profile = dominated.recording(name).profile()
        share = sum(each.seconds for each in profile.kernels) / profile.compiled_seconds
        first = "first" if profile.lines[0].source.text.endswith("# slow") else "NOT FIRST"
        print(f"{name:32} its line is {first}; the rows are {share:.0%} of the call (target 90%)")


def functions() -> None:
    def processor_seconds(*command: str) -> float:
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        subprocess.run([sys.executable, *command, "functions.py"], check=True, capture_output=True)
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before

    for count in (30, 300):
        Path("functions.py").write_text(FUNCTIONS.format(count))
        plain, ours = processor_seconds(), processor_seconds("-m", "compdbg", "run")
        print(
            f"`compdbg run`, {count:3} functions {ours:6.1f} s   {ours / plain:.2f}x `python` in CPU time (target 1.1x)"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        for measure in (fixes, forecast, profiles, functions):
            if measure.__name__ in sys.argv[1:] or not sys.argv[1:]:
                measure()
