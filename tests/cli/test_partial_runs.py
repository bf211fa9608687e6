"""A program that was cut short neither changes a baseline nor passes one. Most of these need no torch, so are quick."""

import json
import os
import signal
import subprocess

import pytest

from tests.cli.support import ONE_CALL, PYTHON, RUN, launch
from tests.cli.test_like_python import SURROUNDINGS

KNOWN = json.dumps({"compdbg_baseline": 2, "findings": {"recompile in evaluate: x.size(0)": 1}})
GATED = [*RUN, "--baseline", "known.json"]
READY = "print(os.getpid(), flush=True)"
WAYS_TO_STOP = {
    "flag": f"stop = []\nsignal.signal(NUMBER, lambda *_: stop.append(1))\n{READY}\n"
    "while not stop:\n    time.sleep(0.01)",
    "except": f"signal.signal(NUMBER, signal.default_int_handler)\ntry:\n    {READY}\n    time.sleep(600)\n"
    "except KeyboardInterrupt:\n    pass",
    "event loop": "import asyncio\nasync def serve():\n    stop = asyncio.Event()\n"
    f"    asyncio.get_running_loop().add_signal_handler(NUMBER, stop.set)\n    {READY}\n    await stop.wait()\n"
    "asyncio.run(serve())",
    "sigwait": f"signal.pthread_sigmask(signal.SIG_BLOCK, [NUMBER])\n{READY}\nsignal.sigwait([NUMBER])",
}


@pytest.fixture(autouse=True)
def _known(tmp_path):
    (tmp_path / "known.json").write_text(KNOWN)


def stopped(folder, text, number, whom, *options, script="job.py"):
    (folder / "job.py").write_text(f"import os, signal, time\nNUMBER = {int(number)}\n{text}\n")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*GATED, *options, script], cwd=folder, start_new_session=True, **pipes) as job:
        pid = int(job.stdout.readline())
        (os.killpg if whom == "group" else os.kill)(pid if whom == "script" else job.pid, number)
        said = job.communicate()[1]
    assert (folder / "known.json").read_text() == KNOWN
    return job.returncode, said


@pytest.mark.parametrize(
    ("way", "number", "whom"),
    [
        ("flag", signal.SIGUSR1, "script"),
        ("except", signal.SIGINT, "script"),
        ("event loop", signal.SIGTERM, "script"),
        ("except", signal.SIGINT, "group"),
        ("sigwait", signal.SIGTERM, "launcher"),
    ],
)
def test_a_clean_stop_leaves_the_baseline(tmp_path, way, number, whom):
    status, said = stopped(tmp_path, WAYS_TO_STOP[way], number, whom, "--update-baseline")

    assert status == 2
    assert f"known.json stays as it was. The script got {number.name}" in said


@pytest.mark.slow
def test_a_stopped_run_is_not_better(tmp_path):
    status, said = stopped(tmp_path, ONE_CALL + WAYS_TO_STOP["flag"], signal.SIGTERM, "script")

    assert (status, "known.json cannot pass" in said, "gone" in said) == (2, True, False)


DRIVER = "import subprocess, sys\nsubprocess.run([sys.executable, 'job.py'])\n"


def test_a_child_that_is_stopped_from_outside_counts(tmp_path):
    (tmp_path / "driver.py").write_text(DRIVER)
    status, said = stopped(tmp_path, WAYS_TO_STOP["flag"], signal.SIGTERM, "script", script="driver.py")

    assert (status, "A child process got SIGTERM" in said) == (2, True)


@pytest.mark.slow
def test_a_child_that_is_killed_from_outside_counts(tmp_path):
    (tmp_path / "driver.py").write_text(DRIVER)
    text = f"{ONE_CALL}{READY}\ntime.sleep(600)"
    status, said = stopped(tmp_path, text, signal.SIGKILL, "script", "--update-baseline", script="driver.py")

    assert (status, "job.py was killed before its work was done" in said) == (2, True)


@pytest.mark.slow
def test_a_program_may_stop_its_own_children_and_use_timers(tmp_path):
    (tmp_path / "job.py").write_text(
        "import multiprocessing, signal, time, torch\n"
        "def work(length):\n    torch.compile(lambda x: x + 1, backend='eager')(torch.ones(length))\n"
        "with multiprocessing.get_context('fork').Pool(1) as pool:\n    pool.map(work, [2, 3])\n"
        "signal.signal(signal.SIGALRM, lambda *_: None)\nsignal.raise_signal(signal.SIGALRM)\n"
    )
    done = launch([*GATED, "--update-baseline", "job.py"], tmp_path)

    assert done.returncode == 0, done.stderr
    assert json.loads((tmp_path / "known.json").read_text())["findings"] == {
        "recompile in job.work.<lambda compile>: x.size(0)": 1
    }


@pytest.mark.parametrize(("line", "hides"), [("export PYTHONPATH=src", True), ("PYTHONPATH=src:$PYTHONPATH", False)])
def test_a_shell_script_that_hides_its_children_counts(tmp_path, line, hides):
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools/evaluate").write_text(f"#!/bin/sh\n# PYTHONPATH=old\n{line}\n")
    (tmp_path / "job.py").write_text("import subprocess\nsubprocess.run(['sh', 'evaluate'], cwd='tools')\n")
    done = launch([*GATED, "--update-baseline", "job.py"], tmp_path)

    assert ("a PYTHONPATH that its command replaces" in done.stderr) is hides


@pytest.mark.slow
def test_dynamo_compiles_nothing_of_the_watch(tmp_path):
    (tmp_path / "job.py").write_text(
        "import os, signal, torch\n"
        "def step(x):\n    signal.signal(15, lambda *_: None)\n    os.putenv('STEP', '1')\n"
        "    os.kill(os.getpid(), 15)\n    return x + 1\n"
        "print(torch.compile(step, backend='eager')(torch.ones(2)), torch._dynamo.utils.counters['frames'])\n"
    )
    plain, gated = (launch([*launcher, "job.py"], tmp_path) for launcher in (PYTHON, GATED))

    assert (gated.stdout, "The script got SIGTERM" in gated.stderr) == (plain.stdout, True)


def test_the_script_sees_its_own_handlers_and_tracebacks(tmp_path):
    (tmp_path / "job.py").write_text(
        SURROUNDINGS + "def handler(*_):\n    raise KeyError\n"
        "print(signal.signal(15, handler), signal.getsignal(15) is handler, signal.signal(15, handler) is handler)\n"
        "try:\n    signal.raise_signal(15)\nfinally:\n    signal.raise_signal(2)\n"
    )
    plain, gated = (launch([*launcher, "job.py"], tmp_path, input="") for launcher in (PYTHON, GATED))

    assert gated.stdout == plain.stdout
    assert gated.stderr.startswith(plain.stderr)
