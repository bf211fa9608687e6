"""No recording is lost, and keeping it never hurts the program."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

import compdbg
from compdbg.compilers.pytorch.runner.command import journals
from tests.cli.support import ONE_CALL, RUN, launch
from tests.support import cli


def test_a_run_that_compiles_nothing_leaves_the_last_recording(tmp_path):
    (tmp_path / "job.py").write_text("import argparse\nargparse.ArgumentParser().parse_args()\n")
    (tmp_path / "job.compdbg").write_bytes(b"the last one")
    for words, status in ((["--help"], 0), (["--mistyped"], 2)):
        done = launch([*RUN, "job.py", *words], tmp_path)
        assert (done.returncode, (tmp_path / "job.compdbg").read_bytes()) == (status, b"the last one")
        assert "job.compdbg stays as it was" in done.stderr


def test_a_closed_terminal_costs_neither_the_recording_nor_the_status(tmp_path):
    (tmp_path / "job.py").write_text(ONE_CALL + "print(flush=True)\nimport time\ntime.sleep(600)\n")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*RUN, "job.py"], cwd=tmp_path, start_new_session=True, **pipes) as job:
        job.stdout.readline()
        job.stderr.close()
        os.killpg(job.pid, signal.SIGHUP)

    assert job.returncode == 128 + signal.SIGHUP
    assert len(compdbg.load(tmp_path / "job.compdbg").compiles) == 1


@pytest.mark.skipif(not Path("/proc/self").is_dir(), reason="needs a folder that even root cannot write")
def test_an_unwritable_destination_is_refused_before_the_run(tmp_path):
    (tmp_path / "job.py").write_text("print('ran')\n")
    (tmp_path / "out.compdbg").symlink_to("/proc/self/out.compdbg")
    done = launch([*RUN, "-o", "out.compdbg", "job.py"], tmp_path)

    assert (done.returncode, done.stdout) == (2, "")
    assert "cannot write out.compdbg" in done.stderr


def test_a_recording_outlasts_a_full_disk_and_a_destination_that_is_gone(tmp_path):
    """The limit on a file's size stands for the full disk. The journal must not write to a descriptor that it lost."""
    (tmp_path / "out").mkdir()
    (tmp_path / "job.py").write_text(
        ONE_CALL + "import os, resource\n"
        "os.rmdir('out')\n"
        "os.closerange(3, 100)\n"
        "own = [open('own.txt', 'ab') for _ in range(20)]\n"
        "limits = resource.getrlimit(resource.RLIMIT_FSIZE)\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (8, limits[1]))\n"
        "print(f(torch.ones(3)).sum().item())\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, limits)\n"
    )
    done = launch([*RUN, "-o", "out/job.compdbg", "job.py"], tmp_path, env={**os.environ, "XDG_STATE_HOME": tmp_path})
    (spare,) = tmp_path.glob("job-*.compdbg")

    assert (done.returncode, done.stdout, (tmp_path / "own.txt").read_bytes()) == (2, "6.0\n", b"")
    assert f"Saved {spare} instead" in done.stderr
    assert [finding.kind for finding in compdbg.load(spare).findings] == ["recompile"]
    assert not list(tmp_path.glob("compdbg/*"))


def test_our_options_are_ours_after_another_compilers_file(tmp_path):
    pytest.importorskip("iree.compiler")
    program = Path(__file__).parents[1] / "compilers/iree/programs/constant_of_shape.mlir"
    done = cli("run", program, "-o", "late.compdbg", "--timeout=200", "--fail-on=error", cwd=tmp_path)

    assert done.returncode == 1
    assert [path.name for path in tmp_path.iterdir()] == ["late.compdbg"]
    assert compdbg.load(tmp_path / "late.compdbg").findings[0].kind == "error"
    for words, why in (
        (["report", program, "-o", "x"], "`compdbg run` has it"),
        (["run", program, "--cold"], "--cold"),
    ):
        refused = cli(*words, cwd=tmp_path)
        assert (refused.returncode, why in refused.stderr) == (2, True)


@pytest.mark.slow
def test_the_caches_are_saved_as_they_were_before_pythons_exit_emptied_them(tmp_path):
    """torch drops a compile that guards an object's identity, here that of `len`, when finalizers run."""
    (tmp_path / "job.py").write_text(
        "import torch\ntorch._dynamo.config.recompile_limit = 2\n"
        "f = torch.compile(lambda x, name: x + len(name), backend='eager')\n"
        "for name in 'abc':\n    f(torch.ones(3), name)\n"
    )
    launch([*RUN, "--values", "job.py"], tmp_path)
    recording = compdbg.load(tmp_path / "job.compdbg")

    assert [recording.whatif({"x": (size,), "name": "a"}).verdict for size in (3, 8)] == ["reuse", "eager"]


@pytest.mark.parametrize(("full", "taken"), [((), "tmp"), (("tmp",), "compdbg"), (("tmp", "compdbg"), "here")])
def test_journals_go_to_the_first_folder_with_room(tmp_path, monkeypatch, full, taken):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.setattr(journals, "_room", lambda place: 4096 if place.name in full else 1 << 30)
    assert journals.Journals(tmp_path / "tmp").folder.parent == tmp_path / taken
