"""Holds a test session against a baseline. Under xdist the workers measure, and the controller concludes."""

from pathlib import Path
from typing import Any

import pytest

from compdbg.analysis.baseline import better_than
from compdbg.errors import CompdbgError
from compdbg.formats.baselines import SCRIPT, Entries, read_baseline
from compdbg.model.codec import from_json, to_json
from compdbg.model.text import counted, listed, printable
from compdbg.pytest_plugin.measuring import Measuring
from compdbg.pytest_plugin.tallies import Coverage, Tally

_UPDATE = "--compdbg-update-baseline"
_TALLY = "compdbg_baseline"
"""The name under which a tally travels, on a test's last report and in a worker's output."""


class BaselinePlugin:
    def __init__(self, config: pytest.Config, name: str, update: bool) -> None:
        self._config, self._name, self._updates = config, name, update
        try:
            self._baseline = read_baseline(Path(config.invocation_params.dir, name), update, _UPDATE)
        except CompdbgError as error:
            raise pytest.UsageError(str(error)) from None
        self._tally = Tally()
        self._lines: list[str] = []
        self.measuring = Measuring(config, None if update else self._baseline.entries)
        config.add_cleanup(self.measuring.close)
        config.pluginmanager.register(self.measuring)

    def send_with(self, report: pytest.TestReport) -> None:
        if report.when == "teardown":
            setattr(report, _TALLY, to_json(self.measuring.take_tally()))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._receive(getattr(report, _TALLY, None))

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self._receive(getattr(node, "workeroutput", {}).pop(_TALLY, None))

    # After pytest has torn down what an interrupt left standing.
    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        last = self.measuring.take_tally(is_last=True)
        if (output := getattr(self._config, "workeroutput", None)) is not None:
            output[_TALLY] = to_json(last)
        elif not (self._config.option.collectonly or self._config.getoption("setuponly", False)):
            self._tally.add(last)
            passes, self._lines = self._conclude(session)
            if not passes:
                session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._lines:
            terminalreporter.section("compdbg baseline")
            terminalreporter.line(printable("\n".join(self._lines)))

    def _receive(self, sent: object) -> None:
        if sent is not None:
            self._tally.add(from_json(sent, Tally))

    def _conclude(self, session: pytest.Session) -> tuple[bool, list[str]]:
        """Whether the session passes, as far as its tests have not said, and what to tell."""
        coverage, known = Coverage(self._tally, self._covers_folder), self._baseline.entries
        worse = sorted(set(self._tally.complaints))
        refusal = f"{self._name} " + ("stays as it was." if self._updates else "cannot pass.")
        ended_well = session.exitstatus in (0, pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.NO_TESTS_COLLECTED)
        if not ended_well or session.shouldfail or self._tally.uncollected or coverage.never_ran:
            return False, [*worse, f"The tests did not run to their end, so {refusal}"]
        if not self._tally.compiled:
            return False, [*worse, f"Nothing was compiled, so {refusal}"]
        measured = coverage.entries(known, self._baseline.disputed)
        better = [
            f"{name}: {line}" for name in sorted(measured) for line in better_than(known.get(name, {}), measured[name])
        ]
        if self._updates:
            try:
                return not worse, [*worse, *better, *self._write(measured, coverage)]
            except CompdbgError as error:
                return False, [*worse, f"{error}."]
        if worse:
            return False, [*worse, *better, f"The session is worse than {self._name}."]
        return True, [*better, f"Run with {_UPDATE} to tighten {self._name}."] if better else []

    def _write(self, measured: Entries, coverage: Coverage) -> list[str]:
        """What was not measured keeps its entry, unless its file is gone."""
        baseline = self._baseline
        files = {name: name.partition("::")[0] for name in {*baseline.entries, *baseline.disputed, *baseline.outdated}}
        gone = {name for name, file in files.items() if name != SCRIPT and not self._exists(file)}
        left_out = {files[name] for name in baseline.outdated - gone - {SCRIPT} if not coverage.is_whole(files[name])}
        if left_out:
            raise CompdbgError(
                f"{self._name} stays as it was: it is in the old format, and the run covers only a part of "
                f"{listed(sorted(left_out), quoted=False)}. Run all the tests, or delete it first"
            )
        changed: Entries = {**{name: {} for name in gone}, **measured}
        baseline.write(changed)
        count = sum(len(known) for name, known in {**baseline.entries, **changed}.items() if name != SCRIPT)
        lines = [f"Wrote {counted(count, 'known finding')} to {self._name}."]
        if SCRIPT in baseline.outdated:
            lines.append("Its script's entry was in the old format; `compdbg run --update-baseline` adds it again.")
        return lines

    def _exists(self, file: str) -> bool:
        """pytest's root folder can depend on where it is started, and that must not empty the baseline."""
        root = self._config.rootpath
        return any((folder / file).exists() for folder in (root, *root.parents, self._baseline.path.parent))

    def _covers_folder(self, name: str) -> bool:
        config = self._config
        folder = (config.rootpath / name).resolve()
        if not folder.is_dir() or any(config.getoption(option, None) for option in ("lf", "ignore", "ignore_glob")):
            return False
        usual = [(config.rootpath / path).resolve() for path in config.getini("testpaths")]
        wanted = [path for path in usual if path.is_relative_to(folder)] or [folder]
        given = [(config.invocation_params.dir / word).resolve() for word in config.args]
        return all(any(path.is_relative_to(start) for start in given) for path in wanted)
