"""The `compile_recording` fixture and its options. pytest loads this in every run, so it imports nothing heavy."""

from __future__ import annotations

import re
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import pytest

if TYPE_CHECKING:
    from compdbg.api.recording import Recording
    from compdbg.compilers.pytorch.replay.journals import Journals

    _Outcome = Any
    """pluggy's result of a hook, whose class was private before pluggy 1.3."""

_BASELINE = "compdbg-baseline"
# pytest's own stash is newer than some pytests that may load this.
_recordings: WeakKeyDictionary[pytest.Item, Recording] = WeakKeyDictionary()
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
        help="record every test, and fail one that has a finding which FILE lacks, or which got worse",
    )
    group.addoption("--compdbg-update-baseline", action="store_true", help="write the findings to the baseline")
    group.addoption(
        "--compdbg-dir",
        default="compdbg-bundles",
        metavar="DIR",
        help="where the compile_recording of a failed test is saved (default: compdbg-bundles)",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "compdbg(fail_on): fail if compile_recording has a finding of these kinds")
    _check_kinds(config.getoption("compdbg_fail_on"))
    name, update = config.getoption("compdbg_baseline"), config.getoption("compdbg_update_baseline")
    if name is not None:
        from compdbg.pytest_plugin.baselines import BaselinePlugin

        config.pluginmanager.register(BaselinePlugin(config, name, update), _BASELINE)
    elif update:
        raise pytest.UsageError("--compdbg-update-baseline needs --compdbg-baseline FILE")


@pytest.fixture
def compile_recording(request: pytest.FixtureRequest) -> Iterator[Recording]:
    """Records the compiled functions that the test runs. If the test fails, the recording is saved."""
    from compdbg.api.opening import record
    from compdbg.compilers.pytorch.replay.journals import Journals
    from compdbg.compilers.pytorch.replay.startup.compdbg_watch import Watch

    # One folder serves all tests, since a fork server outlives the test that starts it.
    if request.session not in _journals:
        _journals[request.session] = Journals()
        request.config.add_cleanup(_journals[request.session].remove)
    journals = _journals[request.session]
    journals.clear()
    watch = Watch(str(journals.folder), str(journals.spare))
    with record() as recording:
        _recordings[request.node] = recording
        watch.set(children_only=True)
        try:
            yield recording
        finally:
            watch.end()
            del _recordings[request.node]


def pytest_runtest_call(item: pytest.Item) -> None:
    if item not in _recordings and item.get_closest_marker("compdbg") is not None:
        pytest.fail("the compdbg marker needs the compile_recording fixture", pytrace=False)


# The newer kind of wrapper needs pluggy 1.1, and would stop every run of an older pytest.
@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_runtest_makereport(item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, _Outcome, None]:
    recording = _recordings.get(item) if call.when == "call" else None
    told: dict[str, Any] = {}
    if recording is not None:
        recording = _judged(item, call, recording, told)
    report = (yield).get_result()
    if told:
        report.compdbg_baseline = told
    if recording is not None and report.failed:
        report.sections.append(("compdbg", _save(recording, item)))


def _judged(item: pytest.Item, call: pytest.CallInfo[None], own: Recording, told: dict[str, Any]) -> Recording:
    """The recording with those of the test's child processes. A finding that is not allowed fails the call.

    `told` gets what a baseline needs to know.
    """
    from compdbg.analysis.failing import matching
    from compdbg.api.recording import Recording
    from compdbg.compilers.pytorch.compiler import KeptPython, kept
    from compdbg.model.text import describe

    if call.excinfo is not None and isinstance(call.excinfo.value, Exception):
        own.error_escaped(call.excinfo.value)
    recorded = _journals[item.session].with_own(
        own.run, own.program.copy if isinstance(own.program, KeptPython) else None
    )
    marker = item.get_closest_marker("compdbg")
    given = marker.kwargs.get("fail_on", ()) if marker else item.config.getoption("compdbg_fail_on")
    whole, worse = Recording(recorded.run, kept(recorded.program)), list[str]()
    if baseline := item.config.pluginmanager.get_plugin(_BASELINE):
        worse, found = baseline.judge(item, whole.redaction().run() if whole.findings else whole.run)
        worse += recorded.unrecorded
        told.update(found)

    def gate() -> None:
        if worse:
            pytest.fail("\n".join(["worse than the baseline:", *worse]), pytrace=False)
        kinds = _check_kinds([given] if isinstance(given, str) else list(given))
        if kinds and (reasons := [*map(describe, matching(recorded.run.findings, kinds)), *recorded.unrecorded]):
            pytest.fail("\n\n".join(reasons), pytrace=False)

    call.excinfo = call.excinfo or type(call).from_call(gate, "call").excinfo
    return whole


def _save(recording: Recording, item: pytest.Item) -> str:
    from compdbg.analysis.failing import for_this_rank
    from compdbg.errors import CompdbgError

    folder = item.config.invocation_params.dir / item.config.getoption("compdbg_dir")
    path = folder / for_this_rank(re.sub(r"[^\w.-]+", "-", item.nodeid).strip("-")[-200:] + ".compdbg")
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
