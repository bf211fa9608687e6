"""Every command takes the program's whole command line, and `--stop-after` ends a long job."""

import json
import sys

import pytest
from click.testing import CliRunner

from compdbg.cli import main
from compdbg.compilers.pytorch.runner.command.script_finding import launch_of
from tests.cli.support import PYTHON, RUN, launch

ENDLESS = """\
import itertools, sys, torch

model = torch.compile(torch.nn.Linear(4, 4), backend="eager")
log = open("steps.txt", "w")
try:
    for step in itertools.count():
        model(torch.ones(int(sys.argv[1]), 4)).sum().backward()
        log.write(f"{step}\\n")
finally:
    open("half_trained.pt", "w").close()
"""
SERVER = """\
import threading, time, torch
from compdbg.compilers.pytorch.runner.command import stopping

stopping.PATIENCE_SECONDS = 0.5
double = torch.compile(lambda x: x * 2, backend="eager")
for length in (2, 3):
    threading.Thread(target=double, args=[torch.ones(length)]).start()
time.sleep(500)
"""


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["train.py", "--lr", "1"], ("script", "train.py", ("--lr", "1"))),
        (["-m", "train", "-m"], ("module", "train", ("-m",))),
        ([sys.executable, "-m", "train"], ("module", "train", ())),
        ([sys.executable, "train.py", "1"], ("script", "train.py", ("1",))),
        ([sys.executable, "-O", "train.py"], ("executable", sys.executable, ("-O", "train.py"))),
        (["./go.sh", "1"], ("executable", "./go.sh", ("1",))),
    ],
)
def test_a_command_line_is_read_as_a_shell_would(words, expected, root):
    (root / "train.py").touch()
    (root / "go.sh").write_text("#!/bin/sh\n")
    (root / "go.sh").chmod(0o755)
    found = launch_of(words)
    assert (found.kind, found.target, found.arguments) == expected


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["advise", "train.py", "--epochs", "1"], "No such option: --epochs; a program's own go after `--`"),
        (["probe", "train.py", "small"], "(small); a program's own go after `--`"),
        (["report", "bug.compdbg", "--", "1"], "unexpected extra argument (1)"),
        (["report", "--stop-after", "3", "bug.compdbg"], "--stop-after needs a program"),
        (["report", "--stop-after", "0", "train.py"], "--stop-after"),
        (["advise", "--all", "--", "-m", "no_such_module"], "there is no module named 'no_such_module'"),
        (["advise", "--", "no_such_launcher", "train.py"], "cannot read no_such_launcher"),
        (["advise", "--all", "--"], "Missing argument"),
    ],
)
def test_a_slip_is_named_before_anything_runs(words, message, root):
    (root / "train.py").write_text("open('ran', 'w')")
    result = CliRunner().invoke(main, words)
    assert (result.exit_code, (root / "ran").exists()) == (2, False)
    assert message in result.output


def test_a_long_job_stops_after_a_whole_step_and_keeps_what_it_wrote(tmp_path):
    (tmp_path / "train.py").write_text(ENDLESS)
    words = ["-m", "compdbg", "report", "--json", "--stop-after", "3", "--", "-m", "train", "5"]
    answer = json.loads(launch([*PYTHON, *words], tmp_path).stdout)
    assert (answer["call_count"], answer["ending"], answer["calls"][0]["inputs"][0]["shape"]) == (3, None, [5, 4])
    assert (tmp_path / "steps.txt").read_text().split() == ["0", "1", "2"]
    assert not (tmp_path / "half_trained.pt").exists()


@pytest.mark.slow
def test_a_server_that_gets_no_more_calls_stops_too_also_behind_a_shell(tmp_path):
    (tmp_path / "serve.py").write_text(SERVER)
    done = launch([*RUN, "--stop-after", "2", "--traffic", "t.csv", "sh", "-c", f"{sys.executable} serve.py"], tmp_path)
    assert (done.returncode, "stopped after 2 compiled calls" in done.stderr) == (0, True)
    assert len((tmp_path / "t.csv").read_text().splitlines()) == 3
