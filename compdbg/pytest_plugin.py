"""The `compile_recording` fixture. pytest loads this module in every run, so it imports nothing heavy."""

from __future__ import annotations

import re
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from compdbg.recording import Recording

_RECORDING: pytest.StashKey[Recording] = pytest.StashKey()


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
        "--compdbg-dir",
        default="compdbg-bundles",
        metavar="DIR",
        help="where the compile_recording of a failed test is saved (default: compdbg-bundles)",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "compdbg(fail_on): fail if compile_recording has a finding of these kinds")
    _check_kinds(config.getoption("compdbg_fail_on"))


@pytest.fixture
def compile_recording(request: pytest.FixtureRequest) -> Iterator[Recording]:
    """Records the compiled functions that the test runs. If the test fails, the recording is saved."""
    from compdbg.recording import record

    with record() as recording:
        request.node.stash[_RECORDING] = recording
        yield recording


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, object, object]:
    marker = item.get_closest_marker("compdbg")
    recording = item.stash.get(_RECORDING, None)
    if recording is None:
        if marker is not None:
            pytest.fail("the compdbg marker needs the compile_recording fixture", pytrace=False)
        return (yield)
    from compdbg.failing import matching
    from compdbg.ui.text import describe

    given = marker.kwargs.get("fail_on", ()) if marker else item.config.getoption("compdbg_fail_on")
    kinds = _check_kinds([given] if isinstance(given, str) else list(given))
    try:
        result = yield
    except Exception as error:
        recording._error_escaped(error)
        raise
    if found := matching(recording.findings, kinds):
        pytest.fail("\n\n".join(map(describe, found)), pytrace=False)
    return result


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, Any]:
    report = yield
    recording = item.stash.get(_RECORDING, None)
    if recording is not None and report.when == "call" and report.failed:
        report.sections.append(("compdbg", _save(recording, item)))
    return report


def _save(recording: Recording, item: pytest.Item) -> str:
    from compdbg.errors import CompdbgError
    from compdbg.failing import for_this_rank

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
