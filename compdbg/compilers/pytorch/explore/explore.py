"""Maps ranges of sizes: compiles at one point, reads off the points that its guards cover, and goes on elsewhere."""

import os
import threading
import uuid
from collections.abc import Callable, Mapping
from concurrent.futures import FIRST_COMPLETED, CancelledError, Executor, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace

from compdbg.analysis.predict import walk
from compdbg.compilers.pytorch.explore.surveys import Found, Retired, Survey, Trying
from compdbg.compilers.pytorch.runner import asking, pool
from compdbg.compilers.pytorch.runner.copy.program import Program
from compdbg.compilers.pytorch.runner.tasks import history
from compdbg.compilers.pytorch.runner.tasks.outcomes import tried
from compdbg.errors import CompdbgError
from compdbg.model import Run
from compdbg.model.options import ReplayOptions
from compdbg.model.results.sizemap import SizeMap
from compdbg.search import boxes, sampling
from compdbg.search.axes import axes_of, conditions_of
from compdbg.search.boxes import Box, Spot
from compdbg.search.conditions import negated
from compdbg.search.regions import Area, Tried, regions_of
from compdbg.shapes import Expr

_JOB = "compdbg.compilers.pytorch.explore.surveying:survey"
_CANDIDATES = 256
_ATTEMPTS = 3
_RESTARTS = 8
_RETIREMENTS = 256
_REMOTE_WIDTH = 8


@dataclass
class _Order:
    survey: Survey
    area: Area | None = None
    attempts: int = 1
    restarts: int = 0


def explore(run: Run, program: Program, ranges: Mapping[str, object], options: ReplayOptions) -> SizeMap:
    axes = axes_of(run, ranges, options.function)
    tied = asking.with_ties_of(run, program, [*axes.names, *axes.fixed], replace(options, progress=None))
    axes = axes_of(tied, ranges, options.function)
    task = asking.task_at(run, program, axes.base, _JOB, options)
    step = history.step_at(run, task.steps, axes.point(tuple(side[0] for side in axes.box)))
    survey = Survey(axes, step, [], factories=asking.pickled_factories(axes.base, options.inputs))
    sweep = _Sweep(run, task, survey, options.executor, options.limit)
    try:
        sweep.go(options.progress or (lambda size_map: None), options.cancel or threading.Event())
    except KeyboardInterrupt:
        sweep.trouble = "It was interrupted."
    except boxes.TooIntricateError:
        sweep.trouble = "The guards divide these ranges too finely to count; narrow one of them."
    finally:
        sweep.stop()
    return sweep.size_map()


