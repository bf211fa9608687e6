"""Says at which of some calls torch will compile, and which calls spare it that."""

import heapq
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from compdbg.analysis.sizes import Point, last_call, point_at, tied_point
from compdbg.analysis.ties import free_sizes, ties_at
from compdbg.compilers.pytorch.forecast.orders import Course, Effect, Stretch
from compdbg.compilers.pytorch.forecast.padding import Padding
from compdbg.compilers.pytorch.forecast.unfollowed import assumptions
from compdbg.compilers.pytorch.forecast.warmup import FOR_THREADS, warmup_code
from compdbg.compilers.pytorch.runner import asking, pool
from compdbg.compilers.pytorch.runner.copy.program import Program
from compdbg.compilers.pytorch.runner.tasks import history
from compdbg.errors import CompdbgError
from compdbg.model import Run
from compdbg.model.options import Calls, ReplayOptions
from compdbg.model.results.forecast import Buckets, CompilingRow, Demand, FailingRows, Forecast
from compdbg.model.text import counted
from compdbg.search.traffic import Traffic, read_traffic

MAX_DRAWN = 2000
VERIFYING_SECONDS = 2
"""After the warm-up, distinct calls are really made for so long. The guards decide the rest."""
MAX_SHORTER_TRIES = 4
MAX_WARMUPS = 4

_JOBS = f"{__package__}.following"


@dataclass
class _Followed:
    """What came of one course."""

    result: pool.Result
    rows: dict[Effect, list[int]] = field(default_factory=lambda: defaultdict(list))
    firsts: dict[Effect, int] = field(default_factory=dict)
    compiling: list[tuple[int, int, Effect]] = field(default_factory=list)
    """The row, the point and the effect of each call that compiled."""
    shaping: list[tuple[int, int]] = field(default_factory=list)
    """The row and the point of each call that compiled, or that torch noted in order to compile later."""
    failing: set[int] = field(default_factory=set)
    """The points that failed."""
    last: Stretch | None = None

    @property
    def is_whole(self) -> bool:
        return self.result.value is True

    @property
    def is_smooth(self) -> bool:
        """No call failed or fell back."""
        return self.is_whole and not any(each.falls_back or each.outcome != "ok" for each in self.rows)


def forecast(run: Run, program: Program, calls: Calls, options: ReplayOptions) -> Forecast:
    if options.mode == "static":
        raise CompdbgError("the mode of a forecast is fresh or replay; its buckets are for static shapes")
    base = last_call(run, options.function)
    with tempfile.NamedTemporaryFile(prefix="compdbg-") as order:
        own = (call for call in run.calls if call.function == base.function and program.has_call(call.number))
        traffic = read_traffic(run, base, calls, order, sorted(own, key=lambda call: -(call.last or call.number)))
        named = dict.fromkeys(name for sizes in traffic.distinct for name in sizes)
        run = asking.with_ties_of(run, program, list(named), options)
        return _Forecaster(run, program, traffic, options).forecast(order.name)


