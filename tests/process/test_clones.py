"""A clone does its work unnoticed, and never keeps its parent waiting for good."""

import mmap
import os
import socket
import subprocess
import sys
import threading

import psutil
import pytest

from compdbg.process import clones

pytestmark = pytest.mark.skipif(not clones.can_clone(), reason="only Linux can clone a process")

WATCHFUL = """
import os, signal, sys, threading
import numpy
from compdbg.process.clones import run_in_clone

heard, done, square = [], threading.Event(), numpy.ones((300, 300))
os.register_at_fork(
    before=lambda: heard.append("before"),
    after_in_parent=lambda: heard.append("after"),
    after_in_child=lambda: (print("child", flush=True), open(sys.argv[1], "w")),
)
signal.signal(signal.SIGCHLD, lambda *_: heard.append("SIGCHLD"))

def busy():
    while not done.is_set():
        square @ square
        try:
            heard.append(os.wait())
        except ChildProcessError:
            pass

thread = threading.Thread(target=busy)
thread.start()
print("buffered", end=" ")
sums = {run_in_clone(lambda: int((square @ square).sum()), 200) for _ in range(3)}
done.set()
thread.join()
print(sums, heard)
"""


def test_no_handler_of_the_programs_hears_of_it_and_openblas_does_not_hang(tmp_path):
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "2"}
    command = [sys.executable, "-c", WATCHFUL, tmp_path / "made"]
    done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=300, check=False)
    assert (done.stdout, done.stderr, os.listdir(tmp_path)) == ("buffered {27000000} []\n", "", [])


def test_it_reaches_no_open_file_socket_or_shared_memory(tmp_path):
    (tmp_path / "rows").write_bytes(b"abcd")
    near, far = socket.socketpair()
    with near, far, mmap.mmap(-1, 4) as memory, (tmp_path / "log").open("w") as log:
        rows = os.open(tmp_path / "rows", os.O_RDONLY)
        log.write("once")
        memory[:] = b"ours"

        def meddle():
            log.flush()
            os.write(near.fileno(), b"sent")
            before, memory[:] = memory[:], b"lost"
            return before, os.read(rows, 2)

        assert clones.run_in_clone(meddle, 200) == (b"ours", b"ab")
        near.sendall(b"first")
        assert (memory[:], far.recv(99), os.read(rows, 4)) == (b"ours", b"first", b"abcd")
        os.close(rows)
    assert (tmp_path / "log").read_text() == "once"


def spin():
    while True:
        pass


HELD = threading.Lock()


@pytest.mark.parametrize(
    ("work", "seconds", "reason"),
    [(HELD.acquire, 200, "such as a lock"), (spin, 0, "took more than"), (os.abort, 200, "died of SIGABRT")],
)
def test_one_that_gives_no_answer_is_ended(work, seconds, reason, monkeypatch):
    monkeypatch.setattr(clones, "STALL_SECONDS", 0.3)
    before = psutil.Process().children()
    with HELD, pytest.raises(clones.CloneError, match=reason):
        clones.run_in_clone(work, seconds)
    assert psutil.Process().children() == before