class _Sweep:
    def __init__(self, run: Run, task: pool.Task, survey: Survey, executor: Executor | None, limit: int) -> None:
        self.trouble: str | None = None
        self._run, self._task, self._survey, self._axes, self._limit = run, task, survey, survey.axes, limit
        self._remote = executor
        self._width = _REMOTE_WIDTH if executor else max(1, min(4, (os.cpu_count() or 1) // 2))
        self._local = ThreadPoolExecutor(self._width, thread_name_prefix="compdbg")
        self._stopping = threading.Event()
        # On a GPU, the first worker has to tell how many others fit.
        self._is_alone = any(each.device not in (None, "cpu") for each in survey.axes.base.inputs)
        self._slots = threading.Semaphore(1 if self._is_alone else self._width)
        self._orders: dict[Future[pool.Result], _Order] = {}
        self._areas: list[Area] = []
        self._open: list[Box] = [self._axes.box]
        self._covered: list[Expr] = []
        self._asked: set[Spot] = set()
        self._surveys = self._compiles = 0
        self._pinned = self._verified = False
        self._doubt: str | None = None

    def go(self, progress: Callable[[SizeMap], None], cancel: threading.Event) -> None:
        self._take_recorded()
        progress(self.size_map())
        while self.trouble is None and not cancel.is_set():
            self._ask_for_more()
            if not self._orders:
                return
            finished = wait(self._orders, timeout=0.1, return_when=FIRST_COMPLETED).done
            for future in [future for future in self._orders if future in finished]:
                self._receive(future, self._orders.pop(future))
                progress(self.size_map())
        self.trouble = self.trouble or "It was cancelled."

    def stop(self) -> None:
        self._stopping.set()
        for future in self._orders:
            future.cancel()
        self._local.shutdown()

    def size_map(self) -> SizeMap:
        axes = self._axes
        regions = regions_of(axes, self._areas, self._open)
        why = self.trouble
        if why is None and self._open and not self._orders and self._verified:
            spent = self._surveys >= self._limit
            why = (
                f"It stopped at the limit of {self._limit} probes."
                if spent
                else "The other points are too large to try."
            )
        return SizeMap(
            {name: (side.start, side.stop, side.step) for name, side in zip(axes.names, axes.box, strict=True)},
            regions,
            self._compiles,
            axes.base.function,
            complete=not (self._open or self._orders or self.trouble),
            fixed=axes.fixed,
            tied=axes.tied,
            follows=axes.follows,
            listed=axes.listed,
            verified=self._verified and self._doubt is None,
            message=" ".join(filter(None, [self._doubt, why])),
        )

    def _take_recorded(self) -> None:
        """The guards say at once which points the recorded compiles serve, in the order in which they are tried."""
        run, axes = self._run, self._axes
        rank = {id: index for cache in run.caches for index, id in enumerate(cache.compiles)}
        calls = [call for call in run.calls if call.function == axes.base.function and call.visits]
        paths = {tuple(visit.compile or "" for visit in call.visits): call for call in calls}
        for path in sorted(paths, key=lambda path: [rank.get(id, -1) for id in path]):
            conditions = conditions_of(run, paths[path], axes)
            inside, outside = boxes.split(axes.names, self._open, conditions)
            # Only a prediction knows about the guards that no size decides, and about what is still in the cache.
            steps = walk(run, axes.point(next(boxes.spots(inside)))) if inside else []
            served = [step.match.compile.id for step in steps if step.match and step.match.passes]
            reused = served and served == [id for id in path if id in rank] and steps[-1].verdict in ("reuse", "error")
            if reused and not run.compile_by_id[served[-1]].failure:
                area = self._cover(inside, outside, conditions, Tried("unknown", "Not run.", "reuse", served[0]))
                self._submit(_Order(replace(self._survey, points=inside), area))

    def _cover(self, inside: list[Box], outside: list[Box], conditions: list[Expr], expected: Tried) -> Area:
        self._areas.append(Area(inside, [*conditions, *self._covered], expected))
        if len(conditions) > 0 and boxes.count(inside) > 1:
            self._covered.append(negated(("and", *conditions)))
        self._open = outside
        return self._areas[-1]

    def _ask_for_more(self) -> None:
        """One compile at a time, since each may cover the next one's point, unless they have stopped doing so."""
        width = self._width if self._pinned else 1
        while sum(order.area is None for order in self._orders.values()) < width and self._surveys < self._limit:
            free = boxes.without(self._open, self._asked)
            first = None if self._pinned else sampling.typical(self._axes, free)
            # Only one survey at a time looks further afield for sizes that eager mode accepts.
            alone = all(order.area is not None for order in self._orders.values())
            others = sampling.lowest(self._axes, free, _CANDIDATES)[: _CANDIDATES if alone else 1]
            if not (candidates := list(dict.fromkeys([first, *others] if first else others))):
                return
            self._asked.add(candidates[0])
            self._surveys += 1
            self._submit(_Order(replace(self._survey, points=self._open, candidates=candidates)))

    def _submit(self, order: _Order) -> None:
        task = replace(self._task, arguments=(order.survey,))
        try:
            if self._remote is None:
                self._orders[self._local.submit(self._execute_here, task)] = order
            else:
                self._orders[self._remote.submit(pool.execute, replace(task, label=uuid.uuid4().hex))] = order
        except RuntimeError as error:
            self.trouble = f"The executor takes no more work: {error}"

    def _execute_here(self, task: pool.Task) -> pool.Result:
        with self._slots:
            result = pool.execute(task, None, self._stopping)
            if self._is_alone and result.room:
                self._is_alone = False
                self._slots.release(result.room)
        return result

    def _receive(self, future: Future[pool.Result], order: _Order) -> None:
        try:
            result = future.result()
        except CompdbgError:
            raise
        except (Exception, CancelledError) as error:
            if order.attempts >= _ATTEMPTS:
                self.trouble = f"The executor failed {_ATTEMPTS} times: {type(error).__name__}: {error}"
            else:
                self._submit(replace(order, attempts=order.attempts + 1))
            return
        if result.ending == "failed":
            self.trouble = asking.ended(result).message
            return
        if result.doubt is not None:
            self._doubt, stands = asking.distrust(result, self._run)
            if not stands:
                self.trouble = "So nothing that it finds could be trusted."
                return
        self._verified = True
        self._take(result, order)

    def _take(self, result: pool.Result, order: _Order) -> None:
        notes = [note for note in result.notes if isinstance(note, Trying | Found | Retired)]
        found, area = [note for note in notes if isinstance(note, Found)], order.area
        if notes and isinstance(notes[-1], Trying):
            known = area.expected if area else next((each.result for each in found if each.covers is not None), None)
            outcome = asking.ended(result)
            found.append(Found(notes[-1].spot, tried(outcome, *(known[2:] if known else ())), min(outcome.compiles, 1)))
        loose = Area([])
        for note in found:
            self._compiles += note.compiles
            if note.covers is not None and area is None:
                area = self._claim(note)
            owner = area or loose
            if note.result is not None and boxes.holds(area.points if area else self._open, note.spot):
                owner.results[note.spot] = note.result
                owner.compiles += note.compiles
        self._asked.update(note.spot for note in found if note.result is None)
        if loose.results:
            loose.points, self._open = (
                boxes.merged(map(boxes.single, loose.results)),
                boxes.without(self._open, loose.results),
            )
            self._areas.append(loose)
        retired = any(isinstance(note, Retired) for note in notes)
        allowed = _RETIREMENTS if retired else _RESTARTS if result.ending in ("crash", "timeout") else 0
        if area is not None and order.restarts < allowed:
            self._restart(order, area)

    def _restart(self, order: _Order, area: Area) -> None:
        """The points after a fatal one need a new worker, in which a new compile has to be made again."""
        left = [spot for spot in sampling.sample(self._axes, area.points) if spot not in area.results]
        harmless = [spot for spot, found in area.results.items() if found.outcome == "ok"]
        anchors = (harmless[:1] or left) if order.survey.candidates else []
        if left and (not anchors or self._surveys < self._limit):
            self._surveys += bool(anchors)
            again = replace(order.survey, points=area.points, candidates=anchors, done=frozenset(area.results))
            self._submit(_Order(again, area, restarts=order.restarts + 1))

    def _claim(self, note: Found) -> Area:
        assert note.covers is not None
        assert note.result is not None
        inside, outside = boxes.split(self._axes.names, self._open, note.covers)
        covers = note.covers
        if not boxes.holds(inside, note.spot):
            inside = [boxes.single(note.spot)] if boxes.holds(self._open, note.spot) else []
            covers, outside = [], boxes.without(self._open, [note.spot])
        self._pinned = boxes.count(inside) <= 1 and min(note.spot) > 1
        return self._cover(inside, outside, covers, note.result)
