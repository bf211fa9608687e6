"""Whole jobs, which `advise --all --apply` has to end with no handwork. Their own judge uses plain torch."""

import shutil
import sys

import pytest

from tests.cli.support import RUN, launch

NEEDS = {"finetune": ("accelerate", "peft"), "research": (), "export": ()}


@pytest.fixture
def jobs(shared, tmp_path):
    """A copy that can be written, since `--apply` leaves a read-only file alone."""
    folder = shutil.copytree(shared / "jobs", tmp_path / "jobs")
    for path in (folder, *folder.rglob("*")):
        path.chmod(path.stat().st_mode | 0o200)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("name", NEEDS)
def test_one_patch_ends_the_job(name, jobs):
    for package in NEEDS[name]:
        pytest.importorskip(package)
    done = launch([sys.executable, "judge.py", name], jobs)
    assert done.returncode == 0, done.stdout


@pytest.mark.slow
def test_the_report_on_a_chat_says_what_settled_and_how_much_room_is_left(jobs):
    report = " ".join(launch([*RUN, "chat.py"], jobs / "chat").stderr.split())
    assert "It has settled" in report
    assert "has used up the recompile limit of 8" in report
