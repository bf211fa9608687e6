"""Every program that raises or crashes, through a reproducer. `make reproducers` runs this and prints the score."""

import signal

import pytest

from compdbg.cli.programs import open_input
from compdbg.compilers.pytorch.reproduce.trials import ScriptTrials
from tests.support import EXPECTED, PROGRAMS, record_program

CASES = [name for name, expected in EXPECTED.items() if expected["kind"] in ("error", "crash")]


@pytest.fixture
def fresh_runs(monkeypatch):
    """What each script did in a new process, so that the test need not start another."""
    endings, run = {}, ScriptTrials.in_new_process
    monkeypatch.setattr(ScriptTrials, "in_new_process", lambda self, text: endings.setdefault(text, run(self, text)))
    return endings


def fails_as_expected(ending, expected):
    if expected["kind"] == "crash":
        return ending.status == -signal.Signals[expected["exception"]]
    return ending.status == 1 and expected["exception"] in ending.stderr


@pytest.mark.slow
@pytest.mark.usefixtures("no_disk_cache")
def test_nine_in_ten_error_cases_fail_alike_and_the_rest_say_that_they_do_not(tmp_path, fresh_runs):
    reproduced = []
    for name in CASES:
        crashes = EXPECTED[name]["kind"] == "crash"
        recording = open_input(str(PROGRAMS / f"{name}.py")) if crashes else record_program(name)[0]
        result = recording.save(tmp_path / f"{name}.py")
        saved = (tmp_path / f"{name}.py").read_text()
        (ending,) = (ending for text, ending in fresh_runs.items() if saved.endswith(f"\n\n{text}"))
        print(f"{name}: {result}", flush=True)
        if result.reproduced:
            assert fails_as_expected(ending, EXPECTED[name]), ending.stderr
            reproduced.append(name)
        else:
            assert "# Did not reproduce" in saved
        fresh_runs.clear()
    print(f"{len(reproduced)} of {len(CASES)} error cases reproduce")
    assert len(reproduced) >= 0.9 * len(CASES)
