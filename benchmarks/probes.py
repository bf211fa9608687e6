"""What-if, a probe of one node and a sweep, each beside a real recompile of the same 12-layer GPT-2."""

import contextlib
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

import compdbg
from benchmarks.models import gpt2, tokens
from compdbg.compilers.pytorch.runner.copy.keeper import Keeper

BATCH, LENGTH = "ids.size(0)", "ids.size(1)"


class Logits(torch.nn.Module):
    def __init__(self, resampled: bool = False) -> None:
        super().__init__()
        self.model, self.resampled = gpt2(), resampled

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        logits = self.model(ids).logits
        # With symbolic sizes, Inductor's lowering of this op fails on torch 2.13.
        return F.interpolate(logits[:, None], scale_factor=2, mode="area") if self.resampled else logits


def timed(work: Callable[..., Any], *arguments: Any, **keywords: Any) -> tuple[float, Any]:
    started = time.perf_counter()
    result = work(*arguments, **keywords)
    return time.perf_counter() - started, result


def record(model: torch.nn.Module, backend: str) -> compdbg.Recording:
    with (
        compdbg.record(cold=True) as recording,
        torch.no_grad(),
        contextlib.suppress(torch._dynamo.exc.ShortenTraceback),
    ):
        torch.compile(model, backend=backend, dynamic=True)(tokens(3, 17))
    return recording


def recompile_and_whatif() -> float:
    torch.compile(lambda x: x.sin() + 1)(torch.ones(8))  # What only a process's first compile pays is no part of it.
    keeping, keep = [], Keeper.call_kept
    Keeper.call_kept = lambda *arguments: keeping.append(timed(keep, *arguments)[0])
    recording = record(Logits(), "inductor")
    Keeper.call_kept = keep
    seconds = sum(compile.seconds for compile in recording.compiles)
    whatif = statistics.median(timed(recording.whatif, {BATCH: 1 + n % 4, LENGTH: n})[0] for n in range(1, 101))
    print(f"recompile with Inductor   {seconds:8.2f} s")
    print(f"copy for probes           {sum(keeping):8.3f} s   {sum(keeping) / seconds:.2%} of the compile")
    print(f"whatif                    {whatif:8.4f} s   {seconds / whatif:,.0f}x faster (target 1,000x)")
    return seconds


def one_node(recompile: float) -> None:
    recording = record(Logits(resampled=True), "inductor")
    first, _ = timed(recording.probe, depth="node")
    probes = [timed(recording.probe, {LENGTH: length}, depth="node") for length in (5, 40, 99, 200, 333)]
    assert all((each.outcome, each.depth, each.verified) == ("error", "node", True) for _, each in probes), probes
    seconds = statistics.median(seconds for seconds, _ in probes)
    print(f"probe of one node         {seconds:8.2f} s   {recompile / seconds:,.0f}x faster (target 10x)")
    print(f"  the first, with replay  {first:8.2f} s   {first / recompile:.1f}x the compile (target 1.2x)")


def sweep() -> None:
    """With Dynamo alone, so that it ends in minutes. Inductor would make each compile, and so the ratio, larger.

    Probing every point is estimated from one probe that reuses a compile and one that does not.
    """
    recording = record(Logits(), "eager")
    recording.probe()
    seconds, size_map = timed(recording.explore, {BATCH: range(1, 17), LENGTH: range(1, 129)})
    assert (size_map.complete, size_map.verified) == (True, True), size_map
    examples = {region.verdict: region.example for region in size_map.regions}
    each = {verdict: timed(recording.probe, example)[0] for verdict, example in examples.items()}
    every_point = sum(region.count * each[region.verdict] for region in size_map.regions)
    points, tried = (sum(getattr(region, name) for region in size_map.regions) for name in ("count", "tried"))
    print(f"sweep of {points:,} points     {seconds:8.2f} s   {size_map.probes} compiles, {tried} points run")
    print(f"  probing every point     {every_point:8.0f} s   {every_point / seconds:,.0f}x slower (estimated)")


if __name__ == "__main__":
    one_node(recompile_and_whatif())
    sweep()
