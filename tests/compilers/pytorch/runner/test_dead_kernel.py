"""A real kernel that dies while it records."""

import os
import re

import psutil
import pytest
from jupyter_client.manager import start_new_kernel

from compdbg.compilers.pytorch.runner.journal import crashes
from compdbg.compilers.pytorch.runner.journal.dead_kernels import dead_kernels, journal_folder
from tests.test_magic import Cell

SETUP = """\
%load_ext compdbg
import ctypes, faulthandler, torch
def wild(graph, examples):
    return lambda *inputs: ctypes.string_at(0) if inputs[-1].size(0) == 9 else graph(*inputs)
def scale(x, batch):
    return x * 2
scaled = torch.compile(scale, backend=wild, dynamic=True)
def call(length):
    return scaled(torch.full((length,), 1234.5), {"user": f"{length}yranac"[::-1], "id": 987654300 + length})
"""


@pytest.fixture
def start(tmp_path):
    started = []
    (tmp_path / "scratch").mkdir()

    def start_kernel():
        started.append(start_new_kernel(cwd=str(tmp_path), env={**os.environ, "TMPDIR": str(tmp_path / "scratch")}))
        return started[-1]

    yield start_kernel
    for manager, client in started:
        client.stop_channels()
        if manager.has_kernel:
            manager.shutdown_kernel(now=True)


def test_the_next_kernel_shows_the_crash_and_nothing_stays_behind(start, tmp_path):
    def journals():
        return list(tmp_path.glob("scratch/compdbg-kernel-*"))

    manager, client = start()
    Cell(client, SETUP)
    Cell(client, "%%compdbg\ncall(4);")
    assert (journals(), Cell(client, "faulthandler.is_enabled()").text) == ([], "False")
    client.execute("%%compdbg\nfor length in (5, 6, 9):\n    call(length)")
    psutil.Process(manager.provisioner.pid).wait(240)

    (journal,) = journals()
    written = b"".join(path.read_bytes() for path in journal.iterdir())
    assert journal.stat().st_mode & 0o077 == 0
    assert b"canary" not in written
    assert not any(name.endswith(".values") for name in crashes.recover_parts(journal))
    assert not re.search("98765430[569]", repr(crashes.recover_child(journal)))

    manager, client = start()
    assert "died of SIGSEGV" in Cell(client, "%load_ext compdbg").text
    shown = Cell(
        client, "rec = %compdbg\nfound = rec.findings[0]\n(found.kind, found.call, found.sizes, found.source.file)"
    )
    assert "('crash', 3, {'x.size(0)': 9}, 'In[1]')" in shown.text
    manager.shutdown_kernel()
    assert journals() == []


def test_a_journal_is_offered_only_if_it_is_private_and_of_this_folder(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    journals = [journal_folder(folder) for folder in ("here", "here", "elsewhere", "here", "here")]
    for journal, mode in zip(journals, (0o700, 0o777, 0o700, 0o700, 0o700), strict=True):
        journal.mkdir()
        journal.chmod(mode)
    for journal in journals[:4]:
        (journal / "stack.txt").write_text("Fatal Python error: Aborted\n")
    for path in (journals[3], journals[3] / "stack.txt"):
        os.utime(path, (0, 0))

    assert [kernel.journal for kernel in dead_kernels("here")] == journals[:1]
    assert [journal.exists() for journal in journals] == [True, True, True, False, True]
