"""The user's files are written whole or not at all, and stay the files that they were."""

import errno
import os
import signal
import subprocess
import sys

import pytest

from compdbg import CompdbgError
from compdbg.formats.atomic import write_atomically
from compdbg.formats.patches import stored_source, write_rewrites
from compdbg.model.results.fix import Rewrite

OLD = {"model.py": "# coding: cp1252\r\nprice = '€'\r\n".encode("cp1252"), "train.py": "\ufeffsteps = 1\n".encode()}
CHILD = """
import os, resource, signal, sys
from pathlib import Path
from compdbg.formats import atomic
{}
atomic.overwrite_together({{Path("model.py"): b"new", Path("train.py"): b"new" * 1000}})
"""


@pytest.fixture
def files(tmp_path):
    for name, content in OLD.items():
        (tmp_path / name).write_bytes(content)
    return [tmp_path / name for name in OLD]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def append(paths, text="# more"):
    olds = {str(path): stored_source(str(path))[0] for path in paths}
    write_rewrites([Rewrite(name, old, old + text) for name, old in olds.items()])


def save(paths):
    for path in paths:
        write_atomically(path, path.read_bytes() + b"# more")


def identity(path):
    status = path.stat()
    attributes = {name: os.getxattr(path, name) for name in os.listxattr(path)} if hasattr(os, "listxattr") else {}
    return path.is_symlink(), status.st_uid, status.st_gid, status.st_mode, status.st_nlink, attributes


def behind_a_link(path):
    path.symlink_to(path.rename(path.with_name("real")))


MARKS = {
    "a hard link": lambda path: os.link(path, path.with_name("twin")),
    "a symbolic link": behind_a_link,
    "an owner": lambda path: os.chown(path, 4321, 4321),
    "a mode": lambda path: path.chmod(0o710),
    "an attribute": lambda path: os.setxattr(path, "user.origin", b"lab"),
}


@pytest.mark.parametrize("write", [append, save])
@pytest.mark.parametrize("mark", MARKS)
def test_a_file_keeps_all_but_its_content(files, tmp_path, write, mark):
    try:
        MARKS[mark](files[0])
    except (OSError, AttributeError):
        pytest.skip(f"this user or file system cannot give a file {mark}")
    before, old = identity(files[0]), contents(tmp_path)
    write(files)

    assert identity(files[0]) == before
    assert contents(tmp_path) == {name: content + b"# more" for name, content in old.items()}


@pytest.mark.parametrize("write", [append, lambda paths: save(paths[::-1])], ids=["a fix", "a bundle"])
def test_a_read_only_file_is_refused_even_to_root(files, tmp_path, write):
    files[1].chmod(0o444)
    with pytest.raises(CompdbgError, match=r"train\.py: it is read-only"):
        write(files)
    assert contents(tmp_path) == OLD


def test_a_pipe_is_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "out.json")
    with pytest.raises(CompdbgError, match="no plain file"):
        write_atomically(pipe, b"{}")
    assert pipe.is_fifo()


def test_text_that_a_files_encoding_lacks_is_refused(files, tmp_path):
    with pytest.raises(CompdbgError, match="cp1252, which has no 'π'"):
        append(files[::-1], "# π")
    assert contents(tmp_path) == OLD


def test_two_edits_of_one_file_under_two_names_are_refused(files, tmp_path):
    os.link(files[1], twin := tmp_path / "twin.py")
    old = stored_source(str(twin))[0]
    with pytest.raises(CompdbgError, match="they are one file"):
        write_rewrites([Rewrite(str(files[1]), old, "a = 1"), Rewrite(str(twin), old, "b = 1")])
    assert twin.read_bytes() == OLD["train.py"]


@pytest.mark.parametrize("failure", [OSError(errno.EIO, "Input/output error"), KeyboardInterrupt()])
@pytest.mark.parametrize("step", range(4))
def test_a_failure_at_any_step_leaves_every_file_as_it_was(files, tmp_path, monkeypatch, failure, step):
    steps, times = iter(range(99)), [path.stat().st_mtime_ns for path in files]

    def fsync(descriptor):
        if next(steps) == step:
            raise failure

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises((CompdbgError, KeyboardInterrupt)):
        append(files)
    assert contents(tmp_path) == OLD
    assert [path.stat().st_mtime_ns for path in files] == times


def test_a_file_that_cannot_be_put_back_leaves_its_copy(files, tmp_path, monkeypatch):
    def fsync(descriptor):
        if os.path.samestat(os.fstat(descriptor), files[1].stat()):
            raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(CompdbgError, match="its old content is in") as raised:
        append(files)
    (copy,) = tmp_path.glob("*.orig")
    assert (copy.read_bytes(), files[0].read_bytes()) == (OLD["train.py"], OLD["model.py"])
    assert str(copy) in str(raised.value)


def in_child(folder, setup):
    return subprocess.run([sys.executable, "-c", CHILD.format(setup)], cwd=folder, capture_output=True, check=False)


def signal_after_the_first_file(name):
    is_first = "Path('model.py').read_bytes() == b'new'"
    return f"os.fsync = lambda descriptor: {is_first} and os.kill(os.getpid(), signal.{name})"


def test_a_disk_that_fills_up_half_way_leaves_every_file_as_it_was(files, tmp_path):
    done = in_child(tmp_path, "resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))")
    assert b"cannot write train.py: File too large" in done.stderr
    assert contents(tmp_path) == OLD


@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT"])
def test_a_signal_waits_until_all_is_written(files, tmp_path, name):
    assert in_child(tmp_path, signal_after_the_first_file(name)).returncode == -getattr(signal, name)
    assert contents(tmp_path) == {"model.py": b"new", "train.py": b"new" * 1000}


def test_after_sigkill_each_old_content_lies_beside_its_file(files, tmp_path):
    in_child(tmp_path, signal_after_the_first_file("SIGKILL"))
    assert {name: next(tmp_path.glob(f"{name}.*.orig")).read_bytes() for name in OLD} == OLD
