"""What recording costs, on a 12-layer GPT-2. Each compile has a process of its own, with Inductor's caches off."""

import contextlib
import gc
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

COLD = {"TORCHINDUCTOR_FX_GRAPH_CACHE": "0", "TORCHINDUCTOR_AUTOGRAD_CACHE": "0"}
TURNS, CALLS_IN_A_TURN = 101, 15
WIDTHS = (64, 768)
"""That of the other measures, and that of the published GPT-2."""


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


@contextlib.contextmanager
def timing_the_hooks(spent: dict[str, float]) -> Iterator[None]:
    """All of our code that runs during a recording goes through `Hooks.safely`.

    A full garbage collection walks all of torch's objects, and falls on whoever allocates next. One that falls on a
    hook is counted against it, and also on its own.
    """
    from compdbg.compilers.pytorch.internals.hooks import Hooks

    original, depth = Hooks.safely, [0]
    spent.update(hooks=0.0, collecting=0.0)

    def safely(*args: Any, **kwargs: Any) -> Any:
        depth[0] += 1
        start = time.perf_counter()
        try:
            return original(*args, **kwargs)
        finally:
            depth[0] -= 1
            spent["hooks"] += 0 if depth[0] else time.perf_counter() - start

    def collecting(phase: str, _: object) -> None:
        if depth[0]:
            spent["collecting"] += time.perf_counter() * (-1 if phase == "start" else 1)

    Hooks.safely = safely
    gc.callbacks.append(collecting)
    yield
    gc.callbacks.remove(collecting)
    Hooks.safely = original


def cached_calls(call: Callable[[], object]) -> dict[str, float]:
    """Many short turns with and without a recording, so that both see the same machine."""
    import compdbg

    def median() -> float:
        return statistics.median(seconds(call) for _ in range(CALLS_IN_A_TURN))

    ratios, plain = [], [median()]
    for _ in range(TURNS):
        with compdbg.record():
            recorded = median()
        plain.append(median())
        ratios.append(recorded / statistics.mean(plain[-2:]))
    ratios.sort()
    # How many ratios lie below the true median is binomial, so these two hold it about 19 times in 20.
    reach = math.ceil(0.98 * math.sqrt(TURNS))
    low, high = ratios[TURNS // 2 - reach], ratios[TURNS // 2 + reach]
    return {"seconds": statistics.median(plain), "ratio": statistics.median(ratios), "low": low, "high": high}


def call_often(width: int) -> dict[str, float]:
    import torch

    from benchmarks.models import gpt2, tokens

    torch.set_grad_enabled(False)
    model, ids = torch.compile(gpt2(width=width), dynamic=True), tokens(2, 32)
    model(ids)
    return cached_calls(lambda: model(ids))


def compile_once(tool: str, layers: int, folder: Path) -> dict[str, float]:
    import torch

    import compdbg
    from benchmarks.models import gpt2, tokens

    torch.set_grad_enabled(False)
    # Imports and the first use of the C++ compiler are no part of a compile.
    with compdbg.record():
        torch.compile(torch.sin)(torch.ones(2))
    model, ids, spent = torch.compile(gpt2(layers), dynamic=True), tokens(2, 32), {}
    with contextlib.ExitStack() as stack:
        if tool == "depyf":
            import depyf

            stack.enter_context(depyf.prepare_debug(str(folder / "depyf")))
        if tool == "compdbg":
            stack.enter_context(timing_the_hooks(spent))
            recording = stack.enter_context(compdbg.record())
        start = time.perf_counter()
        model(ids)
    result = {"seconds": time.perf_counter() - start}
    if tool == "compdbg":
        recording.save(folder / f"gpt2-{layers}.compdbg")
        result |= {**spent, "nodes": len(recording.compiles[0].stages[0].graph.nodes)}
    return result


def fail_once() -> dict[str, float]:
    """GPT-2 with an op at its end that Inductor cannot lower, and no recording on."""
    import torch

    import compdbg
    from benchmarks.models import gpt2, tokens

    model = gpt2()

    def enlarged(ids: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.interpolate(model(ids).logits[None], scale_factor=2, mode="area")

    start = time.perf_counter()
    try:
        with torch.no_grad():
            torch.compile(enlarged, dynamic=True)(tokens(3, 32))
    except Exception as error:
        failed = time.perf_counter()
        report = str(compdbg.postmortem(error))
        assert "window_size" in report, report
        return {"compile": failed - start, "diagnosis": time.perf_counter() - failed}
    raise SystemExit("This torch lowers the op, so there is no failure to measure.")


def child(folder: Path, tool: str, size: int = 12) -> dict[str, float]:
    """`size` is the width for the tool "calls", and otherwise the number of layers."""
    environment = os.environ | COLD | ({"TORCH_TRACE": str(folder / "trace")} if tool == "TORCH_TRACE" else {})
    command = [sys.executable, "-m", "benchmarks.recording", tool, str(size), str(folder)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        print(f"{tool} failed: {done.stderr.strip().splitlines()[-1]}")
        return {}
    return json.loads(done.stdout.splitlines()[-1])


def command_seconds(*arguments: str) -> float:
    return min(
        seconds(lambda: subprocess.run([sys.executable, *arguments], capture_output=True, check=True)) for _ in range(5)
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        child(folder, "plain")  # Fills the cache of C++ builds.
        plain, ours = child(folder, "plain")["seconds"], child(folder, "compdbg")
        print(f"cold compile: {plain:.1f} s; with compdbg {ours['seconds'] / plain:.3f}x")
        for tool in ("TORCH_TRACE", "depyf"):
            if other := child(folder, tool):
                print(f"  with {tool} {other['seconds'] / plain:.3f}x")
        print(f"time in compdbg's hooks: {ours['hooks'] / (ours['seconds'] - ours['hooks']):.1%} (target 1%)")
        for width in WIDTHS:
            calls = child(folder, "calls", width)
            print(
                f"cached call of {calls['seconds'] * 1000:.1f} ms, at width {width}: {calls['ratio']:.3f}x, "
                f"or {calls['low']:.3f}x to {calls['high']:.3f}x with 95% confidence (target 1.02x)"
            )

        small, large = child(folder, "compdbg", 1), child(folder, "compdbg", 18)
        growth = large["nodes"] / small["nodes"]
        print(f"{growth:.1f}x the nodes: {large['hooks'] / small['hooks']:.1f}x the time in hooks (target: linear)")
        own = (large["hooks"] - large["collecting"]) / (small["hooks"] - small["collecting"])
        print(f"  less the garbage collections that fell on them: {own:.1f}x")

        failure = child(folder, "failure")
        share = failure["diagnosis"] / failure["compile"]
        print(f"failure to diagnosis: {failure['diagnosis']:.2f} s (target 0.5 s), {share:.1%} of the failed compile")

        start = command_seconds("-c", "pass")
        for arguments in (["--help"], ["report", str(folder / "gpt2-12.compdbg")]):
            took = command_seconds("-m", "compdbg", *arguments)
            print(f"compdbg {arguments[0]}: {took:.2f} s (target 1 s), {took / start:.0f}x a bare start of Python")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["failure", *_]:
            print(json.dumps(fail_once()))
        case ["calls", width, _]:
            print(json.dumps(call_often(int(width))))
        case [tool, layers, place]:
            print(json.dumps(compile_once(tool, int(layers), Path(place))))
        case _:
            main()
