"""Lays the time of a GPU's kernels on the lines that launched them.

A launch returns before its kernel runs, and waiting after each line would take longer than most kernels do. So the
times are the device's own, from torch's profiler, in whose timeline the stopwatch marks the end of each line.
"""

import bisect
import contextlib
import re
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import CodeType
from typing import NamedTuple

import torch
from torch.profiler import ProfilerActivity

from compdbg.compilers.pytorch.internals import backend
from compdbg.compilers.pytorch.profile.stopwatch import Owner, Stopwatch
from compdbg.compilers.pytorch.runner.worker import timing

_MARK = "compdbg mark"
_LAUNCH = re.compile(r"(?:cu|cuda|hip)[A-Z]")


class ProfilerEvent(NamedTuple):
    """What the profiler saw. A kernel has the `id` of the call that launched it."""

    name: str
    id: int
    on_device: bool
    start: float
    seconds: float


class DeviceTimes(NamedTuple):
    """For one call."""

    kernels: dict[Owner, float]
    host: dict[Owner, float]
    has_replays: bool
    """A CUDA graph could not be taken apart."""

    def within(self, seconds: float) -> dict[Owner, float]:
        """Shares out a call that took so long. While no kernel runs, the GPU waits for the host."""
        idle = max(seconds - sum(self.kernels.values()), 0.0)
        own = {owner: spent for owner, spent in self.host.items() if owner.sort != "wrappers"}
        own = {owner: spent for owner, spent in own.items() if owner not in self.kernels}
        scale = min(1.0, idle / (sum(own.values()) or 1.0))
        times = defaultdict(float, self.kernels | {owner: spent * scale for owner, spent in own.items()})
        times[Owner("wrappers", False)] += max(idle - scale * sum(own.values()), 0.0)
        return times


class _Marking(Stopwatch):
    def __init__(self, codes: Mapping[CodeType, str]) -> None:
        super().__init__(codes, time.perf_counter)
        self.marked: list[Owner] = []

    @contextlib.contextmanager
    def running(self, backward: bool) -> Iterator[None]:
        # Between two passes, such as while gradients are made up, the GPU works for no line.
        self._mark(_NOBODY)
        with super().running(backward):
            yield

    def _charge(self) -> None:
        super()._charge()
        self._mark(self._stack[-1])

    def _mark(self, owner: Owner) -> None:
        with torch.profiler.record_function(_MARK):
            self.marked.append(owner)


_NOBODY = Owner("nobody", False)


def measured(compiled: timing.Runner, codes: Mapping[CodeType, str], calls: int) -> DeviceTimes:
    compiled.seconds(1, lambda backward: backend.without_replays())
    stopwatch = _Marking(codes)
    with torch.profiler.profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]) as profiler:
        compiled.seconds(calls, stopwatch.running)
    events = [
        ProfilerEvent(it.name, it.id, on_device, it.time_range.start / 1e6, it.time_range.elapsed_us() / 1e6)
        for it in profiler.events()
        if not ((on_device := it.device_type != torch.autograd.DeviceType.CPU) and it.is_user_annotation)
    ]
    kernels = {owner: seconds / calls for owner, seconds in by_owner(events, stopwatch.marked).items()}
    kernels.pop(_NOBODY, None)
    return DeviceTimes(kernels, stopwatch.medians(), any("GraphLaunch" in it.name for it in events))


def by_owner(events: Iterable[ProfilerEvent], marked: Sequence[Owner]) -> dict[Owner, float]:
    """`marked` has, for each mark, the owner of the time up to it."""
    ordered = sorted(events, key=lambda it: it.start)
    marks = [it.start for it in ordered if it.name == _MARK and not it.on_device]
    launches = {it.id: it.start + it.seconds / 2 for it in ordered if not it.on_device and _LAUNCH.match(it.name)}
    times: dict[Owner, float] = defaultdict(float)
    for kernel in ordered if len(marks) == len(marked) else ():
        if (
            kernel.on_device
            and kernel.id in launches
            and (at := bisect.bisect(marks, launches[kernel.id])) < len(marks)
        ):
            times[marked[at]] += kernel.seconds
    return times