class _Forecaster:
    def __init__(self, run: Run, program: Program, traffic: Traffic, options: ReplayOptions) -> None:
        self._run, self._traffic, self._options = run, traffic, options
        self._base = base = last_call(run, options.function)
        ties = {call.number: ties_at(run, call) for call in {call.number: call for call in traffic.bases}.values()}
        self._points = [
            tied_point(ties[call.number], call, sizes)
            for call, sizes in zip(traffic.bases, traffic.distinct, strict=True)
        ]
        self._task = replace(asking.task_at(run, program, base, "", options), replayed=options.mode == "replay")
        step = history.step_at(
            run, self._task.steps, self._points[0] if not traffic.is_recorded else point_at(base, {})
        )
        self._course = Course(step, base.number, self._points, range(len(self._points)), options.limit)

    def forecast(self, order: str) -> Forecast:
        sizes, counts = self._traffic.distinct, self._traffic.counts
        found = self._follow("Following the traffic", calls=order)
        most = heapq.nlargest(MAX_DRAWN, range(len(counts)), key=counts.__getitem__)
        answer = Forecast(
            self._base.function,
            sum(counts),
            self._options.mode,
            traffic=tuple(Demand(self._points[at].settings, counts[at]) for at in most),
            complete=found.is_whole and self._traffic.is_whole,
        )
        doubts = [*self._trouble(found), *self._traffic.doubts]
        if found.result.doubt and not asking.distrust(found.result, self._run)[1]:
            return replace(
                answer, complete=False, message=" ".join([*doubts, "So nothing that it finds could be trusted."])
            )
        buckets, shortfall = self._buckets(found)
        answer = replace(
            answer,
            buckets=buckets,
            compiles=tuple(CompilingRow(row, sizes[at], *effect[:3]) for row, at, effect in found.compiling),
            eager_at=tuple(heapq.merge(*(rows for each, rows in found.rows.items() if each.falls_back))),
            failures=tuple(self._failures(found)),
        )
        if found.is_whole:
            warmup, code, doubt = self._warm_up(found)
            if code and any(caller.in_thread for caller in self._run.callers):
                code += FOR_THREADS
            answer = replace(answer, warmup=tuple(sizes[at] for at in warmup), warmup_code=code)
            doubts += filter(None, [doubt])
        doubts += assumptions(self._run, self._base.function, self._points[0].state, self._traffic.is_recorded)
        remarks = filter(None, [*doubts, shortfall, *self._traffic.notes])
        return replace(answer, verified=not doubts, message=" ".join(remarks))

    def _execute(self, doing: str, job: str, argument: Any) -> pool.Result:
        def heard(note: object) -> None:
            self._options.tell(f"{doing}: row {note.row:,}" if isinstance(note, Stretch) and note.row else note)

        return pool.execute(
            replace(self._task, job=f"{_JOBS}:{job}", arguments=(argument,)), heard, self._options.cancel
        )

    def _follow(self, doing: str, **changes: Any) -> _Followed:
        found = _Followed(self._execute(doing, "follow", replace(self._course, **changes)))
        for stretch in (each for each in found.result.notes if isinstance(each, Stretch)):
            for effect, rows in stretch.rows.items():
                found.rows[effect] += rows
                found.firsts.setdefault(effect, stretch.firsts[effect])
                found.compiling += [(rows[0], stretch.firsts[effect], effect)] if effect.compiles else []
                found.shaping += [(rows[0], stretch.firsts[effect])] if effect.changes_torch else []
            found.failing |= stretch.failing
            found.last = stretch
        if found.result.ending == "crash" and found.last:
            found.failing.add(found.last.point)
        return found

    def _trouble(self, found: _Followed) -> Iterator[str]:
        result, row = found.result, found.last.row if found.last else 1
        if result.doubt:
            yield asking.distrust(result, self._run)[0]
        if result.ending == "cancelled":
            yield f"It was cancelled at row {row:,}."
        elif result.ending != "done" and result.message != result.doubt:
            yield f"It ends at row {row:,}. {result.message}"
        elif result.value is False:
            yield f"It stopped at row {row:,}, at the limit of {self._options.limit} calls that compile."

    def _failures(self, found: _Followed) -> Iterator[FailingRows]:
        ways: dict[Effect, list[Effect]] = defaultdict(list)
        for effect in (each for each in found.rows if each.outcome != "ok"):
            ways[Effect(cause=effect.cause, outcome=effect.outcome)].append(effect)
        for way, effects in ways.items():
            rows = tuple(heapq.merge(*(found.rows[each] for each in effects)))
            yield FailingRows(way.outcome, way.cause, rows, self._traffic.distinct[found.firsts[effects[0]]])
        if found.result.ending == "crash" and found.last:
            yield FailingRows(
                "crash", found.result.message, (found.last.row,), self._traffic.distinct[found.last.point]
            )

    def _warm_up(self, found: _Followed) -> tuple[list[int], str | None, str | None]:
        """Its points, its code, and why it is not verified."""
        own = [at for _, at in found.shaping if at not in found.failing]
        if not own:
            return [], None, None
        shorter = self._shorter(own) if found.is_smooth else own
        warmups = [shorter, own] if shorter != own else [own]
        for tries, warmup in enumerate(warmups, 1):
            code = self._code([self._points[at] for at in warmup])
            for text in [code, None] if code else [None]:
                first = [] if text else warmup
                calls = [*first, *range(len(self._points))]
                after = self._follow("Trying the warm-up", calls=calls, code=text, seconds=VERIFYING_SECONDS)
                late = [at for row, at in after.shaping if row > len(first)]
                if after.is_whole and not late:
                    same = after.is_smooth or not found.is_smooth
                    return (
                        warmup,
                        text,
                        None if same else "After the warm-up, a call failed that the guards let through.",
                    )
            # Where torch puts each frame off once, the traffic itself may have ended before all were compiled.
            if late and tries == len(warmups) < MAX_WARMUPS and any(effect.prepares for effect in found.rows):
                warmups.append([*warmup, *late])
        return own, None, "The warm-up could not be verified: the traffic may still compile after it."

    def _code(self, points: Sequence[Point]) -> str | None:
        manners = self._execute("", "manners", list(map(self._course.step_at, points))).value
        switches = any(point.values.get("training") != self._base.values.get("training") for point in points)
        return warmup_code(points, manners, switches) if manners else None

    def _shorter(self, own: list[int]) -> list[int]:
        """Sizes that change together turn symbolic in one compile, and one call may serve where the first was odd."""
        everything = range(len(self._points))
        free = free_sizes(self._base, ties_at(self._run, self._base))
        plain = [[point.values.get(name) for name in free] for point in self._points]
        typical = max(everything, key=lambda at: len(set(plain[at]) - {0, 1}))
        other = max(
            everything,
            key=lambda at: (sum(map(lambda a, b: a != b and b != 1, plain[typical], plain[at])), len(set(plain[at]))),
        )
        is_dynamic = any(each.reason != "automatic" for compile in self._run.compiles for each in compile.symbols)
        starts = [[typical], [typical, other], *([each for each in own if each != dropped] for dropped in own)]
        least = 1 if is_dynamic or self._options.mode == "replay" else 2
        best = own
        for start in [each for each in starts if len(each) >= least][:MAX_SHORTER_TRIES]:
            if len(start) < len(best):
                found = self._follow("Shortening the warm-up", calls=[*start, *everything], quick=True)
                if found.is_smooth and len(found.shaping) < len(best):
                    best = [at for _, at in found.shaping]
        return best

    def _buckets(self, found: _Followed) -> tuple[tuple[Buckets, ...], str]:
        if self._options.is_cancelled:
            return (), ""
        rows: Counter[int] = Counter()
        for point, count in zip(self._points, self._traffic.counts, strict=True):
            rows[point.base.number] += count
        usual, count = rows.most_common(1)[0]
        own = [at for at, point in enumerate(self._points) if point.base.number == usual]
        points, counts = [self._points[at] for at in own], [self._traffic.counts[at] for at in own]
        padding = Padding(ties_at(self._run, points[0].base), points, counts, self._rejections)
        failing = {position for position, at in enumerate(own) if at in found.failing}
        buckets, shortfall = padding.buckets(failing, self._options.buckets)
        if buckets and len(rows) > 1:
            shortfall = f"The buckets are for the {counted(count, 'row')} of the most frequent structure."
        return buckets, shortfall

    def _rejections(self, points: Sequence[Point]) -> list[bool]:
        """Whether eager mode rejects each call. The list ends where the worker did."""
        steps = list(map(self._course.step_at, points))
        return [note for note in self._execute("", "reject", steps).notes if isinstance(note, bool)]
