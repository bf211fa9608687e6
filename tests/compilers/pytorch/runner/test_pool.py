import ctypes
import os
import signal
import subprocess
import sys
import threading
import time

import psutil
import pytest
import torch

import compdbg
from compdbg.compilers.pytorch.runner import pool


def hazardous(graph, inputs):
    def run(*arguments):
        size = len(arguments[-1])
        if size == 5:
            ctypes.string_at(0)
        if size == 6:
            subprocess.run([sys.executable, "-c", "import time; time.sleep(600)"], check=False)
        if size == 7:
            torch.empty(2**46)
        if size == 8:
            os._exit(3)
        return graph(*arguments)

    return run


def record_hazards():
    with compdbg.record() as recording:
        torch.compile(lambda x: x + 1, backend=hazardous, dynamic=True)(torch.ones(4))
    assert recording.probe().verified
    return recording


@pytest.fixture(scope="module")
def recording():
    return record_hazards()


def sleepers():
    found = []
    for process in psutil.process_iter(["cmdline", "status"]):
        if "import time; time.sleep(600)" in (process.info["cmdline"] or ()) and process.info["status"] != "zombie":
            found.append(process)
    return found


def children():
    return {process.pid for process in psutil.Process().children(recursive=True)}


@pytest.mark.parametrize(
    ("size", "timeout", "expected", "words"),
    [
        (5, None, "crash", "SIGSEGV"),
        (6, 3, "timeout", "after 3 seconds"),
        (7, None, "crash", "ran out of memory"),
        (8, None, "crash", "exited with status 3"),
        (2**45, None, "crash", "ran out of memory"),
    ],
)
def test_a_fatal_probe_is_an_outcome_and_leaves_nothing_behind(recording, size, timeout, expected, words):
    before = children()
    outcome = recording.probe({"x": (size,)}, timeout=timeout)
    assert (outcome.outcome, outcome.verified) == (expected, True)
    assert words in str(outcome)
    assert children() <= before
    assert not psutil.wait_procs(sleepers(), 5)[1]
    assert recording.probe({"x": (9,)}).outcome == "ok"


def test_a_probe_is_cancelled(recording):
    cancel, kept = threading.Event(), recording.run.probes
    outcome = recording.probe({"x": (6,)}, cancel=cancel, progress=lambda text: text == "Probing" and cancel.set())
    assert (outcome.outcome, outcome.message) == ("unknown", "The probe was cancelled.")
    assert recording.run.probes == kept


def test_workers_stay_warm_and_come_back_when_they_are_killed(recording):
    heard = []
    recording.probe(progress=heard.append)
    assert heard == ["Probing"]
    [bench] = [bench for key, bench in pool._benches.items() if key[0] == recording.program.copy.identity]
    loaded = psutil.Process(bench.states[0]._process.pid)
    replayed = loaded.children()
    loaded.kill()
    while any(each.is_running() and each.status() != "zombie" for each in (loaded, *replayed)):
        time.sleep(0.01)
    assert recording.probe(progress=heard.append).verified
    assert "Replaying call 1 of 1" in heard


def test_where_a_worker_cannot_be_forked_each_probe_replays(monkeypatch):
    ready = pool._State._ready

    def ready_without_forks(state, *arguments):
        process = ready(state, *arguments)
        state._forks = state is pool._clean
        return process

    monkeypatch.setattr(pool._State, "_ready", ready_without_forks)
    recording = record_hazards()
    outcomes = [
        recording.probe({"x": (size,)}, mode=mode) for size, mode in ((5, "replay"), (9, "fresh"), (9, "replay"))
    ]
    assert [(each.outcome, each.compiles) for each in outcomes] == [("crash", 0), ("ok", 1), ("ok", 0)]


def test_no_worker_or_folder_outlives_a_process_that_is_killed(tmp_path):
    code = """
import time, torch, compdbg
def hangs(graph, inputs):
    return lambda *arguments: time.sleep(600 * (len(arguments[-1]) == 5)) or graph(*arguments)
with compdbg.record() as rec:
    torch.compile(lambda x: x + 1, backend=hangs)(torch.ones(4))
rec.probe({"x": (5,)}, progress=lambda text: print(text, flush=True))
"""
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True, env=environment) as user:
        assert "Probing\n" in iter(user.stdout.readline, "")
        workers = psutil.Process(user.pid).children(recursive=True)
        user.send_signal(signal.SIGKILL)
    assert len(workers) == 4
    deadline = time.monotonic() + 60
    while (
        left := [each for each in workers if each.is_running() and each.status() != "zombie"]
    ) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not left
    while list(tmp_path.glob("compdbg-*")) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not list(tmp_path.glob("compdbg-*"))
