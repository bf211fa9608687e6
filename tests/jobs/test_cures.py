"""Whole jobs, which `advise --all --apply` has to end with no handwork. Their own judge uses plain torch."""

import shutil
import sys

import pytest

from tests.cli.support import RUN, launch

NEEDS = {"finetune": ("accelerate", "peft"), "research": (), "export": ()}


@pytest.mark.slow
@pytest.mark.parametrize("name", NEEDS)
def test_one_patch_ends_the_job(name, shared, tmp_path):
    for package in NEEDS[name]:
        pytest.importorskip(package)
    done = launch([sys.executable, shared / "jobs" / "judge.py", name], tmp_path)
    assert done.returncode == 0, done.stdout


@pytest.mark.slow
def test_the_report_on_a_chat_says_what_settled_and_how_much_room_is_left(shared, tmp_path):
    folder = shutil.copytree(shared / "jobs" / "chat", tmp_path / "chat", copy_function=shutil.copyfile)
    folder.chmod(0o755)
    report = " ".join(launch([*RUN, "chat.py"], folder).stderr.split())
    assert "It has settled" in report
    assert "has used up the recompile limit of 8" in report
