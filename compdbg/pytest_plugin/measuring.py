"""Records every part of a test session for a baseline: the imports, each fixture that outlasts a test, each test.

Each part starts with an empty cache in Dynamo, and only the innermost records. What it finds then depends neither on
which tests were selected nor on how xdist deals them out.
"""

import sys
from collections.abc import Generator
from typing import Any

import pytest

from compdbg.analysis.baseline import counts_of, worse_than
from compdbg.compilers.pytorch.runner.command.journals import Journals
from compdbg.formats.baselines import Entries
from compdbg.process.scratch import Scratch
from compdbg.pytest_plugin.names import fixture_name, name_of, number_cases, scope_of
from compdbg.pytest_plugin.tallies import Measurement, Tally
from compdbg.pytest_plugin.watching import Sighting, Watched

IMPORTS = ".::(imports)"
"""The entry for all that runs before the first test. Which file first imports a module depends on the selection."""


class Measuring:
    def __init__(self, config: pytest.Config, known: Entries | None) -> None:
        """It starts on the imports at once. Without `known` entries, no finding counts as worse."""
        self._config, self._known = config, known
        self._tally = Tally()
        self._collection = Tally()
        self._scratch = Scratch()
        # One folder serves all tests, since a fork server outlives the test that starts it.
        self._journals = Journals(self._scratch.folder)
        self._open: list[Watched] = []
        self._tests: dict[pytest.Item, Watched] = {}
        self._outcomes: dict[pytest.Item, set[str]] = {}
        self._imports: Watched | None = self._new_part()
        self._enter(self._imports)

    def close(self) -> None:
        for part in self._open[-1:]:
            part.pause()
        self._open.clear()
        self._scratch.remove()

    def take_tally(self, is_last: bool = False) -> Tally:
        """What is new since it was last taken."""
        tally, self._tally = self._tally, Tally()
        if is_last:
            tally.add(self._collection)
        return tally

    def watched(self, item: pytest.Item) -> Watched | None:
        return self._tests.get(item)

    def worse_in(self, name: str, sighting: Sighting) -> list[str]:
        worse = [] if self._known is None else worse_than(self._known.get(name, {}), sighting.occurrences)
        return [*worse, *sighting.unrecorded]

    def take_report(self, item: pytest.Item, report: pytest.TestReport, sighting: Sighting | None) -> None:
        outcomes = self._outcomes.setdefault(item, set())
        outcomes.add(report.outcome)
        if report.when == "teardown":
            del self._outcomes[item]
            outcome = next(word for word in ("failed", "skipped", "passed") if word in outcomes)
            getattr(self._tally, outcome).append(name_of(item))
            if (part := self._tests.pop(item, None)) is not None:
                self._leave(part)
                self._note(Measurement(name_of(item), {}, outcome == "passed"), sighting or part.sighting())

    def has_passed_so_far(self, item: pytest.Item) -> bool:
        return self._outcomes.get(item) == {"passed"}

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        """xdist's controller collects nothing, and its workers are no children to record."""
        if self._config.pluginmanager.has_plugin("dsession"):
            self._end_imports()

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, None]:
        report = (yield).get_result()
        number_cases(collector, report.result)
        if report.failed:
            self._collection.uncollected.append(name_of(collector))
        if any(isinstance(node, pytest.File) for node in collector.listchain()):
            # `--last-failed` answers for a file that it passes over, with nothing.
            if report.result or not report.passed:
                getattr(self._collection, report.outcome).append(name_of(collector))
            self._collection.listed += map(name_of, report.result)

    @pytest.hookimpl(trylast=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._collection.selected += map(name_of, session.items)
        self._end_imports()

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> Generator[None, Any, None]:
        if isinstance(request.node, pytest.Item):
            self._begin_test(request.node)
            yield
            return
        part = self._new_part()
        follows_tests = hasattr(request, "param") and fixturedef.params is None
        measurement = Measurement(
            fixture_name(fixturedef, request), {}, False, scope_of(fixturedef, request), follows_tests
        )

        def after_teardown() -> None:
            self._leave(part)
            self._judge(measurement, part.sighting())

        # Finalizers run last to first, so ours enclose the fixture's own.
        request.addfinalizer(after_teardown)
        self._enter(part)
        measurement.ended_well = (yield).excinfo is None
        self._leave(part)
        request.addfinalizer(lambda: self._enter(part))

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, Any, None]:
        self._begin_test(item)
        yield

    def _new_part(self) -> Watched:
        """With a folder of its own, since a child that it starts may run beside the tests."""
        return Watched(Journals(self._scratch.folder))

    def _begin_test(self, item: pytest.Item) -> None:
        if item not in self._tests:
            self._journals.clear()
            self._tests[item] = Watched(self._journals)
            self._enter(self._tests[item])

    def _end_imports(self) -> None:
        part, self._imports = self._imports, None
        if part is not None:
            self._leave(part)
            imported_all = not (self._collection.uncollected or self._collection.skipped)
            self._judge(Measurement(IMPORTS, {}, True, "." if imported_all else IMPORTS), part.sighting())

    def _enter(self, part: Watched) -> None:
        for outer in self._open[-1:]:
            outer.pause()
        self._open.append(part)
        self._resume_innermost()

    def _leave(self, part: Watched) -> None:
        if part in self._open:
            self._open[-1].pause()
            self._open.remove(part)
            self._resume_innermost()

    def _resume_innermost(self) -> None:
        for part in self._open[-1:]:
            if dynamo := sys.modules.get("torch._dynamo"):
                dynamo.reset()
            part.start_in_time()

    def _judge(self, measurement: Measurement, sighting: Sighting) -> None:
        """For a part that is no test, and so cannot fail by itself."""
        self._tally.complaints += [f"{measurement.name}: {line}" for line in self.worse_in(measurement.name, sighting)]
        measurement.ended_well &= not sighting.unrecorded
        self._note(measurement, sighting)

    def _note(self, measurement: Measurement, sighting: Sighting) -> None:
        measurement.found = dict(counts_of(sighting.occurrences))
        self._tally.measurements.append(measurement)
        if any(recording.compiles for recording in sighting.recordings):
            self._tally.compiled.append(measurement.name)
