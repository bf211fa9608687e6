"""A folder with real values goes when its processes do, and never earlier."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from compdbg.process.scratch import Scratch, sweep
from tests.cli.support import ONE_CALL, RUN
from tests.support import cli

HOLDER = """\
import pathlib, sys
from compdbg.process.scratch import Scratch
scratch = Scratch(pathlib.Path(sys.argv[1]), pathlib.Path(sys.argv[2]))
scratch.spare.mkdir()
(scratch.folder / "values").write_text("real")
print(flush=True)
sys.stdin.read()
"""


def eventually(condition):
    deadline = time.monotonic() + 120
    while not (result := condition()) and time.monotonic() < deadline:
        time.sleep(0.02)
    return result


def janitors_in(folder):
    commands = ((process, process.info["cmdline"] or [""]) for process in psutil.process_iter(["cmdline"]))
    return [process for process, words in commands if words[-1].startswith(f"{folder}/") and words[1:2] == ["-I"]]


@pytest.fixture
def holder(tmp_path):
    for name in ("tmp", "spare"):
        (tmp_path / name).mkdir()
    command = [sys.executable, "-c", HOLDER, tmp_path / "tmp", tmp_path / "spare"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True) as process:
        process.stdout.readline()
        yield process


def test_the_folder_goes_when_its_whole_group_is_killed(holder, tmp_path):
    assert psutil.Process(holder.pid).children() == []
    os.killpg(holder.pid, signal.SIGKILL)

    assert eventually(lambda: not list(tmp_path.glob("*/*")))


def test_any_later_command_clears_what_a_dead_job_left_and_spares_a_live_one(holder, tmp_path):
    (janitor,) = eventually(lambda: janitors_in(tmp_path))
    janitor.kill()
    environment = {**os.environ, "TMPDIR": str(tmp_path / "tmp")}
    cli("report", "absent.compdbg", env=environment)
    assert [path.read_text() for path in tmp_path.glob("tmp/*/values")] == ["real"]

    holder.kill()
    holder.wait()
    cli("report", "absent.compdbg", env=environment)
    assert not list(tmp_path.glob("*/*"))


def test_a_lock_that_another_machine_took_is_left_alone(tmp_path):
    folder = tmp_path / f"compdbg-{'0' * 16}"
    folder.mkdir()
    folder.with_suffix(".lock").touch(0o600)
    folder.with_suffix(".lock").write_text(f"another-node\n{folder}")
    sweep(tmp_path)

    assert folder.exists()


def test_an_ordinary_end_leaves_no_file_and_no_janitor(tmp_path):
    with Scratch(tmp_path) as folder:
        sweep(tmp_path)
        assert folder.stat().st_mode & 0o777 == 0o700

    assert not list(tmp_path.iterdir())
    assert eventually(lambda: not janitors_in(tmp_path))


@pytest.mark.parametrize(
    "command",
    [
        [*RUN, "job.py"],
        pytest.param([sys.executable, "-m", "pytest", "-qs", "test_job.py"], marks=pytest.mark.slow),
    ],
    ids=["script", "pytest"],
)
def test_no_journal_outlives_a_killed_job(tmp_path, command):
    (tmp_path / "tmp").mkdir()
    (tmp_path / "job.py").write_text(ONE_CALL + "print('called', flush=True)\nimport time\ntime.sleep(600)\n")
    (tmp_path / "test_job.py").write_text(
        "import subprocess, sys\ndef test_job(compile_recording):\n    subprocess.run([sys.executable, 'job.py'])\n"
    )
    options = {"cwd": tmp_path, "env": {**os.environ, "TMPDIR": str(tmp_path / "tmp")}, "start_new_session": True}
    with subprocess.Popen(command, stdout=subprocess.PIPE, **options) as job:
        job.stdout.readline()
        written = list(tmp_path.glob("tmp/compdbg-*/*/program.pickle"))
        os.killpg(job.pid, signal.SIGKILL)

    assert written
    assert eventually(lambda: not list(tmp_path.glob("tmp/compdbg-*")))
