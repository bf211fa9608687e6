"""A worker's part in a profile."""

import contextlib
import math
import pickle
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import replace
from types import CodeType

import torch

from compdbg.compilers.pytorch.internals import devices
from compdbg.compilers.pytorch.profile import device_times
from compdbg.compilers.pytorch.profile.attribution import lines_of, rows_of
from compdbg.compilers.pytorch.profile.stopwatch import Owner, Stopwatch
from compdbg.compilers.pytorch.runner.tasks.history import Step
from compdbg.compilers.pytorch.runner.tasks.outcomes import tried
from compdbg.compilers.pytorch.runner.worker import timing
from compdbg.compilers.pytorch.runner.worker.jobs import attempt
from compdbg.compilers.pytorch.runner.worker.session import Session
from compdbg.model.kinds import Speed
from compdbg.model.results.profile import Profile
from compdbg.process import serving

SECONDS = 1.5
LEAST_DIFFERENCE = 0.03
_GUARDS = "TorchDynamo Cache Lookup"
_ON_A_GPU = (
    "A kernel's time is the GPU's own. While the GPU waits for the next launch, the time counts for the wrappers."
)
_REPLAYED = " A CUDA graph could not be taken apart, so the lines of its kernels are unknown."


def measure(session: Session, step: Step, factories: bytes | None, recorded: Mapping[str, float]) -> Profile:
    """`recorded` has the seconds that each compile took in the user's process, whose caches were the real ones."""
    serving.tell("Making the call")
    makers = pickle.loads(factories) if factories else {}
    outcome = attempt(session, step, makers, compare=False)
    if outcome.outcome != "ok" or session.latest is None:
        return Profile("", message=f"The call does not work at these sizes. {tried(outcome).cause or outcome.message}")
    codes = {
        code: each.log.torch_id
        for each in session.latest.steps
        if each.log and each.log.code and (code := each.log.code())
    }
    run = session.record().stop()
    call = run.call_by_number[session.latest.number]
    serving.tell("Timing")
    eager, compiled = (timing.Runner(session, step, is_eager, makers) for is_eager in (True, False))
    times = timing.interleaved([eager, compiled], SECONDS)
    (eager_seconds, eager_spread), (seconds, spread) = map(timing.median_and_spread, times)
    serving.tell("Timing each kernel")
    guard_seconds = _guard_seconds(compiled)
    by_line, method = _times_by_line(compiled, codes, seconds)
    rows = rows_of(run, call, by_line, guard_seconds)
    verdict = _verdict(*times)
    cost = sum(recorded.get(session.renamed.get(each.id, ""), each.seconds or 0) for each in run.compiles_of(call))
    return Profile(
        "",
        {},
        eager_seconds,
        seconds,
        eager_spread,
        spread,
        verdict,
        round(cost, 3),
        math.ceil(cost / (eager_seconds - seconds)) if verdict == "faster" and eager_seconds > seconds else None,
        tuple(replace(row, compile=session.renamed.get(row.compile or "")) for row, _ in rows),
        lines_of(rows),
        step.backward,
        message="No compile fits, so the call runs eagerly." if call.outcome == "eager" else method,
    )


def _times_by_line(
    compiled: timing.Runner, codes: Mapping[CodeType, str], seconds: float
) -> tuple[Mapping[Owner, float], str]:
    """With what a reader has to know of how they were taken."""
    if devices.in_use() and (found := device_times.measured(compiled, codes, timing.MIN_ROUNDS)).kernels:
        return found.within(seconds), _ON_A_GPU + _REPLAYED * found.has_replays
    stopwatch = Stopwatch(codes, timing.clock)
    compiled.seconds(max(timing.MIN_ROUNDS, min(200, int(SECONDS / 3 / seconds))), stopwatch.running)
    return stopwatch.medians(), ""


def _verdict(eager: Sequence[float], compiled: Sequence[float]) -> Speed:
    """One side has to win in three rounds of four, and by more than a few percent."""
    low, _, high = statistics.quantiles([one / other for one, other in zip(eager, compiled, strict=True)])
    gain = statistics.median(eager) / statistics.median(compiled) - 1
    if low > 1 and gain > LEAST_DIFFERENCE:
        return "faster"
    return "slower" if high < 1 and gain < -LEAST_DIFFERENCE else "same"


def _guard_seconds(compiled: timing.Runner) -> float:
    """Guards run in C++ before any frame does, so only torch's profiler sees them."""
    totals = []
    for _ in range(3):
        profiler = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU])
        compiled.seconds(1, lambda backward, it=profiler: contextlib.nullcontext() if backward else it)  # type: ignore[misc]
        totals.append(sum(each.cpu_time_total for each in profiler.events() if each.name == _GUARDS) / 1e6)
    return float(min(totals))
