"""What recording costs, on a 12-layer GPT-2. Each compile has a process of its own, with Inductor's caches off."""

import contextlib
import json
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


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


@contextlib.contextmanager
def timing_the_hooks(spent: list[float]) -> Iterator[None]:
    """All of our code that runs during a recording goes through `Hooks.safely`."""
    from compdbg.compilers.pytorch.hooks import Hooks

    original, depth = Hooks.safely, [0]

    def safely(*args: Any, **kwargs: Any) -> Any:
        depth[0] += 1
        start = time.perf_counter()
        try:
            return original(*args, **kwargs)
        finally:
            depth[0] -= 1
            spent.extend([] if depth[0] else [time.perf_counter() - start])

    Hooks.safely = safely
    yield
    Hooks.safely = original


def cached_call_ratio(call: Callable[[], object]) -> float:
    """Short turns with and without a recording, so that both see the same machine."""
    import compdbg

    def median() -> float:
        return statistics.median(seconds(call) for _ in range(40))

    ratios = []
    for _ in range(9):
        before = median()
        with compdbg.record():
            recorded = median()
        ratios.append(2 * recorded / (before + median()))
    return statistics.median(ratios)


def compile_once(tool: str, layers: int, folder: Path) -> dict[str, float]:
    import torch

    import compdbg
    from benchmarks.models import gpt2, tokens

    torch.set_grad_enabled(False)
    # Imports and the first use of the C++ compiler are no part of a compile.
    with compdbg.record():
        torch.compile(torch.sin)(torch.ones(2))
    model, ids, spent = torch.compile(gpt2(layers), dynamic=True), tokens(2, 32), []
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
        result |= {"hooks": sum(spent), "nodes": len(recording.compiles[0].stages[0].graph.nodes)}
        result["cached"] = cached_call_ratio(lambda: model(ids))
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


def child(folder: Path, tool: str, layers: int = 12) -> dict[str, float]:
    environment = os.environ | COLD | ({"TORCH_TRACE": str(folder / "trace")} if tool == "TORCH_TRACE" else {})
    command = [sys.executable, "-m", "benchmarks.recording", tool, str(layers), str(folder)]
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
        print(f"time in compdbg's hooks: {ours['hooks'] / (ours['seconds'] - ours['hooks']):.1%} (target 3%)")
        print(f"cached call: {ours['cached']:.3f}x (target 1.03x)")

        small, large = child(folder, "compdbg", 1), child(folder, "compdbg", 18)
        growth = large["nodes"] / small["nodes"]
        print(f"{growth:.1f}x the nodes: {large['hooks'] / small['hooks']:.1f}x the time in hooks (target: linear)")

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
        case [tool, layers, place]:
            print(json.dumps(compile_once(tool, int(layers), Path(place))))
        case _:
            main()
