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
UNCOPIABLE = """\
import contextvars, torch

SCALE = contextvars.ContextVar("scale")
SCALE.set(3)
scale = torch.compiler.disable(lambda: SCALE.get())
step = torch.compile(lambda x: x * scale(), backend="eager")
while True:
    step(torch.ones(4))
"""
SPAWNS = """\
import multiprocessing, runpy

child = multiprocessing.Process(target=runpy.run_path, args=["train.py"])
child.start()
try:
    child.join()
finally:
    open("published", "w").close()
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
        (["advise", "--", "no_such_launcher", "train.py"], "no command or file named no_such_launcher"),
        (["advise", "--", "LR=0.2", "python", "train.py"], "write LR=0.2 before `compdbg`"),
        (["advise", "sh", "-c", "python train.py"], "as in: -- sh -c 'python train.py'"),
        (["advise", "-m", "train", "--", "1"], "as in: -- -m train 1"),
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


@pytest.mark.parametrize(
    "command",
    [["sh", "-c", f"{sys.executable} train.py 5 | cat; touch published"], ["launcher.py", "5"]],
    ids=["a shell", "a launcher in Python"],
)
@pytest.mark.slow
def test_nothing_that_follows_a_stopped_job_takes_it_for_finished(command, tmp_path):
    (tmp_path / "train.py").write_text(ENDLESS.replace("log.write", "print"))
    (tmp_path / "launcher.py").write_text(SPAWNS)
    done = launch([*RUN, "--stop-after", "2", *command], tmp_path)
    assert (done.returncode, done.stdout.split()) == (0, ["0", "1"])
    assert "stopped after 2 compiled calls" in done.stderr
    assert "killed" not in done.stderr
    assert not (tmp_path / "published").exists()


def test_the_real_program_is_probed_at_the_call_where_it_would_stop(tmp_path):
    (tmp_path / "serve.py").write_text(UNCOPIABLE)
    words = ["probe", "--json", "--timeout", "20", "--set", "x.size(0)=9", "--stop-after", "2", "serve.py"]
    probe = json.loads(launch([*PYTHON, "-m", "compdbg", *words], tmp_path).stdout)
    assert (probe["outcome"], probe["verified"]) == ("ok", True)


@pytest.mark.parametrize(
    ("line", "said"),
    [("exit 3", "exited with status 3. It had compiled nothing"), ("PYTHONPATH=. true", "PYTHONPATH=src:$PYTHONPATH")],
)
def test_a_question_about_a_command_that_compiled_nothing_says_why(line, said, tmp_path):
    done = launch([*PYTHON, "-m", "compdbg", "advise", "--", "sh", "-c", line], tmp_path)
    assert (done.returncode, said in " ".join(done.stderr.split())) == (2, True)


@pytest.mark.slow
def test_a_server_that_gets_no_more_calls_stops_too_also_behind_a_shell(tmp_path):
    (tmp_path / "serve.py").write_text(SERVER)
    done = launch([*RUN, "--stop-after", "2", "--traffic", "t.csv", "sh", "-c", f"{sys.executable} serve.py"], tmp_path)
    assert (done.returncode, "stopped after 2 compiled calls" in done.stderr) == (0, True)
    assert len((tmp_path / "t.csv").read_text().splitlines()) == 3
