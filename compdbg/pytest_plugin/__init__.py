"""The `compile_recording` fixture and its options. pytest loads this in every run, so it imports nothing heavy."""

from __future__ import annotations

import re
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import pytest

from compdbg.pytest_plugin.names import name_of, number_cases

if TYPE_CHECKING:
    from compdbg.api.recording import Recording
    from compdbg.compilers.pytorch.runner.command.journals import Journals
    from compdbg.pytest_plugin.measuring import Measuring
    from compdbg.pytest_plugin.watching import Sighting, Watched

    _Outcome = Any
    """pluggy's result of a hook, whose class was private before pluggy 1.3."""

_BASELINE = "compdbg-baseline"
# pytest's own stash is newer than some pytests that may load this.
_watched: WeakKeyDictionary[pytest.Item, Watched] = WeakKeyDictionary()
_journals: WeakKeyDictionary[pytest.Session, Journals] = WeakKeyDictionary()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("compdbg")
    group.addoption(
        "--compdbg-fail-on",
        action="append",
        default=[],
        metavar="KIND",
        help="fail a test whose compile_recording has a finding of this kind, such as recompile or graph_break",
    )
    group.addoption(
        "--compdbg-baseline",
        metavar="FILE",
        help="record every test and fixture, and fail on a finding which FILE lacks, or which got worse",
    )
    group.addoption("--compdbg-update-baseline", action="store_true", help="write the findings to the baseline")
    group.addoption(
        "--compdbg-dir",
        default="compdbg-bundles",
        metavar="DIR",
        help="where the compile_recording of a failed test is saved (default: compdbg-bundles)",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """A `conftest.py` may compile as it is imported."""
    _start_baseline(early_config, early_config.known_args_namespace)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "compdbg(fail_on): fail if compile_recording has a finding of these kinds")
    _check_kinds(config.getoption("compdbg_fail_on"))
    _start_baseline(config, config.option)
    if config.getoption("compdbg_update_baseline") and not config.pluginmanager.has_plugin(_BASELINE):
        raise pytest.UsageError("--compdbg-update-baseline needs --compdbg-baseline FILE")


def _start_baseline(config: pytest.Config, options: Any) -> None:
    name = getattr(options, "compdbg_baseline", None)
    if name is not None and not config.pluginmanager.has_plugin(_BASELINE):
        from compdbg.pytest_plugin.baselines import BaselinePlugin

        config.pluginmanager.register(BaselinePlugin(config, name, options.compdbg_update_baseline), _BASELINE)


def _measuring(config: pytest.Config) -> Measuring | None:
    baseline = config.pluginmanager.get_plugin(_BASELINE)
    return baseline.measuring if baseline else None


# The newer kind of wrapper needs pluggy 1.1, and would stop every run of an older pytest.
@pytest.hookimpl(hookwrapper=True, trylast=True)
def pytest_make_collect_report(collector: pytest.Collector) -> Generator[None, _Outcome, None]:
    """It is the innermost wrapper, since `--last-failed` takes tests out in its own."""
    number_cases(collector, (yield).get_result().result)


@pytest.fixture
def compile_recording(request: pytest.FixtureRequest) -> Iterator[Recording]:
    """Records the compiled functions that the test runs. If the test fails, the recording is saved."""
    from compdbg.api.opening import record
    from compdbg.compilers.pytorch.runner.command.journals import Journals
    from compdbg.pytest_plugin.watching import Watched

    if _measuring(request.config):
        # The baseline watches the test and its children already.
        with record() as recording:
            yield recording
        return
    # One folder serves all tests, since a fork server outlives the test that starts it.
    if request.session not in _journals:
        _journals[request.session] = Journals()
        request.config.add_cleanup(_journals[request.session].remove)
    _journals[request.session].clear()
    watched = Watched(_journals[request.session])
    recording = watched.start()
    _watched[request.node] = watched
    try:
        yield recording
    finally:
        del _watched[request.node]
        watched.pause()


def pytest_runtest_call(item: pytest.Item) -> None:
    if item not in _watched and not _measuring(item.config) and item.get_closest_marker("compdbg") is not None:
        pytest.fail("the compdbg marker needs the compile_recording fixture", pytrace=False)


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_runtest_makereport(item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, _Outcome, None]:
    measuring = _measuring(item.config)
    watched = measuring.watched(item) if measuring else _watched.get(item)
    # A test's own fixtures can compile as they are torn down.
    is_judged = call.when == "call" or (call.when == "teardown" and measuring and measuring.has_passed_so_far(item))
    sighting = _judged(item, call, watched) if watched and is_judged else None
    report = (yield).get_result()
    if sighting is not None and report.failed:
        recording = max(reversed(sighting.recordings), key=lambda stretch: len(stretch.findings))
        report.sections.append(("compdbg", _save(recording, item)))
    if baseline := item.config.pluginmanager.get_plugin(_BASELINE):
        baseline.measuring.take_report(item, report, sighting)
        baseline.send_with(report)


def _judged(item: pytest.Item, call: pytest.CallInfo[None], watched: Watched) -> Sighting:
    """What the test and its child processes did. A finding that is not allowed fails the call."""
    from compdbg.analysis.failing import matching
    from compdbg.model.text import describe

    if call.excinfo is not None and isinstance(call.excinfo.value, Exception):
        watched.error_escaped(call.excinfo.value)
    sighting, measuring = watched.sighting(), _measuring(item.config)
    marker = item.get_closest_marker("compdbg")
    given = marker.kwargs.get("fail_on", ()) if marker else item.config.getoption("compdbg_fail_on")

    def gate() -> None:
        if measuring and (worse := measuring.worse_in(name_of(item), sighting)):
            pytest.fail("\n".join(["worse than the baseline:", *worse]), pytrace=False)
        kinds = _check_kinds([given] if isinstance(given, str) else list(given)) if call.when == "call" else []
        findings = (finding for recording in sighting.recordings for finding in recording.findings)
        if kinds and (reasons := [*map(describe, matching(findings, kinds)), *sighting.unrecorded]):
            pytest.fail("\n\n".join(reasons), pytrace=False)

    call.excinfo = call.excinfo or type(call).from_call(gate, call.when).excinfo
    return sighting


def _save(recording: Recording, item: pytest.Item) -> str:
    from compdbg.analysis.failing import for_this_rank
    from compdbg.errors import CompdbgError

    folder = item.config.invocation_params.dir / item.config.getoption("compdbg_dir")
    path = folder / for_this_rank(re.sub(r"[^\w.-]+", "-", name_of(item)).strip("-")[-200:] + ".compdbg")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        recording.save(path)
    except (OSError, CompdbgError) as error:
        return f"The recording could not be saved: {error}"
    return f"Saved {path}"


def _check_kinds(kinds: list[str]) -> list[str]:
    if kinds:
        from compdbg.model import KINDS

        if unknown := [kind for kind in kinds if kind not in KINDS]:
            raise pytest.UsageError(f"compdbg has no finding of kind {unknown[0]!r}; choose from {', '.join(KINDS)}")
    return kinds
