"""The peak memory of probes, fixes and the check for a model with 1 GiB of weights, beside the program's own.

python -m benchmarks.memory [check] [probe] [advise] [notebook] [training]

It does not import torch, whose libraries would then count less for the processes that it measures.
"""

import contextlib
import ctypes
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil

MODEL = """import torch
from torch import nn


class Block(nn.Module):
    def __init__(self, width, hidden):
        super().__init__()
        self.norm, self.up, self.down = nn.LayerNorm(width), nn.Linear(width, hidden), nn.Linear(hidden, width)

    def forward(self, x):
        return x + self.down(self.up(self.norm(x)).relu())


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Linear(300, 2048)
        self.blocks = nn.Sequential(*(Block(2048, hidden) for hidden in (8192, 11008, 5000, 8192) * 2))
        self.head = nn.Linear(2048, 1000)

    def forward(self, x):
        x = self.blocks(self.embed(x))
        if x.mean() > 0:
            x = x * 2
        else:
            x = x / 2
        return self.head(x)


torch.manual_seed(0)
model = Model()
compiled = torch.compile(model)
"""
PROGRAMS = {
    "inference.py": f"""{MODEL}
with torch.no_grad():
    for _ in range(2):
        compiled(torch.randn(4, 300))
""",
    "notebook.py": f"""{MODEL}
import compdbg

with compdbg.record() as rec, torch.no_grad():
    compiled(torch.randn(4, 300))
print(rec.probe({{"x.size(0)": 6}}))
""",
    "training.py": f"""{MODEL}
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for _ in range(2):
    optimizer.zero_grad()
    compiled(torch.randn(4, 300)).square().mean().backward()
    optimizer.step()
""",
}
TARGET = 1.5
PAUSE_SECONDS = 0.05
_ADOPT_ORPHANS = 36


class Case(NamedTuple):
    program: str
    """Its plain run is the measure."""
    command: str
    proof: str
    """What the output has to say, since a command that gives up needs no memory."""


CASES = {
    "check": Case("inference.py", "-m compdbg run --check inference.py", "(2 compared with eager mode)"),
    "probe": Case("inference.py", "-m compdbg probe inference.py --set x.size(0)=6", "results match eager mode's"),
    "advise": Case("inference.py", "-m compdbg advise inference.py", "\nverified fix"),
    "notebook": Case("inference.py", "notebook.py", "results match eager mode's"),
    "training": Case("training.py", "-m compdbg run --check training.py", "(2 compared with eager mode)"),
}


def tree_bytes() -> int:
    """The summed PSS of all our descendants. It is 0 if one came or went meanwhile, since that moves the shares."""
    processes = psutil.Process().children(recursive=True)
    total = 0
    for process in processes:
        with contextlib.suppress(OSError, IndexError):
            total += 1024 * int(Path(f"/proc/{process.pid}/smaps_rollup").read_text().split("\nPss:")[1].split()[0])
    return total if set(processes) == set(psutil.Process().children(recursive=True)) else 0


def peak(command: str) -> tuple[int, str]:
    """In bytes, and what the command printed."""
    most = 0
    with tempfile.TemporaryFile("w+") as output:
        with subprocess.Popen([sys.executable, *command.split()], stdout=output, stderr=output) as process:
            while process.poll() is None:
                most = max(most, tree_bytes())
                time.sleep(PAUSE_SECONDS)
        psutil.wait_procs(psutil.Process().children(recursive=True), timeout=30)
        output.seek(0)
        return most, output.read()


def own_peak(program: str) -> int:
    """That of a second run, in which no C++ compiler adds to it."""
    subprocess.run([sys.executable, program], check=True)
    return peak(program)[0]


def main(names: list[str]) -> None:
    ctypes.CDLL(None).prctl(_ADOPT_ORPHANS, 1)
    for name, text in PROGRAMS.items():
        Path(name).write_text(text)
    own = {program: own_peak(program) for program in dict.fromkeys(CASES[name].program for name in names)}
    for name in names:
        case = CASES[name]
        most, printed = peak(case.command)
        plain, target = own[case.program], "" if name == "training" else f" (target {TARGET}x)"
        print(f"{name:10}{most >> 20:6} MiB   {most / plain:.2f}x the program's {plain >> 20} MiB{target}", flush=True)
        if case.proof not in printed or "not compared" in printed:
            sys.exit(f"`{name}` did not do all of its work:\n{printed}")


if __name__ == "__main__":
    if sys.platform != "linux":
        print("Skipped: only Linux tells a process's share of memory.")
        sys.exit()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        main(sys.argv[1:] or [name for name in CASES if name != "training"])
