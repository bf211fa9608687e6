"""Holds each test's findings against a baseline. Under xdist the workers judge, and the controller writes."""

import sys
from pathlib import Path
from typing import Any

import pytest

from compdbg.analysis.baseline import against, known_in
from compdbg.errors import CompdbgError
from compdbg.formats.baselines import read_baseline, write_baseline
from compdbg.formats.privacy.homes import without_home
from compdbg.model import Run
from compdbg.model.text import counted, printable

_UPDATE = "--compdbg-update-baseline"


class BaselinePlugin:
    def __init__(self, config: pytest.Config, name: str, update: bool) -> None:
        self._config, self._name, self.updates = config, name, update
        self._path = Path(config.invocation_params.dir, name)
        try:
            self._baseline = read_baseline(self._path, update, _UPDATE)
        except CompdbgError as error:
            raise pytest.UsageError(str(error)) from None
        self._compiles = 0
        self._found: dict[str, dict[str, int]] = {}
        self._lines: list[str] = []

    @pytest.fixture(autouse=True)
    def _compdbg_baseline(self, request: pytest.FixtureRequest) -> None:
        """What a test compiles would otherwise depend on the tests before it, and so on how xdist deals them out."""
        if dynamo := sys.modules.get("torch._dynamo"):
            dynamo.reset()
        request.getfixturevalue("compile_recording")

    def judge(self, item: pytest.Item, run: Run) -> tuple[list[str], dict[str, Any]]:
        """What fails the test, and what its report carries to the controller."""
        worse, better = against(self._baseline.tests.get(test := without_home(item.nodeid), {}), run)
        told = {"test": test, "compiles": len(run.compiles), "found": known_in(run), "better": better}
        return [] if self.updates else worse, told

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if told := getattr(report, "compdbg_baseline", None):
            self._compiles += told["compiles"]
            if report.passed:
                self._found[told["test"]] = told["found"]
                self._lines += [f"{told['test']}: {each}" for each in told["better"]]

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if hasattr(self._config, "workerinput") or self._config.option.collectonly:
            return
        self._lines.sort()
        if not self._compiles:
            self._lines = [
                f"Nothing was compiled, so {self._name} " + ("stays as it was." if self.updates else "cannot pass.")
            ]
            session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED
        elif self.updates:
            self._write()
        elif self._lines:
            self._lines.append(f"Run with {_UPDATE} to tighten {self._name}.")

    def _write(self) -> None:
        """A test that did not run or did not pass keeps what it had, unless its file is gone."""
        old = self._baseline.tests.items()
        kept = {test: each for test, each in old if (self._config.rootpath / test.partition("::")[0]).exists()}
        self._baseline.tests = {test: each for test, each in (kept | self._found).items() if each}
        write_baseline(self._path, self._baseline)
        count = sum(map(len, self._baseline.tests.values()))
        self._lines.append(f"Wrote {counted(count, 'known finding')} to {self._name}.")

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._lines:
            terminalreporter.section("compdbg baseline")
            terminalreporter.line(printable("\n".join(self._lines)))
